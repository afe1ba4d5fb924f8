"""What a row of the op table holds."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from kathpy.bir.ir import Value
    from kathpy.bir.types import Type

    Check = Callable[[Value], object]
    Scalar = Callable[..., Any]
    # (result element, first operand's element, attr) -> the function of one element of each operand
    Meaning = Callable[[Type, Type, Any], Scalar]

PURE = 0  # never traps, so it may be shared, lifted out of a loop or dropped
READS = 1  # stays where it is, but may be dropped
WRITES = 2  # always runs


class Op:
    """`check` is true of a well-typed op; it may also raise on a malformed one.

    An op with a `meaning` is elementwise: its operands all have the shape of its result.
    An op with blocks also has the effects of the ops inside them.
    """

    __slots__ = ("name", "check", "meaning", "effect", "commutes")

    def __init__(self, name: str, check: Check, meaning: Meaning | None, effect: int, commutes: bool) -> None:
        self.name = name
        self.check = check
        self.meaning = meaning
        self.effect = effect
        self.commutes = commutes


OPS: dict[str, Op] = {}


def op(name: str, check: Check, meaning: Meaning | None = None, *, effect: int = PURE, commutes: bool = False) -> None:
    OPS[name] = Op(name, check, meaning, effect, commutes)


def types_of(values: tuple[Value, ...] | list[Value]) -> list[Type]:
    return [value.type for value in values]
