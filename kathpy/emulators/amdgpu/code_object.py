"""Read a code object as a loader does: each kernel's descriptor, arguments and instructions."""

from __future__ import annotations

import functools
import re
import shutil
import struct
import subprocess
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from kathpy.emulators.amdgpu.memory import Fault
from kathpy.errors import ToolchainError

# What the emulator knows of each generation. It is kept apart from the back end's table on purpose.


class Chip(NamedTuple):
    generation: str
    manuals: tuple[str, ...]  # where to look an instruction up, in order
    counters: Mapping[str, tuple[str, ...]]  # the queues that each wait counter counts

    @property
    def is_cdna(self) -> bool:
        """Its loads and stores share one queue and keep their order, for all the waves of a workgroup."""
        return self.generation.startswith("cdna")


_RDNA_COUNTERS = {"vmcnt": ("loads",), "vscnt": ("stores",), "lgkmcnt": ("lds", "scalar")}
_RDNA4_COUNTERS = {"loadcnt": ("loads",), "storecnt": ("stores",), "dscnt": ("lds",), "kmcnt": ("scalar",)}
_CDNA_COUNTERS = {"vmcnt": ("loads",), "lgkmcnt": ("lds", "scalar")}

# By the machine field of the ELF flags. The pseudo-code at hand is not RDNA 2's, but each of its instructions is in
# RDNA 3's, or under its older name in CDNA's.
CHIPS = {machine: chip for machines, chip in {
    (0x36, 0x37, 0x38, 0x39, 0x3D, 0x3E, 0x45): Chip("rdna2", ("rdna3", "cdna"), _RDNA_COUNTERS),
    (0x41, 0x43, 0x44, 0x46, 0x47, 0x4A, 0x55, 0x58): Chip("rdna3", ("rdna3",), _RDNA_COUNTERS),
    (0x48, 0x4E): Chip("rdna4", ("rdna4",), _RDNA4_COUNTERS),
    (0x3F,): Chip("cdna2", ("cdna", "rdna3"), _CDNA_COUNTERS),
    (0x4C,): Chip("cdna3", ("cdna", "rdna3"), _CDNA_COUNTERS),
    (0x4F,): Chip("cdna4", ("cdna", "rdna3"), _CDNA_COUNTERS),
}.items() for machine in machines}


DISASSEMBLER = "llvm-objdump-22"
_NOTE, _DYNAMIC_SYMBOLS = 7, 11
_METADATA_NOTE = 32
_REGISTER_GRANULE = 8  # a descriptor counts vector registers in these


@functools.cache
def _plain_name(mnemonic: str) -> str:
    return re.sub(r"_(e32|e64|sdwa)$|(_e64)?_dpp$|(?<=^v_)dual_", "", mnemonic)


class Instruction:
    """One line of the disassembly. A modifier without a value maps to ""."""

    def __init__(self, text: str, address: int, size: int) -> None:
        self.text, self.address, self.size = text, address, size
        mnemonic, _, rest = text.partition(" ")
        self.name = _plain_name(mnemonic)
        self.operands = rest.split(", ") if rest else []
        words = self.operands.pop().split() if rest else []
        if words and not (":" in words[0] and re.match(r"[a-z_]+:", words[0])):
            self.operands.append(words.pop(0))
        self.modifiers = {word.partition(":")[0]: word.partition(":")[2] for word in words}

    def number(self, modifier: str, default: int = 0) -> int:
        """Take a modifier. One that nothing takes is reported as unknown."""
        return int(self.modifiers.pop(modifier, str(default)), 0)

    def numbers(self, modifier: str, default: int = 0) -> list[int]:
        """Take a modifier such as `op_sel:[0,1]`."""
        return [*map(int, self.modifiers.pop(modifier, "")[1::2])] or [default] * 4


