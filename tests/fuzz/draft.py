"""A kernel being written: its lines, its parameters, and the variables in scope."""

import contextlib
from dataclasses import dataclass
from math import prod

from tests.fuzz.case import Case, Storage

INTS = ("int32", "int64", "int8", "int16", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float32", "float16", "bfloat16", "float64")
FP8 = ("float8e4nv", "float8e5")
# Every whole number up to this size is a member of the type.
EXACT = {"float32": 2**24, "float16": 2048, "bfloat16": 256, "float64": 2**53, "float8e4nv": 16, "float8e5": 8}

HELPERS = {
    "compose": "def compose(a0, b0, a1, b1):\n    return a0 * a1, b0 * a1 + b1",
    "sum_and_or": "def sum_and_or(a0, b0, a1, b1):\n    return a0 + a1, b0 | b1",
    "larger": "def larger(a, b):\n    if a > b:\n        return a\n    return b",
    "nan_or_larger": "def nan_or_larger(a, b):\n    return tl.where((a > b) | (a != a), a, b)",
    "least_and_most": "def least_and_most(a0, b0, a1, b1):\n    return tl.minimum(a0, a1), tl.maximum(b0, b1)",
    "last_nonzero": "def last_nonzero(a, b):\n    return tl.where(b != 0, b, a)",
}


def bits(dtype):
    return 8 if dtype in (*FP8, "int1") else int(dtype.lstrip("abfilnotu"))


@dataclass(eq=False)
class Var:
    """For a float, `bound` says that all elements are whole and at most that large. `sure` says that its bits
    are the same on every target, which a computed NaN's and the sign of a computed zero are not."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    bound: int | None = None
    sure: bool = False
    uses: int = 0

    def __format__(self, spec):
        self.uses += 1
        return self.name

    def fits(self, limit):
        return limit is None or (self.bound is not None and self.bound <= limit)


@dataclass(eq=False)
class Buffer:
    """A storage, and the parameters that point into it."""

    index: int
    dtype: str
    bound: int | None
    role: str  # "input", "output", "shared" (loaded and stored), or the name of the one atomic applied to it
    pointers: list


class Draft:
    def __init__(self, rng):
        self.rng = rng
        self.lines, self.depth, self.names = [], 1, 0
        self.arguments, self.storages, self.buffers = {}, [], []
        self.scope = []  # variables, layouts and pointers that later lines may use
        self.counters = []  # of the loops around this line
        self.fuse = self.chance(0.5)
        self.oddness = self.pick(0.1, 0.4, 1)  # plain addresses and masks are the ones that get optimised
        self.has_infinities = self.chance(0.15)  # among whole numbers; their sums too are the same in any order
        self.grid = self.weighted({(1, 1, 1): 4, (2, 1, 1): 2, (3, 1, 1): 1, (2, 2, 1): 1, (1, 2, 1): 1, (1, 1, 2): 1})
        self.dtypes = [self.weighted({"float32": 5, "int32": 4, **dict.fromkeys(INTS[1:] + FLOATS[1:], 1)})
                       for _ in range(self.between(1, 3))]
        self.lengths = [self.pick(1, 2, 4, 4, 8, 8, 16, 16, 32, 64) for _ in range(self.between(1, 3))]
        self.shapes = [self.new_shape() for _ in range(self.between(1, 2))]

    @property
    def programs(self):
        return prod(self.grid)

    # Choices

    def chance(self, probability):
        return self.rng.random() < probability

    def odd(self, probability):
        return self.chance(probability * self.oddness)

    def pick(self, *choices):
        return self.rng.choice(choices)

    def between(self, low, high):
        return self.rng.randint(low, high)

    def weighted(self, weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def dtype(self, among=INTS + FLOATS):
        """Mostly one of this kernel's few types, so that values meet without casts."""
        usual = [dtype for dtype in self.dtypes if dtype in among]
        return self.pick(*(usual if usual and self.chance(0.85) else among))

    def length(self):
        return self.pick(*self.lengths)

    def new_shape(self):
        rank = self.weighted({0: 1, 1: 8, 2: 10, 3: 2})
        if rank == 1 and self.chance(0.6):
            return (self.pick(32, 64, 64, 128, 128, 256, 256, 512, 1024),)
        if rank == 2 and self.chance(0.25):  # long enough to be trimmed to a mask
            return self.pick((2, 128), (4, 64), (1, 256), (64, 4), (8, 128), (16, 64), (32, 32), (64, 16))
        shape = [self.length() for _ in range(rank)]
        while prod(shape) > (1024 if self.chance(0.3) else 256):
            shape[shape.index(max(shape))] //= 2
        return tuple(shape)

    def shape(self):
        return self.pick(*self.shapes) if self.chance(0.85) else self.new_shape()

    def visible(self, kind):
        return [thing for thing in self.scope if isinstance(thing, kind)]

    # Source

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def let(self, prefix, expression):
        """A name for something that is not a candidate operand."""
        name = self.name(prefix)
        self.line(f"{name} = {expression}")
        return name

    def define(self, expression, dtype, shape, bound=None, sure=False):
        is_exact = bound is not None and bound <= EXACT.get(dtype, -1)
        self.scope.append(Var(self.let("v", expression), dtype, tuple(shape), bound if is_exact else None, sure))
        return self.scope[-1]

    @contextlib.contextmanager
    def block(self, header):
        self.line(header)
        scope, counters, lines = len(self.scope), len(self.counters), len(self.lines)
        self.depth += 1
        yield
        if len(self.lines) == lines:
            self.line("pass")
        self.depth -= 1
        del self.scope[scope:], self.counters[counters:]

    def begin(self, grid=None):
        """Settle the grid, and number its programs as `pid`."""
        x, y, _ = self.grid = grid or self.grid
        ids = ["tl.program_id(0)", f"tl.program_id(1) * {self.pick(x, 'tl.num_programs(0)')}",
               f"tl.program_id(2) * {x * y}"]
        self.line("pid = " + " + ".join(text for axis, text in enumerate(ids) if not axis or self.grid[axis] > 1))

    # Parameters

    def argument(self, number, dtype="int32"):
        name = self.name("n")
        self.arguments[name] = dtype, number
        return name

    def number(self, number):
        """An integer that the compiler may or may not know."""
        return self.argument(number) if self.chance(0.6) else f"({number})" if number < 0 else str(number)

    def buffer(self, dtype, role, bound=None, is_aligned=False):
        alignment = 16 if is_aligned or self.chance(0.5) else 8 if role == "shared" else bits(dtype) // 8
        self.storages.append(Storage(dtype, bound, alignment, self.chance(0.7)))
        self.buffers.append(Buffer(len(self.buffers), dtype, bound, role, []))
        return self.buffers[-1]

    def pointer_argument(self, buffer, dtype=None, elements=0):
        name, dtype = self.name({"input": "x", "output": "out"}.get(buffer.role, "p")), dtype or buffer.dtype
        self.arguments[name] = dtype, buffer.index, elements * bits(dtype) // 8
        buffer.pointers.append((name, dtype))
        return name

    def case(self):
        body = "\n".join(self.lines)
        functions = [text for name, text in HELPERS.items() if name in body]
        functions.append(f"def kernel({', '.join(self.arguments)}):\n{body}")
        return Case("\n\n\n".join(f"@triton.jit\n{text}" for text in functions), self.grid, self.arguments,
                    tuple(self.storages), self.between(0, 9999), self.fuse, self.chance(0.5))
