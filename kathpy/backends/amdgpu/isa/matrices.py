"""The matrix instructions of each generation, as the shared lowering sees them.

Hardware gives each lane a part of one column of the result. We ask it for the transposed product instead,
by swapping the operands, so that a lane holds a part of one row. Row reductions then stay mostly within a
lane, and on RDNA 4 and CDNA a result is already laid out as the next dot's left operand.
"""

from __future__ import annotations

from kathpy.backends.gpu.hardware import Fragment, MatrixInstruction
from kathpy.bir.types import BF16, F16, F32, I8, I32, Type

_ROWS = (1, 0), (2, 0), (4, 0), (8, 0)  # the low four bits of the lane choose the row
Columns = tuple[tuple[int, ...], tuple[int, ...]]  # the steps of the register bits, and of the other lane bits


def _by_rows(columns: Columns) -> Fragment:
    registers, lanes = (tuple((0, step) for step in steps) for steps in columns)
    return Fragment(registers, _ROWS + lanes)


def _instruction(name: str, element: Type, operand: Columns, result: Columns) -> MatrixInstruction:
    a, depth = _by_rows(operand), 2 * max(operand[0] + operand[1])
    b = Fragment(*[tuple((column, row) for row, column in steps) for steps in (a.registers, a.lanes)])
    return MatrixInstruction(name, 16, 16, depth, (element, element), F32 if element.is_float else I32, a, b,
                             _by_rows(result))


def _wmma(operand: Columns, result: Columns) -> tuple[MatrixInstruction, ...]:
    names = {F16: "v_wmma_f32_16x16x16_f16", BF16: "v_wmma_f32_16x16x16_bf16", I8: "v_wmma_i32_16x16x16_iu8"}
    return tuple(_instruction(name, element, operand, result) for element, name in names.items())


_FOURS, _EIGHTS = ((1, 2), (4, 8)), ((1, 2, 4), (8,))
_SINGLES = _instruction("v_mfma_f32_16x16x4_f32", F32, ((), (1, 2)), _FOURS)

MATRIX_INSTRUCTIONS = {
    "rdna2": (),
    "rdna3": _wmma(((1, 2, 4, 8), (0,)), ((2, 4, 8), (1,))),  # both halves of the wave hold whole operands
    "rdna4": _wmma(_EIGHTS, _EIGHTS),
    # Its instructions for f16 and bf16 flush denormals.
    "cdna2": (_instruction("v_mfma_i32_16x16x16_i8", I8, _FOURS, _FOURS), _SINGLES),
    "cdna3": (_instruction("v_mfma_f32_16x16x16_f16", F16, _FOURS, _FOURS),
              _instruction("v_mfma_f32_16x16x16_bf16", BF16, _FOURS, _FOURS),
              _instruction("v_mfma_i32_16x16x32_i8", I8, ((1, 2, 4), (8, 16)), _FOURS), _SINGLES),
}
