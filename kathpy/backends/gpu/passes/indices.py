"""Make index arithmetic cheaper by what is known of its range. It is most of the code that `torch.compile` writes.

Besides what `bir.analysis.narrowing` does:

    p + sext(x + c)       ->   p + sext(x) + c, where that cannot wrap, so that neighbours share an address
    x > c or x != x       ->   not x <= c, for a float and a constant
"""

from kathpy.bir.analysis.indices import Indices
from kathpy.bir.analysis.narrowing import by_ranges
from kathpy.bir.ir import Function, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.passes.unroll import unroll
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import I1, I32, I64

_DEEPEST = 8  # terms of one sum


def simplify_indices(function: Function) -> Function:
    return prune(_Simplify(function).run())


class _Simplify(Rewriter):
    def __init__(self, old: Function) -> None:
        super().__init__(old)
        self.indices = Indices(old)

    def visit(self, op: Value) -> None:
        simpler = by_ranges(self.b, self.indices, op, [self.get(arg) for arg in op.args])
        if op.kind == "ptradd" and op.offset.kind == "sext" and op.offset.source.type.element is I32:
            simpler = self._address(op.pointer, op.offset.source)
        elif op.kind == "or" and op.type.element is I1:
            simpler = self._unordered(op.left, op.right) or self._unordered(op.right, op.left)
        if simpler is None:
            super().visit(op)
        else:
            self.values[op] = simpler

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


# Write out the trips of a short loop that only shuffles small tiles, so that the partners in a sort are known.

_MOST_ELEMENTS = 16  # in one thread


def unroll_shuffles(function: Function, threads: int) -> Function:
    def only_shuffles(loop: Value) -> bool:
        inside = list(loop.blocks[0].walk())
        does_more = any(op.has("access") or op.has("product") or op.kind in ("reduce", "scan") for op in inside)
        return not does_more and any(op.kind == "gather" and op.type.count <= _MOST_ELEMENTS * threads for op in inside)

    return unroll(function, only_shuffles)
