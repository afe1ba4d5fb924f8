"""Arm's and Apple's calling conventions, executed under QEMU against code that clang compiled for each."""

import re
import struct
import subprocess

import pytest

from kathpy import toolchain
from kathpy.bir.ir import Module, Variable
from kathpy.bir.types import F32, F64, I32, I64, PTR, VOID
from kathpy.emulators.cpu.machines import machine_for
from kathpy.emulators.cpu.program import Program, from_elf
from kathpy.target import LINUX, MACOS, TARGETS
from tests.backends.arm64.support import instructions, symbol, text_of
from tests.support.commands import succeed, write
from tests.support.lanes import function
from tests.support.native import load
from tests.support.tools import need

TRIPLES = {LINUX: "aarch64-linux-gnu", MACOS: "arm64-apple-macos11"}
SYSTEMS = pytest.mark.parametrize("system", TRIPLES, ids=lambda system: system.name)
C_TYPES = {I32: "int", I64: "long", F32: "float", F64: "double"}
# Past the registers, these pack with and without gaps.
MIXED = [*[I32, F32, I64, F64] * 4, I32, I32, I32, I64, F32, I32, F32, F64, I32, F32, F32, I64, I32]
NUMBERS = [(-1) ** index * (index + 2) for index in range(len(MIXED))]
WEIGHTED = sum(weight * number for weight, number in enumerate(NUMBERS, 1))
_SEGMENT, _MAIN = 0x19, 0x80000028


def from_macho(image):
    """At the addresses that it was linked for, where it needs no dynamic linker."""
    segments, at = [], 32
    for _ in range(*struct.unpack_from("<I", image, 16)):
        command, size = struct.unpack_from("<2I", image, at)
        if command == _SEGMENT and not image[at + 8:].startswith(b"__PAGEZERO"):
            segments.append(struct.unpack_from("<4Q", image, at + 24))
        elif command == _MAIN:
            (entry,) = struct.unpack_from("<Q", image, at + 8)
        at += size
    start, data = segments[0][0], b""
    for address, size, offset, stored in segments:
        data = data.ljust(address - start, b"\0") + image[offset:offset + stored].ljust(size, b"\0")
    return Program(start, data, {"entry": start + entry})


def result_of_entry(system, folder, source, *objects):
    """Compile `long entry(void)` for a system, link it with our objects, and run it."""
    need("qemu-aarch64")
    (folder / "main.c").write_text(source)
    subprocess.run([need("clang-22"), "-target", TRIPLES[system], "-O1", "-ffreestanding", "-fno-stack-protector", "-c",
                    "main.c"], cwd=folder, check=True)
    linker = ([need("ld.lld-22"), "-static", "-e", "entry"] if system is LINUX else
              [need("ld64.lld-22"), "-arch", "arm64", "-platform_version", "macos", "11.0", "11.0", "-e", "_entry",
               "-no_fixup_chains", "-dead_strip"])
    subprocess.run([*linker, "main.o", *objects, "-o", "main"], cwd=folder, check=True)
    machine = machine_for(TARGETS["armv8.2-a"])
    with machine.lock:
        machine.load((from_elf if system is LINUX else from_macho)((folder / "main").read_bytes()))
        return machine.call("entry", ())


def assembled(module, system, folder):
    (folder / "k.o").write_bytes(toolchain.object_file(text_of(module, system=system), TARGETS["armv8-a"].on(system)))
    return "k.o"


def relay(fixed):
    """Passes its arguments on, directly and through a pointer. Past `fixed` they are variadic."""
    def body(b, callee, *params):
        passed = [b.cast("fcast", param, F64) if fixed and index >= fixed and param.type is F32 else param
                  for index, param in enumerate(params)]
        return [b.add(*[b.emit("call", F64, (each, *passed), fixed) for each in (callee, symbol(b, f"sum{fixed}"))])]
    return function(f"relay{fixed}", [PTR, *MIXED], body)


