"""A function's parameters, what their annotations mean, and how a call's arguments meet them."""

import ast
import contextlib
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType

from kathpy.errors import KathpyError
from kathpy.frontend.constants import const, constexpr
from kathpy.frontend.context import error
from kathpy.frontend.dtypes import dtype, float32, int1, int32, int64, pointer_type, str_to_ty
from kathpy.frontend.syntax import closest, dotted_name

Evaluate = Callable[[ast.expr], object]
_VARARGS, _VARKEYWORDS = 4, 8  # flags of a code object
_KINDS = {"KEYWORD_ONLY": "keyword", "VAR_POSITIONAL": "star", "VAR_KEYWORD": "double-star"}
_ELEMENT_TYPES = [dtype(name) for name in dtype.SINT_TYPES + dtype.UINT_TYPES + dtype.FP_TYPES]
_TYPE_NAMES = {"int": int32, "float": float32, "bool": int1, "double": dtype("fp64"), "half": dtype("fp16"),
               **{element.codegen_name(): element for element in _ELEMENT_TYPES}}


class _NoDefault:
    def __repr__(self) -> str:
        return "NO_DEFAULT"


NO_DEFAULT: object = _NoDefault()


class Param:
    """`kind` is "positional", "keyword" (only), "star" or "double-star"."""

    def __init__(self, name: str, kind: str = "positional", annotation: object = None,
                 default: Callable[[], object] | None = None) -> None:
        self.name = name
        self.kind = kind
        self.has_default = default is not None
        self._default = default  # evaluated only if needed
        annotation = _meaning(annotation)
        self.is_constexpr = annotation is constexpr
        self.type = annotation if isinstance(annotation, dtype) else None
        self.is_const = annotation is const or (self.type is not None and self.type.is_const())

    @property
    def default(self) -> object:
        return self._default() if self._default else NO_DEFAULT


def always(value: object) -> Callable[[], object]:
    """A default that is already evaluated."""
    return lambda: value


def _meaning(annotation: object) -> object:
    """`constexpr`, `const`, a type, or None, from an annotation or its text."""
    if annotation is None or annotation is constexpr or annotation is const or isinstance(annotation, dtype):
        return annotation
    text = (annotation.__name__ if isinstance(annotation, type) else str(annotation)).strip(" '\"")
    if "constexpr" in text:
        return constexpr
    if text.endswith("*"):
        element = _meaning(text[:-1].removeprefix("const "))
        return pointer_type(element, const=text.startswith("const ")) if isinstance(element, dtype) else None
    if "pointer_type(" in text:
        element = _meaning(text.partition("(")[2].partition(",")[0].rstrip(")"))
        return pointer_type(element, const="const=True" in text) if isinstance(element, dtype) else None
    name = text.rpartition(".")[2].removesuffix("_t")
    if name == "const" or name in _TYPE_NAMES:
        return _TYPE_NAMES.get(name, const)
    try:
        return str_to_ty(name) if len(name) < 20 else None
    except (KeyError, ValueError):
        return None


def annotation_of(node: ast.expr | None, evaluate: Evaluate) -> object:
    """What an annotation in a tree means. One that names something unknown, such as torch, means nothing."""
    if node is None or isinstance(node, ast.Constant):
        return node and _meaning(node.value)
    if dotted_name(node).endswith("constexpr"):
        return constexpr
    try:
        value = evaluate(node)
    except KathpyError:
        return None
    return _meaning(value) if isinstance(value, (type, dtype, str)) else None


def parameters_of_tree(tree: ast.FunctionDef | ast.Lambda, evaluate: Evaluate, annotated: bool = True) -> list[Param]:
    def make(arg: ast.arg, kind: str, default: ast.expr | None = None) -> Param:
        annotation = annotation_of(arg.annotation, evaluate) if annotated else None
        return Param(arg.arg, kind, annotation, (lambda: evaluate(default)) if default else None)

    args = tree.args
    positional = args.posonlyargs + args.args
    defaults = [*[None] * (len(positional) - len(args.defaults)), *args.defaults]
    return [*(make(arg, "positional", default) for arg, default in zip(positional, defaults)),
            *([make(args.vararg, "star")] if args.vararg else []),
            *(make(arg, "keyword", default) for arg, default in zip(args.kwonlyargs, args.kw_defaults)),
            *([make(args.kwarg, "double-star")] if args.kwarg else [])]


