"""A straight-line launcher for the specialisation that a kernel ran last.

The general launch loops over its arguments to build a key. Most launches repeat the one before, so this
writes the loop out for one variant, as a test of each argument, which is three times quicker:

    def launch(grid, /, *args, **kwargs):
        if len(args) == 2 and len(kwargs) == 1 and <the environment and the globals are as they were>:
            a0, a1 = args
            a2 = kwargs.get("BLOCK", absent)
            if type(a0) is Tensor and a0.dtype is float32 and a0.is_cpu and type(a1) is int and ... and a2 is 1024:
                <run the kernel>
        return general(grid, args, kwargs)

It decides nothing: whatever fails a test takes the general launch. No text of the user's enters the source.
"""

from __future__ import annotations

from kathpy.runtime.arguments import DIVISOR, READERS, freeze
from kathpy.runtime.grid import checked_grid
from kathpy.runtime.launch import observers
from kathpy.runtime.memory import is_instance

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import Any

    from kathpy.runtime.calls import CallForm
    from kathpy.runtime.kernel import CompiledKernel
    from kathpy.runtime.reach import Binding
    from kathpy.runtime.settings import Settings

_TEMPLATE = """
def launch(grid, /, *args, **kwargs):
    if len(args) == {count} and len(kwargs) == {keyword_count} and {unchanged}:
        [{positional}] = args
        {keywords}
        try:
            fits = {tests}
            values = fits and ({values})
        except Exception:  # the general launch will say what is wrong
            fits = False
        if fits and {aligned}:
            grid = checked_grid(kernel.name, grid({{{named}}}) if callable(grid) else grid)
            if 0 not in grid:
                kernel.runner(grid, values, ({objects}))
            return kernel
    return general(grid, args, kwargs)
"""
_ABSENT = object()


class _Writer:
    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {"checked_grid": checked_grid, "freeze": freeze, "absent": _ABSENT}

    def __call__(self, thing: object) -> str:
        """A name by which the source can refer to an object."""
        name = f"c{len(self.namespace)}"
        self.namespace[name] = thing
        return name

    def argument(self, a: str, sample: Any) -> tuple[str, str | None]:
        """A test that `a` has the kind of `sample`, and an expression for its number if it has one."""
        numbers: list[Any] = []
        same_type = f"type({a}) is {self(type(sample))}"
        kind = READERS[type(sample)](sample, numbers)
        if sample is None or type(sample) in (bool, float):
            return same_type, a if numbers else None
        if type(sample) is int and type(kind) is bool:
            return f"{same_type} and {a} " + ("== 1" if kind else f"!= 1 and {-2**31} <= {a} < {2**31}"), a
        if is_instance(sample, "torch", "Tensor"):
            place = "is_cpu" if sample.is_cpu else f"is_cuda and {a}.get_device() == {sample.get_device()}"
            return f"{same_type} and {a}.dtype is {self(sample.dtype)} and {a}.{place}", f"{a}.data_ptr()"
        test = f"{same_type} and {self(READERS[type(sample)])}({a}, {a}_numbers := []) == {self(kind)}"
        return test, f"{a}_numbers[0]" if numbers else None

    def constant(self, a: str, sample: Any) -> str:
        test = f"freeze({a}) == {self(freeze(sample))}"
        return f"({a} is {self(sample)} or {test})" if isinstance(sample, (int, float, str)) else test


def write_shortcut(kernel: CompiledKernel, form: CallForm, given: Sequence[Any], values: Sequence[Any],
                   settings: Settings, bindings: Iterable[Binding], general: Callable[..., Any]) -> Callable[..., Any]:
    """A launcher for calls like `given`, in which no argument holds several numbers. The kernel took `values`."""
    refer, count = _Writer(), form.count
    passed = len(given) - len(form.defaults)
    names = [f"a{position}" if position < passed else refer(thing) for position, thing in enumerate(given)]
    tests = [f"{name} is not absent" for name in names[count:passed]]
    tests += [refer.constant(name, sample) for name, sample in form.constants(list(zip(names, given)))]
    numbers = []
    for name, sample in form.variables(list(zip(names, given))):
        test, number = refer.argument(name, sample)
        tests.append(test)
        numbers += [(number, name)] if number else []
    taken = numbers if kernel.taken is None else [numbers[position] for position in kernel.taken]
    aligned = [f"values[{position}] % {DIVISOR} {'==' if parameter.divisor > 1 else '!='} 0"
               for position, (parameter, value) in enumerate(zip(kernel.function.parameters, values))
               if parameter.divisor > 1 or (kernel.executor.uses_divisors and type(value) is int and value % DIVISOR)]
    unchanged = [f"not {refer(observers)}", f"{refer(settings.is_current)}()",
                 *(f"{refer(read)}({refer(where)}) is {refer(thing)}" for read, where, thing in bindings)]
    source = _TEMPLATE.format(
        count=count, keyword_count=passed - count, unchanged=" and ".join(unchanged),
        positional=", ".join(names[:count]), tests=" and ".join(tests) or "True",
        keywords="; ".join(f"{names[i]} = kwargs.get({refer(form.names[i])}, absent)" for i in range(count, passed)),
        values="".join(f"{number}, " for number, _ in taken), objects="".join(f"{name}, " for _, name in taken),
        aligned=" and ".join(aligned) or "True",
        named=", ".join(f"{refer(keyword)}: {name}" for keyword, name in zip(form.names, names)))
    namespace = {**refer.namespace, "kernel": kernel, "general": general}
    exec(compile(source, "<kathpy launch>", "exec"), namespace)
    return namespace.pop("launch")
