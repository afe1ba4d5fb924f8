"""The reference interpreter, with one number in each list for every thread.

A vector is a list of such lists. Where threads disagree about a branch, both arms run, and those
threads that did not take an arm touch no memory in it.
"""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

from kathpy.bir.interpret import AssertionFailed, Fault, Interpreter, Memory, decode, encode
from kathpy.bir.interpret.pure import over_lists
from kathpy.bir.ir import Block, Function, Value
from kathpy.bir.numbers import normalise, to_bits, unsigned
from kathpy.bir.types import ELEMENTS, I32, Type, named
from kathpy.emulators.ptx.shared import SharedMemory

Elements = list[Any]

WARP = 32


def to_bytes(type: Type, value: Elements, size: int) -> list[bytes]:
    """Each thread's first `size` bytes of a scalar or a vector."""
    data = encode(type.element, [number for numbers in zip(*value) for number in numbers] if type.shape else value)
    return [data[at:at + size] for at in range(0, len(data), type.size * type.count)]


def from_bytes(type: Type, each: Iterable[bytes]) -> Elements:
    numbers = decode(type.element, b"".join([data.ljust(type.size * type.count, b"\0") for data in each]))
    return [numbers[place::type.count] for place in range(type.count)] if type.shape else numbers


def _merged(condition: Elements, x: Elements, y: Elements) -> Elements:
    return [a if flag else b for flag, a, b in zip(condition, x, y)]


