"""The encoder against the assemblers and the linker, byte for byte."""

import random
import subprocess

import pytest

from kathpy import driver
from kathpy.backends.arm64 import encodings
from kathpy.backends.arm64.encoder import Arm64Encoder, word
from kathpy.backends.arm64.operands import SP, Keyword, Lane, Memory, Shift, Table, bit_pattern, register
from kathpy.backends.arm64.syntax import Arm64Syntax
from kathpy.backends.machine.records import Label, Operation, Unit
from kathpy.bir.ir import Module
from kathpy.emulators.cpu.program import from_elf
from kathpy.options import Options
from kathpy.target import LINUX, TARGETS
from tests.backends.arm64.support import ARCHS
from tests.fuzz.statements import generate
from tests.support.tools import need

ASSEMBLERS = {"aarch64-linux-gnu-as": [], "llvm-mc-22": ["-triple=aarch64-linux-gnu", "-filetype=obj"]}
FIELD_NAMES = {field: name for name, field in encodings.FIELDS.items()}
KEYWORDS = {"condition": encodings.CONDITIONS, "opposite": encodings.CONDITIONS, "barrier": encodings.BARRIERS,
            "prefetch": encodings.PREFETCHES, "fpcr": ["fpcr"]}
DISTANCES = {"near": 1 << 20, "far": 1 << 27, "pages": 1 << 20}


