"""Give each dot operands that its register blocks can read: in scratch, and widened or packed into words."""

from collections.abc import Callable

from kathpy.backends.cpu.dot.kernels import BIAS, WIDE, Kernel, offered_kernels
from kathpy.backends.cpu.passes.combining import reduce_axis
from kathpy.backends.cpu.passes.prepare import SOURCES, in_memory
from kathpy.bir.analysis.axes import is_regrouping, is_uniform, replaced
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.expand.products import split_pairs
from kathpy.bir.ir import Function, Value
from kathpy.bir.ops.products import right_operands
from kathpy.bir.passes.prune import prune
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import BF16, F32, I8, I32, Type
from kathpy.options import Options
from kathpy.target import Target

_EXACT_INT8_DEPTH = 1024  # this many products of int8 sum exactly in f32
_WORTH_MATRIX_UNIT = 32**3  # products in a dot
_FEW_ROWS, _NEAR_ROWS = 16, 256  # rows, and bytes apart
_WORTH_SQUARES = 32  # rows, columns and bytes along K, for the shuffles to pay
_WORTH_SEARCHING = 32  # rows and columns, for the search for denormals to pay


def pack_operands(function: Function, target: Target, options: Options) -> Function:
    if not any(op.has("product") for op in function.body.walk()):
        return function
    return prune(_Pack(function, target, options).run())


def _suits_blocks(kernel: Kernel, left: Value, right: Value) -> bool:
    (rows, depth), columns = left.type.shape[-2:], right.type.shape[-1]
    if is_uniform(left) or is_uniform(right):
        return False
    if kernel.on_matrix_unit:
        return min(rows, depth, columns) >= 16 and rows * depth * columns >= _WORTH_MATRIX_UNIT
    if kernel.square_op:
        return min(rows, columns, depth * left.type.size) >= _WORTH_SQUARES
    return min(rows, columns) >= (_WORTH_SEARCHING if kernel.flushes_denormals else 4)


