"""The table of micro-kernels: the ways in which a CPU adds the products of a dot to a vector of sums.

Most take *words*, each of which holds two or four neighbours along K. A dot gets the first row that its operands and
the target fit. The last rows widen every element, and fit anywhere.
"""

from typing import NamedTuple

from kathpy.bir.builder import Builder
from kathpy.bir.ir import Value
from kathpy.bir.types import BF16, I8, I16, Type
from kathpy.options import Options
from kathpy.target import MACOS, Target
from kathpy.target.x86 import AMX

BIAS = 0x80808080  # 128 in each byte


class Kernel(NamedTuple):
    name: str
    operands: Type | None  # the element that it multiplies; None for any that has been widened to the sums'
    in_words: Type | None  # the element that its words hold
    lane_op: str  # (left, right, sums) -> sums
    is_offered: tuple[tuple[str, ...], ...] = ()  # the sets of features, any of which a target needs
    # It takes one operand as unsigned. 128 is added to that one, and its share of the result is taken off again.
    is_biased: bool = False
    flushes_denormals: bool = False
    on_matrix_unit: bool = False  # `lane_op` is then for when the unit may not be used
    square_op: str = ""  # what register blocks use in place of `lane_op`; see `squares`
    # Apple's cores multiply bf16 at half the rate of f32, and squares of int8 no faster than lanes.
    pays_on_apple: bool = True

    def add_products(self, b: Builder, left: Value, right: Value, sums: Value) -> Value:
        if self.in_words is None and not sums.type.is_float:
            return b.add(b.mul(left, right), sums)
        return b.emit(self.lane_op, sums.type, (left, right, sums))


_ROWS = (
    Kernel("AMX bf16", BF16, BF16, "dot_bf16", (AMX,), flushes_denormals=True, on_matrix_unit=True),
    Kernel("AMX int8", I8, I8, "dot_i8", (AMX,), on_matrix_unit=True),
    Kernel("bfmmla", BF16, BF16, "dot_bf16", (("bf16",),), flushes_denormals=True, square_op="matmul_bf16",
           pays_on_apple=False),
    Kernel("i8mm", I8, I8, "dot_i8", (("i8mm", "dotprod"),), square_op="matmul_i8", pays_on_apple=False),
    Kernel("bf16 pairs", BF16, BF16, "dot_bf16", (("avx512_bf16",), ("bf16",)), flushes_denormals=True,
           pays_on_apple=False),
    Kernel("VNNI", I8, I8, "dot_u8_i8", (("avx512_vnni",), ("avx_vnni",)), is_biased=True),
    Kernel("sdot", I8, I8, "dot_i8", (("dotprod",),)),
    Kernel("int16 pairs", I8, I16, "dot_i16"),
)
WIDE = Kernel("multiply-add", None, None, "muladd")
KERNELS = {kernel.name: kernel for kernel in (*_ROWS, WIDE)}


def offered_kernels(left: Value, right: Value, target: Target, options: Options) -> list[Kernel]:
    """Those with words that can multiply these tiles, the fastest first."""
    def is_offered(kernel: Kernel) -> bool:
        if kernel.on_matrix_unit and (options.freestanding or not options.enabled("matrix-unit")):
            return False
        if not kernel.pays_on_apple and target.system == MACOS and target.traits.multiplies_by_lane:
            return False
        if kernel.in_words is I16:
            return target.traits.sums_int16_pairs
        return any(target.has(*features) for features in kernel.is_offered)

    if not (options.enabled("vectors") and options.enabled("narrow-dots")) or left.type.shape[-1] < 4:
        return []
    return [kernel for kernel in _ROWS
            if left.type.element is right.type.element is kernel.operands and is_offered(kernel)]


def kernel_of(dot: Value) -> Kernel:
    return WIDE if dot.kind == "dot" else KERNELS[dot.attribute("kernel")]
