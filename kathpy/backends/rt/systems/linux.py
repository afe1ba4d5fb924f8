"""Linux. Futexes keep no state in the process, so nothing needs repair after `fork`."""

from kathpy.backends.rt.names import OPENMP_PLACES
from kathpy.backends.rt.routine import Argument, Field, Routine
from kathpy.backends.rt.systems.posix import Posix
from kathpy.bir.ir import Value, Variable
from kathpy.bir.types import I8, I32, I64, PTR
from kathpy.target import FAMILIES

_FUTEX_WAIT_PRIVATE, _FUTEX_WAKE_PRIVATE = 128, 129
_CLOCK_MONOTONIC = 1

_MOST_CPUS = 4096
_MASK_BYTES = _MOST_CPUS // 8
# The CPUs that workers may use. Then whether those are more than a thread would inherit, and room to work.
_CPUS = Variable("kathpy.cpus", _MASK_BYTES + 8 + 4 * _MOST_CPUS)
_IS_WIDER, _ROOM = Field(_CPUS.name, _MASK_BYTES, I32), Field(_CPUS.name, _MASK_BYTES + 8, I32)
_PATH_BYTES, _NO_QUOTA = 4096, 1 << 30


def _system_call(b: Routine, name: str, *arguments: Argument) -> Value:
    """Affinity too is asked by number: a library linked without libc would get an ancient `sched_getaffinity`."""
    number = FAMILIES[b.target.family].linux_calls[name]
    return b.call("syscall", number, *arguments, returns=I64, fixed=1)


def _count_cpus(b: Routine) -> Value:
    def add_word(offset: Value, count: Value) -> list[Value]:
        return [b.add(count, b.unary("popcount", b.load(I64, b.ptradd(b.symbol(_CPUS.name), offset))))]

    return b.loop(0, _MASK_BYTES, 8, [b.i64(0)], add_word)[0]


def _add_cpus(b: Routine, offset: Value, bits: Value) -> None:
    word = b.ptradd(b.symbol(_CPUS.name), offset)
    b.store(word, b.or_(b.load(I64, word), bits))


def _add_affinity(b: Routine, thread: Argument) -> None:
    mask = b.address(_ROOM)
    size = _system_call(b, "sched_getaffinity", thread, _MASK_BYTES, mask)
    b.each(0, size, 8, lambda offset: _add_cpus(b, offset, b.load(I64, b.ptradd(mask, offset))))


def _add_openmp_places(b: Routine) -> None:
    """With OMP_PROC_BIND, OpenMP pins the main thread as it loads. Its places tell what the process had before."""
    def add_cpu(index: Value) -> None:
        cpu = b.and_(b.resize(b.load(I32, b.ptradd(ids, b.mul(b.resize(index, I64), 4))), I64), _MOST_CPUS - 1)
        _add_cpus(b, b.mul(b.lshr(cpu, 6), 8), b.shl(b.i64(1), b.and_(cpu, 63)))

    def add_place(place: Value) -> None:
        count = b.call(count_cpus, place, returns=I32)
        fits = b.sle(count, _MOST_CPUS)
        b.when(fits, lambda: b.call(list_cpus, place, ids))
        b.each(0, b.select(fits, count, 0), 1, add_cpu)

    b.function.attrs["optional"] = OPENMP_PLACES
    ids, (count_places, count_cpus, list_cpus) = b.address(_ROOM), map(b.symbol, OPENMP_PLACES)
    b.when(b.is_set(count_places), lambda: b.each(0, b.call(count_places, returns=I32), 1, add_place))


def _scan(b: Routine, path: Argument, format: str, *places: Value) -> None:
    file = b.call("fopen", path, "re", returns=PTR)
    b.when(b.is_set(file), lambda: (b.call("fscanf", file, format, *places, fixed=2), b.call("fclose", file)))


