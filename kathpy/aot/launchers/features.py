"""The run-time test that a CPU has the instructions which an object's code was compiled for.

The first call asks about every feature of the instruction set, and keeps the answers as the bits of one word. The
asking is `find_features` in the `probe` module of the back end.
"""

from __future__ import annotations

from collections.abc import Iterable

from kathpy.backends.rt.routine import Field, Routine, define
from kathpy.bir.ir import Value
from kathpy.bir.module import Module, Variable
from kathpy.bir.types import I1, I32
from kathpy.lazy import lazy
from kathpy.target import FAMILIES, TARGETS, Target

_FIND = "kathpy.find_features"
_VARIABLE = "kathpy.features"
_FOUND = Field(_VARIABLE, 0, I32)
_IS_KNOWN = 1 << 30


def _bits(family: str, features: Iterable[str]) -> int:
    """Those that every CPU of the family has take none."""
    names = FAMILIES[family].features
    return sum(1 << names.index(name) for name in features if name in names)


def features_module(target: Target, freestanding: bool = False) -> Module:
    """What `has_features` calls. It serves every target of this one's family and system."""
    def find(b: Routine) -> Value:
        found = b.i32(_IS_KNOWN)
        for name, answer in find_features(b, freestanding).items():
            found = b.or_(found, b.select(answer, b.i32(_bits(target.family, [name])), 0))
        b.write(_FOUND, found)
        return found

    find_features = lazy(f"backends.{target.family}.probe:find_features")
    return Module([define(target, _FIND, [], find)], [Variable(_VARIABLE, 4, alignment=4)])


def has_features(b: Routine, target: Target) -> Value:
    bits = _bits(target.family, target.features)
    if not bits:
        return b.const(I1, 1)
    known = b.read(_FOUND)
    found = b.either(b.eq(known, 0), lambda: b.call(_FIND, returns=I32), lambda: known)
    return b.eq(b.and_(found, bits), bits)


def is_tested(target: Target, freestanding: bool) -> bool:
    can_ask = FAMILIES[target.family].probes_without_system or not freestanding
    return can_ask and bool(_bits(target.family, target.features))


def refusal(b: Routine) -> tuple[Value, str, list[Value]]:
    """When to refuse a call, and what to say."""
    family, level = FAMILIES[b.target.family], TARGETS[b.target.arch]
    target = b.target._replace(features=b.target.features.difference(family.dispensable))
    needs = family.known_as.get(level.arch) or " or ".join(sorted(level.features.intersection(family.features)))
    lacks = " or ".join(filter(None, [needs, *sorted(target.features - level.features)]))
    march = level.arch if target.features == level.features else "native"
    return (b.not_(has_features(b, target)),
            f"this CPU lacks {lacks}, which --march {march} needs; compile with --march {family.levels[0].arch}", [])
