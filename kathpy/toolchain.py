"""Runs the system's assembler and linker, and writes files so that a failure leaves none half done.

`as` and `ld` are started directly: a compiler driver, or importing `subprocess` and `tempfile`,
would take longer than they do.
"""

from __future__ import annotations

import os
import stat
from _functools import partial

from kathpy.errors import KathpyError, ToolchainError
from kathpy.target import Target, find_target, host_archs

# For each family: the prefix of its cross tools, and the Debian package that has them.
_CROSS_TOOLS = {
    "x86": ("x86_64-linux-gnu-", "binutils-x86-64-linux-gnu"),
    "riscv": ("riscv64-linux-gnu-", "binutils-riscv64-linux-gnu"),
}
_ASSEMBLER_FLAGS = {"x86-64": ["--64"], "x86-64-v3": ["--64"], "x86-64-v4": ["--64"],
                    "rv64gc": ["-march=rv64gc", "-mabi=lp64d"], "rv64gcv": ["-march=rv64gcv", "-mabi=lp64d"]}
_ROLES = {"as": "assembler", "ld": "linker"}
_QUOTED_LINES, _QUOTED_BYTES = 12, 4096
_open_inputs: set[int] = set()  # descriptors, one for each tool that is waiting


def which(program: str) -> str | None:
    for folder in os.environ.get("PATH", os.defpath).split(os.pathsep):
        path = os.path.join(folder or ".", program)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    return None


def _is_native(target: Target) -> bool:
    return any(find_target(arch).family == target.family for arch in host_archs())


def install_hint(target: Target) -> str:
    """How to get the assembler and linker for a CPU target."""
    return f"sudo apt-get install {'binutils' if _is_native(target) else _CROSS_TOOLS[target.family][1]}"


def find_tool(tool: str, target: Target) -> str:
    """The path of `as` or `ld` for a CPU target."""
    cross = _CROSS_TOOLS[target.family][0] + tool
    names = [tool, cross] if _is_native(target) else [cross]
    path = next(filter(None, map(which, names)), None)
    if path is None:
        raise ToolchainError(f"the {_ROLES[tool]} for {target.arch}, `{names[0]}`, is not on PATH",
                             hint=f"install it (`{install_hint(target)}`), or pass -S for the assembly text")
    return path


class _Tool:
    """One run of a program. Call `stop` in the end, whatever has happened.

    What it says goes to a log: a pipe could fill up while we are still writing to the program.
    """

    def __init__(self, role: str, folder: str) -> None:
        self.role, self.folder = role, folder
        self.input = self.log = -1
        self.unawaited: list[int] = []  # its process id

    def start(self, *command: str) -> None:
        """It then waits for its standard input."""
        if not hasattr(os, "posix_spawn"):
            raise ToolchainError(f"kathpy cannot run the {self.role} on this system",
                                 hint="pass -S for the assembly text")
        self.name = f"the {self.role} {command[0]}"
        try:
            self._spawn(command)
        except OSError as error:
            raise ToolchainError(f"cannot start {self.name}: {error.strerror}") from None

    def _spawn(self, command: tuple[str, ...]) -> None:
        its_input, self.input = os.pipe()
        try:
            _open_inputs.add(self.input)
            self.log = _open_log(self.folder)
            streams = [(os.POSIX_SPAWN_DUP2, ours, its) for its, ours in enumerate((its_input, self.log, self.log))]
            spawn = partial(os.posix_spawn, command[0], command, file_actions=streams)
            self.unawaited.extend(map(spawn, [os.environb]))  # as one step, or a Ctrl-C meanwhile would lose the id
        finally:
            os.close(its_input)

    def finish(self, text: bytes = b"") -> None:
        """Give it its input and wait for it; raise with what it said if it fails."""
        unsent = memoryview(text)
        try:
            while unsent:
                unsent = unsent[os.write(self.input, unsent):]
        except BrokenPipeError:
            pass  # it has ended early, and its status says why
        self._close_input()
        if status := self._wait():
            how = f"was killed by signal {-status}" if status < 0 else f"failed with status {status}"
            lines = os.pread(self.log, _QUOTED_BYTES, 0).decode(errors="replace").splitlines()[:_QUOTED_LINES]
            raise ToolchainError("\n    ".join([f"{self.name} {how}", *lines]),
                                 hint="kathpy needs GNU binutils 2.38 or later, and room in the temporary folder")

    def stop(self) -> None:
        if self.unawaited:
            try:
                os.kill(self.unawaited[0], 9)
            except ProcessLookupError:  # it has gone already
                pass
            self._wait()
        self._close_input()
        if self.log >= 0:
            os.close(self.log)

    def _close_input(self) -> None:
        if self.input >= 0:
            descriptor, self.input = self.input, -1
            _open_inputs.discard(descriptor)
            os.close(descriptor)

    def _wait(self) -> int:
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(self.unawaited[0], 0)[1])
        except ChildProcessError:  # SIGCHLD is ignored; a failed tool still shows by leaving no output
            status = 0
        self.unawaited.clear()
        return status


