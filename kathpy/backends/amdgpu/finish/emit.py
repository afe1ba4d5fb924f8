"""Turn allocated code into lines with real registers: moves, spills, branches, and the changes of `exec`.

A scalar register spills to one lane of a vector register that lies above all others. A vector register
spills to an accumulator while there are any, and then to scratch memory.
"""

from collections.abc import Sequence

from kathpy.backends.amdgpu.isa.generations import Generation
from kathpy.backends.amdgpu.isa.lines import (
    ACCUMULATORS,
    ALL_ONES,
    EXEC,
    VCC,
    VECTOR_ALU,
    VECTOR_MEMORY,
    VECTORS,
    Distance,
    Line,
    Operand,
    Register,
    register_set,
)
from kathpy.backends.machine import layout
from kathpy.backends.machine.code import Constant, Instruction, Move, Slot, Temp
from kathpy.backends.machine.layout import Jump, Label
from kathpy.errors import Location

_USES_EXEC = VECTOR_ALU | VECTOR_MEMORY | {"ds", "label"}
_LARGEST_SCRATCH_OFFSET = 2047
_FARTHEST_BRANCH = 2**17 // 24  # in lines, each at its longest and with the padding that it may get


class Emitter:
    def __init__(self, generation: Generation, first_spare: int, accumulators: int) -> None:
        self.generation = generation
        self.first_spare = first_spare  # the vector register where scalar spills begin
        self.accumulators = accumulators
        self.lines: list[Line] = []
        self.loc: Location | None = None
        self.exec = Register(EXEC, generation.mask_width)
        self.exec_holds: Operand = ALL_ONES  # the operand that it was set from, or None if that has changed since
        # No value lives in the last scalar register, so that a spill can use it anywhere.
        self.scratch_offset = Register(generation.scalar_registers - 1)

    def run(self, code: Sequence[layout.Line], uses_scratch: bool) -> list[Line]:
        if uses_scratch and self.generation.scratch_is_buffer:  # the wave's offset follows the workgroup ids
            self.add(Line("s_add_u32", [Register(0)], [Register(0), Register(self.generation.user_registers + 3)]))
            self.add(Line("s_addc_u32", [Register(1)], [Register(1), 0]))
        for item in code:
            if type(item) is Instruction:
                self.instruction(item)
            elif isinstance(item, Move):
                self.move(item)
            elif isinstance(item, Label):
                self.add(Line("label", target=item.number))
            elif isinstance(item, Jump):
                self.jump(item)
        return _lengthen_branches(self.lines) if len(self.lines) > _FARTHEST_BRANCH else self.lines

    def add(self, line: Line, mask: Operand = ALL_ONES) -> None:
        """`exec` changes only when a line needs it to, so a run of accesses under one mask sets it once."""
        if mask != self.exec_holds and (line.format in _USES_EXEC or line.target):
            self.exec_holds = mask
            self.lines.append(Line(f"s_mov_b{self.generation.wave_size}", [self.exec], [mask], loc=self.loc).finished())
        line.loc = self.loc
        self.lines.append(line.finished())
        if self.exec_holds != ALL_ONES and line.writes & register_set([self.exec_holds]):
            self.exec_holds = None

    def instruction(self, node: Instruction) -> None:
        places: dict[Temp, Operand] = dict(zip((*node.outs, *node.ins), node.places))

        def placed(operand: Operand) -> Operand:
            if type(operand) is not Register or operand.temp is None:
                return operand
            return Register(places[operand.temp] + operand.first, operand.count, None, operand.modifier)

        self.loc, mask = node.loc, node.imm.mask
        for line in node.imm.lines:
            self.add(Line(line.name, [*map(placed, line.outs)], [*map(placed, line.ins)], line.modifiers, line.offset),
                     placed(mask) if mask is not None and line is node.imm.lines[-1] else ALL_ONES)

    def jump(self, jump: Jump) -> None:
        if jump.test:
            self.instruction(jump.test)
        self.add(Line(f"s_cbranch_scc{int(jump.when)}" if jump.test else "s_branch", target=jump.label.number))

    def move(self, move: Move) -> None:
        source, destination, is_vector = move.source, move.destination, move.bank.name == "vector"
        if isinstance(source, Slot) or isinstance(destination, Slot):
            is_load = isinstance(source, Slot)
            slot, register = (source, destination) if is_load else (destination, source)
            assert isinstance(slot, Slot)
            (self.spill_vector if is_vector else self.spill_scalar)(Register(register), slot.offset // 4, is_load)
        else:
            word = source.recipe if isinstance(source, Constant) else Register(source)
            self.add(Line("v_mov_b32" if is_vector else "s_mov_b32", [Register(destination)], [word]))

    def spill_scalar(self, register: Register, slot: int, is_load: bool) -> None:
        holder, lane = divmod(slot, self.generation.wave_size)
        vector = Register(VECTORS + self.first_spare + holder)
        self.add(Line("v_readlane_b32", [register], [vector, lane]) if is_load
                 else Line("v_writelane_b32", [vector], [register, lane]))

    def spill_vector(self, register: Register, slot: int, is_load: bool) -> None:
        if slot < self.accumulators:
            accumulator = Register(ACCUMULATORS + slot)
            self.add(Line("v_accvgpr_read_b32", [register], [accumulator]) if is_load
                     else Line("v_accvgpr_write_b32", [accumulator], [register]))
            return
        generation, base = self.generation, None
        far, near = divmod(4 * (slot - self.accumulators), _LARGEST_SCRATCH_OFFSET + 1)
        if far:  # a buffer's scalar offset counts the bytes of the whole wave
            base, scale = self.scratch_offset, generation.wave_size if generation.scratch_is_buffer else 1
            self.add(Line("s_mov_b32", [base], [far * (_LARGEST_SCRATCH_OFFSET + 1) * scale]))
        if generation.scratch_is_buffer:
            address = [None, Register(0, 4), base or 0]
            self.add(Line("buffer_load_dword", [register], address, offset=near) if is_load
                     else Line("buffer_store_dword", [], [register, *address], offset=near))
        else:
            self.add(Line("scratch_load_b32", [register], [None, base], offset=near) if is_load
                     else Line("scratch_store_b32", [], [None, register, base], offset=near))


def _lengthen_branches(code: list[Line]) -> list[Line]:
    """A branch reaches 128 KiB. One that might have to go farther computes its target in `vcc` instead."""
    positions = {line.target: index for index, line in enumerate(code) if line.name == "label"}
    low, high, whole, labels = Register(VCC), Register(VCC + 1), Register(VCC, 2), max(positions, default=0)
    result = []
    for index, line in enumerate(code):
        if not line.target or abs(positions[line.target] - index) < _FARTHEST_BRANCH:
            result.append(line)
            continue
        anchor, after, labels = labels + 1, labels + 2, labels + 2
        if line.name != "s_branch":
            result.append(Line("s_cbranch_scc1" if line.name.endswith("0") else "s_cbranch_scc0", target=after))
        first, second, distance = (("s_add_u32", "s_addc_u32", Distance(anchor, line.target))
                                   if positions[line.target] > index else
                                   ("s_sub_u32", "s_subb_u32", Distance(line.target, anchor)))
        result += [step.finished() for step in (
            Line("s_getpc_b64", [whole]), Line("label", target=anchor), Line(first, [low], [low, distance]),
            Line(second, [high], [high, 0]), Line("s_setpc_b64", [], [whole], target=line.target),
            Line("label", target=after))]
    return result
