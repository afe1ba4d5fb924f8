"""Lines of machine code as bytes. Each format is one method, which reads like its figure in the manuals."""

import struct
from collections.abc import Sequence

from kathpy.backends.amdgpu.isa.generations import Generation
from kathpy.backends.amdgpu.isa.lines import (
    ABSOLUTE,
    INLINE,
    NEGATED,
    NEGATIVE_ZERO,
    NULL,
    Distance,
    Line,
    Operand,
    Register,
)

_LITERAL, _DATA_PARALLEL = 255, 250
_DPP_CONTROLS = {"row_ror": 0x120, "row_mirror": 0x140, "row_half_mirror": 0x141, "row_xmask": 0x160}

# The bits that modifiers set, counted through the whole instruction, by major version.
_CACHE_BITS = {
    9: {"glc": 1 << 16, "sc0": 1 << 16, "sc1": 1 << 25},
    10: {"glc": 1 << 16, "dlc": 1 << 12},
    11: {"glc": 1 << 14, "dlc": 1 << 13},
    12: {"scope:SCOPE_DEV": 2 << 50, "scope:SCOPE_SYS": 3 << 50, "th:TH_ATOMIC_RETURN": 1 << 52},
}
_BUFFER_BITS = {"sc0": 1 << 14, "sc1": 1 << 15}

# The fields of `s_waitcnt`: the position of each bit of each counter.
_COUNTER_BITS = {
    9: {"vmcnt": (0, 1, 2, 3, 14, 15), "expcnt": (4, 5, 6), "lgkmcnt": (8, 9, 10, 11)},
    10: {"vmcnt": (0, 1, 2, 3, 14, 15), "expcnt": (4, 5, 6), "lgkmcnt": (8, 9, 10, 11, 12, 13)},
    11: {"vmcnt": (10, 11, 12, 13, 14, 15), "expcnt": (0, 1, 2), "lgkmcnt": (4, 5, 6, 7, 8, 9)},
}


def encode(code: Sequence[Line], generation: Generation) -> bytes:
    """Twice over the lines that name a label: no size depends on where one is."""
    encoder = _Encoder(generation)
    pieces, addresses, address = [], [], 0
    for line in code:
        if line.name == "label":
            encoder.labels[line.target] = address
        pieces.append(b"" if line.name == "label" else encoder.line(line, address))
        addresses.append(address)
        address += len(pieces[-1])
    for index, line in enumerate(code):
        if pieces[index] and (line.target or (line.ins and type(line.ins[-1]) is Distance)):
            pieces[index] = encoder.line(line, addresses[index])
    return b"".join(pieces)


def _vector(operand: Operand) -> int:
    """A field that can only name a vector register."""
    return 0 if operand is None else int(operand.first & 255)


def _flags(line: Line, modifier: str, default: int = 0) -> int:
    """The bits of a modifier such as `op_sel:[1,0,0]`."""
    for text in line.modifiers:
        if text.startswith(modifier + ":"):
            digits = text[len(modifier) + 2:-1:2]
            return int(digits[::-1], 2) | default >> len(digits) << len(digits)
    return default


