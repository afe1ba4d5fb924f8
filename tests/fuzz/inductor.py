"""Kernels as torch.compile writes them: each tensor is one flat index, which `//` and `%` take apart.

    x0 = xindex % 5; x1 = xindex // 5 % 7; x2 = xindex // 35
    tl.load(p + ((-11) + 2*x0 + 20*x1 + 140*x2), (2*x0 - 1 >= 0) & (2*x1 - 1 >= 0) & xmask)
"""

from math import prod
from typing import NamedTuple

from tests.fuzz.addresses import masked
from tests.fuzz.values import input_buffer

_SIZES = (2, 2, 3, 3, 4, 5, 7, 7, 8, 8, 12, 14, 16, 16, 17, 24, 32, 33, 48, 56, 64, 100, 128)


class _Range(NamedTuple):
    index: str
    sizes: list[int]  # of the axes that it runs through, innermost first
    mask: str | None


def _sizes(k, most):
    sizes = []
    for _ in range(k.pick(1, 2, 2, 3, 3, 4)):
        sizes += [size for size in [k.pick(*_SIZES)] if size * prod(sizes) <= most]
    return sizes or [k.between(2, most)]


def _block(k, total, most_programs, largest):
    fitting = [block for block in (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024) if block * most_programs >= total]
    return k.pick(*[block for block in fitting if block <= min(largest, 4 * total)] or fitting[:1])


