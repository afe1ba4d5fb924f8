"""kathpy: a compiler for the Triton language in pure Python.

Each public name is imported when it is first used, so that the command line pays only for what it needs.
"""

from __future__ import annotations

import importlib
import os
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kathpy import language, runtime, testing
    from kathpy.compat.install import install
    from kathpy.errors import CompileError, KathpyError, ToolchainError, UsageError
    from kathpy.frontend.aggregates import aggregate
    from kathpy.runtime.args.wrappers import MockTensor, TensorDescriptor, TensorWrapper, reinterpret
    from kathpy.runtime.errors import ArgumentError, CheckError, LaunchError, UndefinedValueWarning
    from kathpy.runtime.launching.function import JITFunction, KernelInterface, constexpr_function, jit
    from kathpy.runtime.launching.kernel import CompiledKernel
    from kathpy.runtime.sizes import cdiv, next_power_of_2
    from kathpy.runtime.tuning.autotune import autotune
    from kathpy.runtime.tuning.decorated import Config, heuristics

__version__ = "0.1.0"

_HOMES = {
    "runtime.launching.function": "jit constexpr_function JITFunction KernelInterface",
    "runtime.launching.kernel": "CompiledKernel",
    "runtime.tuning.autotune": "autotune",
    "runtime.tuning.decorated": "Config heuristics",
    "runtime.sizes": "cdiv next_power_of_2",
    "runtime.args.wrappers": "TensorDescriptor TensorWrapper MockTensor reinterpret",
    "runtime.errors": "ArgumentError CheckError LaunchError UndefinedValueWarning",
    "frontend.aggregates": "aggregate",
    "errors": "KathpyError CompileError ToolchainError UsageError",
    "compat.install": "install",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
# The last three are ours alone. `from kathpy import limits` asks for one here first, and need not load Triton's names.
_SUBMODULES = ("language", "runtime", "testing", "driver", "limits", "toolchain")
__all__ = ["ArgumentError", "CheckError", "CompileError", "CompiledKernel", "Config", "JITFunction", "KathpyError",
           "KernelInterface", "LaunchError", "MockTensor", "TensorDescriptor", "TensorWrapper", "ToolchainError",
           "UndefinedValueWarning", "UsageError", "aggregate", "autotune", "cdiv", "compile", "constexpr_function",
           "heuristics", "install", "jit", "language", "next_power_of_2", "reinterpret", "runtime", "testing"]


def _load(module: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{module}")


def compile(src: object, *arguments: object, **keywords: object) -> object:
    """Given a file and flags, do what the command line does. Given an `ASTSource`, do what `triton.compile` does."""
    is_file = isinstance(src, (str, os.PathLike, list, tuple))
    return _load("cli.api" if is_file else "compat.compiler").compile(src, *arguments, **keywords)


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return _load(name)
    if name in _HOME_OF:
        return globals().setdefault(name, getattr(_load(_HOME_OF[name]), name))
    # After `import kathpy as triton`, Triton's other names work too.
    if not name.startswith("_") and name in _load("compat.names").MODULES["triton"]:
        return _load("compat.names").find("triton", name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
