"""Watches a script's launches, and sorts them into the kernels to export.

Launches with the same types and the same constants from the caller are one `Recording`. What the caller did not give
is chosen again on each call from C: the autotuner's config by its key, and then each heuristic by its formula. A
heuristic's value is compiled in, so there is a variant for each value that it may take, launched or not.
"""

import itertools
import math
import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import cast

from kathpy import driver, limits
from kathpy.aot import formulas
from kathpy.aot.export import Variant
from kathpy.aot.formulas import Formula, Node, Number, evaluate
from kathpy.aot.script.sites import Site, launching_frame, with_traceable_int
from kathpy.aot.script.tracing import FAILS, Symbol, Tracer, Untraceable, formula_of
from kathpy.bir.text import print_function
from kathpy.errors import CompileError, KathpyError
from kathpy.frontend.constants import unwrap
from kathpy.frontend.kernel import build_kernel
from kathpy.frontend.parameters import Descriptor, Known, Runtime
from kathpy.options import Options
from kathpy.runtime import settings
from kathpy.runtime.args.arguments import freeze, specialise, without_numpy
from kathpy.runtime.args.calls import launch_options
from kathpy.runtime.launching.function import JITFunction
from kathpy.runtime.launching.launch import Call, Launch
from kathpy.runtime.tuning.autotune import Autotuner
from kathpy.runtime.tuning.decorated import Config, Heuristics
from kathpy.target import Target

Named = dict[str, object]

_MOST_VALUES = 20  # of one heuristic
_MOST_VARIANTS = 64  # of one config, unless they were launched
_LARGEST_PROBE = 1 << 14


class Refusal(KathpyError):
    """Why a kernel cannot be exported."""


class Rule:
    """A heuristic whose value depends on run-time arguments. If that is no number, `formula` indexes `table`."""

    def __init__(self, name: str, tracer: Tracer, function: Callable[[], object], sample: object) -> None:
        self.name = name
        self.kind: Callable[..., object] = type(sample)
        self.table: list[object] = []
        (self.formula,) = tracer.trace(lambda: [self.encode(function())], 1)

    def encode(self, value: object) -> object:
        if self.kind in (bool, int, float):
            return value
        if value not in self.table:
            self.table.append(value)
        return self.table.index(value)

    def decode(self, number: Number) -> object:
        return self.table[int(number)] if self.table else self.kind(number)

    def likely_values(self, numbers: Mapping[str, Number]) -> list[Number]:
        """All of them if there are few. Those of a size are found by trying sizes around each power of two."""
        if self.table or self.kind is bool:
            return list(range(len(self.table) or 2))
        largest = max(_LARGEST_PROBE, 4 * int(max(map(abs, numbers.values()), default=0)))
        sizes = [(1 << power) + more for power in range(min(largest.bit_length(), 31)) for more in (0, -1, 1)][:-1]
        integers = [name for name, number in numbers.items() if not isinstance(number, float)]
        probes = [dict.fromkeys(names, size) for size in sizes for names in (integers, *zip(integers))]
        values = {evaluate(self.formula, {**numbers, **probe}) for probe in probes} - {FAILS}
        return sorted(values) if len(values) <= _MOST_VALUES else []


class Tuning:
    """What is known of one config. `variants` are by the values of `rules`, and those that were launched come first."""

    def __init__(self, rules: list[Rule], key: list[Formula]) -> None:
        self.rules, self.key = rules, key
        self.wins: dict[tuple[Number, ...], Mapping[str, Number]] = {}  # each key's value, and arguments that give it
        self.variants: dict[tuple[Number, ...], Variant] = {}
        self.grids: set[tuple[Formula, ...]] = set()


class Recording:
    """`arguments` are those that the caller gives, in the frontend's terms."""

    def __init__(self, function: JITFunction, arguments: Named, tuner: Autotuner | None) -> None:
        self.function, self.arguments, self.tuner = function, arguments, tuner
        self.tunings: dict[Config | None, Tuning] = {}
        self.has_grid_functions = False
        self.why_no_grid = ""
        self.tracer = Tracer()
        self.traced: Named = {}  # the arguments of some launch, with symbols for numbers
        self.seen: set[Hashable] = set()


