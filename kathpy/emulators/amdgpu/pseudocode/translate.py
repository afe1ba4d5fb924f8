"""Turn an instruction's pseudo-code into one NumPy function over all lanes, once.

The translator runs the pseudo-code on symbolic values. Loops unroll, calls are inlined, and both arms
of an `if` run, each assigning only where its condition holds.
"""

import functools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from kathpy.emulators.amdgpu.memory import Fault
from kathpy.emulators.amdgpu.pseudocode.syntax import Node, parse, pseudocode
from kathpy.emulators.amdgpu.pseudocode.terms import Program, Term

_FLOATS = {"INF": math.inf, "NAN": math.nan, "UNDERFLOW_F32": 0.0, "UNDERFLOW_F64": 0.0, "OVERFLOW_F32": math.inf,
           "OVERFLOW_F64": math.inf}
_TESTS = {"isNAN": "np.isnan", "isQuietNAN": "numerics.is_quiet_nan", "isSignalNAN": "numerics.is_signalling_nan",
          "sign": "np.signbit", "isDenormal": "numerics.is_denormal", "underflows": "numerics.underflows"}
_ARITHMETIC = {
    "abs": "np.abs", "floor": "np.floor", "trunc": "np.trunc", "rint": "np.rint", "sqrt": "np.sqrt",
    "pow": "numerics.rounded_once(np.power)", "log2": "numerics.rounded_once(np.log2)", "fma": "numerics.fma",
    "unscaled_fma": "numerics.unscaled_fma", "cvtToQuietNAN": "numerics.quieten", "flush": "numerics.flush",
    "estimate": "numerics.estimate", "ldexp": "np.ldexp",
}


class Meaning(NamedTuple):
    inputs: list[str]
    outputs: list[str]
    run: Callable[..., Any]  # from the bits of the inputs to a tuple of the bits of the outputs


@functools.cache
def translate(manuals: tuple[str, ...], mnemonic: str, widths: tuple[tuple[str, int], ...],
              settings: tuple[tuple[str, int], ...] = ()) -> Meaning:
    """`widths` gives the bits of each variable that the caller binds, 1 for a truth value; `settings` are constant."""
    program = Program()
    bound = {name: Term(name, "?" if bits == 1 else "u", bits) for name, bits in widths}
    variables: dict[str, Any] = {**bound, **{name: program.number(value, "u") for name, value in settings}}
    variables["S"] = {index: bound.get(f"S{index}") for index in range(3)}
    _Scope(program, manuals, variables).run(parse(pseudocode(manuals, mnemonic)))
    outputs = {name: program.view(variables[name], *start[1:3]) for name, start in bound.items()
               if variables[name] is not start}
    inputs, run = program.function(list(bound), list(outputs.values()))
    return Meaning(inputs, list(outputs), run)


