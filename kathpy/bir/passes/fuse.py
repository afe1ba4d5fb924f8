"""Fold a sum into the product that feeds it.

    acc + dot(a, b, 0)   ->   dot(a, b, acc)
    x * y + z            ->   muladd(x, y, z)

Only a product that nothing else reads is folded, so no value is rounded in one place and not in another.
Narrow types are left alone, since they round after every op.
"""

from kathpy.bir.ir import Function, Value, count_uses
from kathpy.bir.passes.prune import prune
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.rules import is_const


def fuse_sums(function: Function, multiply_add: bool, fp8_dots: bool = True) -> Function:
    """`fp8_dots` is false where such a dot keeps its accumulator in fewer bits than a separate sum would."""
    addends = [arg for op in function.body.walk() if op.kind in ("add", "sub") for arg in op.args]
    if not any(arg.kind == "dot" or (arg.kind == "mul" and arg.type.is_float) for arg in addends):
        return function
    return prune(_Fuse(function, multiply_add, fp8_dots).run())


class _Fuse(Rewriter):
    def __init__(self, old: Function, multiply_add: bool, fp8_dots: bool) -> None:
        super().__init__(old)
        self.multiply_add = multiply_add
        self.fp8_dots = fp8_dots
        self.uses = count_uses(old)

    def visit(self, op: Value) -> None:
        fused = self.fused(op) if op.kind in ("add", "sub") and op.type.bits >= 32 else None
        if fused is None:
            super().visit(op)
        else:
            self.values[op] = fused

    def fused(self, op: Value) -> Value | None:
        b = self.b
        for product, addend in op.args, op.args[::-1]:
            if product.kind not in ("dot", "mul") or self.uses[product] != 1 or product.block is not op.block:
                continue
            x, y, z = self.get(product.left), self.get(product.right), self.get(addend)
            is_allowed = self.fp8_dots or not (x.type.is_float and x.type.bits == 8)
            if product.kind == "dot" and op.kind == "add" and is_const(product.acc, 0) and is_allowed:
                b.loc = product.loc
                return b.emit("dot", op.type, (x, y, z), product.precision)
            if product.kind == "mul" and self.multiply_add and op.type.is_float:
                if op.kind == "sub":
                    y, z = (y, b.unary("neg", z)) if product is op.left else (b.unary("neg", y), z)
                return b.emit("muladd", op.type, (x, y, z))
        return None
