"""Choose a layout for every tile.

Dots, then loads and stores, each name the layout that they like, and it floods outward through
elementwise ops, views and carried values until it meets tiles that already have one. The choice
only affects speed: lowering converts wherever two layouts meet.

A tile is *anchored* if it comes from memory, a dot or a loop without a broadcast on the way. It is
computed once, in its layout. Other tiles, such as addresses and masks, are computed afresh in each
layout that asks for them, so no layout spreads from one of their users to another.
"""

from collections.abc import Iterable

from kathpy.backends.gpu.hardware import Hardware
from kathpy.backends.gpu.layout import (
    Bits,
    Layout,
    axis_bits,
    bits_between,
    inverse,
    log2,
    mapped,
    see_through,
    source_bits,
    spread,
    without,
)
from kathpy.backends.gpu.plan.access import Access
from kathpy.backends.gpu.plan.tiling import Tiling
from kathpy.bir.analysis.axes import is_elementwise
from kathpy.bir.analysis.bits import BitIndices
from kathpy.bir.analysis.indices import Indices
from kathpy.bir.ir import CONTROL, Block, Function, Value, count_uses
from kathpy.bir.queries import ACCESSES, VIEWS, origins, owners_of
from kathpy.bir.types import F32

_WALK_OPERANDS = ACCESSES | {"reduce", "scan", "asm", "assert"}


