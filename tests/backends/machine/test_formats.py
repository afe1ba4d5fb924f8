"""The text of objects for each system, as assemblers and linkers take it, and the unwind tables of images."""

import re
import subprocess

import pytest

from kathpy import driver, toolchain
from kathpy.bir.ir import Module, Variable
from kathpy.bir.types import F32, I32, PTR, VOID
from kathpy.options import Options
from kathpy.target import LINUX, MACOS, TARGETS, WINDOWS
from tests.support.lanes import function
from tests.support.native import CPU_ARCHS
from tests.support.tools import need

ENCODED = [arch for arch in ("x86-64-v3", "armv8-a") if arch in CPU_ARCHS]


def symbol(b, name):
    return b.emit("symbol", PTR, (), name)


def defined(name, body, **attrs):
    built = function(name, [PTR], body)
    built.attrs.update(attrs)
    return built


def library(entry, target):
    """One of several objects that share a weak function and its weak variables."""
    def shared(b, out):
        b.store(symbol(b, "zeros"), b.add(b.load(I32, symbol(b, "zeros")), b.load(I32, symbol(b, "step"))))

    def private(b, out):
        b.store(out, b.mul(b.load(F32.shaped((4,)), out), 0.3))
        b.store(symbol(b, "own"), b.emit("string", PTR, (), b"text"))

    def public(b, out):
        for name in "shared", "私的", f"{entry}.hidden":
            b.emit("call", VOID, (symbol(b, name), out))
        b.store(out, symbol(b, "shared"))

    functions = [defined("shared", shared, linkage="weak"), defined("私的", private, linkage="local", runs_at="load"),
                 defined(f"{entry}.hidden", private, visibility="hidden"),
                 defined(entry, public, visibility="exported")]
    variables = [Variable("zeros", 256, linkage="weak"), Variable("step", 8, b"\1", "weak"), Variable("own", 8)]
    return driver.expand_host_code(Module(functions, variables), target, Options())


def text_of(entry, target):
    return driver.assemble(library(entry, target), target, Options())


def run(folder, *command):
    return subprocess.run([need(command[0]), *command[1:]], cwd=folder, check=True, text=True,
                          stdout=subprocess.PIPE).stdout


@pytest.mark.parametrize("arch, system, triple, link, exports", [
    ("x86-64", LINUX, "x86_64-linux-gnu", "ld.lld-22 -shared -z cet-report=error", "llvm-nm-22 -D"),
    ("armv8-a", LINUX, "aarch64-linux-gnu", "ld.lld-22 -shared -z bti-report=error", "llvm-nm-22 -D"),
    ("x86-64", WINDOWS, "x86_64-pc-windows-msvc", "lld-link-22 /dll /noentry /out:a.out", "llvm-objdump-22 -p"),
    ("x86-64", WINDOWS, None, "x86_64-w64-mingw32-gcc -shared -o a.out", "llvm-objdump-22 -p"),
    ("x86-64", MACOS, "x86_64-apple-macos11", "ld64.lld-22 -dylib -arch x86_64", "llvm-nm-22 -g"),
    ("armv8-a", MACOS, "arm64-apple-macos11", "ld64.lld-22 -dylib -arch arm64", "llvm-nm-22 -g"),
])
def test_two_objects_link_into_a_library(arch, system, triple, link, exports, tmp_path):
    for entry in "first", "second":
        (tmp_path / "k.s").write_text(text_of(entry, TARGETS[arch].on(system)), encoding="utf-8")
        assembler = ["llvm-mc-22", f"-triple={triple}", "-filetype=obj"] if triple else ["x86_64-w64-mingw32-as"]
        run(tmp_path, *assembler, "--fatal-warnings", "k.s", "-o", f"{entry}.o")
    run(tmp_path, *link.split(), *["-platform_version", "macos", "11", "11"] * (system == MACOS), "first.o", "second.o")
    names = re.findall(r"\b_?(first|second|\w+\.hidden|own)$", run(tmp_path, *exports.split(), "a.out"), re.MULTILINE)
    assert sorted(names) == ["first", "second"]


def test_elf_objects_ask_for_no_executable_stack_and_land_on_endbr(tmp_path):
    target = TARGETS["x86-64"].on(LINUX)
    text = text_of("first", target)
    (tmp_path / "k.so").write_bytes(toolchain.shared_library(text, target))
    assert re.search(r"GNU_STACK.* RW ", run(tmp_path, "readelf", "-lW", "k.so"))
    assert "IBT, SHSTK" in run(tmp_path, "readelf", "-n", "k.so")
    assert text.count(".cfi_startproc\n\tendbr64") == text.count(".cfi_startproc") == 4


@pytest.mark.parametrize("arch", ENCODED)
def test_unwind_tables_say_what_the_assemblers_do(arch, tmp_path):
    def rows(text):
        (tmp_path / "k.o").write_bytes(toolchain.object_file(text, target))
        found, start = [], 0
        for line in run(tmp_path, "readelf", "--debug-dump=frames-interp", "k.o").partition("FDE")[2].splitlines():
            if extent := re.search(r"pc=(\w+)\.\.(\w+)", line):
                start = int(extent[1], 16)
                found.append((int(extent[2], 16) - start) % 2**32)
            elif re.match(r"[0-9a-f]{16} ", line):
                found.append(((int(line[:16], 16) - start) % 2**32, line[16:].split()))
        return found

    target = TARGETS[arch].on(LINUX)
    image, text = driver.encode_with_text(library("first", target), target, Options())
    at, size = image.eh_frame
    ours = rows(f'.section .eh_frame, "a"\n.byte {", ".join(map(str, image.code[at:at + size]))}\n')
    assert ours == rows(text) and len(ours) > 12
