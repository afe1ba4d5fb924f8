"""`@triton.aggregate`: an immutable record of tensors and constexprs, with jit methods."""

from collections.abc import Callable
from types import FunctionType

from kathpy.frontend.constants import constexpr, unwrap
from kathpy.frontend.context import bare_keywords, builtin, error, pure
from kathpy.frontend.function import ConstexprFunction, Source
from kathpy.frontend.parameters import Param, always, bind
from kathpy.frontend.semantics import to_tensor
from kathpy.frontend.tensor import Composite, describe, static

_NOT_COPIED = ("__dict__", "__weakref__", "__slots__", "__init_subclass__", "__class_getitem__")
_under_construction: set[int] = set()


class Aggregate(Composite):
    __triton_aggregate__ = True
    _fields: dict[str, Param] = {}
    _initialise: Callable[..., object] | None = None

    def __init__(self, *args: object, **keywords: object) -> None:
        keywords = bare_keywords(keywords)
        _under_construction.add(id(self))
        try:
            if self._initialise:
                self._initialise(*args, **keywords)
            else:
                for name, value in bind(self.description, list(self._fields.values()), args, keywords).items():
                    setattr(self, name, value)
        finally:
            _under_construction.remove(id(self))
        for name in self._fields:
            if name not in vars(self):
                raise error(f"the constructor of {self.description} does not set its field '{name}'")
            vars(self)[name] = vars(self).pop(name)  # every instance holds its fields in one order

    def __setattr__(self, name: str, value: object) -> None:
        if name not in self._fields:
            raise error(f"{self.description} has no field '{name}'")
        if id(self) not in _under_construction:
            raise error(f"cannot assign to '{name}': an aggregate is immutable",
                        "make a changed copy with tl.aggregate_replace")
        value = unwrap(value)
        if self._fields[name].is_constexpr:
            value = constexpr(static(value))  # as the host and foreign builtins expect it
        elif isinstance(value, (int, float)):
            value = to_tensor(value)
        vars(self)[name] = value

    def __repr__(self) -> str:
        return f"{self.description}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def _as_method(member: object) -> object:
    if isinstance(member, Source) and not isinstance(member, ConstexprFunction):
        return builtin(lambda *args, **keywords: member(*args, **keywords))
    function = member.__func__ if isinstance(member, (staticmethod, classmethod)) else member
    if isinstance(function, FunctionType):
        pure(function)  # so it may take tensors
    return member


def aggregate(cls: type) -> type:
    """Make a class whose annotations are its fields usable as a value in kernels.

    A base that is an aggregate stays one. The methods of any other base, its constructor too, are copied in.
    """
    bases = tuple(base for base in cls.__bases__ if issubclass(base, Aggregate)) or (Aggregate,)
    fields = {name: field for base in reversed(bases) for name, field in base._fields.items()}
    inherited = {ancestor for base in bases for ancestor in base.__mro__}
    members = {name: _as_method(member) for plain in reversed(cls.__mro__) if plain not in inherited
               for name, member in vars(plain).items() if name not in _NOT_COPIED}
    for name, annotation in cls.__annotations__.items():
        fields[name] = Param(name, "positional", annotation, always(members.pop(name)) if name in members else None)
    if "__init__" in members:
        members["_initialise"] = members.pop("__init__")
    return type(cls.__name__, bases, {**members, "_fields": fields, "description": cls.__name__})


@pure
def aggregate_replace(instance: object, **changes: object) -> object:
    """A copy of an aggregate with some fields changed."""
    if not isinstance(instance, Aggregate):
        raise error(f"aggregate_replace needs an aggregate, not {describe(instance)}")
    return type(instance)(**{**vars(instance), **changes})