class Lockstep(Interpreter):
    def __init__(self, function: Function, memory: Memory, grid: Sequence[int]) -> None:
        super().__init__(memory, grid)
        self.function = function

    def call(self, function: Function, arguments: Sequence[float | Elements]) -> Elements:
        """Run a program, maybe while another waits for it."""
        waiting = dict(vars(self))
        self.run_program(list(arguments))
        vars(self).update(waiting)
        return []

    def run_program(self, arguments: Elements) -> None:
        self.run_threads(range(self.function.attrs["threads"]), arguments)

    def run_threads(self, ids: range, arguments: Elements) -> None:
        """`threads` are their places in each list."""
        self.ids, self.threads = ids, range(len(ids))
        self.everyone = self.active = [1] * len(ids)
        self.shared = SharedMemory(self.function.attrs["shared_bytes"])
        types = map(named, self.function.attrs["parameter_types"])
        super().call(self.function, [to_bits(normalise(number, type), type) if type.bits < 32 else number
                                     for number, type in zip(arguments, types)])

    def constant(self, type: Type, number: float) -> Elements:
        each = [number] * len(self.threads)
        return [each] * type.count if type.shape else each

    def enabled(self, mask: Elements) -> Iterable[int]:
        return compress(self.threads, mask if self.active is self.everyone else map(min, mask, self.active))

    def together(self, op: Value) -> None:
        if self.active is not self.everyone:
            raise Fault(f"`{op.kind}` is reached by only some of the threads")

    # Control flow

    def _run_where(self, condition: Elements, block: Block, arguments: Sequence[Elements] = ()) -> list[Elements]:
        outer = self.active
        if not all(condition):
            self.active = list(map(min, condition, outer))
        results = self.run_block(block, arguments)
        self.active = outer
        return results

    def op_if(self, op: Value, condition: Elements) -> list[Elements]:
        taken = set(compress(condition, self.active))
        if len(taken) < 2:
            return self.run_block(op.blocks[0 if 1 in taken else 1])
        arms = self._run_where(condition, op.blocks[0]), self._run_where([1 - x for x in condition], op.blocks[1])
        return [_merged(condition, x, y) for x, y in zip(*arms)]

    def _trip(self, running: Elements, body: Block, arguments: Sequence[Elements], state: Sequence[Elements]
              ) -> Sequence[Elements]:
        new = self._run_where(running, body, arguments)
        return new if all(running) else [_merged(running, x, y) for x, y in zip(new, state)]

    def op_for(self, op: Value, start: Elements, stop: Elements, step: Elements, *carried: Elements
               ) -> Sequence[Elements]:
        counter, sign = start, -1 if op.step.kind == "const" and step[0] < 0 else 1
        state: Sequence[Elements] = carried
        while any(running := [on and int(at * sign < end * sign) for on, at, end in zip(self.active, counter, stop)]):
            if any(by * sign <= 0 for by in compress(step, running)):
                raise Fault("this loop never ends: its step is not positive", hint="only a constant step counts down")
            state = self._trip(running, op.blocks[0], [counter, *state], state)
            counter = [at + by * on for at, by, on in zip(counter, step, running)]
        return state

    def op_while(self, op: Value, *carried: Elements) -> Sequence[Elements]:
        state: Sequence[Elements] = carried
        running, after_trip = self.active, self.watch(op)
        while any(running := list(map(min, running, self._run_where(running, op.blocks[0], state)[0]))):
            state = self._trip(running, op.blocks[1], state, state)
            after_trip(state)
        return state

    # Registers

    def op_thread_id(self, op: Value) -> Elements:
        return list(self.ids)

    def op_vector(self, op: Value, *parts: Elements) -> Elements:
        return list(parts)

    def op_extract(self, op: Value, vector: Elements) -> object:
        return vector[op.lane]

    def op_shuffle(self, op: Value, x: Elements, lanes: Elements) -> Elements:
        self.together(op)
        return [x[thread & -WARP | lane % WARP] for thread, lane in enumerate(lanes)]

    def op_shuffle_xor(self, op: Value, x: Elements) -> Elements:
        return self.op_shuffle(op, x, [thread ^ op.attribute("distance") for thread in self.threads])

    # Global memory

    def read_global(self, address: int, size: int) -> bytes:
        return self.memory.read(_aligned(address, size), size)

    def op_load_global(self, op: Value, addresses: Elements, mask: Elements, other: Elements) -> Elements:
        each = to_bytes(op.type, other, op.type.size * op.type.count)
        for thread in self.enabled(mask):
            each[thread] = self.read_global(addresses[thread], op.attribute("size"))
        return from_bytes(op.type, each)

    def op_store_global(self, op: Value, addresses: Elements, data: Elements, mask: Elements) -> None:
        each = to_bytes(op.value.type, data, op.attribute("size"))
        for thread in self.enabled(mask):
            self.memory.write(_aligned(addresses[thread], op.attribute("size")), each[thread])

    def op_atomic_global(self, op: Value, addresses: Elements, data: Elements, mask: Elements) -> Elements:
        operation, element = op.operation, ELEMENTS[op.attribute("element")]
        size = op.type.size * op.type.count if op.type.shape else element.size
        olds, each = [b""] * len(self.threads), to_bytes(op.type, data, size)
        for thread in self.enabled(mask):
            old = olds[thread] = self.read_global(addresses[thread], size)
            new = decode(element, each[thread])
            if operation != "xchg":
                new = over_lists(operation, element, element, None)(decode(element, old), new)
            self.memory.write(addresses[thread], encode(element, new))
        return from_bytes(op.type, olds)

    def op_cas_global(self, op: Value, addresses: Elements, expected: Elements, new: Elements, mask: Elements
                      ) -> Elements:
        size, olds = op.attribute("size"), [b""] * len(self.threads)
        wanted, replacements = to_bytes(op.type, expected, size), to_bytes(op.type, new, size)
        for thread in self.enabled(mask):
            olds[thread] = self.read_global(addresses[thread], size)
            if olds[thread] == wanted[thread]:
                self.memory.write(addresses[thread], replacements[thread])
        return from_bytes(op.type, olds)

    # Shared memory

    def op_shared(self, op: Value) -> Elements:
        return self.constant(I32, op.attribute("offset"))

    def op_barrier(self, op: Value) -> None:
        self.together(op)
        self.shared.barrier()

    def op_load_shared(self, op: Value, addresses: Elements) -> Elements:
        self.together(op)
        return from_bytes(op.type, [self.shared.read(thread // WARP, address, op.attribute("size"))
                                    for thread, address in enumerate(addresses)])

    def op_store_shared(self, op: Value, addresses: Elements, data: Elements, mask: Elements) -> None:
        each = to_bytes(op.value.type, data, op.attribute("size"))
        for thread in self.enabled(mask):
            self.shared.write(thread // WARP, addresses[thread], each[thread])

    def op_add_shared(self, op: Value, addresses: Elements, addends: Elements, mask: Elements) -> None:
        for thread in self.enabled(mask):
            self.shared.add(addresses[thread], addends[thread])

    def op_copy_async(self, op: Value, targets: Elements, sources: Elements, mask: Elements) -> None:
        self.together(op)
        size = op.attribute("size")
        for thread, (target, source, is_on) in enumerate(zip(targets, sources, mask)):
            data = self.read_global(source, size) if is_on else bytes(size)
            self.shared.start_copy(thread // WARP, target, data)

    def op_commit_copies(self, op: Value) -> None:
        self.shared.copies.append([])

    def op_wait_copies(self, op: Value) -> None:
        self.shared.finish_copies(op.attribute("unfinished"))

    # Reports

    def op_print_line(self, op: Value, mask: Elements, *values: Elements) -> None:
        format = op.attribute("format")
        conversions = [part.lstrip("0123456789l")[0] for part in format.replace("%%", "").split("%")[1:]]
        for thread in self.enabled(mask):
            print(format % tuple(unsigned(value[thread], arg.type.bits) if conversion in "ux" else value[thread]
                                 for conversion, arg, value in zip(conversions, op.args[1:], values)))

    def op_fail(self, op: Value, mask: Elements) -> None:
        for thread in self.enabled(mask):
            raise AssertionFailed(f"Assertion `{op.attribute('message')}` failed in program {self.program}, "
                                  f"thread {thread}")

    def op_asm(self, op: Value, *operands: Elements) -> None:
        raise Fault("the simulator cannot run inline PTX", hint="run this kernel on a GPU")


def _aligned(address: int, size: int) -> int:
    if address % size:
        raise Fault(f"an access of {size} bytes at {unsigned(address, 64):#x} is misaligned",
                    hint="check the promises made with tl.multiple_of and tl.max_contiguous")
    return address
