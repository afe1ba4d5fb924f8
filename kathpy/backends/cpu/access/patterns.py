"""Addresses that wander along a row in a way that is known while compiling.

    row + (k ^ 1)        row + k // 2        row + abs(k - 2)        row + (k + 1) % 64

Such an address has no step, but its distances from the row's first element are constants. So a vector of them is a few
loads and a permute, where it would be a gather.
"""

from itertools import groupby, pairwise
from operator import sub
from typing import NamedTuple

from kathpy.backends.cpu.shuffles import MOST_WINDOWS, window_starts
from kathpy.bir.analysis.forms import Atom, Form
from kathpy.bir.numbers import wrap
from kathpy.bir.ops import OPS
from kathpy.bir.ops.maths import FUNCTIONS

_LONGEST_ROW = 1024
_PAGE, _FARTHEST = 4096, 1 << 40  # bytes
Column = list[int | float]  # a value at each place along the row


class Repeat(NamedTuple):
    first: int  # counted in vectors
    length: int
    advance: int  # in bytes, from each to the next


class Pattern(NamedTuple):
    offsets: list[int]  # from the first element's address, in bytes
    narrow_sums: list[tuple[Form, int, int]]  # each must not wrap when it moves this far down and up from its first

    def places(self, column: int, lanes: int, size: int) -> list[int] | None:
        """In elements, of the vector at a column, if they are near enough."""
        offsets = self.offsets[column:column + lanes]
        if len(offsets) < lanes or max(offsets) - min(offsets) >= _PAGE or any(offset % size for offset in offsets):
            return None
        places = [offset // size for offset in offsets]
        return places if len(window_starts(places, lanes)) <= MOST_WINDOWS else None

    def repeats(self, lanes: int) -> Repeat | None:
        """The longest stretch of aligned vectors that are alike."""
        vectors = [self.offsets[column:column + lanes] for column in range(0, len(self.offsets), lanes)]
        found, first = [], 0
        for advances, pairs in groupby(pairwise(vectors), lambda pair: set(map(sub, pair[1], pair[0]))):
            count = len(list(pairs))
            if len(advances) == 1:
                found.append(Repeat(first, count + 1, min(advances)))
            first += count
        return max(found, key=lambda repeat: repeat.length, default=None)


class _Varies(Exception):
    """With something other than the place in the row."""


def find_pattern(address: Form, axis: int, length: int) -> Pattern | None:
    known: dict[Atom, Column] = {}
    narrow_sums: list[tuple[Form, int, int]] = []

    def apply(kind: str, atom: Atom, *operands: Column) -> Column:
        meaning = OPS[kind].meaning if kind not in FUNCTIONS else None  # those are not exact
        if meaning is None:
            raise _Varies
        return list(map(meaning(atom.type, atom.operands[0].type, atom.attr), *operands))

    def evaluate(atom: Atom) -> Column:
        if atom not in known:
            if atom.kind == "axis" and axis in atom.axes:
                known[atom] = list(range(length))
            elif atom.kind == "value" and atom.value.kind == "const":
                known[atom] = [atom.value.number] * length
            elif atom.kind in ("axis", "value"):
                raise _Varies
            elif atom.kind == "muladd":  # which a target may round once or twice
                x, y, z = map(total, atom.operands)
                known[atom] = apply("fma", atom, x, y, z)
                if known[atom] != apply("add", atom, apply("mul", atom, x, y), z):
                    raise _Varies
            else:
                known[atom] = apply(atom.kind, atom, *map(total, atom.operands))
        return known[atom]

    def total(form: Form) -> Column:
        if form.atom and form.atom.type is form.type:
            return evaluate(form.atom)
        columns = [[factor * int(each) for each in evaluate(atom)] for atom, factor in form.terms]
        sums = map(sum, zip([form.constant] * length, *columns))
        return [wrap(each, form.type.bits) if form.type.bits > 1 else each for each in sums]

    def movement(form: Form) -> list[int]:
        """How far a sum is from its first value. What is the same all along the row may be anything."""
        moved = [0] * length
        for atom, factor in form.terms:
            if axis in atom.axes:
                values = movement(atom.operands[0]) if atom.kind == "sext" and atom.operands[0].type.bits > 1 else None
                if values is not None:
                    narrow_sums.append((atom.operands[0], min(values), max(values)))
                column = values or evaluate(atom)
                moved = [sum_ + factor * int(each - column[0]) for sum_, each in zip(moved, column)]
        if max(map(abs, moved)) > _FARTHEST:
            raise _Varies
        return moved

    try:
        return Pattern(movement(address), narrow_sums) if length <= _LONGEST_ROW else None
    except _Varies:
        return None
