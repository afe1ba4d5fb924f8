"""Global memory, LDS and scratch. Each access is checked against its bounds, and in LDS against races.

An access takes one address for each active lane, and moves one row of bytes for each.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from kathpy.emulators.amdgpu.pseudocode.numerics import Array
from kathpy.errors import KathpyError

# The ways in which an emulated launch stops early.


class Fault(KathpyError):
    """The code did something that is wrong on hardware, or that the emulator does not know."""


class Trap(Fault):
    """The code stopped itself with `s_trap`."""


_SEVERAL = 255  # in place of a wave's number


def _windows(data: Array, size: int) -> Array:
    """Item i is the `size` bytes from byte i, so that one index moves a whole access."""
    return np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))


def _gather(data: Array, offsets: Array, size: int) -> Array:
    return _windows(data, size)[offsets].view(np.uint8).reshape(-1, size)


def _scatter(data: Array, offsets: Array, rows: Array) -> None:
    size = rows.shape[1]
    _windows(data, size)[offsets] = np.ascontiguousarray(rows).view(f"V{size}")[:, 0]


class Memory:
    """Global memory: contiguous buffers, each at a device address. They are read and written in place.

    `find(address)` is asked for the start and the buffer of an address that is in none of those known so far.
    """

    def __init__(self, buffers: Iterable[tuple[int, Any]] = (),
                 find: Callable[[int], tuple[int, Any] | None] = lambda address: None) -> None:
        self.buffers = [(start, np.frombuffer(data, np.uint8)) for start, data in buffers]
        self.find = find

    def _holder(self, address: int, size: int, verb: str) -> tuple[int, Array]:
        for start, data in self.buffers:
            if start <= address <= start + len(data) - size:
                return start, data
        found = self.find(address)
        if found is None or address + size > found[0] + len(found[1]):
            raise Fault(f"{verb} {size} bytes at {address:#x}, which is out of bounds",
                        hint="check the offsets and the mask")
        self.buffers.append((found[0], np.frombuffer(found[1], np.uint8)))
        return self.buffers[-1]

    def _parts(self, addresses: Array, size: int, verb: str) -> Iterator[tuple[Array, Array, Any]]:
        """Each buffer that the addresses reach, the offsets in it, and which of the addresses those are."""
        lanes: Any = slice(None)
        remaining = addresses
        while len(remaining):
            start, data = self._holder(int(remaining.min()), size, verb)
            offsets = (remaining - np.uint64(start)).view(np.int64)
            inside = remaining <= start + len(data) - size
            if inside.all():
                yield data, offsets, lanes
                return
            lanes = np.arange(len(addresses))[lanes]
            yield data, offsets[inside], lanes[inside]
            remaining, lanes = remaining[~inside], lanes[~inside]

    def load(self, addresses: Array, size: int) -> Array:
        rows = np.empty((len(addresses), size), np.uint8)
        for data, offsets, lanes in self._parts(addresses, size, "reads"):
            rows[lanes] = _gather(data, offsets, size)
        return rows

    def store(self, addresses: Array, rows: Array) -> None:
        for data, offsets, lanes in self._parts(addresses, rows.shape[1], "writes"):
            if not data.flags.writeable:
                raise Fault("writes to read-only memory")
            _scatter(data, offsets, rows[lanes])


class Private:
    """One block of bytes for each owner: scratch for each thread, or LDS for each workgroup."""

    def __init__(self, name: str, owners: int, size: int) -> None:
        self.name, self.size = name, size
        self.data = np.full(owners * size, 0xFF, np.uint8)  # NaNs, until something is written

    def locate(self, owners: Array, offsets: Array, size: int, alignment: int) -> Array:
        if len(offsets) and int(offsets.max()) + size > self.size:
            raise Fault(f"reaches {size} bytes at {int(offsets.max())}, out of bounds of {self.size} in {self.name}")
        if (offsets & alignment - 1).any():
            raise Fault(f"its address in {self.name} is not a multiple of {alignment}")
        return owners * self.size + offsets

    def load(self, places: Array, size: int) -> Array:
        return _gather(self.data, places, size)

    def store(self, places: Array, rows: Array) -> None:
        _scatter(self.data, places, rows)


class Races:
    """Which wave has read, written or atomically updated each byte of LDS since its workgroup's last barrier."""

    _CONFLICTS = {"read": ("wrote", "updated"), "wrote": ("read", "wrote", "updated"), "updated": ("read", "wrote")}

    def __init__(self, lds: Private) -> None:
        self.lds = lds
        self.marks: dict[str, Array] = {}  # for each kind of access that has happened; 0 is no wave

    def note(self, access: str, places: Array, size: int, waves: Array, changed: Array = np.True_) -> None:
        """`waves` counts from 1. A write of the bytes that are there already races with no other write."""
        waves = waves[:, None]
        for earlier in self._CONFLICTS[access]:
            if earlier in self.marks:
                marks = _gather(self.marks[earlier], places, size)
                racing = (marks != waves) & (marks != 0)
                if (racing & changed if earlier == "wrote" else racing).any():
                    offset = int(places[racing.any(1)][0]) % self.lds.size
                    raise Fault(f"missing barrier: it {access} byte {offset} of LDS, which another wave {earlier}")
        if access not in self.marks:
            self.marks[access] = np.zeros(len(self.lds.data), np.uint8)
        marks = self.marks[access]
        before = _gather(marks, places, size)
        _scatter(marks, places, np.broadcast_to(waves, before.shape))
        shared = (_gather(marks, places, size) != waves) | (before != waves) & (before != 0)
        if shared.any():
            lanes = shared.any(1)
            _scatter(marks, places[lanes], np.full((int(lanes.sum()), size), _SEVERAL, np.uint8))

    def forget(self, groups: Array) -> None:
        """`groups` is true of those that have passed a barrier."""
        if groups.all():
            self.marks.clear()
        for marks in self.marks.values():
            marks.reshape(len(groups), -1)[groups] = 0