def c_functions(fixed):
    parameters = [f"{C_TYPES[type]} p{index}" for index, type in enumerate(MIXED)]
    named = parameters[:fixed]
    rest = "".join(f"{declared} = va_arg(rest, {declared.split()[0].replace('float', 'double')}); "
                   for declared in parameters[len(named):])
    start = f"va_list rest; va_start(rest, p{fixed - 1}); {rest}" if fixed else ""
    total = " + ".join(f"{index + 1} * p{index}" for index in range(len(MIXED)))
    return (f"double sum{fixed}({', '.join(named)}{', ...' * bool(fixed)}) {{ {start} return {total}; }}\n"
            f"double relay{fixed}(void *, {', '.join(parameters)});\n")


@SYSTEMS
@pytest.mark.parametrize("fixed", [None, 1, 19])
def test_arguments_in_registers_on_the_stack_and_variadic(system, fixed, tmp_path):
    source = (f"#include <stdarg.h>\n{c_functions(fixed)}"
              f"long entry(void) {{ return relay{fixed}(sum{fixed}, {', '.join(map(str, NUMBERS))}); }}")
    assert result_of_entry(system, tmp_path, source, assembled(relay(fixed), system, tmp_path)) == 2 * WEIGHTED


@SYSTEMS
def test_constants_strings_and_variables_are_found(system, tmp_path):
    def body(b):
        scaled = b.cast("fptosi", b.mul(b.load(F32, symbol(b, "theirs")), 123.25), I64)
        letter = b.emit("load_narrow", I32, (b.ptradd(b.emit("string", PTR, (), b"abc"), 2),), (8, False))
        b.store(symbol(b, "shared"), b.add(b.load(I32, symbol(b, "own")), letter))
        return [scaled]

    module = Module([function("f", [], body)], [Variable("own", 8, b"\x07"), Variable("shared", 4, linkage="weak")])
    source = "float theirs = 4; extern int shared; long f(void); long entry(void) { return 1000 * f() + shared; }"
    assert result_of_entry(system, tmp_path, source, assembled(module, system, tmp_path)) == 493_000 + 7 + ord("c")


KERNEL = """
@triton.jit
def mix(out, a: tl.int32, b: tl.int64, c: tl.int8, d: tl.int32, e: tl.int32, f: tl.int16, g: tl.int32, h: tl.uint8,
        i: tl.int8, j: tl.int16, flag: tl.int1, k: tl.int64, x: tl.float32, last: tl.int8):
    lane = tl.program_id(0) * 8 + tl.arange(0, 8)
    total = a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + 10 * j + 11 * k + 12 * last + flag
    tl.store(out + lane, tl.exp2(x) * lane + total)
"""


@SYSTEMS
def test_a_kernel_is_called_through_its_header(system, tmp_path):
    succeed("--target", TRIPLES[system], "--march", "armv8.2-a", "--freestanding", write(tmp_path / "k.py", KERNEL),
            "-o", tmp_path / "k.o", "--header", tmp_path / "k.h")
    source = """#include "k.h"
        long entry(void) {
            float out[16];
            return mix_grid(out, 1, 2, -3, 4, 5, -6, 7, 8, -9, 10, true, 11, 3.0f, -10, 2, 1, 1) ? -1 : out[15];
        }"""
    total = sum(weight * weight * (-1 if weight % 3 == 0 else 1) for weight in range(1, 12))
    assert result_of_entry(system, tmp_path, source, "k.o") == 8 * 15 + total - 120 + 1


def crowded(b, data):
    """Keeps more values than there are registers, of both kinds, across a call."""
    types = [I64, F64.shaped((2,))] * 40
    values = [b.load(type, b.ptradd(data, 16 * index)) for index, type in enumerate(types)]
    b.emit("call", VOID, (symbol(b, "callee"),))
    for index, value in enumerate(values):
        b.store(b.ptradd(data, 16 * index), b.add(value, value))


