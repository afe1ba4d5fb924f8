"""Give each dot a 32- or 64-bit accumulator, and operands that a matrix instruction takes if a cheap step can.

    narrow floats, and no instruction for them   ->   f16 or f32 operands
    "tf32x3" precision                           ->   three tf32 dots
"""

from kathpy.backends.gpu.hardware import Hardware
from kathpy.backends.gpu.plan.tiling import find_instruction
from kathpy.bir.ir import Function, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import F16, F32, I32

_TF32_BITS = -1 << 13


def fit_dots(function: Function, hardware: Hardware) -> Function:
    return prune(_FitDots(function, hardware).run())


class _FitDots(Rewriter):
    def __init__(self, old: Function, hardware: Hardware) -> None:
        super().__init__(old)
        self.hardware = hardware

    def visit(self, op: Value) -> None:
        if op.kind == "dot":
            self.values[op] = self.dot(op, *map(self.get, op.args))
        else:
            super().visit(op)

    def dot(self, op: Value, x: Value, y: Value, total: Value) -> Value:
        b, precision = self.b, op.precision
        if total.type.bits < 32:
            total = b.cast("fcast", total, F32) if total.type.is_float else b.cast("sext", total, I32)
        if not find_instruction(self.hardware, x.type, y.type, total.type, precision):
            if x.type.is_float and x.type.bits < 32:
                x, y = self.widened(x, y, total)
            elif precision == "tf32x3" and find_instruction(self.hardware, x.type, y.type, total.type, "tf32"):
                total, precision = b.add(total, self.low_terms(x, y, total)), "tf32"
        total = b.emit("dot", total.type, (x, y, total), precision)
        return b.cast("fcast" if total.type.is_float else "trunc", total, op.type.element)

    def widened(self, x: Value, y: Value, total: Value) -> tuple[Value, Value]:
        for element in (F16, F32) if x.type.bits == 8 else (F32,):
            if find_instruction(self.hardware, x.type.of(element), y.type.of(element), total.type, "ieee"):
                break
        else:
            element = F16 if x.type.bits == 8 else x.type.element
        return self.b.cast("fcast", x, element), self.b.cast("fcast", y, element)

    def low_terms(self, x: Value, y: Value, total: Value) -> Value:
        """What a tf32 product misses. An infinity would make it NaN, and the main term deals with those."""
        b = self.b

        def rest(z: Value) -> Value:
            return b.sub(z, b.cast("bitcast", b.and_(b.cast("bitcast", z, I32), _TF32_BITS), F32))

        terms = b.emit("dot", total.type, (rest(x), y, b.const(total.type, 0)), "tf32")
        terms = b.emit("dot", total.type, (x, rest(y), terms), "tf32")
        return b.select(b.eq(terms, terms), terms, 0)
