"""NVIDIA's architectures, and the one that serves a card.

PTX for one architecture runs on every later one too, unless its name ends in "a".
"""

from kathpy.target.model import Target

NEWEST_PTX_NEEDED = 87  # versions and compute capabilities are written without their point
_SHARED_KIB = {"sm_75": 64, "sm_80": 163, "sm_86": 99, "sm_89": 99, "sm_90a": 227, "sm_100": 227, "sm_120": 99}


def capability(arch: str) -> int:
    return int(arch.removeprefix("sm_").removesuffix("a"))


CHIPS = tuple(Target(arch, "ptx", frozenset(["tensor_copies"] if capability(arch) >= 90 else []), warp_size=32)
              for arch in _SHARED_KIB)


def runs_on(arch: str, card: int) -> bool:
    return card == capability(arch) if arch.endswith("a") else card >= capability(arch)


def arch_for(card: int) -> str | None:
    """The newest that runs on a card of this compute capability. None if the card is too old."""
    return max((chip.arch for chip in CHIPS if runs_on(chip.arch, card)), key=capability, default=None)


def with_limits(target: Target, shared: int, ptx: int) -> Target:
    """The target for a card with so many bytes of shared memory, whose driver reads this version of PTX.

    Only what differs from the usual becomes a feature, so that code which was built without the card still serves.
    """
    if shared != shared_bytes(target):
        target = target.with_features(f"shared={shared}")
    return target.with_features(f"ptx={ptx}") if ptx < NEWEST_PTX_NEEDED else target


def _limit(target: Target, name: str, usual: int) -> int:
    limits = dict(feature.split("=") for feature in target.features if "=" in feature)
    return int(limits.get(name, usual))


def shared_bytes(target: Target) -> int:
    """The most that one program can have."""
    return _limit(target, "shared", _SHARED_KIB[target.arch] * 1024)


def newest_ptx(target: Target) -> int:
    return _limit(target, "ptx", NEWEST_PTX_NEEDED)
