"""What a launch can raise, beyond the errors of compiling."""

from kathpy.errors import KathpyError


class ArgumentError(KathpyError, TypeError, ValueError):
    """A launch with a wrong argument or grid. Nothing has run."""


class UnknownKeywordError(ArgumentError, KeyError):
    """A keyword that is neither a parameter nor a launch option. Triton raises KeyError."""


class OptionError(ArgumentError, AssertionError):
    """A launch option with a wrong value. Triton asserts."""


class IntegerRangeError(ArgumentError, OverflowError):
    """An integer that its parameter cannot hold."""


class LaunchError(KathpyError, RuntimeError):
    """A kernel that failed while it ran, or could not be started."""


class CheckError(LaunchError):
    """An access that `KATHPY_CHECK` stopped."""


class UndefinedValueWarning(RuntimeWarning):
    """A stored value that came from the masked-off part of a load without `other`."""


class AutotunerError(KathpyError):
    """Pruning that leaves nothing to try."""
