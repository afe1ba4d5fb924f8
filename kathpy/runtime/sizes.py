"""Arithmetic for grids and block sizes, on the host and in kernels."""

from typing import Any

from kathpy.frontend.context import pure


@pure
def cdiv(x: Any, y: Any) -> Any:
    """`x / y`, rounded up."""
    return (x + y - 1) // y


@pure
def next_power_of_2(n: Any) -> Any:
    """The least power of two that is at least `n`, or 0 for 0."""
    if type(n) is int:
        return 1 << (n - 1).bit_length() if n > 0 else 0
    n = n - 1  # NumPy's and torch's integers, and symbolic sizes, have no bit_length
    for shift in (1, 2, 4, 8, 16, 32):
        n = n | n >> shift
    return n + 1
