"""Wait for each load as late as possible, and for no more than is needed.

Memory operations of one kind finish in order, and a counter says how many have not. So the first line
that touches a load's register waits until only the later operations of its queue are left. Scalar
loads finish in any order, so those are all waited for at once.

    load v0; load v1; load v2; add v3, v0, v1     ->     ...; s_waitcnt vmcnt(1); add v3, v0, v1
"""

from kathpy.backends.amdgpu.finish.hazards import insert
from kathpy.backends.amdgpu.isa.generations import Generation
from kathpy.backends.amdgpu.isa.lines import NULL, VECTOR_MEMORY, Line, Register

Queue = tuple[int, ...]  # the registers that each unfinished operation writes, the newest first
State = tuple[int, dict[str, Queue]]  # all those registers, and the queues


def insert_waits(code: list[Line], generation: Generation) -> list[Line]:
    """A "fence" becomes waits for everything in the queues that it names."""
    counters = generation.counters

    def step(state: State, line: Line, result: list[Line]) -> State:
        busy, queues = state
        joins = _queue_of(line, generation)
        if line.name == "fence" or busy & (line.reads | line.writes):
            in_order = joins == "lds" or (joins == "loads" and generation.accesses_keep_order)
            counts: dict[str, int] = {}
            for name, queue in queues.items():
                touched = line.reads if name == joins and in_order else line.reads | line.writes
                for later, registers in enumerate(queue):
                    if registers & touched or (line.name == "fence" and name in line.modifiers):
                        counter = counters[name][0]
                        counts[counter] = min(later, counts.get(counter, later))
                        break
            result += _wait_lines(counts, generation)
            busy, queues = _state({name: _after_wait(name, queue, counts.get(counters[name][0]))
                                   for name, queue in queues.items()})
        if line.name != "fence":
            result.append(line)
        if not joins:
            return busy, queues
        deepest = 1 if joins in ("scalar", "stores") else counters[joins][1]
        return busy | line.writes, {**queues, joins: _limited((line.writes, *queues[joins]), deepest)}

    return insert(code, _state(dict.fromkeys(counters, ())), step, _merge)


def _queue_of(line: Line, generation: Generation) -> str:
    if line.format in VECTOR_MEMORY:
        if line.name == "global_inv":
            return "loads"
        if not line.ins and not line.name.endswith(("_wb", "_wbl2")):  # no manual says that these are counted
            return ""
        return "loads" if line.outs or "stores" not in generation.counters else "stores"
    return {"ds": "lds", "smem": "scalar"}.get(line.format, "")


def _state(queues: dict[str, Queue]) -> State:
    busy = 0
    for queue in queues.values():
        for registers in queue:
            busy |= registers
    return busy, queues


def _after_wait(name: str, queue: Queue, count: int | None) -> Queue:
    return queue if count is None or (name == "scalar" and count) else queue[:count]


def _limited(queue: Queue, deepest: int) -> Queue:
    """Operations that are older than a counter can tell apart count as the oldest that it can."""
    return queue if len(queue) <= deepest else (*queue[:deepest - 1], queue[deepest - 1] | queue[deepest])


def _merge(first: State, second: State) -> State:
    def merged(a: Queue, b: Queue) -> Queue:
        return (*[x | y for x, y in zip(a, b)], *a[len(b):], *b[len(a):])

    return first[0] | second[0], {name: merged(queue, second[1][name]) for name, queue in first[1].items()}


def _wait_lines(counts: dict[str, int], generation: Generation) -> list[Line]:
    if "s_waitcnt" not in generation.opcodes:
        return [Line(f"s_wait_{counter}", (), (count,)) for counter, count in counts.items()]
    shared = [f"{counter}({count})" for counter, count in counts.items() if counter != "vscnt"]
    lines = [Line("s_waitcnt", modifiers=shared)] if shared else []
    return lines + [Line("s_waitcnt_vscnt", (), (Register(NULL), 0))] if "vscnt" in counts else lines
