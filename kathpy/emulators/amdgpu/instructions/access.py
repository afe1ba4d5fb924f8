"""Loads, stores and atomics. An operation takes effect at once; `waves` tracks when code may rely on it."""

import re
from collections.abc import Callable

import numpy as np

from kathpy.emulators.amdgpu.code_object import Instruction, Kernel
from kathpy.emulators.amdgpu.memory import Fault
from kathpy.emulators.amdgpu.pseudocode.numerics import Array
from kathpy.emulators.amdgpu.pseudocode.translate import translate
from kathpy.emulators.amdgpu.waves import Bundle, Reader, Step, read_words, reader, registers, write_words

# What the loader of RDNA 2 or CDNA 2 puts in the scratch descriptor, and what each wave must add to its address.
SCRATCH_DESCRIPTOR = (0x5000, 0x80000000, 0xFFFFFFFF, 0x31E04000)
SCRATCH_WAVE_OFFSET = 0x400

_CACHE_POLICY = ("glc", "slc", "dlc", "sc0", "sc1", "nt", "scope", "th")
_OLD_WIDTHS = {"byte": "b8", "ubyte": "u8", "sbyte": "i8", "short": "b16", "ushort": "u16", "sshort": "i16",
               "dword": "b32", "dwordx2": "b64", "dwordx3": "b96", "dwordx4": "b128"}
_TRANSFER = re.compile(r"(\w+?)_(load|store|read|write)(2|_2addr)?(st64|_stride64)?_([a-z]+\d*)")


class _Place:
    """The bytes that the active lanes of one access reach."""

    def __init__(self, waves: Bundle, space: str, addresses: Array, size: int, active: Array) -> None:
        self.waves, self.size, self.active, self.is_lds = waves, size, active, space == "ds"
        batch, self.addresses = waves.batch, self.select(addresses)
        self.memory = {"ds": batch.lds, "scratch": batch.scratch}.get(space) or batch.memory
        if space == "ds":
            self.addresses = batch.lds.locate(self.select(waves.group), self.addresses, size, size & -size)
        elif space == "scratch":
            threads = waves.serial * waves.shape[1] + np.arange(waves.shape[1])
            self.addresses = batch.scratch.locate(self.select(threads), self.addresses, size, min(size, 4))

    def select(self, value: Array) -> Array:
        """The elements of the active lanes, or their rows."""
        value = value if value.ndim == 3 else self.waves.spread(value)
        return value.reshape(-1, *value.shape[2:]) if self.active is None else value[self.active]

    def deliver(self, rows: Array) -> Array:
        """The opposite of `select`, with zeros in the other lanes."""
        if self.active is None:
            return rows.reshape(*self.waves.shape, -1)
        whole = np.zeros((*self.waves.shape, rows.shape[1]), rows.dtype)
        whole[self.active] = rows
        return whole

    def note(self, access: str, changed: Array = np.True_) -> None:
        if self.is_lds:
            self.waves.batch.races.note(access, self.addresses, self.size, self.select(self.waves.wave), changed)

    def load(self) -> Array:
        if not len(self.addresses):
            return self.deliver(np.empty((0, self.size), np.uint8))
        self.note("read")
        return self.deliver(self.memory.load(self.addresses, self.size))

    def store(self, data: Array) -> None:
        if not len(self.addresses):
            return
        rows = self.select(data)
        changed = self.is_lds and self.memory.load(self.addresses, self.size) != rows
        self.memory.store(self.addresses, rows)
        if self.is_lds:  # lanes that wrote the same place must agree as well
            self.note("wrote", changed)
            if (self.memory.load(self.addresses, self.size) != rows).any():
                raise Fault("missing barrier: threads write different values to one place in LDS")


Locator = Callable[[Bundle], _Place]


def _buffer(kernel: Kernel, operands: list[str], offset: int, size: int) -> Locator:
    """A raw buffer, which drops what is out of its range, or the swizzled one that is scratch on older chips."""
    read_lane_offset, descriptor, read_offset = reader(operands[0]), registers(operands[1]), reader(operands[2])

    def locate(waves: Bundle) -> _Place:
        low, high, length, _ = waves.registers[descriptor.start:descriptor.stop]
        if np.all(high == SCRATCH_DESCRIPTOR[1]):
            if np.any(low != SCRATCH_DESCRIPTOR[0] + SCRATCH_WAVE_OFFSET):
                raise Fault("the scratch descriptor lacks this wave's offset")
            offsets = read_offset(waves) // kernel.wave_size + read_lane_offset(waves) + offset
            return _Place(waves, "scratch", offsets, size, waves.active)
        offsets = read_lane_offset(waves).astype(np.uint64) + offset
        inside = waves.spread(offsets + size <= length)
        addresses = ((high & 0xFFFF).astype(np.uint64) << 32 | low) + read_offset(waves) + offsets
        return _Place(waves, "global", addresses, size, inside if waves.active is None else inside & waves.active)

    return locate


