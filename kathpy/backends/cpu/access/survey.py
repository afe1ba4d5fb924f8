"""What a nest meets along its vector axis, which decides the shape of its loops.

Each access is one of these along that axis:

    uniform       one address          read once, as a scalar
    contiguous    a step of 1          whole vectors
    strided       another step         vectors and shuffles if the step is small, else a gather
    gathered      no step              a gather or a scatter

An index that is taken apart, as in `x % 64 + x // 64 * 200`, has a step only between two multiples of 64. The nest
then *cuts* its axis into segments there. Within one, `x // 64` is a scalar and `x % 64` counts up.
"""

from collections.abc import Collection, Iterable, Sequence

from kathpy.backends.cpu.access.patterns import Pattern, find_pattern
from kathpy.backends.cpu.context import Context
from kathpy.backends.cpu.passes.costs import SHORTEST_RUN, own_cost, regular_slope
from kathpy.backends.cpu.plan import Plan
from kathpy.backends.cpu.plan.demand import Limit
from kathpy.backends.cpu.quotients import shares_divisor
from kathpy.bir.analysis.axes import NO_AXIS, inner_axis, is_elementwise, is_uniform, source_axes
from kathpy.bir.analysis.boxes import DIVIDING, NEGATED, can_cut, slopes_of
from kathpy.bir.analysis.forms import Atom, Axes, Form
from kathpy.bir.analysis.indices import DIVISIONS, Seen, operands_of, own_axes
from kathpy.bir.ir import Value

# Where a nest may cut. The last two include periods known only at run time: not within others, or all.
NEVER, AT_CONSTANTS, AT_OUTERMOST, ANYWHERE = range(4)
Along = tuple[Value, int]  # a tile or an access, and which of its own axes the vectors run along
MOST_UNROLLED = 8  # vectors in a row that has no loop
_LIGHT = 6  # instructions for each vector
_WORTH_CUTTING = 3  # vectors in a period, from which a division that no address needs is worth a cut


def split_pointer(plan: Plan, pointer: Value, axes: Axes) -> tuple[Seen, list[Seen]]:
    """The pointer that offsets are added to, and those offsets, each before it is widened."""
    def is_open(tile: Value, kind: str) -> bool:
        return (tile.kind == kind or source_axes(tile) is not None) and not plan.is_stored(tile)

    offsets = []
    while is_open(pointer, "ptradd"):
        (pointer, axes), *added = operands_of(pointer, axes)
        for offset, view in added:
            while is_open(offset, "sext") and offset.source.type.bits >= 32:
                ((offset, view),) = operands_of(offset, view)
            offsets.append((offset, view))
    return (pointer, axes), offsets


