"""The environment variables that change how launches are compiled and run. They are read at each launch."""

import os
from typing import cast

from kathpy.driver import optimisations
from kathpy.errors import UsageError

WATCHED = ("KATHPY_TARGET", "KATHPY_INTERPRET", "TRITON_INTERPRET", "KATHPY_CHECK", "KATHPY_DEBUG", "TRITON_DEBUG",
           "KATHPY_DUMP", "MLIR_ENABLE_DUMP", "KATHPY_DEVICE_PRINT", "TRITON_DEVICE_PRINT", "KATHPY_PROFILE",
           "KATHPY_VERIFY", "KATHPY_DISABLE_PASSES", "TRITON_DEFAULT_FP_FUSION", "TRITON_F32_DEFAULT")
_FALSE = ("0", "false", "off", "no", "n")

# A miss in `os.environ` costs a microsecond, so launches look in the dict behind it.
_variables = cast("dict[object, object]", getattr(os.environ, "_data", os.environ))
_present = _variables.keys()
_keys = tuple(map(getattr(os.environ, "encodekey", str), WATCHED))


def text(*names: str) -> str:
    """The first of these variables that is set."""
    return next(filter(None, map(os.environ.get, names)), "")


def flag(*names: str, default: bool = False) -> bool:
    value = text(*names)
    return value.lower() not in _FALSE if value else default


def _names(value: str) -> frozenset[str]:
    return frozenset(value.replace(",", " ").split())


class Settings:
    __slots__ = ("target", "interpret", "check", "debug", "prints", "profile", "verify", "disabled", "fuse",
                 "_set", "_unset", "_newest", "_count")

    def __init__(self) -> None:
        self._set = tuple((key, _variables[key]) for key in _keys if key in _variables)
        self._unset = tuple(key for key in _keys if key not in _variables)
        self._newest: object = None
        self._count = -1
        self.target = text("KATHPY_TARGET")
        self.interpret = flag("KATHPY_INTERPRET", "TRITON_INTERPRET")
        self.check = _names(text("KATHPY_CHECK").lower()) if flag("KATHPY_CHECK") else frozenset()
        self.debug = flag("KATHPY_DEBUG", "TRITON_DEBUG")
        self.prints = flag("KATHPY_DEVICE_PRINT", "TRITON_DEVICE_PRINT", default=True)
        self.profile = text("KATHPY_PROFILE")
        self.fuse = flag("TRITON_DEFAULT_FP_FUSION", default=True)
        self.verify = flag("KATHPY_VERIFY")
        self.disabled = _names(text("KATHPY_DISABLE_PASSES"))
        if unknown := self.disabled and self.disabled - optimisations().keys():
            raise UsageError(f"KATHPY_DISABLE_PASSES names {min(unknown)!r}",
                             hint=f"choose from {', '.join(optimisations())}")

    def is_current(self) -> bool:
        for key, value in self._set:
            if _variables.get(key) != value:
                return False
        # A new variable goes last, under a new key object. So none has been set while the last is the one that it was.
        try:
            newest = next(reversed(_variables), None)
        except RuntimeError:  # another thread is setting one
            return _present.isdisjoint(self._unset)
        if newest is self._newest and len(_variables) == self._count:
            return True
        if not _present.isdisjoint(self._unset):
            return False
        self._newest, self._count = newest, len(_variables)
        return True


_seen: dict[tuple[object, ...], Settings] = {}
_latest: Settings | None = None


def current() -> Settings:
    """The same object for as long as the variables keep their values, and again when they return to them."""
    global _latest
    if _latest is None or not _latest.is_current():
        values = tuple(map(_variables.get, _keys))
        _latest = _seen.get(values) or _seen.setdefault(values, Settings())
    return _latest