def parameters_of_function(function: FunctionType, lookup: Callable[[str], object]) -> list[Param]:
    """Libraries that generate a kernel's text give an empty function a `__signature__` to go with it."""
    def make(name: str, kind: str, annotation: object, default: object) -> Param:
        if isinstance(annotation, str) and annotation.isidentifier() and _meaning(annotation) is None:
            with contextlib.suppress(KeyError):
                annotation = lookup(annotation)  # an alias, under `from __future__ import annotations`
        return Param(name, kind, annotation, None if default is NO_DEFAULT else always(default))

    if signature := getattr(function, "__signature__", None):
        return [make(each.name, _KINDS.get(each.kind.name, "positional"), each.annotation,
                     NO_DEFAULT if each.default is each.empty else each.default)
                for each in signature.parameters.values()]
    # `inspect.signature` would do the rest, but importing it would slow a first launch.
    code, defaults = function.__code__, function.__defaults__ or ()
    positional, named = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    values = {**dict(zip(code.co_varnames[positional - len(defaults):positional], defaults)),
              **(function.__kwdefaults__ or {})}
    extra = iter(code.co_varnames[named:])
    kinds = [*((name, "positional") for name in code.co_varnames[:positional]),
             *([(next(extra), "star")] if code.co_flags & _VARARGS else []),
             *((name, "keyword") for name in code.co_varnames[positional:named]),
             *([(next(extra), "double-star")] if code.co_flags & _VARKEYWORDS else [])]
    return [make(name, kind, function.__annotations__.get(name), values.get(name, NO_DEFAULT)) for name, kind in kinds]


def bind(function: str, parameters: Sequence[Param], args: Sequence[object],
         keywords: dict[str, object]) -> dict[str, object]:
    """Each parameter's value, by Python's rules."""
    bound: dict[str, object] = {}
    keywords, used = dict(keywords), 0
    missing = []
    for parameter in parameters:
        name, kind = parameter.name, parameter.kind
        if kind == "star":
            bound[name], used = tuple(args[used:]), len(args)
        elif kind == "double-star":
            bound[name], keywords = keywords, {}
        elif kind == "positional" and used < len(args):
            if name in keywords:
                raise error(f"{function}() got two values for its argument '{name}'")
            bound[name], used = args[used], used + 1
        elif name in keywords:
            bound[name] = keywords.pop(name)
        elif parameter.has_default:
            bound[name] = parameter.default
        else:
            missing.append(name)
    if keywords:
        name = next(iter(keywords))
        raise error(f"{function}() has no parameter '{name}'", closest(name, [p.name for p in parameters]))
    if missing:
        raise error(f"{function}() is missing {', '.join(map(repr, missing))}")
    if used < len(args):
        raise error(f"{function}() takes {used} positional arguments, not {len(args)}")
    return bound


# What `build_kernel` is told about each argument: one of these, a tuple of arguments, or a constant.
#
# The function's parameters are the `Runtime` and `Descriptor` leaves, in order and depth first.

class _Argument:
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, vars(self).values()))})"


class Runtime(_Argument):
    """A scalar or pointer that each launch passes. `divisor` divides it, or its address in bytes."""

    def __init__(self, type: dtype, divisor: int = 1) -> None:
        self.type = type
        self.divisor = divisor


class Known(_Argument):
    """A scalar that is fixed for this specialisation. It is a tensor in the kernel, but no parameter."""

    def __init__(self, type: dtype, value: float) -> None:
        self.type = type
        self.value = value


class Descriptor(_Argument):
    """A tensor descriptor made on the host. `divisors`, if given, has one for each of its `fields`."""

    def __init__(self, element: dtype, block_shape: Iterable[int], padding: str = "zero",
                 divisors: Iterable[int] = (), round_f32_to_tf32: bool = False) -> None:
        self.element = element
        self.block_shape = tuple(block_shape)
        self.padding = padding
        self.divisors = tuple(divisors)
        self.round_f32_to_tf32 = round_f32_to_tf32

    def fields(self) -> dict[str, Runtime]:
        """The parameters that it is passed as."""
        axes = range(len(self.block_shape))
        types = {"base": pointer_type(self.element), **{f"shape.{axis}": int32 for axis in axes},
                 **{f"strides.{axis}": int64 for axis in axes}}
        divisors = self.divisors or (1,) * len(types)
        return {name: Runtime(type, divisor) for (name, type), divisor in zip(types.items(), divisors, strict=True)}
