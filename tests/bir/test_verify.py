"""The verifier, on faults that only a pass can make. Those that text can hold are in test_text.py."""

import pytest

from kathpy.bir.ir import Value
from kathpy.bir.parse import parse_function
from kathpy.bir.types import F32, I8, I32, I64
from kathpy.bir.verify import InvalidBIR, verify

SOURCE = """func @f(%x: i32) {
  %double = add %x, %x
  %sum = for %i = 0 to %x carry(%s = %double) {
    %next = add %s, %i
    yield %next
  }
  %square = mul %sum, %sum
  yield %square
}"""


def use_before_definition(body, double, loop, square):
    double.args = square, square


def use_outside_its_block(body, double, loop, square):
    square.args = (loop.blocks[0].ops[0],) * 2


def result_inside_its_own_loop(body, double, loop, square):
    loop.blocks[0].ops[0].args = loop.results * 2


def wrong_result_type(body, double, loop, square):
    square.type = I64


def wrong_carried_type(body, double, loop, square):
    loop.blocks[0].ops[-1].args = (Value("const", F32, (), 1.0),)


def unwrapped_constant(body, double, loop, square):
    body.ops[-1].args = (Value("const", I8, (), 200),)


def missing_yield(body, double, loop, square):
    loop.blocks[0].ops.pop()


def op_listed_twice(body, double, loop, square):
    body.ops.insert(0, double)


def op_in_another_block(body, double, loop, square):
    double.block = loop.blocks[0]


def misnumbered_result(body, double, loop, square):
    loop.results[0].attr = 1


def elementwise_op_changes_shape(body, double, loop, square):
    square.kind, square.args, square.type = "bitcast", square.args[:1], I32.shaped((2,))


@pytest.mark.parametrize("damage, problem", [
    (use_before_definition, "not in scope"),
    (use_outside_its_block, "not in scope"),
    (result_inside_its_own_loop, "not in scope"),
    (wrong_result_type, r"`mul` cannot take \(i32, i32\) and give i64"),
    (wrong_carried_type, r"yielding \(f32\)"),
    (unwrapped_constant, "200 is not a constant of type i8"),
    (missing_yield, "does not end in `yield`"),
    (op_listed_twice, "defined twice"),
    (op_in_another_block, "does not name the block"),
    (misnumbered_result, "does not refer back"),
    (elementwise_op_changes_shape, "`bitcast` cannot"),
])
def test_damage_is_found(damage, problem):
    function = parse_function(SOURCE)
    damage(function.body, *function.body.ops[:3])
    with pytest.raises(InvalidBIR, match=problem):
        verify(function)


def test_the_message_marks_the_op_among_its_neighbours():
    function = parse_function(SOURCE)
    wrong_result_type(function.body, *function.body.ops[:3])
    with pytest.raises(InvalidBIR, match=r"->  %5 = mul %1, %1 : i64\n    yield %5"):
        verify(function)


def test_a_pass_may_not_leave_an_attribute_that_the_row_lacks():
    function = parse_function("func @f(%p: ptr<i8>) {\n  prefetch[7] %p\n}")
    with pytest.raises(InvalidBIR, match="`prefetch` cannot have the attribute 7"):
        verify(function)