class Recorder:
    """A launch hook. With `wanted`, only the kernels of those names count."""

    def __init__(self, target: Target, adjust: Callable[[Options], Options], wanted: Collection[str],
                 skips_hooks: bool) -> None:
        self.target, self.adjust, self.wanted, self.skips_hooks = target, adjust, wanted, skips_hooks
        self.recordings: dict[Hashable, Recording] = {}
        self.launched: dict[str, None] = {}
        self.refusals: dict[str, KathpyError] = {}
        self._lock = threading.RLock()

    def __call__(self, launch: Launch) -> None:
        launch.run()
        call = launch.call
        name = call.function.name if call else launch.kernel.function.name
        self.launched[name] = None
        if (call and call.is_trial) or name in self.refusals or (self.wanted and name not in self.wanted):
            return
        with self._lock:
            try:
                if call is None:
                    raise Refusal("it was launched as a compiled kernel, as torch.compile does, and not by name")
                _Launched(self, launch, call).record()
            except KathpyError as refusal:
                self.refusals[name] = refusal


class _Launched:
    """One launch, on its way into its recording."""

    def __init__(self, recorder: Recorder, launch: Launch, call: Call) -> None:
        self.recorder, self.launch, self.call = recorder, launch, call
        self.function = cast("JITFunction", call.function)
        self.params = {param.name: param for param in self.function.params}
        self.named = {name: without_numpy(value) for name, value in call.named.items()}
        tuners = [each for each in call.decorators if isinstance(each, Autotuner)]
        if len(tuners) > 1:
            raise Refusal("it is under two autotuners")
        self.tuner = tuners[0] if tuners else None
        self.config = self.tuner.best_config if self.tuner else None
        self.heuristics = {name: rule for each in call.decorators if isinstance(each, Heuristics)
                           for name, rule in each.values.items()}
        chosen = {*self.heuristics, *(self.config.kwargs if self.config else ())}
        self.given = {name: self._argument(name, self.named[name]) for name in self.params if name not in chosen}
        self.numbers = {name: cast("Number", self.named[name]) for name, argument in self.given.items()
                        if isinstance(argument, Runtime) and not argument.type.is_ptr()}

    def _argument(self, name: str, value: object) -> object:
        """Nothing is taken from a run-time value but its type."""
        param = self.params[name]
        if param.is_constexpr:
            return unwrap(value)
        return specialise(value, [], param.type, is_const=param.is_const, ones=False, divisors=False)

    def record(self) -> None:
        if (self.function.pre_run_hooks or (self.config and self.config.pre_hook)) and not self.recorder.skips_hooks:
            raise Refusal("Python runs a hook before each launch, which C cannot",
                          "do the hook's work before each call, and add --skip-hooks")
        identity = self.function, self.tuner, tuple(self.heuristics.values()), *map(freeze, self.given.values())
        recording = self.recorder.recordings.setdefault(identity, Recording(self.function, self.given, self.tuner))
        frame = launching_frame()
        site = self.config, frame.f_code, frame.f_lineno, getattr(self.call.grid, "__code__", None)
        if site not in recording.seen:
            recording.seen.add(site)
            traced: Named = {}
            self._trace(recording, Site(frame, self.function.arg_names, self.named, traced), traced)
        tuning = recording.tunings[self.config]
        tuning.wins.setdefault(tuple(evaluate(part, self.numbers) for part in tuning.key), self.numbers)
        if any([evaluate(axis, self.numbers) for axis in grid] != [*self.launch.grid] for grid in tuning.grids):
            recording.why_no_grid = recording.why_no_grid or "its grid does not follow from its arguments"
        self._add_variants(recording, tuning)

    def _trace(self, recording: Recording, site: Site, traced: Named) -> None:
        for name, value in self.named.items():
            argument = self.given.get(name)
            if name in self.numbers:
                is_float = isinstance(argument, Runtime) and argument.type.is_floating()
                traced[name] = Symbol(recording.tracer, formulas.parameter(name, is_float))
            else:
                is_run_time = isinstance(argument, (Runtime, Descriptor, tuple)) and not self.params[name].is_constexpr
                traced[name] = site.array(name) if is_run_time else unwrap(value)
        recording.traced = {name: traced[name] for name in self.given}
        rules = [rule for name in self.heuristics if (rule := self._trace_heuristic(recording.tracer, name, traced))]
        key = [formula_of(traced[name]) for name in (self.tuner.keys if self.tuner else ())
               if type(traced.get(name)) is Symbol]
        tuning = recording.tunings.setdefault(self.config, Tuning(rules, key))
        if [rule.formula for rule in rules] != [rule.formula for rule in tuning.rules]:
            raise Refusal("its heuristics do not follow from its arguments")
        if not callable(self.call.grid):
            recording.why_no_grid = "its grid is a tuple, not a function"
            return
        recording.has_grid_functions = True
        grid = cast("Callable[[Named], Sequence[object]]", site.guarded(self.call.grid))
        try:
            tuning.grids.add(tuple(recording.tracer.trace(lambda: (*grid(dict(traced)), 1, 1)[:3], 3)))
        except Untraceable as reason:
            recording.why_no_grid = f"C cannot compute its grid: {reason}"
        if len(tuning.grids) > 1:
            recording.why_no_grid = "it was launched with different grid functions"

    def _trace_heuristic(self, tracer: Tracer, name: str, traced: Named) -> Rule | None:
        """None if its value is the same for all run-time arguments, or is only an option such as `num_warps`."""
        if name not in self.params:
            return None
        try:
            function = partial(with_traceable_int(self.heuristics[name]), traced)
            rule = Rule(name, tracer, function, unwrap(self.named[name]))
        except Untraceable as reason:
            raise Refusal(f"C cannot compute its heuristic for {name}: {reason}",
                          f"make that number an argument of the kernel, or pass {name} at the launch") from None
        if not isinstance(rule.formula, Node):
            return None
        if not rule.table:
            traced[name] = Symbol(tracer, rule.formula)
        else:
            del traced[name]
        return rule

    def _add_variants(self, recording: Recording, tuning: Tuning) -> None:
        values = tuple(evaluate(rule.formula, self.numbers) for rule in tuning.rules)
        if any(rule.decode(value) != unwrap(self.named[rule.name]) for rule, value in zip(tuning.rules, values)):
            raise Refusal("its heuristics do not follow from its arguments")
        if (self.config, values, self.launch.kernel) in recording.seen:
            return
        recording.seen.add((self.config, values, self.launch.kernel))
        is_first = not tuning.variants
        variant = self._build(tuning, values)
        if print_function(tuning.variants.setdefault(values, variant).function) != print_function(variant.function):
            raise Refusal("a global or a heuristic changed its code between launches", "make that value a constexpr")
        if sum(len(each.variants) for each in recording.tunings.values()) > limits.VARIANTS:
            raise Refusal(f"its configs and heuristics pass the limit of {limits.VARIANTS} combinations")
        for other in self._likely(tuning, values) if is_first else ():
            try:
                if other not in tuning.variants:
                    tuning.variants[other] = self._build(tuning, other)
            except CompileError:
                pass  # Python could not launch this one either

    def _likely(self, tuning: Tuning, values: tuple[Number, ...]) -> list[tuple[Number, ...]]:
        choices = [rule.likely_values(self.numbers) or [value] for rule, value in zip(tuning.rules, values)]
        while math.prod(map(len, choices)) > _MOST_VARIANTS:
            widest = max(range(len(choices)), key=lambda index: len(choices[index]))
            choices[widest] = [values[widest]]
        return list(itertools.product(*choices))

    def _build(self, tuning: Tuning, values: tuple[Number, ...]) -> Variant:
        chosen = {name: unwrap(self.named[name]) for name in self.params if name not in self.given}
        chosen.update({rule.name: rule.decode(value) for rule, value in zip(tuning.rules, values)})
        arguments = dict(self.given)
        for name, value in chosen.items():
            argument = self._argument(name, value)
            if isinstance(argument, Runtime) and not isinstance(value, (int, float)):
                raise Refusal(f"a config or a heuristic gives {name} an array")
            arguments[name] = Known(argument.type, cast("Number", value)) if isinstance(argument, Runtime) else argument
        asked = launch_options(self.function.name, self.named, settings.current(), bool(self.function.debug))
        options = self.recorder.adjust(asked)
        with driver.compiling():
            function = build_kernel(self.function, arguments, self.recorder.target, options)
        constants = {name: value for name, value in {**self.given, **chosen}.items() if self.params[name].is_constexpr}
        return Variant(function, {}, {**constants, **chosen}, options)
