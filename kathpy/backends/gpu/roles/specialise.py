"""Choose the loads that a producer does, and put a queue between each and its dots.

A kernel is specialised only if every load that feeds a dot in an innermost loop can be sent: dots of warp groups read
it as it is, nothing in the kernel writes to its parameter, and its address comes from scalars that a producer can
compute too. Loads of one type in different loops share a queue.

A producer costs each program about a microsecond at its start, and some registers. So it must also have something to
gain: see `gains`.
"""

from collections import Counter, defaultdict
from collections.abc import Container
from typing import NamedTuple

from kathpy.backends.gpu.hardware import Hardware
from kathpy.backends.gpu.layout import log2, see_through
from kathpy.backends.gpu.loops.pipeline import feeds_dots, is_in_a_loop, only_accumulates, stages_of
from kathpy.backends.gpu.ops.dot import can_read
from kathpy.backends.gpu.plan.access import Access, orders_memory
from kathpy.backends.gpu.plan.layouts import Plan
from kathpy.backends.gpu.plan.tiling import GROUP_WARPS
from kathpy.backends.gpu.roles.boxes import find_box
from kathpy.backends.gpu.shared.tile import as_loaded
from kathpy.bir.ir import LOOPS, Block, Function, Value
from kathpy.bir.ops import OPS, PURE, WRITES
from kathpy.bir.passes.prune import prune
from kathpy.bir.queries import inputs, is_volatile, reachable
from kathpy.bir.rewrite import Rewriter, without
from kathpy.bir.types import VOID, Type
from kathpy.options import Options

# How the registers of a multiprocessor are shared among programs, and within each between its roles.
#
# All threads start with as many registers. The producer then gives most of its own to the consumers.

GROUP = 32 * GROUP_WARPS  # threads
TEAM = GROUP // 2  # one thread's scalar code is too slow to fill two queues, so each half of the producer has its own
_REGISTER_FILE, _MOST_REGISTERS, _REGISTER_STEP = 65536, 232, 8
_PRODUCER_REGISTERS = 32  # at least
_WORKING_REGISTERS = 36  # of a consumer, besides the fragments of its dots
_INSTRUCTION_REGISTERS = 32  # besides its accumulator: every instruction must fit what a thread starts with
_RESERVED_BYTES = 1024  # of shared memory, for each program
_MOST_PROGRAMS = 3


class Budget(NamedTuple):
    programs: int  # that a multiprocessor holds at once; 0 if the consumers would be short of registers
    at_launch: int  # registers of each thread
    consumer: int
    producer: int


