"""What Python that we cannot follow may change.

The code is walked without being evaluated. An expression stands for the objects that it may be or hold, among
those that exist so far: lists, dicts, configs, functions, classes and modules. Order is ignored, and the functions
that it may call are walked too, again and again until nothing new is found.

    def grow(table):            table may be SIZES
        table["block"] *= 2     so SIZES may change
    grow(pick_one([SIZES]))     pick_one is someone else's, and may change or return anything that it is given

Only Python's builtins and a few well-known packages are trusted to leave their arguments alone.
"""

from __future__ import annotations

import ast
import builtins
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from types import ModuleType

from kathpy.aot.source.library import Environment
from kathpy.aot.source.modules import (
    TRITON_PACKAGES,
    Class,
    Decorator,
    Foreign,
    Function,
    JitFunction,
    Namespace,
    is_code,
)
from kathpy.aot.source.variables import (
    CONTAINERS,
    Aliases,
    Deferred,
    Globals,
    Holder,
    Unknown,
    Variables,
    is_atom,
    parts_of,
    reachable,
)
from kathpy.errors import CompileError, Location
from kathpy.frontend.syntax import dotted_name, operator_chain

_TRUSTED = frozenset((*TRITON_PACKAGES, "torch", "numpy", "pytest", "matplotlib", "argparse", "copy", "functools",
                      "itertools", "json", "logging", "math", "pprint"))
_HARMLESS = Foreign("torch")  # stands for all that those packages have and make
_READING_METHODS = ("get", "keys", "values", "items", "copy", "index", "count", "union", "intersection", "difference")
_GIVE_ATOMS = ("len", "int", "float", "str", "bool", "repr", "print", "range", "isinstance", "hasattr", "format")
_IMPORTERS = ("import_module", "__import__", "sys.modules.get")
_MOST_STEPS, _FEW_STEPS = 300_000, 5_000  # for one statement, before and after a project has used `_STEPS_IN_ALL`
_STEPS_IN_ALL = 500_000
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_MAKERS = (ast.Tuple, ast.List, ast.Set, ast.Dict)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class _TooIntricate(Exception):
    """The walk gives up, and then any variable of the files that it has met may change."""


def aliases_of(*values: object, held: bool = False) -> Aliases:
    found: Aliases = {}
    for value in values:
        if isinstance(value, Unknown):
            found |= _held(value.aliases) if held else value.aliases
        elif not is_atom(value) and not isinstance(value, Deferred):
            found[id(value), held] = value
    return found


def _held(aliases: Aliases) -> Aliases:
    return {(key, True): thing for (key, _), thing in aliases.items()}


def _direct(aliases: Aliases) -> list[object]:
    return [thing for (_, is_held), thing in aliases.items() if not is_held]


def _anything_in(things: Iterable[object]) -> Aliases:
    """A value that may be, or may hold, any of these."""
    found = aliases_of(*things)
    return found | _held(found)


def _inside(aliases: Aliases) -> Aliases:
    """An element of such a value."""
    held = [thing for (_, is_held), thing in aliases.items() if is_held]
    return _anything_in(held) | aliases_of(*(part for thing in _direct(aliases) for part in parts_of(thing)))


def _union(many: Iterable[Aliases]) -> Aliases:
    return {key: thing for aliases in many for key, thing in aliases.items()}