def patterns(bits):
    """Every number that the logical instructions take, by their definition."""
    for size in (size for size in (2, 4, 8, 16, 32, 64) if size <= bits):
        for ones in range(1, size):
            for rotation in range(size):
                element = ("1" * ones).rjust(size, "0")
                yield int((element[rotation:] + element[:rotation]) * (bits // size), 2)


PATTERNS = {bits: list(patterns(bits)) for bits in (32, 64)}


def linked(text, folder, assembler="aarch64-linux-gnu-as"):
    """The text and then the constants, laid out from a page's start as in an image."""
    (folder / "k.ld").write_text("SECTIONS { . = 0x400000; .text : { *(.text) } .rodata : { *(.rodata) } }")
    subprocess.run([need(assembler), *ASSEMBLERS[assembler], "-o", "k.o"], input=text.encode(), cwd=folder, check=True)
    subprocess.run([need("aarch64-linux-gnu-ld"), "-T", "k.ld", "k.o", "-o", "k"], cwd=folder, check=True)
    program = from_elf((folder / "k").read_bytes())
    return program.data[0x400000 - program.start:]


def sample(rng, field, kind, bits, numbers):
    """An operand, often at an end of its range. `numbers` are of registers, and all differ."""
    def between(low, high):
        return rng.choice([low, high, rng.randint(low, high), rng.randint(low, high)])

    size = bits // 8
    if kind == "#":
        return {"addend": between(0, 4095) << rng.choice((0, 12)), "pattern": rng.choice(PATTERNS.get(bits, [0])),
                "halfword": between(0, 65535), "byte": between(0, 255), "hint": 34, "whole_lane": bits,
                "position": between(0, 7), "pair_step": between(-64, 63) * size}.get(field, between(1, bits - 1))
    if kind == "keyword":
        return Keyword(rng.choice(list(KEYWORDS[field])))
    if kind == "shift":
        step = {"which_halfword": 16, "which_byte": 8}.get(field)
        return Shift("lsl", rng.randrange(0, bits, step)) if step else Shift(rng.choice(encodings.SHIFTS),
                                                                             between(1, bits - 1))
    if kind.startswith("["):
        base = rng.choice([SP, register(numbers.pop(), "x")])
        if field == "indexed":
            return Memory(base, register(numbers.pop(), "x"), rng.choice((0, size.bit_length() - 1)))
        offset = {"base": 0, "pair": between(-64, 63) * size or size,
                  "offset": rng.choice([between(-256, 255), between(0, 4095) * size])}[field]
        return Memory(base, offset, writes_back=kind.endswith("!"))
    if kind.endswith("[]"):
        return Lane(register(numbers.pop(), kind[:-2]), between(0, 16 // size - 1))
    if kind == "table":
        return Table(register(numbers.pop(), "16b"))
    return SP if kind == "sp" else register(numbers.pop(), kind)


def samples():
    rng = random.Random(1)
    for (mnemonic, *kinds), row in encodings.ROWS.items():
        fields = [FIELD_NAMES[field] for field in row.fields]
        for _ in range(0 if set(fields) & set(DISTANCES) else 12):
            numbers = rng.sample(range(31), 5)
            if "next" in fields:
                numbers[1:] = [even + odd for even in rng.sample(range(0, 30, 2), 2) for odd in (1, 0)]
            operands = tuple(sample(rng, field, kind, row.bits, numbers) for field, kind in zip(fields, kinds))
            offset = operands[-1].offset if mnemonic == "prfm" else 0
            if not isinstance(offset, int) or (offset >= 0 and offset % 8 == 0):  # the others have another name
                yield Operation(mnemonic, operands)
    for bits, view in (32, "w"), (64, "x"):
        yield from (Operation("eor", (register(1, view), register(2, view), number)) for number in PATTERNS[bits])


@pytest.mark.parametrize("assembler", ASSEMBLERS)
def test_every_row(assembler, tmp_path):
    operations = list(samples())
    syntax = Arm64Syntax(Unit(Module(), TARGETS["armv8-a"].on(LINUX), Options()))
    lines = [syntax.operation(operation) for operation in operations]
    expected = linked("\n".join([".arch armv8.6-a+fp16", *lines, ""]), tmp_path, assembler)
    wrong = {operation.mnemonic: line for index, (operation, line) in enumerate(zip(operations, lines))
             if Arm64Encoder().encode(operation) != expected[4 * index:4 * index + 4]}
    assert len(expected) == 4 * len(operations) and not wrong


def test_every_branch_at_the_ends_of_its_reach(tmp_path):
    lines, ours = [], b""
    for (mnemonic, *kinds), row in encodings.ROWS.items():
        field = FIELD_NAMES[row.fields[-1]] if kinds else None
        for distance in (-DISTANCES[field], -4, 8, DISTANCES[field] - 4) if field in DISTANCES else ():
            registers = [register(7, kind) for kind in kinds[:-1]]
            place = f".{distance * 4096:+}" if field == "pages" else f".{distance:+}"
            lines.append(f"{mnemonic} {', '.join([*(each.name for each in registers), place])}\n")
            ours += word(mnemonic, (*registers, distance))
    assert linked("".join(lines), tmp_path) == ours


def test_a_branch_out_of_reach_is_never_encoded():
    relative = Arm64Encoder().encode(Operation("b.eq", (Label(),)))
    with pytest.raises(AssertionError, match="does not fit"):
        relative.encode(0, 1 << 20, 4)


def test_other_numbers_are_no_patterns():
    rng = random.Random(2)
    for bits, known in PATTERNS.items():
        near = {number ^ 1 << rng.randrange(bits) for number in known} | {0, (1 << bits) - 1}
        assert {number for number in near if bit_pattern(number, bits) is not None} == near & set(known)


@pytest.mark.parametrize("arch", ARCHS)
def test_fuzzed_kernels(arch, tmp_path):
    target, programs = TARGETS[arch].on(LINUX), []
    for seed in range(12):
        case = generate(random.Random(f"{arch} {seed}"))
        options = Options(fuse_multiply_add=case.fuse)
        programs.append(driver.lower(case.build(target, options)[0], target, options))
        programs[-1].name = f"kernel{seed}"
    image, text = driver.encode_with_text(Module(programs), target, Options())
    expected = linked(text, tmp_path)
    _, start, size = image.functions[-1]
    assert not image.slots and image.code[:start + size] == expected[:start + size]
    constants = slice(start + size + -(start + size) % 16, image.eh_frame[0])
    assert image.code[constants] == expected[constants] != b""
