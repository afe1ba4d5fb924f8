"""Tile BIR as a file: what `--ir` adds so that `--bir-in` can rebuild the same object and header."""

from kathpy import limits
from kathpy.aot.export import Export, Naming, Variant, spelling_of
from kathpy.aot.source.files import read_text
from kathpy.bir.ir import Function, Parameter
from kathpy.bir.types import I8, Type
from kathpy.cli.flags import Request
from kathpy.cli.kernels import options_for
from kathpy.errors import CompileError, Location, UsageError
from kathpy.lazy import lazy
from kathpy.options import Options

_parse_module = lazy("bir.parse:parse_module")

_TUNING = ("num_warps", "num_stages")


def annotate(export: Export) -> None:
    """Note in the kernel's attrs what its source said beyond its ops."""
    variant = export.typical
    constants = {**variant.sizes, **variant.constants}
    plain = tuple((name, value) for name, value in constants.items() if type(value) in (bool, int, float, str))
    attrs = {name: getattr(variant.options, name) for name in _TUNING
             if getattr(variant.options, name) != getattr(Options(), name)}
    variant.function.attrs.update({**attrs, "constants": plain} if plain else attrs)


def read_kernels(request: Request) -> tuple[list[Export], list[str]]:
    parsed = _parse_module(read_text(request.path, limits.BIR_FILE_BYTES), request.path, kernels_only=True)
    functions = {function.name: function for function in parsed.functions}
    if not functions:
        raise CompileError(Location(request.path, 1), "this file has no function", "save one with kathpy --ir")
    for name in request.kernels:
        if name not in functions:
            raise UsageError(f"{request.path} has no function named {name}", f"it has {', '.join(functions)}")
    return [_export(functions[name], request) for name in dict.fromkeys(request.kernels or functions)], [request.path]


def _export(function: Function, request: Request) -> Export:
    loc = function.loc or Location(request.path, 1)
    if not function.name.isidentifier():
        raise CompileError(loc, f"{function.name!r} cannot name a C function", "use letters, digits and underscores")
    for op in function.body.walk():
        if any(value.type.count > limits.TILE_ELEMENTS for value in (op, *op.args, *op.results)):
            raise CompileError(op.loc or loc, f"a tile passes the limit of {limits.TILE_ELEMENTS} elements")
    names = [parameter.name for parameter in function.parameters]
    function.parameters = [
        Parameter(old.name if names.count(old.name) == 1 else f"{old.name}.{index}", _spelling(old, param.type),
                  old.divisor if 0 < old.divisor < 2**31 else 1)
        for index, (old, param) in enumerate(zip(function.parameters, function.params))]
    attrs, function.attrs = function.attrs, {}
    function.name = Naming(request.prefix, request.suffix).of(function.name)
    variant = Variant(function, {}, _constants(attrs.get("constants")), options_for(request, loc, attrs))
    return Export(function.name, function.parameters, [variant])


def _constants(saved: object) -> dict[str, object]:
    """The well-formed pairs of name and value. The file may have been edited."""
    pairs = [pair for pair in saved if isinstance(pair, tuple) and len(pair) == 2] if isinstance(saved, tuple) else []
    return {name: value for name, value in pairs if isinstance(name, str) and name.isidentifier()}


def _spelling(parameter: Parameter, type: Type) -> str:
    """The one that was saved if it suits the type, since it may add a sign; else the type's own."""
    stars, element = "", type
    while element.is_pointer:
        stars, element = f"{stars}*", element.pointee
    name = spelling_of(element)
    others = [f"u{name[1:]}"] if element.is_int else []
    others += ["i1", "u1"] if element is I8 and stars else []
    return parameter.spelling if parameter.spelling in [stars + other for other in others] else stars + name
