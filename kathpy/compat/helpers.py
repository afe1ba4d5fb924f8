"""Small parts of Triton's API that programs name, and that nothing of kathpy's own needs."""

import base64
import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import reduce
from operator import getitem
from typing import Any

from kathpy import limits
from kathpy.compat import knobs
from kathpy.frontend.dtypes import str_to_ty
from kathpy.frontend.function import LiveSource
from kathpy.runtime import cache, settings
from kathpy.runtime.args.memory import SPELLINGS, element_spelling
from kathpy.runtime.errors import ArgumentError
from kathpy.toolchain import write_files

Path = tuple[int, ...]  # positions inside nested tuples

TRITON_MODULE, GLUON_MODULE = "triton.language", "triton.experimental.gluon.language"
BITWIDTH_DICT = {"void": 0, **{name: str_to_ty(spelling).primitive_bitwidth for name, spelling in SPELLINGS.items()}}
get_primitive_bitwidth = BITWIDTH_DICT.__getitem__


class NullAllocator:
    """What `set_allocator` is given to undo it."""


allocator: ContextVar[object] = ContextVar("allocator", default=NullAllocator())  # noqa: B039 (it has no state)


def set_allocator(chosen: object) -> None:
    """Triton needs device memory for the descriptors that kernels make. We never call for any."""
    allocator.set(chosen)


class InterpretedFunction:
    """Nothing is one: the same jit function is interpreted or compiled, as each launch finds the environment."""


def canonicalize_ptr_dtype(dtype: object, is_const: bool) -> str:
    return ("*k" if is_const else "*") + element_spelling(dtype)


def is_power_of_two(x: int) -> bool:
    return not x & x - 1


def is_namedtuple(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def validate_block_shape(shape: Sequence[int]) -> int:
    """Its number of elements."""
    if not all(isinstance(n, int) and is_power_of_two(n) for n in shape) or math.prod(shape) > limits.TILE_ELEMENTS:
        raise ArgumentError(f"a block's shape must be powers of 2 with at most {limits.TILE_ELEMENTS} elements, "
                            f"not {list(shape)}")
    return math.prod(shape)


def get_iterable_path(iterable: Any, path: Path) -> object:
    return reduce(getitem, path, iterable)


def find_paths_if(iterable: object, pred: Callable[[Path, object], bool]) -> list[Path]:
    def paths(path: Path, thing: object) -> Iterator[Path]:
        if isinstance(thing, (list, tuple)):
            for position, item in enumerate(thing):
                yield from paths((*path, position), item)
        elif pred(path, thing):
            yield path

    return list(paths((), iterable))


def get_full_name(fn: Callable[..., object]) -> str:
    return f"{fn.__module__}.{fn.__qualname__}"


def get_jit_fn_file_line(kernel: Any) -> tuple[str, int]:
    while not isinstance(kernel, LiveSource):
        kernel = kernel.fn
    return kernel.loc.file, kernel.loc.line


# `triton.runtime.cache`: folders in which libraries keep files of their own. Our kernels do not go through these.

_GROUP_PREFIX = "__grp__"


class CacheManager(ABC):
    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        self.key = key

    @abstractmethod
    def get_file(self, filename: str) -> str | None: ...

    @abstractmethod
    def put(self, data: object, filename: str, binary: bool = True) -> str: ...

    @abstractmethod
    def get_group(self, filename: str) -> dict[str, str] | None: ...

    @abstractmethod
    def put_group(self, filename: str, group: dict[str, str]) -> str: ...


class FileCacheManager(CacheManager):
    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        super().__init__(key)
        root = knobs.cache.dump_dir if dump else knobs.cache.override_dir if override else knobs.cache.dir
        self.cache_dir = os.path.join(root, key)
        self.lock_path = os.path.join(self.cache_dir, "lock")
        if not override:
            os.makedirs(root, 0o700, exist_ok=True)  # or the kernel cache, which may be the same, would not trust it
            os.makedirs(self.cache_dir, 0o700, exist_ok=True)

    def _make_path(self, filename: str) -> str:
        return os.path.join(self.cache_dir, filename)

    def has_file(self, filename: str) -> bool:
        return os.path.exists(self._make_path(filename))

    def get_file(self, filename: str) -> str | None:
        return self._make_path(filename) if self.has_file(filename) else None

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        write_files({self._make_path(filename): data if isinstance(data, bytes) else str(data).encode()})
        return self._make_path(filename)

    def get_group(self, filename: str) -> dict[str, str] | None:
        path = self.get_file(_GROUP_PREFIX + filename)
        if path is None:
            return None
        with open(path, "rb") as file:
            return {name: member for name, member in json.load(file)["child_paths"].items() if os.path.exists(member)}

    def put_group(self, filename: str, group: dict[str, str]) -> str:
        return self.put(json.dumps({"child_paths": group}), _GROUP_PREFIX + filename)


class RemoteCacheBackend(ABC):
    """Libraries derive theirs from this. Nothing here calls one."""

    def __init__(self, key: str) -> None:
        self.key = key

    @abstractmethod
    def get(self, filenames: list[str]) -> dict[str, bytes]: ...


def base32(key: str) -> str:
    return base64.b32encode(bytes.fromhex(key)).decode().rstrip("=")


def get_cache_manager(key: str, **kind: bool) -> CacheManager:
    manager: type[CacheManager] = knobs.cache.manager_class or FileCacheManager
    return manager(base32(key), **kind)


def get_dump_manager(key: str) -> CacheManager:
    return get_cache_manager(key, dump=True)


def get_override_manager(key: str) -> CacheManager:
    return get_cache_manager(key, override=True)


def triton_key() -> str:
    return cache.compiler_hash()


def get_cache_invalidating_env_vars() -> dict[str, str]:
    return {name: os.environ[name] for name in settings.WATCHED if name in os.environ}
