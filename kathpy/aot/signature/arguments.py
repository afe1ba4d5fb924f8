"""The types of a kernel's run-time parameters: from `--signature`, else an annotation, else their use."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from kathpy import limits
from kathpy.aot.signature.flow import Terms, Uses
from kathpy.aot.signature.uses import find_uses
from kathpy.errors import CompileError, UsageError
from kathpy.frontend.dtypes import dtype, float32, int32, int64, pointer_type, str_to_ty, tensor_descriptor_type, uint64
from kathpy.frontend.function import Source
from kathpy.frontend.parameters import Descriptor, Known, Runtime
from kathpy.frontend.semantics import is_in_range

Argument = Runtime | Known | Descriptor | None

_TYPES_HINT = 'write types as Triton does: "*fp16:16, *i64, i32, fp32", or by name: "x_ptr=*bf16, eps=fp32"'
_LARGEST_DIVISOR = 1 << 30


def known(number: float) -> Known:
    """A fixed scalar, typed as a launch would type it."""
    if isinstance(number, (bool, float)):
        return Known(dtype("int1") if isinstance(number, bool) else float32, number)
    for type in (int32, int64, uint64):
        if is_in_range(number, type):
            return Known(type, number)
    raise UsageError("a fixed value does not fit in 64 bits")


def _parse_argument(text: str) -> Argument:
    if text == "None":
        return None
    for convert in (lambda text: int(text, 0), float):
        try:
            return known(convert(text))
        except ValueError:
            pass
    spelling, colon, divisor = (part.strip() for part in text.partition(":"))
    try:
        type = str_to_ty(spelling.replace(" ", "")) if len(spelling) < 64 else None
    except (KeyError, ValueError, CompileError):
        type = None
    if isinstance(type, tensor_descriptor_type) and not colon:
        lengths = type.block_type.shape
        if all(length > 0 and not length & length - 1 for length in lengths) and (
                type.block_type.numel <= limits.TILE_ELEMENTS):
            return Descriptor(type.block_type.element_ty, lengths)
    if not isinstance(type, dtype):
        raise UsageError(f"--signature has {text!r}, which is not a type or a number", _TYPES_HINT)
    if not colon:
        return Runtime(type)
    promised = int(divisor) if divisor.isdecimal() and len(divisor) < 12 else 0
    if not 0 < promised <= _LARGEST_DIVISOR or promised & promised - 1 or type.is_floating():
        raise UsageError(f"--signature has {text!r}, but only a pointer or an integer can promise a divisor, "
                         "which must be a power of two", _TYPES_HINT)
    return Runtime(type, promised)


def element_type(text: str) -> dtype:
    """One of `--dtypes`."""
    with suppress(UsageError):
        argument = _parse_argument(text)
        if isinstance(argument, Runtime) and not argument.type.is_ptr() and argument.divisor == 1:
            return argument.type
    raise UsageError(f"--dtypes has {text!r}, which is not a type", "write them as Triton does: fp32,fp16,bf16,i8")


def _items(text: str) -> list[str]:
    """Split at the commas that are not in a descriptor's block shape."""
    items: list[str] = []
    for piece in text.strip().removesuffix(",").split(","):
        if items and items[-1].count("[") > items[-1].count("]"):
            items[-1] += f",{piece}"
        else:
            items.append(piece)
    return [item.strip() for item in items]


def parse_signature(texts: Iterable[str]) -> tuple[list[Argument], dict[str, Argument]]:
    """The arguments that `--signature` gives in order, and those that it gives by name. One of the two is empty."""
    ordered, named = [], {}
    for item in (item for text in texts for item in _items(text)):
        name, equals, value = (part.strip() for part in item.partition("="))
        if equals:
            named[name] = _parse_argument(value)
        else:
            ordered.append(_parse_argument(item))
    if ordered and named:
        raise UsageError("--signature mixes types in order with types by name", _TYPES_HINT)
    return ordered, named


def name_in_order(kernel: Source, ordered: Sequence[Argument]) -> dict[str, Argument]:
    """As for Triton's own compiler, the list may also give every constexpr a number."""
    names = [parameter.name for parameter in kernel.parameters if not parameter.is_constexpr]
    if len(ordered) == len(kernel.parameters) and all(
            isinstance(each, Known) for each, parameter in zip(ordered, kernel.parameters) if parameter.is_constexpr):
        names = [parameter.name for parameter in kernel.parameters]
    if len(ordered) != len(names):
        raise UsageError(f"--signature gives {len(ordered)} types, but {kernel.name} has {len(names)} run-time "
                         f"parameters: {', '.join(names)}", "give constexprs with -D, or only some types, by name")
    return dict(zip(names, ordered))


