"""Grids of many small programs, which lowering runs side by side and lays out anew.

A kernel has up to three axes. Along axis 0 the programs follow each other: each has one place there, or a block.
Every tile spans some of the axes, and lies in memory with them in any order. Reductions never cross axis 0.
"""

from math import prod
from typing import NamedTuple

from tests.fuzz.addresses import masked, on_axis
from tests.fuzz.draft import FLOATS, INTS, bits
from tests.fuzz.values import input_buffer

_MOST_ELEMENTS = 6000  # in all programs together, which the interpreter must get through


class _Axis(NamedTuple):
    index: str
    length: int
    size: int  # in memory
    mask: str | None


class _Tile(NamedTuple):
    name: str
    axes: frozenset


class _Writer:
    def __init__(self, k, block, lengths):
        """Without a `block`, a program's place is a scalar."""
        self.k, self.dtype = k, k.pick("int32", "int32", "float32", "float32", "float32", "int64", *INTS, *FLOATS)
        self.is_summed = self.dtype not in ("float16", "bfloat16") and k.chance(0.7)
        self.limit = 3 if self.dtype in FLOATS and self.is_summed else None
        self.shown = k.rng.sample([*[0] * bool(block), *range(1, len(lengths) + 1)], len(lengths) + bool(block))
        self.shift, self.usual = "", k.rng.sample(range(len(lengths) + 1), len(lengths) + 1)
        count = self._grid(_MOST_ELEMENTS // prod([block or 1, *lengths]))
        self.axes = [self._blocks(block, count)]
        for number, length in enumerate(lengths, 1):
            used = k.pick(length, length, length - 1, k.between(1, length)) or 1
            self.axes.append(self._axis(self._on(f"tl.arange(0, {length})", number), length, used, length))
        self.all = frozenset(range(len(self.axes)))

    def _grid(self, most):
        """The programs along one axis of the grid. Those along another have far places."""
        k, grid = self.k, [1, 1, 1]
        self.near, self.far = k.pick((0, 1), (0, 1), (0, 1), (0, 2), (1, 0), (2, 0), (1, 2), (2, 1))
        grid[self.far] = k.pick(1, 1, 2, 3) if self.near == 0 else k.pick(1, 2, 3)
        most = max(1, min(most // grid[self.far], 300))
        grid[self.near] = min(most, k.pick(1, 3, 9, 16, 17, 33, 70, k.between(1, most), most))
        k.grid = tuple(grid)
        return grid[self.near]

    def _blocks(self, block, count):
        k, pid = self.k, f"tl.program_id({self.near})" + ".to(tl.int64)" * self.k.chance(0.15)
        index = f"{pid} * {block} + {self._on(f'tl.arange(0, {block})', 0)}" if block else pid
        whole = count * (block or 1)
        used = k.pick(whole, whole, whole - 1, whole - k.between(0, block or 3), k.between(1, whole))
        return self._axis(index, block or 1, max(used, 1), whole)

    def _axis(self, index, length, used, whole):
        k, index = self.k, self.k.let("r", index)
        mask = k.let("m", f"{index} < {k.number(used)}") if used < whole or k.chance(0.2) else None
        return _Axis(index, length, used if k.chance(0.6) else whole, mask)

    def _on(self, text, axis):
        return on_axis(text, self.shown.index(axis), len(self.shown))

    def _shape(self, axes):
        return tuple(self.axes[axis].length if axis in axes else 1 for axis in self.shown)

    def _some_axes(self):
        return self.all if self.k.chance(0.6) else frozenset(axis for axis in self.all if self.k.chance(0.6))

    def _mask(self, axes, chance):
        terms = [self.axes[axis].mask for axis in sorted(axes) if self.axes[axis].mask and self.k.chance(chance)]
        if axes and self.k.odd(0.15):
            index, _, size, _ = self.axes[self.k.pick(*sorted(axes))]
            terms.append(f"({index} {self.k.pick('<', '<', '>=', '% 3 !=')} {self.k.number(self.k.between(0, size))})")
        return " & ".join(self.k.rng.sample(terms, len(terms)))

    def _offset(self, axes):
        k, terms, stride = self.k, [], self.k.pick(2, 3, -1) if self.k.odd(0.2) else 1
        for axis in self.usual if k.chance(0.75) else k.rng.sample(self.usual, len(self.usual)):
            if axis in axes:
                index, _, size, _ = self.axes[axis]
                terms.append(index if stride == 1 and k.chance(0.9) else f"{index} * {k.number(stride)}")
                stride = abs(stride) * (size + k.pick(0, 0, 0, 1, 5))
        if k.grid[self.far] > 1:
            terms.append(f"tl.program_id({self.far}) * {k.number(2 * stride)}")
        terms += [f"{self.shift} * {k.number(k.pick(1, 1, 2, stride))}"] * bool(self.shift)
        text = " + ".join(k.rng.sample(terms, len(terms))) or "0"
        return k.pick(text, f"({text})")

    def _let(self, text, axes):
        return _Tile(self.k.let("t", text), frozenset(axes))

    def _full(self, text, axes):
        """With every one of these axes."""
        shape = self._shape(axes)
        return self._let(f"({text} + tl.zeros({shape}, tl.{self.dtype})).to(tl.{self.dtype})", axes)

    def load(self, axes):
        k, mask = self.k, self._mask(axes, 0.8)
        pointer = k.pointer_argument(input_buffer(k, self.dtype, self.limit))
        if k.odd(0.1):
            other = k.pointer_argument(input_buffer(k, self.dtype, self.limit))
            pointer = f"tl.where({self._mask(axes, 1) or 'True'}, {pointer}, {other})"
        rest = masked(mask) + f", other={k.pick(0, 0, 1)}" * bool(mask)
        return self._let(f"tl.load({pointer} + {self._offset(axes)}{rest})", axes)

    def value(self, axes, depth):
        """A tile with some of these axes."""
        kinds = {self._binary: 4, self._reduced: 4, self._scanned: 1, self._looked_up: 2, self._loop: 3,
                 self._branch: 0.5, self._position: 1}
        return (depth and self.k.weighted(kinds)(axes, depth - 1)) or self.load(axes)

    def _binary(self, axes, depth):
        x, y = self.value(axes, depth), self.value(axes & self._some_axes(), depth // 2)
        forms = ["{} + {}", "{} - {}", "tl.where({0} < {1}, {0}, {1})", *["{} // {}", "{} ^ {}"] * (self.dtype in INTS)]
        forms += [f"tl.where({mask}, {{}}, {{}})" for mask in [self._mask(x.axes, 0.8)] if mask]
        return self._let(self.k.pick(*forms).format(x.name, y.name), x.axes | y.axes)

    def _position(self, axes, depth):
        if not axes:
            return None
        axis = self.k.pick(*sorted(axes))
        return self._let(f"({self.axes[axis].index} % 5).to(tl.{self.dtype})", {axis})

    def _across(self, axes, depth, axis):
        x = self.value(axes | {axis}, depth)
        return self._full(x.name, x.axes | {axis}), self.shown.index(axis)

    def _reduce(self, axes, depth, forms):
        spare = sorted(self.all - axes - {0}) or sorted(self.all - {0})
        if not spare:
            return None
        axis = self.k.pick(*spare)
        x, place = self._across(axes, depth, axis)
        return self._let(self.k.pick(*forms).format(x.name, place, "keep_dims=True"), x.axes - {axis})

    def _reduced(self, axes, depth):
        if 0 not in self.shown and self.shown and self.k.chance(0.15):
            how = self.k.pick("max", *["sum"] * self.is_summed)
            x = self._full(self.value(self.all, depth).name, self.all)
            return self._let(f"tl.{how}({x.name}).to(tl.{self.dtype})", {0})
        forms = ["tl.max({}, {}, {})", "tl.min({}, {}, {})", *["tl.sum({}, {}, {})"] * 3 * self.is_summed]
        forms += ["tl.reduce({}, {}, nan_or_larger, {})"] * 2
        if self.limit or self.dtype in INTS:
            pairs = ["tl.min({}, {}, return_indices=True, {})", "tl.reduce(({0}, {0} + 1), {1}, least_and_most, {2})"]
            forms += ["tl.argmax({}, {}, {})", *[f"{pair}[{which}]" for pair in pairs for which in (0, 1)]]
        return self._reduce(axes, depth, [f"{form}.to(tl.{self.dtype})" for form in forms])

    def _scanned(self, axes, depth):
        if not (axes - {0} and self.is_summed):
            return None
        x, place = self._across(axes, depth, self.k.pick(*sorted(axes - {0})))
        return self._let(f"tl.cumsum({x.name}, {place}, reverse={self.k.chance(0.2)}).to(tl.{self.dtype})", x.axes)

    def _looked_up(self, axes, depth):
        """Without a mask, so what is computed in place of an unwanted index must be one too."""
        k = self.k
        if not (self.limit or self.dtype in INTS):
            return None
        forms = ["tl.argmax({}, {}, {})", "tl.max({}.to(tl.int32) & 15, {}, {})"]
        index = self._reduce(axes, depth, forms) if k.chance(0.6) else None
        if index is None:
            x = self.value(axes, depth)
            index = self._let(f"{x.name}.to(tl.int32) & 15", x.axes)
        table = k.pointer_argument(input_buffer(k, self.dtype, self.limit))
        return self._let(f"tl.load({table} + {index.name})", index.axes)

    def _loop(self, axes, depth):
        k, shift, counter = self.k, self.shift, self.k.name("j")
        first = self._full(k.pick("0", self.load(axes).name), axes)
        second = self._full(k.pick("1", first.name), axes) if k.chance(0.3) else first
        trips = k.pick(0, 1, 2, 2, 3, 3)
        is_while = k.chance(0.15)
        k.line(f"{counter} = 0" if is_while else "pass")
        with k.block(f"while {counter} < {k.number(trips)}:" if is_while else
                     f"for {counter} in range({k.pick(trips, k.number(trips))}):"):
            self.shift = counter
            self._update(first, second, depth)
            k.line(f"{counter} += 1" if is_while else "pass")
        self.shift = shift
        return k.pick(first, second)

    def _update(self, first, second, depth):
        k = self.k
        if k.depth < 4 and k.chance(0.35):  # an inner loop that goes on from the outer one's tile, or starts afresh
            inner = self._let(k.pick(first.name, first.name, second.name, f"{first.name} + 1"), first.axes)
            with k.block(f"for {k.name('j')} in range({k.number(k.between(0, 3))}):"):
                self._update(inner, k.pick(inner, inner, self._let(first.name, first.axes)), depth // 2)
            new = inner.name
        else:
            x = self.value(first.axes, depth)
            new = k.pick("{} + {}", "{} + {}", "tl.maximum({}, {})").format(k.pick(first, second).name, x.name)
        if second is first:
            k.line(f"{first.name} = ({new}).to(tl.{self.dtype})")
        else:
            k.line(f"{first.name}, {second.name} = ({new}).to(tl.{self.dtype}), {k.pick(first, second).name}")

    def _branch(self, axes, depth):
        k, x = self.k, self._full(self.load(axes).name, axes)
        with k.block(f"if {k.argument(k.between(0, 3))} > {k.pick(0, f'tl.program_id({self.far})')}:"):
            self._update(x, x, depth)
        return x

    def store(self, x):
        k, axes = self.k, x.axes | {0} | (self._some_axes() if self.k.chance(0.3) else set())
        buffer = k.buffer(self.dtype, "output")
        where = k.let("a", f"{k.pointer_argument(buffer)} + {self._offset(axes)}")
        mask = self._mask(axes, 1)
        if k.chance(0.2) and bits(self.dtype) >= 32:
            x = self._let(f"{x.name} + tl.load({where}{masked(mask)})", axes)
        shape = self._shape(axes)
        k.line(f"tl.store({f'tl.broadcast_to({where}, {shape})' if shape else where}, {x.name}{masked(mask)})")

    def write(self):
        k = self.k
        for _ in range(k.pick(1, 1, 2)):
            x = self.value(self._some_axes() | {0}, k.pick(0, 1, 1, 2, 2, 3))
            self.store(x)
            if k.chance(0.15):
                k.line("tl.debug_barrier()")
            if k.chance(0.35):  # a second reader, which wants another part of it
                y = self.load(k.pick(x.axes, self.all))
                self.store(self._let(f"{x.name} - {y.name}", x.axes | y.axes))


def blocks(k):
    """Each program has a short block of a long axis."""
    lengths = [k.pick(2, 4, 4, 8, 16, 32, 64) for _ in range(k.pick(0, 1, 1, 1, 2))]
    _Writer(k, k.pick(*(block for block in (1, 2, 8, 16, 32, 64) if block * prod(lengths) <= 512), 2), lengths).write()


def tiny(k):
    """Each program has scalars, or a tile of a few elements."""
    _Writer(k, None, k.pick((), (), (2,), (4,), (4,), (8,), (16,), (2, 2), (4, 4))).write()


def columns(k):
    """Each program has a column of a matrix, or a row."""
    writer = _Writer(k, None, k.pick((32,), (32,), (64,), (128,), (512,), (4, 8), (16, 4)))
    writer.usual.sort(key=lambda axis: axis != 0)
    writer.write()


def planes(k):
    """Few programs with larger tiles, whose rows may be short or ragged."""
    _Writer(k, k.pick(16, 32, 64), k.pick((2,), (4,), (4,), (16,), (32,), (64,), (4, 4), (8, 2))).write()