class _Encoder:
    """The method `format_<name>` gives an instruction as one little-endian number, and its count of words."""

    def __init__(self, generation: Generation) -> None:
        self.generation = generation
        self.major = generation.major
        self.null = 124 if self.major >= 11 else 125
        self.labels: dict[int, int] = {}
        self.address = 0
        self.literal: int | None = None

    def line(self, line: Line, address: int) -> bytes:
        self.address, self.literal = address, None
        bits, words = getattr(self, "format_" + line.format)(line, self.generation.opcodes[line.name][0])
        data: bytes = bits.to_bytes(4 * words, "little")
        return data if self.literal is None else data + struct.pack("<I", self.literal)

    def source(self, operand: Operand) -> int:
        if type(operand) is Register:
            return self.null if operand.first == NULL else int(operand.first & 255 | (operand.first > 255) << 8)
        if type(operand) is Distance:
            self.literal = (self.labels.get(operand.end, 0) - self.labels.get(operand.start, 0)) % 2**32
        elif operand in INLINE:
            return INLINE[operand]
        else:
            assert self.literal in (None, operand), "an instruction has room for one literal"
            self.literal = operand
        return _LITERAL

    def sources(self, operands: Sequence[Operand], bits: int) -> int:
        return sum(self.source(operand) << bits * index for index, operand in enumerate(operands))

    def format_sop1(self, line: Line, opcode: int) -> tuple[int, int]:
        return 0x17D << 23 | self.sources(line.outs, 8) << 16 | opcode << 8 | self.sources(line.ins, 8), 1

    def format_sop2(self, line: Line, opcode: int) -> tuple[int, int]:
        return 2 << 30 | opcode << 23 | self.source(line.outs[0]) << 16 | self.sources(line.ins, 8), 1

    def format_sopc(self, line: Line, opcode: int) -> tuple[int, int]:
        return 0x17E << 23 | opcode << 16 | self.sources(line.ins, 8), 1

    def format_sopk(self, line: Line, opcode: int) -> tuple[int, int]:
        return 0xB << 28 | opcode << 23 | self.source(line.ins[0]) << 16 | line.ins[1], 1

    def format_sopp(self, line: Line, opcode: int) -> tuple[int, int]:
        number = line.ins[0] if line.ins else 0
        if line.target:
            number = (self.labels.get(line.target, self.address) - self.address - 4) // 4
            assert -2**15 <= number < 2**15, "the branch is too long"
        elif line.name == "s_waitcnt":
            counts = dict(text[:-1].split("(") for text in line.modifiers)
            number = sum((int(counts.get(counter, -1)) >> index & 1) << position
                         for counter, positions in _COUNTER_BITS[self.major].items()
                         for index, position in enumerate(positions))
        return 0x17F << 23 | opcode << 16 | number & 0xFFFF, 1

    def format_smem(self, line: Line, opcode: int) -> tuple[int, int]:
        bits = line.ins[1] << 32 | line.outs[0].first << 6 | line.ins[0].first // 2
        if self.major == 9:
            return 0x30 << 26 | opcode << 18 | 1 << 17 | bits, 2
        return self.null << 57 | 0x3D << 26 | opcode << (13 if self.major == 12 else 18) | bits, 2

    def first_source(self, line: Line) -> tuple[int, int]:
        """Of a short vector instruction, with the word that DPP adds."""
        if not line.is_data_parallel:
            return self.sources(line.ins[:1], 9), 1
        name, _, argument = line.modifiers[0].partition(":")
        if name == "quad_perm":
            control = sum(int(lane) << 2 * index for index, lane in enumerate(argument[1::2]))
        else:
            control = _DPP_CONTROLS[name] + int(argument or 0)
        return (0xFF << 24 | 1 << 19 | control << 8 | _vector(line.ins[0])) << 32 | _DATA_PARALLEL, 2

    def format_vop1(self, line: Line, opcode: int) -> tuple[int, int]:
        if not line.is_short:
            return self.format_vop3(line, opcode + (0x140 if self.major == 9 else 0x180))
        source, words = self.first_source(line)
        return 0x3F << 25 | (self.sources(line.outs, 9) & 255) << 17 | opcode << 9 | source, words

    def format_vop2(self, line: Line, opcode: int) -> tuple[int, int]:
        if not line.is_short:
            return self.format_vop3(line, opcode + 0x100)
        source, words = self.first_source(line)
        return opcode << 25 | _vector(line.outs[0]) << 17 | _vector(line.ins[1]) << 9 | source, words

    def long_operands(self, operands: Sequence[Operand], outs: Sequence[Register]) -> int:
        """What `vop3` and `vop3p` have in the same places. A second result takes the place of `abs`."""
        bits = self.sources(operands, 9) << 32 | self.source(outs[0]) & 255 | self.sources(outs[1:], 7) << 8
        for index, operand in enumerate(operands):
            if type(operand) is Register:
                bits |= bool(operand.modifier & NEGATED) << 61 + index | bool(operand.modifier & ABSOLUTE) << 8 + index
        return bits

    def format_vop3(self, line: Line, opcode: int) -> tuple[int, int]:
        return (0x34 if self.major == 9 else 0x35) << 26 | opcode << 16 | self.long_operands(line.ins, line.outs), 2

    def format_vop3p(self, line: Line, opcode: int) -> tuple[int, int]:
        high_from = _flags(line, "op_sel_hi", 0 if "_mix" in line.name else 7)
        negated = _flags(line, "neg_lo") | sum(1 << index for index, x in enumerate(line.ins) if x == NEGATIVE_ZERO)
        operands = [0 if operand == NEGATIVE_ZERO else operand for operand in line.ins]
        return (negated << 61 | (high_from & 3) << 59 | (0x1A7 if self.major == 9 else 0x198) << 23 | opcode << 16
                | high_from >> 2 << 14 | _flags(line, "op_sel") << 11 | _flags(line, "neg_hi") << 8
                | self.long_operands(operands, line.outs)), 2

    def format_mfma(self, line: Line, opcode: int) -> tuple[int, int]:
        return 0x1A7 << 23 | opcode << 16 | self.long_operands(line.ins, line.outs), 2

    def format_ds(self, line: Line, opcode: int) -> tuple[int, int]:
        registers = sum(_vector(operand) << 8 * index for index, operand in enumerate(line.ins))
        registers |= _vector(line.outs[0]) << 24 if line.outs else 0
        return registers << 32 | 0x36 << 26 | opcode << (17 if self.major == 9 else 18) | line.offset, 2

    def format_global(self, line: Line, opcode: int, segment: int = 2) -> tuple[int, int]:
        address, *stored, base = line.ins or (None, None)
        data, result = _vector(stored[0]) if stored else 0, _vector(line.outs[0]) if line.outs else 0
        scalar = self.source(base) if base else 0x7F if self.major == 9 else self.null
        offset = line.offset % 2**self.generation.offset_bits
        flags = sum(_CACHE_BITS[self.major][modifier] for modifier in line.modifiers)
        if self.major == 12:
            return (offset << 72 | _vector(address) << 64 | data << 55 | result << 32 | 0xEC + segment << 24
                    | opcode << 14 | scalar | flags), 3
        return (result << 56 | scalar << 48 | data << 40 | _vector(address) << 32 | 0x37 << 26 | opcode << 18
                | segment << (16 if self.major == 11 else 14) | offset | flags), 2

    def format_scratch(self, line: Line, opcode: int) -> tuple[int, int]:
        return self.format_global(line, opcode, segment=1)

    def format_buffer(self, line: Line, opcode: int) -> tuple[int, int]:
        bits = 0x38 << 26 | opcode << 18 | line.offset | sum(_BUFFER_BITS[modifier] for modifier in line.modifiers)
        if line.ins:
            data, (descriptor, offset) = (line.outs or line.ins)[0], line.ins[-2:]
            bits |= self.source(offset) << 56 | descriptor.first // 4 << 48 | _vector(data) << 40
        return bits, 2