def _quota(b: Routine) -> Value:
    """The cores' worth of time that control groups allow, rounded up: the least from this process's to the root."""
    def read_numbers(folder: str, name: str, *places: Value) -> None:
        b.call("snprintf", path, _PATH_BYTES, f"/sys/fs/cgroup{folder}%s/{name}", group, fixed=3)
        _scan(b, path, " ".join(["%ld"] * len(places)), *places)

    def visit_group(least: Value, has_more: Value) -> list[Value]:
        b.store(allowed, b.i64(0))
        read_numbers("", "cpu.max", allowed, period)  # version 2, where "max" reads as no number
        read_numbers("/cpu", "cpu.cfs_quota_us", allowed)  # version 1
        read_numbers("/cpu", "cpu.cfs_period_us", period)
        time, every = b.load(I64, allowed), b.smax(b.load(I64, period), 1)
        cores = b.select(b.slt(0, time), b.binary("udiv", b.add(time, b.sub(every, 1)), every), _NO_QUOTA)
        slash = b.call("strrchr", group, ord("/"), returns=PTR)
        b.when(b.is_set(slash), lambda: b.store(slash, b.const(I8, 0)))
        return [b.smin(least, cores), b.cast("bitcast", slash, I64)]

    def visit_line(least: Value) -> list[Value]:
        return [b.repeat([least, b.i64(1)], lambda least, has_more: b.ne(has_more, 0), visit_group)[0]]

    def has_line(least: Value) -> Value:
        return b.eq(b.call("fscanf", file, " %*[^/]%2000[^\n]", group, fixed=2, returns=I32), 1)

    def visit_all() -> Value:
        (least,) = b.repeat([b.i64(_NO_QUOTA)], has_line, visit_line)
        b.call("fclose", file)
        return least

    path, allowed, period = b.address(_ROOM), b.stack(8), b.stack(8)
    group = b.ptradd(path, _PATH_BYTES)
    b.store(period, b.i64(1))
    file = b.call("fopen", "/proc/self/cgroup", "re", returns=PTR)
    return b.either(b.is_set(file), visit_all, lambda: b.i64(_NO_QUOTA))


class Linux(Posix):
    variables = (_CPUS,)
    stops_at_unload = True
    map_anonymous, set_mask, stdout = 0x20, 2, "stdout"
    action_flags = 136, 0x08000004
    faults = {"SIGILL": 4, "SIGTRAP": 5, "SIGBUS": 7, "SIGFPE": 8, "SIGSEGV": 11}

    def nanoseconds(self, b: Routine) -> Value:
        time = b.stack(16)
        b.call("clock_gettime", _CLOCK_MONOTONIC, time)
        return b.add(b.mul(b.load(I64, time), 10**9), b.load(I64, b.ptradd(time, 8)))

    def count_cores(self, b: Routine) -> Value:
        b.each(0, _MASK_BYTES, 8, lambda offset: b.store(b.ptradd(b.symbol(_CPUS.name), offset), b.i64(0)))
        _add_affinity(b, 0)
        inherited = _count_cpus(b)
        _add_affinity(b, b.resize(self.process_id(b), I64))
        _add_openmp_places(b)
        usable = _count_cpus(b)
        b.write(_IS_WIDER, b.resize(b.slt(inherited, usable), I32, signed=False))
        return b.smin(usable, _quota(b))

    def enter_thread(self, b: Routine) -> None:
        b.when(b.ne(b.get(_IS_WIDER), 0),
               lambda: _system_call(b, "sched_setaffinity", 0, _MASK_BYTES, b.symbol(_CPUS.name)))

    def sleep(self, b: Routine, futex: Field, value: Value, milliseconds: int | None = None) -> None:
        limit = b.i64(0) if milliseconds is None else b.stack(16)
        if milliseconds is not None:
            b.store(limit, b.i64(0))
            b.store(b.ptradd(limit, 8), b.i64(milliseconds * 10**6))
        _system_call(b, "futex", b.address(futex), _FUTEX_WAIT_PRIVATE, b.resize(value, I64), limit)

    def wake(self, b: Routine, futex: Field, count: Value) -> None:
        _system_call(b, "futex", b.address(futex), _FUTEX_WAKE_PRIVATE, b.resize(count, I64))


SERVICES = Linux()
