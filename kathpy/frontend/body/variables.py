"""What becomes of a function's variables across a run-time `if` or loop.

A variable that holds tensors must keep their types and shapes. Any other that cannot be merged becomes
`Unbound`, which is an error only if something reads it.
"""

from collections.abc import Iterator, Sequence

from kathpy.bir.ir import Value
from kathpy.frontend.body.merge import UNUSED, Mismatch, align, tensors_in, with_handles
from kathpy.frontend.context import error
from kathpy.frontend.tensor import describe, is_dynamic, tensor


class Unbound:
    """A variable that has no value here, and why."""

    def __init__(self, reason: str, hint: str = "") -> None:
        self.reason = reason
        self.hint = hint


UNDEFINED = Unbound("is not defined")
_ONE_ARM = Unbound("is not defined on every path: only one arm of a run-time `if` assigns it",
                   "give it a value before the `if`")
_IN_LOOP = Unbound("is not defined here: it exists only inside an earlier loop", "give it a value before that loop")
RETYPED_COUNTER = Unbound("is not defined here: it was the counter of a loop whose body gave it another type",
                          "assign to another name in that loop")
_SAME_TYPE = "a variable must keep its type and shape across run-time control flow"


class OldCounter(tensor):
    """A loop's counter after the loop. Nobody means to keep its type."""

    __slots__ = ()


def _as_counter(value: object) -> object:
    return OldCounter(value.handle, value.dtype) if isinstance(value, tensor) else value


def _keeps_type(value: object) -> bool:
    return is_dynamic(value) and not isinstance(value, OldCounter)


def align_arms(name: str, x: object, y: object, is_strict: bool, line: int) -> tuple[object, object]:
    """A variable's values after the two arms of the `if` at `line`, ready for `merge.join`."""
    try:
        return align(x, y)
    except Mismatch:
        if isinstance(x, Unbound) or isinstance(y, Unbound):
            return _ONE_ARM, _ONE_ARM
    reason = f"is {describe(x)} after one arm of the `if` at line {line}, but {describe(y)} after the other"
    if is_strict and _keeps_type(x) and _keeps_type(y):
        raise error(f"'{name}' {reason}", _SAME_TYPE)
    return Unbound(reason, _SAME_TYPE), UNUSED


class Carried:
    """The variables that a loop carries: those that it assigns, and that exist before it.

    Only building the body shows whether it changes a constant. If it does, the constant becomes a
    tensor, or is dropped if it cannot, and the body must be built again.
    """

    def __init__(self, assigned: dict[str, bool], before: dict[str, object]) -> None:
        self.assigned = assigned  # from `syntax.assigned_names`
        self.before = before  # the value of each as the loop starts
        self._names = [name for name, value in before.items()
                       if (assigned[name] or isinstance(value, tensor)) and not isinstance(value, Unbound)]
        self._dropped: dict[str, Unbound] = {}
        self._changed: dict[str, object] = {}  # what the last attempt found that the loop must start from

    def attempts(self) -> Iterator[list[Value]]:
        """The loop's initial values, once for each time that its body must be built."""
        while True:
            yield [leaf.handle for leaf in tensors_in(self._initial())]
            if not self._changed:
                return
            self.before.update(self._changed)
            self._dropped.update({name: value for name, value in self._changed.items() if isinstance(value, Unbound)})
            self._names = [name for name in self._names if name not in self._dropped]
            self._changed.clear()

    def _initial(self) -> tuple[object, ...]:
        return tuple([self.before[name] for name in self._names])

    def holding(self, handles: Sequence[Value]) -> dict[str, object]:
        """The variables, with a block's parameters or the loop's results in their tensors."""
        values = zip(self._names, with_handles(self._initial(), iter(handles)))
        return {name: value if self.assigned[name] else _as_counter(value) for name, value in values}

    def after(self, results: Sequence[Value]) -> dict[str, object]:
        """Every variable that the loop assigns, once it has ended."""
        return {**dict.fromkeys(self.assigned, _IN_LOOP), **self._dropped, **self.holding(results)}

    def for_next_trip(self, final: dict[str, object]) -> list[Value]:
        """What the body yields, given the variables at its end."""
        aligned = tuple([self._align(name, final[name]) for name in self._names])
        return [leaf.handle for leaf in tensors_in(aligned)]

    def _align(self, name: str, final: object) -> object:
        initial = self.before[name] if self.assigned[name] else _as_counter(self.before[name])
        try:
            first, final = align(initial, final)
        except Mismatch:
            self._changed[name] = final if isinstance(final, Unbound) else _changed_type(name, initial, final)
            return None
        if len(tensors_in(first)) != len(tensors_in(initial)):
            self._changed[name] = first
        return final


def _changed_type(name: str, initial: object, final: object) -> Unbound:
    reason = f"enters the loop as {describe(initial)}, but is {describe(final)} after its body"
    if not _keeps_type(initial):
        return Unbound(reason, _SAME_TYPE)
    hint = _SAME_TYPE
    if isinstance(final, tensor) and not final.dtype.pointer:
        hint += f"; start it as tl.full({list(final.shape)}, value, tl.{final.dtype.codegen_name()})"
    raise error(f"the loop-carried variable '{name}' {reason}", hint) from None
