"""What the shared lowering knows of a GPU. Each back end fills in one record for each architecture."""

from typing import NamedTuple

from kathpy.bir.types import Type

Steps = tuple[tuple[int, int], ...]


class Fragment(NamedTuple):
    """Which (row, column) of a matrix each register of each lane of a warp holds.

    `registers[i]` is the step that bit i of the register number adds, and `lanes[i]` the same for the
    lane number. A lane step of (0, 0) means that those lanes hold duplicates. Registers count
    elements; narrow ones are packed into words, the first in the lowest bits.
    """

    registers: Steps
    lanes: Steps


class MatrixInstruction(NamedTuple):
    """An `mma`: c[m, n] += a[m, k] @ b[k, n], computed by one warp."""

    name: str
    m: int
    n: int
    k: int
    operands: tuple[Type, Type]  # the elements of a and b, which reach the instruction as i32 words, or as f64
    accumulator: Type  # f32, i32 or f64
    a: Fragment
    b: Fragment
    c: Fragment
    is_tf32: bool = False  # it ignores the low 13 bits of its f32 operands


class Hardware(NamedTuple):
    warp_size: int
    shared_bytes: int  # the most that one program can have
    widest_access: int = 16  # in bytes, for one thread
    max_threads: int = 1024
    matrix_instructions: tuple[MatrixInstruction, ...] = ()  # the first that fits a dot is taken; if none does, FMAs
    has_imprecise_fp8: bool = False  # an fp8 instruction keeps its accumulator in fewer than 32 bits
    paired_roundings: tuple[Type, ...] = ()  # the elements that `round_pair` can make
    paired_widenings: tuple[Type, ...] = ()  # those that `widen_pair` takes
    paired_arithmetic: tuple[Type, ...] = ()  # and `pairwise`
    vector_atomics: tuple[Type, ...] = ()  # the elements that `atomic_global` can add a vector of words to
    quick_division: bool = False  # f32 `/` may be one ulp off where it is tiny; `finite` exists
    cache_policies: bool = False  # otherwise a load is at most "volatile", and a store at most "wt"
    # Whether the ops of these names exist. Lowering makes none that does not.
    load_matrix: bool = False
    store_matrix: bool = False
    async_copies: bool = False  # copy_async, commit_copies, wait_copies
    group_mma: bool = False  # with begin_mma, commit_mma, finish_mma, publish_shared, and the ops of roles
    box_copies: bool = False  # tensor_map, load_box, store_box, wait_boxes
