"""Statements in which a tile is written over something that is still being read.

Lowering reads memory in place and updates carried tiles in place wherever it can show that to be safe.
Random statements seldom come close to the line, so these are written to.
"""

from math import prod

from tests.fuzz import addresses
from tests.fuzz.addresses import Layout, on_axis
from tests.fuzz.draft import INTS, Var, bits


def _block(k, shape, is_distinct, mask):
    """Rows of consecutive elements. If they need not be distinct, they may overlap each other."""
    parts, stride = [], 1
    for axis in reversed(range(len(shape))):
        parts.append(on_axis(f"tl.arange(0, {shape[axis]})", axis, len(shape))
                     + f" * {k.number(stride)}" * (axis < len(shape) - 1))
        stride = abs(stride) * shape[axis]
        stride = k.pick(stride, stride, stride + 1, 2 * stride, -stride, *(stride // 2, 0) * (not is_distinct))
    return Layout(shape, parts, mask, is_distinct, False, 2 * prod(shape))


def overlap(k):
    """A load, a little work, and a store to nearly the same place."""
    shape = k.pick((64,), (128,), (256,), (512,), (4, 64), (8, 8), (16, 16), (32, 32), (2, 4, 16))
    loaded = k.dtype() if k.chance(0.5) else k.pick(*INTS)
    stored = k.pick(loaded, *INTS) if loaded in INTS and k.chance(0.5) else loaded
    buffer = k.buffer(loaded, "shared")
    limit = k.number(k.between(shape[-1] // 2, shape[-1]))
    mask = k.let("m", f"tl.arange(0, {shape[-1]}) < {limit}") if k.chance(0.25) else None
    target = _block(k, shape, True, mask)
    source = target if k.chance(0.3) else _block(k, shape, False, mask)

    is_moved = k.chance(0.6)

    def pointer(dtype, where):
        size = prod(shape) * bits(loaded) // bits(dtype)
        distance = is_moved * k.pick(0, 0, 0, 1, 8, 33, shape[-1], size // 2, size - 1, size)
        base = k.pointer_argument(buffer, dtype, distance) + f" + pid * {addresses.WINDOW_BYTES * 8 // bits(dtype)}"
        return k.let("a", " + ".join([base, *where.parts]))

    masked = f", mask={mask}" if mask else ""
    x = k.define(f"tl.load({pointer(loaded, source)}{masked})", loaded, shape)
    work = ["{0} + 1"] * 6 + ["{0} + {1}", f"tl.flip({{0}}, {len(shape) - 1})", "{0} - tl.max({0})"]
    work += ["tl.trans({0})", "{0} + tl.trans({0})"] * (shape == shape[::-1] and len(shape) == 2)
    work += [f"tl.reshape({{0}}, {shape[::-1]}).T", "{0} + {2}[None, :]"] * (len(shape) == 2)
    text = k.pick(*work)
    second = k.let("v", f"tl.load({pointer(loaded, source)}{masked})") if "{1}" in text else ""
    row = k.let("v", f"tl.load({pointer(loaded, _block(k, shape[-1:], True, None))})") if "{2}" in text else ""
    k.line(f"tl.store({pointer(stored, target)}, {text.format(x, second, row)}{masked})")


def rows_in_place(k):
    """Rows of any length, updated through the same argument or another, which may be shifted.

    Rows may overlap each other too. Their shared elements are then stored twice, with one value.
    """
    dtype, width = k.pick("float32", "int32", "int8", "int64"), k.between(9, 130)
    height, block, buffer = k.pick(2, 4, 8), 1 << (width - 1).bit_length(), k.buffer(dtype, "shared")
    stride = k.pick(width, block, width + 3, width // 2, width - 1, 0)
    columns, window = k.let("r", f"tl.arange(0, {block})[None, :]"), addresses.WINDOW_BYTES * 8 // bits(dtype)
    offsets = k.let("o", f"pid * {window} + tl.arange(0, {height})[:, None] * {k.number(stride)} + {columns}")
    mask, source = k.let("m", f"{columns} < {k.number(width)}"), k.pointer_argument(buffer)
    target = k.pick(source, k.pointer_argument(buffer, dtype, k.pick(0, 0, 0, 1, -1, width - 1, stride)))
    k.line(f"tl.store({target} + {offsets}, tl.load({source} + {offsets}, mask={mask}) + 1, mask={mask})")


def nested_loops(k):
    """An inner loop whose tile becomes the outer loop's, while the old one may still be read."""
    shape = k.pick((16,), (64,), (256,), (8, 8), (4, 32), (16, 16))
    outer, other = (Var(k.let("c", f"{k.value('int32', shape)}"), "int32", shape) for _ in range(2))
    mirrored = [f"tl.flip({outer.name}, 0)", *[f"tl.trans({outer.name})"] * (shape == shape[::-1] and len(shape) == 2)]
    with k.block(f"for {k.name('j')} in range({k.argument(k.between(1, 3))}):"):
        inner = k.let("c", k.pick(outer.name, outer.name, other.name, f"{outer.name} + 1", *mirrored))
        twin = k.let("c", k.pick(outer.name, other.name))
        with k.block(f"for {k.name('j')} in range({k.argument(k.between(0, 3))}):"):
            step = k.pick(other.name, twin, outer.name, f"{k.value('int32', shape)}")
            k.line(f"{inner}, {twin} = {inner} * 3 + {step}, {k.pick(twin, inner, f'{twin} + 1')}")
        k.line(f"{outer.name}, {other.name} = {inner}, {k.pick(other.name, twin, outer.name, inner)}")
    k.scope += outer, other


def carry_recurrence(k, store):
    """Declares a carried tile whose next value is costly enough to be built in memory, and returns its update."""
    size = k.pick(4, 8, 16, 32)
    shape = (size, size)
    tile = Var(k.let("c", f"{k.value('int32', shape)}"), "int32", shape)
    k.scope.append(tile)

    def update():
        old, other = tile.name, k.value("int32", shape)
        operand = k.pick(old, old, f"tl.trans({old})", f"({old} + tl.trans({old}))", f"tl.flip({old}, 0)", f"{other}")
        factors = k.rng.sample([f"{operand}.to(tl.int8)", f"{other}.to(tl.int8)"], 2)
        new = k.define(k.pick(f"{operand} // 3 + {other}", f"{operand} % 1001 - {old}",
                              f"tl.dot({factors[0]}, {factors[1]}, {k.pick(old, operand)}, out_dtype=tl.int32)"),
                       "int32", shape)
        for x in k.rng.sample([new, new, tile], k.between(0, 2)):
            store(k, x)
        k.line(f"{old} = {new}")
        tile.uses = 0

    return update
