"""Python imports this as it starts under `kathpy run`, or as a child of a process that called `install`."""

import os
import sys
from importlib.machinery import PathFinder

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load(name: str, folders: "list[str]") -> None:
    spec = PathFinder.find_spec(name, folders)
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        sys.modules[name] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


def _start() -> None:
    if "kathpy" not in sys.modules:  # the parent's own copy, which may be a checkout that is on no path
        _load("kathpy", [os.path.dirname(os.path.dirname(os.path.dirname(_HERE)))])
    from kathpy.compat.install import CUDA_AS_CPU, install

    install(cuda_as_cpu=os.environ.get(CUDA_AS_CPU) == "1")


if sys.version_info >= (3, 10):  # noqa: UP036 (a child may be any Python)
    _start()
# Run the module that this one hides, if there is one. Other copies of kathpy's would only come back here.
_load("sitecustomize", [folder for folder in sys.path
                        if not os.path.abspath(folder).endswith(os.path.join("kathpy", "compat", "startup"))])
