"""Inductor copies a user's kernel into its own file as text. This adds the globals that it would leave behind."""

from __future__ import annotations

import dis
import functools
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType

from kathpy.compat.torch.hooks import is_ours
from kathpy.frontend.constants import constexpr
from kathpy.frontend.function import ConstexprFunction
from kathpy.runtime.launching.function import JITFunction


def _globals_read(kernel: JITFunction | ConstexprFunction, seen: set[str]) -> Iterator[tuple[str, object]]:
    """By a kernel and its helpers, each name once."""
    fn = kernel.fn
    codes = [fn.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    loaded = [op.argval for code in codes for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"]
    for name in loaded:
        if name in fn.__globals__ and name not in seen:
            seen.add(name)
            thing = fn.__globals__[name]
            yield name, thing
            if isinstance(thing, (JITFunction, ConstexprFunction)):
                yield from _globals_read(thing, seen)


def _definition(name: str, thing: object) -> str:
    """A line that binds a name in another module as it is bound in the user's, if there can be one."""
    if isinstance(thing, ModuleType):
        return f"import {thing.__name__} as {name}"
    if isinstance(thing, JITFunction):
        return f"{name} = {thing.__name__}"  # Inductor copies the text, but forgets `import helper as other`
    if isinstance(thing, (float, tuple)):
        return f"{name} = {thing!r}"
    language = (module for module in list(sys.modules) if module.startswith("kathpy.language"))
    for module in (*language, "kathpy", getattr(thing, "__module__", "kathpy")):
        members = sys.modules.get(module)
        for attribute in dir(members) if module == "kathpy" else vars(members):
            if getattr(members, attribute, None) is thing:
                return f"from {module} import {attribute} as {name}"
    return ""


def with_our_globals(copy_source: Callable[..., str]) -> Callable[..., str]:
    """Inductor's copy imports only what comes from a module named `triton`."""

    @functools.wraps(copy_source)
    def copy(kernel: object, *args: object, **kwargs: object) -> str:
        text = copy_source(kernel, *args, **kwargs)
        if is_ours():
            text = text.replace("\nfrom triton.language", "\nfrom kathpy.language")  # of a real Triton's kernel
        if not isinstance(kernel, JITFunction):
            return text
        text = re.sub(r"(?m)^(\w+): kathpy[\w.]+ = ", r"\1 = ", text)  # an annotation, spelled by its class's module
        copied = (int, str, constexpr, ConstexprFunction)
        lines = [_definition(name, thing) for name, thing in _globals_read(kernel, {"tl", "triton", kernel.__name__})
                 if not isinstance(thing, copied)]
        return "\n".join([text, *filter(None, lines), ""])

    return copy
