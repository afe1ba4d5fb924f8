"""The maker of values that passes use.

Asked for a pure op, the builder folds constants, applies the rewrite rules, reuses an equal value
that is in scope, and lifts the op out of every loop that it does not depend on (never out of an
`if`). So each pass cleans up after itself, and only dead code needs a pass of its own.
"""

from collections.abc import Sequence

from kathpy.bir.emitter import Body, Emitter, Operand
from kathpy.bir.ir import Function, Value
from kathpy.bir.ops import OPS
from kathpy.bir.rules import RULES, narrow_elementwise
from kathpy.bir.types import Type

__all__ = ["Body", "Builder", "Operand"]


class Builder(Emitter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._shared: dict[tuple[object, ...], Value] = {}

    def emit(self, kind: str, type: Type, args: tuple[Value, ...] = (), attr: object = None) -> Value:
        row = OPS[kind]
        if row.effect:
            return self._append(self.block, kind, type, args, attr)
        if row.commutes and args[0].kind == "const":
            args = args[1], args[0]
        key = kind, type, args, attr
        found = self._shared.get(key)
        if found is not None and (found.block is None or found.block.is_open):
            return found
        found = None
        if row.meaning is not None:
            for arg in args:
                if arg.kind != "const":
                    break
            else:
                scalar = row.meaning(type.element, args[0].type.element, attr)
                return self.const(type, scalar(*[arg.attr for arg in args]))
            if type.shape:
                found = narrow_elementwise(self, kind, type, args, attr)
        for rule in RULES.get(kind, ()):
            if found is not None:
                break
            found = rule(self, type, attr, *args)
        if found is None:
            found = self.emit_early(self.block.floor, kind, type, args, attr)
        self._shared[key] = found
        return found

    def branch(self, condition: Value, then: Body | None, otherwise: Body | None = None,
               attr: str | None = None) -> Sequence[Value]:
        """An `if`, or the one arm that a constant condition picks."""
        if condition.kind != "const":
            return super().branch(condition, then, otherwise, attr)
        arm = then if condition.number else otherwise
        return (arm() if arm else None) or ()

    def _loop(self, bounds: Sequence[Value], initial: Sequence[Value], body: Body, attr: object) -> Sequence[Value]:
        """A loop of one trip is its body."""
        if all(bound.kind == "const" for bound in bounds) and bounds[2].integer:
            trips = range(*(bound.integer for bound in bounds))
            if not trips[1:]:
                return (body(bounds[0], *initial) or ()) if trips else initial
        return super()._loop(bounds, initial, body, attr)
