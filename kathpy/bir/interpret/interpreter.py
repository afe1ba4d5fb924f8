"""Runs ops: control flow, combiners and memory.

An op with effects or blocks is the method `op_<kind>`, which takes the op and its operands. A subclass adds or
replaces ops by defining such methods, and `constant` if its lists hold more than one copy of a value.
Lists are shared between values, so nothing changes one in place.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress, product
from typing import Any

from kathpy.bir.interpret.memory import Elements, Fault, Memory, encode
from kathpy.bir.interpret.pure import SHAPE_OPS, along, over_lists, pick
from kathpy.bir.ir import Block, Function, Value
from kathpy.bir.numbers import normalise, to_bits, unsigned, wrap
from kathpy.bir.ops import OPS
from kathpy.bir.queries import synchronises
from kathpy.bir.types import INTS, Type

_MOST_WAITING = 128  # programs
_PATIENCE = 5  # seconds, for another thread or process to end a wait


class AssertionFailed(Fault):
    """A `tl.device_assert` did not hold."""


def run_kernel(function: Function, arguments: Sequence[float], grid: Sequence[int], memory: Memory) -> None:
    """Run every program of a tile kernel, axis 0 fastest. Arguments are numbers and addresses."""
    Interpreter(memory, grid).run_grid(function, arguments)


class Interpreter:
    def __init__(self, memory: Memory, grid: Sequence[int] = ()) -> None:
        self.memory = memory
        self.grid = (*grid, 1, 1, 1)[:3]
        self.program: tuple[int, ...] = (0, 0, 0)
        self.values: dict[Value, Elements] = {}  # of the running function
        self._steps: dict[Value, Callable[..., Any]] = {}
        self._run_next: Callable[[], bool] = lambda: False

    def run_grid(self, function: Function, arguments: Sequence[float]) -> None:
        """Axis 0 goes fastest. A program that waits lets the next one run to its end, and then looks again."""
        def run_next() -> bool:
            if len(running) >= _MOST_WAITING or (ids := next(remaining, None)) is None:
                return False
            running.append(ids[::-1])
            self.enter(running[-1])
            self.call(function, arguments)
            running.pop()
            if running:
                self.enter(running[-1])
            return True

        remaining = product(*map(range, reversed(self.grid)))
        running: list[tuple[int, ...]] = []
        self._run_next = run_next
        while run_next():
            pass

    def enter(self, program: tuple[int, ...]) -> None:
        self.program = program

    def watch(self, loop: Value) -> Callable[[Sequence[Elements]], None]:
        """What a `while` calls with its state after each trip. It waits if it reads the same as in the trip before."""
        reads = [op for block in loop.blocks for op in block.walk() if op.has("access")]
        last_read: list[Elements | None] = []
        last_state: Sequence[Elements] = ()
        since = time.monotonic()

        def after_trip(state: Sequence[Elements]) -> None:
            nonlocal last_read, last_state, since
            read = [self.values.get(op) for op in reads]
            if read != last_read or self._run_next() or state != last_state:
                since = time.monotonic()
            elif time.monotonic() > since + _PATIENCE:
                fault = Fault("this loop waits for a program that the interpreter cannot run meanwhile",
                              hint=f"it follows one barrier among {_MOST_WAITING} programs; run the kernel natively")
                fault.loc = loop.loc
                raise fault
            last_read, last_state = read, state

        return after_trip if any(map(synchronises, reads)) else lambda state: None

    def call(self, function: Function, arguments: Sequence[float | Elements]) -> Elements:
        """Run a function and return what it yields. A scalar is a number, and any other value a list."""
        if len(arguments) != len(function.params):
            raise TypeError(f"{function.name} takes {len(function.params)} arguments, not {len(arguments)}")
        lists = [[normalise(number, param.type.element) for number in argument] if isinstance(argument, list)
                 else self.constant(param.type, normalise(argument, param.type.element))
                 for param, argument in zip(function.params, arguments)]
        caller, self.values = self.values, {}
        try:
            results = self.run_block(function.body, lists)
        finally:
            self.values = caller
        return [result if value.type.shape else result[0] for value, result in zip(function.body.yielded, results)]

    def constant(self, type: Type, number: float) -> Elements:
        return [number] * type.count

    def get(self, value: Value) -> Elements:
        found = self.values.get(value)
        if found is None:
            assert value.kind == "const", f"{value} has not been computed"
            found = self.values[value] = self.constant(value.type, value.number)
        return found

    def run_block(self, block: Block, arguments: Sequence[Elements] = ()) -> list[Elements]:
        self.values.update(zip(block.params, arguments))
        for op in block.ops[:-1]:
            self.execute(op)
        return [self.get(value) for value in block.yielded]

    def execute(self, op: Value) -> None:
        """Run one op whose operands are in `values`, and put its value or results there."""
        step = self._steps.get(op) or self._steps.setdefault(op, self._step(op))
        try:
            outcome = step(*map(self.get, op.args))
        except Fault as fault:
            fault.loc = fault.loc or op.loc
            raise
        if op.results:
            self.values.update(zip(op.results, outcome))
        else:
            self.values[op] = outcome

    def _step(self, op: Value) -> Callable[..., Any]:
        """The op as a function of its operands."""
        handler = getattr(self, f"op_{op.kind}", None) or SHAPE_OPS.get(op.kind)
        if handler is not None:
            return partial(handler, op)
        if OPS[op.kind].meaning is not None:
            return over_lists(op.kind, op.type.element, op.args[0].type.element, op.attr)
        fault = Fault(f"the interpreter cannot run `{op.kind}`")
        fault.loc = op.loc
        raise fault

    # Control flow

    def op_if(self, op: Value, condition: Elements) -> list[Elements]:
        return self.run_block(op.blocks[0 if condition[0] else 1])

    def op_for(self, op: Value, start: Elements, stop: Elements, step: Elements,
               *carried: Elements) -> Sequence[Elements]:
        state: Sequence[Elements] = carried
        for counter in self.counters(op, start, stop, step):
            state = self.run_block(op.blocks[0], [counter, *state])
        return state

    def counters(self, op: Value, start: Elements, stop: Elements, step: Elements) -> Iterator[Elements]:
        """The counter of a `for` on each trip."""
        counter, by = start[0], step[0]
        counts_down = op.step.kind == "const" and by < 0
        while counter > stop[0] if counts_down else counter < stop[0]:
            if by <= 0 and not counts_down:
                raise Fault(f"this loop never ends: its step is {by}", hint="only a constant step counts down")
            yield self.constant(op.start.type, counter)
            counter += by

    def op_while(self, op: Value, *carried: Elements) -> Sequence[Elements]:
        state: Sequence[Elements] = carried
        after_trip = self.watch(op)
        while self.run_block(op.blocks[0], state)[0][0]:
            after_trip(state := self.run_block(op.blocks[1], state))
        return state

    def op_program_id(self, op: Value) -> Elements:
        return self.constant(op.type, self.program[op.axis])

    def op_num_programs(self, op: Value) -> Elements:
        return self.constant(op.type, self.grid[op.axis])

    # Combiners

    def op_reduce(self, op: Value, *tiles: Elements) -> list[Elements]:
        """Neighbours are combined in a tree, which rounds well and keeps the order of the elements."""
        rows = along(op.source.type.shape, op.axis)
        parts = [[pick(tile, row) for row in rows] for tile in tiles]
        width = len(rows[0])
        while len(parts[0]) > 1:
            halves = [[number for row in part[side::2] for number in row] for side in (0, 1) for part in parts]
            parts = [[numbers[start:start + width] for start in range(0, len(numbers), width)]
                     for numbers in self._combine(op.blocks[0], halves)]
        return [part[0] for part in parts]

    def op_scan(self, op: Value, *tiles: Elements) -> list[Elements]:
        first, *rows = along(op.source.type.shape, op.axis)[::-1 if op.attribute("reverse") else 1]
        results, running = [list(tile) for tile in tiles], [pick(tile, first) for tile in tiles]
        for row in rows:
            running = self._combine(op.blocks[0], running + [pick(tile, row) for tile in tiles])
            for result, numbers in zip(results, running):
                for position, number in zip(row, numbers):
                    result[position] = number
        return results

    def _combine(self, combiner: Block, arguments: list[Elements]) -> list[Elements]:
        """The combiner's results for each position of the argument lists."""
        if any(OPS[op.kind].meaning is None for op in combiner.ops[:-1]):
            each = [self.run_block(combiner, [[number] for number in numbers]) for numbers in zip(*arguments)]
            return [[scalar[0] for scalar in column] for column in zip(*each)]
        wide, count = dict(zip(combiner.params, arguments)), len(arguments[0])
        for op in combiner.ops:
            operands = [wide.get(arg) or self.get(arg) * count for arg in op.args]
            if op.kind != "yield":
                wide[op] = over_lists(op.kind, op.type, op.args[0].type, op.attr)(*operands)
        return operands

    # Memory

    def addresses(self, op: Value, pointer: Elements, size: int, count: int) -> Sequence[int]:
        """The address of each element: a tile of pointers names them, and one pointer the first of `count`."""
        is_each_named = len(pointer) == count or op.pointer.type.shape
        return pointer if is_each_named else range(pointer[0], pointer[0] + size * count, size)

    def op_load(self, op: Value, pointer: Elements, mask: Elements | None = None,
                other: Sequence[float] = ()) -> Elements:
        element = op.type.element
        addresses = self.addresses(op, pointer, element.size, op.type.count)
        if mask is None or all(mask):
            return self.memory.load(element, addresses)
        loaded = iter(self.memory.load(element, list(compress(addresses, mask))))
        return [next(loaded) if is_on else fill for is_on, fill in zip(_spread(mask, len(other)), other)]

    def op_store(self, op: Value, pointer: Elements, data: Elements, mask: Elements | None = None) -> None:
        type = op.value.type
        addresses = self.addresses(op, pointer, type.size, type.count)
        if mask is not None and not all(mask):
            addresses, data = list(compress(addresses, mask)), list(compress(data, mask))
        self.memory.store(type.element, addresses, data)

    def op_load_masked(self, op: Value, pointer: Elements, mask: Elements, other: Elements) -> Elements:
        return self.op_load(op, pointer, mask, other)

    def op_store_masked(self, op: Value, pointer: Elements, data: Elements, mask: Elements) -> None:
        self.op_store(op, pointer, data, mask)

    def op_load_indexed(self, op: Value, pointer: Elements, indices: Elements, mask: Elements,
                        other: Elements) -> Elements:
        return self.op_load(op, _indexed(op, pointer, indices), mask, other)

    def op_store_indexed(self, op: Value, pointer: Elements, indices: Elements, data: Elements, mask: Elements) -> None:
        self.op_store(op, _indexed(op, pointer, indices), data, mask)

    def op_load_narrow(self, op: Value, pointer: Elements, mask: Elements | None = None) -> Elements:
        bits, is_on = op.attribute("bits"), _spread(mask or [1], op.type.count)
        addresses = self.addresses(op, pointer, bits // 8, op.type.count)
        loaded = iter(self.memory.load(INTS[bits], list(compress(addresses, is_on))))
        numbers = [next(loaded) if flag else 0 for flag in is_on]
        return numbers if op.attribute("is_signed") else [unsigned(number, bits) for number in numbers]

    def op_store_narrow(self, op: Value, pointer: Elements, data: Elements, mask: Elements | None = None) -> None:
        bits, is_on = op.attribute("bits"), _spread(mask or [1], len(data))
        addresses = list(compress(self.addresses(op, pointer, bits // 8, len(data)), is_on))
        self.memory.store(INTS[bits], addresses, [wrap(number, bits) for number in compress(data, is_on)])

    op_load_masked_narrow, op_store_masked_narrow = op_load_narrow, op_store_narrow

    def op_atomic(self, op: Value, pointer: Elements, data: Elements, mask: Elements | None = None) -> Elements:
        element, olds = op.type.element, []
        operation = op.operation if op.kind == "atomic" else "add"
        update = None if operation == "xchg" else over_lists(operation, element, element, None)
        addresses = self.addresses(op, pointer, element.size, op.type.count)
        for address, number, is_on in zip(addresses, data, _spread(mask or [1], len(data))):
            old = self.memory.load(element, [address]) if is_on else [normalise(0, element)]
            if is_on:
                self.memory.store(element, [address], update(old, [number]) if update else [number])
            olds += old
        return olds

    op_atomic_add_lanes = op_atomic

    def op_cas_lanes(self, op: Value, pointer: Elements, expected: Elements, new: Elements) -> Elements:
        element = op.value.type.element
        is_same = self.memory.read(pointer[0], element.size * len(new)) == encode(element, expected)
        if is_same:
            self.memory.write(pointer[0], encode(element, new))
        return [int(is_same)]

    def op_cas(self, op: Value, pointer: Elements, expected: Elements, new: Elements) -> Elements:
        element, olds = op.type.element, []
        for address, wanted, number in zip(self.addresses(op, pointer, element.size, op.type.count), expected, new):
            olds += self.memory.load(element, [address])
            if to_bits(olds[-1], element) == to_bits(wanted, element):
                self.memory.store(element, [address], [number])
        return olds

    def op_cas_narrow(self, op: Value, pointer: Elements, expected: Elements, new: Elements) -> Elements:
        bits = op.attribute("bits")
        old = [unsigned(number, bits) for number in self.memory.load(INTS[bits], pointer)]
        if old == expected:
            self.memory.store(INTS[bits], pointer, [wrap(new[0], bits)])
        return old

    def op_barrier(self, op: Value) -> None:
        """Accesses are in order already."""

    def op_prefetch(self, op: Value, pointer: Elements) -> None:
        """There is no cache."""

    def op_stack(self, op: Value) -> Elements:
        return self.values.get(op) or [self.memory.allocate(op.attribute("size"), "a stack slot")]

    # Reports

    def op_assert(self, op: Value, condition: Elements) -> None:
        if not all(condition):
            index = list(product(*map(range, op.condition.type.shape)))[condition.index(0)]
            element = f" at index ({', '.join(map(str, index))})" if index else ""
            raise AssertionFailed(f"Assertion `{op.attribute('message')}` failed in program {self.program}{element}")

    def op_print(self, op: Value, *operands: Elements) -> None:
        prefix, in_hexadecimal, signs = map(op.attribute, ("prefix", "hex", "signed"))
        if not operands:
            print(f"pid {self.program}{prefix}")
        for position, (arg, numbers, is_signed) in enumerate(zip(op.args, operands, signs)):
            label = f"(operand {position}) " if len(operands) > 1 else ""
            for index, number in zip(product(*map(range, arg.type.shape)), numbers):
                place = ", ".join(str(i).rjust(len(str(length - 1))) for i, length in zip(index, arg.type.shape))
                shown = _show(number, arg.type.element, in_hexadecimal, is_signed)
                print(f"pid {self.program} idx ({place}){prefix}{label}{shown}")


def _indexed(op: Value, pointer: Elements, indices: Elements) -> Elements:
    return [pointer[0] + index * op.pointer.type.pointee.size for index in indices]


def _spread(mask: Elements, count: int) -> Elements:
    """A vector behind one pointer has one flag."""
    return mask * (count // len(mask))


def _show(number: float, element: Type, in_hexadecimal: bool, is_signed: bool) -> str:
    if in_hexadecimal or element.is_pointer:
        digits = 1 if element.is_pointer else max(element.bits // 4, 1)
        return f"0x{to_bits(number, element):0{digits}x}"
    return f"{number:f}" if element.is_float else str(number if is_signed else unsigned(int(number), element.bits))
