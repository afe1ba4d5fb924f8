"""What each NVIDIA architecture offers the shared lowering, by the compute capability and PTX version that it needs."""

import functools

from kathpy.backends.gpu.hardware import Fragment, Hardware, MatrixInstruction
from kathpy.backends.gpu.layout import bits_between
from kathpy.bir.types import BF16, F8E4NV, F8E5, F16, F32, F64, I8, I32, Type
from kathpy.target import Target, nvidia

MATRIX_TYPES = {F16: "f16", BF16: "bf16", F32: "tf32", F64: "f64", I8: "s8", F8E4NV: "e4m3", F8E5: "e5m2"}
# The PTX versions of what came later than 8.0. Older drivers read the strides of a tensor map in other units.
FP8_CONVERSIONS, VECTOR_ATOMICS, FP8_MMA, TENSOR_MAPS = 81, 81, 84, 87
OLDEST_PTX = {"sm_100": 86, "sm_120": 87}
_FP8 = F8E4NV, F8E5


def _mma(a: Type, b: Type, rows: int = 16, words: int = 8) -> MatrixInstruction:
    """It is 8 columns wide and so many words deep, where a word is 32 bits or one f64.

    Four neighbouring lanes hold four neighbouring words of a row of `a`.
    """
    word, total = max(4 // a.size, 1), F64 if a is F64 else F32 if a.is_float else I32
    depths, lower_half = bits_between(1, word), [(8, 0)] if rows > 8 else []
    far_half = [4 * word] if words > 4 else []
    left = Fragment((*[(0, k) for k in depths], *lower_half, *[(0, k) for k in far_half]),
                    ((0, word), (0, 2 * word), (1, 0), (2, 0), (4, 0)))
    right = Fragment(tuple((k, 0) for k in depths + far_half), ((word, 0), (2 * word, 0), (0, 1), (0, 2), (0, 4)))
    result = Fragment(((0, 1), *lower_half), ((0, 2), (0, 4), (1, 0), (2, 0), (4, 0)))
    name = f"m{rows}n8k{words * word}.{'s32' if total is I32 else total}.{MATRIX_TYPES[a]}.{MATRIX_TYPES[b]}"
    return MatrixInstruction(name, rows, 8, words * word, (a, b), total, left, right, result, is_tf32=a is F32)


def _matrix_instructions(capability: int, has_fp8: bool) -> tuple[MatrixInstruction, ...]:
    if capability < 80:
        return _mma(F16, F16, words=4), _mma(I8, I8, rows=8, words=4)
    return (*[_mma(element, element) for element in (F16, BF16, F32, I8)],
            *[_mma(a, b) for a in _FP8 for b in _FP8 if has_fp8],
            _mma(F64, F64, rows=16 if capability >= 90 else 8, words=4))


@functools.cache
def hardware(target: Target) -> Hardware:
    capability, ptx = nvidia.capability(target.arch), nvidia.newest_ptx(target)
    is_hopper = target.arch == "sm_90a"
    fp8 = _FP8 if capability >= 89 and ptx >= FP8_CONVERSIONS else ()
    multiplies_fp8 = is_hopper or (capability >= 89 and ptx >= FP8_MMA)
    return Hardware(
        warp_size=32, shared_bytes=nvidia.shared_bytes(target),
        matrix_instructions=_matrix_instructions(capability, multiplies_fp8), has_imprecise_fp8=multiplies_fp8,
        paired_roundings=(F16, BF16, *fp8) if capability >= 80 else (F16,), paired_widenings=fp8,
        paired_arithmetic=(F16, BF16) if capability >= 90 else (F16,),
        vector_atomics=(F16, BF16, F32) if capability >= 90 and ptx >= VECTOR_ATOMICS else (),
        quick_division=True, cache_policies=True, load_matrix=True, store_matrix=capability >= 90,
        async_copies=capability >= 80, group_mma=is_hopper, box_copies=is_hopper and ptx >= TENSOR_MAPS)
