"""The values of a kernel's constexprs: from `-D`, else the first autotune config or a heuristic, else a default.

A tile size with no value stays open, and the kernel is specialised for each of a set of choices.
"""

import ast
import itertools
import math
from collections.abc import Callable
from typing import NoReturn, cast

from kathpy import language, limits
from kathpy.aot.signature.arguments import Argument
from kathpy.aot.signature.flow import Uses
from kathpy.aot.source.modules import Config, JitFunction, LeftOut, autotune, heuristics
from kathpy.aot.source.python import FileOrigin, Python
from kathpy.aot.source.variables import Globals, with_flags
from kathpy.errors import CompileError, UsageError
from kathpy.frontend import dtypes
from kathpy.frontend.constants import unwrap
from kathpy.frontend.context import error
from kathpy.frontend.parameters import Known

ONE_OPEN_SIZE = [1 << power for power in range(13)]
SEVERAL_OPEN_SIZES = [16, 32, 64]
_MOST_OPEN_SIZES = 3  # without --sizes
_WORDS = {"true": True, "false": False, "True": True, "False": False, "None": None, "inf": math.inf, "-inf": -math.inf,
          "nan": math.nan}


def defined_value(module: Globals, name: str, text: str, uses: Uses | None = None) -> object:
    """What `-D name=text` means: a Python expression, where a bare word is a string unless its use says otherwise."""
    def lookup(word: str) -> object:
        return language if word == "tl" and word not in module.values else module.lookup(word)

    text, uses = text.strip(), uses or Uses()
    if text in _WORDS:
        return _WORDS[text]
    if text.isidentifier() or not text:
        types = {spelled: type for type in vars(dtypes).values() if isinstance(type, dtypes.dtype)
                 for spelled in (type.name, type.spelling, type.codegen_name())}
        if name in uses.types and text in types:
            return types[text]
        if name not in uses.functions | uses.types | uses.sizes:
            return text
    origin = FileOrigin(f"-D {name}", [text], module, lambda name, level: None)
    origin.lookup = lookup
    try:
        statements = origin.parse(text).body
        if len(statements) != 1 or not isinstance(statements[0], ast.Expr):
            raise error("this is not an expression")
        return unwrap(Python(origin).evaluate(statements[0].value))
    except (CompileError, ValueError) as failure:
        raise UsageError(f"cannot read -D {name}={text}: {getattr(failure, 'message', failure)}",
                         "give a number, True, False, a word, a quoted string, or a type like tl.float16") from None


