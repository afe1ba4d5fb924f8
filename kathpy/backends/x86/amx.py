"""The instructions of Intel's matrix unit, as intrinsics whose names hold their tile registers."""

from __future__ import annotations

from functools import cache

from kathpy.backends.machine.code import Form
from kathpy.backends.x86.opcodes import define

define({
    "ldtilecfg": "VEX 0F38 49/0 Mm", "tilezero": "VEX F2 0F38 49 Rt",
    "tileloaddt1": "VEX 66 0F38 4B Rt Mi",
    "tileloadd": "VEX F2 0F38 4B Rt Mi", "tilestored": "VEX F3 0F38 4B Mi Rt",
    "tdpbf16ps": "VEX F3 0F38 5C Rt Mt Vt", "tdpbssd": "VEX F2 0F38 5E Rt Mt Vt",
})

# Each `@` is a tile register, the last in the name first.
_TEMPLATES = {
    "configure": "ldtilecfg ({a.q})", "release": "tilerelease", "zero": "tilezero @",
    "load": "tileloadd ({a.q},{b.q}), @", "store": "tilestored @, ({a.q},{b.q})",
    "stream": "tileloaddt1 ({a.q},{b.q}), @",  # a load that spares what the first cache holds
    "multiply_bf16": "tdpbf16ps @, @, @", "multiply_i8": "tdpbssd @, @, @",
}


@cache
def matrix_form(name: str) -> Form | None:
    """For names such as "matrix load 4" and "matrix multiply_i8 0 4 6", whose sum comes first."""
    family, _, rest = name.partition(" ")
    verb, *tiles = rest.split(" ")
    template = _TEMPLATES.get(verb)
    if family != "matrix" or template is None or template.count("@") != len(tiles) or not set(tiles) <= set("01234567"):
        return None
    for tile in reversed(tiles):
        template = template.replace("@", f"%tmm{tile}", 1)
    return Form(template)
