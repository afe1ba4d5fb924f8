"""What a CPU's back end consists of, and the steps from a module of lane BIR to text or to an image."""

from collections.abc import Callable
from typing import NamedTuple

from kathpy.backends.machine.allocate import allocate
from kathpy.backends.machine.assembly import Syntax
from kathpy.backends.machine.image import Encoder, Image, link
from kathpy.backends.machine.layout import flatten
from kathpy.backends.machine.records import Unit
from kathpy.backends.machine.select import InstructionSet, Selector
from kathpy.backends.machine.writer import Writer
from kathpy.bir.ir import Function, Module
from kathpy.lazy import lazy
from kathpy.options import Options
from kathpy.target import TARGETS, Target

Observer = Callable[[str, str], None]  # "select" or "allocate", and one function's listing after that stage
_listing, _check = lazy("backends.machine.code:listing"), lazy("backends.machine.check:check")


def target_of(function: Function, target: Target) -> Target:
    """What a function of a module for `target` is compiled for."""
    if "arch" in function.attrs:
        target = TARGETS[function.attrs["arch"]].on(target.system)
    return target.with_features(*function.attrs.get("features", ()))


class BackEnd(NamedTuple):
    native: Callable[[Target], InstructionSet]  # which ops it has instructions for; `bir.expand` builds the others
    selector: type[Selector]
    writer: type[Writer]
    syntax: type[Syntax]
    encoder: Callable[[], Encoder] | None = None

    def assemble(self, module: Module, target: Target, options: Options, observe: Observer | None = None) -> str:
        return self.syntax(self.generate(Unit(module, target, options), observe)).text()

    def encode(self, module: Module, target: Target, options: Options) -> tuple[Image, Syntax]:
        """The image, and what can print the same code."""
        assert self.encoder is not None, f"{target.arch} needs an assembler"
        unit = self.generate(Unit(module, target, options, is_closed=True))
        return link(unit, self.encoder), self.syntax(unit)

    def generate(self, unit: Unit, observe: Observer | None = None) -> Unit:
        for function in unit.module.functions:
            selected = self.selector(self.native(target_of(function, unit.target)), function, unit)
            code = selected.run()
            if observe:
                observe("select", _listing(function.name, code, self.syntax(unit)))
            allocation = allocate(code, selected.isa.banks)
            if unit.options.verify:
                _check(allocation.code)
            is_located = observe is not None or unit.options.line_info
            records = self.writer(selected, allocation).run(flatten(allocation.code), is_located)
            if observe:
                lines = self.syntax(unit).lines(records, with_source=True)
                observe("allocate", "\n".join([f"{function.name}:", *lines, ""]))
            unit.functions.append((function, records))
        return unit
