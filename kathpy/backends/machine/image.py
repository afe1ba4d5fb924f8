"""A unit as bytes that a loader maps: the work of an assembler and a linker, for code that needs no relocation.

    | functions | stubs | constants | strings | slots | unwind tables |

An instruction that names a label starts at its shortest. The code is laid out, those that do not reach grow, and it
is laid out again until none does. An instruction that names a symbol has one size, and is encoded last.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple

from kathpy.backends.machine.records import Align, Label, Operation, Record, Register, Symbol, Unit, Unwind
from kathpy.errors import Location

# The tables by which debuggers, profilers and exceptions walk the stack, for code that no assembler has seen.
#
# The formats are those of DWARF 5 (section 6.4) with the `.eh_frame` changes of the Linux Standard Base, and of
# Microsoft's "x64 exception handling".


class Frame(NamedTuple):
    """A function's extent, and each change to its frame with the offset from which it holds."""

    start: int
    end: int
    changes: list[tuple[int, Unwind]]


class Common:
    """What all frames of an instruction set share."""

    code_alignment: int
    data_alignment: int
    return_register: int
    initial_frame: Sequence[Unwind]


def _numbers(change: Unwind) -> list[int]:
    return [operand.number if isinstance(operand, Register) else operand for operand in change.operands]


# DWARF

_OPCODES = {"cfi_offset": 0x05, "cfi_restore": 0x06, "cfi_remember_state": 0x0A, "cfi_restore_state": 0x0B,
            "cfi_def_cfa": 0x0C, "cfi_def_cfa_register": 0x0D, "cfi_def_cfa_offset": 0x0E}
_ADVANCE_4_BYTES, _ADVANCE, _PC_RELATIVE_4_BYTES = 0x04, 0x40, 0x1B


