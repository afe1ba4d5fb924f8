"""Triton source to tile BIR, by partial evaluation.

Compile-time values are ordinary Python objects, run-time values are tensors whose operators emit
BIR, and calls are inlined. `kernel.build_kernel` is the way in.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def __getattr__(name: str) -> Any:
    if name != "build_kernel":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kathpy.frontend.kernel import build_kernel
    return build_kernel
