"""The instructions that fetch a `Stream` while its host computes. A wrong guess at an address does no harm."""

from kathpy.backends.cpu.access.survey import Survey
from kathpy.backends.cpu.context import CACHE_LINE, Context
from kathpy.backends.cpu.elements import Elements
from kathpy.backends.cpu.plan import Plan
from kathpy.backends.cpu.plan.streams import Picked, Stream
from kathpy.backends.cpu.views import Index
from kathpy.bir.analysis.axes import NO_AXIS, follow, inner_axis, long_axes, replaced
from kathpy.bir.analysis.forms import sum_facts
from kathpy.bir.ir import Value
from kathpy.bir.types import I64, VOID

_FITS_FIRST_LEVEL = 8192  # bytes in a tile
_CACHED = 1 << 18  # bytes in a whole tensor
_MOST_LINES_AT_ONCE = 16
_BYTES_AHEAD, _MOST_ROWS_AHEAD = 2048, 8


def _next_program(context: Context) -> Value:
    """What follows a range of several is likely to be another thread's, whose lines a prefetch would take away."""
    b, now = context.b, context.program_ids[0]
    later = b.add(now, context.programs_at_once)
    is_ours = b.or_(b.slt(b.resize(later, I64), context.program_stop),
                    b.sle(context.program_count, context.programs_at_once))
    return b.select(is_ours, later, now)


def row_start(context: Context, stream: Stream, index: Index) -> Value:
    """The address of the row that will stand where `index` does now."""
    b = context.b
    shifted: dict[Value, Value] = {}
    if stream.variable is not None:
        now = context.scalar(stream.variable)
        shifted[stream.variable] = b.add(now, context.scalar(stream.step)) if stream.step else _next_program(context)
    elements = Elements(context, scalar=lambda value: context.recompute(value, shifted))
    return elements.at(stream.pointer, replaced(index, inner_axis(stream.shape), context.zero))


def _fetch(context: Context, stream: Stream, start: Value, lines: int) -> None:
    level = 1 if stream.pointer.type.count * stream.size <= _FITS_FIRST_LEVEL else 2
    for line in range(lines):
        context.b.emit("prefetch", VOID, (context.b.ptradd(start, line * CACHE_LINE),), level)


def fetch_beside(context: Context, stream: Stream, row: Value, column: Value, count: int) -> None:
    """From a nest of the same shape, the counterpart of the elements in hand."""
    start = context.b.ptradd(row, context.b.mul(column, stream.size))
    _fetch(context, stream, start, -(-count * stream.size // CACHE_LINE))


def picked_rows(survey: Survey, elements: Elements, row: Index, extents: Index) -> list[tuple[Value, Value]]:
    """Each access of a nest whose rows a table picks, with the start of a later row. No hardware foresees those."""
    context, b, found = survey.context, survey.context.b, []
    is_plain = survey.across == NO_AXIS and not survey.cuts and context.options.enabled("prefetch")
    for access, axes in survey.accesses if is_plain else ():
        pointer, long = access.pointer, long_axes(access.pointer.type.shape)
        if len(long) < 2 or context.plan.indices.step(pointer, long[-1]) != pointer.type.pointee.size:
            continue
        down, row_bytes = axes[long[-2]], pointer.type.shape[long[-1]] * pointer.type.pointee.size
        if row_bytes >= CACHE_LINE and _has_scattered_rows(context.plan, pointer, long[-2], row_bytes):
            later = b.smin(b.add(row[down], _rows_ahead(row_bytes)), b.add(extents[down], -1))
            index = replaced(replaced(row, down, later), survey.axis, context.zero)
            found.append((access, elements.at(pointer, follow(axes, index, context.zero))))
    return found


def _has_scattered_rows(plan: Plan, pointer: Value, axis: int, row_bytes: int) -> bool:
    form = plan.bounds.of(pointer)
    low, high, _ = sum_facts([term for term in form.terms if not term[0].type.is_pointer], 0)
    step = plan.bounds.step(pointer, axis)
    is_foreseen = step is not None and abs(step) <= 2 * row_bytes
    return high - low > _CACHED and not is_foreseen and not plan.indices.slope(plan.indices.of(pointer), axis)


def _rows_ahead(row_bytes: int) -> int:
    return max(1, min(_BYTES_AHEAD // row_bytes, _MOST_ROWS_AHEAD))


def fetch_picked(context: Context, picked: Picked) -> None:
    """The start of the row that a later trip or program will pick. The table is read only where that one reads it."""
    b, (stream, loads, stop) = context.b, picked
    assert stream.variable is not None
    row_bytes = min(stream.pointer.type.count * stream.size, _MOST_LINES_AT_ONCE * CACHE_LINE)
    now, step = context.scalar(stream.variable), stream.step.integer if stream.step else context.programs_at_once
    later = b.add(b.resize(now, I64), _rows_ahead(row_bytes) * step)
    will_run = b.slt(later, b.resize(context.scalar(stop), I64) if stop else context.program_stop)
    shifted = {stream.variable: b.select(b.and_(will_run, b.slt(b.resize(now, I64), later)),
                                         b.resize(later, now.type), now)}
    elements = Elements(context, scalar=lambda value: context.recompute(value, shifted))
    shifted.update({load: elements.load(load, ()) for load in loads})
    _fetch(context, stream, elements.at(stream.pointer, (context.zero,) * len(stream.shape)), row_bytes // CACHE_LINE)


def corner(context: Context, stream: Stream) -> tuple[Value, Value]:
    """The tile's first address, and the distance between its rows."""
    b, origin = context.b, (context.zero,) * len(stream.shape)
    below = replaced(origin, long_axes(stream.shape)[0], b.const(I64, 1))
    first, second = row_start(context, stream, origin), row_start(context, stream, below)
    return first, b.sub(b.cast("bitcast", second, I64), b.cast("bitcast", first, I64))


def fetch_share(context: Context, stream: Stream, corner: tuple[Value, Value], turn: Value, turns: int) -> None:
    """From a transpose, one of `turns` equal shares of the tile."""
    b, (first, stride) = context.b, corner
    rows = stream.shape[long_axes(stream.shape)[0]]
    per_row = -(-stream.shape[inner_axis(stream.shape)] * stream.size // CACHE_LINE)
    share = min(1 << (-(-rows * per_row // turns) - 1).bit_length(), _MOST_LINES_AT_ONCE)
    line = b.smin(b.mul(turn, share), rows * per_row - share)
    start = b.ptradd(b.ptradd(first, b.mul(b.lshr(line, per_row.bit_length() - 1), stride)),
                     b.mul(b.and_(line, per_row - 1), CACHE_LINE))
    for _ in range(max(1, share // per_row)):
        _fetch(context, stream, start, min(share, per_row))
        start = b.ptradd(start, stride)
