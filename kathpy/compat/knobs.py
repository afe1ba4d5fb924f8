"""`triton.knobs`: settings as attributes. Each knob is a view of an environment variable, so children inherit it."""

from __future__ import annotations

import copy
import os
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from kathpy.compat.absent import absent
from kathpy.runtime import cache as _cache
from kathpy.runtime import settings
from kathpy.runtime.launching import launch
from kathpy.runtime.launching.function import compile_hooks
from kathpy.runtime.launching.kernel import CompiledKernel

propagate_env = True
_ABSENT = ("Env env setenv toenv env_str_callable_default env_class NvidiaTool env_nvidia_tool CompileTimes BuildImpl "
           "CompilationListener LaunchHook InitHandleHook KernelAttr JITHook JITHookCompileInfo PipelineStagesHook")


def __getattr__(name: str) -> object:
    if name not in _ABSENT.split():
        raise AttributeError(f"module 'triton.knobs' has no attribute {name!r}")
    return absent("triton.knobs", name)


class env_base:
    """`key` is the variable that is written. Ours, if it has another name, is read first."""

    def __init__(self, key: str, default: object = None, ours: str = "") -> None:
        self.key, self.default, self.ours = key, default, ours or key

    def parse(self, text: str) -> object:
        return text

    def get(self) -> Any:
        text = settings.text(self.ours, self.key)
        return self.parse(text) if text else self.default() if callable(self.default) else self.default

    def __get__(self, group: object, kind: type) -> Any:
        return self if group is None else self.get()

    def __set__(self, group: object, value: object) -> None:
        self.__delete__(group)
        if value is not None:
            os.environ[self.key] = str(int(value) if isinstance(value, bool) else value)

    def __delete__(self, group: object) -> None:
        for key in (self.key, self.ours):
            os.environ.pop(key, None)


class env_opt_bool(env_base):
    def parse(self, text: str) -> object:
        return settings.flag(self.ours, self.key)


class env_bool(env_opt_bool):
    def __init__(self, key: str, default: bool = False, ours: str = "") -> None:
        super().__init__(key, default, ours)


class env_int(env_base):
    def parse(self, text: str) -> object:
        return int(text)


env_str = env_opt_str = env_base


class base_knobs:
    """Any other attribute may be set, as scripts written for a GPU do; it changes nothing."""

    @property
    def knob_descriptors(self) -> dict[str, env_base]:
        return {name: knob for name, knob in vars(type(self)).items() if isinstance(knob, env_base)}

    @property
    def knobs(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.knob_descriptors}

    def copy(self) -> base_knobs:
        return copy.copy(self)

    def reset(self) -> base_knobs:
        return self  # the values are in the environment

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Undo on leaving whatever was set inside."""
        keys = [key for knob in self.knob_descriptors.values() for key in (knob.key, knob.ours)]
        variables, attributes = {key: os.environ[key] for key in keys if key in os.environ}, dict(vars(self))
        try:
            yield
        finally:
            for key in keys:
                os.environ.pop(key, None)
            os.environ.update(variables)
            self.__dict__ = attributes


class HookChain:
    """Functions to call at each launch, with an object whose `get()` gives the kernel's name."""

    def __init__(self, reversed: bool = False) -> None:
        self.calls: list[Callable[..., object]] = []
        self.reversed = reversed

    def add(self, hook: Callable[..., object]) -> None:
        if hook not in self.calls:
            self.calls.append(hook)
        _watch_launches()

    def remove(self, hook: Callable[..., object]) -> None:
        if hook in self.calls:
            self.calls.remove(hook)
        _watch_launches()

    def __len__(self) -> int:
        return len(self.calls)

    def __call__(self, *arguments: object) -> None:
        for hook in self.calls[::-1] if self.reversed else self.calls:
            hook(*arguments)


def _call_launch_hooks(one: launch.Launch) -> None:
    facts = {"name": one.kernel.name, "function": one.kernel.function, "stream": one.stream}
    metadata = SimpleNamespace(data=facts, get=facts.copy)
    if runtime.launch_enter_hook:
        runtime.launch_enter_hook(metadata)
    one.run()
    if runtime.launch_exit_hook:
        runtime.launch_exit_hook(metadata)


