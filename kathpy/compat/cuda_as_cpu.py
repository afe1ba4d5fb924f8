"""`--cuda-as-cpu`: lets a script that says "cuda" run where torch has only a CPU.

Torch's functions that take a device are wrapped, and `torch.cuda` describes one imaginary GPU. Wrapping,
unlike a TorchFunctionMode, also holds in other threads and inside `backward`. Torch itself is still told the
truth about the GPU and `is_cuda`, or its optimisers and autograd would reach for the real thing.
A tensor's `device` stays "cpu".
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from types import SimpleNamespace
from typing import Any

import torch
import torch.utils._device

from kathpy.compat.driver import CPUDriver

_CPU = torch.device("cpu")
_FACTORIES = """arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_permuted empty_strided
    eye full full_like hamming_window hann_window kaiser_window linspace logspace normal ones ones_like rand rand_like
    randint randint_like randn randn_like randperm range scalar_tensor sparse_coo_tensor sparse_csr_tensor tensor
    tril_indices triu_indices zeros zeros_like fft.fftfreq fft.rfftfreq Tensor.new Tensor.new_empty
    Tensor.new_empty_strided Tensor.new_full Tensor.new_ones Tensor.new_tensor Tensor.new_zeros""".split()
_NOTHING_TO_DO = ("synchronize", "set_device", "set_stream", "init", "empty_cache", "reset_peak_memory_stats",
                  "reset_max_memory_allocated", "nvtx.range_push", "nvtx.range_pop", "nvtx.mark")
_MEMORY_COUNTERS = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")
_TENSOR_TYPES = [f"{kind}Tensor" for kind in "Bool Byte Char Short Int Long Half BFloat16 Float Double".split()]
_RANDOMNESS: dict[str, Any] = {"manual_seed": torch.manual_seed, "manual_seed_all": torch.manual_seed,
                               "get_rng_state": lambda device=None: torch.get_rng_state(),
                               "set_rng_state": lambda state, device=None: torch.set_rng_state(state)}
_is_redirected = False


def _on_cpu(device: Any) -> Any:
    """A bare index means a GPU to torch."""
    is_cuda = type(device) is int or (isinstance(device, (str, torch.device)) and str(device).startswith("cuda"))
    return _CPU if is_cuda else device


def _taking_device(function: Any, position: int | None = None, keyword: str = "device", convert: Any = _on_cpu) -> Any:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if position is not None and len(args) > position:
            args = (*args[:position], convert(args[position]), *args[position + 1:])
        if keyword in kwargs:
            kwargs[keyword] = convert(kwargs[keyword])
        kwargs.pop("pin_memory", None)
        return function(*args, **kwargs)

    return wrapper


def _asked_by_torch() -> bool:
    return sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] == "torch"


def _replace(root: Any, path: str, make: Any) -> None:
    *parents, name = path.split(".")
    owner = functools.reduce(getattr, parents, root)
    if hasattr(owner, name):
        original = getattr(owner, name)
        replacement = make(original)
        setattr(owner, name, replacement)
        operator = torch.jit._builtins._find_builtin(original)
        if operator:
            torch.jit._builtins._register_builtin(replacement, operator)  # TorchScript knows functions by identity


class Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.time = 0.0

    def record(self, stream: Any = None) -> None:
        self.time = time.perf_counter()

    def elapsed_time(self, end: Event) -> float:
        return (end.time - self.time) * 1e3

    def query(self) -> bool:
        return True

    def synchronize(self, *args: Any) -> None:
        """Work on a CPU is done when its call returns."""

    wait = synchronize


class Stream(contextlib.nullcontext):
    cuda_stream, device = 0, _CPU
    query = Event.query
    synchronize = wait_event = wait_stream = Event.synchronize

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(self)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event


class _GeneratorType(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, thing: object) -> bool:
        return isinstance(thing, torch._C.Generator)


class Generator(torch.Generator, metaclass=_GeneratorType):
    def __new__(cls, device: Any = _CPU) -> Any:
        return super().__new__(cls, _on_cpu(device))  # type: ignore[call-arg]


def _imaginary_gpu() -> dict[str, Any]:
    facts = CPUDriver().get_device_properties()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 1 << 34
    properties = SimpleNamespace(
        name="kathpy CPU", major=8, minor=0, total_memory=memory, warp_size=facts["warpSize"],
        multi_processor_count=facts["multiprocessor_count"], max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=facts["max_num_regs"], shared_memory_per_block=facts["max_shared_mem"],
        shared_memory_per_block_optin=facts["max_shared_mem"], shared_memory_per_multiprocessor=facts["max_shared_mem"],
        L2_cache_size=1 << 20)
    return {**dict.fromkeys(_NOTHING_TO_DO), **dict.fromkeys(_MEMORY_COUNTERS, 0), "current_device": 0,
            "get_device_properties": properties, "get_device_name": properties.name, "get_device_capability": (8, 0),
            "mem_get_info": (memory, memory), "is_bf16_supported": True, "is_current_stream_capturing": False,
            "current_stream": Stream(), "default_stream": Stream(), "is_available": True, "device_count": 1,
            "memory_summary": "", "nvtx.range": contextlib.nullcontext()}


def _pretending(pretence: Any) -> Any:
    """Makes a function that is `pretence` to all but torch."""
    def wrap(function: Any) -> Any:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return (function if _asked_by_torch() else pretence)(*args, **kwargs)

        return wrapper

    return wrap


def _answering(answer: Any) -> Any:
    return _pretending(lambda *args, **kwargs: answer)


def redirect() -> None:
    global _is_redirected
    if _is_redirected:
        return
    _is_redirected = True
    torch.utils._device._device_constructors()  # remembers the functions that `with torch.device(...)` acts on
    for path in _FACTORIES:
        _replace(torch, path, _taking_device)
    for path in ("Tensor.to", "utils._device.DeviceContext.__init__"):
        _replace(torch, path, lambda function: _taking_device(function, 1))
    _replace(torch, "load", lambda function: _taking_device(function, 1, "map_location"))
    _replace(torch, "autocast.__init__",
             lambda function: _taking_device(function, 1, "device_type", lambda kind: kind.replace("cuda", "cpu")))
    for name in ("cuda", "pin_memory"):
        _replace(torch.Tensor, name, lambda function: lambda tensor, *args, **kwargs: tensor)
    _replace(torch.Tensor, "record_stream", _answering(None))
    _replace(torch.Tensor, "is_cuda", lambda _: property(lambda tensor: tensor.is_cpu and not _asked_by_torch()))
    _replace(torch, "Generator", lambda _: Generator)
    for path, answer in _imaginary_gpu().items():
        _replace(torch.cuda, path, _answering(answer))
    for name, pretence in _RANDOMNESS.items():
        _replace(torch.cuda, name, _pretending(pretence))
    vars(torch.cuda).update(Event=Event, Stream=Stream, stream=Stream, device=Stream, device_of=Stream,
                            **{name: getattr(torch, name) for name in _TENSOR_TYPES})
