"""Refuses a pointer type of our choosing that goes against what the kernel stores through it.

A store converts its value to the pointer's type, so with `float *out` the kernel `tl.store(out, x.to(tl.float16))`
compiles, and writes twice the bytes that its caller expects. In BIR that conversion stands at the store's own place in
the source, unlike one that the kernel asks for, as in `x.to(out.dtype.element_ty)`.
"""

from collections.abc import Collection, Mapping

from kathpy.aot.export import spelling_of
from kathpy.bir.analysis.axes import is_elementwise
from kathpy.bir.ir import Block, Function, Value
from kathpy.bir.queries import inputs, owners_of
from kathpy.bir.types import F32, F64, I1, I32
from kathpy.errors import CompileError
from kathpy.runtime.args.effects import parameters_behind

Owners = Mapping[Block | None, Value]


def check_stores(kernel: Function, guessed: Collection[str]) -> None:
    owners = owners_of(kernel)
    wrong: dict[str, tuple[Value, str]] = {}  # for each parameter, a store and the type that it converts from
    for op in kernel.body.walk():
        conversion = _conversion_of(op) if op.has("stores") else None
        if conversion and _has_a_type_of_its_own(conversion.source, owners):
            for position in sorted(parameters_behind(kernel, [op.pointer], owners)):
                if kernel.parameters[position].name in guessed:
                    wrong.setdefault(kernel.parameters[position].name, (op, spelling_of(conversion.source.type)))
    if wrong:
        name, (store, spelling) = next(iter(wrong.items()))
        flags = ", ".join(f"{name}=*{spelling}" for name, (_, spelling) in wrong.items())
        raise CompileError(store.loc, f"{name} receives {spelling} values here, but nothing gives its type",
                           f'add --signature "{flags}", or whichever type the caller\'s array has')


def _conversion_of(store: Value) -> Value | None:
    value = store.optional_operand("value")
    while value and value.kind in ("splat", "broadcast"):
        value = value.source
    return value if value and _is_conversion(value) and str(value.loc) == str(store.loc) else None


def _has_a_type_of_its_own(value: Value, owners: Owners) -> bool:
    """Not so `fp32`, an index that is stored as a number, or floats that have the type of the caller's own."""
    element = value.type.element
    if element.is_int and element is not I32:
        return True
    made_from = [] if element is F32 else _history(value, owners)
    alike = [each for each in made_from if each.type.element is element]
    is_callers = any(each.kind == "load" or (each.kind == "param" and each.block not in owners) for each in alike)
    if element is F64 and is_callers:  # what meets such a value is converted without being asked
        return False
    if element.is_float:
        return any(map(_is_conversion, alike))
    is_position = {"reduce", "select"} <= {each.kind for each in made_from}  # as from tl.argmax
    return is_position or any(_is_data(each) or _is_conversion(each) for each in alike)


def _is_data(integer: Value) -> bool:
    return integer.has("access") or integer.has("product") or integer.kind == "histogram"


def _is_conversion(value: Value) -> bool:
    return is_elementwise(value) and len(value.args) == 1 and value.source.type.element is not value.type.element


def _history(value: Value, owners: Owners) -> list[Value]:
    """What it is computed from, as far back as loads and conditions."""
    history, seen = [value], {value}
    for each in history:
        sources = () if each.kind == "load" else inputs(each, owners.get(each.block))
        fresh = [source for source in dict.fromkeys(sources) if source not in seen and source.type.element is not I1]
        seen.update(fresh)
        history += fresh
    return history
