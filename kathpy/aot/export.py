"""A kernel as C sees it: its parameters, its specialisations, and the names that it goes by."""

from binascii import crc32
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kathpy.aot.c_names import is_in_c_library
from kathpy.aot.formulas import Formula
from kathpy.aot.threads import Threads
from kathpy.bir.ir import Function, Parameter
from kathpy.bir.types import Type
from kathpy.errors import CompileError
from kathpy.frontend.dtypes import dtype
from kathpy.frontend.function import Source
from kathpy.options import Options

Constant = bool | int | float | str


def plain(constant: object) -> Constant | None:
    """A constexpr as C and saved BIR can hold it. A type or a jit function is its name."""
    if isinstance(constant, (dtype, Source)):
        return constant.name
    return constant if isinstance(constant, (int, float, str)) else None


def spelling_of(element: Type) -> str:
    """Triton's, taking an integer to be signed."""
    return f"fp{element.name[1:]}" if element.name.startswith("f") else element.name


class Variant:
    """One specialisation: the tile BIR for one value of each open size, and the constexprs folded into it."""

    def __init__(self, function: Function, sizes: dict[str, int], constants: Mapping[str, object],
                 options: Options) -> None:
        self.function = function
        self.sizes = sizes
        self.constants = {name: value for name, each in constants.items() if (value := plain(each)) is not None}
        self.options = options
        self.threads = Threads(function)


class Dispatch(NamedTuple):
    """How the arguments of a call choose a variant, by its index. A negative one means that none suits them."""

    usual: Formula  # where the caller works out the grid, and so must know the tile sizes
    tuned: Formula
    grid: list[Formula] | None  # for `tuned`, if it is known
    is_grid_fixed: bool  # every config has the same grid, so `NAME_grid` can take `tuned` too
    usual_count: int  # `NAME` and `NAME_grid` run one of the first so many variants


class Naming(NamedTuple):
    prefix: str = ""
    suffix: str = ""

    def of(self, kernel: str, variety: str = "") -> str:
        return f"{self.prefix}{kernel}{f'_{variety}' if variety else ''}{self.suffix}"


class Entry(NamedTuple):
    """A C function of a kernel. It takes the kernel's parameters, then `counts`, then perhaps a stream."""

    ending: str
    counts: tuple[str, ...]
    takes_stream: bool = False


BY_THREADS, BY_GRID, BY_ARGUMENTS = Entry("", ("nthreads",)), Entry("_grid", ("gx", "gy", "gz")), Entry("_launch", ())


class Export:
    """`parameters` are the C function's own: those of the variants' functions, open sizes and ignored constexprs.

    One of several that were made from one kernel has their common name as its `family`.
    """

    def __init__(self, name: str, parameters: Sequence[Parameter], variants: Sequence[Variant],
                 notes: Sequence[str] = (), family: str = "", dispatch: Dispatch | None = None) -> None:
        self.name = name
        self.parameters = list(parameters)
        self.variants = list(variants)
        self.notes = list(notes)  # for the user, about what was inferred or left out
        self.family = family
        self.dispatch = dispatch

    @property
    def open_sizes(self) -> list[str]:
        return list(self.variants[0].sizes)

    @property
    def usual_variants(self) -> list[Variant]:
        return self.variants[:self.dispatch.usual_count] if self.dispatch else self.variants

    @property
    def constants(self) -> dict[str, Constant]:
        """Those that the caller of `NAME` or `NAME_grid` can rely on."""
        first, *others = self.usual_variants
        return {name: value for name, value in first.constants.items()
                if all(repr(other.constants.get(name)) == repr(value) for other in others)}

    def entries(self, is_gpu: bool) -> list[Entry]:
        entries = [BY_THREADS, BY_GRID, *([BY_ARGUMENTS] if self.dispatch and self.dispatch.grid else [])]
        return entries + [Entry(f"{entry.ending}_async", entry.counts, True) for entry in entries[1:] if is_gpu]

    def symbol(self, entry: Entry) -> str:
        """A kernel that took a name of the C library's would take over that function in the whole program."""
        name = self.name + entry.ending
        return f"{name}_" if is_in_c_library(name) else name

    def exact_symbol(self, entry: Entry) -> str:
        """The one that the header binds calls to. Other types or constants give another, so that two libraries
        which both define `symbol` cannot run each other's code."""
        facts = [parameter.spelling.replace("*k", "*") for parameter in self.parameters], sorted(self.constants.items())
        return f"__kathpy_{self.name}{entry.ending}_{crc32(repr(facts).encode('utf-8', 'replace')):08x}"

    def choices(self, size: str) -> list[int]:
        return sorted({variant.sizes[size] for variant in self.variants})

    @property
    def typical(self) -> Variant:
        """The variant to show, where only one can be."""
        return min(self.variants, key=lambda variant: unusualness(variant.sizes))

    def describe_choice(self) -> str:
        """For outputs that hold only that variant."""
        return f"{self.name} is shown for {describe_values(self.typical.sizes)}; -D picks another"

    def variant_name(self, variant: Variant) -> str:
        number = [self.variants.index(variant)] if self.dispatch and self.variants[1:] else []
        return ".".join([self.name, *map(str, [*variant.sizes.values(), *number])])


def c_parameters(function: Function, constant: Collection[str]) -> list[Parameter]:
    """The function's own, where those in `constant` point to what it only reads."""
    return [Parameter(each.name, f"*k{each.spelling[1:]}", each.divisor)
            if each.name in constant and each.spelling.startswith("*") and each.spelling[1] != "k" else each
            for each in function.parameters]


def describe_values(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def unusualness(sizes: dict[str, int]) -> list[int]:
    """A sort key that puts the most common choice of sizes first."""
    return [abs(size - (1024 if len(sizes) == 1 else 64)) for size in sizes.values()]


def check_symbols(exports: Sequence[Export], is_gpu: bool) -> None:
    owners: dict[str, Export] = {}
    for export in exports:
        for symbol in map(export.symbol, export.entries(is_gpu)):
            if owners.setdefault(symbol, export) is not export:
                raise CompileError(export.variants[0].function.loc,
                                   f"kernels '{owners[symbol].name}' and '{export.name}' both need the symbol {symbol}",
                                   hint="rename one of them, or pick one with --kernel")
