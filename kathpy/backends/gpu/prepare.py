"""Rewrite tile BIR into the forms that GPU lowering expects.

    x * y + z                   ->  muladd, if nothing else reads the product
    a short loop over gathers   ->  its trips in a row, so that a sort's partners are known
    acc + dot(a, b, 0)          ->  dot(a, b, acc)
    any dot                     ->  one with a 32- or 64-bit accumulator, on operands that a matrix
                                    instruction takes if a cheap step can make them so
"""

from __future__ import annotations

from kathpy.backends.gpu.access import ACCESSES
from kathpy.backends.gpu.tiling import find_instruction
from kathpy.bir.prune import prune
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.rules import is_const
from kathpy.bir.types import F16, F32, I32

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from kathpy.backends.gpu.hardware import Hardware
    from kathpy.bir.ir import Function, Value
    from kathpy.options import Options

_MOST_UNROLLED_TRIPS, _MOST_UNROLLED_ELEMENTS = 16, 16  # the second, in one thread
_TF32_BITS = -1 << 13


def prepare(function: Function, hardware: Hardware, options: Options) -> Function:
    return prune(_Prepare(function, hardware, options).run())


class _Prepare(Rewriter):
    def __init__(self, old: Function, hardware: Hardware, options: Options) -> None:
        super().__init__(old)
        self.hardware = hardware
        self.fuses = options.fuse_multiply_add
        self.largest_unrolled = _MOST_UNROLLED_ELEMENTS * options.num_warps * hardware.warp_size
        self.uses: dict[Value, int] = {}
        for op in old.body.walk():
            for arg in op.args:
                self.uses[arg] = self.uses.get(arg, 0) + 1

    def visit(self, op: Value) -> None:
        if op.kind == "for" and (trips := self.trips_to_unroll(op)):
            carried = [self.get(arg) for arg in op.args[3:]]
            for trip in trips:
                carried = self.inline(op.blocks[0], [self.b.const(op.args[0].type, trip), *carried])
            self.values.update(zip(op.results, carried))
            return
        rewrite = _REWRITES.get(op.kind)
        new = rewrite(self, op) if rewrite else None
        if new is None:
            super().visit(op)
        else:
            self.values[op] = new

    def trips_to_unroll(self, loop: Value) -> range:
        bounds, inside = [self.get(arg) for arg in loop.args[:3]], list(loop.blocks[0].walk())
        if (any(bound.kind != "const" for bound in bounds) or not bounds[2].attr
                or any(op.kind in ACCESSES or op.kind in ("dot", "reduce", "scan") for op in inside)
                or not any(op.kind == "gather" and op.type.count <= self.largest_unrolled for op in inside)):
            return range(0)
        trips = range(*(bound.attr for bound in bounds))
        return range(0) if trips[_MOST_UNROLLED_TRIPS:] else trips

    def sum(self, op: Value) -> Value | None:
        b = self.b
        for product, addend in op.args, op.args[::-1]:
            if self.uses[product] != 1 or product.block is not op.block:
                continue
            if product.kind == "dot" and op.kind == "add" and is_const(product.args[2], 0):
                b.loc = product.loc
                return self.dot(product, addend)
            if product.kind == "mul" and self.fuses and op.type.is_float and op.type.bits >= 32:
                x, y, z = self.get(product.args[0]), self.get(product.args[1]), self.get(addend)
                if op.kind == "sub":
                    y, z = (y, b.unary("neg", z)) if product is op.args[0] else (b.unary("neg", y), z)
                return b.emit("muladd", op.type, (x, y, z))
        return None

    def dot(self, op: Value, addend: Value) -> Value:
        b, precision = self.b, op.attr
        x, y, total = self.get(op.args[0]), self.get(op.args[1]), self.get(addend)
        if total.type.bits < 32:
            total = b.cast("fcast", total, F32) if total.type.is_float else b.cast("sext", total, I32)
        if not find_instruction(self.hardware, x.type, y.type, total.type, precision):
            if x.type.is_float and x.type.bits == y.type.bits == 8:
                x, y = b.cast("fcast", x, F16), b.cast("fcast", y, F16)
            elif precision == "tf32x3" and find_instruction(self.hardware, x.type, y.type, total.type, "tf32"):
                total, precision = b.add(total, self.low_terms(x, y, total)), "tf32"
        total = b.emit("dot", total.type, (x, y, total), precision)
        return b.cast("fcast" if total.type.is_float else "trunc", total, op.type.element)

    def low_terms(self, x: Value, y: Value, total: Value) -> Value:
        """What a tf32 product misses. An infinity would make it NaN, and the main term deals with those."""
        b = self.b

        def rest(z: Value) -> Value:
            return b.sub(z, b.cast("bitcast", b.and_(b.cast("bitcast", z, I32), _TF32_BITS), F32))

        terms = b.emit("dot", total.type, (rest(x), y, b.const(total.type, 0)), "tf32")
        terms = b.emit("dot", total.type, (x, rest(y), terms), "tf32")
        return b.select(b.eq(terms, terms), terms, 0)


_REWRITES: dict[str, Callable[[_Prepare, Value], Value | None]] = {
    "add": _Prepare.sum, "sub": _Prepare.sum, "dot": lambda self, op: self.dot(op, op.args[2]),
}