def _constant(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


class _Frame:
    """What the variables of a function, or of a comprehension, may be. A statement's own frame has none."""

    def __init__(self, tree: ast.AST | None, module: Globals, parent: _Frame | None = None,
                 closure: Sequence[dict[str, object]] = ()) -> None:
        self.tree, self.module, self.parent = tree, module, parent
        self.closure: Sequence[dict[str, object]] = parent.closure if parent else closure
        self.returned: Aliases = {}
        self.given: set[tuple[int, bool]] = set()  # to every parameter

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        """Those of its own scope. Most functions are never called, and need no such walk."""
        nodes = [*ast.iter_child_nodes(self.tree)] if self.tree else []
        for node in nodes:
            binds_outside = isinstance(node, ast.NamedExpr) and isinstance(self.tree, _COMPREHENSIONS)
            nodes += () if binds_outside or isinstance(node, (*_SCOPES, ast.ClassDef)) else ast.iter_child_nodes(node)
        return nodes

    @cached_property
    def globals(self) -> set[str]:
        return {name for node in self._nodes if isinstance(node, ast.Global) for name in node.names}

    @cached_property
    def variables(self) -> dict[str, Aliases]:
        outer = self.globals.union(*(node.names for node in self._nodes if isinstance(node, ast.Nonlocal)))
        return {name: {} for node in self._nodes for name in names_bound_by(node) if name not in outer}

    @property
    def arguments(self) -> ast.arguments:
        assert isinstance(self.tree, _SCOPES)
        return self.tree.args


def names_bound_by(node: ast.AST) -> list[str]:
    """By this node itself, and not by those below it."""
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    if isinstance(node, ast.arg):
        return [node.arg]
    if isinstance(node, ast.alias):
        return [node.asname or node.name.partition(".")[0]]
    name = getattr(node, "name", None) or getattr(node, "rest", None)  # of a def, a class, a handler or a pattern
    return [name] if isinstance(name, str) else []


class Effects:
    """Those of some statements or expressions of `scope`, which is `module` or a class in it."""

    def __init__(self, nodes: Sequence[ast.AST], scope: Variables, module: Globals, environment: Environment) -> None:
        self.scope, self.environment = scope, environment
        self.bound: dict[str, Aliases] = {}  # by the statements themselves, in `scope`
        self._rebound: dict[tuple[Variables, str | None], Aliases] = {}  # in other ways; None stands for any name
        self._changed: dict[int, object] = {}
        self._patched: set[tuple[ModuleType, str | None]] = set()
        self._escaped: set[int] = set()
        self._frames: dict[object, _Frame] = {}
        self._imported: dict[ast.AST, object] = {}
        self._called: list[_Frame] = []
        self._frame = _Frame(None, module)
        is_definition = all(isinstance(node, (ast.FunctionDef, ast.ClassDef)) for node in nodes)
        # A decorator is taken not to call what it wraps, until the wrapper is called.
        self._only_defined = {*nodes, *(inner for node in nodes for inner in getattr(node, "body", ())
                                        if isinstance(node, ast.ClassDef))} if is_definition else set()
        self._has_grown, self._steps_left = True, _MOST_STEPS if scope.knowledge.steps < _STEPS_IN_ALL else _FEW_STEPS
        try:
            self._walk(nodes, self._frame)
        except (_TooIntricate, RecursionError):
            self._assume_the_worst(nodes, {scope, module, environment, *(frame.module for frame in self._called)})

    def _assume_the_worst(self, nodes: Sequence[ast.AST], met: set[Variables]) -> None:
        names = [name for node in nodes for inner in ast.walk(node) for name in names_bound_by(inner)]
        self.bound = {name: {} for name in names} | self.bound
        for variables in met:
            self._rebound.setdefault((variables, None), {})
            data = reachable(value for value in variables.values.values() if not is_code(value))
            self._changed.update({id(thing): thing for thing in data if isinstance(thing, (list, dict, set))})

    def _walk(self, nodes: Sequence[ast.AST], top: _Frame) -> None:
        while self._has_grown:
            self._has_grown, self._frame = False, top
            self._visit_all(nodes)
            for frame in self._called:
                self._frame, body = frame, getattr(frame.tree, "body", [])
                self._add(frame.returned, self._visit(body) if isinstance(body, ast.expr) else {})
                self._visit_all(body if isinstance(body, list) else [])

    def _spend(self, aliases: int) -> None:
        self._steps_left -= 1 + aliases
        self.scope.knowledge.steps += 1 + aliases
        if self._steps_left < 0:
            raise _TooIntricate

    def forget_changes(self, loc: Location) -> None:
        """Make unknown all but the names in `bound`. The code is at `loc`."""
        def failure(what: str) -> CompileError:
            return CompileError(loc, f"this may change {what}, and cannot be followed, since the file is never run")

        for thing in self._changed.values():
            self.scope.knowledge.forget(thing, failure(f"a {type(thing).__name__} that the kernel needs"))
        for module, name in self._patched:
            self.scope.knowledge.patched[module, name] = failure(f"{name or 'anything'} in {module.__name__}")
        for (variables, name), aliases in self._rebound.items():
            if isinstance(variables, Environment) and name is None:
                variables.rest = failure("the environment")
            data = [key for key, value in variables.values.items() if not is_code(value) and key != "__name__"]
            for key in data if name is None else [name]:
                variables.values[key] = Unknown(failure(key), aliases | aliases_of(variables.values.get(key)))

    # What may happen

    def _add(self, known: Aliases, more: Aliases) -> None:
        self._spend(len(more))
        if not more.keys() <= known.keys():
            known |= more
            self._has_grown = True

    def _rebind(self, variables: Variables, name: str | None, value: Aliases) -> None:
        self._add(self._rebound.setdefault((variables, name), {}), value)

    def _change(self, thing: object, name: str | None = None) -> None:
        """`name` is that of an attribute or an item, if only that one changes."""
        if isinstance(variables := _dictionary(thing), Variables):
            self._rebind(variables, name, {})
        elif isinstance(thing, JitFunction) and name in (None, "configs", "values", "fn"):
            self._changed.update({id(each): each for each in thing.decorators})
        elif isinstance(thing, Foreign) and name:  # what we knew by that name has been replaced
            thing.__all__.pop(name, None)
        elif isinstance(thing, (list, dict, set, Holder)):
            self._changed[id(thing)] = thing

    def _escape(self, aliases: Aliases) -> None:
        """Code that we cannot see gets these. It may change them, and call them."""
        for thing in reachable(thing for thing in aliases.values() if id(thing) not in self._escaped):
            self._escaped.add(id(thing))
            if isinstance(thing, (Function, _Frame)):
                self._call_function(thing, None, {}, {})
            elif not isinstance(thing, JitFunction):
                self._change(thing)

    # Names

    def _local(self, name: str) -> Aliases | None:
        frame: _Frame | None = self._frame
        while frame and name not in frame.globals:
            if name in frame.variables:
                return frame.variables[name]
            frame = frame.parent
        return None

    def _closure_with(self, name: str) -> dict[str, object] | None:
        found = next((variables for variables in self._frame.closure if name in variables), None)
        return None if name in self._frame.globals else found

    def _is_in_statement(self) -> bool:
        frame = self._frame
        while isinstance(frame.tree, _COMPREHENSIONS) and frame.parent:
            frame = frame.parent
        return frame.tree is None

    def _variable(self, variables: Variables, name: str) -> Aliases:
        own = self.bound.get(name, {}) if variables is self.scope else {}
        return aliases_of(variables.values.get(name)) | self._rebound.get((variables, name), {}) | own

    def _read(self, name: str) -> Aliases:
        if (local := self._local(name)) is not None:
            return dict(local)
        if closure := self._closure_with(name):
            return aliases_of(closure[name])
        module = self._frame.module
        found = self._variable(module, name) | (self._variable(self.scope, name) if self._is_in_statement() else {})
        return found if name in module.values else found | aliases_of(vars(builtins).get(name))

    def _bind(self, name: str, value: Aliases) -> None:
        if (local := self._local(name)) is not None:
            self._add(local, value)
        elif closure := self._closure_with(name):
            self._change(closure)
            self._escape(value)
        elif self._is_in_statement():
            self._add(self.bound.setdefault(name, {}), value)
        else:
            self._rebind(self._frame.module, name, value)

    def _assign(self, target: ast.AST | None, value: Aliases) -> None:
        if isinstance(target, ast.Name):
            self._bind(target.id, value)
        elif isinstance(target, (ast.Tuple, ast.List)):
            for element in target.elts:
                self._assign(element, _inside(value))
        elif isinstance(target, ast.Starred):
            self._assign(target.value, _held(value))
        elif isinstance(target, ast.Attribute):
            self._store(self._visit(target.value), target.attr, value)
        elif isinstance(target, ast.Subscript):
            self._visit(target.slice)
            self._store(self._visit(target.value), _constant(target.slice), value)

    def _store(self, owner: Aliases, name: str | None, value: Aliases) -> None:
        for thing in _direct(owner):
            self._change(thing, name)
            if isinstance(thing, ModuleType):
                self._patched.add((thing, name))
        self._escape(value)  # since we do not track where it goes

    def _attribute(self, owner: Aliases, name: str | None) -> Aliases:
        """Of an object that we do not know, it may be anything that the object holds, or that its class has."""
        held = [thing for (_, is_held), thing in owner.items() if is_held]
        classes = [thing for thing in held if isinstance(thing, Class)]
        return _anything_in(held) | _union(self._attribute_of(thing, name) for thing in _direct(owner) + classes)

    def _attribute_of(self, thing: object, name: str | None) -> Aliases:
        if name == "__dict__":
            return aliases_of(_dictionary(thing))
        if isinstance(variables := _dictionary(thing), Variables):
            return _union(self._variable(variables, key) for key in ([name] if name else [*variables.values]))
        if isinstance(thing, Foreign):
            return aliases_of(thing.__all__.get(name or "", thing))
        if isinstance(thing, JitFunction):
            if name == "add_pre_run_hook":
                thing.pre_run_hooks.append(None)
            tuners = [each for each in thing.decorators if isinstance(each, Decorator)]
            parts = [vars(each)[name] for each in tuners if name in vars(each)]
            return aliases_of(thing if name == "fn" else _HARMLESS, *parts)
        if isinstance(thing, ModuleType):
            inner = getattr(thing, name or "", None)
            return aliases_of(inner if isinstance(inner, ModuleType) else _HARMLESS)
        return aliases_of(vars(thing).get(name or "", thing)) if isinstance(thing, Holder) else {}

    def _module_named(self, node: ast.expr) -> Aliases:
        """As `sys.modules` or `import_module` gives it."""
        if dotted_name(node) == "__name__":
            return aliases_of(self._frame.module)
        name = _constant(node)
        if not name:
            self.scope.knowledge.import_anything()
            return {}
        statement = ast.copy_location(ast.Import([]), node)
        return aliases_of(self._import(statement, node, ast.alias(name, name)))

    def _import(self, node: ast.Import | ast.ImportFrom, place: ast.AST, alias: ast.alias) -> object:
        if place not in self._imported:
            self._imported[place] = self._frame.module.imported(node, alias)
        return self._imported[place]

    # The walk

    def _visit_all(self, nodes: Iterable[ast.AST | None]) -> Aliases:
        return _union([self._visit(node) for node in nodes if node])

    def _visit(self, node: ast.AST) -> Aliases:
        found = self._aliases(node)
        self._spend(len(found))
        return found

    def _aliases(self, node: ast.AST) -> Aliases:
        if isinstance(node, ast.Name):
            return self._read(node.id)
        if isinstance(node, ast.Attribute):
            return self._attribute(self._visit(node.value), node.attr)
        if isinstance(node, ast.Subscript) and dotted_name(node.value) == "sys.modules":
            return self._module_named(node.slice)
        if isinstance(node, ast.Subscript):
            self._visit(node.slice)
            return self._item(self._visit(node.value), node.slice)
        if isinstance(node, ast.Call):
            is_import = dotted_name(node.func).endswith(_IMPORTERS) and node.args
            return self._module_named(node.args[0]) if is_import else self._call(node)
        if isinstance(node, ast.BinOp):
            chain = operator_chain(node)
            return _held(_inside(self._visit_all([chain[0].left, *(link.right for link in chain)])))
        if isinstance(node, ast.Starred):
            return _inside(self._visit(node.value))
        if isinstance(node, (*_SCOPES, *_COMPREHENSIONS, ast.ClassDef)):
            return self._define(node)
        if isinstance(node, (ast.stmt, ast.comprehension, ast.NamedExpr, ast.withitem, ast.Yield, ast.YieldFrom)):
            return self._act(node)
        found = self._visit_all(ast.iter_child_nodes(node))
        for name in names_bound_by(node):
            self._bind(name, {})
        if isinstance(node, (ast.Compare, ast.JoinedStr, ast.UnaryOp)):
            return {}
        return _held(found) if isinstance(node, _MAKERS) else found

    def _item(self, owner: Aliases, index: ast.expr) -> Aliases:
        found = _held(_inside(owner)) if isinstance(index, ast.Slice) else _inside(owner)
        for thing in _direct(owner):
            if isinstance(thing, Variables):
                name = _constant(index)
                found |= _union(self._variable(thing, key) for key in ([name] if name else [*thing.values]))
            elif isinstance(thing, (JitFunction, Foreign)):  # a launch, or a part of a tensor
                found |= aliases_of(thing if isinstance(thing, Foreign) else _HARMLESS)
        return found

    def _act(self, node: ast.AST) -> Aliases:
        """A statement, or something else that binds."""
        if isinstance(node, (ast.Assign, ast.AnnAssign, ast.NamedExpr)):
            value = self._visit_all([node.value])
            for target in node.targets if isinstance(node, ast.Assign) else [node.target] * bool(node.value):
                self._assign(target, value)
            return value
        if isinstance(node, ast.AugAssign):
            old, operand = self._visit(node.target), _held(_inside(self._visit(node.value)))
            self._store(aliases_of(*(thing for thing in _direct(old) if isinstance(thing, CONTAINERS))), None, {})
            self._assign(node.target, operand)
        elif isinstance(node, ast.Delete):
            for target in node.targets:
                self._assign(target, {})
        elif isinstance(node, (ast.For, ast.AsyncFor, ast.comprehension)):
            self._assign(node.target, _inside(self._visit(node.iter)))
            self._visit_all(node.ifs if isinstance(node, ast.comprehension) else node.body + node.orelse)
        elif isinstance(node, ast.withitem):
            self._assign(node.optional_vars, _anything_in(self._visit(node.context_expr).values()))
        elif isinstance(node, (ast.Return, ast.Yield, ast.YieldFrom)):
            value = self._visit_all([node.value])
            self._add(self._frame.returned, value if isinstance(node, ast.Return) else _held(value))
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias in node.names:
                self._bind(names_bound_by(alias)[0], aliases_of(self._import(node, alias, alias)))
        else:
            self._visit_all(ast.iter_child_nodes(node))
        return {}

    def _define(self, node: ast.AST) -> Aliases:
        """A function stands as its frame, and a class as the functions and values in it."""
        outer = self._frame
        if node not in self._frames:
            self._frames[node] = _Frame(node, outer.module, outer)
        frame = self._frames[node]
        if isinstance(node, _SCOPES):
            value = aliases_of(frame)
            defaults = self._visit_all([*node.args.defaults, *node.args.kw_defaults])
            for name in _parameters(node.args) if defaults else ():
                self._add(frame.variables[name], defaults)
        else:
            bases = self._visit_all(getattr(node, "bases", []))
            self._frame = frame
            found = self._visit_all(ast.iter_child_nodes(node))
            self._frame = outer
            if not isinstance(node, ast.ClassDef):
                return _held(found)
            value = _anything_in((bases | _union(frame.variables.values())).values())
        for decorator in reversed(getattr(node, "decorator_list", [])):
            value = value | self._decorate(decorator, value)
        for name in names_bound_by(node):
            self._bind(name, value)
        return value

    def _decorate(self, decorator: ast.expr, value: Aliases) -> Aliases:
        """A library uses one decorator many times, and what that changes is unknown from the first."""
        named = frozenset(self._visit(getattr(decorator, "func", decorator)).keys())
        if self.scope.knowledge.decorators.setdefault(named, decorator) is not decorator:
            return _held(value)
        functions = [thing for thing in _direct(self._visit(decorator)) if isinstance(thing, (Function, _Frame))]
        return _held(value) | _union(self._call_function(function, [value], {}, {}) for function in functions)

    def _call(self, node: ast.Call) -> Aliases:
        values = self._frame.module.values
        if isinstance(node.func, ast.Name) and isinstance(unread := values.get(node.func.id), Deferred):
            values[node.func.id] = unread.find()  # to see what it does
        method = node.func.attr if isinstance(node.func, ast.Attribute) else None
        owner = self._visit(node.func.value) if isinstance(node.func, ast.Attribute) else {}
        callees = _direct(self._attribute(owner, method) if method else self._visit(node.func))
        args = [self._visit(arg) for arg in node.args]
        keywords = {keyword.arg: self._visit(keyword.value) for keyword in node.keywords}
        given = _union([*args, *keywords.values()])
        receivers = [thing for thing in _direct(owner) if isinstance(thing, (*CONTAINERS, Environment))
                     or (isinstance(thing, Variables) and method not in thing.values)]
        self._spend((len(callees) + len(receivers)) * len(given))
        results = [self._call_method(thing, method, node, given) for thing in receivers]
        anything = given | _inside(given) | owner
        is_plain = None not in keywords and not any(isinstance(arg, ast.Starred) for arg in node.args)
        is_on_module = all(isinstance(_dictionary(thing), Globals) for thing in owner.values())
        for callee in callees:
            if isinstance(callee, (Function, _Frame)):
                in_order = args if is_plain and is_on_module else None
                results.append(self._call_function(callee, in_order, keywords, anything))
            elif getattr(callee, "__module__", None) == "builtins":
                results.append(self._call_builtin(getattr(callee, "__name__", ""), node, args, given))
            else:
                results.append(self._call_other(callee, method, node, given))
        if not callees and not receivers:
            self._escape(given)
            results.append(_anything_in(given.values()))
        self._spend(sum(map(len, results)))
        return _union(results)

    def _call_function(self, function: Function | _Frame, args: list[Aliases] | None,
                       keywords: dict[str | None, Aliases], anything: Aliases) -> Aliases:
        """Without `args` in order, each parameter may be `anything`."""
        if isinstance(function, Function) and function not in self._frames:
            self._frames[function] = _Frame(function.tree, function.module, closure=function.closure)
        frame = self._frames[function] if isinstance(function, Function) else function
        if frame.tree in self._only_defined:
            return {}
        if frame not in self._called:
            self._called.append(frame)
        if args is None:
            if not anything.keys() <= frame.given:
                frame.given |= anything.keys()
                for name in _parameters(frame.arguments):
                    self._add(frame.variables[name], anything | _held(anything))
            return dict(frame.returned)
        arguments = frame.arguments
        in_order = dict(zip([arg.arg for arg in arguments.posonlyargs + arguments.args], args))
        defaults = aliases_of(*function.defaults.values()) if isinstance(function, Function) else {}
        for name in _parameters(arguments):
            is_variadic = name in [arg.arg for arg in (arguments.vararg, arguments.kwarg) if arg]
            otherwise = _held(_union([*args, *keywords.values()])) if is_variadic else keywords.get(name, defaults)
            self._add(frame.variables[name], in_order.get(name, otherwise))
        return dict(frame.returned)

    def _call_method(self, thing: object, method: str | None, node: ast.Call, given: Aliases) -> Aliases:
        """Of a list, dict or set, of the environment, or of `globals()`."""
        if method not in _READING_METHODS:
            takes_name = method in ("setdefault", "pop") and node.args
            self._store(aliases_of(thing), _constant(node.args[0]) if takes_name else None, given)
        parts = thing.values.values() if isinstance(thing, Variables) else parts_of(thing)
        return _anything_in([*parts, *given.values()])

    def _call_builtin(self, name: str, node: ast.Call, args: list[Aliases], given: Aliases) -> Aliases:
        attribute = _constant(node.args[1]) if node.args[1:] else None
        if name in ("globals", "locals", "vars"):
            own = self._frame.module if name == "globals" else self.scope
            return aliases_of(*map(_dictionary, _direct(args[0]))) if args else aliases_of(own)
        if name in ("exec", "eval"):
            self._escape(given | aliases_of(self._frame.module, *self._frame.module.values.values()))
        elif name in ("setattr", "delattr") and args:
            self._store(args[0], attribute, _union(args[2:]))
        elif name == "getattr" and args:
            return self._attribute(args[0], attribute) | _union(args[2:])
        return {} if name in _GIVE_ATOMS else self._call_trusted(given)

    def _call_trusted(self, given: Aliases) -> Aliases:
        """It may call the functions that it gets, and give back the parts of the rest."""
        parts = _inside(given)
        for thing in _direct(given):
            if isinstance(thing, (Function, _Frame)):
                parts |= self._call_function(thing, None, {}, given | parts) | aliases_of(thing)
            elif not isinstance(thing, CONTAINERS):
                parts |= aliases_of(thing)
        return _anything_in(parts.values())

    def _call_other(self, callee: object, method: str | None, node: ast.Call, given: Aliases) -> Aliases:
        if isinstance(callee, Foreign):
            package = callee.__name__.partition(".")[0]
            if package in ("inspect", "typing", "warnings") or dotted_name(node.func).endswith("wraps"):
                return aliases_of(_HARMLESS)  # these only look at a function
            if package in _TRUSTED and method != "shuffle":
                return self._call_trusted(given) | aliases_of(callee)
            if package not in sys.stdlib_module_names or method in ("putenv", "unsetenv"):
                self._change(self.environment)  # as dotenv does
            self._escape(given)
            return _anything_in(given.values()) | aliases_of(callee)
        if isinstance(receiver := getattr(callee, "__self__", None), (*CONTAINERS, Variables)):
            return self._call_method(receiver, getattr(callee, "__name__", None), node, given)
        if isinstance(callee, Class) or (isinstance(callee, Holder) and callable(callee)):
            inner = aliases_of(*reachable([callee]))
            anything = given | _held(inner) | inner
            return _held(inner | given) | _union(self._call_function(thing, None, {}, anything)
                                                 for thing in inner.values() if isinstance(thing, (Function, _Frame)))
        return self._call_trusted(given) if callable(callee) else {}


def _dictionary(thing: object) -> object:
    """What `vars` gives."""
    return thing.__variables__() if isinstance(thing, Namespace) else thing


def _parameters(arguments: ast.arguments) -> list[str]:
    return [node.arg for node in ast.iter_child_nodes(arguments) if isinstance(node, ast.arg)]
