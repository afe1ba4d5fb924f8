"""Instructions that move values between the lanes of a wave, matrix products among them."""

import re
from collections.abc import Callable

import numpy as np

from kathpy.emulators.amdgpu.code_object import Instruction, Kernel
from kathpy.emulators.amdgpu.memory import Fault
from kathpy.emulators.amdgpu.pseudocode.numerics import Array
from kathpy.emulators.amdgpu.waves import (
    Bundle,
    Reader,
    Step,
    Writer,
    constant,
    read_words,
    reader,
    registers,
    write_words,
    writer,
)

# For each DPP control: from a lane and the control's argument, the lane that it reads, or -1.
_CONTROLS: dict[str, Callable[[int, str], int]] = {
    "quad_perm": lambda lane, order: lane & ~3 | int(order[1 + 2 * (lane & 3)]),
    "row_shl": lambda lane, n: lane + int(n) if lane % 16 + int(n) < 16 else -1,
    "row_shr": lambda lane, n: lane - int(n) if lane % 16 >= int(n) else -1,
    "row_ror": lambda lane, n: lane & ~15 | (lane - int(n)) % 16,
    "row_mirror": lambda lane, _: lane ^ 15,
    "row_half_mirror": lambda lane, _: lane ^ 7,
    "row_xmask": lambda lane, n: lane ^ int(n),
    "row_bcast": lambda lane, n: (lane & ~15) - 1 if n == "15" else 31 if lane > 31 else -1,
}


def _from_lanes(waves: Bundle, value: Array, sources: Array) -> Array:
    return np.take_along_axis(waves.spread(value), waves.spread(sources), axis=1)


def _from_active_lanes(waves: Bundle, value: Array, sources: Array) -> Array:
    """A lane that is off gives 0."""
    return _from_lanes(waves, value if waves.active is None else np.where(waves.active, value, np.uint32(0)), sources)


def data_parallel(kernel: Kernel, instruction: Instruction, read: Reader, read_old: Reader,
                  write: Writer) -> tuple[Reader, Writer]:
    """The reader of the first source and the writer of the result, under DPP modifiers."""
    control = next((name for name in _CONTROLS if name in instruction.modifiers), None)
    if control is None:
        raise Fault("the emulator does not know this DPP control")
    argument, lanes = instruction.modifiers.pop(control), np.arange(kernel.wave_size)
    sources = np.array([_CONTROLS[control](lane, argument) for lane in range(kernel.wave_size)])
    enabled = instruction.number("row_mask") >> lanes // 16 & instruction.number("bank_mask") >> lanes // 4 % 4 & 1 != 0
    reads_zero = bool(instruction.number("bound_ctrl"))

    def valid(waves: Bundle) -> Array:
        return sources >= 0 if waves.active is None else (sources >= 0) & waves.active[:, sources]

    def write_enabled(waves: Bundle, value: Array) -> None:
        write(waves, np.where(enabled if reads_zero else enabled & valid(waves), value, read_old(waves)))

    return lambda waves: np.where(valid(waves), waves.spread(read(waves))[:, sources], np.uint32(0)), write_enabled


def read_lane(kernel: Kernel, instruction: Instruction) -> Step:
    result, source, *lane = instruction.operands
    write, read = writer(result), reader(source)

    def first_active(waves: Bundle) -> Array:
        return 0 if waves.active is None else waves.active.argmax(1)[:, None]

    choose = reader(lane[0]) if lane else first_active
    return lambda waves: write(waves, np.take_along_axis(
        waves.spread(read(waves)), waves.per_wave(choose(waves) % kernel.wave_size).astype(np.intp), axis=1))


def write_lane(kernel: Kernel, instruction: Instruction) -> Step:
    """It ignores `exec`."""
    register, lanes = registers(instruction.operands[0]).start, np.arange(kernel.wave_size)[None]
    read, read_lane = map(reader, instruction.operands[1:])

    def step(waves: Bundle) -> None:
        chosen = lanes == read_lane(waves) % kernel.wave_size
        waves.registers[register] = np.where(chosen, read(waves), waves.registers[register])

    return step


def permute_rows(kernel: Kernel, instruction: Instruction) -> Step:
    """`v_permlane16` reads within a row of 16 lanes, and `v_permlanex16` from the other row."""
    write, (read, read_low, read_high) = writer(instruction.operands[0]), map(reader, instruction.operands[1:])
    lanes = np.arange(kernel.wave_size, dtype=np.uint64)
    rows = lanes // 16 * 16 ^ 16 * ("x16" in instruction.name)
    fetch = _from_lanes if instruction.numbers("op_sel")[0] else _from_active_lanes

    def step(waves: Bundle) -> None:
        choices = read_high(waves).astype(np.uint64) << 32 | read_low(waves)
        write(waves, fetch(waves, read(waves), (rows | choices >> lanes % 16 * 4 & 15).astype(np.intp)))

    return step


