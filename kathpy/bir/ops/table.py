"""How a row enters the op table."""

from collections.abc import Sequence

from kathpy.bir.ir import OPS, PURE, READS, WRITES, Check, Meaning, Op, Scalar, Value
from kathpy.bir.types import Type

__all__ = ["OPS", "PURE", "READS", "WRITES", "Check", "Meaning", "Scalar", "op", "types_of"]

_ELEMENTWISE = {"source": 0, "left": 0, "right": 1}  # unless the row names its own


def op(name: str, check: Check, meaning: Meaning | None = None, *, operands: str = "",
       attrs: dict[str, object] | None = None, effect: int = PURE, traits: str = "", commutes: bool = False) -> None:
    """`operands` and `traits` are words. See `Op` for what they mean."""
    positions = {word: index for index, word in enumerate(operands.split())}
    OPS[name] = Op(name, check, meaning, positions or (_ELEMENTWISE if meaning else {}), attrs or {},
                   effect, frozenset(traits.split()), commutes)


def types_of(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]
