"""How many lanes and vectors the trips of a nest have, and which masks its main loop does without."""

from collections.abc import Sequence

from kathpy.backends.cpu.access.reader import Reader, Runs, Stretch
from kathpy.backends.cpu.access.survey import MOST_UNROLLED, NEVER, Survey
from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.plan.demand import Limit, Need
from kathpy.bir.analysis.axes import NO_AXIS, inner_axis, long_axes, replaced
from kathpy.bir.analysis.forms import lowest_bit
from kathpy.bir.ir import Value
from kathpy.bir.types import I64, Shape

MOST_VECTORS = 4  # in one trip
ALL_LANES = 1 << 20
_MOST_UNROLLED_COST = 240  # instructions
_LIGHT = 32  # instructions for each vector, below which a comparison and a select are worth saving


def _power_within(number: int) -> int:
    """The greatest power of two up to a number, and at least 1."""
    return 1 << max(number, 1).bit_length() - 1


class Layout:
    """For computing `tiles` and making `stores`, which all have `shape`, as far as `need` asks.

    With `cutting`, a trip may have lanes that are not active. `across` is an axis that the caller loops over inside
    each trip. Without `has_edges`, all trips are alike. If it `only_maps`, an element may be computed twice, and
    `lanes` may differ from trip to trip.
    """

    def __init__(self, context: Context, shape: Shape, need: Need, tiles: Sequence[Value], *,
                 stores: Sequence[Value] = (), cutting: int = NEVER, across: int = NO_AXIS, has_edges: bool = True,
                 only_maps: bool = False, most_lanes: int = ALL_LANES, most_vectors: int = MOST_VECTORS) -> None:
        self.context, self.b, self.shape, self.across, self.only_maps = context, context.b, shape, across, only_maps
        self.axis = inner_axis(shape)
        self.has_edges = has_edges and self.axis != NO_AXIS and context.options.enabled("edges")
        self.extents = context.extents(shape, need)
        limit, self.length = (need[self.axis], shape[self.axis]) if shape else (None, 1)
        self.granule = min(self.length, context.granule(limit)) if limit else self.length  # divides the extent

        self.survey = Survey(context, tiles, stores, cutting if min(self.granule, most_lanes) > 1 else NEVER, across)
        self.cuts = list(self.survey.cuts)
        is_read_past = limit in context.plan.demand.read_to_granule or limit in context.dot_granules
        is_exact = bool(stores) or (only_maps and across != NO_AXIS and not is_read_past)
        width = context.count_within(limit, self.length).integer if limit and is_exact and not limit.scalars else 0
        self.lanes = self._choose_lanes(most_lanes, width or self.length)
        has_untested = self._choose_conditions(None if across == NO_AXIS else need[across])
        if width and self.has_edges and not self.cuts:
            self.extents, self.granule = replaced(self.extents, self.axis, self.b.const(I64, width)), lowest_bit(width)
        if stores:
            self._skip_masked_rows(need)

        # Whether an argument may end each row early, though it often is the tile's width.
        self.has_ragged_rows = any(each and each.scalars and each.is_fixed for each in (limit, *self._row_limits()))
        usual = self._usual_length()
        if not has_edges or (limit in context.dot_granules and not self.conditions):
            usual = min(usual, self.granule)
        elif self.has_ragged_rows and not context.traits.has_free_masks:
            usual = min(usual, self.length // 4)  # or the edge loop would take up to half of each row
        may_pack = only_maps and across == NO_AXIS and self.has_edges and self.survey.bits <= 32 and not has_untested
        packed = context.packed_lanes(self.survey.packed_bits) if may_pack else self.lanes
        self.main_lanes = packed if self.survey.packed_bits < 32 and self.lanes < packed <= usual else self.lanes
        by_cost = 4 if self.survey.cost <= 40 else 2 if self.survey.cost <= 100 else 1
        self.vectors = min(_power_within(usual // self.main_lanes), most_vectors, by_cost)
        # Whether what each row spends on finding its bounds and masks would show.
        self.has_lean_rows = (bool(self.conditions) and not self.cuts and len(long_axes(shape)) > 1
                              and self.survey.cost <= _LIGHT // 2 and self.lanes > 1)

        # These change as the loops are built.
        self.is_unrolling = False  # whether the trip in hand is part of straight code
        self.plain = Elements(context)
        self.runs: Runs = {}
        self.elements = self.reader(Stretch(context.zero, self.extents[self.axis] if shape else context.zero))

    def _choose_lanes(self, most: int, width: int) -> int:
        """A segment that is shorter than a vector is one narrower vector with a mask, or two that overlap."""
        lanes = min(self.context.lanes(self.survey.bits), self.granule, most)
        period = min([lanes, width, *[atom.period or lanes for atom in self.cuts]])
        overlaps = self.only_maps and not self.context.traits.has_free_masks
        return _power_within(period if overlaps else 2 * period - 1)

    def _choose_conditions(self, last_row: Limit | None) -> bool:
        """Those that the main loop takes as true. Gives whether any are left in it."""
        survey = self.survey
        is_long_and_light = self.length >= 4 * MOST_VECTORS * self.lanes and survey.cost <= _LIGHT
        wanted = {**survey.conditions, **(survey.bounds if survey.conditions or is_long_and_light else {})}
        self.conditions, self.true = survey.testable(wanted if self.has_edges else (), last_row)
        return len(self.conditions) < len(wanted)

    def _skip_masked_rows(self, need: Need) -> None:
        """Stores want no row past a limit, however it is rounded for other nests."""
        for axis, limit in enumerate(need):
            if limit and limit.is_fixed and axis != self.axis:
                count = self.context.count_within(limit, if_wrapped=limit.length)
                self.extents = replaced(self.extents, axis, self.b.smin(self.b.smax(count, 1), self.extents[axis]))

    def _row_limits(self) -> list[Limit]:
        found = filter(None, [self.context.plan.demand.limit_of(*term) for term in self.conditions])
        return [limit for axis, limit in found if axis == self.axis]

    def _usual_length(self) -> int:
        """Of the part of a segment that has no masks, as far as that is known already."""
        counts = [self.context.count_within(limit, limit.length).integer
                  for limit in self._row_limits() if not limit.scalars]
        return min([self.length, *[atom.period or self.length for atom in self.cuts], *counts])

    def reader(self, stretch: Stretch) -> Reader:
        return Reader(self.survey, self.lanes, self.plain, stretch, self.runs)

    def is_short(self, length: int) -> bool:
        """Whether a segment is quickest with no loop at all."""
        count, most = -(-length // self.lanes), MOST_UNROLLED if self.across == NO_AXIS else MOST_VECTORS
        is_small = count <= most and count * self.survey.cost <= _MOST_UNROLLED_COST
        return is_small and self.has_edges and self.main_lanes == self.lanes and self.context.options.enabled("unroll")
