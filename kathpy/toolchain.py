"""Runs the system's assembler and linker, and writes files so that a failure leaves none half done.

`as` and `ld` are started directly: a compiler driver, or importing `subprocess` and `tempfile`,
would take longer than they do.
"""

from __future__ import annotations

import os
import stat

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
_QUOTED_LINES = 12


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


def run_tool(role: str, command: list[str]) -> None:
    """Run a program to its end; raise with what it said if it fails."""
    if not hasattr(os, "posix_spawn"):
        raise ToolchainError(f"kathpy cannot run the {role} on this system", hint="pass -S for the assembly text")
    reader, writer = os.pipe()
    with open(reader, "rb") as pipe:
        try:
            actions = [(os.POSIX_SPAWN_DUP2, writer, 1), (os.POSIX_SPAWN_DUP2, writer, 2)]
            child = os.posix_spawn(command[0], command, os.environb, file_actions=actions)
        except OSError as error:
            raise ToolchainError(f"cannot start the {role} {command[0]}: {error.strerror}") from None
        finally:
            os.close(writer)
        try:
            said = pipe.read()
        except BaseException:
            os.kill(child, 9)
            raise
        finally:
            status = _wait(child)
    if status:
        how = f"was killed by signal {-status}" if status < 0 else f"failed with status {status}"
        lines = said.decode(errors="replace").splitlines()[:_QUOTED_LINES]
        raise ToolchainError("\n    ".join([f"the {role} {command[0]} {how}", *lines]),
                             hint="kathpy needs GNU binutils 2.38 or later, and room in the temporary folder")


def _wait(child: int) -> int:
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except ChildProcessError:  # SIGCHLD is ignored; a failed tool still shows by leaving no output
        return 0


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


def _build(assembly: str, target: Target, linker_flags: list[str] | None) -> bytes:
    assembler = find_tool("as", target)
    linker = "" if linker_flags is None else find_tool("ld", target)
    with TemporaryFolder() as folder:
        source, unlinked, linked = (os.path.join(folder, name) for name in ("kernel.s", "kernel.o", "kernel.out"))
        try:
            with open(source, "wb") as file:
                file.write(assembly.encode("utf-8", "surrogateescape"))
            run_tool("assembler", [assembler, *_ASSEMBLER_FLAGS[target.arch], "-o", unlinked, source])
            if linker_flags is not None:
                run_tool("linker", [linker, *linker_flags, "-z", "noexecstack", "-o", linked, unlinked])
            with open(linked if linker else unlinked, "rb") as result:
                return result.read()
        except OSError as error:
            raise ToolchainError(f"cannot build in {os.path.dirname(folder)}: {error.strerror}",
                                 hint="check the assembler, or set TMPDIR to a folder with room") from None


def object_file(assembly: str, target: Target) -> bytes:
    """A relocatable ELF object."""
    return _build(assembly, target, None)


def shared_library(assembly: str, target: Target, *, unloadable: bool = False) -> bytes:
    """An ELF shared library. One that holds the thread pool must stay loaded, since its workers live on."""
    return _build(assembly, target, ["-shared", "-z", "now", *([] if unloadable else ["-z", "nodelete"])])


def executable(assembly: str, target: Target, entry: str = "_start") -> bytes:
    """A static ELF program without the C library."""
    return _build(assembly, target, ["-static", "-e", entry])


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
