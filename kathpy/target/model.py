"""The records that describe a target: an instruction set with its features, for one system.

Annotations are not postponed in this package, since a named tuple would compile each on the way to a first launch.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple


class System(NamedTuple):
    """An operating system. With the instruction set, it decides the calling convention."""

    name: str  # and its module under kathpy.backends.rt.systems
    python_name: str  # `sys.platform`
    object_format: str
    library_suffix: str
    triple_words: tuple[str, ...]  # a word of a triple that starts with one of these names it


LINUX = System("linux", "linux", "elf", "so", ("linux",))
WINDOWS = System("windows", "win32", "coff", "dll", ("windows", "mingw"))
MACOS = System("macos", "darwin", "macho", "dylib", ("macos", "darwin"))


def sysctl(name: str) -> int:
    """One of macOS's integers, or 0 if it has none of that name."""
    import ctypes

    answer, size = ctypes.c_int(0), ctypes.c_size_t(4)
    error = ctypes.CDLL(None).sysctlbyname(name.encode(), ctypes.byref(answer), ctypes.byref(size), None,
                                           ctypes.c_size_t(0))
    return 0 if error else answer.value


class Traits(NamedTuple):
    """What shared code asks of a CPU in place of its name. The defaults are right on any, if not the fastest."""

    orders_accesses: bool = False  # other cores see plain accesses in order, but for a load that passes a store
    volatile_load_acquires: bool = False  # no later access passes it
    has_memory_operands: bool = False  # arithmetic reads memory, so a constant needs no register
    multiplies_by_lane: bool = False  # by any lane of another vector, with no splat
    sums_int16_pairs: bool = False  # one instruction multiplies two pairs of int16 in each lane, and adds them
    has_free_masks: bool = False
    has_slow_masks: bool = False
    has_slow_divider: bool = False  # a reciprocal and a correction have been seen to beat it
    has_slow_fmax: bool = False  # skipping a NaN takes several instructions


class Target(NamedTuple):
    """What the shared lowerings need to know about a machine. Instructions live in its back end."""

    arch: str  # the `--march` value
    family: str  # the instruction set, and its package under kathpy.backends
    features: frozenset[str] = frozenset()  # `native` may have more than its `arch` promises
    system: System = LINUX  # of a GPU, its host's
    vector_bytes: int = 0  # 0 on a scalar CPU
    vector_registers: int = 0  # that hold floats, vectors or not
    warp_size: int = 0  # 0 on a CPU
    traits: Traits = Traits()

    @property
    def is_gpu(self) -> bool:
        return self.warp_size > 0

    def has(self, *features: str) -> bool:
        return self.features.issuperset(features)

    def with_features(self, *features: str) -> "Target":
        return self._replace(features=self.features.union(features))

    def on(self, system: System) -> "Target":
        return self._replace(system=system)

    def lanes(self, bits: int) -> int:
        """Elements in a vector register. Narrow elements are computed in 32 bits."""
        return max(1, self.vector_bytes * 8 // max(bits, 32))

    def __repr__(self) -> str:
        """The same in every process, since cache keys hold it."""
        return f"<Target {self.arch} on {self.system.name}: {' '.join(sorted(self.features))}>"


# Linux gives every instruction set that is newer than x86-64 the same numbers.
_GENERIC_LINUX_CALLS = {"read": 63, "write": 64, "exit": 93, "futex": 98, "sched_setaffinity": 122,
                        "sched_getaffinity": 123, "prctl": 167, "munmap": 215, "mmap": 222}


class Family(NamedTuple):
    """A CPU's instruction set: all that code outside its back end knows of it."""

    levels: Sequence[Target]  # the lowest first
    features: Sequence[str]  # those that some CPUs lack, which the back end's `probe` asks about
    detect_features: Callable[[], frozenset[str]]  # of the CPU that runs this Python
    elf_machine: int
    qemu_cpus: Mapping[str, str] = {}  # for each level, a model that lacks the next; `{}` is the vector length
    tool_flags: Callable[[Target], Mapping[str, Sequence[str]]] = lambda target: {}  # for as, clang and llvm-mc
    linux_calls: Mapping[str, int] = _GENERIC_LINUX_CALLS
    flag: str = "--cpu"  # that chooses it on the command line
    probes_without_system: bool = False  # an instruction tells the features
    known_as: Mapping[str, str] = {}  # what a level needs, in a message
    variants: Mapping[str, Sequence[Sequence[str]]] = {}  # what real CPUs add to a level together, the best last
    dispensable: Sequence[str] = ()  # features whose code looks for them by itself, and can do without

    @property
    def name(self) -> str:
        return self.levels[0].family


class Port(NamedTuple):
    """An instruction set on a system."""

    family: Family
    system: System
    machine: str  # the system's name for the instruction set
    triple: str  # as gcc and clang spell the pair
    program_counter: tuple[int, ...] = ()  # the offsets that lead to it from a signal's `ucontext_t`
