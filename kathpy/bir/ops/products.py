"""The forms that CPU passes give a `dot`, and the elementwise ops that serve them."""

from kathpy.bir.ir import Value
from kathpy.bir.numbers import from_bits, round_float, unsigned, wrap
from kathpy.bir.ops.table import Meaning, op, types_of
from kathpy.bir.types import BF16, F32, I32

# For each operand, the axis of the result that each of its axes follows; None for one that is always needed whole.
OperandAxes = list[tuple[int | None, ...]]
TABLE_LENGTH = 16


def right_operands(dot: Value) -> tuple[Value, ...]:
    """A `streamed_dot` may have several."""
    return dot.right, *dot.args[3:]


def operand_axes(dot: Value) -> OperandAxes:
    """Of any op with the trait "product"."""
    *batch, row, column = range(len(dot.type.shape))
    if dot.kind == "streamed_dot":
        return [(row, None), (None, None), (row, None), *[(None, None)] * len(dot.args[3:])]
    return [(*batch, row, None), (*batch, None, column), (*batch, row, column)]


def _check_packed(v: Value) -> bool:
    *batch, rows, columns = v.type.shape
    depth = v.left.type.shape[-1]
    return types_of(v.args) == [I32.shaped((*batch, rows, depth)), I32.shaped((*batch, depth, columns)), v.type]


def _check_streamed(v: Value) -> bool:
    (rows, columns), depth, rights = v.type.shape, v.left.type.shape[-1], types_of(right_operands(v))
    shape = {"along depth": (columns, depth // len(rights)), "across": (depth // len(rights), columns),
             "across, by columns": (depth, columns // len(rights))}[v.attribute("layout")]
    return v.acc.type is v.type and v.left.type.shape == (rows, depth) and set(rights) == {v.left.type.shaped(shape)}


# `kernel` names a row of `backends.cpu.dot.kernels`, which says what is in the operands' words.
op("packed_dot", _check_packed, operands="left right acc", attrs={"kernel": str}, traits="product")
# A dot of few rows, which computes each element of its operands where it needs it. Of F right operands, the j-th
# has the K's j, F + j, 2F + j and so on, or those columns. "along depth" means that they are transposed.
op("streamed_dot", _check_streamed, operands="left right acc",
   attrs={"kernel": str, "layout": {"along depth", "across", "across, by columns"}}, traits="product")


def _fields(word: int, bits: int, is_signed: bool) -> list[int]:
    return [(wrap if is_signed else unsigned)(word >> shift, bits) for shift in range(0, 32, bits)]


def _integer_sum(bits: int, is_left_signed: bool = True) -> Meaning:
    def add_products(x: int, y: int, total: int) -> int:
        return wrap(total + sum(p * q for p, q in zip(_fields(x, bits, is_left_signed), _fields(y, bits, True))), 32)

    return lambda out, source, attr: add_products


def _bfloat_sum(x: int, y: int, total: float) -> float:
    for p, q in zip(_fields(x, 16, False), _fields(y, 16, False)):
        total = round_float(total + from_bits(p, BF16) * from_bits(q, BF16), F32)
    return total


def _sums_words(v: Value) -> bool:
    return types_of(v.args) == [v.type.of(I32), v.type.of(I32), v.type]


def _check_lookup(v: Value) -> bool:
    return types_of(v.args) == [v.type.of(I32)] and v.type.element is F32 and len(v.attribute("table")) == TABLE_LENGTH


# Each lane of `acc`, plus the products of the narrow numbers in the same lane of `left` and `right`.
for _name, _meaning in {"dot_i16": _integer_sum(16), "dot_i8": _integer_sum(8),
                        "dot_u8_i8": _integer_sum(8, is_left_signed=False)}.items():
    op(_name, lambda v: _sums_words(v) and v.type.element is I32, _meaning, operands="left right acc")
# In either order, and a target may take a denormal input or sum as zero.
op("dot_bf16", lambda v: _sums_words(v) and v.type.element is F32, lambda out, source, attr: _bfloat_sum,
   operands="left right acc")
# The f32 whose bits the lowest four bits of `source` pick from the table.
op("lookup", _check_lookup, lambda out, source, table: lambda index: from_bits(table[index % TABLE_LENGTH], F32),
   attrs={"table": [int]})

# Squares of 2 by 2 words: lane `2 * i + j` of `acc` gains the products of words `2 * i` and `2 * i + 1` of `left` with
# words `2 * j` and `2 * j + 1` of `right`, each as the `dot_` op of the same name adds them.
op("matmul_i8", lambda v: _sums_words(v) and v.type is I32.shaped((4,)), operands="left right acc")
op("matmul_bf16", lambda v: _sums_words(v) and v.type is F32.shaped((4,)), operands="left right acc")
