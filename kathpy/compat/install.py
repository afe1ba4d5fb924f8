"""Makes `import triton` find kathpy, here and in the Python processes that this one starts.

A finder goes first in `sys.meta_path`, so a real Triton is passed over and nothing on disk changes. Children
inherit a PYTHONPATH that leads to `startup/sitecustomize.py`, which calls `install` again. A second finder adapts
parts of torch just after each is imported, so that a process pays only for the parts that it uses.
"""

from __future__ import annotations

import importlib.util
import os
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType

from kathpy.compat import names
from kathpy.lazy import lazy, resolve

STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
CUDA_AS_CPU = "KATHPY_CUDA_AS_CPU"
OLDEST_TORCH = "2.11"  # whose Inductor we adapt; torch compares its version as one, not as text

Adapter = Callable[[ModuleType], None]


class _TritonFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "triton" or not names.exists(name):
            return None
        return ModuleSpec(name, self, origin=names.__file__, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = names.load(module.__name__)  # which is what `import` then returns

    def find_distributions(self, context: object = None) -> list[object]:
        """Answers `importlib.metadata.version("triton")`, but stays out of lists of what is installed."""
        if getattr(context, "name", None) != "triton":
            return []
        from importlib.metadata import Distribution
        from pathlib import Path

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                return f"Name: triton\nVersion: {names.TRITON_VERSION}\n" if filename == "METADATA" else None

            def locate_file(self, path: str | os.PathLike[str]) -> Path:
                return Path(STARTUP).parent / path

        return [StandIn()]


class _Watcher:
    """Calls adapters on modules as soon as those have been imported."""

    def __init__(self) -> None:
        self._adapters: dict[str, list[Adapter]] = {}
        self._searching: set[str] = set()

    def watch(self, name: str, adapter: Adapter) -> None:
        adapters = self._adapters.setdefault(name, [])
        if adapter in adapters:
            return
        adapters.append(adapter)
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        if sys.modules.get(name):
            adapter(sys.modules[name])

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._adapters or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: ModuleType) -> None:
                execute(module)
                for adapter in self._adapters.get(module.__name__, ()):
                    adapter(module)

            vars(spec.loader)["exec_module"] = execute_and_adapt
        return spec


def _keep_eager_ops_torchs_own(torch: ModuleType) -> None:
    """Torch swaps Triton kernels into a few of its eager ops, which must work on a GPU that we do not support too."""
    overrides = sys.modules.get("torch._native.triton_utils")
    if overrides and overrides.runtime_available():
        overrides.deregister_op_overrides()


def leave_launches_untraced(trace_rules: ModuleType) -> None:
    """Where a launch is not taken into a graph, Dynamo would go on to compile our own functions."""
    for part in ("launching", "executors", "tuning.autotune", "args.arguments", "args.memory", "tuning.trials"):
        trace_rules.add(f"kathpy.runtime.{part}")
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    if hasattr(frames, "_FrameExecStrategy"):
        with_all_that_it_calls = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        for may_compile in (resolve("runtime.launching.function:JITFunction")._launch,
                            resolve("runtime.executors.native:Library").pool):
            frames.set_code_exec_strategy(may_compile.__code__, with_all_that_it_calls)


def _compile_for_cpus_with_triton(config: ModuleType) -> None:
    if sys.modules["torch"].__version__ >= OLDEST_TORCH:
        config._config["cpu_backend"].default = "triton"  # an assignment would hold in this thread only


def _adapt_plain_compile(compiling: ModuleType) -> None:
    """With a torch whose insides we do not know, `torch.compile` still works as it does with Triton."""
    if sys.modules["torch"].__version__ >= OLDEST_TORCH:
        try:
            lazy("compat.torch.inductor:adapt_plain_compile")(compiling)
        except (ImportError, AttributeError) as error:
            warnings.warn(f"kathpy cannot tune this torch's Inductor for a CPU: {error}", stacklevel=1)


def _forget_answers_about_triton() -> None:
    """Torch remembers that there was none, if it has looked already."""
    for name in ("torch.utils._triton", "torch._inductor.utils"):
        for attribute, answer in list(vars(sys.modules[name]).items()) if name in sys.modules else ():
            if "triton" in attribute and hasattr(answer, "cache_clear"):
                answer.cache_clear()
    if dynamo := sys.modules.get("torch._dynamo.utils"):
        vars(dynamo)["triton"] = names.load("triton")
        dynamo.common_constant_types.add(names.load("triton.language").dtype)


_watcher = _Watcher()
_FOR_KERNELS = {"torch": _keep_eager_ops_torchs_own, "torch._dynamo.trace_rules": leave_launches_untraced,
                "torch._higher_order_ops.triton_kernel_wrap": lazy("compat.torch.accesses:adapt")}
_FOR_PLAIN_COMPILE = {"torch._inductor.config": _compile_for_cpus_with_triton,
                      "torch._inductor.compile_fx": _adapt_plain_compile}
_FOR_CUDA_AS_CPU = {"torch": lazy("compat.torch.cuda_as_cpu:redirect"),
                    "torch._dynamo.variables.tensor": lazy("compat.torch.cuda_as_cpu:redirect_in_dynamo")}


def _watch(adapters: dict[str, Adapter]) -> None:
    for name, adapter in adapters.items():
        _watcher.watch(name, adapter)


def stand_in() -> None:
    """Take the name `triton`, in this process only."""
    if not any(isinstance(finder, _TritonFinder) for finder in sys.meta_path):
        if sys.modules.get("triton") is not None:
            warnings.warn("the real triton was imported before kathpy.install(), and the modules that imported it "
                          "keep it; call install() first, or use `kathpy run`", stacklevel=3)
        for name in [name for name in sys.modules if name.partition(".")[0] == "triton"]:
            del sys.modules[name]
        sys.meta_path.insert(0, _TritonFinder())
        _forget_answers_about_triton()
    _watch(_FOR_KERNELS)


def export(cuda_as_cpu: bool = False) -> None:
    """Set the environment so that Python processes started from here begin with `install`."""
    folders = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder not in ("", STARTUP)]
    os.environ["PYTHONPATH"] = os.pathsep.join([STARTUP, *folders])
    if cuda_as_cpu:
        os.environ[CUDA_AS_CPU] = "1"


def install(*, cuda_as_cpu: bool = False) -> None:
    """From now on `import triton` gives kathpy, and `torch.compile` uses it for the CPU too.

    With `cuda_as_cpu`, torch's "cuda" tensors are put on the CPU.
    """
    export(cuda_as_cpu)
    stand_in()
    _watch(_FOR_PLAIN_COMPILE)
    if cuda_as_cpu:
        _watch(_FOR_CUDA_AS_CPU)
    if STARTUP not in sys.path:
        sys.path.insert(1, STARTUP)  # Inductor gives its workers sys.path as their PYTHONPATH
