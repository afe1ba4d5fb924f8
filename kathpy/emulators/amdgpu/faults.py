"""The ways in which an emulated launch stops early."""

from __future__ import annotations

from kathpy.errors import KathpyError


class Fault(KathpyError):
    """The code did something that is wrong on hardware, or that the emulator does not know."""


class Trap(Fault):
    """The code stopped itself with `s_trap`."""