class _Pack(Rewriter):
    def __init__(self, old: Function, target: Target, options: Options) -> None:
        super().__init__(old)
        self.target, self.options, self.indices = target, options, Indices(old)

    def visit(self, op: Value) -> None:
        if op.kind == "dot":
            self.values[op] = self.dot(op, *map(self.get, op.args))
        elif op.kind == "streamed_dot":
            rights = [self.get(right) for right in right_operands(op)]
            self.values[op] = self.streamed_dot(self.get(op.left), rights, self.get(op.acc), op.attribute("layout"))
        else:
            super().visit(op)

    def dot(self, op: Value, left: Value, right: Value, acc: Value) -> Value:
        def wide_dot(start: Value) -> Value:
            x, y = (self.widen(tile, start.type.element) for tile in (left, right))
            x = b.trans(in_memory(b, x.source), x.order) if x.kind == "trans" else in_memory(b, x)
            is_kept = y.kind in SOURCES and (y.kind != "load" or not self.is_worth_packing(op))
            return b.emit("dot", start.type, (x, y if is_kept else self.in_panels(y), start), op.precision)

        b = self.b
        for kernel in offered_kernels(left, right, self.target, self.options):
            if acc.type.bits == 32 and _suits_blocks(kernel, left, right):
                return self.packed_dot(kernel, left, right, acc)
        return self.with_wide_sums(wide_dot, left, right, acc)

    def is_worth_packing(self, dot: Value) -> bool:
        """Not if few blocks read the right operand, or its rows are close together as they are."""
        right = dot.right
        step = self.indices.step(right.pointer, len(right.type.shape) - 2) if right.kind == "load" else None
        is_compact = step is not None and abs(step) <= _NEAR_ROWS
        return self.options.enabled("panels") and dot.type.shape[-2] > _FEW_ROWS and not is_compact

    def with_wide_sums(self, multiply: Callable[[Value], Value], left: Value, right: Value, acc: Value) -> Value:
        """`multiply(start)` adds the products to a start of at least 32 bits. Floats multiply int8 faster."""
        b, result = self.b, acc.type.element
        if left.type.element is right.type.element is I8 and left.type.shape[-1] <= _EXACT_INT8_DEPTH:
            return b.add(acc, b.resize(b.cast("fptosi", multiply(b.const(acc.type.of(F32), 0)), I32), result))
        element = result if result.bits >= 32 else F32 if result.is_float else I32
        return b.cast("fcast" if result.is_float else "trunc", multiply(self.widen(acc, element)), result)

    def packed_dot(self, kernel: Kernel, left: Value, right: Value, acc: Value) -> Value:
        b, rank = self.b, len(acc.type.shape)
        assert kernel.in_words is not None
        left, right = (self.widen(tile, kernel.in_words) for tile in (left, right))
        left, right = self.words(left, rank - 1), self.words(right, rank - 2)
        if kernel.is_biased:
            left = b.trans(b.xor(left.source, BIAS), left.order) if left.kind == "trans" else b.xor(left, BIAS)
        left = left if is_regrouping(left) else b.emit("buffer", left.type, (left,), "dense")
        return b.emit("packed_dot", acc.type, (left, self.in_panels(right), acc), kernel.name)

    def streamed_dot(self, left: Value, rights: list[Value], acc: Value, layout: str) -> Value:
        """Plain loads along K are read by words, which takes fewer instructions than widening each element."""
        def emit(kernel: Kernel, left: Value, rights: list[Value], start: Value) -> Value:
            return b.emit("streamed_dot", start.type, (left, rights[0], start, *rights[1:]), (kernel.name, layout))

        def wide_dot(start: Value) -> Value:
            x, *ys = (self.widen(tile, start.type.element) for tile in (left, *rights))
            return emit(WIDE, x, ys, start)

        b, right = self.b, rights[0]
        stored = right.source if right.kind == "fcast" else right
        fills_vectors = right.type.shape[1] * stored.type.size >= self.target.vector_bytes
        if layout == "along depth" and len(rights) == 1 and stored.kind == "load" and fills_vectors:
            if stored.type.element is BF16:
                rights = split_pairs(b, self.words(stored, 1))
            for kernel in offered_kernels(left, right, self.target, self.options):
                is_by_lanes = not (kernel.on_matrix_unit or kernel.square_op)
                if kernel.in_words is I8 and acc.type.element is I32 and is_by_lanes:
                    words = self.words(right, 1)
                    if kernel.is_biased:
                        totals = b.reshape(reduce_axis(b, self.widen(left, I32), 1, "add"), (acc.type.shape[0], 1))
                        words, acc = b.xor(words, BIAS), b.sub(acc, b.broadcast(b.shl(totals, 7), acc.type.shape))
                    return emit(kernel, self.words(left, 1), [words], acc)
        return self.with_wide_sums(wide_dot, left, right, acc)

    def in_panels(self, right: Value) -> Value:
        return self.b.emit("buffer", right.type, (right,), "panels" if self.options.enabled("panels") else "dense")

    def words(self, tile: Value, axis: int) -> Value:
        """Along the last axis, the words are the tile's own memory."""
        b, shape = self.b, tile.type.shape
        if tile.kind == "trans":
            return b.trans(self.words(tile.source, tile.order[axis]), tile.order)
        if axis == len(shape) - 1 and tile.kind not in SOURCES:
            tile = b.emit("buffer", tile.type, (tile,), "dense")
        return b.emit("words", I32.shaped(replaced(shape, axis, shape[axis] * tile.type.bits // 32)), (tile,), axis)

    def widen(self, tile: Value, element: Type) -> Value:
        """The cast goes under any transpose, so that the copy which transposes the tile also converts it."""
        if tile.kind == "trans":
            return self.b.trans(self.widen(tile.source, element), tile.order)
        return self.b.cast("fcast" if tile.type.is_float else "sitofp" if element.is_float else "sext", tile, element)
