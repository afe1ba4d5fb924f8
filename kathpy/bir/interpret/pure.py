"""The ops that depend on nothing but their operands, as functions of whole lists."""

import operator
from array import array
from collections.abc import Callable, Sequence
from math import prod
from operator import mul

from kathpy.bir.interpret.memory import Elements
from kathpy.bir.ir import Value
from kathpy.bir.numbers import normalise, unsigned, wrap
from kathpy.bir.ops import OPS
from kathpy.bir.types import F32, F64, I1, Shape, Type

# The op table's `meaning` defines each op. The commonest also have a shortcut that leaves the loop to C
# and is several times faster; a test holds each shortcut to the meaning.

Function = Callable[..., Elements]

_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_COMPARISONS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le,
                "slt": operator.lt, "sle": operator.le}
_FUNCTIONS: dict[tuple[str, Type, Type, object], Function] = {}


def over_lists(kind: str, out: Type, source: Type, attr: object) -> Function:
    """`out` and `source` are the elements of the result and of the first operand."""
    key = kind, out, source, attr
    if key not in _FUNCTIONS:
        _FUNCTIONS[key] = _shortcut(kind, out, source) or _by_meaning(kind, out, source, attr)
    return _FUNCTIONS[key]


def _by_meaning(kind: str, out: Type, source: Type, attr: object) -> Function:
    meaning = OPS[kind].meaning
    assert meaning is not None
    scalar = meaning(out, source, attr)
    return lambda *operands: list(map(scalar, *operands))


def _wrapped(numbers: Elements, bits: int) -> Elements:
    limit = 1 << bits - 1
    if not numbers or (-limit <= min(numbers) and max(numbers) < limit):
        return numbers
    return [wrap(number, bits) for number in numbers]


def _shortcut(kind: str, out: Type, source: Type) -> Function | None:
    if source is I1:
        return None
    if kind in _COMPARISONS:
        test = _COMPARISONS[kind]
        return lambda x, y: list(bytes(map(test, x, y)))
    if kind in _ARITHMETIC:
        compute = _ARITHMETIC[kind]
        if out.is_int:
            return lambda x, y: _wrapped(list(map(compute, x, y)), out.bits)
        if out is F32:
            return lambda x, y: array("f", map(compute, x, y)).tolist()
        return (lambda x, y: list(map(compute, x, y))) if out is F64 else None
    if kind == "ptradd":
        size = out.pointee.size
        return lambda pointers, offsets: _wrapped([p + offset * size for p, offset in zip(pointers, offsets)], 64)
    if kind == "trunc" and out is not I1:
        return lambda x: _wrapped(x, out.bits)
    return (lambda x: x) if kind == "sext" else None


def strides_of(shape: Shape) -> list[int]:
    return [prod(shape[axis + 1:]) for axis in range(len(shape))]


def positions(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """For each index of `shape` in row-major order, its sum of products with `strides`."""
    found = [0]
    for length, stride in zip(shape, strides):
        steps = [index * stride for index in range(length)]
        found = [start + step for start in found for step in steps]
    return found


def along(shape: Shape, axis: int) -> list[list[int]]:
    """For each index along `axis`, the positions of the elements that have it."""
    strides = strides_of(shape)
    starts = positions(shape[:axis] + shape[axis + 1:], strides[:axis] + strides[axis + 1:])
    return [[start + index * strides[axis] for start in starts] for index in range(shape[axis])]


def pick(source: Elements, where: Sequence[int]) -> Elements:
    return [source[position] for position in where]


def _broadcast(op: Value, source: Elements) -> Elements:
    old = op.source.type.shape
    return pick(source, positions(op.type.shape, [stride * (n > 1) for n, stride in zip(old, strides_of(old))]))


def _trans(op: Value, source: Elements) -> Elements:
    return pick(source, positions(op.type.shape, pick(strides_of(op.source.type.shape), op.order)))


def _gather(op: Value, source: Elements, indices: Elements) -> Elements:
    shape = op.source.type.shape
    strides = strides_of(shape)
    length, stride, strides[op.axis] = shape[op.axis], strides[op.axis], 0
    return [source[start + index % length * stride] for start, index in zip(positions(op.type.shape, strides), indices)]


def _dot(op: Value, a: Elements, b: Elements, acc: Elements) -> Elements:
    """Summed in doubles and rounded once, whatever precision the op allows."""
    (rows, columns), depth = op.type.shape[-2:], op.left.type.shape[-1]
    products = []
    for batch in range(op.type.count // (rows * columns)):
        matrix = b[batch * depth * columns:(batch + 1) * depth * columns]
        b_columns = [matrix[column::columns] for column in range(columns)]
        for row in range(batch * rows, (batch + 1) * rows):
            a_row = a[row * depth:(row + 1) * depth]
            products += [sum(map(mul, a_row, column)) for column in b_columns]
    return [normalise(start + product, op.type.element) for start, product in zip(acc, products)]


def _histogram(op: Value, source: Elements, mask: Elements) -> Elements:
    counts = [0] * op.type.count
    for number, is_counted in zip(source, mask):
        index = unsigned(number, op.source.type.bits)
        if is_counted and index < len(counts):
            counts[index] += 1
    return counts


def _resize_fields(words: Elements, bits: int, to: int, is_signed: bool) -> Elements:
    extend, count = wrap if is_signed else unsigned, 32 // to
    fields = [extend(word >> shift, bits) for word in words for shift in range(0, 32, bits)]
    return [wrap(sum(unsigned(field, to) << to * index for index, field in enumerate(fields[start:start + count])), 32)
            for start in range(0, len(fields), count)]


def _multiply_squares(op: Value, left: Elements, right: Elements, acc: Elements) -> Elements:
    meaning = OPS[op.kind.replace("matmul", "dot")].meaning
    assert meaning is not None
    add = meaning(op.type.element, op.left.type.element, None)
    return [add(left[2 * i + 1], right[2 * j + 1], add(left[2 * i], right[2 * j], acc[2 * i + j]))
            for i in (0, 1) for j in (0, 1)]


# Each takes the op, then its operands.
SHAPE_OPS: dict[str, Callable[..., Elements]] = {
    "iota": lambda op: list(range(op.type.count)),
    "splat": lambda op, scalar: scalar * op.type.count,
    "broadcast": _broadcast,
    "reshape": lambda op, source: source,
    "trans": _trans,
    "join": lambda op, first, second: [number for pair in zip(first, second) for number in pair],
    "split": lambda op, source: source[op.attribute("half")::2],
    "gather": _gather,
    "dot": _dot,
    "histogram": _histogram,
    "extract": lambda op, vector: [vector[op.lane]],
    "insert": lambda op, vector, scalar: vector[:op.lane] + scalar + vector[op.lane + 1:],
    "permute": lambda op, first, second: pick(first + second, op.attribute("lanes")),
    "permute_by": lambda op, source, indices: pick(source, indices),
    "half": lambda op, vector: vector[op.attribute("which") * op.type.count:][:op.type.count],
    "concat": lambda op, low, high: low + high,
    "unpack": lambda op, words: _resize_fields(words, op.attribute("bits"), 2 * op.attribute("bits"),
                                               op.attribute("is_signed")),
    "pack": lambda op, words: _resize_fields(words, 2 * op.attribute("bits"), op.attribute("bits"), False),
    "matmul_i8": _multiply_squares,
    "matmul_bf16": _multiply_squares,
    "any": lambda op, mask: [int(any(mask))],
}
