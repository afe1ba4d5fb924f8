"""Make index arithmetic cheaper by what is known of its range. It is most of the code that `torch.compile` writes.

    x / n, x % n          ->   unsigned, where neither can be negative
    x < y                 ->   true or false, where the ranges decide; or in 32 bits, where both were widened
    p + sext(x + c)       ->   p + sext(x) + c, where that cannot wrap, so that neighbours share an address
    int64(float) * 48     ->   in 32 bits, where the float comes from an index, as in an interpolation
    x > c or x != x       ->   not x <= c, for a float and a constant
"""

from __future__ import annotations

from kathpy.bir.analysis.indices import Indices
from kathpy.bir.ir import Function, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import I1, I32, I64

_UNSIGNED = {"sdiv": "udiv", "srem": "urem"}
_NARROWABLE = ("add", "sub", "mul", "select", "smin", "smax")
_DEEPEST = 8  # terms of one sum


def simplify_indices(function: Function) -> Function:
    return prune(_Simplify(function).run())


class _Simplify(Rewriter):
    def __init__(self, old: Function) -> None:
        super().__init__(old)
        self.indices = Indices(old)
        self.sampled: set[Value] = set()  # small integers that come from floats

    def visit(self, op: Value) -> None:
        simpler = None
        if self._is_sampled(op):
            self.sampled.add(op)
        if op in self.sampled and op.kind in _NARROWABLE and op.type.element is I64:
            simpler = self._in_32_bits(op)
        elif op.kind in _UNSIGNED and op.type.bits >= 32:
            simpler = self._division(op)
        elif op.kind in ("slt", "sle") and op.left.type.element in (I32, I64):
            simpler = self._comparison(op)
        elif op.kind == "ptradd" and op.offset.kind == "sext" and op.offset.source.type.element is I32:
            simpler = self._address(op.pointer, op.offset.source)
        elif op.kind == "or" and op.type.element is I1:
            simpler = self._unordered(op.left, op.right) or self._unordered(op.right, op.left)
        if simpler is None:
            super().visit(op)
        else:
            self.values[op] = simpler

    def _is_sampled(self, op: Value) -> bool:
        passes_on = op.kind in (*_NARROWABLE, "splat", "sext") or op.has("view")
        if not op.type.is_int or not (op.kind == "fptosi" or (passes_on and self.sampled & {*op.args})):
            return False
        return all(self.indices.of(x).fits(31) for x in (op, *op.args) if x.type.is_int)

    def _in_32_bits(self, op: Value) -> Value:
        b = self.b
        operands = tuple(b.resize(self.get(arg), I32) if arg.type.bits > 1 else self.get(arg) for arg in op.args)
        return b.resize(b.emit(op.kind, op.type.of(I32), operands), I64)

    def _narrowed(self, op: Value) -> list[Value]:
        """The operands, in 32 bits if both were no wider."""
        x, y = self.get(op.left), self.get(op.right)
        return [self.b.resize(x, I32), self.b.resize(y, I32)] if _is_narrow(x) and _is_narrow(y) else [x, y]

    def _division(self, op: Value) -> Value | None:
        if self.indices.of(op.left).facts.low < 0 or self.indices.of(op.right).facts.low <= 0:
            return None
        return self.b.resize(self.b.binary(_UNSIGNED[op.kind], *self._narrowed(op)), op.type.element)

    def _comparison(self, op: Value) -> Value:
        x, y, slack = self.indices.of(op.left).facts, self.indices.of(op.right).facts, int(op.kind == "sle")
        if x.high < y.low + slack or x.low >= y.high + slack:
            return self.b.const(op.type, int(x.high < y.low + slack))
        return self.b.compare(op.kind, *self._narrowed(op))

    def _address(self, pointer: Value, offset: Value) -> Value | None:
        b, facts = self.b, self.indices.of(offset).facts
        rest, constant = self._peeled(self.get(offset), _DEEPEST)
        if not constant or not -(1 << 31) <= facts.low - constant <= facts.high - constant < 1 << 31:
            return None
        return b.ptradd(b.ptradd(self.get(pointer), b.resize(rest, I64)), constant)

    def _peeled(self, x: Value, depth: int) -> tuple[Value, int]:
        """A sum without its constant terms, and their total."""
        b = self.b
        if x.kind == "const":
            return b.const(x.type, 0), x.integer
        if depth and (x.kind == "splat" or x.has("view")):
            rest, constant = self._peeled(x.source, depth - 1)
            return b.emit(x.kind, x.type, (rest,), x.attr) if constant else x, constant
        if depth and x.kind == "add":
            (left, first), (right, second) = self._peeled(x.left, depth - 1), self._peeled(x.right, depth - 1)
            return b.add(left, right) if first or second else x, first + second
        return x, 0

    def _unordered(self, ordering: Value, nan_test: Value) -> Value | None:
        if ordering.kind != "lt" or nan_test.kind != "ne" or nan_test.left is not nan_test.right:
            return None
        others = [x for x in ordering.args if x is not nan_test.left]
        if len(others) != 1 or others[0].kind != "const" or others[0].number != others[0].number:
            return None
        return self.b.not_(self.b.compare("le", self.get(ordering.right), self.get(ordering.left)))


def _is_narrow(x: Value) -> bool:
    return abs(x.integer) < 1 << 31 if x.kind == "const" else (x.kind == "sext" and x.source.type.bits <= 32)
