"""Turns assembly text into objects and libraries, with the tools of the target's instruction set and system.

Each job (assemble, link, archive) has a list of commands that can do it, and runs the first that is installed:
the target's own GNU tool, then LLVM's, which serve every target. No result depends on the time or on a path.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from kathpy.errors import KathpyError, ToolchainError
from kathpy.target import FAMILIES, HOST_SYSTEM, MACOS, WINDOWS, Target, find_target, host_archs, port_of

Command = list[str]

_LLVM_SUFFIXES = ("", *(f"-{version}" for version in range(30, 13, -1)))  # Debian puts the version in the name
_QUOTED_LINES = 12
_INSTALLERS = {"apt-get": "sudo apt-get install", "dnf": "sudo dnf install", "pacman": "sudo pacman -S",
               "zypper": "sudo zypper install", "apk": "apk add"}


def triple(target: Target) -> str:
    return port_of(target).triple


def is_native(target: Target) -> bool:
    """Whether the target has this machine's instruction set and system."""
    return target.system == HOST_SYSTEM and any(find_target(arch).family == target.family for arch in host_archs())


def linux_installer() -> str:
    """The command that installs a package on this Linux."""
    return next((command for program, command in _INSTALLERS.items() if shutil.which(program)), _INSTALLERS["apt-get"])


def install_hint(target: Target) -> str:
    """The command that gives this machine an assembler, a linker and an archiver for a CPU target."""
    if HOST_SYSTEM == WINDOWS:
        return f"winget install {'BrechtSanders.WinLibs.POSIX.UCRT' if target.system == WINDOWS else 'LLVM.LLVM'}"
    if HOST_SYSTEM == MACOS:
        return "xcode-select --install" if target.system == MACOS else "brew install llvm lld"
    installer = linux_installer()
    if is_native(target):
        return f"{installer} binutils"
    if target.system == MACOS or "apt-get" not in installer:
        return f"{installer} llvm lld"
    if target.system == WINDOWS:
        return f"{installer} gcc-mingw-w64-x86-64"
    return f"{installer} binutils-{triple(target).replace('_', '-')}"


def _gnu(tool: str, target: Target, *flags: str) -> list[Command]:
    """On a Mac, the tools of these names are Apple's."""
    names = [tool] if is_native(target) else []
    if target.system != MACOS:
        names.append(f"{triple(target)}-{tool}")
    return [[name, *flags] for name in names]


def _llvm(tool: str, *flags: str) -> list[Command]:
    return [[tool + suffix, *flags] for suffix in _LLVM_SUFFIXES]


def _assemblers(target: Target) -> list[Command]:
    """Each reads standard input."""
    flags, format = FAMILIES[target.family].tool_flags(target), target.system.object_format
    no_time_stamp = ["--incremental-linker-compatible=false"] if format == "coff" else []
    return [*(_gnu("as", target, *flags.get("as", ())) if format != "macho" else []),
            *_llvm("clang", f"--target={triple(target)}", *flags.get("clang", ()), "-c", "-x", "assembler", "-"),
            *_llvm("llvm-mc", f"-triple={triple(target)}", *flags.get("llvm-mc", ()), *no_time_stamp, "-filetype=obj")]


def _elf_linkers(target: Target, *flags: str) -> list[Command]:
    flags = (*flags, "-z", "noexecstack")
    return [*_gnu("ld", target, *flags), *_llvm("ld.lld", *flags)]


def _library_linkers(target: Target, name: str = "") -> list[Command]:
    if target.system.object_format == "coff":  # through a compiler, which knows where the system's import libraries are
        compilers = _gnu("gcc", target, "-shared", "-s", "-Wl,--no-insert-timestamp,--disable-auto-image-base")
        if HOST_SYSTEM == WINDOWS:
            compilers += _llvm("clang", "--target=x86_64-pc-windows-msvc", "-shared", "-fuse-ld=lld", "-Wl,/Brepro")
        return compilers
    if target.system.object_format == "macho":
        flags = ("-arch", port_of(target).machine, "-install_name", f"@rpath/{name}")
        apple = [["clang", "-dynamiclib", "-mmacosx-version-min=11", *flags]] if HOST_SYSTEM == MACOS else []
        return [*apple, *_llvm("ld64.lld", "-dylib", *flags, "-platform_version", "macos", "11.0", "11.0",
                               "-undefined", "dynamic_lookup")]
    return _elf_linkers(target, "-shared", "-z", "now")


def _archivers(target: Target) -> list[Command]:
    if target.system.object_format == "macho":
        apple = [["ar", "rcs"]] if HOST_SYSTEM == MACOS else []
        return [*apple, *_llvm("llvm-ar", "--format=darwin", "rcsD")]
    return [*_gnu("ar", target, "rcsD"), *_llvm("llvm-ar", "--format=gnu", "rcsD")]


