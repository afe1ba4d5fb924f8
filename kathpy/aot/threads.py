"""What `nthreads` means for a kernel, and the pass that lets a launch end in the middle of a program.

C callers count logical threads. Where all pointers are scalars or rank-1 tiles, a thread is one
element of the widest tile. If those threads never exchange values, the last program can be cut short
by one more mask on every access:

    live = last_live if this is the last program else width;    mask & (iota < live)

`last_live` is a new last parameter. A full grid passes the width, so both entry points share one body.
"""

from collections import Counter

from kathpy.bir.ir import Function, Parameter, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import I1, I32

# A sum of products of values: the coefficient of each product, by the ids of its factors. None if it is not known.
Drift = dict[tuple[int, ...], int] | None

_EXCHANGES = ("reduce", "scan", "gather", "histogram", "dot", "join", "split")  # move values between elements
_SAME_NUMBER = ("splat", "broadcast", "reshape", "sext", "zext", "trunc")


class Threads:
    """`why_whole` says why a program cannot be cut short; it is empty if it can, or has one thread."""

    def __init__(self, kernel: Function) -> None:
        ops = list(kernel.body.walk())
        shapes = {op.pointer.type.shape for op in ops if op.has("access")} - {()}
        is_linear = all(len(shape) == 1 for shape in shapes)
        self.per_program = max(shapes, default=(1,))[0] if is_linear else 1
        self.reads_other_axes = any(op.kind in ("program_id", "num_programs") and op.axis for op in ops)
        if self.per_program == 1:
            self.why_whole = ""
        elif any(op.kind in _EXCHANGES for op in ops):
            self.why_whole = "its threads exchange values"
        elif len(shapes) > 1 or not all(self._has_one_element_a_thread(op) for op in ops):
            self.why_whole = "it mixes tile widths"
        else:
            self.why_whole = ""
        self.counts_elements = self.can_stop_early and _stores_by_flat_index(ops, self.per_program)

    def _has_one_element_a_thread(self, op: Value) -> bool:
        return op.type.count == 1 or op.type.count == self.per_program == max(op.type.shape)

    @property
    def can_stop_early(self) -> bool:
        return self.per_program > 1 and not self.why_whole


def _stores_by_flat_index(ops: list[Value], width: int) -> bool:
    """Whether where a thread stores, and if it does, follows from `program_id * width + iota` alone.

    Then the program's edges mean nothing, and threads are elements. That sum stays the same if the program id grows
    by 1 and `iota` falls by `width`. A value's drift is how much it changes then, so we need a drift of nothing:

        pid * 1024 + iota       1024 - 1024
        pid * stride + iota     stride - 1024, as with a row for each program
    """
    drifts: dict[Value, Drift] = {}
    for op in ops:
        known = [drifts.get(arg, {}) for arg in op.args]
        drifts[op] = _drift(op, known, width)
        if op.blocks:
            inside = [value for block in op.blocks for inner in block.walk() for value in (inner, *inner.args)]
            is_steady = not any(_may_drift(value, drifts) for value in (*op.args, *inside))
            passed = [*op.results, *(param for block in op.blocks for param in block.params)]
            drifts.update(dict.fromkeys(passed, {} if is_steady else None))
    stores = [op for op in ops if op.has("stores") and op.pointer.type.shape]
    has_one_program = not any(op.kind == "program_id" for op in ops)
    return has_one_program or all(drifts.get(part, {}) == {} for op in stores for part in (op.pointer, op.mask) if part)


def _may_drift(value: Value, drifts: dict[Value, Drift]) -> bool:
    return value.kind in ("program_id", "iota") or drifts.get(value, {}) != {}


def _drift(op: Value, operands: list[Drift], width: int) -> Drift:
    if op.kind in ("program_id", "iota"):
        return {(): 1 if op.kind == "program_id" else -width}
    known = [drift for drift in operands if drift is not None]
    if len(known) < len(operands):
        return None
    if not any(known) or op.kind in _SAME_NUMBER:
        return known[0] if known else {}
    if op.kind in ("add", "ptradd", "sub"):
        total = Counter(known[0])
        (total.subtract if op.kind == "sub" else total.update)(known[1])
        return {factors: count for factors, count in total.items() if count}
    if op.kind == "shl" and op.right.kind == "const":
        return {factors: count << (op.right.integer % 64) for factors, count in known[0].items()}
    if op.kind == "mul" and not all(known):
        drift, factor = (known[0], op.right) if known[0] else (known[1], op.left)
        while factor.kind in _SAME_NUMBER:
            factor = factor.source
        if factor.kind == "const":
            return {factors: count * factor.integer for factors, count in drift.items()}
        return {tuple(sorted((*factors, id(factor)))): count for factors, count in drift.items()}
    is_comparison = op.type.element is I1 and len(known) == 2
    return {} if is_comparison and known[0] == known[1] else None


def limit_threads(kernel: Function, threads: Threads) -> Function:
    """`kernel` with the parameter `last_live`, which it ignores unless it can stop early."""
    limited = Function(kernel.name, [*kernel.parameters, Parameter("last_live", "i32")],
                       [*(param.type for param in kernel.params), I32], kernel.attrs, kernel.loc)
    rewriter = (_MaskDeadThreads(kernel, limited, threads.per_program) if threads.can_stop_early
                else Rewriter(kernel, limited))
    return prune(rewriter.run(limited.params[:-1]))


class _MaskDeadThreads(Rewriter):
    def __init__(self, old: Function, new: Function, width: int) -> None:
        super().__init__(old, new)
        b = self.b
        is_last = b.eq(b.add(b.emit("program_id", I32, (), 0), 1), b.emit("num_programs", I32, (), 0))
        self.thread = b.emit("iota", I32.shaped((width,)))
        self.is_live = b.slt(self.thread, b.splat(b.select(is_last, new.params[-1], width), (width,)))

    def visit(self, op: Value) -> None:
        if not (op.has("access") or op.kind == "assert") or op.args[0].type.count == 1:
            return super().visit(op)
        b, args = self.b, [self.get(arg) for arg in op.args]
        if op.kind == "assert":
            args = [b.or_(args[0], b.not_(b.reshape(self.is_live, args[0].type.shape)))]
        elif op.kind == "cas":  # it has no mask, so dead threads swap thread 0's element with itself
            pointer, expected, new = args
            aimed = b.emit("gather", pointer.type, (pointer, b.select(self.is_live, self.thread, 0)), 0)
            args = [aimed, expected, b.select(self.is_live, new, expected)]
        else:
            mask = b.and_(self.get(op.mask), self.is_live) if op.mask else self.is_live
            if op.kind == "load":
                args = [self.get(op.pointer), mask, self.get(op.other) if op.other else b.const(op.type, 0)]
            else:
                args = [self.get(op.pointer), self.get(op.value), mask]
        self.values[op] = b.emit(op.kind, op.type, tuple(args), op.attr)
