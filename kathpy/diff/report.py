"""Measures one output against the interpreter's, and lays the measurements out as a table."""

import math
from collections.abc import Callable, Iterator, Sequence

from kathpy.bir.interpret import decode
from kathpy.bir.numbers import FORMATS, unsigned
from kathpy.bir.types import Type
from kathpy.diff.tolerance import Allowance

_CHUNK = 4096
_HEADINGS = ("output", "target", "max error", "mean error", "max ulps", "mean ulps", "allowed", "")


class Output:
    """Memory that a launch may write, as the array that one parameter sees in it."""

    def __init__(self, name: str, spelling: str, element: Type, offset: int, before: bytes, expected: bytes) -> None:
        self.name, self.element, self.is_unsigned = name, element, spelling.startswith("*u")
        self.offset = offset  # of the parameter's first element, in bytes
        self.before, self.expected = before, expected

    def pairs(self, got: bytes) -> Iterator[tuple[int, float, float]]:
        """The index, the result and the expected value of each element that either side has changed."""
        size = self.element.size
        for start in range(self.offset % size, len(got), _CHUNK):
            end = start + min(_CHUNK, len(got) - start) // size * size
            old, *sides = (data[start:end] for data in (self.before, got, self.expected))
            if sides == [old, old]:
                continue
            for at, x, y in zip(range(0, _CHUNK, size), *(self._numbers(side) for side in sides)):
                if any(side[at:at + size] != old[at:at + size] for side in sides):
                    yield (start + at - self.offset) // size, x, y

    def at(self, data: bytes, index: int) -> float:
        start = self.offset + index * self.element.size
        return self._numbers(data[start:start + self.element.size])[0]

    def _numbers(self, data: bytes) -> list[float]:
        numbers = decode(self.element, data)
        return [unsigned(number, self.element.bits) for number in numbers] if self.is_unsigned else numbers


class Row:
    """One output on one target. Errors are relative; `problem` is empty if all are within the tolerance.

    A row without an output stands for a launch that failed on its target.
    """

    def __init__(self, output: str, target: str, problem: str = "") -> None:
        self.output, self.target, self.problem = output, target, problem
        self.allowance = Allowance()
        self.is_ill_conditioned = False  # outside the allowance, but by no more than its rounding explains
        self.max_error = self.mean_error = self.max_ulps = self.mean_ulps = 0.0

    @property
    def ok(self) -> bool:
        return not self.problem or self.allowance.is_racy

    def cells(self) -> tuple[str, ...]:
        if not self.output:
            return "-", self.target, *"-----", "FAILED"
        allowed = f"{self.allowance.tolerance:.2g} ({self.allowance.kind})" if self.allowance.tolerance else "exact"
        verdict = "ok, ill-conditioned" if self.is_ill_conditioned else "ok"
        if self.problem:
            verdict = "depends on the order of atomics" if self.ok else "DIFFERS"
        numbers = (f"{number:.3g}" for number in (self.max_error, self.mean_error, self.max_ulps, self.mean_ulps))
        return self.output, self.target, *numbers, allowed, verdict


def measure(output: Output, target: str, got: bytes, allowance: Allowance,
            is_explained: Callable[[int, float], bool]) -> Row:
    """`is_explained(index, result)` is asked about each element that is outside the allowance."""
    row, pairs = Row(output.name, target), list(output.pairs(got))
    row.allowance = allowance if output.element.is_float else Allowance(is_racy=allowance.is_racy)
    sizes = [abs(expected) for _, _, expected in pairs if math.isfinite(expected)]
    typical = sum(size / len(sizes) for size in sizes)
    for index, x, expected in pairs:
        if x == expected or (x != x and expected != expected):
            continue
        error = ulps = math.inf
        if math.isfinite(x) and math.isfinite(expected):
            error = abs(x - expected) / (max(abs(expected), typical) or abs(x))
            ulps = abs(x - expected) / _spacing(expected, output.element)
        row.max_error, row.max_ulps = max(row.max_error, error), max(row.max_ulps, ulps)
        row.mean_error, row.mean_ulps = row.mean_error + error / len(pairs), row.mean_ulps + ulps / len(pairs)
        # Among subnormal numbers, one step is a large relative error.
        is_allowed = row.allowance.tolerance and (error <= row.allowance.tolerance or ulps <= 1)
        if is_allowed or row.problem:
            continue
        if allowance.tolerance and not allowance.is_racy and is_explained(index, x):
            row.is_ill_conditioned = True
        else:
            row.problem = f"{output.name}[{index}] is {x!r}, and the interpreter has {expected!r}"
    return row


def _spacing(number: float, element: Type) -> float:
    if not element.is_float:
        return 1
    form = FORMATS[element]
    return math.ldexp(1, max(math.frexp(number)[1] - 1 if number else -form.bias, 1 - form.bias) - form.fraction_bits)


def _by_reason(reasons: dict[str, str]) -> list[str]:
    """One line for the targets that were left out for the same reason."""
    archs: dict[str, list[str]] = {}
    for arch, why in reasons.items():
        archs.setdefault(why.replace(arch, "it"), []).append(arch)
    return [f"not run on {', '.join(names)}: {why}" for why, names in archs.items()]


class Comparison:
    """One launch. If it could not be replayed, `skipped` says why; `refused` does for each target that could not
    compile it."""

    def __init__(self, kernel: str, grid: Sequence[int], rows: Sequence[Row] = (), skipped: str = "") -> None:
        self.kernel, self.grid, self.rows, self.skipped = kernel, tuple(grid), list(rows), skipped
        self.refused: dict[str, str] = {}

    @property
    def ok(self) -> bool:
        return all(row.ok for row in self.rows)

    def __str__(self) -> str:
        title = f"{self.kernel}[{', '.join(map(str, self.grid))}]"
        notes = [f"  {note}" for note in _by_reason(self.refused)]
        if not self.rows:
            why = self.skipped or ("no target compiles it" if notes else "it writes nothing")
            return "\n".join([f"{title}: not compared: {why}", *notes])
        table = [_HEADINGS, *(row.cells() for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = ["  " + "  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
        problems = [f"  {row.target}: {row.problem}" for row in self.rows if not row.ok]
        return "\n".join([title, *lines, *notes, *problems])


class Report:
    """`launches` holds a Comparison for each; `unavailable` gives the reason for each target that was left out."""

    def __init__(self) -> None:
        self.launches: list[Comparison] = []
        self.unavailable: dict[str, str] = {}

    @property
    def ok(self) -> bool:
        """Whether something was compared, and nothing differed."""
        return any(launch.rows for launch in self.launches) and all(launch.ok for launch in self.launches)

    def __bool__(self) -> bool:
        return self.ok

    def summary(self) -> str:
        compared = [launch for launch in self.launches if launch.rows]
        targets = dict.fromkeys(row.target for launch in compared for row in launch.rows)
        differing = sum(not launch.ok for launch in compared)
        verdict = f"launches compared on {', '.join(targets)}: {len(compared)}, of which {differing or 'none'} differed"
        if not compared:
            verdict = "no launch was compared"
        return "\n".join([*_by_reason(self.unavailable), verdict])

    def __str__(self) -> str:
        return "\n\n".join([*map(str, self.launches), self.summary()])

    __repr__ = __str__
