"""Launch a kernel: set waves up as the hardware does, and take turns between them until all have ended."""

from __future__ import annotations

import math
import re
import struct
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from kathpy.emulators.amdgpu.code_object import Kernel
from kathpy.emulators.amdgpu.instructions.access import SCRATCH_DESCRIPTOR, SCRATCH_WAVE_OFFSET
from kathpy.emulators.amdgpu.instructions.decode import BARRIER, END, Branch, decode
from kathpy.emulators.amdgpu.memory import Fault, Memory
from kathpy.emulators.amdgpu.waves import EXEC, TRAP_REGISTERS, VECTORS, Batch, Bundle

Grid = tuple[int, int, int]

_ARGUMENTS_ADDRESS, _PRINTF_ADDRESS = 0xFFFF_0000_0000, 0xFFFE_0000_0000  # above any address of a process
_THREADS_IN_A_BATCH = 8192
_BRANCHES_IN_A_TURN = 8  # so that a wave that spins on a lock lets its holder run
_TURNS_IN_A_ROUND = 512  # of one batch; after that it may be waiting for a later one


def _to_streams(is_error: bool, line: str) -> None:
    print(line, end="", file=sys.stderr if is_error else sys.stdout, flush=True)


def launch(kernel: Kernel, grid: Grid, threads: int, arguments: bytes, memory: Memory, dynamic_lds: int = 0,
           output: Callable[[bool, str], object] = _to_streams) -> Counter[str]:
    """`grid` counts workgroups. `arguments` are the explicit ones, laid out as the metadata says.

    When the kernel ends, however it does, `output` gets each line that it printed, and whether it was an error.
    Returns how many times waves ran each mnemonic.
    """
    if threads > kernel.metadata[".max_flat_workgroup_size"]:
        raise Fault(f"{kernel.name} takes at most {kernel.metadata['.max_flat_workgroup_size']} threads")
    segment = bytearray(arguments.ljust(-kernel.argument_bytes % 16 + kernel.argument_bytes, b"\xff"))
    hidden = {"hidden_printf_buffer": _PRINTF_ADDRESS,
              **{f"hidden_block_count_{axis}": count for axis, count in zip("xyz", grid)}}
    for argument in kernel.metadata.get(".args", ()):
        if argument[".value_kind"] in hidden:
            struct.pack_into("<Q" if argument[".size"] == 8 else "<I", segment, argument[".offset"],
                             hidden[argument[".value_kind"]])
    formats = kernel.image.metadata.get("amdhsa.printf", ())
    printed = _printf_buffer(bool(formats))
    memory = Memory([*memory.buffers, (_ARGUMENTS_ADDRESS, bytes(segment)), (_PRINTF_ADDRESS, printed)], memory.find)
    try:
        return _run_grid(kernel, grid, threads, memory, dynamic_lds)
    finally:
        for is_error, line in _printed_lines(printed, formats):
            output(is_error, line)


