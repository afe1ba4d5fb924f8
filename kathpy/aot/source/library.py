"""The little of other packages that a file that is never run may use: facts, and functions without effects."""

from __future__ import annotations

import itertools
import math
import operator
import os
from collections.abc import Callable, Mapping, Sequence

from kathpy import limits
from kathpy.aot.source.modules import Foreign, Partial
from kathpy.aot.source.variables import Holder, Unknown, Variables
from kathpy.bir.numbers import FORMATS
from kathpy.errors import CompileError
from kathpy.frontend import dtypes
from kathpy.frontend.context import error, pure
from kathpy.frontend.safety import is_pure, too_long
from kathpy.frontend.tensor import describe
from kathpy.target import Target


@pure
class _Cached(Holder):
    """`functools.cache`."""

    def __init__(self, function: Callable[..., object]) -> None:
        if not is_pure(function):
            raise error("functools.cache works only on functions of this file while compiling")
        self.function = function
        self.results: dict[object, object] = {}

    def __call__(self, *args: object, **keywords: object) -> object:
        key = args, *keywords.items()
        if key not in self.results:
            self.results[key] = self.function(*args, **keywords)
        return self.results[key]


@pure
def _lru_cache(maxsize: Callable[..., object] | int | None = None, typed: bool = False) -> object:
    return _Cached(maxsize) if callable(maxsize) else _Cached


@pure
def _product(*sequences: Sequence[object], repeat: int = 1) -> list[tuple[object, ...]]:
    if not 0 <= repeat <= 64 or math.prod(max(len(each), 1) for each in sequences) ** repeat > limits.SEQUENCE_LENGTH:
        raise too_long()
    return list(itertools.product(*sequences, repeat=repeat))


@pure
class Environment(Variables):
    """`os.environ`, with what the file has put there. The values of the real one never reach the output."""

    rest: CompileError | None = None  # why a variable that is not among `values` may have been set all the same

    def get(self, name: str, default: object = None) -> object:
        value = self.values.get(name, Unknown(self.rest) if self.rest else None)
        if isinstance(value, Unknown):
            raise value.failure
        if failure := self.knowledge.why_changed(self, name):
            raise failure
        if value is None and name in os.environ:
            raise error(f"the environment variable {name} is set, and compiling does not read it",
                        "unset it to get the default, or give the value with -D")
        return default if value is None else value

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def __getitem__(self, name: str) -> object:
        if name not in self:
            raise error(f"the environment variable {name} is not set")
        return self.get(name)

    def __setitem__(self, name: str, value: object) -> None:
        if not isinstance(value, str):
            raise error(f"an environment variable cannot be {describe(value)}")
        self.store(name, value)
        if self.knowledge.has_unread and not self.knowledge.late:
            self.knowledge.replaced.add((self, name))

    def setdefault(self, name: str, value: object) -> object:
        if name not in self:
            self[name] = value
        return self[name]

    def update(self, values: Mapping[str, object] | None = None, **more: object) -> None:
        for name, value in dict(values or {}, **more).items():
            self[name] = value


def _by_release(compare: Callable[[list[int], list[int]], bool]) -> Callable[..., bool]:
    return lambda x, y: compare(x._key, y._key) if isinstance(y, _Version) else NotImplemented


@pure
class _Version:
    """`packaging.version.Version` for plain releases, with which files choose by `triton.__version__`."""

    def __init__(self, version: str) -> None:
        numbers = str(version).split(".")
        if not all(number.isdecimal() for number in numbers):
            raise error(f"only plain versions can be compared while compiling, not {describe(version)}")
        self.release = tuple(map(int, numbers))
        self.major, self.minor, self.micro = (*self.release, 0, 0)[:3]
        self.base_version = version
        self._key = list(self.release)
        while self._key[-1:] == [0]:  # 3.0 is 3
            self._key.pop()

    __lt__, __le__, __gt__, __ge__ = map(_by_release, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__ = _by_release(operator.eq)


class _TorchType:
    """A torch dtype, which is good only for asking about its limits."""

    def __init__(self, name: str, element: dtypes.dtype) -> None:
        self.__name__ = f"torch.{name}"
        self._element = element


@pure
def _finfo(type: object) -> Foreign:
    if not isinstance(type, _TorchType) or not type._element.floating:
        raise error(f"torch.finfo needs one of torch's floating-point types, not {describe(type)}")
    form = FORMATS[type._element.bir]
    tiny = 2.0 ** (1 - form.bias)
    return Foreign("torch.finfo", {"bits": type._element.primitive_bitwidth, "min": -form.largest, "max": form.largest,
                                   "eps": 2.0**-form.fraction_bits, "tiny": tiny, "smallest_normal": tiny})


@pure
def _iinfo(type: object) -> Foreign:
    if not isinstance(type, _TorchType) or not type._element.integer:
        raise error(f"torch.iinfo needs one of torch's integer types, not {describe(type)}")
    element = type._element
    return Foreign("torch.iinfo", {"bits": element.primitive_bitwidth, "min": element.get_int_min_value(),
                                   "max": element.get_int_max_value()})


_TORCH_TYPES = {
    "float16": "fp16", "half": "fp16", "bfloat16": "bf16", "float32": "fp32", "float": "fp32", "float64": "fp64",
    "double": "fp64", "float8_e4m3fn": "fp8e4nv", "float8_e4m3fnuz": "fp8e4b8", "float8_e5m2": "fp8e5",
    "int": "int32", "long": "int64", **{name: name for name in dtypes.dtype.SINT_TYPES + dtypes.dtype.UINT_TYPES[1:]},
}


def known_modules(target: Target, environment: Environment) -> dict[str, object]:
    """By dotted name. Like Triton's driver, torch describes the target and not this machine."""
    torch_types = {name: _TorchType(name, dtypes.dtype(ours)) for name, ours in _TORCH_TYPES.items()}
    contents: dict[str, dict[str, object]] = {
        "functools": {"cache": _Cached, "lru_cache": _lru_cache, "partial": Partial},
        "itertools": {"product": _product},
        "os": {"getenv": environment.get, "environ": environment},
        "packaging": {},
        "packaging.version": {"Version": _Version, "parse": _Version},
        "torch": {"finfo": _finfo, "iinfo": _iinfo, **torch_types},
        "torch.utils": {},
        "torch.utils._triton": {"has_triton": pure(lambda: True)},
        "torch.version": {} if target.family == "amdgpu" else {"hip": None},  # which release of ROCm is not known
        "typing": {"TYPE_CHECKING": False},
    }
    modules = {name: Foreign(name, known) for name, known in contents.items()}
    for name, module in modules.items():
        parent, _, child = name.rpartition(".")
        if parent:
            contents[parent][child] = module
    return {**modules, "math": math}
