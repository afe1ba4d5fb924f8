"""The host's side of `KATHPY_CHECK`: the bounds and shadow memory for each launch, and reading its record.

The code is specialised on which arguments have a shadow, so a load from memory that nothing writes pays
nothing for races. Each thread keeps its record and shadow between launches.
"""

from __future__ import annotations

import ctypes
import mmap
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from math import gcd

from kathpy import driver, limits
from kathpy.backends.rt.launch import may_wait
from kathpy.bir.ir import Function
from kathpy.debug.check import races, record
from kathpy.debug.check.instrument import ANYWHERE, Survey, instrument
from kathpy.debug.executors.extents import Extent, Run
from kathpy.debug.executors.findings import Findings
from kathpy.debug.step.frames import users_frames
from kathpy.runtime.args.memory import merged
from kathpy.runtime.errors import LaunchError
from kathpy.runtime.executors.executor import Grid, Numbers

_KEPT_BYTES = 1 << 30  # a larger shadow is unmapped after its launch
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # MAP_NORESERVE, which `mmap` names only from Python 3.13


class _Pages:
    """Zeroed memory that costs nothing until it is touched."""

    def __init__(self, size: int) -> None:
        try:
            if sys.platform == "win32":
                self.map = mmap.mmap(-1, size or 1)
            else:
                self.map = mmap.mmap(-1, size or 1, mmap.MAP_PRIVATE | _NO_RESERVE)
        except (OSError, OverflowError):
            raise LaunchError(f"KATHPY_CHECK cannot map {size} bytes to look for races",
                              hint="use smaller arrays, or KATHPY_CHECK=bounds,overflow,undefined") from None
        self.size, self.address = size, ctypes.addressof(ctypes.c_char.from_buffer(self.map))
        self.base = 1  # for a shadow: every stamp in it is below this


class _Kept(threading.local):
    def __init__(self) -> None:
        self.pages: dict[object, _Pages] = {}

    def take(self, key: object, size: int) -> _Pages:
        pages = self.pages.pop(key, None)
        return pages if pages and pages.size >= size else _Pages(size)


_kept = _Kept()


class _Layout:
    """Where the cells of one launch go. Arguments that overlap share theirs."""

    def __init__(self, survey: Survey, values: Sequence[int], allowed: Mapping[int, range | None],
                 programs: int) -> None:
        protocol, count = survey.protocol, len(values)
        self.stamps = programs << protocol.program_shift
        regions = []  # that may race: their bytes, their arguments, the bytes that share a cell, and whether read
        for span, positions in merged(allowed):
            members = sum(1 << at for at in positions)
            if members & protocol.written and members & protocol.plain:
                grain = gcd(*[gcd(survey.grains[at], values[at] - span.start) for at in positions])
                regions.append((span, positions, grain, bool(members & protocol.read)))
        is_wide = protocol.orders or self.stamps >= 1 << 30 or any(grain == 8 for _, _, grain, _ in regions)
        self.cell_bytes, self.size = 8 if is_wide else 4, 0
        self.scales, self.has_readers = [0] * count, [False] * count
        self.offsets: dict[int, tuple[int, int]] = {}  # from a scaled address to its cells, in a shadow at 0
        for span, positions, grain, has_readers in regions:
            scale = self.cell_bytes // grain
            first = self.size - span.start * scale
            plane = len(span) * scale + 63 & -64  # the writers' cells, and then as many for readers
            for at in positions:
                self.scales[at], self.has_readers[at], self.offsets[at] = scale, has_readers, (first, first + plane)
            self.size += plane * (1 + has_readers)

    def fields(self, allowed: Mapping[int, range | None], shadow: _Pages) -> list[int]:
        """The values of `instrument.FIELDS`, for each pointer."""
        values: list[int] = []
        for at, span in allowed.items():
            writers, readers = self.offsets.get(at, (0, 0))
            values += ANYWHERE if span is None else (span.start, span.stop)
            values += shadow.address + writers, shadow.address + readers
        return values

    def take_shadow(self) -> _Pages:
        pages = _kept.take(self.cell_bytes, self.size)
        return pages if pages.base + self.stamps < 1 << 8 * self.cell_bytes - 1 else _Pages(self.size)


class Checked:
    """`prepare(function, in_order)` makes an instrumented function ready to run."""

    def __init__(self, function: Function, checks: frozenset[str], prepare: Callable[[Function, bool], Run]) -> None:
        self.survey, self.checks, self.prepare = Survey(function), checks, prepare
        self.waits = may_wait(function)  # perhaps for a later program, so they cannot run in order
        self.header = 8 * record.evidence_slot(len(self.survey.sites))
        self.no_shadow = _Layout(self.survey, (), {}, 1)
        self.variants: dict[races.ShadowLayout | None, Run] = {}

    def variant(self, layout: _Layout) -> Run:
        shadow = None
        if layout.size:
            shadow = races.ShadowLayout(layout.cell_bytes, tuple(layout.scales), tuple(layout.has_readers))
        if shadow not in self.variants:
            in_order = shadow is not None and not self.waits
            with driver.compiling():
                self.variants[shadow] = self.prepare(instrument(self.survey, self.checks, shadow), in_order)
        return self.variants[shadow]

    def run(self, grid: Grid, values: Numbers, extents: Mapping[int, Extent]) -> None:
        survey, programs = self.survey, grid[0] * grid[1] * grid[2]
        allowed = {at: extent.allowed("storage" in self.checks) for at, extent in extents.items()}
        may_race = programs > 1 and "races" in self.checks
        layout = _Layout(survey, values, allowed, programs) if may_race else self.no_shadow
        run, shadow = self.variant(layout), layout.take_shadow()
        has_orders = layout.size and survey.protocol.orders
        orders = _Pages(8 * (races.ADDRESS_SETS + races.PROGRAM_SLOTS * programs)) if has_orders else shadow
        pages = _kept.take("record", self.header + 8 * record.EVIDENCE_TILES * limits.TILE_ELEMENTS)
        ctypes.memset(pages.address, 0, self.header)
        extras = [pages.address, orders.address, shadow.base, *layout.fields(allowed, shadow)]
        shadow.base += layout.stamps if layout.size else 0
        slots = memoryview(pages.map).cast("q")
        try:
            run(grid, [*values, *extras], extents)
        except LaunchError as stopped:
            if not slots[record.VERDICT]:
                raise
            error = Findings(survey, slots, grid, values, extents, allowed).error()
            raise error.with_traceback(users_frames(stopped.__traceback__)) from None
        else:
            if slots[record.WARNED]:
                Findings(survey, slots, grid, values, extents, allowed).warn()
        finally:
            _kept.pages["record"] = pages
            if shadow.size <= _KEPT_BYTES:
                _kept.pages[layout.cell_bytes] = shadow
