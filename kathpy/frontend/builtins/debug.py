"""Printing and asserting, at compile time and at run time, and inline assembly."""

from kathpy.bir.types import VOID
from kathpy.errors import StaticAssertionError
from kathpy.frontend.constants import as_tuple
from kathpy.frontend.context import builder, builtin, current, error
from kathpy.frontend.dtypes import int1
from kathpy.frontend.semantics import CONSTEXPR_HINT, as_mask, broadcast_all, cast, static_dtype, static_int, to_tensor
from kathpy.frontend.tensor import describe, static, tensor


def _text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise error(f"{what} must be a string, not {describe(value)}")
    return value


@builtin
def static_print(*values: object, sep: str = " ", end: str = "\n", file: object = None, flush: bool = False) -> None:
    """Print while compiling. A tensor shows its type."""
    print(*values, sep=sep, end=end, flush=flush)


@builtin
def static_assert(cond: object, msg: str = "") -> None:
    cond = static(cond)
    if isinstance(cond, tensor) and cond.handle.kind != "const":
        raise error("the condition of tl.static_assert is not known at compile time",
                    f"use tl.device_assert, or {CONSTEXPR_HINT}")
    if not cond:
        raise StaticAssertionError(None, f"static assertion failed: {msg}" if msg else "static assertion failed")


@builtin
def device_print(prefix: str, *args: object, hex: bool = False) -> None:
    """Print a line for each element, with the program and the index."""
    prefix, values = _text(prefix, "the first argument of tl.device_print"), [to_tensor(x) for x in args]
    if values:
        prefix = prefix.removesuffix(" ").removesuffix(":") + ": "
    if len(prefix) > 2 and not prefix.startswith(" "):
        prefix = " " + prefix
    if current().options.prints:
        attr = prefix, bool(hex), tuple([x.dtype.signed for x in values])
        builder().emit("print", VOID, tuple([x.handle for x in values]), attr)


@builtin
def device_assert(cond: object, msg: str = "", mask: object = None) -> None:
    """In a debug build, fail the launch unless `cond` holds wherever `mask` does."""
    holds = cast(cond, int1)
    if mask is not None:
        holds = holds | ~as_mask(mask)
    if current().options.asserts and not (holds.handle.kind == "const" and holds.handle.number):
        builder().emit("assert", VOID, (holds.handle,), "" if msg is None else str(msg))


@builtin
def python_breakpoint() -> None:
    raise error("compiled code cannot stop at breakpoint()", "set KATHPY_INTERPRET=1 to run the kernel in Python")


@builtin
def assume(cond: object) -> None:
    """A promise that no pass needs."""
    to_tensor(cond)


@builtin
def expect_zero(x: object, mask: object) -> object:
    """`x`, which a debug build checks to be zero wherever `mask` is true."""
    device_assert(to_tensor(x) == 0, "expected zero where the mask is true", mask)
    return x


@builtin
def inline_asm_elementwise(asm: object, constraints: object, args: object, dtype: object, is_pure: bool,
                           pack: int) -> tensor | tuple[tensor, ...]:
    """Run assembly on each `pack` of elements. A GPU takes its own as it is; elsewhere PTX is translated."""
    from kathpy.frontend import inline_ptx  # few kernels need it

    text, constraints = _text(asm, "the assembly"), _text(constraints, "the constraints")
    inputs, pack, family = broadcast_all(*as_tuple(args)), static_int(pack, "pack"), current().target.family
    elements = [static_dtype(x, "inline assembly") for x in as_tuple(dtype)]
    if family == "ptx" or (family == "amdgpu" and inline_ptx.is_amd_assembly(text, constraints)):
        types = [x.bir.shaped(inputs[0].shape if inputs else ()) for x in elements]
        handles = builder().emit_many("asm", types, [x.handle for x in inputs],
                                      (text, constraints, bool(is_pure), pack))
        results = [tensor(handle, element) for handle, element in zip(handles, elements)]
    else:
        results = inline_ptx.translate(text, constraints, inputs, elements, pack)
    return tuple(results) if isinstance(dtype, tuple) else results[0]