def infer(kernel: Source, given: dict[str, Argument]) -> tuple[dict[str, Argument], Uses]:
    """The argument for each parameter that is not a constexpr, and the uses that they were inferred from."""
    if len(kernel.parameters) > limits.PARAMETERS:
        raise CompileError(kernel.loc, f"{kernel.name} passes the limit of {limits.PARAMETERS} parameters")
    arguments: dict[str, Argument] = {}
    for parameter in kernel.parameters:
        if parameter.kind in ("star", "double-star"):
            raise CompileError(kernel.loc, f"a kernel that C calls cannot take *{parameter.name}", "name each one")
        if parameter.name in given:
            argument = given[parameter.name]
            if isinstance(argument, Known) and parameter.type is not None and not parameter.type.is_ptr():
                argument = Known(parameter.type, argument.value)
            arguments[parameter.name] = argument
        elif parameter.type is not None:
            arguments[parameter.name] = Runtime(parameter.type)
    declared = {name: getattr(argument, "type", None) for name, argument in arguments.items()}
    declared.update({parameter.name: None for parameter in kernel.parameters if parameter.is_constexpr})
    uses = find_uses(kernel, declared)
    if uses.descriptors - set(declared):
        name = min(uses.descriptors - set(declared))
        raise CompileError(kernel.loc, f"{name} is a tensor descriptor, whose type cannot be inferred",
                           f'give it as in --signature "{name}=tensordesc<fp16[64, 64]>"')
    types = _Types(uses, declared)
    if doubtful := [parameter.name for parameter in kernel.parameters if types.is_doubtful(parameter.name)]:
        as_floats, as_integers = (", ".join(f"{name}={type}" for name in doubtful) for type in ("fp32", "i32"))
        raise CompileError(kernel.loc, f"{kernel.name} computes with {', '.join(doubtful)} and casts the result to an "
                           "integer, so it may or may not take a fraction there",
                           f'add --signature "{as_floats}", or "{as_integers}"')
    return {parameter.name: arguments.get(parameter.name, Runtime(types.of(parameter.name, parameter.is_const)))
            for parameter in kernel.parameters if not parameter.is_constexpr}, uses


class _Types:
    """Turns uses into types."""

    def __init__(self, uses: Uses, declared: dict[str, dtype | None]) -> None:
        pointers = {name: type.element_ty for name, type in declared.items() if type is not None and type.is_ptr()}
        pointers.update(uses.cast_pointers)
        self.uses = uses
        self.pointers = uses.pointers | set(pointers)
        self.pointers |= {terms[0] for terms in uses.addresses if len(terms) == 1}
        self.elements = dict.fromkeys(self.pointers | set(map(self._base, uses.addresses)), float32)
        self.elements.update({self._base(terms): int32 for terms in uses.indices})
        self.elements.update({self._base(terms): int64 for terms in uses.pointer_tables})
        self.elements.update(pointers)
        self.integers = set(uses.integers)
        self._follow_comparisons(set(pointers))
        self.floats = self._float_scalars(set(declared))
        self.declared = set(declared)

    def _base(self, terms: Terms) -> str:
        """Of parameters added into an address: one known to be a pointer, else the first not known to be a number."""
        return min(terms, key=lambda name: (name not in self.pointers, name in self.uses.scalars))

    def _loads_floats(self, loads: Iterable[Terms]) -> bool:
        return any(self.elements.get(self._base(terms), int32).is_floating() for terms in loads)

    def _follow_comparisons(self, declared: set[str]) -> None:
        """What is compared with an integer, as a mask's bound is, is an integer too."""
        pending = self.uses.comparisons
        while True:
            ready = [whole for side, whole in pending if not self._loads_floats(side.loads)]
            if not ready:
                return
            pending = [(side, whole) for side, whole in pending if self._loads_floats(side.loads)]
            for whole in ready:
                self.integers |= whole.names
                bases = {self._base(terms) for terms in whole.loads} - declared
                self.elements.update({base: int32 for base in bases if self.elements.get(base) is float32})

    def _float_scalars(self, declared: set[str]) -> set[str]:
        decided = self.integers | set(self.elements) | declared
        groups = [(names - decided, is_float or self._loads_floats(loads))
                  for names, loads, is_float in self.uses.meetings]
        floats: set[str] = set()
        while True:  # a scalar that meets one of these meets a floating-point value too
            more = {name for names, is_float in groups if is_float or names & floats for name in names} - floats
            if not more:
                return floats
            floats |= more

    def is_doubtful(self, name: str) -> bool:
        """Whether all that is known of a scalar is that something computed from it is cast to an integer."""
        return name in self.uses.truncated and not any(
            name in decided for decided in (self.declared, self.integers, self.floats, self.elements))

    def of(self, name: str, is_const: bool) -> dtype:
        if name in self.elements or is_const:
            return pointer_type(self.elements.get(name, float32), const=is_const)
        return float32 if name in self.floats else int32
