"""From the recordings of a script's launches to the kernels that C sees: their names, and how a variant is chosen."""

import copy
import math
import re
from collections.abc import Iterator, Sequence

from kathpy.aot.export import Dispatch, Export, Naming, Variant, c_parameters, plain
from kathpy.aot.formulas import Formula, Number, apply, evaluate
from kathpy.aot.script.recording import Recording, Tuning
from kathpy.aot.script.tracing import Untraceable
from kathpy.frontend.parameters import Descriptor, Runtime
from kathpy.runtime.tuning.decorated import Config

_NO_VARIANT = -1
_LONGEST_SUFFIX = 60


def exports_of(recordings: Sequence[Recording], naming: Naming) -> list[Export]:
    families: dict[str, list[Recording]] = {}
    for recording in recordings:
        families.setdefault(recording.function.name, []).append(recording)
    return [_export(recording, naming.of(name, suffix), naming.of(name) if suffix else "")
            for name, family in families.items() for recording, suffix in zip(family, _suffixes(family))]


def _word(argument: object) -> str:
    if isinstance(argument, (Runtime, Descriptor)):
        return (argument.type if isinstance(argument, Runtime) else argument.element).spelling.lstrip("*k")
    if isinstance(argument, tuple):
        return "_".join(map(_word, argument))
    return re.sub(r"\W", "_", str(plain(argument)).replace("-", "m"), flags=re.ASCII)


def _suffixes(family: list[Recording]) -> list[str]:
    """What tells the members apart, as in `fp32` or `bf16_BLOCK_64`, with a number if that is not enough."""
    if len(family) == 1:
        return [""]
    differing = [name for name in family[0].arguments
                 if len({_word(recording.arguments.get(name)) for recording in family}) > 1]
    suffixes = []
    for recording in family:
        given = {name: recording.arguments.get(name) for name in differing}
        types = {name: _word(each) for name, each in given.items() if isinstance(each, (Runtime, Descriptor))}
        constants = [f"{name}_{_word(each)}" for name, each in given.items() if name not in types]
        suffixes.append("_".join([*dict.fromkeys(types.values()), *constants])[:_LONGEST_SUFFIX])
    return [suffix if suffix and suffixes.count(suffix) == 1 else f"{suffix}_{number}".lstrip("_")
            for number, suffix in enumerate(suffixes, 1)]


def _export(recording: Recording, name: str, family: str) -> Export:
    """`NAME` and `NAME_grid` run the config that won for the largest key, since their caller must know the tiles."""
    by_size = sorted(recording.tunings.items(), key=lambda item: -max(map(math.prod, item[1].wins)))
    configs, tunings = [config for config, _ in by_size], [tuning for _, tuning in by_size]
    variants = [variant for tuning in tunings for variant in tuning.variants.values()]
    for variant in variants:
        variant.function.name = name
    allowed = _allowed(recording, configs, tunings)
    nearest = _nearest(tunings, allowed)
    found = [_variant(tuning, variants) for tuning in tunings]
    grid = None
    if not recording.why_no_grid:
        grid = [_pick(nearest, axis) for axis in zip(*(next(iter(tuning.grids)) for tuning in tunings))]
    is_grid_fixed = not recording.has_grid_functions
    dispatch = Dispatch(apply("select", allowed[0], found[0], _NO_VARIANT), _pick(nearest, found), grid, is_grid_fixed,
                        len(variants) if is_grid_fixed else len(tunings[0].variants))
    constant = {param.name for param in recording.function.params if param.is_const}
    return Export(name, c_parameters(variants[0].function, constant), variants,
                  list(_notes(recording, name, configs, tunings)), family, dispatch)


def _pick(index: Formula, choices: Sequence[Formula]) -> Formula:
    picked: Formula = _NO_VARIANT
    for number, choice in enumerate(choices):
        picked = apply("select", apply("eq", index, number), choice, picked)
    return picked


def _variant(tuning: Tuning, variants: list[Variant]) -> Formula:
    """The index of the one whose constants the heuristics ask for."""
    found: Formula = _NO_VARIANT
    for values, variant in tuning.variants.items():
        matches: Formula = 1
        for rule, value in zip(tuning.rules, values):
            matches = apply("and_", matches, apply("eq", rule.formula, value))
        found = apply("select", matches, variants.index(variant), found)
    return found


def _allowed(recording: Recording, configs: list[Config | None], tunings: list[Tuning]) -> list[Formula]:
    """Whether `early_config_prune` keeps each config. It may drop one that would be wrong, and not only slow."""
    tuner, named = recording.tuner, recording.traced
    always: list[Formula] = [1] * len(configs)
    if tuner is None or tuner.early_config_prune is None or len(tuner.configs) == 1:
        return always
    prune = tuner.early_config_prune

    def kept() -> list[bool]:
        winners = [copy.deepcopy(config) for config in tuner.configs if config in configs]
        survivors = list(prune(winners, dict(named), **named) or ())
        return [config in survivors for config in configs]

    try:
        allowed = [apply("eq", each, 1) for each in recording.tracer.trace(kept, len(configs))]
    except Untraceable:
        return always
    keeps_winners = all(evaluate(test, numbers) for test, tuning in zip(allowed, tunings)
                        for numbers in tuning.wins.values())
    return allowed if keeps_winners else always


def _distance(key: Sequence[Formula], tuned: Sequence[Number]) -> Formula:
    """The product of the ratios between their parts, so 1 if they are equal."""
    distance: Formula = 1.0
    for part, value in zip(key, tuned):
        size = apply("add", apply("select", apply("lt", part, 0), apply("sub", 0, part), part), 1)
        ratio = apply("truediv", size, abs(value) + 1)
        larger = apply("select", apply("lt", ratio, 1.0), apply("truediv", 1.0, ratio), ratio)
        distance = apply("mul", distance, larger)
    return distance


def _nearest(tunings: list[Tuning], allowed: list[Formula]) -> Formula:
    """The index of the config that won for the nearest key."""
    if len(tunings) == 1:
        return apply("select", allowed[0], 0, _NO_VARIANT)
    best: Formula = _NO_VARIANT
    least: Formula = math.inf
    for number, tuning in enumerate(tunings):
        for tuned in tuning.wins:
            distance = _distance(tuning.key, tuned)
            is_nearer = apply("and_", allowed[number], apply("lt", distance, least))
            best, least = apply("select", is_nearer, number, best), apply("select", is_nearer, distance, least)
    return best


def _notes(recording: Recording, name: str, configs: list[Config | None], tunings: list[Tuning]) -> Iterator[str]:
    if recording.why_no_grid:
        yield f"there is no {name}_launch, since {recording.why_no_grid}"
    keys = recording.tuner.keys if recording.tuner and len(recording.tuner.configs) > 1 else None
    for config, tuning in zip(configs, tunings):
        if config and keys is not None:
            wins = "; ".join(" ".join(f"{key}={numbers[key]}" for key in keys if key in numbers)
                             for numbers in list(tuning.wins.values())[:4])
            more = " and others" if len(tuning.wins) > 4 else ""
            values = " ".join(f"{key}={plain(value)}" for key, value in config.kwargs.items()) or config
            yield f"tuned: {values}{f' for {wins}{more}' if wins.strip('; ') else ''}"
    for index, rule in enumerate(tunings[0].rules):
        values = ", ".join(str(plain(rule.decode(value)))
                           for value in sorted({values[index] for values in tunings[0].variants}))
        yield f"{rule.name} follows from the arguments, and is compiled for {values}"
