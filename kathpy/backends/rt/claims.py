"""Which thread of a team runs which programs.

The grid is cut into one slice for each thread. A thread starts on its own, so that from launch to launch it
meets the same data in its cache, and then goes round the others and helps. Programs that must start in
order make one slice, and so do those of a launch that began as a small one.

Whoever works on a slice claims its next range from the slice's counter. A range starts as one program, grows
while it is quick, and shrinks towards the slice's end, so tiny programs share one claim and uneven ones balance.
Where neighbours run as one tile, slices and ranges are made of whole tiles, unless that would leave threads idle.

All that takes microseconds, and moves data between caches. So a brief launch on threads that are already spinning is
static: a range is a whole slice, and only the caller goes round, for the slices of threads that have not come.
"""

from collections.abc import Callable

from kathpy.backends.rt import launch, process, programs
from kathpy.backends.rt.routine import Routine
from kathpy.backends.rt.team import MOST_SLICES, WILL_BORROW, Team, Thread
from kathpy.bir.ir import Value
from kathpy.bir.types import I32, I64

# Nanoseconds
QUICK_RANGE = 50_000
_CLAIM = 150  # left out of what programs cost, or a tiny launch that was once shared would seem worth it for ever


def _divide_up(b: Routine, count: Value, size: Value) -> Value:
    return b.binary("udiv", b.add(count, b.sub(size, 1)), size)


def make_one_slice(b: Routine, team: Team) -> None:
    first, end = team.slice(0)
    b.write(first, 0)
    b.write(end, b.get(team.total))
    b.write(team.slices, 1)
    b.write(team.is_static, 0)
    b.write(team.grain, team.of_job(launch.GRAIN))


def cut(b: Routine, team: Team, is_brief: Value) -> None:
    """Before any program has been claimed."""
    def set_up(number: Value, start: Value) -> list[Value]:
        own = b.add(size, b.resize(b.slt(number, extra), I64, signed=False))
        stop = b.smin(b.add(start, b.mul(own, grain)), total)
        first, end = team.slice(number)
        b.write(first, start)
        b.write(end, stop)
        return [stop]

    total, most = b.get(team.total), b.smin(b.get(team.threads), MOST_SLICES)
    count = b.select(b.eq(team.of_job(launch.SCHEDULE), launch.ANY_ORDER), most, 1)
    grain = b.smin(b.get(team.grain), _divide_up(b, total, b.get(team.threads)))
    grains = _divide_up(b, total, grain)
    size = b.binary("udiv", grains, count)
    extra = b.sub(grains, b.mul(size, count))
    b.write(team.grain, grain)
    b.loop(0, count, 1, [b.i64(0)], set_up)
    b.write(team.slices, count)
    b.write(team.is_static, b.resize(b.and_(is_brief, b.eq(count, b.get(team.threads))), I32, signed=False))


def unclaimed(b: Routine, team: Team) -> Value:
    """In a grid of one slice. It is negative when threads have asked for more than there was."""
    first, end = team.slice(0)
    return b.sub(b.get(end), b.read(first))


def _claim(b: Routine, team: Team, thread: Thread, slice: Value, wanted: Value) -> list[Value]:
    """The first program of a range and its size, which is not positive if this thread is done with the slice."""
    def take() -> list[Value]:
        # With others about, a range is at most half of a fair share of what is left.
        threads = b.get(team.threads)
        among_all = b.select(b.eq(threads, 1), 1, b.add(threads, threads))
        share = b.binary("udiv", left, b.select(b.eq(b.get(team.slices), 1), among_all, 2))
        grain = b.get(team.grain)
        size = b.mul(_divide_up(b, b.smax(b.smin(wanted, share), 1), grain), grain)
        size = b.select(b.ne(b.get(team.may_wait), 0), b.i64(1), size)
        size = b.select(b.ne(b.get(team.is_static), 0), left, size)
        first = b.update("add", counter, size)
        return [first, b.smin(size, b.sub(end, first))]

    counter, limit = team.slice(slice)
    end = b.get(limit)
    left = b.sub(end, b.read(counter))
    goes_for_help = b.and_(b.eq(b.get(thread.number), 0), b.eq(b.get(team.help), WILL_BORROW))
    goes_on = b.and_(b.eq(b.read(team.status), 0), b.not_(goes_for_help))
    return list(b.branch(b.and_(goes_on, b.slt(0, left)), take, lambda: [end, b.i64(0)]))


def run(b: Routine, team: Team, scratch: Value, after_range: Callable[[Value, Value], None]) -> Value:
    """Run ranges until none is left. Gives the time for one program of the largest, or 0 if there was none.

    `after_range` is told the time, and what a program cost.
    """
    def visit(turn: Value, *timing: Value) -> list[Value]:
        def claim_and_run(wanted: Value, largest: Value, cost: Value) -> list[Value]:
            first, size = _claim(b, team, thread, slice, wanted)

            def run_range() -> list[Value]:
                programs.run_range(b, b.get(team.job), scratch, first, size)
                now = process.now(b)
                time = b.sub(now, b.get(thread.range_began))
                b.write(thread.range_began, now)
                each = b.smax(b.binary("udiv", b.smax(b.sub(time, _CLAIM), 0), size), 1)
                after_range(now, each)
                larger = b.shl(size, b.select(b.slt(time, QUICK_RANGE // 8), b.i64(3), 1))
                return [b.select(b.slt(time, QUICK_RANGE), larger, b.smax(b.lshr(size, 1), 1)),
                        b.smax(largest, size), b.select(b.sle(largest, size), each, cost)]

            return list(b.branch(b.slt(0, size), run_range, lambda: [b.i64(0), largest, cost]))

        place = b.add(own, turn)
        slice = b.select(b.slt(place, slices), place, b.sub(place, slices))
        return list(b.repeat([b.i64(1), *timing], lambda wanted, *timing: b.ne(wanted, 0), claim_and_run)[1:])

    thread, slices = Thread(scratch), b.get(team.slices)
    number = b.get(thread.number)
    own = b.either(b.slt(number, slices), lambda: number, lambda: b.binary("urem", number, slices))
    stays = b.and_(b.ne(b.get(team.is_static), 0), b.ne(number, 0))
    return b.loop(0, b.select(stays, 1, slices), 1, [b.i64(0), b.i64(0)], visit)[1]