class Plan:
    """A statement that walks a tile, such as a `store` or a `reduce`, has a layout as a tile does."""

    def __init__(self, function: Function, hardware: Hardware, thread_bits: int) -> None:
        self.function = function
        self.hardware = hardware
        self.thread_bits = thread_bits
        self.owners = owners_of(function)
        self.indices = BitIndices(function).assuming_signs()
        self.by_axes = Indices(function)
        self.roots: dict[Value, Value | None] = {}  # the parameter that each access goes through, if there is just one
        self.layouts: dict[Value, Layout] = {}
        self.anchored: set[Value] = set()
        self.accesses: dict[Value, Access] = {}
        self.tilings: dict[Value, Tiling] = {}
        self.uses = count_uses(function)
        self._counts: dict[Value, int] = {}  # of every node that needs a layout
        self._edges: dict[Value, list[tuple[Value, Bits | None]]] = {}  # where a layout floods, and how it maps
        self._dots_behind: dict[Value, frozenset[Value]] = {}  # the last dots that each tile comes from
        self._chained: set[Value] = set()  # dots whose result is another's `a`, and those others
        self._connect(function.body)
        self._choose()

    def layout(self, value: Value) -> Layout:
        return self.layouts.get(value) or self._default_layout(value.type.count)

    def _default_layout(self, count: int) -> Layout:
        in_registers = min(max(log2(count) - self.thread_bits, 0), 2)
        return spread(bits_between(1 << in_registers, count), self.thread_bits)

    def _choose(self) -> None:
        for dot in [node for node in self._counts if node.kind == "dot"]:
            self.tilings[dot] = tiling = Tiling(dot, self.hardware, self.thread_bits, dot in self._chained,
                                                self._suits_groups(dot))
            self._flood(dot, tiling.layout)
        reduced = {op.source.type.shape: op.axis for op in self._counts if op.kind == "reduce"}
        for op, access in self.accesses.items():
            if (shape := op.pointer.type.shape) in reduced and not self.tilings:
                access.keep_in_warps(axis_bits(shape, reduced[shape]))
        for access in sorted(self.accesses.values(), reverse=True,
                             key=lambda x: (x.count, x.is_known(), x.vector_bytes(), x.size)):
            self._flood(access.op, access.layout)
        for node in sorted(self._counts, key=self._counts.__getitem__, reverse=True):
            if node not in self.layouts:
                self._flood(node, self._default_layout(self._counts[node]))
        for op, access in self.accesses.items():
            if op in self.layouts:
                access.adopt(self.layouts[op])
        self.accesses = {op: self._tested_or_proved(access) for op, access in self.accesses.items()}

    def _tested_or_proved(self, access: Access) -> Access:
        """An access pays for a test of signs only if it gains by it."""
        if not access.dividends:
            return access
        proved = Access(access.op, self.indices.proved, self.hardware, self.thread_bits)
        proved.layout = access.layout
        return access if access.gains_over(proved) else proved

    def _suits_groups(self, dot: Value) -> bool:
        """A `group_mma` cannot transpose f32, and one warp's own loads cost less than transposing `b` for it."""
        source, images = see_through(dot.right)
        run = self.accesses[source].run if source in self.accesses else []
        columns = images[:log2(dot.type.shape[-1])]
        return not (source.type.element is F32 and run and run[0] in columns)

    def _flood(self, seed: Value, layout: Layout) -> None:
        if seed in self.layouts:
            return
        self.layouts[seed] = layout
        pending = [seed]
        for node in pending:
            layout = self.layouts[node]
            for neighbour, images in self._edges.get(node, ()):
                if neighbour not in self.layouts:
                    self.layouts[neighbour] = layout if images is None else mapped(images, layout)
                    pending.append(neighbour)

    def _edge(self, origin: Value, end: Value, images: Bits | None = None) -> None:
        self._edges.setdefault(origin, []).append((end, images))

    def _link(self, node: Value, operands: Iterable[Value], images: Bits | None = None) -> None:
        """`images` maps the node's index to the operands', if they differ."""
        for operand in operands:
            if operand.kind == "const" or not operand.type.shape:
                continue
            self._edge(node, operand, images)
            if operand in self.anchored and node.kind != "broadcast":
                self.anchored.add(node)
                self._edge(operand, node, None if images is None else inverse(images, operand.type.count))
                if operand in self._dots_behind and node.kind != "dot":
                    self._dots_behind[node] = self._dots_behind[operand] | self._dots_behind.get(node, frozenset())

    def _anchor(self, values: Iterable[Value]) -> None:
        for value in values:
            if value.type.shape:
                self.anchored.add(value)
                self._counts[value] = value.type.count

    def _connect(self, block: Block) -> None:
        for op in block.ops:
            kind = op.kind
            self._anchor(op.results)
            if kind in CONTROL:
                self._connect_control(op)
                continue
            if kind in ACCESSES:
                self.accesses[op] = Access(op, self.indices, self.hardware, self.thread_bits)
                root, *others = origins([op.pointer], self.owners)
                self.roots[op] = root if root in self.function.params and not others else None
            if op.type.shape:
                self._counts[op] = op.type.count
                if kind in ACCESSES or kind in ("dot", "gather", "histogram", "receive"):
                    self.anchored.add(op)
            if kind in VIEWS or kind == "join":
                self._link(op, op.args, source_bits(op))
            elif kind == "dot":
                self._connect_dot(op)
            elif kind == "gather":
                self._link(op, [arg for arg in op.args if arg.type.shape == op.type.shape])
            elif (kind in _WALK_OPERANDS or is_elementwise(op)) and any(arg.type.shape for arg in op.args):
                self._counts[op] = max(arg.type.count for arg in op.args)
                self._link(op, op.args)
                self._connect_results(op)

    def _connect_results(self, op: Value) -> None:
        for combiner in op.blocks:
            self._connect(combiner)
        for result in op.results:
            if op.kind != "reduce":
                self._edge(op, result)
                self._edge(result, op)
            elif result.type.shape:
                source = op.source.type
                self._edge(op, result, without(axis_bits(source.shape, op.axis), source.count))

    def _connect_dot(self, dot: Value) -> None:
        self._link(dot, [dot.acc])
        self._dots_behind[dot] = frozenset((dot,))
        if earlier := self._dots_behind.get(dot.left):
            self._chained |= {dot, *earlier}

    def _connect_control(self, op: Value) -> None:
        for block in op.blocks:
            self._anchor(block.params)
            self._connect(block)
        for index, result in enumerate(op.results):
            params = [op.carried_by(block)[index] for block in op.blocks if op.kind != "if"]
            self._link(result, [*op.flows_into(index), *params])
