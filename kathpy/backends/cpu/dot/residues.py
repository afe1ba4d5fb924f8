"""Take every F-th element of a tile by rewriting what computes it, so that packed numbers are unpacked by constants.

A GPU kernel reads eight 4-bit weights from each word by giving every weight an address and a shift of its own:

    w = load(p + k // 8) >> (k % 8 * 4) & 15

For the weights whose k is 8i + j, that is `load(p + i) >> 4j & 15`: one contiguous load that all eight residues share.
The same goes for nibbles that `join` and `reshape` put side by side. Whatever is not seen through is split as it is.
"""

import math

from kathpy.bir.analysis.axes import NO_AXIS, is_elementwise, is_uniform, replaced, source_axes
from kathpy.bir.analysis.forms import QUOTIENTS, period_of
from kathpy.bir.analysis.indices import DIVISIONS, Indices
from kathpy.bir.ir import Value
from kathpy.bir.ops import OPS, WRITES
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import Shape

Pick = tuple[int, int]  # (F, j): the positions j, F + j, 2F + j and so on
Picks = tuple[Pick, ...]  # for each axis

_ALL: Pick = (1, 0)
_MOST_RESIDUES = 8


def _picked_shape(shape: Shape, picks: Picks) -> Shape:
    return tuple(length // count for length, (count, _) in zip(shape, picks))


def _through_reshape(old: Shape, new: Shape, picks: Picks) -> Picks | None:
    """A pick fixes the lowest bits of a position. None unless those are the lowest bits of the old axes too."""
    fixed = value = 0
    for axis, (count, residue) in enumerate(picks):
        weight = math.prod(new[axis + 1:])
        fixed, value = fixed | (count - 1) * weight, value | residue * weight
    found = []
    for axis, length in enumerate(old):
        weight = math.prod(old[axis + 1:])
        count = fixed // weight % length + 1
        if count & (count - 1):
            return None
        found.append((count, value // weight % length))
    return tuple(found)


def source_picks(op: Value, picks: Picks) -> Picks | None:
    """For a view, unless it is a split."""
    if (axes := source_axes(op)) is not None:
        return tuple(_ALL if axis == NO_AXIS else picks[axis] for axis in axes)
    return _through_reshape(op.source.type.shape, op.type.shape, picks) if op.kind == "reshape" else None


class Residues:
    """Builds, where `rewriter` stands, parts of the tiles that the old op `reader` sees."""

    def __init__(self, rewriter: Rewriter, indices: Indices, reader: Value) -> None:
        self.rewriter, self.b, self.indices = rewriter, rewriter.b, indices
        self._built: dict[tuple[Value, Picks], Value] = {}
        self._loads: dict[tuple[Value, ...], Value] = {}
        self._counts: dict[tuple[Value, int], int] = {}
        self.fresh_loads = set[Value]()  # that would give the same if they were repeated here
        assert reader.block is not None
        for op in reversed(reader.block.ops[:reader.block.ops.index(reader)]):
            if any(OPS[each.kind].effect == WRITES and each.kind != "yield"
                   for each in (op, *[inner for block in op.blocks for inner in block.walk()])):
                break
            if op.kind == "load" and op.policy != "volatile":
                self.fresh_loads.add(op)

    def count(self, tile: Value, axis: int) -> int:
        """How many neighbours along `axis` come from one packed element; 1 if nothing is packed."""
        if (tile, axis) not in self._counts:
            self._counts[tile, axis] = min(self._find_count(tile, axis), _MOST_RESIDUES, tile.type.shape[axis])
        return self._counts[tile, axis]

    def _find_count(self, tile: Value, axis: int) -> int:
        shape = tile.type.shape
        if tile in self.fresh_loads:
            return next((count for count in (8, 4, 2) if count < shape[axis] and self._is_packed(tile, axis, count)), 1)
        if tile.kind == "join":
            return 2 if axis == len(shape) - 1 else max(self.count(half, axis) for half in tile.args)
        if is_elementwise(tile):
            return max(self.count(operand, axis) for operand in tile.args)
        if not tile.has("view") or shape[axis] == 1:
            return 1
        picks = source_picks(tile, replaced((_ALL,) * len(shape), axis, (2, 0)))
        if picks is None or (2, 0) not in picks:
            return 1
        inner = picks.index((2, 0))
        count = self.count(tile.source, inner)
        if tile.source.kind == "join" and inner == len(picks) - 1 > 0 and shape[axis] > 2:  # an interleaving
            count *= self.count(tile.source, inner - 1)
        return count

    def _is_packed(self, load: Value, axis: int, count: int) -> bool:
        """Whether each `count` neighbours have one address, and the next ones another."""
        def address(count: int, residue: int) -> Value:
            return self.pick(load.pointer, axis, count, residue)

        return address(count, 0) is address(count, count - 1) and address(2 * count, 0) is not address(2 * count, count)

    def pick(self, tile: Value, axis: int, count: int, residue: int) -> Value:
        return self._part(tile, replaced((_ALL,) * len(tile.type.shape), axis, (count, residue)))

    def _part(self, tile: Value, picks: Picks) -> Value:
        if (tile, picks) not in self._built:
            if all(pick == _ALL for pick in picks):
                part = self.rewriter.get(tile)
            else:
                part = self._rebuild(tile, picks) or self._split(self.rewriter.get(tile), picks)
            self._built[tile, picks] = part
        return self._built[tile, picks]

    def _rebuild(self, op: Value, picks: Picks) -> Value | None:
        b, shape = self.b, _picked_shape(op.type.shape, picks)
        type = op.type.shaped(shape)
        if op.kind == "const":
            return b.const(type, op.number)
        if op.kind == "splat":
            return b.splat(self.rewriter.get(op.source), shape)
        if op.kind == "iota":
            ((count, residue),) = picks
            return b.add(b.mul(b.emit("iota", type), count), residue) if type.count > 1 else b.const(type, residue)
        if op.kind == "join" and picks[-1] != _ALL:
            return b.reshape(self._part(op.args[picks[-1][1]], picks[:-1]), shape)
        if op.has("view"):
            inner = source_picks(op, picks)
            return None if inner is None else b.emit(op.kind, type, (self._part(op.source, inner),), op.attr)
        if op in self.fresh_loads:
            return self._load(op, picks)
        if not is_elementwise(op):
            return None
        if op.kind == "hint":
            return self._part(op.source, picks)
        return self._divided(op, picks) or b.emit(op.kind, type, tuple(self._part(arg, picks) for arg in op.args),
                                                  op.attr)

    def _split(self, tile: Value, picks: Picks) -> Value:
        """By the lowest bit first."""
        b = self.b
        for axis, (count, residue) in enumerate(picks):
            last = len(picks) - 1
            order = tuple(last if each == axis else axis if each == last else each for each in range(len(picks)))
            for bit in range(count.bit_length() - 1):
                tile = b.trans(tile, order)
                halved = replaced(tile.type.shape, last, tile.type.shape[last] // 2)
                pairs = b.reshape(tile, (*halved, 2))
                tile = b.trans(b.emit("split", tile.type.shaped(halved), (pairs,), residue >> bit & 1), order)
        return tile

    # Indices

    def _divided(self, op: Value, picks: Picks) -> Value | None:
        """With x = F * q + j and D = F * E: `x // D` is `q // E`, and `x % D` is `F * (q % E) + j`."""
        if op.kind not in DIVISIONS or op.right.kind != "const" or not op.type.is_int:
            return None
        b, period = self.b, period_of(op.kind, self.indices.of(op.right))
        count, residue = max(picks)
        quotient = self._quotient(op.left, picks, count, is_natural=True) if period and not period % count else None
        if not period or quotient is None:
            return None
        if op.kind in QUOTIENTS:
            return b.binary("sdiv", quotient, period // count)
        return b.add(b.mul(b.binary("srem", quotient, period // count), count), residue)

    def _quotient(self, x: Value, picks: Picks, count: int, is_natural: bool) -> Value | None:
        """The q of an index that is `count * q + j` at the j-th residue. It is right only if `is_natural`."""
        b, shape = self.b, _picked_shape(x.type.shape, picks)
        if [pick[0] for pick in picks if pick != _ALL] != [count] or (is_natural and self.indices.of(x).facts.low < 0):
            return None
        if x.kind == "iota":
            return b.emit("iota", x.type.shaped(shape))
        if x.kind == "add":
            for moving, still in x.args, x.args[::-1]:
                form, axis = self.indices.of(still), picks.index(max(picks))
                if axis not in form.axes and form.facts.divisor >= count and (form.facts.low >= 0 or not is_natural):
                    quotient = self._quotient(moving, picks, count, is_natural)
                    first = self._part(still, replaced(picks, axis, (count, 0)))
                    return quotient and b.add(quotient, b.ashr(first, count.bit_length() - 1))
        inner = picks if x.kind in ("sext", "hint") else source_picks(x, picks) if source_axes(x) else None
        quotient = self._quotient(x.source, inner, count, is_natural) if inner else None
        if not quotient or x.kind == "hint":
            return quotient
        return b.emit(x.kind, x.type.shaped(shape), (quotient,), x.attr)

    def _load(self, load: Value, picks: Picks) -> Value | None:
        """One load for all residues, if they have the same addresses."""
        b, firsts = self.b, tuple((count, 0) for count, _ in picks)
        pointer = self._part(load.pointer, firsts)
        if pointer is not self._part(load.pointer, tuple((count, count - 1) for count, _ in picks)):
            return None
        if self._part(load.pointer, picks) is not pointer:
            return None
        operands: tuple[Value, ...] = (pointer,)
        if load.mask and load.other:
            if not is_uniform(load.other) or not self._only_falls(load.mask, picks):
                return None
            operands += self._part(load.mask, firsts), self._part(load.other, firsts)
        if operands not in self._loads:
            self._loads[operands] = b.emit("load", pointer.type.of(load.type.element), operands, load.attr)
        if not load.mask or self._part(load.mask, picks) is operands[1]:
            return self._loads[operands]
        return b.select(self._part(load.mask, picks), self._loads[operands], operands[2])

    def _only_falls(self, mask: Value, picks: Picks) -> bool:
        """Whether it is true for the first residue wherever it is for any."""
        def is_steady(tile: Value) -> bool:
            return all(picks[axis] == _ALL for axis in self.indices.of(tile).axes)

        if is_steady(mask):
            return True
        if mask.kind == "and":
            return all(self._only_falls(half, picks) for half in mask.args)
        if mask.kind in ("slt", "sle"):
            return is_steady(mask.right) and bool(self._quotient(mask.left, picks, max(picks)[0], is_natural=False))
        inner = source_picks(mask, picks) if source_axes(mask) else None
        return inner is not None and self._only_falls(mask.source, inner)
