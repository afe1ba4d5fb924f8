"""Straight-line inline PTX as tile BIR, for every target that is not NVIDIA's.

    "{ .reg .f32 t; mul.f32 t, $1, $1; ex2.approx.f32 $0, t; }"   ->   exp2(x * x)

A register holds a whole tile of bit patterns, so the text runs once, for all elements. A guarded instruction
becomes a `select`. Whatever has no meaning for one element alone is refused: memory, branches, other threads.

`syntax` reads the text, `registers` holds the values, and `instructions` and `conversions` say what each computes.
"""

import re
from collections.abc import Sequence

from kathpy.bir.mathlib.number import Number
from kathpy.bir.types import INTS, Shape
from kathpy.frontend.builtins import shapes
from kathpy.frontend.context import builder, error
from kathpy.frontend.dtypes import dtype
from kathpy.frontend.inline_ptx.instructions import find_meaning
from kathpy.frontend.inline_ptx.registers import Register, Registers, packed, resized, unpacked
from kathpy.frontend.inline_ptx.syntax import Declaration, Instruction, parse
from kathpy.frontend.semantics import broadcast_to, reshape
from kathpy.frontend.tensor import tensor

_CONSTRAINT_BITS = {"b": 1, "c": 8, "h": 16, "r": 32, "f": 32, "l": 64, "d": 64, "n": 64, "i": 64}
_AMD_INSTRUCTION = re.compile(r"^\s*(v|s|ds|global|buffer|flat|scratch)_\w", re.MULTILINE)


def is_amd_assembly(text: str, constraints: str) -> bool:
    return bool(_AMD_INSTRUCTION.search(text)) or not {"v", "s", "a"}.isdisjoint(_letters(constraints))


def translate(text: str, constraints: str, inputs: Sequence[tensor], results: Sequence[dtype],
              pack: int) -> list[tensor]:
    """The results of the text, which takes `pack` neighbouring elements of each input at a time."""
    statements = parse(text)
    meanings = {statement: find_meaning(statement) for statement in statements if isinstance(statement, Instruction)}
    if pack < 1 or pack & pack - 1:
        raise error(f"the pack of inline assembly must be a power of 2, not {pack}")
    shape = inputs[0].shape if inputs else ()
    words = [packed(members) for x in inputs for members in _in_registers(_members(x, pack), x.dtype)]
    zero = Number(builder(), builder().const(INTS[32].shaped(_shape_of_packs(shape, pack)), 0))
    counts = [pack // _per_register(element, pack) for element in results]
    registers = Registers(zero, _operands(_letters(constraints), sum(counts), words))
    for statement in statements:
        if isinstance(statement, Instruction):
            registers.run(statement, meanings[statement])
        elif isinstance(statement, Declaration):
            registers.declare(statement)
        else:
            registers.open_or_close(statement)
    outputs = (registers.held(f"${index}") for index in range(sum(counts)))
    return [_tile([member for _ in range(count)
                   for member in unpacked(next(outputs), element.bir.bits, pack // count)], element, shape)
            for element, count in zip(results, counts)]


def _letters(constraints: str) -> list[str]:
    return [name.strip("=&+") for name in "".join(constraints.split()).split(",") if name and name[0] != "~"]


def _operands(letters: list[str], results: int, words: list[Number]) -> dict[str, Register]:
    if len(letters) != results + len(words):
        raise error(f"the assembly has {len(letters)} constraints, but its results take {results} registers and its "
                    f"operands {len(words)}",
                    "give one constraint for each register; narrow elements are packed into 32 bits")
    registers: list[Register] = []
    for letter, word in zip(letters, [*[None] * results, *words]):
        is_tied = word is not None and letter.isdecimal() and int(letter) < results  # it shares that result's register
        if not is_tied and letter not in _CONSTRAINT_BITS:
            raise error(f"unknown constraint {letter!r} in inline PTX", f"choose from {', '.join(_CONSTRAINT_BITS)}")
        registers.append(registers[int(letter)] if is_tied else Register(_CONSTRAINT_BITS[letter]))
        if word is not None:
            registers[-1].value = resized(word, registers[-1].bits, is_signed=letter in "ni")
    return {f"${index}": register for index, register in enumerate(registers)}


# A pack's members are tiles of their own: [4, 16] in packs of 4 is four tiles of [4, 4].

def _per_register(element: dtype, pack: int) -> int:
    return min(pack, max(1, 32 // element.bir.bits))


def _in_registers(members: list[Number], element: dtype) -> list[list[Number]]:
    count = _per_register(element, len(members))
    return [members[start:start + count] for start in range(0, len(members), count)]


def _shape_of_packs(shape: Shape, pack: int) -> Shape:
    if pack == 1:
        return shape
    if shape and shape[-1] >= pack:
        return (*shape[:-1], shape[-1] // pack)
    return (max(1, INTS[32].shaped(shape).count // pack),)


def _members(x: tensor, pack: int) -> list[Number]:
    b, packs = builder(), _shape_of_packs(x.shape, pack)
    if x.numel < pack:
        x = broadcast_to(reshape(x, (1, x.numel)), (pack // x.numel, x.numel))
    members = [reshape(x, (*packs, *[2] * (pack.bit_length() - 1)))]
    while len(members) < pack:
        halves = [shapes.split(member) for member in members]
        members = [half[which] for which in (0, 1) for half in halves]
    return [Number(b, b.cast("bitcast", member.handle, INTS[x.dtype.bir.bits])) for member in members]


def _tile(members: list[Number], element: dtype, shape: Shape) -> tensor:
    """The inverse of `_members`."""
    tiles = [tensor(member.cast("bitcast", element.bir).value, element) for member in members]
    tiles = tiles[:element.bir.shaped(shape).count]
    while len(tiles) > 1:
        half = len(tiles) // 2
        tiles = [shapes.join(first, second) for first, second in zip(tiles, tiles[half:])]
    return reshape(tiles[0], shape)
