"""The code by which an object finds the CPU's features, as `target.x86.detect_features` does for Python."""

from kathpy.backends.rt.routine import Routine
from kathpy.backends.rt.systems.macos import sysctl
from kathpy.bir.ir import Value
from kathpy.bir.types import I32
from kathpy.target import MACOS, x86


def find_features(b: Routine, freestanding: bool) -> dict[str, Value]:
    def cpuid(leaf: int, subleaf: int) -> tuple[Value, ...]:
        return b.emit_many("intrinsic", [I32] * 4, (b.i32(leaf), b.i32(subleaf)), "cpuid")

    def saved_state() -> Value:
        state = b.emit_many("intrinsic", [I32] * 2, (b.i32(0),), "xgetbv")[0]
        if b.target.system != MACOS or freestanding:
            return state
        return b.select(b.ne(sysctl(b, x86.MACOS_AVX512), 0), b.or_(state, x86.ZMM_STATE), state)

    def is_set(feature: x86.Feature) -> Value:
        return b.and_(has_leaves, b.has_bit(leaves[feature[:2]][feature.register], 1 << feature.bit))

    has_leaves = b.ule(7, cpuid(0, 0)[0])  # an older CPU answers for another leaf
    leaves = {leaf: cpuid(*leaf) for leaf in sorted({feature[:2] for feature in x86.FEATURES.values()})}
    state = b.either(is_set(x86.OSXSAVE), saved_state, lambda: b.i32(0))
    return {name: b.and_(is_set(feature), b.eq(b.and_(state, feature.state), feature.state))
            for name, feature in x86.FEATURES.items()}