class _Unknown:
    """What a heuristic gets for an argument that only a launch has. All that it can learn is that this is not None."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def _refuse(self, *anything: object) -> NoReturn:
        raise error(f"{self.__name__} is known only at run time")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self._refuse()


for _method in ("bool eq ne lt le gt ge int float index neg abs len getitem add radd sub rsub mul rmul mod rmod "
                "floordiv rfloordiv truediv rtruediv and rand or ror lshift rshift pow str repr format hash").split():
    setattr(_Unknown, f"__{_method}__", _Unknown._refuse)


class Constants:
    """Decides where each constexpr's value comes from. `defined` and `sizes` hold only this kernel's names."""

    def __init__(self, kernel: JitFunction, uses: Uses, defined: dict[str, object],
                 sizes: dict[str, list[int]]) -> None:
        self.kernel = kernel
        self.notes: list[str] = []
        self.configs: list[Config] = []  # nothing is timed here, so the first is compiled
        self._rules: dict[str, object] = {}
        self._names = [parameter.name for parameter in kernel.parameters if parameter.is_constexpr]
        failure = self._read_decorators()
        configured = self.configs[0].all_kwargs() if self.configs else {}
        defaults = {parameter.name: parameter for parameter in kernel.parameters if parameter.has_default}
        overridden = {*defined, *sizes}
        unset = [name for name in self._names if name not in {*overridden, *self._rules, *configured}]
        needed = [name for name in unset if name in uses.mentioned]
        defaulted = [name for name in needed if name in defaults and not defined]  # any -D accepts the other defaults
        if failure and (doubtful := [name for name in needed if name not in defaults or name in defaulted]):
            raise with_flags(failure, doubtful)
        for decorator in kernel.decorators:
            if isinstance(decorator, LeftOut) and decorator.may_choose and defaulted:
                raise with_flags(CompileError(decorator.loc, "this decorator cannot be followed, and may replace the "
                                              f"default of {', '.join(defaulted)}"), defaulted)
        self._rules = {name: rule for name, rule in self._rules.items() if name not in overridden}
        self._fixed = {name: _value_of(name, lambda: defaults[name].default)  # noqa: B023
                       for name in unset if name in defaults}
        self._fixed.update({name: unwrap(configured[name]) for name in self._names if name in configured})
        self._fixed.update(defined)
        unset = [name for name in unset if name not in defaults]
        self.ignored = [name for name in unset if name not in uses.mentioned]
        self.choices = self._choose_sizes([name for name in unset if name in uses.mentioned], uses, sizes)
        self._note_config(overridden)

    def _read_decorators(self) -> CompileError | None:
        """Take the configs and the heuristics, and give the first failure, which may turn out not to matter."""
        failure = None
        for decorator in self.kernel.decorators:
            if isinstance(decorator, LeftOut):
                self.notes.append(f"the decorator at {decorator.loc} is not one of Triton's, and was left out")
            elif unknown := decorator.failure or self.kernel.function.module.knowledge.why_unknown(decorator):
                failure = failure or unknown
            elif isinstance(decorator, autotune):
                self.configs = [*decorator.configs] or [Config({})]
            elif isinstance(decorator, heuristics):
                self._rules.update(decorator.values)
        known = {parameter.name for parameter in self.kernel.parameters} | set(Config({}).all_kwargs())
        for name in self._rules:
            if name not in known:
                raise CompileError(self.kernel.loc, f"a heuristic sets {name!r}, which is not a parameter")
        self._rules = {name: rule for name, rule in self._rules.items() if name in self._names}
        return failure

    def _note_config(self, overridden: set[str]) -> None:
        taken = {name: value for config in self.configs[:1] for name, value in config.kwargs.items()
                 if name not in overridden}
        if taken and len(self.configs) > 1:
            values = " ".join(f"{name}={value}" for name, value in taken.items())
            self.notes.append(f"this is the first of {len(self.configs)} autotune configs ({values}), and none was "
                              "timed; `kathpy export` finds the fastest, and -D picks another")

    def _choose_sizes(self, unset: list[str], uses: Uses, sizes: dict[str, list[int]]) -> dict[str, list[int]]:
        missing = [name for name in unset if name not in uses.sizes]
        if missing:
            raise with_flags(self._error(missing[0], f"{self.kernel.name} needs a value for the constexpr"
                                                      f"{'s' * (len(missing) > 1)} {', '.join(missing)}"), missing)
        count = len(unset) + len(sizes)
        if unset and count > _MOST_OPEN_SIZES:
            raise with_flags(self._error(unset[0], f"{self.kernel.name} has {count} tile sizes with no value, and at "
                                                    f"most {_MOST_OPEN_SIZES} can stay open"), unset)
        usual = ONE_OPEN_SIZE if count == 1 else SEVERAL_OPEN_SIZES
        choices = {name: sizes.get(name, usual) for name in self._names if name in sizes or name in unset}
        if math.prod(map(len, choices.values())) > limits.VARIANTS:
            raise UsageError(f"the tile sizes of {self.kernel.name} pass the limit of {limits.VARIANTS} combinations",
                             "give fewer choices to --sizes, or fix a size with -D")
        return choices

    def _error(self, name: str, message: str) -> CompileError:
        arguments = self.kernel.tree.args
        node = next(arg for arg in arguments.posonlyargs + arguments.args + arguments.kwonlyargs if arg.arg == name)
        return CompileError(self.kernel.origin.locate(node), message)

    def combinations(self) -> list[dict[str, int]]:
        return [dict(zip(self.choices, values)) for values in itertools.product(*self.choices.values())]

    def values(self, sizes: dict[str, int], arguments: dict[str, Argument]) -> dict[str, object]:
        """Every constexpr that is not ignored, for one choice of sizes. Each heuristic sees those before it."""
        values: dict[str, object] = {name: each.value if isinstance(each, Known) else each and _Unknown(name)
                                     for name, each in arguments.items()}
        values.update({**self._fixed, **sizes})
        for name, rule in self._rules.items():
            python = Python(cast("FileOrigin", self.kernel.origin))
            python.at(self.kernel.tree)
            try:
                values[name] = unwrap(python.guarded(python.call, rule, [dict(values)], {}))
                if isinstance(values[name], _Unknown):
                    python.guarded(bool, values[name])
            except CompileError as failure:
                failure.message = f"cannot evaluate the heuristic for {name}: {failure.message}"
                raise with_flags(failure, [name]) from None
        return {name: values[name] for name in self._names if name in values}


def _value_of(name: str, find: Callable[[], object]) -> object:
    try:
        return unwrap(find())
    except CompileError as failure:
        raise with_flags(failure, [name]) from None
