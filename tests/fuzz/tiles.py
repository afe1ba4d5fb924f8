"""The producers of values that move elements around a tile, or combine them."""

import math
from math import prod

from tests.fuzz.draft import EXACT, FLOATS, INTS, Var
from tests.fuzz.values import largest, producer, rearranged

MAX_ELEMENTS = 2048


# Shapes

@producer(3)
def transpose(k, dtype, shape, limit):
    if len(shape) < 2:
        return None
    order = (1, 0) if len(shape) == 2 else tuple(k.rng.sample(range(len(shape)), len(shape)))
    x = k.value(dtype, tuple(shape[order.index(axis)] for axis in range(len(shape))), limit)
    return rearranged(k, f"tl.permute({x}, {order})", x, shape)


@producer(3)
def reshape(k, dtype, shape, limit):
    if not shape:
        return None
    old, rest = [], prod(shape)
    for _ in range(k.between(0, 2)):
        old.append(1 << k.between(0, rest.bit_length() - 1))
        rest //= old[-1]
    x = k.value(dtype, (*old, rest), limit)
    return rearranged(k, f"tl.reshape({x}, {shape})", x, shape)


@producer(2)
def broadcast(k, dtype, shape, limit):
    if not shape:
        return None
    x = k.value(dtype, tuple(k.pick(1, length) for length in shape), limit)
    return rearranged(k, f"tl.broadcast_to({x}, {shape})", x, shape)


