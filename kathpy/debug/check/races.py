"""Races between programs, found in shadow memory.

Each element of an argument that the kernel may write has a cell for its last writer and, if the kernel also
loads from it, one for its first reader. A cell holds a stamp, `base` plus these fields:

    program | how many releases that program had made | site | whether the access was atomic

`base` grows with each launch, so older stamps count as empty and the shadow is never cleared.

An access races with another program's stamp unless that program has made a release since, and this one has
acquired from it, directly or through others. Who has been acquired from is a set of 64 bits, kept for each
program and for each atomic's address, hashed. Whatever these confuse can hide a race, but never invents one.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from kathpy.bir.ir import Value
from kathpy.bir.queries import synchronises
from kathpy.bir.types import I1, I64, INTS, VOID, pointer_to
from kathpy.debug.check import record
from kathpy.debug.check.record import Recorder, Site, fold
from kathpy.debug.check.shadows import Origins

# The table of orders is `i64` slots: a set for each hashed address, then each program's set and count of releases.
ADDRESS_SETS, PROGRAM_SLOTS = 1 << 10, 2
_ACQUIRED, _RELEASES = 0, 1  # a program's slots
_RELEASE_BITS = 20
_RELAXED = ("relaxed", "gpu")
WRITERS, READERS = 0, 1


class Protocol:
    """How a kernel's accesses take part in ordering its programs. Sets of parameters are bits."""

    def __init__(self, sites: Iterable[Site], arguments: Callable[[Site], int]) -> None:
        sites = list(sites)

        def reached(chosen: Iterable[Site]) -> int:
            bits = 0
            for site in chosen:
                bits |= arguments(site)
            return bits

        polled = reached(site for site in sites if site.op.kind == "load" and synchronises(site.op))
        swapped = reached(site for site in sites if site.op.kind == "cas")
        self.orderings: dict[Site, str] = {}  # of the accesses that count as atomic
        for site in sites:
            op = site.op
            if op.has("atomic"):
                self.orderings[site] = op.sem
            elif synchronises(op):  # a volatile load
                self.orderings[site] = "acquire"
            elif op.kind == "store" and arguments(site) & polled:
                self.orderings[site] = "release"
            elif op.kind == "load" and arguments(site) & swapped:  # the first guess of a compare-and-swap loop
                self.orderings[site] = "relaxed"
        plain_sites = [site for site in sites if site not in self.orderings]
        self.plain = reached(plain_sites)  # without a plain access, nothing can race
        self.read = reached(site for site in plain_sites if site.op.kind == "load")
        self.written = reached(site for site in sites if site.op.has("stores"))
        self.orders = any(ordering != "relaxed" for ordering in self.orderings.values())
        self.site_bits = (2 * len(sites) + 1).bit_length()
        self.program_shift = self.site_bits + _RELEASE_BITS * self.orders

    def decode(self, stamp: int) -> tuple[int, int]:
        """The program and the site of a stamp without its base."""
        return stamp >> self.program_shift, (stamp & (1 << self.site_bits) - 1) >> 1


class ShadowLayout(NamedTuple):
    """What the code is specialised on."""

    cell_bytes: int
    scales: tuple[int, ...]  # for each parameter, the shadow's bytes for each of its own; 0 if it has no shadow
    has_readers: tuple[bool, ...]  # and whether it has cells for readers