def _locator(kernel: Kernel, space: str, operands: list[str], offset: int, size: int) -> Locator:
    if space == "buffer":
        return _buffer(kernel, operands, offset, size)
    readers: list[Reader] = [reader(operand) for operand in operands if operand != "off"]
    start = np.uint64(offset % 2**64) if space == "global" else np.uint32(offset % 2**32)
    return lambda waves: _Place(waves, space, sum((read(waves) for read in readers), start), size, waves.active)


def _offset(instruction: Instruction) -> int:
    for modifier in (*_CACHE_POLICY, "offen"):
        instruction.modifiers.pop(modifier, None)
    return instruction.number("offset")


def transfer(kernel: Kernel, instruction: Instruction) -> Step:
    """A vector load or store, in any address space."""
    match = _TRANSFER.fullmatch(re.sub("_d16(_hi)?|_tr_b16", "", instruction.name))
    if not match:
        raise Fault("the emulator does not know this access")
    space, verb, is_double, is_strided, width = match.groups()
    width, is_high = _OLD_WIDTHS.get(width, width), "_d16_hi" in instruction.name
    size, is_load, operands = int(width[1:]) // 8, verb in ("load", "read"), list(instruction.operands)
    offsets = [_offset(instruction)]
    if is_double:
        offsets = [instruction.number(name) * size * (64 if is_strided else 1) for name in ("offset0", "offset1")]
    position = 0 if is_load or space == "buffer" else 1  # of the data; a load has one result however many places
    data = [registers(operands.pop(position)) for _ in range(1 if is_load else len(offsets))]
    locators = [_locator(kernel, space, operands, offset, size) for offset in offsets]

    def load(waves: Bundle) -> None:
        rows = np.concatenate([locate(waves).load() for locate in locators], axis=2)
        words = rows.view(f"{'i' if width[0] == 'i' else 'u'}{min(size, 4)}").astype(np.uint32, copy=False)
        if instruction.name.endswith("_tr_b16"):  # every 16 lanes read 4 rows of 16 halves, and each gets a column
            by_column = rows.view(np.uint16).reshape(len(rows), -1, 4, 16).swapaxes(2, 3)
            words = np.ascontiguousarray(by_column).view(np.uint32).reshape(words.shape)
        if "_d16" in instruction.name:
            old = read_words(waves, data[0])
            words = words << 16 | old & 0xFFFF if is_high else words & 0xFFFF | old & 0xFFFF0000
        write_words(waves, data[0], words)

    def store(waves: Bundle) -> None:
        start = 2 if is_high else 0
        for locate, found in zip(locators, data):
            locate(waves).store(read_words(waves, found).view(np.uint8)[:, :, start:start + size])

    return load if is_load else store


def scalar_load(kernel: Kernel, instruction: Instruction) -> Step:
    result = registers(instruction.operands[0])
    (read_base, read_offset), offset = map(reader, instruction.operands[1:]), _offset(instruction)

    def step(waves: Bundle) -> None:
        addresses = np.ravel(read_base(waves) + read_offset(waves) + offset) >> 2 << 2
        words = waves.batch.memory.load(addresses, 4 * len(result)).view(np.uint32)
        for index, register in enumerate(result):
            waves.set_scalar(register, words[:, index:index + 1])

    return step


def returns_value(instruction: Instruction) -> bool:
    """Of an atomic."""
    return len(instruction.operands) == 4 if instruction.name.startswith("global") else "_rtn" in instruction.name


def atomic(kernel: Kernel, instruction: Instruction) -> Step:
    """Lanes that share an address take turns. Those that would change nothing go first, all at once."""
    space, operands = instruction.name.partition("_")[0], list(instruction.operands)
    result = registers(operands.pop(0)) if returns_value(instruction) else range(0)
    if result and space == "global" and not re.search(" glc| sc0|_RETURN", instruction.text):
        raise Fault("an atomic with a result must ask for it")
    data = registers(operands.pop(1))
    is_swap = "cmpswap" in instruction.name
    size = 4 * len(data) // (2 if is_swap else 1)
    locate = _locator(kernel, space, operands, _offset(instruction), size)
    widths = ("MEM", 8 * size), ("DATA", 8 * size), ("COMPARED", 8 * size)
    inputs, _, run = translate(kernel.chip.manuals, instruction.name, widths)

    def step(waves: Bundle) -> None:
        place = locate(waves)
        given = place.select(read_words(waves, data)).view(f"u{size}")
        old, waiting = np.empty((len(given), 1), given.dtype), np.arange(len(given))
        if len(given):
            place.note("updated")
        if (place.addresses % size).any():
            raise Fault(f"its address is not a multiple of {size}")
        while len(waiting):
            old[waiting] = seen = place.memory.load(place.addresses[waiting], size).view(given.dtype)
            values = {"MEM": seen, "DATA": given[waiting, :1], "COMPARED": given[waiting, -1:]}
            new = run(*[values[name] for name in inputs])[0]
            changing = (new != seen)[:, 0]
            waiting, new = waiting[changing], new[changing]
            addresses, firsts = np.unique(place.addresses[waiting], return_index=True)
            place.memory.store(addresses, new[firsts].view(np.uint8))
            waiting = np.delete(waiting, firsts)
        write_words(waves, result, place.deliver(old.view(np.uint32)))

    return step
