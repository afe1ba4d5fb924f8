"""Launching kernels from Python: arguments, caches, executors and tuning."""

import importlib


def __getattr__(name: str) -> object:
    """After `import kathpy as triton`, `triton.runtime.driver` and its like are found through the stand-in."""
    if name in ("driver", "jit", "autotuner", "Autotuner", "Config", "Heuristics", "JITFunction", "OutOfResources"):
        return importlib.import_module("kathpy.compat.names").find("triton.runtime", name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
