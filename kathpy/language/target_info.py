"""Compile-time questions about the target. Outside a kernel they are about this machine's CPU."""

from __future__ import annotations

from kathpy.frontend.context import pure, thread
from kathpy.target import Target, find_target

_BACKENDS = {"ptx": "cuda", "amdgpu": "hip"}


class TargetInfo:
    """A target in Triton's terms: the `arch` of an NVIDIA GPU is its compute capability, such as 90."""

    def __init__(self, backend: str, arch: str | int, warp_size: int) -> None:
        self.backend = backend
        self.arch = arch
        self.warp_size = warp_size


def describe(target: Target) -> TargetInfo:
    arch = int(target.arch.removeprefix("sm_").removesuffix("a")) if target.family == "ptx" else target.arch
    return TargetInfo(_BACKENDS.get(target.family, "cpu"), arch, target.warp_size or 32)


@pure
def current_target() -> TargetInfo:
    return describe(thread.build.target if thread.build else find_target("native"))


@pure
def is_cuda() -> bool:
    return current_target().backend == "cuda"


@pure
def cuda_capability_geq(major: int, minor: int = 0) -> bool:
    return is_cuda() and int(current_target().arch) >= major * 10 + minor


@pure
def is_hip() -> bool:
    return current_target().backend == "hip"


@pure
def is_hip_cdna3() -> bool:
    return current_target().arch == "gfx942"


@pure
def is_hip_cdna4() -> bool:
    return current_target().arch == "gfx950"


@pure
def is_hip_gfx1250() -> bool:
    return current_target().arch == "gfx1250"
