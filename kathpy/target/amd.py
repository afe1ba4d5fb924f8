"""AMD's GPUs. A chip's one feature is its generation, which decides its instructions."""

from kathpy.target.model import Target

_GENERATIONS = {
    "rdna2": "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036",
    "rdna3": "gfx1100 gfx1101 gfx1102 gfx1103",
    "rdna3.5": "gfx1150 gfx1151 gfx1152 gfx1153",
    "rdna4": "gfx1200 gfx1201",
    "cdna2": "gfx90a",
    "cdna3": "gfx942",
    "cdna4": "gfx950",
}
CHIPS = tuple(Target(arch, "amdgpu", frozenset((generation,)), warp_size=64 if generation.startswith("cdna") else 32)
              for generation, archs in _GENERATIONS.items() for arch in archs.split())
