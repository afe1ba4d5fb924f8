"""A straight-line launcher for the specialisation that a kernel ran last.

The general launch loops over its arguments to build a key. Most launches repeat the one before, so this
writes the loop out for one variant, as a test of each argument, which is several times quicker:

    def launch(grid, a0=absent, a1=absent, /, *more, BLOCK=absent, **others):
        if not (more or others) and <the environment and the globals are as they were>:
            if type(a0) is Tensor and a0.dtype is float32 and a0.is_cpu and type(a1) is int and ... and BLOCK is 1024:
                <run the kernel on a0.data_ptr() and a1>
        return <the general launch, with the arguments that are not absent>

It decides nothing: whatever fails a test takes the general launch. No text of the user's enters the source.
"""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from types import FunctionType
from typing import Any, NamedTuple, cast

from kathpy.frontend.dtypes import dtype
from kathpy.runtime.args.arguments import DIVISOR, READERS, freeze
from kathpy.runtime.args.calls import IGNORED_OPTIONS, CallForm
from kathpy.runtime.args.memory import HIGH_ADDRESS, is_instance, tensor_address
from kathpy.runtime.executors.executor import OUT_OF_RANGE, Numbers, Runner
from kathpy.runtime.launching.dependencies import Binding
from kathpy.runtime.launching.kernel import CompiledKernel
from kathpy.runtime.launching.launch import checked_grid, launch_hooks

FastPath = Callable[..., CompiledKernel]  # takes the grid, then the launch's arguments
General = Callable[[object, Sequence[object], dict[str, object]], CompiledKernel]

_TEMPLATE = """
def launch(grid, {positional_defaults} /, *more, {keyword_defaults} **others):
    try:
        fits = not (more or others or launch_hooks) and {tests}
        if fits:
            {read_numbers}
    except Exception:  # the general launch will say what is wrong
        fits = False
    if not (fits and {aligned}):
        return fall_back(grid, ({positional} *more,), {{{keywords} **others}})
    if type(grid) is tuple and len(grid) == 1 and type(x := grid[0]) is int and 0 < x < {small}:
        y = z = 1
    else:
        x, y, z = checked_grid(kernel.name, grid({{{named}}}) if callable(grid) else grid)
        if not (x and y and z):
            return kernel
    {run}
    return kernel
"""
_CALL_RUNNER = "runner((x, y, z), ({numbers}), ({objects}))"
_SMALL = 2**30 - 1  # Python compares quicker with an integer of one digit
_ABSENT = object()
_IMMUTABLE = (int, float, str, type(None), dtype)


class Sample(NamedTuple):
    """A launch that has been made, in which no argument holds several numbers."""

    kernel: CompiledKernel
    form: CallForm
    given: Sequence[object]  # as `form` reads them
    values: Numbers  # that the kernel took
    conditions: Sequence[Callable[[], bool]]  # under which that was the right kernel
    bindings: Sequence[Binding]


class Namespace(dict[str, object]):
    """The globals of a launcher."""

    def refer(self, thing: object) -> str:
        """A name by which the source can refer to an object."""
        name = f"c{len(self)}"
        self[name] = thing
        return name

    def define(self, source: str) -> FunctionType:
        """The function `launch` of this source."""
        scope = dict(self)  # Python finds globals quickest in a plain dict
        exec(compile(source, os.path.join(os.path.dirname(__file__), "<launch>"), "exec"), scope)
        return cast(FunctionType, scope.pop("launch"))

    def argument_test(self, name: str, sample: Any) -> tuple[str, str | None]:
        """A test that an argument has the kind of `sample`, and an expression for its number if it has one."""
        numbers: list[float] = []
        reader, same_type = READERS[type(sample)], f"type({name}) is {self.refer(type(sample))}"
        kind = reader(sample, numbers)
        if sample is None or type(sample) in (bool, float):
            return same_type, name if numbers else None
        if type(sample) is int and type(kind) is bool:
            return f"{same_type} and {name} " + ("== 1" if kind else f"!= 1 and {_in_int32(name)}"), name
        if is_instance(sample, "torch", "Tensor"):
            place = "is_cpu" if sample.is_cpu else f"get_device() == {sample.get_device()}"
            test = f"{same_type} and {name}.dtype is {self.refer(sample.dtype)} and {name}.{place}"
            address = (f"{name}_at if ({name}_at := {name}.data_ptr()) >= {HIGH_ADDRESS} "
                       f"else {self.refer(tensor_address)}({name})")
            return f"{test} and not {name}.is_neg()", address
        test = f"{same_type} and {self.refer(reader)}({name}, {name}_numbers := []) == {self.refer(kind)}"
        return test, f"{name}_numbers[0]" if numbers else None

    def constant_test(self, name: str, sample: object) -> str:
        test = f"freeze({name}) == {self.refer(freeze(sample))}"
        return f"({name} is {self.refer(sample)} or {test})" if isinstance(sample, _IMMUTABLE) else test