class Survey:
    """Of the computation of `tiles`, and the addresses and masks of `stores`. All have one shape.

    A nest that has a loop over the axis `across` inside its loop over vectors says so.
    """

    def __init__(self, context: Context, tiles: Sequence[Value], stores: Sequence[Value], cutting: int,
                 across: int = NO_AXIS) -> None:
        self.context, self.indices, self.across = context, context.plan.indices, across
        shapes = [tile.type.shape for tile in (*tiles, *[store.pointer for store in stores])]
        self.axis = inner_axis(shapes[0]) if shapes else NO_AXIS
        self.cuts: dict[Atom, None] = {}
        self.patterns: dict[Along, Pattern | None] = {}  # of the loads that may be gathered
        self._tiles, self._stores = dict.fromkeys(tiles), stores
        self._walk()
        if cutting and context.options.enabled("segments") and not self._reads_in_place:
            # Segments with too few elements to move are slower than gathers.
            periods = [atom.period for atom in self._wanted if atom.period]
            self._shortest = 0 if min(periods, default=0) * self._periodic >= SHORTEST_RUN else SHORTEST_RUN
            self.cuts = dict.fromkeys(atom for atom in self._wanted if self._may_cut(atom, cutting))
            if self.cuts:
                self._walk()
        self.segmented = self._everywhere(self._within_cuts)  # accesses and divisions that have a step in a segment
        self.stepping = self._everywhere(self.accesses)  # the accesses that need no gather

    def _walk(self) -> None:
        self.cost = 0  # a rough count of instructions for each vector
        self.bits = 8  # of the widest element in a vector
        self.packed_bits = 8  # the same without masks, or 32 unless all is narrow integers side by side in memory
        self.shares_divisor = self._reads_in_place = False
        self.accesses: dict[Seen, None] = {}  # that have a step
        self.conditions: dict[Seen, None] = {}  # that the masks of accesses need
        self.bounds: dict[Seen, None] = {}  # limits that only a `select` asks about
        self._wanted: dict[Atom, None] = {}
        self._periodic = 0  # how many accesses want a short period
        self._within_cuts: set[Seen] = set()
        self._moves: dict[Seen, bool] = {}
        for tile in self._tiles:
            self._visit(tile, own_axes(tile), is_vector=True)
        for store in self._stores:
            self._moves[store, own_axes(store.pointer)] = self._visit_access(store, own_axes(store.pointer))

    def _may_cut(self, atom: Atom, cutting: int) -> bool:
        if self.across in atom.axes or not can_cut(self.indices, atom, self.axis):
            return False
        if atom.period and atom.period < self._shortest:
            return False
        under = [self.indices.slope(operand, self.axis) for operand in atom.operands]
        if atom.kind in DIVISIONS and not atom.period:
            needed = ANYWHERE if under[0] and under[0].breaks else AT_OUTERMOST
            if cutting < needed or atom.operands[1].axes:
                return False
        return all(slope and all(self._may_cut(inner, cutting) for inner in slope.breaks) for slope in under)

    def _is_cut(self, forms: Iterable[Form]) -> bool:
        """Whether all have steps within a segment."""
        slopes = [self.indices.slope(form, self.axis) for form in forms]
        return all(slope and all(atom in self.cuts for atom in slope.breaks) for slope in slopes)

    def along(self, tile: Value, axes: Axes) -> Along:
        return tile, axes.index(self.axis) if self.axis != NO_AXIS and self.axis in axes else NO_AXIS

    def _everywhere(self, chosen: Iterable[Seen]) -> set[Along]:
        """A reader knows a tile by its own axis alone, so a fact must hold for each way in which the nest sees it."""
        chosen = set(chosen)
        others = {self.along(*seen) for seen in self._moves if seen not in chosen}
        return {self.along(*seen) for seen in chosen} - others

    def testable(self, terms: Collection[Seen], last_row: Limit | None) -> tuple[list[Seen], set[Along]]:
        """The conditions that a test before a loop can show to be true throughout it.

        A limit `across` the loop that is the same in every program is likely to fail, unless the rows stop there.
        """
        axes = [self.axis] + [self.across] * (self.across != NO_AXIS)

        atoms = filter(None, [self.indices.of(*term).atom for term in terms])
        opposites = {(atom.kind, *atom.operands[::-1]) for atom in atoms}  # as in a concatenation

        def is_testable(term: Value, view: Axes) -> bool:
            slopes = slopes_of(self.indices, self.indices.of(term, view), axes)
            periods = [atom for slope in (slopes or {}).values() for atom in slope.breaks if atom.kind in DIVISIONS]
            own, limit = self.indices.of(term, view).atom, self.context.plan.demand.limit_of(term, view)
            if limit and limit[0] == self.across and limit[1] is not last_row and limit[1].is_fixed:
                return False
            is_opposed = own is not None and (NEGATED.get(own.kind), *own.operands) in opposites
            return slopes is not None and all(atom in self.cuts for atom in periods) and not is_opposed

        found = self._everywhere(term for term in terms if is_testable(*term))
        return [term for term in terms if self.along(*term) in found], found

    def _visit(self, tile: Value, axes: Axes, is_vector: bool = False) -> bool:
        """Whether the tile differs between the lanes of a vector."""
        if (tile, axes) not in self._moves:
            self._moves[tile, axes] = bool(tile.type.shape) and not is_uniform(tile) and self._find(tile, axes)
        if is_vector or self._moves[tile, axes]:
            self.bits = max(self.bits, tile.type.bits)
            is_unpacked = (tile.type.is_float and is_elementwise(tile)) or (tile.type.bits == 1 and is_vector)
            self._pack(tile.type.bits, not is_unpacked)
        return self._moves[tile, axes]

    def _pack(self, bits: int, is_possible: bool = True) -> None:
        self.packed_bits = max(self.packed_bits, bits if is_possible else 32)

    def _find(self, op: Value, axes: Axes) -> bool:
        context, moves = self.context, self.along(op, axes)[1] != NO_AXIS
        if (view := context.view(op)) is not None:
            self._reads_in_place |= moves and (view in context.in_place or op not in context.views)
            self._pack(8, not moves or (view.element.bits > 1 and view.is_consecutive(axes.index(self.axis))))
            return moves
        if op.kind == "load":
            return moves and self._visit_access(op, axes)
        if not is_elementwise(op) and source_axes(op) is None:  # what it reads is in memory, or uniform
            self.bits = max(self.bits, context.plan.widest(op))
            self._pack(32)
            return moves
        if op.kind in DIVISIONS and moves and (step := self._division_step(op, axes)) is not None:
            return step != 0
        if op.kind == "select":
            self.bounds.update((term, None) for term in self.indices.conjuncts(op.condition, axes)
                               if context.plan.demand.limit_of(*term))
        moves = True in [self._visit(*operand) for operand in operands_of(op, axes)]
        self.cost += moves and own_cost(op)
        self.shares_divisor |= shares_divisor(op)
        return moves

    def _division_step(self, op: Value, axes: Axes) -> int | None:
        """Within a segment, if the cuts give it one."""
        form = self.indices.of(op, axes)
        slope = self.indices.slope(form, self.axis)
        if slope is None or not slope.breaks or slope.step.number not in (0, 1):
            return None
        long = _WORTH_CUTTING * self.context.lanes(32)
        if op.kind in DIVIDING and all((atom.period or long) >= long for atom in slope.breaks):
            self._wanted.update(dict.fromkeys(slope.breaks))
        is_exact = all(atom.kind in DIVISIONS for atom in slope.premises)
        if not is_exact or not self._is_cut([form]):
            return None
        self._within_cuts.add((op, axes))
        return slope.step.number

    def _visit_access(self, op: Value, axes: Axes) -> bool:
        indices, pointer = self.indices, self.indices.of(op.pointer, axes)
        slope = regular_slope(indices, pointer, self.axis) if self.context.options.enabled("runs") else None
        if slope and slope.breaks and not slope.is_flat and self._is_short_pattern(op, axes):
            slope = None
        forms = [pointer]
        if slope and slope.is_flat and op.kind == "load" and op.mask is not None and self.axis in pointer.axes:
            forms.append(indices.of(op.mask, axes))
        slopes = [regular_slope(indices, form, self.axis) for form in forms] if slope else []
        for each in filter(None, slopes):
            self._wanted.update(dict.fromkeys(each.breaks))
        periods = [atom for atom in slope.breaks if atom.kind in DIVISIONS] if slope else []
        self._periodic += any(atom.period and atom.period < SHORTEST_RUN for atom in periods)
        is_shared = op.kind == "load" and self.axis not in pointer.axes
        if is_shared and op.mask is not None and self.axis in indices.of(op.mask, axes).axes:
            slope = None
        if slope and self._is_cut(forms):
            self._within_cuts.add((op, axes))
            if slope.is_flat and op.kind == "load":
                return False
        if is_shared:
            self._pack(32)
        elif slope is None or slope.is_flat or any(atom not in self.cuts for atom in periods):
            self._visit_gather(op, axes)
        else:
            self.accesses[op, axes] = None
            self._pack(op.pointer.type.pointee.bits, slope.step.number == op.pointer.type.pointee.size)
        if op.mask is not None:
            self.conditions.update(dict.fromkeys(indices.conjuncts(op.mask, axes)))
            before = self.cost, self.packed_bits
            self._visit(op.mask, axes)
            self.cost, self.packed_bits = before  # most vectors need no mask
        self.bits = max(self.bits, op.pointer.type.pointee.bits)
        return True

    def _pattern(self, op: Value, axes: Axes) -> Pattern | None:
        along = self.along(op, axes)
        if along not in self.patterns and op.kind == "load" and self.context.options.enabled("patterns"):
            self.patterns[along] = find_pattern(self.context.plan.bounds.of(op.pointer), along[1],
                                                op.type.shape[along[1]])
        return self.patterns.get(along)

    def _is_short_pattern(self, op: Value, axes: Axes) -> bool:
        """Whether straight code will know the places of each vector, which is quicker than finding where they break."""
        is_short = op.pointer.type.shape[self.along(op, axes)[1]] <= MOST_UNROLLED * self.context.lanes(32)
        return is_short and self._pattern(op, axes) is not None

    def _visit_gather(self, op: Value, axes: Axes) -> None:
        root, offsets = split_pointer(self.context.plan, op.pointer, axes)
        wanted, cost = dict(self._wanted), self.cost
        if sum([self._visit(*seen) for seen in (root, *offsets)]) > 1:
            self.bits = 64
        if self._pattern(op, axes):  # its indices will seldom be computed
            self._wanted, self.cost = wanted, cost
        self.cost += SHORTEST_RUN
        self._pack(32)

    @property
    def is_light(self) -> bool:
        """Whether moving the data takes most of the time, so that a main loop should serve any run-time step."""
        return self.cost <= _LIGHT
