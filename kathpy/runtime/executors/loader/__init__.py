"""Puts compiled code into this process, and takes it out when the object that stands for it is dropped.

Nothing is written to a file and no tool runs, but on RISC-V, whose code the system's assembler makes.
"""

from __future__ import annotations

import ctypes
import functools
import marshal
import os
import sys
import weakref
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, cast

from kathpy import driver
from kathpy.bir.ir import Module
from kathpy.errors import ToolchainError
from kathpy.lazy import lazy
from kathpy.options import Options
from kathpy.runtime.executors.loader.debuggers import announce
from kathpy.target import Target, memory

if TYPE_CHECKING:  # a launch from the cache imports no back end
    from kathpy.backends.machine.image import Image

_shared_library = lazy("toolchain:shared_library")


def address_in(libraries: Iterable[ctypes.CDLL], name: str) -> int:
    """0 if none of them has the symbol."""
    for library in libraries:
        try:
            return ctypes.cast(library[name], ctypes.c_void_p).value or 0
        except AttributeError:
            continue
    return 0


@functools.cache
def _system_symbol(name: str) -> int:
    if sys.platform == "win32":
        libraries = [ctypes.CDLL("kernel32"), ctypes.CDLL("ucrtbase"), ctypes.pythonapi]
        name = "PyOS_snprintf" if name == "snprintf" else name  # the C run time has it only in a header
    else:
        libraries = [ctypes.CDLL(None)]
    address = address_in(libraries, name)
    if not address:
        raise ToolchainError(f"compiled code needs the C function `{name}`, which this process lacks")
    return address


class Loaded:
    """An image in memory. `symbols` has addresses for the names that are not to be looked up in the system."""

    def __init__(self, image: Image, symbols: Mapping[str, int] | None = None) -> None:
        self._addresses = dict(symbols or {})
        self._variables = [self._allocate(*variable) for variable in image.variables]
        code = bytearray(image.code)
        for name, offset in image.slots.items():
            address = self._addresses[name] if name in self._addresses else _system_symbol(name)
            code[offset:offset + 8] = address.to_bytes(8, "little")
        self._code = memory.Code(bytes(code))
        self.start, self.size = self._code.address, len(code)
        self._addresses.update((name, self.start + offset) for name, offset in image.symbols.items())
        announce(image, self._code, self)

    def _allocate(self, name: str, size: int, data: bytes, alignment: int) -> object:
        buffer = ctypes.create_string_buffer(size + alignment)
        address = self._addresses[name] = -(-ctypes.addressof(buffer) // alignment) * alignment
        ctypes.memmove(address, data, len(data))
        return buffer

    def address(self, name: str) -> int:
        return self._addresses[name]


class SharedObject:
    """A shared library, from memory. The dynamic linker finds its symbols, and tells debuggers."""

    start = size = 0

    def __init__(self, contents: bytes) -> None:
        descriptor = memory.anonymous_file(contents)  # open for as long as it is loaded, so that its path is its own
        try:
            self._library = ctypes.CDLL(f"/proc/{os.getpid()}/fd/{descriptor}")
        except OSError as error:
            os.close(descriptor)
            raise ToolchainError(f"cannot load a compiled kernel: {error}") from None
        weakref.finalize(self, self._close, self._library._handle, descriptor).atexit = False

    @staticmethod
    def _close(handle: int, descriptor: int) -> None:
        ctypes.CDLL(None).dlclose(ctypes.c_void_p(handle))
        os.close(descriptor)

    def address(self, name: str) -> int:
        return address_in([self._library], name)


def build(module: Module, target: Target, options: Options) -> dict[str, bytes]:
    """The files of a cache entry."""
    if driver.can_encode(target):
        image = driver.encode(module, target, options)
        return {"kernel.image": marshal.dumps(image._asdict(), 2)}  # later versions depend on reference counts
    return {"kernel.so": _shared_library(driver.assemble(module, target, options), target)}


def load(files: Mapping[str, bytes], symbols: Mapping[str, int] | None = None) -> Loaded | SharedObject:
    if "kernel.so" in files:
        return SharedObject(files["kernel.so"])
    return Loaded(cast("Image", SimpleNamespace(**marshal.loads(files["kernel.image"]))), symbols)
