"""The place in a script where a kernel is launched, which tells what the variables that a grid captures stand for.

    n = x.numel()
    add[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, n)

The grid reads `n` and not `meta["n"]`, but the same variable is the launch's third argument. So in the traced function
a number from outside becomes the argument that is written as it is. One that is no argument would be a value that the
script only happened to have, and ends the trace.
"""

import ast
import builtins
import functools
import linecache
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from types import CellType, FrameType, FunctionType, ModuleType
from typing import NoReturn

import kathpy
from kathpy.aot.script.tracing import Integer, Untraceable
from kathpy.frontend.constants import constexpr
from kathpy.runtime.launching.dependencies import names_in

_OUR_FOLDER = os.path.dirname(kathpy.__file__) + os.sep
_PURE_PACKAGES = ("kathpy", "triton", "math", "operator", "functools", "_functools", "builtins")
_FACTS_OF_A_TYPE = ("dtype", "element_size", "itemsize", "device", "is_cuda", "block_shape")
_BUILTINS = {**vars(builtins), "int": Integer}
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def launching_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_OUR_FOLDER):
        frame = frame.f_back
    return frame


@functools.cache
def _tree(path: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _spans(node: ast.AST, line: int) -> bool:
    return bool(getattr(node, "lineno", line + 1) <= line <= getattr(node, "end_lineno", 0))


def _written_arguments(frame: FrameType, names: Sequence[str]) -> dict[str, list[str]]:
    """The ways in which each parameter's argument is written: as in the launch, and as assigned to that variable."""
    tree, line = _tree(frame.f_code.co_filename), frame.f_lineno
    nodes = [node for node in ast.walk(tree) if _spans(node, line)]
    calls = [node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript)]
    if len(calls) != 1:
        return {}
    args = calls[0].args
    count = next((index for index, arg in enumerate(args) if isinstance(arg, ast.Starred)), len(args))
    given = {**dict(zip(names, args[:count])), **{each.arg: each.value for each in calls[0].keywords if each.arg}}
    assigned = _assigned_once([tree, *(node for node in nodes if isinstance(node, ast.FunctionDef))][-1])
    texts = {name: ast.unparse(node) for name, node in given.items()}
    return {name: [text, assigned.get(text, text)] for name, text in texts.items()}


def _assigned_once(scope: ast.AST) -> dict[str, str]:
    nodes, assigned = [*ast.iter_child_nodes(scope)], {}
    for node in nodes:
        nodes += [] if isinstance(node, _SCOPES) else ast.iter_child_nodes(node)
        if isinstance(node, ast.Assign):
            target, value = node.targets[0], ast.unparse(node.value)
            parts = {f"[{index}]": part for index, part in enumerate(getattr(target, "elts", ()))} or {"": target}
            assigned.update({ast.unparse(part): value + index for index, part in parts.items()})
    stored = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    return {name: text for name, text in assigned.items() if stored.count(name) == 1}


class Site:
    """`real` has the launch's arguments by name, and `traced` has them with symbols for the run-time numbers."""

    def __init__(self, frame: FrameType, names: Sequence[str], real: Mapping[str, object],
                 traced: dict[str, object]) -> None:
        self._code, self._globals = frame.f_code, frame.f_globals
        self._real, self._traced = real, traced
        self._written = _written_arguments(frame, names)

    def array(self, name: str) -> object:
        """An argument of which C has only the address."""
        return _Captured(self, self._written.get(name, [f"the argument {name}"])[0], self._real[name])

    def stand_in(self, text: str, value: object) -> object:
        """What a traced function gets for the value of the expression `text`."""
        value = value.value if isinstance(value, constexpr) else value
        if isinstance(value, (int, float)):
            for name, texts in self._written.items():
                passed = self._real.get(name)
                if text in texts and isinstance(passed, (int, float, constexpr)) and passed == value:
                    return self._traced[name]
            return _Captured(self, text, value)
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        if (callable(value) or isinstance(value, ModuleType)) and str(home).partition(".")[0] in _PURE_PACKAGES:
            return self.guarded(value) if isinstance(value, functools.partial) else value
        return self.guarded(value) if isinstance(value, FunctionType) else _Captured(self, text, value)

    def guarded(self, function: Callable[..., object]) -> Callable[..., object]:
        """`function`, with stand-ins for all that it takes from outside."""
        if not isinstance(function, FunctionType):
            return _Captured(self, getattr(function, "__name__", "its function"), None)

        def call(*args: object, **keywords: object) -> object:
            code = function.__code__

            def outer(name: str, value: object, is_the_launchs: bool) -> object:
                return self.stand_in(name if is_the_launchs else f"{name} (of {function.__name__})", value)

            own = self._code.co_varnames + self._code.co_cellvars + self._code.co_freevars
            shares_globals, is_inside = function.__globals__ is self._globals, code in self._code.co_consts
            variables = {name: outer(name, function.__globals__[name], shares_globals and name not in own)
                         for name in names_in(code) if name in function.__globals__}
            cells = tuple(CellType(outer(name, cell.cell_contents, is_inside))
                          for name, cell in zip(code.co_freevars, function.__closure__ or ()))
            defaults = tuple(outer("a default", value, False) for value in function.__defaults__ or ())
            twin = FunctionType(code, {"__builtins__": _BUILTINS, **variables}, None, defaults, cells)
            return twin(*args, **keywords)

        return call


def with_traceable_int(function: Callable[..., object]) -> Callable[..., object]:
    """For a heuristic, whose globals are the same for every launch."""
    if not isinstance(function, FunctionType):
        return function
    twin = FunctionType(function.__code__, {"int": Integer, **function.__globals__}, None, function.__defaults__,
                        function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


class _Captured:
    """Something that C does not have. It is good only for reaching a number that is also an argument."""

    _site: Site
    _text: str

    def __init__(self, site: Site, text: str, value: object) -> None:
        self.__dict__.update(_site=site, _text=text, _value=value)

    def __getattr__(self, name: str) -> object:
        value = getattr(self._value, name)
        return value if name in _FACTS_OF_A_TYPE else self._part(f".{name}", value)

    def __getitem__(self, index: object) -> object:
        return self._part(f"[{index!r}]", self._value[index])  # type: ignore[index]

    def __call__(self, *args: object) -> object:
        if not self._text.endswith((".numel", ".size", ".stride", ".nelement")):  # any other may have effects
            self._refuse()
        return self._part(f"({', '.join(map(repr, args))})", self._value(*args))  # type: ignore[operator]

    def _part(self, step: str, value: object) -> object:
        site, text = self._site, f"{self._text}{step}"
        return _Captured(site, text, value) if hasattr(value, "__self__") else site.stand_in(text, value)

    def _refuse(self, *anything: object) -> NoReturn:
        raise Untraceable(f"it reads {self._text}, which is not one of the launch's arguments")


for _method in ("bool eq ne lt le gt ge hash int float index neg abs len iter contains setattr setitem str add radd "
                "sub rsub mul rmul mod rmod floordiv rfloordiv truediv rtruediv lshift rshift and or pow").split():
    setattr(_Captured, f"__{_method}__", _Captured._refuse)
