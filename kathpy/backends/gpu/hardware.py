"""What the shared lowering knows of a GPU. Each back end fills in one record for each architecture."""

from __future__ import annotations

from kathpy.bir.types import Type

Steps = tuple[tuple[int, int], ...]


class Fragment:
    """Which (row, column) of a matrix each register of each lane of a warp holds.

    `registers[i]` is the step that bit i of the register number adds, and `lanes[i]` the same for the
    lane number. A lane step of (0, 0) means that those lanes hold duplicates. Registers count
    elements; narrow ones are packed into words, the first in the lowest bits.
    """

    __slots__ = ("registers", "lanes")

    def __init__(self, registers: Steps, lanes: Steps) -> None:
        self.registers = registers
        self.lanes = lanes


class MatrixInstruction:
    """An `mma`: c[m, n] += a[m, k] @ b[k, n], computed by one warp."""

    __slots__ = ("name", "m", "n", "k", "operands", "accumulator", "a", "b", "c", "is_tf32")

    def __init__(self, name: str, shape: tuple[int, int, int], operands: tuple[Type, Type], accumulator: Type,
                 a: Fragment, b: Fragment, c: Fragment, is_tf32: bool = False) -> None:
        self.name = name
        self.m, self.n, self.k = shape
        self.operands = operands  # the elements of a and b, which reach the instruction as i32 words, or as f64
        self.accumulator = accumulator  # f32, i32 or f64
        self.a, self.b, self.c = a, b, c
        self.is_tf32 = is_tf32  # it ignores the low 13 bits of its f32 operands


class Hardware:
    def __init__(self, *, warp_size: int, shared_bytes: int, widest_access: int = 16, max_threads: int = 1024,
                 matrix_instructions: tuple[MatrixInstruction, ...] = (), paired_roundings: tuple[Type, ...] = (),
                 paired_widenings: tuple[Type, ...] = (), paired_arithmetic: tuple[Type, ...] = (),
                 vector_atomics: tuple[Type, ...] = (), load_matrix: bool = False, store_matrix: bool = False,
                 async_copies: bool = False, group_mma: bool = False, quick_division: bool = False) -> None:
        self.warp_size = warp_size
        self.shared_bytes = shared_bytes  # the most that one program can have
        self.widest_access = widest_access  # in bytes, for one thread
        self.max_threads = max_threads
        self.matrix_instructions = matrix_instructions  # the first that fits a dot is taken; if none does, FMAs
        self.paired_roundings = paired_roundings  # the elements that `round_pair` can make
        self.paired_widenings = paired_widenings  # those that `widen_pair` takes
        self.paired_arithmetic = paired_arithmetic  # and `pairwise`
        self.vector_atomics = vector_atomics  # the elements that `atomic_global` can add a vector of words to
        self.quick_division = quick_division  # f32 `/` may be one ulp off at the very ends of the range
        # Whether the ops of these names exist. Lowering makes none that does not.
        self.load_matrix = load_matrix
        self.store_matrix = store_matrix
        self.async_copies = async_copies  # copy_async, commit_copies, wait_copies
        self.group_mma = group_mma  # with begin_mma, commit_mma, finish_mma, publish_shared