def swap_rows(kernel: Kernel, instruction: Instruction) -> Step:
    """The odd rows of 16 or 32 lanes in the first register change places with the even rows in the second."""
    (first, second), length = instruction.operands, int(instruction.name[len("v_permlane"):][:2])
    lanes = np.arange(kernel.wave_size)

    def step(waves: Bundle) -> None:
        x, y = waves.spread(reader(first)(waves)), waves.spread(reader(second)(waves))
        writer(first)(waves, np.where(lanes & length, y[:, lanes ^ length], x))
        writer(second)(waves, np.where(lanes & length, y, x[:, lanes ^ length]))

    return step


def permute_backward(kernel: Kernel, instruction: Instruction) -> Step:
    write, (read_address, read) = writer(instruction.operands[0]), map(reader, instruction.operands[1:])
    offset = instruction.number("offset")
    return lambda waves: write(waves, _from_active_lanes(
        waves, read(waves), ((read_address(waves) + offset) // 4 % kernel.wave_size).astype(np.intp)))


def swizzle(kernel: Kernel, instruction: Instruction) -> Step:
    write, read = writer(instruction.operands[0]), reader(instruction.operands[1])
    mode, *arguments = re.findall(r"\w+", instruction.modifiers.pop("offset"))[1:]
    lanes = np.arange(kernel.wave_size)
    if mode in ("SWAP", "REVERSE"):
        sources = lanes ^ int(arguments[0]) - (mode == "REVERSE")
    elif mode == "BITMASK_PERM":  # each bit of the lane is cleared, set, preserved or inverted
        kept, raised, inverted = (int("".join(str(int(letter in letters)) for letter in arguments[0]), 2)
                                  for letters in ("pi", "1", "i"))
        sources = (lanes & (kept | 32) | raised) ^ inverted
    else:
        raise Fault("the emulator does not know this swizzle")
    return lambda waves: write(waves, _from_active_lanes(waves, read(waves), sources))


def _elements(words: Array, name: str, is_signed: bool) -> Array:
    if name == "bf16":
        return (words.view(np.uint16).astype(np.uint32) << 16).view(np.float32).astype(np.float64)
    dtype = {"f16": "f2", "f32": "f4", "i32": "i4", "i8": "i1", "iu8": "i1" if is_signed else "u1"}[name]
    return words.view(dtype).astype(np.float64)


def matrix_product(kernel: Kernel, instruction: Instruction) -> Step:
    """WMMA and MFMA. The manuals' pseudo-code leaves out which lane holds what.

    Lane l holds a run of row l % n of A, or of that column of B, and the next n lanes hold the next
    run. It holds part of column l % n of the result: on RDNA 3 every other row, and later runs of rows.
    """
    match = re.fullmatch(r"v_(wmma|mfma)_([fi]32)_(\d+)x\3x(\d+)_?(b?f16|f32|iu?8)", instruction.name)
    if not match:
        raise Fault("the emulator does not know this matrix instruction")
    result_type, size, depth, operand_type = match[2], int(match[3]), int(match[4]), match[5]
    signed = instruction.numbers("neg_lo")
    result, a, b, addend = map(registers, instruction.operands)
    parts = kernel.wave_size // size
    run = 4 if match[1] == "mfma" else 1 if kernel.chip.generation == "rdna3" else 8

    def matrix(waves: Bundle, operand: range, is_signed: int) -> Array:
        """(waves, size, depth)"""
        words = read_words(waves, operand)
        values = _elements(words, operand_type, bool(is_signed)).reshape(len(words), parts, size, -1)
        if values.shape[-1] < depth:
            return values.transpose(0, 2, 1, 3).reshape(len(words), size, depth)
        if (words[:, :size] != words[:, size:]).any():
            raise Fault("lanes 16 to 31 of an operand do not repeat lanes 0 to 15")
        return values[:, 0]

    def step(waves: Bundle) -> None:
        if waves.active is not None:
            raise Fault("a matrix instruction needs every lane on")
        product = matrix(waves, a, signed[0]) @ matrix(waves, b, signed[1]).transpose(0, 2, 1)
        by_lane = product.reshape(len(product), -1, parts, run, size).transpose(0, 2, 4, 1, 3).reshape(*waves.shape, -1)
        old = read_words(waves, addend) if addend else constant(instruction.operands[3])
        total = by_lane + _elements(old, result_type, True)
        write_words(waves, result, total.astype(np.float32).view(np.uint32) if result_type == "f32"
                    else total.astype(np.int64).astype(np.uint32))

    return step
