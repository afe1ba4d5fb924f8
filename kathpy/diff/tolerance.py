"""How far each output of a kernel may be from the interpreter's, judged by the ops that flow into it.

Most float ops round in one way on every target, and then the bits must be equal. The rest fall into a few
kinds. A tolerance is relative to the larger of the expected element and the output's typical size, so that a
sum which cancels to nearly zero is not held to digits that it never had. What is still outside gets a
second hearing in `conditioning`.
"""

from collections.abc import Iterable, Sequence

from kathpy.bir.ir import Function, Value
from kathpy.bir.ops.maths import FUNCTIONS
from kathpy.bir.queries import inputs, owners_of
from kathpy.bir.types import BF16, F16, F32, F64, Type
from kathpy.runtime.args.effects import parameters_behind

# By kind of op, the loosest last, and by the narrowest type that the value is rounded to on its way.
TOLERANCES = {
    "fused": {F64: 1e-14, F32: 2e-6, F16: 2e-3, BF16: 1.6e-2},
    "function": {F64: 1e-13, F32: 1e-5, F16: 2e-3, BF16: 1.6e-2},
    "sum": {F64: 1e-12, F32: 1e-4, F16: 1e-2, BF16: 5e-2},
    "tf32": {F64: 5e-3, F32: 5e-3, F16: 1e-2, BF16: 5e-2},
}
_FP8_TOLERANCE = 0.25  # one step of the coarsest format


class Allowance:
    """`is_racy`: the output depends on the old value that an atomic returned, so on the order of execution."""

    def __init__(self, kind: str = "exact", tolerance: float = 0.0, is_racy: bool = False) -> None:
        self.kind, self.tolerance, self.is_racy = kind, tolerance, is_racy


class Dataflow:
    """What flows into what, through control flow and through the kernel's own stores."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.owners = owners_of(function)
        self.writes = {op: self._parameters(op.pointer) for op in function.body.walk() if op.has("stores")}

    def written(self) -> set[int]:
        """The positions of the parameters that the kernel writes through."""
        return set().union(*self.writes.values())

    def allowance(self, positions: Iterable[int], fuses: bool, on_gpu: bool) -> Allowance:
        """For the memory behind these parameters."""
        writes = self._writes_to(set(positions))
        sources = self._sources(writes)
        swaps = any(op.kind == "atomic" and op.operation == "xchg" for op in writes)
        is_racy = swaps or any(_reads_old_value(value, needed) for value, needed in sources.items())
        kinds = {value: kind for value in sources if (kind := kind_of(value, fuses, on_gpu))}
        if not kinds:
            return Allowance(is_racy=is_racy)
        kind = max(kinds.values(), key=list(TOLERANCES).index)
        # Rounding what is the same everywhere changes nothing, so only the types after an inexact op count.
        inexact = _downstream(sources, set(kinds))
        types = {_element(value) for value in inexact if _element(value).is_float}
        return Allowance(kind, max(TOLERANCES[kind].get(type, _FP8_TOLERANCE) for type in types), is_racy)

    def _parameters(self, pointer: Value) -> set[int]:
        return parameters_behind(self.function, [pointer], self.owners)

    def _writes_to(self, positions: set[int]) -> list[Value]:
        return [op for op, written in self.writes.items() if written & positions]

    def _sources(self, roots: Iterable[Value]) -> dict[Value, list[Value]]:
        """Every value that the roots depend on, with its own inputs. A load's include the writes that it may see."""
        found: dict[Value, list[Value]] = {}
        pending = list(roots)
        while pending:
            value = pending.pop()
            if value not in found:
                owner = self.owners.get(value.block)
                found[value] = [*inputs(value, owner), *([owner] if owner else [])]
                if value.kind == "load":
                    found[value] += self._writes_to(self._parameters(value.pointer))
                pending += found[value]
        return found


def _reads_old_value(value: Value, needed: Sequence[Value]) -> bool:
    """A load that follows an atomic sees what all of them left, which is the same in any order."""
    return value.kind != "load" and any(source.has("atomic") for source in needed)


def _downstream(sources: dict[Value, list[Value]], origins: set[Value]) -> set[Value]:
    """The origins, and all that depends on them."""
    users: dict[Value, list[Value]] = {}
    for value, needed in sources.items():
        for source in needed:
            users.setdefault(source, []).append(value)
    found, pending = set(origins), list(origins)
    while pending:
        fresh = set(users.get(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found


def _element(value: Value) -> Type:
    return (value.results[0] if value.results else value).type.element


def _rounds(ops: Sequence[Value]) -> bool:
    return any(op.type.is_float and op.kind in ("add", "sub", "mul", "div", "fma", *FUNCTIONS) for op in ops)


def kind_of(value: Value, fuses: bool, on_gpu: bool) -> str | None:
    """The row of TOLERANCES for an op whose result may differ between targets."""
    if value.kind in ("reduce", "scan"):
        return "sum" if _rounds(list(value.blocks[0].walk())) else None
    if not value.type.is_float:
        return None
    if value.kind == "dot":
        return "tf32" if on_gpu and value.precision == "tf32" and value.left.type.element is F32 else "sum"
    if value.kind == "atomic":
        return "sum" if value.operation == "add" else None
    if value.kind in FUNCTIONS:
        return "function"
    may_fuse = fuses and value.kind in ("add", "sub") and any(is_product(arg) for arg in value.args)
    divides_by_fusing = on_gpu and value.kind == "div" and value.attribute("rounding") != "exact"
    return "fused" if may_fuse or divides_by_fusing or value.kind == "muladd" else None


def is_product(value: Value) -> bool:
    while value.kind in ("neg", "splat") or value.has("view"):
        value = value.source
    return value.kind == "mul"
