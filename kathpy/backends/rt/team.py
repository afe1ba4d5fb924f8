"""The state of one launch, which lies in the caller's arena, and of each thread in it, which lies in its scratch."""

from kathpy.backends.rt import launch
from kathpy.backends.rt.process import MOST_THREADS
from kathpy.backends.rt.routine import Field, Routine
from kathpy.bir.ir import Value
from kathpy.bir.types import I32, I64, PTR

MOST_SLICES = 64
_LINES = 128  # bytes between words that different threads write, since cores fetch cache lines in pairs
_SLICES = 2 * _LINES
_HANDLES = _SLICES + MOST_SLICES * _LINES
TEAM_BYTES = _HANDLES + 8 * MOST_THREADS

# Who helps the caller.
UNDECIDED, NOBODY, WORKERS = 0, 1, 2
WILL_BORROW, BORROWED = 3, 4  # the application's threads, which can be had only between ranges of programs


class Team:
    def __init__(self, b: Routine, address: Value) -> None:
        self.b, self.address = b, address
        # Only the caller writes these, and but for the last one, only before others can see them.
        self.job = Field(address, 0, PTR)
        self.total = Field(address, 8, I64)  # programs
        self.began = Field(address, 16, I64)
        self.threads = Field(address, 24, I64)
        self.slices = Field(address, 32, I64)
        self.float_mode = Field(address, 40, I64)
        self.help = Field(address, 48, I32)
        self.may_wait = Field(address, 52, I32)
        self.is_static = Field(address, 56, I32)  # see `claims`
        self.grain = Field(address, 64, I64)  # ranges are multiples of so many programs
        self.next_check = Field(address, 72, I64)  # the time at which to look for an interrupt

        self.running = Field(address, _LINES, I32)  # threads that may be in a program
        # See `waits`.
        self.stuck = Field(address, _LINES + 4, I32)
        self.growing = Field(address, _LINES + 8, I32)  # a lock
        self.extras = Field(address, _LINES + 16, I64)
        self.progress = Field(address, _LINES + 24, I64)

    def of_job(self, offset: int) -> Value:
        return self.b.load(I64, self.b.ptradd(self.b.get(self.job), offset))

    @property
    def status(self) -> Field:
        return Field(self.b.get(self.job), launch.LAUNCH + launch.STATUS, I64)

    @property
    def cost(self) -> Field:
        """Nanoseconds for one program in the kernel's last launch, or 0 before the first."""
        return Field(self.b.cast("bitcast", self.of_job(launch.HISTORY), PTR), 0, I32)

    @property
    def was_brief(self) -> Field:
        """The last launch on borrowed threads, as a whole. `cost` may be of programs that are cheaper than most."""
        return self.cost._replace(offset=4)

    def slice(self, number: Value | int) -> tuple[Field, Field]:
        """Its first program not yet claimed, and its end."""
        base = self.b.ptradd(self.address, self.b.mul(number, self.b.i64(_LINES)))
        return Field(base, _SLICES, I64), Field(base, _SLICES + 8, I64)

    def handle(self, number: Value) -> Value:
        """The place for that of an extra thread."""
        return self.b.ptradd(self.address, self.b.add(self.b.mul(number, 8), _HANDLES))


class Thread:
    def __init__(self, scratch: Value) -> None:
        self.team = Field(scratch, launch.THREAD, PTR)
        self.number = Field(scratch, launch.THREAD + 8, I64)  # the caller's is 0
        self.range_began = Field(scratch, launch.THREAD + 16, I64)
        self.is_stuck = Field(scratch, launch.THREAD + 24, I32)
