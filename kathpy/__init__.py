"""kathpy: a compiler for the Triton language in pure Python.

Each public name is imported when it is first used, so that the command line pays only for what it needs.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "runtime.function": "jit constexpr_function JITFunction KernelInterface",
    "runtime.kernel": "CompiledKernel",
    "runtime.autotune": "autotune heuristics",
    "runtime.config": "Config",
    "runtime.sizes": "cdiv next_power_of_2",
    "runtime.wrappers": "TensorDescriptor TensorWrapper MockTensor reinterpret",
    "runtime.errors": "ArgumentError LaunchError",
    "frontend.aggregates": "aggregate",
    "errors": "KathpyError CompileError ToolchainError UsageError",
    "compat.install": "install",
    "compat.compiler": "compile",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
_SUBMODULES = ("language", "runtime", "testing")
__all__ = sorted([*_HOME_OF, *_SUBMODULES])


def _load(module: str) -> Any:
    __import__(f"{__name__}.{module}")
    return sys.modules[f"{__name__}.{module}"]


def __getattr__(name: str) -> Any:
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
