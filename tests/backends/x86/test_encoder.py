"""The encoder against the GNU assembler, byte for byte. Every lane test on x86 makes the same comparison."""

import os
import random
import re
import subprocess

import pytest

from kathpy.backends.machine.records import Operation, Unit
from kathpy.backends.x86.encoder import X86Encoder
from kathpy.backends.x86.forms import register
from kathpy.backends.x86.opcodes import OPCODES, PREDICATED, WITHOUT_OPERANDS
from kathpy.backends.x86.syntax import Masked, Memory, X86Syntax
from kathpy.bir.ir import Module
from kathpy.driver.programs import build_pool, build_program
from kathpy.options import Options
from kathpy.target import LINUX, TARGETS
from tests.fuzz.statements import generate
from tests.support.lanes import assembled_text, assert_assembler_agrees
from tests.support.tools import need

NUMBERS = [0, 1, 2, 127, 128, 255, -1, -128, -129, 0x7FFF, 2**31 - 1, -2**31, 2**32 - 3, 2**40]
DISPLACEMENTS = [0, 0, 1, 4, 8, 16, 32, 64, -64, 127, 128, -128, 127 * 4, 128 * 8, 127 * 64, 128 * 64, -128 * 64, 70000]


def operand(rng, word, general, vector, is_evex, may_broadcast):
    field, allowed = word[0], word[1:]
    if field == "I":
        return 1 if allowed == "1" else rng.choice(NUMBERS)
    if allowed in ("m", "i", "v") or (field == "M" and rng.random() < 0.5):
        indices = register(vector, rng.randrange(32 if is_evex else 16)) if allowed == "v" else rng.choice(
            [None, register("q", rng.choice([0, 1, 5, 8, 12, 13]))])
        base = register("q", rng.randrange(16)) if not indices or rng.random() < 0.9 else None
        broadcast = rng.choice([2, 4, 8, 16]) if is_evex and may_broadcast and rng.random() < 0.2 else 0
        return Memory(base, rng.choice(DISPLACEMENTS), indices, rng.choice([1, 2, 4, 8]) if indices else 1, broadcast)
    if allowed in ("a", "c"):
        return register(general, 0) if allowed == "a" else register("b", 1)
    if allowed in ("k", "t"):
        return register(allowed, rng.randrange(8))
    if allowed in ("g", "b", "w", "l", "q"):
        return register(general if allowed == "g" else allowed, rng.choice([0, rng.randrange(16)]))
    return register(allowed or vector, rng.randrange(32 if is_evex else 16))


def attempts(name, row):
    """Operations that may be of this row. The assembler will say which of them exist."""
    rng = random.Random(name + row)
    words = [word for word in row.split() if re.fullmatch("[RVMNOSFI][a-z]?|I1", word)][::-1]
    has_vectors = any(word in ("R", "V", "M", "N", "Rx") for word in words)
    may_broadcast = "L2" not in row and "Mv" not in row
    for _ in range(150 if has_vectors else 60):
        is_evex = has_vectors and rng.random() < 0.6
        is_legacy = not has_vectors or (not is_evex and rng.random() < 0.3)
        suffix = "" if has_vectors or "VEX" in row else rng.choice(["b", "w", "l", "q", "l", "q", ""])
        sizes = "x" if is_legacy else "xyz" if is_evex else "xy"
        general, vector = suffix or rng.choice("blq"), rng.choice(sizes)
        operands = [operand(rng, word, general if rng.random() < 0.7 else rng.choice("bwlq"),
                            vector if rng.random() < 0.7 else rng.choice(sizes), is_evex, may_broadcast)
                    for word in words if not (word == "V" and is_legacy)]
        if is_evex and rng.random() < 0.4:
            operands[-1] = Masked(operands[-1], register("k", rng.randrange(1, 8)), rng.random() < 0.3)
        prefix = "" if is_legacy else "{vex} v" if not is_evex and rng.random() < 0.3 else "v"
        yield Operation(("lock " if rng.random() < 0.05 else prefix) + name + suffix, tuple(operands))


def refused_lines(lines, tmp_path):
    said = subprocess.run([need("as"), "-o", tmp_path / "o"], input="\n".join([*lines, ""]), text=True,
                          capture_output=True).stderr
    return {int(number) - 1 for number in re.findall(r":(\d+): (?:Error|Warning)", said)}


def test_every_row_with_all_kinds_of_operands(tmp_path):
    syntax = X86Syntax(Unit(Module(), TARGETS["x86-64"].on(LINUX), Options()))
    rows = [(name, row) for name, text in OPCODES.items() for row in text.split("|")]
    rows += [(name, row.removesuffix(" I")) for name, (general, _) in PREDICATED.items()
             for row in re.split(r" \| ", OPCODES[general])]
    cases = [(row, operation) for row in rows for operation in attempts(*row)]
    cases += [(None, Operation(name)) for name in WITHOUT_OPERANDS]
    refused = refused_lines([syntax.operation(operation) for _, operation in cases], tmp_path)
    cases = [case for index, case in enumerate(cases) if index not in refused]
    expected, _ = assembled_text("".join(f"{syntax.operation(operation)}; .balign 16, 0\n" for _, operation in cases))
    wrong, encoded = {}, set()
    for index, (row, operation) in enumerate(cases):
        try:
            ours = X86Encoder().encode(operation)
        except LookupError:  # the assembler knows forms that the table has no use for
            continue
        encoded.add(row)
        if ours.ljust(16, b"\0") != expected[16 * index:16 * index + 16]:
            wrong[operation.mnemonic] = f"{syntax.operation(operation)} is not {ours.hex()}"
    assert not wrong, "\n".join(wrong.values())
    assert [row for row in rows if row not in encoded] == []


@pytest.mark.parametrize("arch", ["x86-64", "x86-64-v3", "x86-64-v4"])
def test_fuzzed_kernels_and_the_pool(arch):
    """KATHPY_TEST_ENCODER_KERNELS asks for a longer run."""
    target, options = TARGETS[arch].on(LINUX), Options(asserts=True)
    assert_assembler_agrees(build_pool(target, options), target)
    for seed in range(int(os.environ.get("KATHPY_TEST_ENCODER_KERNELS", 8))):
        kernel, _ = generate(random.Random(f"{arch} {seed}"), None).build(target, options)
        assert_assembler_agrees(Module([build_program(kernel, target, options)]), target)