class _Writer:
    def __init__(self, k, is_summed):
        self.k, self.is_dynamic, self.symbols = k, k.chance(0.25), {}
        self.dtype = k.pick("float32", "float32", "float32", "int32", "int64")
        self.limit = 3 if is_summed and self.dtype == "float32" else None
        self.wide = ".to(tl.int64)" * k.chance(0.1)
        self.rank = 1

    def size(self, number):
        """With dynamic shapes, sizes are arguments."""
        if number not in self.symbols:
            is_symbol = self.is_dynamic and self.k.chance(0.7)
            self.symbols[number] = self.k.argument(number, self.k.pick("int32", "int64")) if is_symbol else str(number)
        return self.symbols[number]

    def range(self, start, block, subscript, sizes):
        k, total = self.k, prod(sizes)
        index = k.let("r", f"{start} + tl.arange(0, {block}){subscript}{self.wide}")
        is_masked = total % block or k.chance(0.3)
        return _Range(index, sizes, k.let("m", f"{index} < {k.number(total)}") if is_masked else None)

    def coordinates(self, ranges):
        """Each axis, or run of axes that one access treats as one, as its position and its size."""
        found = []
        for index, sizes, _ in ranges:
            cuts = [0, *(cut for cut in range(1, len(sizes)) if self.k.chance(0.75)), len(sizes)]
            for first, last in zip(cuts, cuts[1:]):
                size = prod(sizes[first:last])
                text = f"({index} // {self.size(prod(sizes[:first]))})" if first else index
                found.append((self.k.let("i", f"{text} % {self.size(size)}" if last < len(sizes) else text), size))
        return found

    def strided(self, coordinates):
        """The stride of each: contiguous, channels last or permuted, and sometimes a slice of something larger."""
        k, order = self.k, list(range(len(coordinates)))
        order = k.pick(order, order, order[-2:-1] + order[:-2] + order[-1:], k.rng.sample(order, len(order)))
        strides, stride = {}, k.pick(*[1] * 10, 2, 3)
        for position in order:
            strides[position] = stride
            stride *= coordinates[position][1] + k.pick(0, 0, 0, 0, 0, 1, 8)
        return [strides[position] for position in range(len(coordinates))]

    def offset(self, coordinates, constants=()):
        strides = self.strided(coordinates)
        terms = [x if stride == 1 else f"{self.size(stride)}*{x}" for (x, _), stride in zip(coordinates, strides)]
        constant = sum(number * stride for number, stride in zip(constants, strides))
        return " + ".join([f"({constant})"] * bool(constant) + terms) or f"tl.full({[1] * self.rank}, 0, tl.int32)"

    def viewed(self, x, size, tests):
        """Where a source is read along one axis: the position, the source's size and a constant to add."""
        k = self.k

        def window():  # pooling, convolution and padding
            step, shift, length = k.pick(1, 1, 2, 2, 3), k.pick(-1, -1, 0, 1, -3), max(1, size - k.pick(0, 0, 1, 2))
            position = k.let("i", f"({shift}) + {step}*{x}")
            zero = k.pick("0", f"tl.full({[1] * self.rank}, 0, tl.int64)")
            tests.append(f"({position} >= {zero}) & ({position} < {self.size(length * step)})")
            return f"({step}*{x})", length * step, shift

        def part():  # of a concatenation
            cut, is_first = k.between(1, size - 1), k.chance(0.5)
            tests.append(f"({x} {'<' if is_first else '>='} {self.size(cut)})")
            return (x, cut, 0) if is_first else (x, size - cut, -cut)

        def indirect():
            table = k.pointer_argument(input_buffer(k, "int64", 3))
            loaded = k.let("t", f"tl.load({table} + {x}, eviction_policy='evict_last')")
            return k.let("i", f"tl.where({loaded} < 0, {loaded} + 4, {loaded})"), 4, 0

        last, by = self.size(size - 1), k.pick(2, 2, 3, 4)
        return k.weighted({
            lambda: (x, size, 0): 12 / k.oddness, window: 8, part: 3, indirect: 2,
            lambda: (f"({x} // {by})", size // by + 1, 0): 2,
            lambda: (f"({x} % {by})", by, 0): 1,
            lambda: (f"((-1)*{x})", size, size - 1): 1,
            lambda: (f"(({x} + {k.between(1, size)}) % {self.size(size)})", size, 0): 1,
            lambda: (f"({last} - tl.abs(tl.abs({x} - {by}) - {last}))", size, 0): 1,
            lambda: (f"tl.minimum(tl.maximum({x} - {by}, 0), {last})", size, 0): 1,
        })()

    def load(self, ranges):
        k, tests = self.k, []
        used = [part for part in ranges if k.chance(0.9)]
        views = [self.viewed(x, size, tests) for x, size in self.coordinates(used) if k.chance(0.85)]
        offset = self.offset([view[:2] for view in views], [view[2] for view in views])
        if views and k.chance(0.1):  # a reshape of a view
            width = k.pick(*_SIZES)
            flat = k.let("i", offset)
            offset = f"{flat} % {self.size(width)} + {self.size(width + 3)}*({flat} // {self.size(width)})"
        mask = " & ".join(tests + [part.mask for part in used if part.mask])
        stored = self.dtype if k.chance(0.75) else k.pick("bfloat16", "float16", "int8", "uint8", "int1")
        stored = "int1" if self.limit and "int" in stored else stored
        other = f", other={k.pick(0, 0, 1)}" * (bool(mask) and k.chance(0.6))
        base = k.pointer_argument(input_buffer(k, stored, self.limit))
        return k.let("t", f"tl.load({base} + ({offset}){masked(mask)}{other}).to(tl.{self.dtype})"), " & ".join(tests)

    def value(self, ranges, shape):
        k, (total, _) = self.k, self.load(ranges)
        for _ in range(k.pick(0, 1, 1, 2)):
            x, test = self.load(ranges)
            forms = [f"{total} + {x}", f"{total} - {x}", f"tl.maximum({total}, {x})"]
            total = k.let("t", k.pick(*forms, *[f"tl.where({test}, {x}, {total})"] * 2 * bool(test)))
        if k.chance(0.15):
            total = k.let("t", f"{total} + {k.pick(*self.coordinates(ranges))[0]}.to(tl.{self.dtype})")
        return k.let("t", f"tl.broadcast_to({total}, {shape})")

    def store(self, ranges, x):
        k = self.k
        output = k.pointer_argument(k.buffer(self.dtype if k.chance(0.8) else k.dtype(), "output"))
        whole = [(part.index, prod(part.sizes)) for part in ranges]
        offset = self.offset(whole if k.chance(0.6) else self.coordinates(ranges))
        k.line(f"tl.store({output} + ({offset}), {x}{masked(_masks(ranges))})")


def _masks(ranges):
    return " & ".join(part.mask for part in ranges if part.mask)


def _pointwise(k):
    w, sizes = _Writer(k, False), _sizes(k, 2000)
    block = _block(k, prod(sizes), 12, 1024)
    k.begin((-(-prod(sizes) // block), 1, 1))
    ranges = [w.range(f"tl.program_id(0){w.wide} * {block}", block, "[:]", sizes)]
    for _ in range(k.pick(1, 1, 2)):
        w.store(ranges, w.value(ranges, [block]))


def _blocked_axes(k, w, count, elements, room):
    """Ranges along the first axes of a tile, each cut into blocks by any axis of the grid, and those blocks."""
    parts, grid = [], [1, 1, 1]
    for place, axis in zip(k.rng.sample(range(count), count), k.rng.sample(range(k.pick(count, 3)), count)):
        sizes = _sizes(k, max(min(elements, 70 if len(parts) < count - 1 else elements), 2))
        block = _block(k, prod(sizes), max(min(k.pick(1, 3, 9), 24 // prod(grid)), 1), max(room, 1))
        elements, room, grid[axis] = elements // prod(sizes), room // block, -(-prod(sizes) // block)
        parts.append((place, axis, block, sizes))
    k.begin(tuple(grid))
    ranges = []
    for place, axis, block, sizes in parts:
        start = "0" if grid[axis] == 1 and k.chance(0.7) else f"tl.program_id({axis}){w.wide} * {block}"
        ranges.append(w.range(start, block, _subscript(place, w.rank), sizes))
    return ranges, [block for _, _, block, _ in sorted(parts)]


def _subscript(place, rank):
    return f"[{', '.join(':' if axis == place else 'None' for axis in range(rank))}]"


def _tiled(k):
    w = _Writer(k, False)
    w.rank = k.pick(2, 2, 3)
    ranges, shape = _blocked_axes(k, w, w.rank, 1500, 1024)
    w.store(ranges, w.value(ranges, shape))


def _reduction(k):
    w, summed = _Writer(k, True), _sizes(k, 200)
    w.rank, width = k.pick(2, 2, 3), _block(k, prod(summed), k.pick(1, 4), 256)
    rows, blocks = _blocked_axes(k, w, w.rank - 1, 1500 // prod(summed), 1024 // width)
    shape, last = [*blocks, width], _subscript(w.rank - 1, w.rank)
    how, start, combine = k.pick(("sum", 0, "{} + {}"), ("sum", 0, "{} + {}"), ("max", -99, "tl.maximum({}, {})"))

    def each_block(body):
        if width >= prod(summed):
            return body([w.range("0", width, last, summed), *rows])
        counter = k.name("j")
        with k.block(f"for {counter} in range(0, {k.number(prod(summed))}, {width}):"):
            body([w.range(counter, width, last, summed), *rows])

    def accumulate(ranges):
        new = combine.format(acc, w.value(ranges, shape))
        k.line(f"{acc} = tl.where({_masks(ranges)}, {new}, {acc})" if _masks(ranges) else f"{acc} = {new}")

    acc = k.let("acc", f"tl.full({shape}, {start}, tl.{w.dtype})")
    each_block(accumulate)
    total = k.let("t", f"tl.{how}({acc}, {w.rank - 1}, keep_dims=True)")
    w.store(rows, total)
    if k.chance(0.4):
        each_block(lambda ranges: w.store(ranges, f"{w.value(ranges, shape)} - {total}"))


def kernel(k):
    k.weighted({_pointwise: 4, _tiled: 4, _reduction: 3})(k)
