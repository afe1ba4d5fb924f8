"""Put checks around each load, store and atomic of a kernel.

    unless the range of the addresses is plainly inside the argument:
        if a lane that is on lies outside it, or has wrapped: record it, and end the program
    look for races; note undefined lanes
    the access, unchanged

The new function takes the kernel's parameters and then `EXTRAS`, and `FIELDS` for each pointer among them.
"""

from kathpy.bir.analysis.indices import Indices
from kathpy.bir.analysis.ranges import Ranges, Unbounded
from kathpy.bir.ir import Function, Parameter, Value
from kathpy.bir.passes.carry import carry
from kathpy.bir.passes.prune import prune
from kathpy.bir.queries import synchronises
from kathpy.bir.rules import uniform_scalar
from kathpy.bir.types import I1, I64, pointer_to
from kathpy.debug.check import record
from kathpy.debug.check.flow import ShadowRewriter
from kathpy.debug.check.races import Protocol, Races, ShadowLayout
from kathpy.debug.check.record import Recorder, Site, find_sites, fold
from kathpy.debug.check.shadows import Origins, Undefined, Unwrapped, argument_sets

EXTRAS = {"record": pointer_to(I64), "orders": pointer_to(I64), "base": I64}
FIELDS = ("start", "end", "writers", "readers")  # of the argument's bytes; the displacements of its shadow
ANYWHERE = 4096, 1 << 62  # for a pointer without an argument, which is wrong only if it is null


class Survey:
    """What the host and the pass both need to know of a kernel."""

    def __init__(self, kernel: Function) -> None:
        self.function = function = prune(carry(kernel))  # so that addresses are computed, not carried
        self.sites = find_sites(function)
        self.pointers = [position for position, param in enumerate(function.params) if param.type.is_pointer]
        sets = argument_sets(function)
        self.protocol = Protocol(self.sites.values(), lambda site: sets.get(site.pointer, 0))
        self.grains = dict.fromkeys(self.pointers, 8)  # the bytes of the smallest step that each pointer takes
        for pointer, arguments in sets.items():
            for position in self.pointers:
                if arguments >> position & 1:
                    self.grains[position] = min(self.grains[position], pointer.type.pointee.size)


def instrument(survey: Survey, checks: frozenset[str], shadow: ShadowLayout | None) -> Function:
    """`checks` names any of bounds, overflow and undefined. With a shadow, races are found too."""
    old = survey.function
    extras = {**EXTRAS, **{f"{position}.{field}": I64 for position in survey.pointers for field in FIELDS}}
    new = Function(old.name, [*old.parameters, *[Parameter(f"check.{name}") for name in extras]],
                   [*[param.type for param in old.params], *extras.values()], old.attrs, old.loc)
    instrumenter = _Instrumenter(survey, new, dict(zip(extras, new.params[len(old.params):])), checks, shadow)
    return prune(instrumenter.run(new.params[:len(old.params)]))


class _Instrumenter(ShadowRewriter):
    def __init__(self, survey: Survey, new: Function, extras: dict[str, Value], checks: frozenset[str],
                 shadow: ShadowLayout | None) -> None:
        super().__init__(survey.function, new)
        self.sites, self.extras, self.checks = survey.sites, extras, checks
        self.indices = Indices(survey.function)
        self.origins, self.unwrapped = Origins(self), Unwrapped(self, "overflow" in checks)
        numbers = {op: site.number for op, site in self.sites.items() if "undefined" in checks}
        self.undefined = Undefined(self, numbers)
        self.shadows = self.origins, self.unwrapped, self.undefined
        self.recorder = Recorder(self.b, extras["record"], len(self.sites))
        self.races = shadow and Races(self.origins, self.recorder, survey.protocol, shadow, extras["base"],
                                      extras["orders"], lambda at, plane: extras[f"{at}.{FIELDS[2 + plane]}"])

    def visit(self, op: Value) -> None:
        site = self.sites.get(op)
        if site is None:
            return super().visit(op)
        if self.checks & {"bounds", "overflow"}:
            self.b.branch(self.is_plainly_safe(site), None, lambda: self.check_lanes(site), "likely")
        if site.data is not None and self.undefined.varies(site.data):
            self.recorder.warn(site, self.undefined.under(site.lanes_on(self.b, self.get), site.data))
        if self.races:
            self.races.before(site)
        super().visit(op)
        if op.kind == "load" and op.policy == "unfilled":
            self.values[op].attr = None
        if self.races:
            self.races.after(site)

    def goes_on(self, loop: Value, test: Value) -> Value:
        """A program must not wait for one that has been stopped."""
        waits = any(synchronises(op) for block in loop.blocks for op in block.walk() if op in self.sites)
        if waits:
            self.b.branch(self.recorder.has_failed(), self.recorder.stop, None, "unlikely")
        return test

    def limits(self, site: Site) -> tuple[Value, Value]:
        """For each lane, the first address that it may have and the last."""
        def limit(position: int, field: int) -> Value:
            known = self.extras.get(f"{position}.{FIELDS[field]}") if "bounds" in self.checks else None
            return known or self.b.const(I64, ANYWHERE[field])

        return (self.origins.pick(site.pointer, lambda position: limit(position, 0)),
                self.origins.pick(site.pointer, lambda position: self.b.sub(limit(position, 1), site.size)))

    def is_plainly_safe(self, site: Site) -> Value:
        """Whether scalars alone show that the addresses under its mask are in bounds, and that none wrapped."""
        def extremes(value: Value) -> tuple[Value, Value]:
            if value.type.shape and (value.type.count >= site.pointer.type.count or unwrapped.varies(value)):
                raise Unbounded
            plain = unwrapped.plain(value)
            ranges.require(fold(b, "and", b.eq(unwrapped.of(value), plain)))
            number = b.cast("bitcast", plain, I64)
            return fold(b, "smin", number), fold(b, "smax", number)

        b, unwrapped = self.b, self.unwrapped
        first, last = (uniform_scalar(b, limit) for limit in self.limits(site))
        if first is None or last is None:  # a scalar, or a tile that mixes arguments
            return b.const(I1, 0)
        ranges = Ranges(b, self.indices, extremes)
        try:
            if site.mask is not None:
                ranges.under(site.mask)
            low, high, _ = ranges.exact(self.indices.of(site.pointer))
        except Unbounded:
            return b.const(I1, 0)
        return b.and_(ranges.holds, b.and_(b.sle(first, low), b.sle(high, last)))

    def check_lanes(self, site: Site) -> None:
        b, (first, last) = self.b, self.limits(site)
        address = b.cast("bitcast", self.get(site.pointer), I64)
        meant = b.cast("bitcast", self.unwrapped.of(site.pointer), I64)
        is_bad = b.or_(b.or_(b.slt(address, first), b.slt(last, address)), b.ne(address, meant))
        self.recorder.fail(site, record.BAD_ADDRESS, b.and_(site.lanes_on(b, self.get), is_bad),
                           lambda: [b.resize(self.origins.of(site.pointer), I64), address, meant])
