"""The host's side of `KATHPY_CHECK`: the bounds and shadow memory for each launch, and its record put into words.

The code is specialised on which arguments have a shadow, so a load from memory that nothing writes pays
nothing for races. Each thread keeps its record and shadow between launches.
"""

import ctypes
import mmap
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from math import gcd

from kathpy import driver, limits
from kathpy.backends.rt.launch import may_wait
from kathpy.bir.ir import Function
from kathpy.debug.check import races, record
from kathpy.debug.check.instrument import ANYWHERE, Survey, instrument
from kathpy.debug.check.record import Site
from kathpy.debug.executors.copying import Extent, Run
from kathpy.debug.step.frames import users_frames
from kathpy.errors import CompileError
from kathpy.runtime.args.memory import merged
from kathpy.runtime.errors import CheckError, LaunchError, UndefinedValueWarning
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


# Puts what a checked launch recorded into words.

_RACE_HINT = "give each program its own elements, or use an atomic or a lock; the order of programs is undefined"
_OVERFLOW_HINT = "widen the first factor of the offset, as in `tl.program_id(0).to(tl.int64) * stride`"
_shown: dict[str | tuple[str, type[Warning], int], int] = {}  # the registry with which Python shows each warning once


def _name(site: Site) -> str:
    return "atomic" if site.op.kind == "cas" else site.op.kind


def _unravel(number: int, lengths: Sequence[int]) -> list[int]:
    """The first axis is the fastest."""
    indices = []
    for length in lengths:
        number, index = divmod(number, length)
        indices.append(index)
    return indices


class Findings:
    def __init__(self, survey: Survey, slots: Sequence[int], grid: Grid, values: Numbers,
                 extents: Mapping[int, Extent], allowed: Mapping[int, range | None]) -> None:
        self.survey, self.slots, self.grid, self.values = survey, slots, grid, values
        self.extents, self.allowed, self.function = extents, allowed, survey.function
        self.sites = {site.number: site for site in survey.sites.values()}

    def _program(self, number: int) -> str:
        return f"program {tuple(_unravel(number, self.grid))}"

    def _who(self, site: Site, program: int, lane: int) -> str:
        indices = _unravel(lane, site.shape[::-1])[::-1]
        where = f", lane {indices[0] if len(indices) == 1 else tuple(indices)}" if indices else ""
        return self._program(program) + where

    def _offset(self, position: int, address: int) -> int:
        return (address - int(self.values[position])) // self.function.params[position].type.pointee.size

    def _where(self, position: int, address: int) -> str:
        span = self.allowed.get(position)
        if span is None:
            return f"address {address & (1 << 64) - 1:#x}"
        first, end = self._offset(position, span.start), self._offset(position, span.stop)
        limits = f" (offsets {first} to {end - 1})" if first else ""
        return (f"offset {self._offset(position, address)} of argument '{self.function.parameters[position].name}', "
                f"whose size is {end - first} element{'s' * (end - first != 1)}{limits}")

    def error(self) -> CheckError:
        slots = self.slots
        site, lane = self.sites[slots[record.SITE]], slots[record.LANE]
        position, address, detail = (slots[record.evidence_slot(len(self.sites), tile, site.pointer.type.count) + lane]
                                     for tile in range(record.EVIDENCE_TILES))
        who, kernel, notes = self._who(site, slots[record.PROGRAM], lane), self.function.name, []
        if slots[record.VERDICT] == record.RACE:
            program, number = self.survey.protocol.decode(detail)
            other, hint = self.sites[number], _RACE_HINT
            message = f"race between programs of {kernel}: {_name(site)} by {who}, at {self._where(position, address)}"
            notes = _quoted(other, "note", f"it races with this {_name(other)} by {self._program(program)}")
        elif detail != address:
            wrapped = f"; it wraps to {self._offset(position, address)}" if position in self.allowed else ""
            message = (f"int32 overflow in the offset of this {_name(site)} in {kernel}: {who}, "
                       f"means {self._where(position, detail)}{wrapped}")
            hint = _OVERFLOW_HINT
        else:
            message = f"out-of-bounds {_name(site)} in {kernel}: {who}, reaches {self._where(position, address)}"
            hint = self._bounds_hint(site, position, address)
        return CheckError("\n".join([*_quoted(site, "error", message), *notes]), hint)

    def _bounds_hint(self, site: Site, position: int, address: int) -> str:
        storage = self.extents[position].storage if position in self.extents else None
        if storage is None:
            return "this pointer is null, or was never a pointer"
        if address in storage and address + site.size <= storage.stop:
            return ("that is outside the view but inside its storage; if that is meant, "
                    "pass the whole array or set KATHPY_CHECK=1,storage")
        return "the mask lets this lane through" if site.mask else "add a mask, or check the grid and the strides"

    def warn(self) -> None:
        for site in self.sites.values():
            first = record.warning_slot(site.number)
            number, program, lane = self.slots[first:first + record.WARNING_SLOTS]
            if number:
                loc, source = site.op.loc, self.sites[number].op.loc
                warnings.warn_explicit(
                    f"undefined value stored in {self.function.name}: {self._who(site, program, lane)}, depends on "
                    f"masked-off lanes of the load at {source and source.file}:{source and source.line}, "
                    "which has no `other`", UndefinedValueWarning, loc.file if loc else "?", loc.line if loc else 0,
                    registry=_shown)


def _quoted(site: Site, severity: str, message: str) -> list[str]:
    """In the form of the compiler's errors, with the source line and the calls that led there."""
    return str(CompileError(site.op.loc, message)).replace("error: ", f"{severity}: ", 1).split("\n")