class Kernel:
    def __init__(self, image: CodeObject, metadata: dict[str, Any]) -> None:
        self.image, self.chip, self.metadata = image, image.chip, metadata
        self.is_strict = image.is_strict
        self.name: str = metadata[".name"]
        address, descriptor = image.symbol(metadata[".symbol"])
        # The manuals call the three numbered words RSRC3, RSRC1 and RSRC2.
        (self.lds_bytes, self.scratch_bytes, self.argument_bytes, entry, third, first, second,
         properties) = struct.unpack("<III4xq20xIIIH6x", descriptor)
        self.entry = address + entry
        self.wave_size = 32 if properties >> 10 & 1 else 64
        self.vector_registers = ((first & 63) + 1) * _REGISTER_GRANULE
        self.scalar_registers = ((first >> 6 & 15) + 1) * 8 if self.wave_size == 64 else 106
        self.first_accumulator = ((third & 63) + 1) * 4 if self.wave_size == 64 else 256
        self.ieee_mode = first >> 23 & 1
        self.has_scratch = bool(second & 1)
        self.user_registers = second >> 1 & 31
        self.id_axes = [axis for axis in range(3) if second >> 7 + axis & 1]
        self.has_scratch_buffer = bool(properties & 1)
        self.steps: dict[int, Any] = {}  # instructions made ready to run, by address
        if first >> 12 & 0xFF != 0xF0 or properties & 0x7E != 8:
            raise Fault(f"{self.name} asks for a float mode or for entry registers that the emulator does not model")


class CodeObject:
    """LLVM counts on more of RDNA than its manuals promise. `is_strict=False` lets such code run."""

    def __init__(self, data: bytes, is_strict: bool = True) -> None:
        self.data, self.is_strict = data, is_strict
        if data[:8] != b"\x7fELF\x02\x01\x01\x40" or data[48] not in CHIPS:
            raise Fault("not a code object for a chip that the emulator knows")
        self.chip = CHIPS[data[48]]
        (table,), (count,) = struct.unpack_from("<Q", data, 40), struct.unpack_from("<H", data, 60)
        # (type, address, offset, size, link)
        self.sections = [struct.unpack_from("<4xI8xQQQI", data, table + 64 * index) for index in range(count)]
        self.metadata = self._metadata()
        self.instructions = _disassemble(data)
        self.kernels = {entry[".name"]: Kernel(self, entry) for entry in self.metadata["amdhsa.kernels"]}

    def _section(self, kind: int) -> tuple[bytes, int]:
        _, _, offset, size, link = next(section for section in self.sections if section[0] == kind)
        return self.data[offset:offset + size], link

    def symbol(self, name: str) -> tuple[int, bytes]:
        """Its address and contents."""
        symbols, link = self._section(_DYNAMIC_SYMBOLS)
        for name_offset, section, address, size in struct.iter_unpack("<I2xHQQ", symbols):
            if self.data.startswith(name.encode() + b"\0", self.sections[link][2] + name_offset):
                offset = address - self.sections[section][1] + self.sections[section][2]
                return address, self.data[offset:offset + size]
        raise Fault(f"the code object has no symbol {name}")

    def _metadata(self) -> Any:
        note = self._section(_NOTE)[0]
        if struct.unpack_from("<8xI8s", note) != (_METADATA_NOTE, b"AMDGPU\0\0"):
            raise Fault("the code object has no metadata")
        return _unpack(iter(note[20:]))


def _unpack(stream: Iterator[int]) -> Any:
    """One MessagePack value, of the kinds that metadata holds."""
    def take(count: int) -> bytes:
        return bytes(next(stream) for _ in range(count))

    tag = next(stream)
    length_bytes = {0xCC: 1, 0xCD: 2, 0xCE: 4, 0xCF: 8, 0xD9: 1, 0xDA: 2, 0xDB: 4, 0xDC: 2, 0xDD: 4, 0xDE: 2}.get(tag)
    number = int.from_bytes(take(length_bytes), "big") if length_bytes else tag & (31 if tag >= 0xA0 else 15)
    if tag < 0x80 or 0xCC <= tag <= 0xCF:
        return number if length_bytes else tag
    if tag < 0x90 or tag == 0xDE:
        return {_unpack(stream): _unpack(stream) for _ in range(number)}
    if tag < 0xA0 or tag in (0xDC, 0xDD):
        return [_unpack(stream) for _ in range(number)]
    return tag == 0xC3 if tag in (0xC2, 0xC3) else take(number).decode()


def _disassemble(data: bytes) -> dict[int, tuple[str, int]]:
    """The text and size of the instruction at each address."""
    if not shutil.which(DISASSEMBLER):
        raise ToolchainError(f"the AMDGPU emulator needs {DISASSEMBLER}", hint="install LLVM 22")
    done = subprocess.run([DISASSEMBLER, "-d", "-"], input=data, capture_output=True)
    if done.returncode:
        raise ToolchainError(f"{DISASSEMBLER} failed: {done.stderr.decode().strip()}")
    lines = re.findall(r"^\t(.*?) *// (\w+):((?: \w{8})+)", done.stdout.decode(), re.MULTILINE)
    return {int(address, 16): (text, len(words) // 9 * 4) for text, address, words in lines}
