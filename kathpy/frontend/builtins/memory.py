"""Loads and stores, and promises about addresses."""

from kathpy.bir.ir import Value
from kathpy.bir.rules import is_const
from kathpy.bir.types import VOID
from kathpy.frontend.context import builder, builtin, current, error
from kathpy.frontend.dtypes import dtype, int1, int8
from kathpy.frontend.semantics import (
    as_mask,
    broadcast_all,
    broadcast_to,
    cast,
    common_shape,
    constant,
    literal_type,
    one_of,
    static_ints,
)
from kathpy.frontend.tensor import Composite, describe, method, tensor

_EVICTION_POLICIES = ("", "evict_last", "evict_first", "evict_normal")


class SelfAddressed(Composite):
    """A value that `tl.load` and `tl.store` accept in place of pointers."""

    def _addresses(self, boundary_check: object) -> tuple[tensor, tensor | None]:
        """The pointers, and the mask that keeps the given axes in bounds."""
        raise NotImplementedError


def as_pointer(pointer: object, user: str, writes: bool = False) -> tensor:
    if not isinstance(pointer, tensor) or not pointer.dtype.pointer:
        hint = "this argument was passed as None" if pointer is None else "add the offsets to a pointer argument"
        raise error(f"{user} needs a pointer or a tile of pointers, not {describe(pointer)}", hint)
    if writes and pointer.dtype.is_const():
        raise error(f"{user} writes through a pointer that is marked tl.const", "remove the tl.const annotation")
    return pointer


def stored_type(pointer: tensor) -> dtype:
    return int8 if pointer.dtype.element_ty is int1 else pointer.dtype.element_ty


def as_stored(value: object, pointer: tensor) -> tensor:
    """A value in the type that it has in memory."""
    element = pointer.dtype.element_ty
    return cast(cast(value, element), stored_type(pointer))


def fit(x: tensor, pointer: tensor, what: str) -> Value:
    """An operand in the shape of the pointers, which it may not enlarge."""
    if x.shape != pointer.shape and common_shape(x.shape, pointer.shape) != pointer.shape:
        raise error(f"the {what} has shape {list(x.shape)}, but the pointer "
                    + (f"has shape {list(pointer.shape)}" if pointer.shape else "is a scalar"),
                    "give each element a pointer of its own")
    return broadcast_to(x, pointer.shape).handle


def mask_operand(mask: object, pointer: tensor) -> tuple[Value, ...]:
    """The mask as an op's last operand: nothing if it is absent, or plainly true."""
    handle = None if mask is None else fit(as_mask(mask), pointer, "mask")
    return () if handle is None or is_const(handle, 1) else (handle,)


def padding(option: object, element: dtype) -> float:
    if one_of(option, ("zero", "nan"), "padding option") == "zero":
        return 0
    if not element.floating:
        raise error(f"padding with nan needs a float type, not {element}")
    return float("nan")


def _resolve(pointer: object, mask: object, boundary_check: object, user: str) -> tuple[tensor, object]:
    if isinstance(pointer, SelfAddressed):
        if mask is not None:
            raise error(f"{user} takes no mask with a {pointer.description}", "use boundary_check")
        pointer, mask = pointer._addresses(boundary_check)
    elif isinstance(boundary_check, tensor) or boundary_check:
        raise error("boundary_check applies only to block pointers", "use mask")
    return as_pointer(pointer, user, writes=user == "tl.store"), mask


def _policy(cache_modifier: str, eviction_policy: str) -> str | None:
    """An instruction takes only one of the two. The modifier can change what is read, so it comes first."""
    asked = cache_modifier.removeprefix(".") or eviction_policy
    return asked if current().target.is_gpu and asked not in ("", "wb", "evict_normal") else None


