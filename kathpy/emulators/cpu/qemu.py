"""A CPU under QEMU's user mode, which only Linux has.

One long-lived process serves every call, since starting it costs more than most do. Guest memory is a file that both
processes map.
"""

import atexit
import mmap
import os
import resource
import shutil
import signal
import struct
import subprocess
import threading
from collections.abc import Sequence

from kathpy import driver, toolchain
from kathpy.backends.rt.routine import Routine, define
from kathpy.bir.interpret import Fault
from kathpy.bir.ir import Module, Value
from kathpy.bir.types import I64, PTR
from kathpy.emulators.cpu.machine import Machine
from kathpy.emulators.cpu.program import PAGE, link
from kathpy.errors import ToolchainError
from kathpy.options import Options
from kathpy.target import FAMILIES, LINUX, Target, port_of

_SET_PARENT_DEATH_SIGNAL, _READ_WRITE_EXECUTE, _SHARED_FIXED = 1, 7, 0x11


class Qemu(Machine):
    def __init__(self, target: Target, vector_bits: int) -> None:
        target = target.on(LINUX)
        port = port_of(target)
        name, self._calls = f"qemu-{port.machine}", port.family.linux_calls
        program = shutil.which(name) or shutil.which(name + "-static")
        if program is None:
            raise ToolchainError(f"running {target.arch} here needs `{name}`",
                                 hint=f"install it: {toolchain.linux_installer()} qemu-user")
        super().__init__()
        self.file = open(os.memfd_create("kathpy-guest"), "r+b", buffering=0)
        self.grow(len(self.ram))
        self._server = open(os.memfd_create("kathpy-server"), "wb", buffering=0)
        self._server.write(server(target))
        self._command = [program, "-cpu", port.family.qemu_cpus[target.arch].format(vector_bits),
                         f"/proc/self/fd/{self._server.fileno()}"]
        self._process: subprocess.Popen[bytes] | None = None
        self._starter: threading.Thread | None = None
        self._mapped: list[tuple[int, int, int]] = []
        for close in self.file.close, self._server.close, self.stop:
            atexit.register(close)

    def grow(self, size: int) -> None:
        self.file.truncate(size)
        self.ram = mmap.mmap(self.file.fileno(), size)

    def call(self, symbol: str, arguments: Sequence[int]) -> int:
        # QEMU is killed when the thread that started it ends, which must not be in the middle of this call.
        is_safe = self._starter in (threading.main_thread(), threading.current_thread())
        if self._process is None or self._process.poll() is not None or not is_safe:
            self._start()
        # Mapping the code afresh also makes QEMU forget what it has translated.
        unmap, map, file = self._calls["munmap"], self._calls["mmap"], self.file.fileno()
        requests = [_request(unmap, (address, size)) for address, _, size in self._mapped]
        requests += [_request(map, (address, size, _READ_WRITE_EXECUTE, _SHARED_FIXED, file, offset))
                     for address, offset, size in self.mappings]
        self._mapped = list(self.mappings)
        return self._ask([*requests, _request(self.symbols[symbol], arguments)])

    def _start(self) -> None:
        self.stop()
        self._starter = threading.current_thread()
        pipe, files = subprocess.PIPE, (self.file.fileno(), self._server.fileno())
        self._process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=files)
        resource.prlimit(self._process.pid, resource.RLIMIT_CORE, (0, 0))
        try:
            self._ask([_request(self._calls["prctl"], (_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL))])
        except Fault as fault:
            raise ToolchainError(f"QEMU did not start: {fault}", hint="kathpy needs QEMU 7.2 or later") from None

    def _ask(self, requests: list[bytes]) -> int:
        """The answer to the last request."""
        process = self._process
        assert process is not None and process.stdin and process.stdout and process.stderr
        try:
            os.write(process.stdin.fileno(), b"".join(requests))
            answers = process.stdout.read(8 * len(requests))
        except BrokenPipeError:
            answers = b""
        except BaseException:
            self.stop()
            raise
        if len(answers) == 8 * len(requests):
            return int.from_bytes(answers[-8:], "little", signed=True)
        said, status = process.stderr.read().decode(errors="replace").strip(), process.wait()
        raise Fault(f"the code died with {signal.Signals(-status).name}" if status < 0 else said)

    def stop(self) -> None:
        if self._process is not None:
            with self._process:
                self._process.kill()
        self._process, self._mapped = None, []


def _request(function: int, arguments: Sequence[int]) -> bytes:
    registers = [argument & (1 << 64) - 1 for argument in arguments] + [0] * (6 - len(arguments))
    return REQUEST.pack(function, *registers)


# The small Linux program that runs under QEMU and makes the calls that the host asks for.
#
# A request on standard input is a function and six arguments. A "function" in the first page is the number of a system
# call. The answer on standard output is the result register. Being position-independent, the server stays clear of the
# addresses of the programs that it calls.

REQUEST = struct.Struct("<7Q")

_ELF_HEADER, _SEGMENT = struct.Struct("<4s3B9x2HI3QI3H6x"), struct.Struct("<2I6Q")
_POSITION_INDEPENDENT, _LOADABLE, _READ_EXECUTE = 3, 1, 5


def _serve(b: Routine) -> None:
    def system_call(number: Value, *arguments: Value) -> Value:
        return b.emit_many("intrinsic", [I64], (number, *arguments, *[b.i64(0)] * 6)[:7], "system_call")[0]

    def transfer(name: str, stream: int, size: int) -> Value:
        return b.eq(system_call(b.i64(numbers[name]), b.i64(stream), buffer, b.i64(size)), size)

    def answer() -> None:
        function, *arguments = (b.load(I64, b.ptradd(buffer, offset)) for offset in range(0, REQUEST.size, 8))
        b.store(buffer, b.either(b.ult(function, PAGE), lambda: system_call(function, *arguments),
                                 lambda: b.call(b.cast("bitcast", function, PTR), *arguments, returns=I64)))
        transfer("write", 1, 8)

    numbers, buffer = FAMILIES[b.target.family].linux_calls, b.stack(REQUEST.size)
    b.repeat((), lambda: transfer("read", 0, REQUEST.size), answer)
    system_call(b.i64(numbers["exit"]))


def server(target: Target) -> bytes:
    """An ELF file of one segment."""
    module = driver.expand_host_code(Module([define(target, "serve", [], _serve)]), target, Options())
    program, _ = link(module, target, Options())
    entry, size = PAGE + program.symbols["serve"] - program.start, PAGE + len(program.data)
    header = _ELF_HEADER.pack(b"\x7fELF", 2, 1, 1, _POSITION_INDEPENDENT, FAMILIES[target.family].elf_machine, 1, entry,
                              _ELF_HEADER.size, 0, 0, _ELF_HEADER.size, _SEGMENT.size, 1)
    segment = _SEGMENT.pack(_LOADABLE, _READ_EXECUTE, 0, 0, 0, size, size, PAGE)
    return (header + segment).ljust(PAGE, b"\0") + program.data
