"""Atomic operations. Each gives the old value."""

from collections.abc import Callable

from kathpy.bir.ir import Value
from kathpy.frontend.builtins.arithmetic import where
from kathpy.frontend.builtins.memory import as_pointer, as_stored, fit, load, mask_operand, stored_type
from kathpy.frontend.builtins.reduce import reduce_with
from kathpy.frontend.context import builder, error
from kathpy.frontend.dtypes import get_int_dtype, int1, int64, pointer_type
from kathpy.frontend.semantics import as_mask, bitcast, cast, constant, one_of, to_tensor
from kathpy.frontend.tensor import method, tensor

_ORDERINGS = ("acq_rel", "acquire", "release", "relaxed")
_BITWISE = ("and", "or", "xor")
_FASTEST_POLL_NS = 4


def _ordering(sem: object, scope: object, allowed: tuple[str, ...] = _ORDERINGS) -> tuple[str, str]:
    return one_of(sem, allowed, "memory semantic"), one_of(scope, ("gpu", "cta", "sys"), "scope")


def _as_integers(pointer: tensor) -> tensor:
    return cast(pointer, pointer_type(get_int_dtype(stored_type(pointer).primitive_bitwidth, True)))


def _emit(operation: str, pointer: tensor, value: tensor, mask: object, ordering: tuple[str, str]) -> tensor:
    data = fit(value, pointer, "value")
    args = (pointer.handle, data, *mask_operand(mask, pointer))
    return tensor(builder().emit("atomic", data.type, args, (operation, *ordering)), value.dtype)


def _float_extreme(name: str, pointer: tensor, value: tensor, mask: object, ordering: tuple[str, str]) -> tensor:
    """Positive floats order as their bits do, and negative ones the other way round."""
    integers = _as_integers(pointer)
    bits = bitcast(value, integers.dtype.element_ty)
    negative, live = bits < 0, as_mask(True if mask is None else mask)
    old = _emit(f"s{name}", integers, bits, live & ~negative, ordering)
    old_if_negative = _emit("umin" if name == "max" else "umax", integers, bits, live & negative, ordering)
    return bitcast(where(negative, old_if_negative, old), value.dtype)


def update(name: str, pointer: object, val: object, mask: object, sem: object, scope: object) -> tensor:
    pointer, ordering = as_pointer(pointer, f"tl.atomic_{name}", writes=True), _ordering(sem, scope)
    element = pointer.dtype.element_ty
    narrowest = 16 if element.floating and name == "add" else 32
    if element.pointer or element.primitive_bitwidth < narrowest or (element.floating and name in _BITWISE):
        raise error(f"atomic_{name} does not support {element}",
                    "atomics take 32- and 64-bit types; fp16 and bf16 allow only add, and floats no bit operations")
    value = cast(val, element)
    if name not in ("min", "max"):
        return _emit(name, pointer, value, mask, ordering)
    if element.floating:
        return _float_extreme(name, pointer, value, mask, ordering)
    return _emit(("s" if element.signed else "u") + name, pointer, value, mask, ordering)


def _declare(name: str) -> Callable[..., tensor]:
    def function(pointer: object, val: object, mask: object = None, sem: str | None = None,
                 scope: str | None = None) -> tensor:
        return update(name, pointer, val, mask, sem, scope)
    function.__name__ = function.__qualname__ = f"atomic_{name}"
    return method(function)


atomic_add, atomic_min, atomic_max, atomic_xchg = map(_declare, ("add", "min", "max", "xchg"))
atomic_and, atomic_or, atomic_xor = map(_declare, ("and", "or", "xor"))


def _compare_and_swap(pointer: tensor, expected: tensor, new: tensor, ordering: tuple[str, str]) -> tensor:
    args = (pointer.handle, fit(expected, pointer, "expected value"), fit(new, pointer, "value"))
    return tensor(builder().emit("cas", args[1].type, args, ordering), new.dtype)


@method
def atomic_cas(pointer: object, cmp: object, val: object, sem: str | None = None, scope: str | None = None) -> tensor:
    """Store `val` where memory has the bits of `cmp`."""
    pointer = as_pointer(pointer, "tl.atomic_cas", writes=True)
    element = pointer.dtype.element_ty
    if element.primitive_bitwidth < 16 or element.pointer:
        raise error(f"atomic_cas does not support {element}", "it takes numbers of 16, 32 or 64 bits")
    return _compare_and_swap(pointer, cast(cmp, element), cast(val, element), _ordering(sem, scope))


@method
def atomic_load(pointer: object, mask: object = None, sem: str | None = None, scope: str | None = None) -> tensor:
    """A load that is never cached or torn. To acquire, it is an update that changes nothing."""
    pointer, ordering = as_pointer(pointer, "tl.atomic_load"), _ordering(sem, scope, ("acquire", "relaxed"))
    if ordering[0] == "relaxed":
        return load(pointer, mask, volatile=True)
    integers = _as_integers(pointer)
    old = _emit("or", integers, constant(0, integers.dtype.element_ty), mask, ordering)
    return cast(bitcast(old, stored_type(pointer)), pointer.dtype.element_ty)


@method
def atomic_store(pointer: object, val: object, mask: object = None, sem: str | None = None,
                 scope: str | None = None) -> None:
    pointer = as_pointer(pointer, "tl.atomic_store", writes=True)
    ordering = _ordering(sem, scope, ("release", "relaxed"))
    integers = _as_integers(pointer)
    _emit("xchg", integers, bitcast(as_stored(val, pointer), integers.dtype.element_ty), mask, ordering)


@method
def atomic_poll(pointer: object, expected_value: object, sem: str | None = None, scope: str | None = None,
                timeout_ns: object = None) -> tensor:
    """Wait until memory holds the expected integers, and say which did. The timeout counts polls, not time."""
    pointer = as_pointer(pointer, "tl.atomic_poll")
    element, b = pointer.dtype.element_ty, builder()
    if not element.integer or element.primitive_bitwidth < 16:
        raise error(f"atomic_poll does not support {element}", "it takes integers of 16, 32 or 64 bits")
    expected = cast(expected_value, element)
    polls = cast(2**63 - 1 if timeout_ns is None else timeout_ns, int64) // _FASTEST_POLL_NS + 1
    if polls.shape or (timeout_ns is not None and to_tensor(timeout_ns).dtype.floating):
        raise error("the timeout of tl.atomic_poll must be a scalar integer")

    def is_waiting(seen: Value, left: Value) -> Value:
        everywhere = reduce_with("and", tensor(seen, int1), None)
        return (~everywhere & (tensor(left, int64) > 0)).handle

    def poll(seen: Value, left: Value) -> tuple[Value, Value]:
        return (tensor(seen, int1) | (atomic_load(pointer, None, sem, scope) == expected)).handle, b.sub(left, 1)

    return tensor(b.repeat([constant(False, int1, pointer.shape).handle, polls.handle], is_waiting, poll)[0], int1)