class Races:
    """`displacement(position, plane)` is what to add to a scaled address of that parameter to reach its cell."""

    def __init__(self, origins: Origins, recorder: Recorder, protocol: Protocol, shadow: ShadowLayout, base: Value,
                 table: Value, displacement: Callable[[int, int], Value]) -> None:
        self.b, self.get = origins.b, origins.get
        self.origins, self.recorder, self.protocol, self.shadow = origins, recorder, protocol, shadow
        self.table, self.displacement = table, displacement
        self.cell = INTS[8 * shadow.cell_bytes]
        self.base, self.program = self.b.resize(base, self.cell), self.b.resize(recorder.program, self.cell)

    def before(self, site: Site) -> None:
        ordering = self.protocol.orderings.get(site)
        if site.data is not None:
            for plane in WRITERS, READERS:
                self._check(site, plane)
            if ordering:
                self._stamp(site, WRITERS, keeps_earlier=True)
        elif not ordering:
            self._check(site, WRITERS)
            self._stamp(site, READERS, keeps_earlier=True)
        if ordering in ("release", "acq_rel"):
            self._release(site)

    def after(self, site: Site) -> None:
        ordering = self.protocol.orderings.get(site)
        if site.data is not None and not ordering:
            self._stamp(site, WRITERS, keeps_earlier=False)  # only now, so that whoever sees it sees the value too
        if ordering in ("acquire", "acq_rel"):
            self._acquire(site)

    # Cells

    def _has_cells(self, position: int, plane: int) -> bool:
        shadow = self.shadow
        return position < len(shadow.scales) and bool(shadow.scales[position]) and (
            plane == WRITERS or shadow.has_readers[position])

    def _cells(self, site: Site, plane: int) -> tuple[Value, Value] | None:
        """Pointers to the cells, and which lanes have one. They are affine in the address, so they move by vectors."""
        b, pick = self.b, self.origins.pick
        if not any(self._has_cells(position, plane) for position in self.origins.candidates(site.pointer)):
            return None

        def where_shadowed(value: Callable[[int], Value]) -> Value:
            return pick(site.pointer, lambda at: value(at) if self._has_cells(at, plane) else b.const(I64, 0))

        scaled = b.mul(self._address(site), where_shadowed(lambda at: b.const(I64, self.shadow.scales[at])))
        cells = b.add(scaled, where_shadowed(lambda at: self.displacement(at, plane)))
        live = pick(site.pointer, lambda at: b.const(I1, self._has_cells(at, plane)))
        return b.cast("bitcast", cells, pointer_to(self.cell)), b.and_(live, site.lanes_on(b, self.get))

    def _address(self, site: Site) -> Value:
        return self.b.cast("bitcast", self.get(site.pointer), I64)

    def _load(self, pointers: Value, live: Value) -> Value:
        type = pointers.type.of(pointers.type.pointee)
        return self.b.emit("load", type, (pointers, live, self.b.const(type, 0)))

    def _stamps(self, cells: Value, live: Value) -> Value:
        """Without the base, so an empty cell is negative."""
        return self.b.sub(self._load(cells, live), self.b.splat(self.base, live.type.shape))

    def _is_foreign(self, stamps: Value) -> Value:
        b = self.b
        programs = b.ashr(stamps, self.protocol.program_shift)
        return b.and_(b.sle(0, stamps), b.ne(programs, b.splat(self.program, stamps.type.shape)))

    def _is_plain(self, stamps: Value) -> Value:
        """Which are from this launch, and not from an atomic."""
        b = self.b
        return b.and_(b.sle(0, stamps), b.eq(b.and_(stamps, 1), 0))

    def _stamp(self, site: Site, plane: int, keeps_earlier: bool) -> None:
        b, protocol = self.b, self.protocol
        if found := self._cells(site, plane):
            cells, live = found
            stamp = b.add(b.shl(self.program, protocol.program_shift), 2 * site.number + (site in protocol.orderings))
            if protocol.orders:
                releases = b.smin(b.load(I64, self._own(_RELEASES)), (1 << _RELEASE_BITS) - 1)
                stamp = b.add(stamp, b.shl(releases, protocol.site_bits))
            stamp, base = b.splat(stamp, site.shape), b.splat(self.base, site.shape)
            if keeps_earlier:
                earlier = self._stamps(cells, live)
                is_kept = self._is_foreign(earlier)
                if plane == WRITERS:  # atomics do not race with each other, so a store must stay in sight
                    is_kept = b.or_(is_kept, self._is_plain(earlier))
                stamp = b.select(is_kept, earlier, stamp)
            b.emit("store", VOID, (cells, b.add(stamp, base), live))

    # Conflicts

    def _check(self, site: Site, plane: int) -> None:
        b = self.b
        found = self._cells(site, plane)
        if found is None:
            return

        def conflicts(stamps: Value) -> Value:
            foreign = self._is_foreign(stamps)
            return b.and_(foreign, self._is_plain(stamps)) if site in self.protocol.orderings else foreign

        def report() -> None:
            stamps = self._stamps(*found)  # again, or the quick path would copy them to outlast the record's stores
            is_race = conflicts(stamps)
            if self.protocol.orders:
                is_race = b.and_(is_race, b.not_(self._is_ordered(stamps, is_race)))
            if site.op.kind == "store":
                is_race = b.and_(is_race, b.not_(self._repeats(site)))
            self.recorder.fail(site, record.RACE, is_race, lambda: [
                b.resize(self.origins.of(site.pointer), I64), self._address(site), b.resize(stamps, I64)])

        self.recorder.if_any(conflicts(self._stamps(*found)), report)

    def _repeats(self, site: Site) -> Value:
        """Which lanes store again what a store of this launch has left."""
        b, writers, bits = self.b, self._cells(site, WRITERS), INTS[8 * site.size]
        assert writers is not None and site.data is not None
        was_stored = self._is_plain(self._stamps(*writers))
        old = self._load(b.cast("bitcast", self.get(site.pointer), pointer_to(bits)), writers[1])
        return b.and_(was_stored, b.eq(old, b.cast("bitcast", self.get(site.data), bits)))

    # Order

    def _slots(self, programs: Value, slot: int) -> Value:
        b = self.b
        first = b.splat(b.ptradd(self.table, ADDRESS_SETS + slot), programs.type.shape)
        return b.ptradd(first, b.mul(programs, PROGRAM_SLOTS))

    def _own(self, slot: int) -> Value:
        return self._slots(self.program, slot)

    def _is_ordered(self, stamps: Value, live: Value) -> Value:
        b, protocol = self.b, self.protocol
        programs = b.ashr(stamps, protocol.program_shift)
        acquired = b.lshr(b.splat(b.load(I64, self._own(_ACQUIRED)), stamps.type.shape), b.and_(programs, 63))
        releases_then = b.and_(b.lshr(stamps, protocol.site_bits), (1 << _RELEASE_BITS) - 1)
        releases_now = self._load(self._slots(programs, _RELEASES), live)
        return b.and_(b.ne(b.and_(acquired, 1), 0), b.slt(releases_then, releases_now))

    def _address_sets(self, site: Site) -> Value:
        b = self.b
        return b.ptradd(b.splat(self.table, site.shape), b.and_(b.lshr(self._address(site), 2), ADDRESS_SETS - 1))

    def _release(self, site: Site) -> None:
        b = self.b
        b.store(self._own(_RELEASES), b.add(b.load(I64, self._own(_RELEASES)), 1))
        known = b.splat(b.or_(b.load(I64, self._own(_ACQUIRED)), b.shl(1, b.and_(self.program, 63))), site.shape)
        b.emit("atomic", known.type, (self._address_sets(site), known, site.lanes_on(b, self.get)), ("or", *_RELAXED))

    def _acquire(self, site: Site) -> None:
        b = self.b
        heard = fold(b, "or", self._load(self._address_sets(site), site.lanes_on(b, self.get)))
        b.store(self._own(_ACQUIRED), b.or_(b.load(I64, self._own(_ACQUIRED)), heard))