@method
def load(pointer: object, mask: object = None, other: object = None, boundary_check: object = (),
         padding_option: str = "", cache_modifier: str = "", eviction_policy: str = "",
         volatile: bool = False) -> tensor:
    """Read through each pointer whose mask is true. The other elements are `other`, or zero."""
    cache_modifier = one_of(cache_modifier, ("", ".ca", ".cg", ".cs", ".cv"), "cache modifier for a load")
    eviction_policy = one_of(eviction_policy, _EVICTION_POLICIES, "eviction policy")
    if other is not None and mask is None:
        raise error("`other` cannot be given without `mask`", "block pointers take padding_option instead"
                    if isinstance(pointer, SelfAddressed) else "add a mask, or remove `other`")
    if padding_option and not isinstance(pointer, SelfAddressed):
        raise error("padding_option applies only to block pointers", "use mask and other")
    is_unfilled = mask is not None and other is None and current().marks_unfilled
    pointer, mask = _resolve(pointer, mask, boundary_check, "tl.load")
    element = pointer.dtype.element_ty
    filler = constant(padding(padding_option, element), element) if other is None else other
    if volatile or cache_modifier == ".cv":
        return load_with("volatile", pointer, mask, filler)
    return load_with("unfilled" if is_unfilled else _policy(cache_modifier, eviction_policy), pointer, mask, filler)


def load_with(policy: str | None, pointer: tensor, mask: object, other: object) -> tensor:
    stored, filler = stored_type(pointer), as_stored(other, pointer)
    if mask is not None and pointer.shape:
        pointer, mask, filler = broadcast_all(pointer, mask, filler)
    masked = mask_operand(mask, pointer)
    args = (pointer.handle, *masked, fit(filler, pointer, "`other` value")) if masked else (pointer.handle,)
    policy = None if policy == "unfilled" and not masked else policy
    loaded = builder().emit("load", stored.bir.shaped(pointer.shape), args, policy)
    return cast(tensor(loaded, stored), pointer.dtype.element_ty)


@method
def store(pointer: object, value: object, mask: object = None, boundary_check: object = (), cache_modifier: str = "",
          eviction_policy: str = "") -> None:
    """Write `value`, cast to the pointee's type, through each pointer whose mask is true."""
    cache_modifier = one_of(cache_modifier, ("", ".wb", ".cg", ".cs", ".wt"), "cache modifier for a store")
    eviction_policy = one_of(eviction_policy, _EVICTION_POLICIES, "eviction policy")
    pointer, mask = _resolve(pointer, mask, boundary_check, "tl.store")
    data = fit(as_stored(value, pointer), pointer, "value")
    builder().emit("store", VOID, (pointer.handle, data, *mask_operand(mask, pointer)),
                   _policy(cache_modifier, eviction_policy))


@builtin
def debug_barrier() -> None:
    builder().emit("barrier", VOID)


def _promise(name: str, input: object, values: object) -> object:
    numbers = static_ints(values, f"each value of tl.{name}")
    if not isinstance(input, tensor):
        literal_type(input)
        return input
    if len(numbers) != max(1, len(input.shape)):
        raise error(f"tl.{name} needs one value for each axis of {describe(input)}, not {len(numbers)}")
    b, old = builder(), input.handle
    if old.kind == "const" or min(numbers) < 1 or max(numbers) >= 2**63:
        return input
    promised = b.emit("hint", old.type, (old,), (name, numbers))
    if old.block is b.block:  # the call often stands alone, and marks its argument; here that is safe
        input.handle = promised
    return tensor(promised, input.dtype)


@builtin
def multiple_of(input: object, values: object) -> object:
    """Promise that each run of consecutive values starts at a multiple of this."""
    return _promise("multiple_of", input, values)


@builtin
def max_contiguous(input: object, values: object) -> object:
    """Promise that the values rise by one in runs of this length."""
    return _promise("max_contiguous", input, values)


@builtin
def max_constancy(input: object, values: object) -> object:
    """Promise that the values are equal in runs of this length."""
    return _promise("max_constancy", input, values)