def budget(plan: Plan, shared_bytes: int) -> Budget:
    """For as many programs as can be."""
    groups = (1 << plan.thread_bits) // GROUP
    widest = max(len(tiling.accumulators()[0]) for tiling in plan.tilings.values() if tiling.instruction)
    for programs in range(max(_fitting(plan, shared_bytes), 1), 0, -1):
        at_launch = _rounded(_REGISTER_FILE // (programs * GROUP * (groups + 1)))
        total = at_launch * (groups + 1)
        each = min(_rounded((total - _PRODUCER_REGISTERS) // groups), _MOST_REGISTERS)
        if each >= _registers_needed(plan) and at_launch >= widest + _INSTRUCTION_REGISTERS:
            return Budget(programs, at_launch, each, total - each * groups)
    return Budget(0, at_launch, each, total - each * groups)


def programs_without_producer(plan: Plan, shared_bytes: int) -> int:
    return max(min(_fitting(plan, shared_bytes), _REGISTER_FILE // (_registers_needed(plan) << plan.thread_bits)), 1)


def _fitting(plan: Plan, shared_bytes: int) -> int:
    return min((plan.hardware.shared_bytes + _RESERVED_BYTES) // (shared_bytes + _RESERVED_BYTES), _MOST_PROGRAMS)


def _rounded(registers: int) -> int:
    return registers // _REGISTER_STEP * _REGISTER_STEP


def _registers_needed(plan: Plan) -> int:
    """A guess, from the block whose dots hold most."""
    held: Counter[Block | None] = Counter()
    for dot in plan.tilings:
        tiles = [dot] if see_through(dot.left)[0].kind in ("load", "receive") else [dot, dot.left]
        held[dot.block] += sum(tile.type.count * tile.type.size // 4 for tile in tiles)
    return (max(held.values()) >> plan.thread_bits) + _WORKING_REGISTERS


_FEW_PROGRAMS = 2  # on one multiprocessor


class QueueForm(NamedTuple):
    """The attributes of a `send` and a `receive`."""

    queue: int
    slots: int
    axis: int  # that is consecutive in memory


def specialise(function: Function, hardware: Hardware, options: Options) -> Function:
    ops = list(function.body.walk())
    loops = [op for op in ops if op.kind == "for" and _is_innermost(op) and stages_of(op, options) > 1]
    needed = [value for loop in loops for value in feeds_dots(loop) if value.kind == "load"]
    has_groups = hardware.group_mma and options.num_warps in (GROUP_WARPS, 2 * GROUP_WARPS)
    has_calls = any(op.kind in ("print", "assert") for op in ops)  # with these, registers cannot change hands
    if not has_groups or not needed or has_calls or any(map(orders_memory, ops)):
        return function
    choice = _Choice(function, hardware, options)
    axes = {op: axis for op in ops if op.kind == "load" and (axis := choice.axis_if_sent(op)) is not None}
    if not all(load in axes for load in needed):
        return function
    slots = {loop.blocks[0]: stages_of(loop, options) for loop in loops}
    # Outside those loops, only what stays in shared memory throughout one is worth a queue.
    axes = {load: axis for load, axis in axes.items()
            if load in needed or any(dot.block in slots for dot, _ in choice.readers[load])}
    forms = _assign_queues(axes, slots)
    if not choice.gains(forms, loops):
        return function
    return _Specialise(function, forms, choice.readers).run()


def _is_innermost(loop: Value) -> bool:
    return not any(op.kind in LOOPS for op in loop.blocks[0].walk())


def _assign_queues(axes: dict[Value, int], slots: dict[Block, int]) -> dict[Value, QueueForm]:
    numbers: dict[tuple[object, ...], int] = {}
    alike: dict[tuple[Block | None, Type, int], int] = defaultdict(int)  # in one block
    forms = {}
    for load, axis in axes.items():
        alike[load.block, load.type, axis] += 1
        count = slots[load.block] if load.block in slots else 1
        key = (load.type, axis, count, alike[load.block, load.type, axis]) if count > 1 else (load,)
        forms[load] = QueueForm(numbers.setdefault(key, len(numbers)), count, axis)
    return forms


class _Choice:
    def __init__(self, function: Function, hardware: Hardware, options: Options) -> None:
        self.hardware, self.may_use_boxes = hardware, hardware.box_copies and options.enabled("boxes")
        self.plan = Plan(function, hardware, log2(options.num_warps * hardware.warp_size))
        self.ragged: set[Value] = set()  # loads whose mask may change inside a vector
        self.written = {root for op, root in self.plan.roots.items() if op.has("stores")}
        self.readers: dict[Value, list[tuple[Value, int]]] = defaultdict(list)  # through views; with the position
        for op in function.body.walk():
            for position, arg in enumerate(op.args if op.kind not in ("reshape", "trans") else ()):
                self.readers[see_through(arg)[0]].append((op, position))

    def axis_if_sent(self, load: Value) -> int | None:
        tilings, readers = self.plan.tilings, self.readers[load]
        if not all(op in tilings and tilings[op].is_grouped and side < 2 for op, side in readers):
            return None
        access = Access(load, self.plan.indices, self.hardware, log2(TEAM))
        axis = access.consecutive_axis()
        if axis is None or not access.fills_with_zeros() or not self._can_produce(load):
            return None
        if not all(can_read(dot, side, tilings[dot], as_loaded(load.type, axis)) for dot, side in readers):
            return None
        if not access.can_copy():
            self.ragged.add(load)
        return axis if access.can_copy() or (self.may_use_boxes and find_box(self.plan.by_axes, access)) else None

    def gains(self, forms: dict[Value, QueueForm], loops: list[Value]) -> bool:
        if any(load in self.ragged and form.slots > 1 for load, form in forms.items()):
            return True  # only the copy engine can move those quickly
        queues = {form: load.type for load, form in forms.items()}
        shared_bytes = sum(form.slots * tile.count * tile.size for form, tile in queues.items())
        programs = budget(self.plan, shared_bytes).programs
        if programs < programs_without_producer(self.plan, shared_bytes):
            return False
        if any(load.policy == "described" for load in forms):
            return True
        # It can run ahead into the next tile, or free the dots from waiting for other work. Many programs do that too.
        is_persistent = any(is_in_a_loop(loop.block) for loop in loops)
        is_mixed = any(dot.kind == "dot" and not only_accumulates(self.plan, loop, dot)
                       for loop in loops for dot in loop.blocks[0].ops)
        return (is_persistent or is_mixed) and programs <= _FEW_PROGRAMS

    def _can_produce(self, load: Value) -> bool:
        def needs(value: Value) -> list[Value]:
            owner = self.plan.owners.get(value.block)
            return [*inputs(value, owner), *([owner] if owner else [])]

        return all(self._is_repeatable(value) and (value is load or not _is_held(value))
                   for value in reachable([load], needs))

    def _is_repeatable(self, value: Value) -> bool:
        """Whether it is the same in another warp group, at an earlier time."""
        if value.kind == "load":
            root = self.plan.roots[value]
            return not is_volatile(value) and root is not None and self.written.isdisjoint((root, None))
        return value.kind in ("const", "param", "result", "if", "for") or OPS[value.kind].effect == PURE


def _is_held(value: Value) -> bool:
    """Whether it is a tile that lives in the registers of certain threads."""
    return bool(value.type.shape) and value.kind in ("load", "param", "result", "dot", "gather", "histogram")


class _Specialise(Rewriter):
    def __init__(self, old: Function, forms: dict[Value, QueueForm], readers: dict[Value, list[tuple[Value, int]]]
                 ) -> None:
        super().__init__(old)
        self.forms = forms
        self.before: dict[Value, list[Value]] = defaultdict(list)  # the loads that an op is the first to read
        self.after: dict[Value, list[Value]] = defaultdict(list)  # and the last
        for load in forms:
            assert load.block is not None
            dots = {dot for dot, _ in readers[load]}
            users = [op for op in load.block.ops
                     if op in dots or any(inner in dots for block in op.blocks for inner in block.walk())]
            self.before[users[0]].append(load)
            self.after[users[-1]].append(load)

    def visit(self, op: Value) -> None:
        b = self.b
        for load in self.before.get(op, ()):
            b.emit("await", VOID, (self.get(load),))
        super().visit(op)
        if op in self.forms:
            b.emit("send", VOID, (self.get(op),), tuple(self.forms[op]))
            self.values[op] = b.emit("receive", op.type, (), tuple(self.forms[op]))
        for load in self.after.get(op, ()):
            b.emit("release", VOID, (self.get(load),))


# The functions that can be made of one with queues: its producer, its consumer, or both as one again.

def consumer_of(function: Function) -> Function:
    return without(function, lambda op: op.kind == "send")


def producer_of(function: Function, queues: Container[int]) -> Function:
    return prune(_Producer(function, queues).run())


def without_queues(function: Function) -> Function:
    return _Merge(function).run()


class _Producer(Rewriter):
    """No `send` depends on what this leaves out, so zeros can stand for that until it is pruned."""

    def __init__(self, old: Function, queues: Container[int]) -> None:
        super().__init__(old)
        self.queues = queues

    def visit(self, op: Value) -> None:
        is_sent = op.kind == "send" and op.attribute("queue") in self.queues
        if is_sent or (OPS[op.kind].effect != WRITES and op.kind != "while"):
            return super().visit(op)
        self.values.update({value: self.b.const(value.type, 0) for value in (op, *op.results) if value.type.bits})


class _Merge(Rewriter):
    sent: Value

    def visit(self, op: Value) -> None:
        if op.kind == "send":
            self.sent = self.get(op.value)
        elif op.kind == "receive":
            self.values[op] = self.sent
        elif not op.has("queued"):
            super().visit(op)
