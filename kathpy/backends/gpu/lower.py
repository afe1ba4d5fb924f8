"""Tile BIR to the function that each thread of a program runs.

`plan` chooses the layouts, `walk` makes the code, and `buffers` arranges its shared memory. Registers cannot be
indexed, so the code grows with the number of elements that a thread holds.
"""

import sys

from kathpy.backends.gpu.hardware import Hardware
from kathpy.backends.gpu.layout import log2
from kathpy.backends.gpu.ops.context import Note
from kathpy.backends.gpu.plan.layouts import Plan
from kathpy.backends.gpu.roles.program import lower_roles, share_registers
from kathpy.backends.gpu.roles.specialise import GROUP, TEAM, consumer_of, producer_of, without_queues
from kathpy.backends.gpu.shared.buffers import place_buffers
from kathpy.backends.gpu.threads import Threads, lowered
from kathpy.backends.gpu.walk import Walk
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Function, Parameter
from kathpy.errors import CompileError, OutOfResources
from kathpy.options import Options

_MOST_ELEMENTS = 1 << 13  # of one tile in one thread; far more than its registers, and minutes to compile


def thread_count(function: Function, hardware: Hardware, options: Options) -> int:
    warps, threads = options.num_warps, options.num_warps * hardware.warp_size
    if warps < 1 or warps & warps - 1:
        raise CompileError(function.loc, f"num_warps must be a power of two, not {warps}")
    if threads > hardware.max_threads:
        raise OutOfResources(threads, hardware.max_threads, "threads", function.loc, "reduce num_warps")
    return threads


def lower(function: Function, hardware: Hardware, options: Options) -> Function:
    """The result holds marks in place of barriers, and may hold dead code.

    Its attrs are "threads", "shared_bytes", "notes", and "parameter_types", which outlasts `expand`. One with a
    producer also has "consumers", the threads before it, and may have "registers", which each thread starts with.

    A pipeline gives up a slot to make room for our own buffers, but not to hide a request that is too large.
    """
    threads = thread_count(function, hardware, options)
    if any(op.kind == "send" for op in function.body.walk()):
        if specialised := _lower_specialised(function, hardware, options, threads):
            return specialised
        function = without_queues(function)
    plan, most_slots = _plan(function, hardware, threads), sys.maxsize
    while True:
        b = Builder(_empty(function))
        walk = Walk(plan, options, Threads(b, hardware, threads), b.function.params, most_slots)
        walk.inline(function.body)
        needed = _finish(b, threads, walk.notes)
        if needed <= hardware.shared_bytes:
            return b.function
        most_slots = max((pipeline.slots for pipeline in walk.pipelines if pipeline.rings), default=0) - 1
        if most_slots < 0 or any(pipeline.bytes_asked_for() > hardware.shared_bytes for pipeline in walk.pipelines):
            raise OutOfResources(needed, hardware.shared_bytes, "shared memory", function.loc)


def _lower_specialised(function: Function, hardware: Hardware, options: Options, threads: int) -> Function | None:
    """None if the queues, which all exist at once, do not fit."""
    consumer = _plan(consumer_of(function), hardware, threads)
    teams = [_plan(producer_of(function, range(first, sys.maxsize, 2)), hardware, TEAM) for first in (0, 1)]
    for stores_boxes in True, False:
        b = Builder(_empty(function))
        notes = lower_roles(b, consumer, teams, options, stores_boxes)
        if _finish(b, threads + GROUP, notes) <= hardware.shared_bytes:
            share_registers(b.function, consumer)
            return b.function
    return None


def _plan(function: Function, hardware: Hardware, threads: int) -> Plan:
    plan = Plan(function, hardware, log2(threads))
    for value in plan.layouts:
        if value.type.count > _MOST_ELEMENTS * threads:
            raise OutOfResources(value.type.count // threads, _MOST_ELEMENTS, "registers", value.loc,
                                 "use smaller blocks or more warps")
    return plan


def _empty(old: Function) -> Function:
    return Function(old.name, [Parameter(x.name, "", x.divisor) for x in old.parameters],
                    [lowered(param.type) for param in old.params], old.attrs, old.loc)


def _finish(b: Builder, threads: int, notes: set[Note]) -> int:
    """Returns the bytes of shared memory that the function needs."""
    b.finish()
    needed = place_buffers(b.function)
    b.function.attrs.update(threads=threads, shared_bytes=needed, notes=tuple(sorted(notes)),
                            parameter_types=tuple(param.type.name for param in b.function.params))
    return needed
