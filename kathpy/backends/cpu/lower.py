"""Lower a kernel to a loop over programs in lane BIR: the walk over its ops, and its control flow.

Scalars and control flow carry over as they are. A tile that flows through a loop or an `if` owns one
buffer, which each `yield` writes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from kathpy.backends.cpu.access.memory import describe, lower_load, lower_stores
from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.plan import Plan
from kathpy.backends.cpu.plan.demand import Need
from kathpy.backends.cpu.plan.streams import find_picked, find_streams
from kathpy.backends.cpu.prefetch import fetch_picked
from kathpy.backends.cpu.views import View, lane_type
from kathpy.backends.cpu.writing import copy_tile, is_transposed_copy, write_tile, write_tiles
from kathpy.backends.rt import launch, polls
from kathpy.bir.expand.legal import Native
from kathpy.bir.ir import CONTROL, Block, Function, Value
from kathpy.bir.queries import is_volatile, synchronises
from kathpy.bir.types import I1, I32, I64, VOID
from kathpy.errors import CompileError
from kathpy.lazy import lazy
from kathpy.options import Options
from kathpy.target import Target

if TYPE_CHECKING:
    from kathpy.backends.cpu.dot.lowering import Products


def lower(function: Function, target: Target, options: Options, native: Native) -> Function:
    return _Lowering(function, target, options, native).run()


def _products(context: Context, kernel: Function) -> Products | None:
    """Most kernels have no dot, and its modules are slow to import."""
    if not any(op.has("product") for op in context.plan.order.ops):
        return None
    from kathpy.backends.cpu.dot.lowering import Products
    return Products(context, kernel)


def _scalars(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if not value.type.shape]


class _Lowering:
    def __init__(self, kernel: Function, target: Target, options: Options, native: Native) -> None:
        self.kernel = kernel
        self.plan = Plan(kernel, options)
        self.context = Context(kernel, self.plan, target, options, native, self.inline)
        self.b = self.context.b
        self.products = _products(self.context, kernel)
        self.needs_fences = not target.traits.orders_accesses and any(map(synchronises, self.plan.order.ops))
        self.privates = {None: self.b.ptradd(self.context.scratch, launch.UNFLUSHED)}
        self.streams = find_streams(self.plan, target) if options.enabled("prefetch") else {}
        self.picked = find_picked(self.plan) if options.enabled("prefetch") else {}

    def run(self) -> Function:
        context, b = self.context, self.b
        for op in self.plan.order.ops:
            if op.kind == "num_programs":
                context.scalars[op] = launch.load_grid(b, context.launch, op.axis)
            elif op.kind == "private":
                context.scalars[op] = self.private(op)
        arguments = [launch.load_parameter(b, context.launch, index, lane_type(param.type))
                     for index, param in enumerate(self.kernel.params)]

        def program(start: Value) -> None:
            """Programs that run as one are an aligned group, which the range may cut short at either end."""
            x = b.smax(start, first) if together > 1 else start
            context.program_ids[0] = b.resize(x, I32)
            for op in self.kernel.body.ops:
                if op.kind == "programs":
                    context.scalars[op] = b.resize(b.sub(b.smin(b.add(start, together), end), x), I32)
            self.inline(self.kernel.body, arguments)

        first, end, together = b.resize(context.program_ids[0], I64), context.program_stop, context.programs_at_once
        b.loop(b.and_(first, -together), end, together, (), program)
        if self.products:
            self.products.finish_programs()
        b.finish()
        context.function.attrs.update(scratch_bytes=context.arena.size, notes=tuple(dict.fromkeys(context.notes)))
        return context.function

    def private(self, op: Value) -> Value:
        """Two ops with one slot are the same memory."""
        slot = op.attribute("slot")
        if slot not in self.privates:
            self.privates[slot] = self.context.reserve(slot[1] * op.type.pointee.size, len(self.plan.order.ops))
        return self.privates[slot]

    def inline(self, block: Block, arguments: Sequence[Value] = (), results: Sequence[Value] = ()) -> list[Value]:
        """Lower a block, given its scalar parameters. Tiles are yielded into the views of `results`."""
        context = self.context
        context.scalars.update(zip(_scalars(block.params), arguments))
        for op in block.ops:
            context.position = max(context.position, self.plan.order.position[op])
            self.b.loc = op.loc
            if op.kind != "yield":
                self.visit(op)
        write_yield(context, [(result, tile) for result, tile in zip(results, block.yielded) if tile.type.shape])
        return [context.scalar(value) for value in _scalars(block.yielded)]

    def visit(self, op: Value) -> None:
        context = self.context
        if op.kind in CONTROL:
            return self.control(op)
        if op.kind in ("load", "store") and not op.pointer.type.shape:
            return self.scalar_access(op)
        if op in self.picked:
            fetch_picked(context, self.picked[op])
        context.streams = self.streams.get(op, ())
        lowered = self.lower_op(op)
        context.streams = ()
        self.fence_after(op)
        if isinstance(lowered, View):
            context.views[op] = lowered
        elif lowered is not None:
            context.scalars[op] = lowered

    def lower_op(self, op: Value) -> View | Value | None:
        """Gives nothing for a tile that its readers compute."""
        context, plan, products = self.context, self.plan, self.products
        if products and op in products.memoised_loads:
            return None
        if products and op.kind == "buffer" and op.attribute("layout") == "panels":
            return products.build_panels(op)
        if products and op.has("product"):
            return products.lower(op)
        if op in plan.direct:
            describe(context, op)
            return None
        if op in plan.store_groups:
            self.store(op)
            return None
        if op.kind in _LOWERINGS:
            return _LOWERINGS[op.kind](context, op)
        if op.type.shape:
            return self.build(op) if plan.is_stored(op) and op not in plan.written_by else None
        if op.has("view") and op.source.type.shape:  # the last element left by a `split` or `reshape`
            position = self.b.const(I64, op.attribute("half") if op.kind == "split" else 0)
            return Elements(context).at(op.source, (position,) * len(op.source.type.shape))
        return context.apply(op, [context.scalar(arg) for arg in op.args])

    def build(self, tile: Value) -> View:
        view = self.context.buffer(tile)
        write_tile(self.context, tile, self.plan.demand.of(tile, len(tile.type.shape)), view)
        return view

    def store(self, op: Value) -> None:
        """The last of a group makes them all."""
        stores = self.plan.store_groups[op]
        if op is stores[-1]:
            is_done = self.products.has_stored(op) if self.products else self.b.const(I1, 0)
            self.b.branch(is_done, None, lambda: lower_stores(self.context, stores))

    def fence_after(self, op: Value) -> None:
        """A program is one thread, but where memory is weakly ordered, others may see its accesses out of order."""
        if (is_volatile(op) or op.kind == "barrier") and self.needs_fences:
            self.b.emit("barrier", VOID)

    def scalar_access(self, op: Value) -> None:
        b, scalar = self.b, self.context.scalar
        pointer, is_set = scalar(op.pointer), scalar(op.mask) if op.mask else b.const(I1, 1)
        if op.kind == "store":
            value = scalar(op.value)
            b.branch(is_set, lambda: b.store(pointer, value))
            return
        type = lane_type(op.type)
        other = scalar(op.other) if op.other else b.const(type, 0)
        (self.context.scalars[op],) = b.branch(is_set, lambda: [b.emit("load", type, (pointer,), op.policy)],
                                               lambda: [other])
        if op.type.bits < 32:  # a wider volatile load orders what follows by itself
            self.fence_after(op)

    def control(self, op: Value) -> None:
        context, b = self.context, self.b
        end = self.plan.order.end[op]
        for result in op.results:
            if result.type.shape:
                home, last = self.plan.home.get(result), max(end, self.plan.last_read.get(result, 0))
                view = context.views[result] = context.views[home] if home else context.dense(result.type, last)
                for block in op.blocks if op.kind != "if" else ():
                    context.views[op.carried_by(block)[result.index]] = view
        moves = [pair for pair in zip(op.results, op.initial) if pair[0].type.shape]
        write_yield(context, self.products.start_loop(moves) if self.products else moves)
        args = [context.scalar(arg) for arg in _scalars(op.args)]

        def body(block: Block) -> Callable[..., list[Value]]:
            def run(*params: Value) -> list[Value]:
                if op.kind != "if" and block is op.blocks[0]:
                    polls.poll(b, context.scratch, op)
                is_test = op.kind == "while" and block is op.blocks[0]
                return self.inline(block, params, () if is_test else op.results)

            return run

        if op.kind == "if":
            results = b.branch(args[0], body(op.blocks[0]), body(op.blocks[1]), op.attr)
        elif op.kind == "for":
            start, stop, step, *initial = args
            results = b.loop(start, stop, step, initial, body(op.blocks[0]))
        else:
            results = b.repeat(args, lambda *params: body(op.blocks[0])(*params)[0], body(op.blocks[1]))
        context.scalars.update(zip(_scalars(op.results), results))


def _leave(context: Context, op: Value) -> None:
    context.b.emit_many("intrinsic", (), (), "leave")


def _refuse_assembly(context: Context, op: Value) -> None:
    raise CompileError(op.loc, f"inline assembly cannot be compiled for {context.target.arch}",
                       hint="write the operation with tl functions")


_LOWERINGS: dict[str, Callable[[Context, Value], View | Value | None]] = {
    "load": lower_load,
    "reduce": lazy("backends.cpu.ops.reduce:lower_reduce"),
    "scan": lazy("backends.cpu.ops.scan:lower_scan"),
    "atomic": lazy("backends.cpu.ops.atomics:lower_atomic"),
    "cas": lazy("backends.cpu.ops.atomics:lower_atomic"),
    **{kind: lazy(f"backends.cpu.ops.irregular:lower_{kind}")
       for kind in ("join", "gather", "histogram", "print", "assert")},
    "asm": _refuse_assembly,
    "intrinsic": _leave,
    "barrier": lambda context, op: None,  # see `fence_after`
}


# Write the tiles that a block yields into the buffers of its results, as if all at once.
#
# yield a + b, b * 2        one nest, since each reads the other only at its own index
# yield b, trans(a)         `a` waits until it has been read; in a circle, one tile is parked in scratch

def write_yield(context: Context, moves: list[tuple[Value, Value]]) -> None:
    """`moves` pairs each result with the tile that it becomes."""
    plan, views = context.plan, context.views
    pending = {result: tile for result, tile in moves if views.get(tile) is not views[result]}

    def reads(tile: Value, result: Value, elsewhere_only: bool) -> bool:
        return any(views.get(leaf) is views[result] and not (aligned and elsewhere_only)
                   for leaf, aligned in plan.leaves(tile).items())

    def need_of(result: Value) -> Need:
        return plan.demand.of(result, len(result.type.shape))

    def may_join(result: Value, first: Value) -> bool:
        is_alike = result.type.shape == first.type.shape and need_of(result) == need_of(first)
        return is_alike and not is_transposed_copy(context, pending[result])

    for first in list(pending) if context.options.enabled("fuse") else ():
        group = [result for result in pending if may_join(result, first)]
        if len(group) > 1 and not any(reads(tile, result, other in group)
                                      for result in group for other, tile in pending.items()):
            write_tiles(context, [(pending.pop(result), views[result]) for result in group], need_of(first))

    parked = []
    while pending:
        ready = next((result for result in pending
                      if not any(reads(tile, result, other is result) for other, tile in pending.items())), None)
        result = ready or next(iter(pending))
        need = need_of(result)
        view = views[result] if ready else context.dense(result.type)
        write_tile(context, pending.pop(result), need, view)
        if not ready:
            parked.append((result, need, view))
    for result, need, view in parked:
        copy_tile(context, result.type, need, view, views[result])
