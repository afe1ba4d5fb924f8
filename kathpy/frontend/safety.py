"""What keeps compile-time Python bounded, and what it may call when its file was never run.

Every operation that can make a value much larger than its operands is checked before it runs.
"""

import builtins
import math
import operator
from collections.abc import Callable, Collection, Iterable

from kathpy import limits
from kathpy.errors import CompileError
from kathpy.frontend.constants import Described, constexpr
from kathpy.frontend.context import error, pure
from kathpy.frontend.tensor import describe

_VIEWS: tuple[type[Collection[object]], ...] = type({}.keys()), type({}.values()), type({}.items())
CONTAINERS: tuple[type[Collection[object]], ...] = (tuple, list, dict, set, frozenset, range, *_VIEWS)
_SEQUENCES = (str, bytes, tuple, list)
_SAFE_METHODS = {
    str: {"lower", "upper", "strip", "lstrip", "rstrip", "startswith", "endswith", "split", "rsplit", "partition",
          "rpartition", "removeprefix", "removesuffix", "find", "index", "count", "isdigit", "join", "replace"},
    list: {"append", "extend", "insert", "pop", "remove", "reverse", "sort", "copy", "index", "count", "clear"},
    dict: {"get", "keys", "values", "items", "update", "setdefault", "pop", "copy"},
    set: {"add", "update", "union", "intersection", "difference"},
    tuple: {"index", "count"},
    int: {"bit_length", "bit_count"},
    float: {"is_integer"},
}
_UNBOUNDED_MATH = {"factorial", "comb", "perm", "lcm"}


def too_long() -> CompileError:
    return error(f"a compile-time value passes the limit of {limits.SEQUENCE_LENGTH} elements")


def _too_large() -> CompileError:
    return error(f"a compile-time integer passes the limit of {limits.INTEGER_BITS} bits")


def weight(value: object) -> int:
    """The number of elements in `value`, however deeply nested or shared. Raises past the limit."""
    total, pending = 0, [value]
    while pending:
        item = pending.pop()
        if isinstance(item, int):
            if item.bit_length() > limits.INTEGER_BITS:
                raise _too_large()
            total += item.bit_length() >> 6
        elif isinstance(item, range):
            total += len(item[:limits.SEQUENCE_LENGTH + 1])
        elif isinstance(item, (str, bytes)):
            total += len(item)
        elif isinstance(item, CONTAINERS):
            total += len(item)
            pending += [*item, *item.values()] if isinstance(item, dict) else item
        elif isinstance(item, constexpr):
            pending.append(item.value)
        elif isinstance(item, (slice, Described)):
            pending.append((item.start, item.stop, item.step) if isinstance(item, slice) else vars(item))
        if total > limits.SEQUENCE_LENGTH:
            raise too_long()
    return total


def check_widths(spec: str) -> None:
    """Refuse a format whose widths could fill memory."""
    digits = "".join(c if c.isdigit() else " " for c in spec).split()
    if "*" in spec or any(len(number) > 5 for number in digits) or sum(map(int, digits)) > limits.SEQUENCE_LENGTH:
        raise too_long()


def apply(function: Callable[..., object], x: object, y: object) -> object:
    """A binary operator on compile-time values."""
    if isinstance(x, int) and isinstance(y, int):
        if function is operator.lshift and x and y > limits.INTEGER_BITS:
            raise _too_large()
        if function is operator.pow and y > 0 and (abs(x).bit_length() - 1) * y > limits.INTEGER_BITS:
            raise _too_large()
    elif function is operator.mul:
        for sequence, count in ((x, y), (y, x)):
            if isinstance(sequence, _SEQUENCES) and isinstance(count, int) and (
                    len(sequence) * count > limits.SEQUENCE_LENGTH):
                raise too_long()
    elif function is operator.mod and isinstance(x, (str, bytes)):
        check_widths(str(x))
    result = function(x, y)
    if isinstance(result, complex):
        raise error(f"{x} ** {y} is a complex number")
    if isinstance(result, int) and result.bit_length() > limits.INTEGER_BITS:
        raise _too_large()
    return result


@pure
def _sum(items: Iterable[object], start: object = 0) -> object:
    for item in items:
        start = apply(operator.add, start, item)
    return start


@pure
def _round(number: float, digits: int | None = None) -> object:
    return round(number, digits and max(digits, -limits.INTEGER_BITS))


def _eager(function: Callable[..., Iterable[object]]) -> Callable[..., object]:
    """A lazy iterator would escape the limits."""
    return pure(lambda *args, **keywords: list(function(*args, **keywords)))


BUILTINS: dict[str, object] = {
    **{name: getattr(builtins, name) for name in """abs all any bool callable chr dict divmod float frozenset hex int
       isinstance len list max min ord range repr set slice sorted str tuple""".split()},
    **{name: _eager(getattr(builtins, name)) for name in ("enumerate", "filter", "map", "reversed", "zip")},
    "sum": _sum, "round": _round, "pow": pure(lambda x, y: apply(operator.pow, x, y)),
}
_SAFE_BUILTINS = {id(function) for function in BUILTINS.values()}


def is_pure(function: object) -> bool:
    """Whether calling `function` runs only kathpy's code or a harmless part of Python's."""
    if id(function) in _SAFE_BUILTINS or getattr(function, "__kathpy_pure__", False) is True:
        return True
    if isinstance(function, type):
        return issubclass(function, tuple) and hasattr(function, "_fields")
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if owner is math:
        return name not in _UNBOUNDED_MATH
    if isinstance(owner, tuple) and name in ("_replace", "_asdict"):
        return True
    return getattr(type(owner), "__kathpy_pure__", False) or any(
        isinstance(owner, kind) and name in names for kind, names in _SAFE_METHODS.items())


def check_call(function: object, args: list[object], keywords: dict[str, object]) -> None:
    """Refuse a call that a file that is never run may not make."""
    # One of Python's own functions might call what it is given, as `sorted` does with its key.
    is_ours = getattr(function, "__kathpy_pure__", False) and id(function) not in _SAFE_BUILTINS
    given = [] if is_ours or function is isinstance else [*args, *keywords.values()]
    for called in [function, *filter(callable, given)]:
        if not is_pure(called):
            raise error(f"cannot call {describe(called)}: compiling a file never runs its code",
                        "give the value with -D, or write it as a constant")
    _check_work(function, args)


def _check_work(function: object, args: list[object]) -> None:
    """Bound the safe methods whose work does not follow from the size of their arguments alone."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if isinstance(owner, list) and name == "sort":
        weight(owner)
    if isinstance(owner, str) and name in ("join", "replace") and args:
        if len(owner) * operator.length_hint(args[-1 if name == "join" else 1]) > 16 * limits.SEQUENCE_LENGTH:
            raise too_long()
