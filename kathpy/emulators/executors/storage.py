"""The memory that a launch's arguments can reach. Views and aliases of one storage make one region."""

import ctypes
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from kathpy.bir.ir import Function
from kathpy.runtime.args.memory import describe, merged, protocol_of

_PAGE = 4096


class Region(NamedTuple):
    start: int
    end: int
    writable: bool

    def view(self) -> memoryview:
        view = memoryview((ctypes.c_char * (self.end - self.start)).from_address(self.start)).cast("B")
        return view if self.writable else view.toreadonly()

    def read(self) -> bytes:
        return self.view().tobytes()

    def update(self, before: bytes, after: bytes) -> None:
        """Change the bytes that differ between the two. Another thread may have written others meanwhile."""
        view = self.view()
        for start in range(0, len(before), _PAGE) if self.writable and before != after else ():
            page = slice(start, start + _PAGE)
            old, new = before[page], after[page]
            if old != new:
                is_untouched = view[page].tobytes() == old
                view[page] = new if is_untouched else bytes(y if x != y else z for x, y, z in zip(old, new, view[page]))


def process_mappings(rights: str) -> list[Region]:
    """Those whose rights, such as "rw-p", match a pattern. Empty on a system that does not list them."""
    try:
        with open("/proc/self/maps", errors="replace") as file:
            rows = re.findall(rf"^(\w+)-(\w+) ({rights})", file.read(), re.MULTILINE)
    except OSError:
        return []
    return [Region(int(start, 16), int(end, 16), "w" in found) for start, end, found in rows]


@contextmanager
def copied(regions: Iterable[Region]) -> Iterator[dict[Region, bytes]]:
    """Copies of memory, for a launch elsewhere. What it puts in their place is written back.

    An atomic on a copy is not atomic on the original, so processes that share the memory launch one at a time.
    """
    regions = set(regions)
    with ExitStack() as held:
        if any(shared.start < region.end and region.start < shared.end
               for shared in process_mappings("rw.s") for region in regions):
            import fcntl  # which Windows lacks
            fcntl.flock(held.enter_context(open(sys.executable, "rb")), fcntl.LOCK_EX)
        before = {region: region.read() for region in sorted(regions)}
        after = dict(before)
        yield after
        for region, data in after.items():
            region.update(before[region], data)


def regions_of(function: Function, arguments: Sequence[object]) -> dict[int, Region]:
    """The region of each pointer parameter whose array has a known extent, by position."""
    arrays = {position: describe(argument) for position, (param, argument) in enumerate(zip(function.params, arguments))
              if param.type.is_pointer and protocol_of(argument)}
    storages = {position: range(array.start, array.start + array.size) for position, array in arrays.items()}
    found: dict[int, Region] = {}
    for storage, positions in merged(storages):
        region = Region(storage.start, storage.stop, any(arrays[position].writable for position in positions))
        found.update(dict.fromkeys(positions, region))
    return found


def invents_addresses(function: Function) -> bool:
    """Whether a kernel makes pointers from numbers, and so may reach memory that is not among its arguments."""
    pointers = (op for op in function.body.walk() if op.type.is_pointer)
    return any(op.kind == "load" or (op.kind == "bitcast" and not op.source.type.is_pointer) for op in pointers)
