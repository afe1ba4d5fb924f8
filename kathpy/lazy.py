"""Functions whose modules load at their first call.

A module takes a third of a millisecond to import, and ten times that without cached bytecode. So what only some kernels
need is named in place of being imported, best in the table that chooses it:

    _LOWERINGS = {"load": lower_load, "scan": lazy("backends.cpu.ops.scan:lower_scan")}

`tests/test_imports.py` counts each such name as an import, and checks that it exists.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def resolve(path: str) -> Any:
    """What "module:name" stands for. The module is given from below `kathpy`."""
    module, name = path.split(":")
    return getattr(import_module(f"kathpy.{module}"), name)


def lazy(path: str) -> Callable[..., Any]:
    return lambda *arguments, **keywords: resolve(path)(*arguments, **keywords)
