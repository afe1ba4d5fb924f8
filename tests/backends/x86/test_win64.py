"""Windows' convention, stack probes and unwind tables, tested directly since Wine forgives mistakes in them."""

import pathlib
import subprocess

import pytest

from kathpy import driver, toolchain
from kathpy.bir.ir import Module
from kathpy.bir.types import F32, F64, I32, I64, PTR, VOID
from kathpy.options import Options
from kathpy.target import TARGETS, WINDOWS, host_archs
from tests.support.lanes import function
from tests.support.tools import need

FRAMES = [3300, 3568, 3840, 4000, 4096, 8000, 8192, 30000]


def call(b, name, *arguments, fixed=None):
    b.emit("call", VOID, (b.emit("symbol", PTR, (), name), *arguments), fixed)


def windows_module(arch):
    target = TARGETS[arch].on(WINDOWS)

    def relay(b, *params):
        call(b, "report", *params, fixed=1)
        return [b.add(b.add(params[0], params[2]), b.add(params[4], params[6]))]

    def busy(b, buffer):
        types = [I64, F32.shaped((target.lanes(32),))] * 20
        values = [b.load(type, b.ptradd(buffer, 64 * index)) for index, type in enumerate(types)]
        b.store(buffer, b.const(I32, 0))
        for index, value in enumerate(values):
            b.store(b.ptradd(buffer, 64 * index), b.add(value, value))

    def deep(b, size):
        call(b, "leaf")
        b.store(b.emit("stack", PTR, (), size), b.const(I32, 1))

    functions = [function("relay", [F64, I32] * 3 + [F64], relay), function("busy", [PTR], busy),
                 function("leaf", [], lambda b: None),
                 *(function(f"deep{size}", [], lambda b, size=size: deep(b, size)) for size in FRAMES)]
    return driver.expand_host_code(Module(functions), target, Options(verify=True)), target, Options(verify=True)


@pytest.mark.parametrize("arch", [arch for arch in host_archs() if arch.startswith("x86")])
def test_arguments_preserved_registers_and_probes(arch, tmp_path):
    image = driver.encode(*windows_module(arch))
    (tmp_path / "image.h").write_text(
        f"static const unsigned char code[] = {{{', '.join(map(str, image.code))}}};\n"
        f"static const int deep[] = {{{', '.join(str(image.symbols[f'deep{size}']) for size in FRAMES)}}};\n"
        f"enum {{ RELAY = {image.symbols['relay']}, BUSY = {image.symbols['busy']}, "
        f"REPORT_SLOT = {image.slots['report']} }};\n")
    subprocess.run([need("gcc"), "-I.", pathlib.Path(__file__).with_name("win64.c"), "-Wl,-z,now", "-o", "main"],
                   cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "main"], text=True) == "0.5 1 1.5 2 2.5 3 3.5\n8\n0 changed\ngrown\n"


def test_unwind_tables_are_the_assemblers(tmp_path):
    need("x86_64-w64-mingw32-as")
    module, target, options = windows_module("x86-64-v3")
    image, text = driver.encode_with_text(module, target, options)
    (tmp_path / "k.obj").write_bytes(toolchain.object_file(text, target))
    for name in "pdata", "xdata":
        subprocess.run([need("x86_64-w64-mingw32-objcopy"), "-O", "binary", "-j", f".{name}", "k.obj", name],
                       cwd=tmp_path, check=True)
    at, count = image.function_table
    assert count == len(module.functions) and image.code[at + 12 * count:] == (tmp_path / "xdata").read_bytes()
    ours, theirs = (memoryview(table).cast("I").tolist()
                    for table in (image.code[at:at + 12 * count], (tmp_path / "pdata").read_bytes()))
    ours[2::3] = [info - at - 12 * count for info in ours[2::3]]
    assert ours == theirs
