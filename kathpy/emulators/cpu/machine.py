"""An emulated CPU with no operating system: one static program, some memory, and calls into it.

Each piece of memory has an unmapped page on either side, so an overrun faults as it would on hardware. There is no C
library and there are no threads. Calls follow Linux's convention, whatever the host is.
"""

import mmap
import threading
from collections.abc import Sequence

from kathpy.bir.ir import Function
from kathpy.emulators.cpu.program import PAGE, Program, whole_pages

_DATA = 1 << 36  # where guest data starts: above 32 bits, so that a truncated pointer faults


class Machine:
    """Hold `lock` from `load` until the results have been read. A subclass gives `call`."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.ram = mmap.mmap(-1, PAGE)
        self.mappings: list[tuple[int, int, int]] = []  # guest address, offset in `ram`, bytes
        self.symbols: dict[str, int] = {}

    def adapted(self, program: Function) -> Function:
        """A lowered program, steered around what this emulator gets wrong."""
        return program

    def load(self, program: Program) -> None:
        """Forget all memory, and start again with this program."""
        self.mappings, self.symbols = [], program.symbols
        self._map(len(program.data), program.start)
        self.write(program.start, program.data)

    def call(self, symbol: str, arguments: Sequence[int]) -> int:
        """Call with up to six integers, and return the integer result register, signed. A crash is a `Fault`."""
        raise NotImplementedError

    def grow(self, size: int) -> None:
        """Make `ram` this long. Not every system can resize a mapping."""
        old, self.ram = self.ram, mmap.mmap(-1, size)
        self.ram.write(old)

    def reserve(self, size: int, page_offset: int = 0) -> int:
        """The address of `size` bytes of junk, which starts `page_offset` into a page."""
        return self._map(page_offset + size) + page_offset

    def _map(self, size: int, address: int | None = None) -> int:
        offset, size = sum(self.mappings[-1][1:]) + PAGE if self.mappings else 0, whole_pages(size or 1)
        if offset + size > len(self.ram):
            self.grow(2 * (offset + size))
        self.mappings.append((_DATA + offset if address is None else address, offset, size))
        return self.mappings[-1][0]

    def offset_of(self, address: int) -> int:
        return next(address - start + offset for start, offset, size in self.mappings if 0 <= address - start <= size)

    def read(self, address: int, size: int) -> bytes:
        offset = self.offset_of(address)
        return self.ram[offset:offset + size]

    def read_text(self, address: int) -> str:
        offset = self.offset_of(address)
        return self.ram[offset:self.ram.find(b"\0", offset)].decode(errors="replace")

    def write(self, address: int, data: bytes | bytearray) -> None:
        offset = self.offset_of(address)
        self.ram[offset:offset + len(data)] = data