def _watch_launches() -> None:
    """Observed launches are slower, so observe only while there is a hook."""
    is_wanted = bool(runtime.launch_enter_hook or runtime.launch_exit_hook)
    if is_wanted and _call_launch_hooks not in launch.launch_hooks:
        launch.add_launch_hook(_call_launch_hooks, is_passive=True)
    elif not is_wanted and _call_launch_hooks in launch.launch_hooks:
        launch.launch_hooks.remove(_call_launch_hooks)


def _call_compile_hooks(kernel: CompiledKernel) -> None:
    function = kernel.src.fn
    for hook in filter(None, (runtime.jit_cache_hook, runtime.jit_post_compile_hook)):
        hook(key=kernel.hash, repr=kernel.name, compile={"key": kernel.hash, **vars(kernel.metadata)},
             fn=SimpleNamespace(module=function.module, name=function.__qualname__, jit_function=function),
             is_manual_warmup=False, already_compiled=False)
    for chain in filter(None, (runtime.kernel_load_start_hook, runtime.kernel_load_end_hook)):
        chain(None, None, kernel.name, {}, kernel.hash)


class runtime_knobs(base_knobs):
    interpret = env_bool("TRITON_INTERPRET", ours="KATHPY_INTERPRET")
    debug = env_bool("TRITON_DEBUG", ours="KATHPY_DEBUG")
    override_arch = add_stages_inspection_hook = None
    sanitize_overflow = False
    launch_enter_hook, launch_exit_hook = HookChain(), HookChain(reversed=True)
    kernel_load_start_hook, kernel_load_end_hook = HookChain(), HookChain(reversed=True)
    jit_cache_hook: Callable[..., object] | None = None
    jit_post_compile_hook: Callable[..., object] | None = None

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        _watch_launches()


class cache_knobs(base_knobs):
    home_dir = os.path.expanduser("~/")
    dir = env_str("KATHPY_CACHE_DIR", lambda: settings.text("TRITON_CACHE_DIR") or _cache.location())
    remote_manager_class = None

    def __getattr__(self, name: str) -> Any:
        """The knobs whose defaults take work."""
        if name == "manager_class":
            path = settings.text("TRITON_CACHE_MANAGER")
            return pkgutil.resolve_name(path) if path else None
        if name in ("dump_dir", "override_dir"):
            return os.path.join(self.dir, name.removesuffix("_dir"))
        raise AttributeError(name)


class compilation_knobs(base_knobs):
    always_compile = env_bool("TRITON_ALWAYS_COMPILE", ours="KATHPY_DISABLE_CACHE")
    disable_line_info = front_end_debugging = dump_ir = override = store_binary_only = enable_asan = False
    dump_ir_extract_di_local_variables = False
    allow_non_constexpr_globals = True
    instrumentation_mode = ""
    listener = use_ir_loc = None


class autotuning_knobs(base_knobs):
    cache = env_bool("TRITON_CACHE_AUTOTUNING", ours="KATHPY_CACHE_AUTOTUNING")
    print = env_bool("TRITON_PRINT_AUTOTUNING", ours="KATHPY_PRINT_AUTOTUNING")


class language_knobs(base_knobs):
    default_fp_fusion = env_bool("TRITON_DEFAULT_FP_FUSION", True)
    fp32_default = env_str("TRITON_F32_DEFAULT")


class nvidia_knobs(base_knobs):
    # The GPU's driver assembles our PTX.
    ptxas = ptxas_blackwell = cuobjdump = nvdisasm = SimpleNamespace(path="", version="12.8")
    dump_nvptx = dump_ptxas_log = disable_ptxas_opt = False
    ptxas_options = libdevice_path = libcuda_path = mock_ptx_version = None


class amd_knobs(base_knobs):
    use_buffer_ops = use_buffer_atomics = use_async_copy = dump_amdgcn = scalarize_packed_fops = False
    buffer_ops_analyze_small_tensor_range = False
    use_block_pingpong = use_in_thread_transpose = libhip_path = None


class build_knobs(base_knobs):
    cc = cudacrt_path = cudart_path = impl = None


class redis_knobs(base_knobs):
    key_format = host = port = None


class proton_knobs(base_knobs):
    disable, enable_nvtx, cupti_lib_dir = True, False, ""


runtime, cache, compilation = runtime_knobs(), cache_knobs(), compilation_knobs()
autotuning, language = autotuning_knobs(), language_knobs()
build, nvidia, amd, proton, redis = build_knobs(), nvidia_knobs(), amd_knobs(), proton_knobs(), redis_knobs()
compile_hooks.append(_call_compile_hooks)


def refresh_knobs() -> None:
    """Knobs are always fresh."""
