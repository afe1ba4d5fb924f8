"""From the script of `kathpy export` to the kernels that it launches."""

import os
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial

import kathpy
from kathpy.aot.export import Export, Naming
from kathpy.aot.script.exports import exports_of
from kathpy.aot.script.recording import Recorder
from kathpy.cli.flags import Request
from kathpy.cli.kernels import with_flags
from kathpy.compat.install import install
from kathpy.errors import KathpyError, UsageError
from kathpy.runtime.launching.launch import add_launch_hook


def read_kernels(request: Request) -> tuple[list[Export], list[str]]:
    """The kernels, and the user's files that the script imported."""
    _check_paths(request)
    recorder = Recorder(request.levels[0], partial(with_flags, request), request.kernels, request.skips_hooks)
    before = set(sys.modules)
    with ExitStack() as stack:
        stack.callback(add_launch_hook(recorder, is_passive=True))
        stack.enter_context(_as_main(request))
        if "-" in (request.output, request.header):
            stack.enter_context(redirect_stdout(sys.stderr))
        _run(request.path)
    _check_launches(request, recorder)
    exports = exports_of(list(recorder.recordings.values()), Naming(request.prefix, request.suffix))
    helpers = [file for file in _own_files(set(sys.modules) - before) if not os.path.samefile(file, request.path)]
    return exports, [request.path, *helpers]


def _check_paths(request: Request) -> None:
    """Before the script runs, since that may take long."""
    if not os.path.isfile(request.path):
        raise KathpyError(f"cannot read {request.path}: No such file")
    for path in (request.output, request.header, request.html, request.dependencies):
        if not os.path.isdir(os.path.dirname(path) or os.curdir):
            raise KathpyError(f"cannot write {path}: No such file or directory")


@contextmanager
def _as_main(request: Request) -> Iterator[None]:
    """As `kathpy run` would start it. What tuning chose is kept, so that the next build makes the same library."""
    folder, arguments = os.getcwd(), sys.argv
    sys.argv = [request.path, *request.script_arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(request.path)))
    os.environ.setdefault("KATHPY_CACHE_AUTOTUNING", "1")
    install(cuda_as_cpu=request.cuda_as_cpu)
    try:
        yield
    finally:
        sys.argv = arguments
        os.chdir(folder)


def _run(path: str) -> None:
    try:
        runpy.run_path(os.path.abspath(path), run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            raise KathpyError(f"{path} exited with {stop.code!r}, so nothing was exported") from None
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != os.path.abspath(path):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        raise KathpyError(f"{path} failed, so nothing was exported") from None


def _check_launches(request: Request, recorder: Recorder) -> None:
    if not recorder.launched:
        raise KathpyError(f"{request.path} launched no kernel",
                          "launch each kernel from the script's own process; arguments for the script go after --")
    for name in request.kernels:
        if name not in recorder.launched:
            raise UsageError(f"{request.path} launched no kernel named {name}",
                             f"it launched {', '.join(recorder.launched)}")
    if recorder.refusals:
        reasons = [f"cannot export {name}: {refusal}" for name, refusal in recorder.refusals.items()]
        others = " ".join(f"--kernel {name}" for name in recorder.launched if name not in recorder.refusals)
        raise KathpyError("\nkathpy: error: ".join(reasons), others and f"to export the others, add {others}")


def _own_files(modules: set[str]) -> list[str]:
    """Not those of Python, of installed packages or of kathpy."""
    installed = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
                 os.path.dirname(kathpy.__file__))
    files = {vars(sys.modules[name]).get("__file__") for name in modules if hasattr(sys.modules[name], "__dict__")}
    return sorted(file for file in files
                  if isinstance(file, str) and os.path.isfile(file) and not file.startswith(installed))
