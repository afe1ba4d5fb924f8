"""Torch offers a hook for tiles and none for the rest, so we wrap some of Inductor's functions.

A wrapper acts only in a compilation that is ours. Inductor's C++ and a real Triton work beside it as before.
"""

import functools
from collections.abc import Callable
from types import MethodType

from torch._inductor import config

Function = Callable[..., object]


def is_ours() -> bool:
    return getattr(config.inductor_choices_class, "__module__", "").startswith("kathpy.")


def instead_of(owner: object, name: object) -> Callable[[Function], Function]:
    """Decorates our version of an attribute of `owner`, or of its item if it is a table. Ours is given theirs first."""
    original = owner[name] if isinstance(owner, dict) else getattr(owner, str(name))

    def replace(ours: Function) -> Function:
        @functools.wraps(original)
        def either(*args: object, **kwargs: object) -> object:
            return ours(original, *args, **kwargs) if is_ours() else original(*args, **kwargs)

        if isinstance(owner, dict):
            owner[name] = either
        else:
            setattr(owner, str(name), staticmethod(either) if isinstance(original, MethodType) else either)
        return ours

    return replace