def _is_apples_placeholder(path: str) -> bool:
    """Every Mac has /usr/bin/clang, which only offers to install the tools until they are there."""
    return HOST_SYSTEM == MACOS and path.startswith("/usr/bin/") and (
        subprocess.run(["/usr/bin/xcode-select", "--print-path"], capture_output=True, check=False).returncode != 0)


def _first_installed(role: str, commands: Sequence[Command], target: Target) -> Command:
    for name, *flags in commands:
        if (path := shutil.which(name)) and not _is_apples_placeholder(path):
            return [path, *flags]
    raise ToolchainError(f"no {role} for {triple(target)}, such as `{commands[0][0]}`, is on PATH",
                         hint=f"install one (`{install_hint(target)}`), or pass -S for the assembly text")


def find_tool(tool: str, target: Target) -> str:
    """The path of the program that does the job of `as`, `ld` or `ar` for a CPU target."""
    role, commands = {"as": ("assembler", _assemblers), "ld": ("linker", _library_linkers),
                      "ar": ("archiver", _archivers)}[tool]
    return _first_installed(role, commands(target), target)[0]


def _run(role: str, commands: Sequence[Command], target: Target, *arguments: str, text: str = "") -> None:
    command = _first_installed(role, commands, target)
    try:
        done = subprocess.run([*command, *arguments], input=text.encode("utf-8", "surrogateescape"), check=False,
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                              env={**os.environ, "ZERO_AR_DATE": "1"})  # Apple's way to leave out time stamps
    except OSError as error:
        raise ToolchainError(f"cannot start the {role} {command[0]}: {error.strerror}") from None
    if status := done.returncode:
        how = f"was killed by signal {-status}" if status < 0 else f"failed with status {status}"
        said = done.stdout.decode(errors="replace").splitlines()[:_QUOTED_LINES]
        raise ToolchainError("\n    ".join([f"the {role} {command[0]} {how}", *said]),
                             hint="kathpy needs at least binutils 2.38 or LLVM 14, and room in the temporary folder")


@contextmanager
def _work_folder() -> Iterator[str]:
    try:
        with tempfile.TemporaryDirectory(prefix="kathpy-") as folder:
            yield folder
    except OSError as error:
        raise ToolchainError(f"cannot build in the temporary folder: {error.strerror}",
                             hint="check the assembler, or set TMPDIR to a folder with room") from None


def _contents(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _assemble(assembly: str, target: Target, folder: str, name: str = "kernel.o") -> str:
    path = os.path.join(folder, name)
    _run("assembler", _assemblers(target), target, "-o", path, text=assembly)
    return path


def _link(assembly: str, target: Target, linkers: Sequence[Command], name: str) -> bytes:
    with _work_folder() as folder:
        path = os.path.join(folder, name)
        _run("linker", linkers, target, "-o", path, _assemble(assembly, target, folder))
        return _contents(path)


def object_file(assembly: str, target: Target) -> bytes:
    """A relocatable object: ELF, COFF or Mach-O."""
    with _work_folder() as folder:
        return _contents(_assemble(assembly, target, folder))


def static_library(members: Mapping[str, str], target: Target) -> bytes:
    """An archive with an index, and an object for each assembly text. The keys name them, as "pool.o" does."""
    with _work_folder() as folder:
        path = os.path.join(folder, "library.a")
        objects = [_assemble(assembly, target, folder, name) for name, assembly in members.items()]
        _run("archiver", _archivers(target), target, path, *objects)
        return _contents(path)


def shared_library(assembly: str, target: Target, *, name: str = "kernel.so") -> bytes:
    """A `.so`, DLL or dylib. The last two record `name`, which should be their file's."""
    return _link(assembly, target, _library_linkers(target, name), name)


def executable(assembly: str, target: Target, entry: str = "_start") -> bytes:
    """A static ELF program without the C library."""
    return _link(assembly, target, _elf_linkers(target, "-static", "-e", entry), "kernel.elf")


def write_files(files: Mapping[str, bytes]) -> None:
    """Replace each path by its contents. No path changes until all have been written beside their places."""
    staged: list[tuple[str, str]] = []
    path = ""
    try:
        for path, contents in files.items():
            if path == os.devnull or (os.path.exists(path) and not os.path.isfile(path)):  # a device or a pipe
                with open(path, "wb") as stream:
                    stream.write(contents)
                continue
            final = os.path.realpath(path)
            temporary = os.path.join(os.path.dirname(final), f".kathpy-{os.urandom(8).hex()}.tmp")
            with open(temporary, "xb") as file:  # `tempfile` would ignore the umask
                staged.append((temporary, final))
                file.write(contents)
        while staged:
            temporary, path = staged[-1]
            os.replace(temporary, path)
            staged.pop()
    except OSError as error:
        raise KathpyError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for temporary, _ in staged:
            os.unlink(temporary)