class _Scope:
    """The variables of one instruction, or of one call. A node is the method `run_<kind>` or `value_of_<kind>`."""

    def __init__(self, program: Program, manuals: tuple[str, ...], variables: dict[str, Any]) -> None:
        self.program, self.manuals, self.variables = program, manuals, variables
        self.true = program.number(1, "?", 1)
        self.path = self.true  # the conditions of the enclosing `if`s
        self.running = self.true  # false after a `break` or `return`

    def run(self, statements: list[Node]) -> None:
        for kind, *parts in statements:
            getattr(self, f"run_{kind}")(*parts)

    def value(self, node: Node) -> Any:
        return getattr(self, f"value_of_{node[0]}")(*node[1:])

    def constant(self, node: Node) -> int:
        value = self.program.known(self.value(node))
        if value is None:
            raise Fault("its pseudo-code needs a constant where the emulator has none")
        return int(value)

    # Statements

    def run_if(self, condition: Node, then: list[Node], otherwise: list[Node]) -> None:
        outer, holds = self.path, self.value(condition)
        for arm, taken in (then, holds), (otherwise, self.program.unary("!", holds)):
            self.path = self.program.binary("&&", outer, taken)
            if self.program.known(self.path) is not False:
                self.run(arm)
        self.path = outer

    def run_for(self, name: str, first: Node, last: Node, body: list[Node]) -> None:
        running = self.running
        for index in range(self.constant(first), self.constant(last) + 1):
            self.variables[name] = self.program.number(index)
            self.run(body)
        self.running = running

    def run_declare(self, name: str, is_array: bool) -> None:
        if is_array:
            self.variables.setdefault(name, {})

    def run_break(self) -> None:
        self.running = self.program.binary("&&", self.running, self.program.unary("!", self.path))

    def run_return(self, node: Node) -> None:
        self.assign(("name", "return"), self.value(node))
        self.run_break()

    def run_assign(self, targets: list[Node], node: Node) -> None:
        value = self.value(node)
        for target in targets:
            self.assign(target, value)

    def assign(self, target: Node, value: Any, low: int | None = None) -> None:
        """With `low`, only the bits from there change."""
        program, kind = self.program, target[0]
        if kind == "view":
            if low is None:
                same_family = (value.kind == "f") == (target[2] == "f")
                value = (program.convert if same_family else program.view)(value, *target[2:])
            self.assign(target[1], value, low or 0)
        elif kind == "slice":
            start = self.constant(target[3])
            self.assign(target[1], program.view(value, "u", self.constant(target[2]) - start + 1), start)
        elif kind == "join":
            start = 0
            for part in reversed(target[1]):
                self.assign(part, program.field(value, program.number(start), part[3]))
                start += part[3]
        elif kind == "index":
            self.store(self.variables[target[1][1]], self.constant(target[2]), value, low)
        else:
            self.store(self.variables, target[1], value, low)

    def store(self, holder: dict[Any, Any], key: Any, value: Any, low: int | None) -> None:
        program, old = self.program, holder.get(key)
        if low is not None:
            value = program.with_field(old or program.number(0, "u", 1), low, value)
        if old is not None:
            value = program.choose(program.binary("&&", self.path, self.running), value, old)
        holder[key] = value._replace() if isinstance(value, Term) else value  # a new object marks it as assigned

    # Expressions

    def value_of_number(self, value: float, kind: str, bits: int) -> Term:
        return self.program.number(value, kind, bits)

    def value_of_name(self, name: str) -> Any:
        if name in _FLOATS:
            return self.program.number(_FLOATS[name], "f", 64)
        if name not in self.variables:
            raise Fault(f"its pseudo-code reads {name}, which the emulator does not model")
        return self.variables[name]

    def value_of_view(self, node: Node, kind: str, bits: int) -> Term:
        return self.program.view(self.value(node), kind, bits)

    def value_of_cast(self, node: Node, kind: str, bits: int) -> Term:
        x = self.value(node)
        return (self.program.view if kind == "f" != x.kind else self.program.convert)(x, kind, min(bits, 64))

    def value_of_index(self, node: Node, index: Node) -> Term:
        program, x, position = self.program, self.value(node), self.value(index)
        if not isinstance(x, dict):
            return program.field(x, position, 1)
        items: dict[int, Term] = x
        if program.known(position) is not None:
            return items[program.known(position)]
        result = items[0]
        for key, item in items.items():
            result = program.choose(program.binary("==", position, program.number(key)), item, result)
        return result

    def value_of_slice(self, node: Node, high: Node, low: Node) -> Term:
        first, last = self.constant(high), self.constant(low)
        if first < last:
            return self.value_of_join([("index", node, ("number", bit, "i", 32)) for bit in range(first, last + 1)])
        return self.program.field(self.value(node), self.value(low), first - last + 1)

    def value_of_join(self, parts: list[Node]) -> Term:
        result, low = self.program.number(0, "u", 1), 0
        for part in map(self.value, reversed(parts)):
            result, low = self.program.with_field(result, low, part), low + part.bits
        return result

    def value_of_unary(self, operator: str, node: Node) -> Term:
        return self.program.unary(operator, self.value(node))

    def value_of_binary(self, operator: str, left: Node, right: Node) -> Term:
        return self.program.binary(operator, self.value(left), self.value(right))

    def value_of_choose(self, condition: Node, then: Node, otherwise: Node) -> Term:
        return self.program.choose(self.value(condition), self.value(then), self.value(otherwise))

    def value_of_function(self, names: list[str], body: list[Node]) -> Any:
        return names, body

    def value_of_call(self, name: str, nodes: list[Node]) -> Term:
        program, arguments = self.program, [self.value(node) for node in nodes]
        x, holes = arguments[0], ", ".join(["{}"] * len(arguments))
        if name in self.variables:
            names, body = self.variables[name]
            return self.call(body, dict(zip(names, arguments)), "return")
        if name.startswith("v_"):
            operands = {f"S{index}": argument for index, argument in enumerate(arguments)}
            return self.call(parse(pseudocode(self.manuals, name)), {**operands, "D0": x}, "D0")
        if name in _TESTS:
            return program.emit(f"{_TESTS[name]}({holes})", "?", 1, *[term.narrow or term for term in arguments])
        if name in _ARITHMETIC:
            return program.emit(f"{_ARITHMETIC[name]}({holes})", x.kind, x.bits, *arguments)
        if name == "exponent":
            return program.emit("numerics.exponent({})", "i", 32, x)
        if name == "signext":
            return program.convert(x, "i", 64)
        if name == "signext_from_bit":
            spare = program.binary("-", program.number(32), arguments[1])
            return program.binary(">>", program.binary("<<", x, spare), spare)
        if conversion := re.fullmatch(r"[iuf]\d+_to_([iuf])(\d+)", name):
            return program.convert(x, conversion[1], int(conversion[2]))
        raise Fault(f"its pseudo-code calls {name}, which the emulator does not model")

    def call(self, body: list[Node], arguments: dict[str, Term], result: str) -> Term:
        scope = _Scope(self.program, self.manuals, {**self.variables, **arguments})
        scope.run(body)
        value: Term = scope.variables[result]
        return value
