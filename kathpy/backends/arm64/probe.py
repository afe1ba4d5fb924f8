"""The code by which an object finds the CPU's features, as `target.arm64.detect_features` does for Python."""

from kathpy.backends.rt.routine import Routine
from kathpy.backends.rt.systems.macos import sysctl
from kathpy.bir.ir import Value
from kathpy.bir.types import I64
from kathpy.target import MACOS, arm64


def find_features(b: Routine, freestanding: bool) -> dict[str, Value]:
    def is_present(feature: arm64.Feature) -> Value:
        if b.target.system == MACOS:
            return b.ne(sysctl(b, feature.sysctl), 0)
        return b.eq(b.and_(b.call("getauxval", feature.entry, returns=I64), feature.bits), feature.bits)

    return {name: is_present(feature) for name, feature in arm64.FEATURES.items()}