KEPT = [*(f"x{number}" for number in range(18, 29)), *(f"d{number}" for number in range(8, 16))]
# `harness(data, kept)` calls `crowded` with the registers filled from `kept`, and stores them there afterwards.
# The callee destroys all that it may, and returns 0 through `harness` if the frame records lead back to it.
HARNESS = "\n".join([
    ".text; .globl harness; harness: stp x29, x30, [sp, #-192]!; mov x29, sp; str x1, [sp, #16]",
    *(f"str {name}, [sp, #{24 + 8 * index}]; ldr {name}, [x1, #{8 * index}]" for index, name in enumerate(KEPT)),
    "bl crowded; returned: ldr x1, [sp, #16]",
    *(f"str {name}, [x1, #{8 * index}]; ldr {name}, [sp, #{24 + 8 * index}]" for index, name in enumerate(KEPT)),
    "ldr x0, [x29, #184]; ldp x29, x30, [sp], #192; ret",
    "callee: ldp x0, x1, [x29]; adr x2, returned; sub x1, x1, x2; mov x2, sp; and x2, x2, #15; orr x1, x1, x2",
    "str x1, [x0, #184]",
    *(f"mov x{number}, #-1" for number in range(18)),
    *(f"mov v{number}.d[1], x0" if 8 <= number < 16 else f"dup v{number}.2d, x0" for number in range(32)), "ret\n"])


def test_preserved_registers_and_the_frame_record():
    text = text_of(function("crowded", [PTR], crowded))
    assert all(re.search(rf"\b{name}\b", text) for name in KEPT[1:])
    layout = struct.Struct("<" + "q8x2d" * 40)
    numbers, marks = range(1, 121), bytes(range(1, 1 + 8 * len(KEPT)))
    data, kept = bytearray(layout.pack(*numbers)), bytearray(marks)
    assert load(text + HARNESS, "armv8-a").call("harness", data, kept) == 0
    assert kept == marks and layout.unpack(data) == tuple(2 * number for number in numbers)


def test_the_platform_register_is_never_named():
    assert not re.search(r"\b[wx]18\b", text_of(function("crowded", [PTR], crowded), system=MACOS))


@pytest.mark.parametrize("size", [4080, 4096, 70000])
def test_no_page_of_a_large_frame_is_stepped_over(size):
    def body(b):
        b.emit("call", VOID, (symbol(b, "callee"), b.emit("stack", PTR, (), size)))

    untouched = total = 0
    for line in instructions(text_of(function("f", [], body))):
        if step := re.fullmatch(r"sub sp, sp, #(\d+)", line):
            untouched, total = untouched + int(step[1]), total + int(step[1])
            assert untouched <= 4096
        elif re.fullmatch(r"str \w+, \[sp\]", line):
            untouched = 0
    assert total == size and untouched + 16 <= 4096  # a callee first writes 16 bytes lower


def test_every_function_is_a_landing_place_and_the_object_says_so(tmp_path):
    module = Module([relay(None), function("crowded", [PTR], crowded)])
    assert re.findall(r"\.cfi_startproc\n\t(.*)", text_of(module)) == ["hint #34"] * 2
    notes = subprocess.check_output([need("aarch64-linux-gnu-readelf"), "-n", assembled(module, LINUX, tmp_path)],
                                    cwd=tmp_path, text=True)
    assert "AArch64 feature: BTI" in notes


@pytest.mark.parametrize("assembler", [["aarch64-linux-gnu-as"], ["llvm-mc-22", "-triple=aarch64", "-filetype=obj"]])
def test_a_function_may_be_named_as_a_register_is(assembler, tmp_path):
    names = ["x0", "w1", "v2.program", "q4", "sp", "lr", "eq", "B1", "lsl", "z0", "p1", "za"]

    def body(b, out):
        for name in names:
            b.emit("call", VOID, (symbol(b, name),))
            b.store(out, symbol(b, name))

    for linkage in "local", "global":
        callees = [function(name, [], lambda b: None) for name in names]
        for callee in callees:
            callee.attrs["linkage"] = linkage
        text = text_of(Module([function("f", [PTR], body), *callees]))
        subprocess.run([need(assembler[0]), *assembler[1:], "-o", tmp_path / "k.o"], input=text.encode(), check=True)