@producer(2)
def join(k, dtype, shape, limit):
    if not shape or shape[-1] == 1:
        return None
    is_join = shape[-1] == 2
    x, y = (k.value(dtype, shape[:-1] if is_join else (*shape[:-1], shape[-1] // 2), limit) for _ in range(2))
    return k.define(f"tl.{'join' if is_join else 'interleave'}({x}, {y})", dtype, shape, largest(x, y))


@producer(2)
def split(k, dtype, shape, limit):
    if len(shape) > 2 or 2 * prod(shape) > MAX_ELEMENTS:
        return None
    x = k.value(dtype, (*shape, 2), limit)
    halves = [Var(k.name("v"), dtype, shape, x.bound, x.sure) for _ in range(2)]
    k.line(f"{halves[0].name}, {halves[1].name} = tl.split({x})")
    k.scope += halves
    return k.pick(*halves)


@producer(2)
def gather(k, dtype, shape, limit):
    if not shape or dtype == "int1":
        return None
    axis = k.between(0, len(shape) - 1)
    length = k.pick(shape[axis], min(k.length(), 2 * shape[axis]))
    x = k.value(dtype, (*shape[:axis], length, *shape[axis + 1:]), limit)
    if length == shape[axis] > 1 and k.chance(0.3):
        return rearranged(k, f"tl.flip({x}, {axis})", x, shape)
    return rearranged(k, f"tl.gather({x}, {k.value('int32', shape)} & {length - 1}, {axis})", x, shape)


@producer(0.4)
def sort(k, dtype, shape, limit):
    if not shape or not 2 <= shape[-1] <= 8 or dtype == "int1" or k.has_infinities:
        return None
    x = k.value(dtype, shape, limit or 100)
    return k.define(f"tl.sort({x}, descending={k.chance(0.5)})", dtype, shape, x.bound)


# Across elements

@producer(8)
def reduction(k, dtype, shape, limit):
    known = [(x.shape, axis) for x in k.visible(Var) for axis in range(len(x.shape))
             if x.shape[:axis] + x.shape[axis + 1:] == shape]
    axis = k.between(0, len(shape))
    old, axis = k.pick(*known) if known and k.chance(0.7) else ((*shape[:axis], k.length(), *shape[axis:]), axis)
    if not shape and k.chance(0.5):
        old, axis = k.shape(), None
    count = prod(old) // prod(shape)
    if not 1 <= len(old) <= 3 or prod(old) > MAX_ELEMENTS:
        return None
    how = k.pick("sum", "sum", "max", "min", *("xor_sum", "argmax", "argmin", "pair", "larger") * (dtype in INTS))
    if how == "sum" and dtype in FLOATS:
        each = (limit or EXACT[dtype]) // count
        x = k.value(dtype, old, each) if each else None
        return x and k.define(f"tl.sum({x}, {axis}).to(tl.{dtype})", dtype, shape, x.bound * count)
    if how.startswith("arg") and axis is not None and not k.has_infinities:
        return k.define(f"tl.{how}({k.value(k.dtype(), old, 100)}, {axis}).to(tl.{dtype})", dtype, shape)
    x = k.value(dtype, old, limit)
    if how == "pair":
        sums, ors = k.name("v"), k.name("v")
        k.line(f"{sums}, {ors} = tl.reduce(({x}, {k.value(k.dtype(INTS), old)}), {axis}, sum_and_or)")
        return k.define(f"{sums} ^ {ors}.to(tl.{dtype})", dtype, shape)
    text = f"tl.reduce({x}, {axis}, larger)" if how == "larger" else f"tl.{how.removeprefix('arg')}({x}, {axis})"
    return k.define(f"{text}.to(tl.{dtype})", dtype, shape, x.bound)


@producer(6)
def normalise(k, dtype, shape, limit):
    """A tile meets its own reduction, as in a softmax."""
    if not shape or dtype == "int1":
        return None
    axis, how = k.pick(len(shape) - 1, k.between(0, len(shape) - 1)), k.pick("sum", "max", "min")
    count = shape[axis] if how == "sum" else 1
    each = (limit or EXACT[dtype]) // (count + 1) if dtype in FLOATS and (limit or how == "sum") else None
    if each == 0:
        return None
    x = k.value(dtype, shape, each)
    total = f"tl.{how}({x}, {axis}, keep_dims=True).to(tl.{dtype})"
    return k.define(f"{x} - {total}", dtype, shape, x.bound * (count + 1) if each else None)


@producer(3)
def scan(k, dtype, shape, limit):
    if not shape or dtype == "int1":
        return None
    axis, reverse = k.between(0, len(shape) - 1), ", reverse=True" * k.chance(0.3)
    each = (limit or EXACT[dtype]) // shape[axis] if dtype in FLOATS else None
    if each == 0:
        return None
    x = k.value(dtype, shape, each)
    how = "cumsum" if dtype in FLOATS else k.pick("cumsum", "cumsum", "cumprod", "compose", "last_nonzero")
    if how == "compose":
        text = f"tl.associative_scan(({x} | 1, {k.value(dtype, shape)}), {axis}, compose{reverse})[1]"
    elif how == "last_nonzero":
        text = f"tl.associative_scan({x} & 3, {axis}, last_nonzero{reverse})"
    else:
        text = f"tl.{how}({x}{' | 1' * (how == 'cumprod')}, {axis}{reverse})"
    return k.define(f"{text}.to(tl.{dtype})", dtype, shape, x.bound and x.bound * shape[axis] if each else None)


@producer(1)
def histogram(k, dtype, shape, limit):
    if dtype != "int32" or len(shape) != 1 or shape[0] > 64:
        return None
    old = (k.pick(4, 32, 128),)
    mask = f", mask={k.value('int1', old)}" if k.chance(0.4) else ""
    return k.define(f"tl.histogram({k.value(dtype, old)} & {shape[0] - 1}, {shape[0]}{mask})", dtype, shape)


DOT_OPERANDS = {"float32": ("float32", "float32", "float16", "bfloat16"), "float16": ("float16",),
                "float64": ("float64",), "int32": ("int8",)}


def dot_text(k, dtype, shape, limit, acc=None):
    """A product, added to `acc` if there is one, and the bound of the product alone."""
    if dtype not in DOT_OPERANDS or len(shape) < 2:
        return None
    operands = k.pick(*DOT_OPERANDS[dtype])
    depth = min(k.length(), max(1, MAX_ELEMENTS // prod(shape)) * min(shape[-2:]))
    # Below 256 an operand is exact in every format that a target may multiply in.
    each = min(math.isqrt((limit or EXACT[dtype]) // depth), 256) if dtype in FLOATS else None
    if each == 0:
        return None
    a, b = k.value(operands, (*shape[:-1], depth), each), k.value(operands, (*shape[:-2], depth, shape[-1]), each)
    rest = ("" if acc is None else f", {acc}") + f", out_dtype=tl.{dtype}" * (dtype != "float32")
    rest += ', input_precision="ieee"' * (operands == "float32" and k.chance(0.5))
    return f"tl.dot({a}, {b}{rest})", a.bound * b.bound * depth if each else None


@producer(8)
def dot(k, dtype, shape, limit):
    room = limit or EXACT.get(dtype)
    if dtype not in DOT_OPERANDS or len(shape) < 2 or room == 1:
        return None
    acc = k.value(dtype, shape, room and room // 2) if k.chance(0.4) else None
    text, bound = dot_text(k, dtype, shape, room and room // 2, acc) or (None, None)
    return text and k.define(text, dtype, shape, bound + acc.bound if acc and room else bound)