def _run_grid(kernel: Kernel, grid: Grid, threads: int, memory: Memory, dynamic_lds: int) -> Counter[str]:
    """Batches start one after another, and each round of those that are running admits one more."""
    executed: Counter[str] = Counter()
    waves, total, together = -(-threads // kernel.wave_size), math.prod(grid), max(1, _THREADS_IN_A_BATCH // threads)

    def turns_of_batch(first: int) -> Iterator[Bundle]:
        groups = min(together, total - first)
        batch = Batch(kernel, memory, groups, waves, kernel.lds_bytes + dynamic_lds)
        bundle = Bundle(kernel, batch, groups, waves)
        _set_up(kernel, bundle, grid, threads, first)
        yield from _run_batch(kernel, bundle, groups)
        for address, count in batch.executed.items():
            executed[kernel.image.instructions[address][0].partition(" ")[0]] += count

    batches = map(turns_of_batch, range(0, total, together))
    running: list[Iterator[Bundle]] = []
    with np.errstate(all="ignore"):
        while running := [*running, *islice(batches, 1)]:
            running = [turns for turns in running if next(islice(turns, _TURNS_IN_A_ROUND, None), None)]
    return executed


def _set_up(kernel: Kernel, bundle: Bundle, grid: Grid, threads: int, first_group: int) -> None:
    """The registers that a wave starts with."""
    user = [*SCRATCH_DESCRIPTOR * kernel.has_scratch_buffer, _ARGUMENTS_ADDRESS % 2**32, _ARGUMENTS_ADDRESS >> 32]
    bundle.registers[:len(user)] = map(np.uint32, user)
    ids = [axis.astype(np.uint32) for axis in np.unravel_index(bundle.group + first_group, grid, order="F")]
    if kernel.chip.generation == "rdna4":
        bundle.registers[TRAP_REGISTERS + 9] = ids[0]
        if 1 in kernel.id_axes or 2 in kernel.id_axes:
            bundle.registers[TRAP_REGISTERS + 7] = ids[1] | ids[2] * (2 in kernel.id_axes) << 16
    else:
        system: list[object] = [ids[axis] for axis in kernel.id_axes]
        system += [np.uint32(SCRATCH_WAVE_OFFSET)] * (kernel.has_scratch and kernel.has_scratch_buffer)
        bundle.registers[kernel.user_registers:kernel.user_registers + len(system)] = system
    thread_ids = (bundle.wave.astype(np.uint32) - 1) * kernel.wave_size + np.arange(kernel.wave_size, dtype=np.uint32)
    bundle.registers[VECTORS] = thread_ids
    words = np.packbits(thread_ids < threads, axis=1, bitorder="little").view(np.uint32)
    for index in range(words.shape[1]):
        bundle.set_scalar(EXEC + index, words[:, index:index + 1])


def _run_batch(kernel: Kernel, whole: Bundle, groups: int) -> Iterator[Bundle]:
    """Yields each bundle before its turn."""
    def count(bundle: Bundle) -> np.ndarray:
        return np.bincount(bundle.group[:, 0], minlength=groups)

    ready, waiting = deque([whole]), []
    running = count(whole)  # the waves of each workgroup that have neither ended nor reached a barrier
    while ready:
        bundle = ready.popleft()
        yield bundle
        outcome = _take_turn(kernel, bundle)
        if isinstance(outcome, list):
            ready += outcome
            continue
        running -= count(bundle)
        if outcome is BARRIER:
            waiting.append(bundle)
        passing = np.zeros(groups, np.bool_)
        passing[bundle.group[:, 0]] = True
        passing &= running == 0
        if not waiting or not passing.any():
            continue
        whole.batch.races.forget(passing)
        held = []
        for bundle in waiting:
            passes = passing[bundle.group[:, 0]]
            if not passes.all():
                held.append(bundle.part(~passes) if passes.any() else bundle)
            if passes.any():
                ready.append(bundle if passes.all() else bundle.part(passes))
                running += count(ready[-1])
        waiting = held


def _take_turn(kernel: Kernel, bundle: Bundle) -> object:
    """BARRIER, END, or the bundles that go on."""
    steps, executed, pc, branches = kernel.steps, bundle.batch.executed, bundle.pc, 0
    try:
        while True:
            step, needed, checks, following = steps.get(pc) or steps.setdefault(pc, decode(kernel, pc))
            if bundle.busy & needed:
                raise Fault("missing wait: it uses a register that a load may not have filled")
            for check in checks:
                check(bundle)
            executed[pc] += bundle.shape[0]
            outcome = step(bundle)
            if outcome is None:
                pc = following
                continue
            bundle.pc = following
            if not isinstance(outcome, Branch):
                assert outcome in (BARRIER, END)
                return outcome
            taken = outcome.taken(bundle)
            if taken.any() and not taken.all():
                jumping = bundle.part(taken[:, 0])
                jumping.pc = outcome.target
                return [bundle.part(~taken[:, 0]), jumping]
            pc = bundle.pc = outcome.target if taken.all() else following
            branches += 1
            if branches == _BRANCHES_IN_A_TURN:
                return [bundle]
    except Fault as fault:
        text = kernel.image.instructions.get(pc, ("",))[0]
        raise type(fault)(f"{kernel.name}+{pc - kernel.entry:#x} `{text}`: {fault.message}", fault.hint) from None


# The HIP runtime's side of buffered printf: an empty buffer before a launch, and its lines afterwards.

_BUFFER_BYTES = 4 << 20
_CONVERSION = re.compile(r"%(\d*)(l*)([%dfux])")
_CODES = {"f": "dd", "d": "iq", "u": "IQ", "x": "IQ"}  # for `struct`, without and with an `l`


def _printf_buffer(is_needed: bool) -> bytearray:
    """It starts with the bytes used and the bytes available."""
    available = _BUFFER_BYTES * is_needed
    return bytearray(struct.pack("<II", 0, available) + bytes(available))


def _printed_lines(buffer: bytearray, formats: Sequence[str]) -> Iterator[tuple[bool, str]]:
    """`formats` are the metadata's, each "0:0:KEY,FORMAT". Each line comes after whether it is for standard error."""
    by_key = {int(key, 16): text for key, text in (entry[4:].split(",", 1) for entry in formats)}
    position, end = 8, 8 + struct.unpack_from("<I", buffer)[0]
    while position < end:
        control, key = struct.unpack_from("<IQ", buffer, position)
        if key not in by_key:  # a trap stopped the thread that was writing it
            return
        yield bool(control & 1), _formatted(by_key[key], buffer[position + 12:position + (control >> 2)])
        position += control >> 2


def _formatted(format: str, data: bytearray) -> str:
    offsets = iter(range(0, len(data), 8))

    def convert(match: re.Match[str]) -> str:
        width, is_long, letter = match.groups()
        if letter == "%":
            return "%"
        code = _CODES[letter][bool(is_long)]
        return f"%{width}{letter}" % struct.unpack_from("<" + code, data, next(offsets))

    return _CONVERSION.sub(convert, format)
