"""What the interpreter loads from and stores to: numbers as bytes, and buffers whose bounds are checked."""

import struct
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from kathpy.bir.numbers import from_bits, to_bits
from kathpy.bir.types import F16, F32, F64, Type
from kathpy.errors import KathpyError, Location

Elements = list[Any]  # numbers, whose kind only the BIR type tells

_INTEGER_CODES = {1: "b", 2: "h", 4: "i", 8: "q"}
_FLOAT_CODES = {F16: "e", F32: "f", F64: "d"}


class Fault(KathpyError):
    """The code did what it must not. The interpreter fills in `loc` on the way out."""

    loc: Location | None = None

    def __str__(self) -> str:
        text = super().__str__()
        return "\n".join([f"{self.loc}: {text}", *self.loc.excerpt()]) if self.loc else text


def decode(element: Type, data: bytes | bytearray | memoryview) -> Elements:
    """The numbers that little-endian bytes hold."""
    count = len(data) // element.size
    if not element.is_float:
        return list(struct.unpack(f"<{count}{_INTEGER_CODES[element.size]}", data))
    if element in _FLOAT_CODES:
        numbers = list(struct.unpack(f"<{count}{_FLOAT_CODES[element]}", data))
        if not _may_hold_nan(numbers):
            return numbers
    patterns = struct.unpack(f"<{count}{_INTEGER_CODES[element.size].upper()}", data)
    return [from_bits(pattern, element) for pattern in patterns]


def encode(element: Type, numbers: Sequence[float]) -> bytes:
    """The bytes of numbers that are already members of `element`."""
    if not element.is_float:
        return struct.pack(f"<{len(numbers)}{_INTEGER_CODES[element.size]}", *numbers)
    if element in _FLOAT_CODES and not _may_hold_nan(numbers):
        return struct.pack(f"<{len(numbers)}{_FLOAT_CODES[element]}", *numbers)
    patterns = [to_bits(number, element) for number in numbers]
    return struct.pack(f"<{len(numbers)}{_INTEGER_CODES[element.size].upper()}", *patterns)


def _may_hold_nan(numbers: Sequence[float]) -> bool:
    """`struct` loses a NaN's payload."""
    total = sum(numbers)
    return total != total


class Memory:
    """A subclass gives `read` and `write`."""

    def read(self, address: int, size: int) -> bytes:
        raise NotImplementedError

    def write(self, address: int, data: bytes) -> None:
        raise NotImplementedError

    def allocate(self, size: int, name: str) -> int:
        """The address of `size` zero bytes. Only lane code asks for any."""
        raise NotImplementedError

    def region(self, address: int) -> tuple[int, memoryview] | None:
        """The start and the bytes of the whole buffer that holds `address`, for emulators that work on views."""
        raise NotImplementedError

    def load(self, element: Type, addresses: Sequence[int]) -> Elements:
        size = element.size
        if _are_consecutive(addresses, size):
            return decode(element, self.read(addresses[0], size * len(addresses)))
        read = self.read
        return decode(element, b"".join([read(address, size) for address in addresses]))

    def store(self, element: Type, addresses: Sequence[int], numbers: Sequence[float]) -> None:
        """Where addresses repeat, the last number stays."""
        size, data = element.size, encode(element, numbers)
        if _are_consecutive(addresses, size):
            self.write(addresses[0], data)
            return
        for index, address in enumerate(addresses):
            self.write(address, data[index * size:(index + 1) * size])


def _are_consecutive(addresses: Sequence[int], size: int) -> bool:
    count = len(addresses)
    return (count > 0 and addresses[-1] - addresses[0] == size * (count - 1)
            and list(addresses) == list(range(addresses[0], addresses[-1] + 1, size)))


class Buffers(Memory):
    """Python buffers at addresses of their own. Touching any byte outside them is a `Fault`."""

    _GAP = 1 << 20  # between buffers, so that an overrun does not land in the next

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._regions: list[tuple[int, memoryview, str]] = []
        self._next = 1 << 40  # above 32 bits, so that a truncated pointer faults

    def add(self, buffer: Any, name: str = "", address: int | None = None) -> int:
        """Map a contiguous buffer, without a copy, and return its address."""
        view = memoryview(buffer).cast("B") if memoryview(buffer).nbytes else memoryview(b"")
        address = self._next if address is None else address
        self._next = max(self._next, address + len(view) + 2 * self._GAP & -self._GAP)
        index = bisect_right(self._starts, address)
        self._starts.insert(index, address)
        self._regions.insert(index, (address, view, name or f"the buffer at {address:#x}"))
        return address

    def allocate(self, size: int, name: str) -> int:
        return self.add(bytearray(size), name)

    def region(self, address: int) -> tuple[int, memoryview] | None:
        return next(((start, view) for start, view, _ in self._regions if 0 <= address - start < len(view)), None)

    def _bytes(self, address: int, size: int, verb: str) -> memoryview:
        index = bisect_right(self._starts, address) - 1
        if index >= 0:
            start, view, _ = self._regions[index]
            if address - start + size <= len(view):
                return view[address - start:address - start + size]
        access = f"{verb} of {size} bytes at {address & (1 << 64) - 1:#x} is out of bounds"
        if not self._regions:
            raise Fault(access)
        start, view, name = min(self._regions, key=lambda r: max(r[0] - address, address - r[0] - len(r[1])))
        raise Fault(f"{access}: offset {address - start} of {name}, which has {len(view)} bytes")

    def read(self, address: int, size: int) -> bytes:
        return self._bytes(address, size, "a load").tobytes()

    def write(self, address: int, data: bytes) -> None:
        view = self._bytes(address, len(data), "a store")
        if view.readonly:
            raise Fault(f"a store at {address:#x} is to read-only memory")
        view[:] = data
