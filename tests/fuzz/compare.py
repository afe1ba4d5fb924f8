"""Run a case on one target with one set of options, between unmapped pages, and compare with the reference."""

import ctypes
import functools
import itertools
import mmap
import random
import struct
from typing import NamedTuple
from unittest import mock

from kathpy.backends.rt import launch
from kathpy.bir.interpret import decode
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.rules import RULES
from kathpy.bir.types import VOID
from kathpy.emulators import executors as emulated
from kathpy.options import Options
from kathpy.runtime.executors.executor import Executable
from kathpy.runtime.executors.native import NativeExecutor
from kathpy.target import TARGETS, find_target, host_archs
from tests.fuzz.reference import PAGE, Reference, Undefined, element_of

_FILLER = b"\xa5"


class Setting(NamedTuple):
    arch: str
    disabled: tuple[str, ...] = ()  # from driver.optimisations()
    vlen: int = 0
    warps: int = 0
    stages: int = 0
    ranges: int = 0  # on this CPU, run the programs in ranges of up to this many, as threads may claim them
    fast: int = 0  # skip the verifier and the allocator's checker, which take a quarter of the time

    def __str__(self):
        numbers = [f"{name}={getattr(self, name)}" for name in self._fields[2:] if getattr(self, name)]
        return ",".join([self.arch, *numbers, *(f"no-{name}" for name in self.disabled)])

    @staticmethod
    def parse(text):
        arch, *words = text.split(",")
        numbers = {name: int(number) for name, _, number in (word.partition("=") for word in words) if number}
        return Setting(arch, tuple(word[3:] for word in words if word.startswith("no-")), **numbers)


@functools.lru_cache(maxsize=1)
def _reference(text, case_type):
    case = case_type.parse(text)
    with mock.patch.dict(RULES, clear=True):  # or a wrong rule would be wrong in the reference too
        return Reference(case, *case.build(TARGETS["x86-64"], Options(fuse_multiply_add=case.fuse, asserts=True)))


def reference_of(case):
    """Raises Undefined."""
    return _reference(case.text(), type(case))


class _Pages:
    """A storage, padded to whole pages, between two that cannot be touched. It passes for a tensor."""

    dtype = "uint8"

    def __init__(self, contents, guard_after):
        self.size = max(PAGE, -len(contents) % PAGE + len(contents))
        self.padding = self.size - len(contents) if guard_after else 0
        self.area = mmap.mmap(-1, self.size + 2 * PAGE)
        self.start = ctypes.addressof(ctypes.c_char.from_buffer(self.area)) + PAGE
        self.area[PAGE:-PAGE] = self.padded(contents)
        for guard in (self.start - PAGE, self.start + self.size):
            assert _libc().mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(PAGE), 0) == 0

    def padded(self, contents):
        return (_FILLER * self.padding + contents).ljust(self.size, _FILLER)

    def data_ptr(self):
        return self.start

    def nbytes(self):
        return self.size

    def untyped_storage(self):
        return self


@functools.cache
def _libc():
    return ctypes.CDLL(None)


class _AddBarriers(Rewriter):
    """On a GPU, a lane sees another's store only across a barrier. A CPU needs none."""

    def visit(self, op):
        is_write = op.has("stores")
        if is_write:
            self.b.emit("barrier", VOID)
        super().visit(op)
        if is_write:
            self.b.emit("barrier", VOID)


def run_in_ranges(runner, grid, values, most):
    """In place of the pool, which keeps a small launch on one thread. The ranges start anywhere, in any order."""
    job = ctypes.create_string_buffer(runner.pack_any(runner.header, *grid, 0, *values))
    address, size, *_, inner, _ = struct.unpack_from("<7Q", job)
    program = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_int32] * 4)(address)
    scratch = mmap.mmap(-1, size)
    scratch[launch.SCRATCH_ZEROED:] = _FILLER * (size - launch.SCRATCH_ZEROED)
    run = functools.partial(program, ctypes.addressof(job) + launch.LAUNCH,
                            ctypes.addressof(ctypes.c_char.from_buffer(scratch)))
    lengths, rng, ranges = list(grid), random.Random(most), []
    lengths[0], lengths[inner] = lengths[inner], lengths[0]
    for y, z in itertools.product(*map(range, lengths[1:])):
        x = 0
        while x < lengths[0]:
            ranges.append((x, y, z, min(rng.randint(1, most), lengths[0] - x)))
            x += ranges[-1][-1]
    for each in rng.sample(ranges, len(ranges)):
        run(*each)
    if scratch[launch.UNFLUSHED]:
        run(launch.FLUSH, 0, 0, 1)
    assert not any(job[launch.LAUNCH + launch.STATUS:][:launch.SLOT]), "an assert failed"


def difference(case, setting):
    """What is wrong, in words, or "" if nothing is. Raises Undefined, and whatever the compiler raises."""
    reference, target = reference_of(case), find_target(setting.arch)
    options = Options(fuse_multiply_add=case.fuse, asserts=True, verify=not setting.fast,
                      disabled=frozenset(setting.disabled), num_warps=setting.warps or 4,
                      num_stages=setting.stages or 3)
    function, arguments = case.build(target, options)
    if target.is_gpu and reference.revisits:
        function = _AddBarriers(function).run()
    if case.specialise and not target.is_gpu:  # as torch.compile promises
        function.attrs["most_programs"] = max(case.grid)
    executor = NativeExecutor(target) if target.arch in host_archs() else emulated.executor(target, setting.vlen)
    kernel = Executable(function, executor, options)

    pages = [_Pages(data, storage.guard_after) for data, storage in zip(reference.before, case.storages)]
    origins = [page.start + page.padding - low for page, (low, _) in zip(pages, reference.extents)]
    values = [origins[number] + offset[0] if offset else number for _, number, *offset in arguments]
    if setting.ranges and isinstance(executor, NativeExecutor):
        run_in_ranges(executor.load(kernel), case.grid, values, setting.ranges)
    else:
        kernel.runner(case.grid, values, [pages[number] if offset else number for _, number, *offset in arguments])

    for index, (page, after) in enumerate(zip(pages, reference.after)):
        found = _first_difference(element_of(case.storages[index].dtype), page.area[PAGE:-PAGE], page.padded(after))
        if found and reference.has_tiny_quotient and target.family == "ptx":
            raise Undefined("a quotient so tiny that an NVIDIA GPU may be one ulp off")
        if found:
            name, (_, _, offset) = next(item for item in case.arguments.items() if item[1][1:-1] == (index,))
            position, got, expected = found
            at = (page.start + position - origins[index] - offset) // element_of(case.storages[index].dtype).size
            return f"wrong result: {name}[{at}] is {got}, not {expected}"
    return ""


def _first_difference(element, got, expected):
    """Any NaN stands for any other, and -0.0 for 0.0."""
    for start in range(0, len(got), PAGE):
        pieces = got[start:start + PAGE], expected[start:start + PAGE]
        if pieces[0] == pieces[1]:
            continue
        for index, (x, y) in enumerate(zip(*(decode(element, piece) for piece in pieces))):
            if x != y and (x == x or y == y):
                return start + index * element.size, x, y
    return None