def write_fast_path(sample: Sample, general: General, added: int = 0, fixed: Collection[str] = ()) -> FastPath:
    """A launcher for calls like the sample.

    For an autotuner, it puts in the last `added` keywords itself, and the `fixed` arguments must keep their values.
    """
    kernel, form, given, values, conditions, bindings = sample

    def fall_back(grid: object, args: Sequence[object], kwargs: dict[str, object]) -> CompiledKernel:
        return general(grid, [thing for thing in args if thing is not _ABSENT],
                       {keyword: thing for keyword, thing in kwargs.items() if thing is not _ABSENT})

    kernel.load()
    namespace = Namespace(kernel=kernel, fall_back=fall_back, launch_hooks=launch_hooks, freeze=freeze,
                          checked_grid=checked_grid, absent=_ABSENT)
    refer, passed = namespace.refer, len(given) - len(form.defaults) - added
    names = [f"a{position}" if position < passed else refer(thing) for position, thing in enumerate(given)]
    positional, keywords = names[:form.count], dict(zip(names[form.count:passed], form.names[form.count:]))
    argument_tests, taken = _read_arguments(namespace, form, list(zip(names, given)))
    argument_tests += [f"{name} == {refer(thing)}" for name, keyword, thing in zip(names[:passed], form.names, given)
                       if keyword in fixed]
    if kernel.taken is not None:
        taken = [taken[position] for position in kernel.taken]
    numbers = [f"n{position}" for position in range(len(taken))]
    tests = [*(f"{refer(condition)}()" for condition in conditions),
             *(f"{refer(read)}({refer(where)}) is {refer(thing)}" for read, where, thing in bindings),
             *(f"{name} is not absent" for name, keyword in keywords.items() if keyword in IGNORED_OPTIONS),
             *argument_tests]
    source = _TEMPLATE.format(
        positional_defaults=_items(f"{name}=absent" for name in positional), positional=_items(positional),
        keyword_defaults=_items(f"{name}=absent" for name in keywords),
        keywords=_items(f"{refer(keyword)}: {name}" for name, keyword in keywords.items()),
        tests=_all_of(tests), aligned=_all_of(_alignment_tests(kernel, numbers, values)), small=_SMALL,
        read_numbers="; ".join(f"{number} = {text}" for number, (_, text) in zip(numbers, taken)) or "pass",
        named=_items(f"{refer(keyword)}: {name}" for keyword, name in zip(form.names, names)),
        run=run_statement(namespace, kernel.runner, numbers, [name for name, _ in taken]))
    return _define(source, namespace, keywords)


def _define(source: str, namespace: Namespace, keywords: dict[str, str]) -> FastPath:
    """The keywords get their real names only once the source is compiled, so that they cannot clash with its own."""
    launch = namespace.define(source)
    code = launch.__code__
    launch.__code__ = code.replace(co_varnames=tuple(keywords.get(name, name) for name in code.co_varnames))
    launch.__kwdefaults__ = dict.fromkeys(keywords.values(), _ABSENT)
    return launch


def _read_arguments(namespace: Namespace, form: CallForm,
                    samples: Sequence[tuple[str, object]]) -> tuple[list[str], list[tuple[str, str]]]:
    """A test for each named sample; and for each that has a number, its name and the expression for that."""
    tests = [namespace.constant_test(name, sample) for name, sample in form.constants(samples)
             if name.startswith("a") or not isinstance(sample, _IMMUTABLE)]
    numbers = []
    for name, sample in form.variables(samples):
        test, number = namespace.argument_test(name, sample)
        tests.append(test)
        if number:
            numbers.append((name, number))
    return tests, numbers


def _alignment_tests(kernel: CompiledKernel, numbers: Sequence[str], values: Numbers) -> list[str]:
    """What the code was promised must hold. A number that 16 has come to divide deserves the better code too."""
    tests = []
    for parameter, number, value in zip(kernel.function.parameters, numbers, values):
        if parameter.divisor > 1:
            tests.append(f"{number} % {DIVISOR} == 0")
        elif kernel.executor.uses_divisors and type(value) is int and value % DIVISOR:
            tests.append(f"{number} % {DIVISOR} != 0")
    return tests


def run_statement(namespace: Namespace, runner: Runner, numbers: Sequence[str], objects: Sequence[str]) -> str:
    """Source that runs the grid `x, y, z`, for the body of a function. A runner may write its own, with `inline`."""
    namespace.update(runner=runner, OUT_OF_RANGE=OUT_OF_RANGE)
    if hasattr(runner, "inline"):
        return str(runner.inline(namespace, numbers))
    return _CALL_RUNNER.format(numbers=_items(numbers), objects=_items(objects))


def _in_int32(name: str) -> str:
    return f"(0 <= {name} < {_SMALL} or {-2**31} <= {name} < {2**31})"


def _all_of(tests: Iterable[str]) -> str:
    return " and ".join(tests) or "True"


def _items(texts: Iterable[str]) -> str:
    """With a comma after each, so that one item makes a tuple too."""
    return "".join(f"{text}, " for text in texts)
