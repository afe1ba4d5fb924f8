"""A CPU under QEMU's user mode, which only Linux has.

One long-lived process serves every call, since starting it costs more than most do. Guest memory is a file that both
processes map.
"""

from __future__ import annotations

import atexit
import mmap
import os
import resource
import shutil
import signal
import subprocess
import threading
from collections.abc import Sequence

from kathpy import toolchain
from kathpy.bir.interpret import Fault
from kathpy.emulators.cpu.machine import Machine
from kathpy.emulators.cpu.server import REQUEST, server
from kathpy.errors import ToolchainError
from kathpy.target import LINUX, Target, port_of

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