def _leb128(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _leb128(number >> 7)


def _instruction(common: Common, change: Unwind) -> bytes:
    numbers = _numbers(change)
    if change.name == "cfi_offset":
        numbers[1] //= common.data_alignment
    return bytes([_OPCODES[change.name]]) + b"".join(map(_leb128, numbers))


def _entry(contents: bytes) -> bytes:
    contents += bytes(-(len(contents) + 4) % 8)
    return struct.pack("<I", len(contents)) + contents


def eh_frame(common: Common, frames: Sequence[Frame], at: int) -> bytes:
    """The section, for the offset `at`."""
    facts = [common.code_alignment, common.data_alignment & 127, common.return_register, 1, _PC_RELATIVE_4_BYTES]
    table = bytearray(_entry(b"\0\0\0\0\1zR\0" + bytes(facts)
                             + b"".join(_instruction(common, change) for change in common.initial_frame)))
    for frame in frames:
        contents = struct.pack("<IiIB", len(table) + 4, frame.start - (at + len(table) + 8), frame.end - frame.start, 0)
        reached = frame.start
        for offset, change in frame.changes:
            if steps := (offset - reached) // common.code_alignment:
                contents += bytes([_ADVANCE | steps]) if steps < 64 else struct.pack("<BI", _ADVANCE_4_BYTES, steps)
            contents += _instruction(common, change)
            reached = offset
        table += _entry(contents)
    return bytes(table + bytes(4))


# Windows

_PUSH, _ALLOCATE_LARGE, _ALLOCATE_SMALL, _SET_FRAME, _SAVE, _SAVE_VECTOR = 0, 1, 2, 3, 4, 8


def _unwind_info(frame: Frame) -> bytes:
    """The prologue's steps, last first. Each is its end, its code and a nibble, and perhaps a scaled size."""
    steps, frame_register, prologue_size = b"", 0, 0
    for offset, change in frame.changes:
        end, (first, second, *_) = offset - frame.start, [*_numbers(change), 0, 0]
        if change.name == "seh_endprologue":
            prologue_size = end
        elif change.name == "seh_pushreg":
            steps = bytes([end, _PUSH | first << 4]) + steps
        elif change.name == "seh_setframe":
            steps, frame_register = bytes([end, _SET_FRAME]) + steps, first | second // 16 << 4
        elif change.name == "seh_stackalloc" and first <= 128:
            steps = bytes([end, _ALLOCATE_SMALL | first // 8 - 1 << 4]) + steps
        elif change.name == "seh_stackalloc":
            steps = struct.pack("<BBH", end, _ALLOCATE_LARGE, first // 8) + steps
        else:
            code, scale = {"seh_savereg": (_SAVE, 8), "seh_savexmm": (_SAVE_VECTOR, 16)}[change.name]
            steps = struct.pack("<BBH", end, code | first << 4, second // scale) + steps
    return bytes([1, prologue_size, len(steps) // 2, frame_register]) + steps + bytes(len(steps) % 4)


def windows_tables(frames: Sequence[Frame], at: int) -> bytes:
    """A RUNTIME_FUNCTION for each frame, and then what they point to, for the offset `at`."""
    functions = infos = b""
    for frame in frames:
        functions += struct.pack("<III", frame.start, frame.end, at + 12 * len(frames) + len(infos))
        infos += _unwind_info(frame)
    return functions + infos


class Image(NamedTuple):
    """Offsets count from a base that is aligned to a page. Every field is a literal, which `marshal` can save."""

    code: bytes  # read-only once the slots are filled
    variables: list[tuple[str, int, bytes, int]]  # name, size, first bytes and alignment, for the loader to allocate
    symbols: dict[str, int]  # the offset of every function
    functions: list[tuple[str, int, int]]  # name, offset and size
    slots: dict[str, int]  # for each variable and external symbol in use, the 8 bytes that take its address
    lines: list[tuple[int, str, int]]  # offset, file and line; each holds until the next, or its function's end
    eh_frame: tuple[int, int]  # the offset and size of DWARF's unwind tables, on all systems but Windows
    function_table: tuple[int, int]  # the offset and count of Windows' RUNTIME_FUNCTIONs


class Relative(NamedTuple):
    """An instruction whose bytes depend on where it and its target are.

    `encode(here, there, size)` gives `size` bytes, or more if so few do not reach.
    """

    target: Label | Symbol
    size: int
    encode: Callable[[int, int, int], bytes]


class Encoder(Common):
    """A target's machine code, and the facts that open its DWARF unwind tables."""

    def encode(self, operation: Operation) -> bytes | Relative:
        raise NotImplementedError

    def padding(self, count: int) -> bytes:
        """Instructions that do nothing."""
        raise NotImplementedError

    def stub(self, slot: Symbol) -> list[Operation]:
        """A jump to the address in a slot, for a call of an external function to land on."""
        raise NotImplementedError


@cache
def _remembering(new_encoder: Callable[[], Encoder]) -> Callable[[Operation], bytes | Relative]:
    """Kernels have many instructions in common."""
    return lru_cache(1 << 13)(new_encoder().encode)


class _Text:
    """Instructions as pieces of bytes. What has no bytes stands at the index of the piece after it."""

    def __init__(self, new_encoder: Callable[[], Encoder]) -> None:
        self.encoder = new_encoder()
        self.remembered = _remembering(new_encoder)
        self.pieces: list[bytes] = []
        self.labels: dict[Label | Symbol, int] = {}
        self.notes: list[tuple[int, Unwind | Location]] = []
        self.flexible: list[tuple[int, Relative | Align | Label]] = []  # jumps, padding and labels
        self.paddings = 0
        self.paddings_before: dict[Label | Symbol, int] = {}
        self.references: list[tuple[int, Relative]] = []  # to symbols

    def add(self, records: Iterable[Record]) -> None:
        pieces, encode, remembered = self.pieces, self.encoder.encode, self.remembered
        for record in records:
            if type(record) is Operation:
                is_jump = record.operands and type(record.operands[-1]) is Label
                piece = encode(record) if is_jump else remembered(record)
                if not isinstance(piece, bytes):
                    (self.flexible if isinstance(piece.target, Label) else self.references).append((len(pieces), piece))
                    piece = bytes(piece.size)
                pieces.append(piece)
            elif isinstance(record, Label):
                self.labels[record], self.paddings_before[record] = len(pieces), self.paddings
                self.flexible.append((len(pieces), record))
            elif isinstance(record, Align):
                self.flexible.append((len(pieces), record))
                self.paddings += 1
                pieces.append(b"")
            elif not isinstance(record, Operation):
                self.notes.append((len(pieces), record))

    def offsets(self) -> list[int]:
        return [0, *accumulate(map(len, self.pieces))]

    def relax(self) -> list[int]:
        """Settle the jumps and the padding. Returns the offset of each piece, and of the end."""
        self._sweep([entry for entry in self.flexible if isinstance(entry[1], Align)])
        while self._sweep(self.flexible):
            pass
        return self.offsets()

    def _sweep(self, entries: Iterable[tuple[int, Relative | Align | Label]]) -> bool:
        """Encode each in order, and say whether any changed its size. A label ahead is taken to move as far as the
        jump has, unless padding between them may absorb that. So no jump grows on a guess."""
        pieces, offsets, shift, paddings, has_changed = self.pieces, self.offsets(), 0, 0, False
        passed: dict[Label | Symbol, int] = {}
        for index, entry in entries:
            here = offsets[index] + shift
            if isinstance(entry, Label):
                passed[entry] = here
                continue
            size = len(pieces[index])
            if isinstance(entry, Align):
                pieces[index], paddings = self.encoder.padding(-here % entry.bytes), paddings + 1
            elif entry.target in passed:
                pieces[index] = entry.encode(here, passed[entry.target], size)
            else:
                moves_too = shift < 0 or self.paddings_before[entry.target] == paddings
                there = offsets[self.labels[entry.target]] + shift * moves_too
                pieces[index] = entry.encode(here, max(here, there), size)
            shift += len(pieces[index]) - size
            has_changed |= len(pieces[index]) != size
        return has_changed


def _add_stubs(text: _Text, unit: Unit) -> dict[str, Symbol]:
    """Give each external function that is called a place in the text. Returns all the slots."""
    slots = dict(unit.slots)
    for _, reference in list(text.references):
        callee = reference.target
        if isinstance(callee, Symbol) and unit.is_external(callee) and callee not in text.labels:
            text.labels[callee] = len(text.pieces)
            text.add(text.encoder.stub(slots.setdefault(callee.name, Symbol(callee.name, is_slot=True))))
    return slots


def link(unit: Unit, new_encoder: Callable[[], Encoder]) -> Image:
    """`unit` must be closed."""
    text, ends = _Text(new_encoder), {}
    for function, records in unit.functions:
        text.add([Align(16)])
        text.labels[Symbol(function.name)], first_note = len(text.pieces), len(text.notes)
        text.add(records)
        ends[function.name] = len(text.pieces), text.notes[first_note:]
    slots, offsets = _add_stubs(text, unit), text.relax()
    places = {named: offsets[index] for named, index in text.labels.items()}
    frames = {name: Frame(places[Symbol(name)], offsets[end],
                                 [(offsets[index], note) for index, note in notes if isinstance(note, Unwind)])
              for name, (end, notes) in ends.items()}

    code = bytearray(offsets[-1])

    def append(data: bytes, alignment: int) -> int:
        code.extend(bytes(-len(code) % alignment) + data)
        return len(code) - len(data)

    places |= {symbol: append(data, len(data)) for data, symbol in unit.longest_constants_first()}
    places |= {symbol: append(data + b"\0", 1) for data, symbol in unit.strings.items()}
    places |= {slot: append(bytes(8), 8) for slot in slots.values()}
    for index, reference in text.references:
        text.pieces[index] = reference.encode(offsets[index], places[reference.target], reference.size)
        assert len(text.pieces[index]) == reference.size, f"{reference.target} is out of reach"
    code[:offsets[-1]] = b"".join(text.pieces)

    is_coff, at, listed = unit.target.system.object_format == "coff", append(b"", 8), list(frames.values())
    code += windows_tables(listed, at) if is_coff else eh_frame(text.encoder, listed, at)
    return Image(
        code=bytes(code),
        variables=[(each.name, each.size, each.data, each.alignment) for each in unit.module.variables],
        symbols={name: frame.start for name, frame in frames.items()},
        functions=[(name, frame.start, frame.end - frame.start) for name, frame in frames.items()],
        slots={name: places[slot] for name, slot in slots.items()},
        lines=[(offsets[index], note.file, note.line) for index, note in text.notes if isinstance(note, Location)],
        eh_frame=(0, 0) if is_coff else (at, len(code) - at),
        function_table=(at, len(frames)) if is_coff else (0, 0))