def _open_log(folder: str) -> int:
    """In memory if that can be, so that a tool can still say that the disk is full."""
    try:
        return os.memfd_create("kathpy-log")
    except (AttributeError, OSError):
        return os.open(os.path.join(folder, "log"), os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)


def _close_inputs_after_fork() -> None:
    """A tool would wait for as long as any process held its input open."""
    while _open_inputs:
        os.close(_open_inputs.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inputs_after_fork)


class TemporaryFolder:
    """A private folder that is removed, with the files in it, at the end of a `with`."""

    def __enter__(self) -> str:
        for parent in filter(None, (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm", ".")):
            self.path = os.path.abspath(os.path.join(parent, f"kathpy-{os.urandom(8).hex()}"))
            try:
                os.mkdir(self.path, 0o700)
                return self.path
            except OSError:
                continue
        raise ToolchainError("cannot make a temporary folder", hint="set TMPDIR to a folder that you can write")

    def __exit__(self, *exception: object) -> None:
        for name in os.listdir(self.path):
            os.unlink(os.path.join(self.path, name))
        os.rmdir(self.path)


class Build:
    """A context that turns one assembly text into one file.

    The assembler takes longer to start than to work, so it starts on entry. Enter first, and compile meanwhile.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self._folder = TemporaryFolder()

    def __enter__(self) -> Build:
        program, folder = find_tool("as", self.target), self._folder.__enter__()
        self._object, self._linked = os.path.join(folder, "kernel.o"), os.path.join(folder, "kernel.out")
        self._assembler, self._linker = _Tool("assembler", folder), _Tool("linker", folder)
        try:
            self._assembler.start(program, *_ASSEMBLER_FLAGS[self.target.arch], "-o", self._object)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._assembler.stop()
        self._linker.stop()
        self._folder.__exit__()

    def shared_library(self, assembly: str, *, unloadable: bool = False) -> bytes:
        """One that holds the thread pool must stay loaded, since its workers live on."""
        return self.finish(assembly, ["-shared", "-z", "now", *([] if unloadable else ["-z", "nodelete"])])

    def finish(self, assembly: str, linker_flags: list[str] | None = None) -> bytes:
        """The object file, or with flags what the linker makes of it."""
        try:
            self._assembler.finish(assembly.encode("utf-8", "surrogateescape"))
            if linker_flags is not None:
                self._linker.start(find_tool("ld", self.target), *linker_flags, "-z", "noexecstack",
                                   "-o", self._linked, self._object)
                self._linker.finish()
            with open(self._object if linker_flags is None else self._linked, "rb") as result:
                return result.read()
        except OSError as error:
            raise ToolchainError(f"cannot build in {os.path.dirname(self._folder.path)}: {error.strerror}",
                                 hint="check the assembler, or set TMPDIR to a folder with room") from None


def object_file(assembly: str, target: Target) -> bytes:
    """A relocatable ELF object."""
    with Build(target) as build:
        return build.finish(assembly)


def shared_library(assembly: str, target: Target, *, unloadable: bool = False) -> bytes:
    with Build(target) as build:
        return build.shared_library(assembly, unloadable=unloadable)


def executable(assembly: str, target: Target, entry: str = "_start") -> bytes:
    """A static ELF program without the C library."""
    with Build(target) as build:
        return build.finish(assembly, ["-static", "-e", entry])


def write_files(files: dict[str, bytes]) -> None:
    """Replace each path by its contents. No path changes until all have been written beside their places."""
    staged: list[tuple[str, str]] = []
    path = ""
    try:
        for path, contents in files.items():
            if _is_stream(path):
                with open(path, "wb") as stream:
                    stream.write(contents)
                continue
            final = os.path.realpath(path)
            temporary = os.path.join(os.path.dirname(final), f".kathpy-{os.urandom(8).hex()}.tmp")
            with open(temporary, "xb") as file:
                staged.append((temporary, final))
                file.write(contents)
        while staged:
            os.replace(*staged[-1])
            staged.pop()
    except OSError as error:
        raise KathpyError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for temporary, _ in staged:
            os.unlink(temporary)


def _is_stream(path: str) -> bool:
    """True of `/dev/null` and the like, which must be written to and never replaced."""
    try:
        return not stat.S_ISREG(os.stat(path).st_mode)
    except FileNotFoundError:
        return False
