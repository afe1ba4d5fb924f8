"""Memory that this process can run, on each system. No page of it is ever writable and executable at once."""

from __future__ import annotations

import ctypes
import os
import sys
import weakref
from ctypes import c_int, c_int64, c_size_t, c_uint32, c_void_p

from kathpy.errors import ToolchainError

_READ, _WRITE, _EXECUTE = 1, 2, 4
_MAP_SHARED, _MAP_PRIVATE, _MAP_JIT, _MFD_CLOEXEC = 1, 2, 0x800, 1
_MAP_ANONYMOUS = 0x20 if sys.platform == "linux" else 0x1000
_MEM_COMMIT_RESERVE, _MEM_RELEASE = 0x3000, 0x8000
_PAGE_READWRITE, _PAGE_EXECUTE_READ = 0x04, 0x20

if sys.platform == "win32":
    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel32.VirtualAlloc.restype = c_void_p

    def _map(code: bytes) -> int:
        size = c_size_t(len(code))
        address: int = _kernel32.VirtualAlloc(None, size, _MEM_COMMIT_RESERVE, _PAGE_READWRITE)
        if not address:
            raise ctypes.WinError(ctypes.get_last_error())
        ctypes.memmove(address, code, len(code))
        if not _kernel32.VirtualProtect(c_void_p(address), size, _PAGE_EXECUTE_READ, ctypes.byref(c_uint32())):
            error = ctypes.WinError(ctypes.get_last_error())
            _unmap(address, len(code))
            raise error
        _kernel32.FlushInstructionCache(c_void_p(-1), c_void_p(address), size)  # -1 is this process
        return address

    def _unmap(address: int, size: int) -> None:
        _kernel32.VirtualFree(c_void_p(address), c_size_t(0), _MEM_RELEASE)

else:
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.argtypes, _libc.mmap.restype = (c_void_p, c_size_t, c_int, c_int, c_int, c_int64), c_int64
    _MACHINE = os.uname().machine

    def _error() -> OSError:
        return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def _mmap(size: int, rights: int, flags: int, descriptor: int = -1) -> int:
        address: int = _libc.mmap(None, size, rights, flags, descriptor, 0)
        if address == -1:
            raise _error()
        return address

    def _unmap(address: int, size: int) -> None:
        _libc.munmap(c_void_p(address), c_size_t(size))

    def _map_then_protect(code: bytes) -> int:
        address = _mmap(len(code), _READ | _WRITE, _MAP_PRIVATE | _MAP_ANONYMOUS)
        ctypes.memmove(address, code, len(code))
        if _libc.mprotect(c_void_p(address), c_size_t(len(code)), _READ | _EXECUTE):
            error = _error()
            _unmap(address, len(code))
            raise error
        return address

    def anonymous_file(contents: bytes) -> int:
        """The descriptor of a Linux file that is only in memory. Conda's Python has no `os.memfd_create`."""
        descriptor: int = _libc.syscall(c_int64(319 if _MACHINE == "x86_64" else 279), b"kathpy", _MFD_CLOEXEC)
        if descriptor == -1:
            raise _error()
        with open(descriptor, "wb", closefd=False) as file:
            file.write(contents)
        return descriptor

    def _map_anonymous_file(code: bytes) -> int:
        """For a Linux policy that lets no page gain the right to run, such as systemd's MemoryDenyWriteExecute."""
        with open(anonymous_file(code), "rb") as file:
            return _mmap(len(code), _READ | _EXECUTE, _MAP_SHARED, file.fileno())

    def _map_jit(code: bytes) -> int:
        """On Apple silicon each thread sees such memory as either writable or executable, by a switch of its own."""
        address = _mmap(len(code), _READ | _WRITE | _EXECUTE, _MAP_PRIVATE | _MAP_ANONYMOUS | _MAP_JIT)
        try:
            _libc.pthread_jit_write_protect_np(0)
            ctypes.memmove(address, code, len(code))
        finally:
            _libc.pthread_jit_write_protect_np(1)
        return address

    def _flush_instructions(address: int, size: int) -> None:
        """Only x86 is sure to fetch instructions through the cache that holds what was just stored."""
        if _MACHINE == "arm64":
            _libc.sys_icache_invalidate(c_void_p(address), c_size_t(size))
        elif _MACHINE != "x86_64":
            try:
                clear_cache = ctypes.CDLL("libgcc_s.so.1")["__clear_cache"]
            except OSError:
                return  # Linux also does it, when it first lets a page run
            clear_cache(c_void_p(address), c_void_p(address + size))

    def _map(code: bytes) -> int:
        ways = [_map_then_protect]
        if sys.platform == "linux":
            ways.append(_map_anonymous_file)
        elif _MACHINE == "arm64":  # a hardened Python is entitled to one or the other
            ways.insert(0, _map_jit)
        try:
            address = ways[0](code)
        except OSError:
            address = ways[-1](code)
        _flush_instructions(address, len(code))
        return address


class Code:
    """A copy of `code` at `address`, which starts a page. It is unmapped with this object."""

    def __init__(self, code: bytes) -> None:
        try:
            self.address, self.size = _map(code), len(code)
        except OSError as error:
            raise ToolchainError(f"this process may not map memory for compiled code: {error.strerror}",
                                 hint="lift the limit, or set KATHPY_INTERPRET=1 to run kernels in Python") from None
        weakref.finalize(self, _unmap, self.address, self.size).atexit = False  # a daemon thread may be running it


def run_once(code: bytes, buffer: ctypes.Array[ctypes._SimpleCData[int]]) -> None:
    """Call `void code(void *buffer)`, by this system's C convention."""
    mapped = Code(code)
    ctypes.CFUNCTYPE(None, c_void_p)(mapped.address)(buffer)
