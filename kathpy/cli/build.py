"""Carry out a request: make every output in memory, and only then write the files."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from kathpy import driver, toolchain
from kathpy.aot import header
from kathpy.aot.export import Export, check_symbols
from kathpy.bir.ir import Module
from kathpy.cli import kernels, saved_bir, stages
from kathpy.cli.flags import Request
from kathpy.cli.kernels import options_for
from kathpy.lazy import lazy
from kathpy.runtime import settings
from kathpy.target import WINDOWS

Progress = Callable[[int, int], None]

Object, Platform = lazy("aot.objects:Object"), lazy("aot.objects:Platform")
_code_object = lazy("backends.amdgpu:code_object")
_keep_stages = lazy("runtime.launching.profile:keep_stages")
_page = lazy("cli.page:page")
_run_script = lazy("cli.script:read_kernels")


class Result:
    """What a compilation made.

    `output` is the object, library or text. `prototypes` has each kernel's C declarations by its
    name, `summary` is what the command prints on standard error, and `sources` are the files read.
    """

    def __init__(self, request: Request, exports: Sequence[Export], output: bytes, sources: list[str]) -> None:
        may_mix_types = bool(request.is_export or request.dtypes or request.prefix or request.suffix)
        style = header.Style(request.arch, request.target.is_gpu, request.freestanding, may_mix_types)
        self.arch = request.arch
        self.output = output
        self.sources = sources
        self.header = header.header(exports, style)
        self.prototypes = {export.name: header.prototypes(export, style) for export in exports}
        self.summary = "".join(f"{line}\n" for export in exports for line in _summary(export, request, style))
        self.explanation = ""
        self.printed = b""  # what was sent to `-`

    @property
    def text(self) -> str:
        """`output`, if it is BIR or assembly."""
        return self.output.decode("utf-8", "replace")

    def __repr__(self) -> str:
        return f"<kathpy: {', '.join(self.prototypes)} for {self.arch}, {len(self.output)} bytes>"


def _summary(export: Export, request: Request, style: header.Style) -> list[str]:
    entry, remarks = header.main_entry(export), header.remarks(export)
    if "nthreads" not in entry.counts:
        remarks = []
    elif request.shows_one_size and export.open_sizes:
        remarks[1:] = [export.describe_choice()]
    return [header.prototype(export, entry, style), *(f"    {remark}" for remark in remarks + export.notes)]


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def _device_code(request: Request, exports: Sequence[Export]) -> bytes:
    """Kernels for a GPU's own loader, which take their parameters and nothing else."""
    target, options = request.target, options_for(request)
    functions = [driver.lower(export.typical.function, target, export.typical.options) for export in exports]
    if request.kind == "code-object":
        return bytes(_code_object(functions, target, options))
    remarks = "".join(f"// {export.describe_choice()}\n" for export in exports if export.open_sizes)
    return _encode(remarks + driver.assemble(Module(functions), target, options))


def _output(request: Request, exports: Sequence[Export], progress: Progress | None) -> bytes:
    if request.kind == "ir":
        return _encode(stages.show_stages(request, exports))
    if request.shows_one_size:
        return _device_code(request, exports)
    check_symbols(exports, request.target.is_gpu)
    platform = Platform(request.levels, request.host)
    for tool in {"object": ["as"], "archive": ["as", "ar"], "library": ["as", "ld"]}.get(request.kind, ()):
        toolchain.find_tool(tool, platform.widest)  # before the long part
    is_dll = request.kind == "library" and request.host.system == WINDOWS
    visibility = "hidden" if request.is_hidden else "exported" if is_dll else ""
    made = Object(exports, platform, options_for(request), visibility, progress)
    if request.kind == "text":
        return _encode(made.text())
    if request.kind == "archive":
        return toolchain.static_library(made.members(), platform.widest)
    if request.kind == "library":
        return toolchain.shared_library(made.text(), platform.widest, name=os.path.basename(request.output))
    return toolchain.object_file(made.text(), platform.widest)


def _dependencies(output: str, sources: Sequence[str]) -> bytes:
    """A rule for make. Each helper also gets an empty rule, so that deleting one does not stop the build."""
    def quote(path: str) -> str:
        drive, rest = os.path.splitdrive(path.replace(os.sep, "/"))
        return drive + "".join({"$": "$$", "\n": " "}.get(c, f"\\{c}" if c in " \t#:" else c) for c in rest)

    lines = [f"{quote(output)}: {' '.join(map(quote, sources))}", *(f"{quote(path)}:" for path in sources[1:])]
    return "".join(f"{line}\n" for line in lines).encode("utf-8", "surrogateescape")


def build(request: Request, progress: Progress | None = None) -> Result:
    with nullcontext() if request.is_export else driver.compiling():  # a script's garbage must be collected
        read = _run_script if request.is_export else saved_bir.read_kernels if request.is_bir else kernels.read_kernels
        exports, sources = read(request)
    with driver.compiling():
        result = Result(request, exports, _output(request, exports, progress) if request.output else b"", sources)
        files = [(request.output, result.output), (request.header, _encode(result.header))]
        if request.dependencies:
            files.append((request.dependencies, _dependencies(request.output, sources)))
        if request.explain:
            result.explanation = stages.explain(request, exports)
        if request.html:
            files.append((request.html, _encode(_page(request, exports, sources))))
        for export in exports if settings.current().debug else ():
            result.summary += _keep_stages(export.typical.function, request.target, export.typical.options)
    toolchain.write_files({path: contents for path, contents in files if path not in ("", "-")})
    result.printed = b"".join(contents for path, contents in files if path == "-")
    return result
