"""The one GPU that `torch.cuda` describes under `--cuda-as-cpu`, and its autocast. Its work is done at once."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import NoReturn

import torch

from kathpy.compat.driver import IMAGINARY_GPU
from kathpy.errors import UnsupportedError
from kathpy.runtime.launching import devices

Function = Callable[..., object]

CUDA_VERSION = "12.8"
_CAPABILITY = divmod(int(IMAGINARY_GPU.arch), 10)
_COUNTER_BYTES = 16  # a seed and an offset
_NOTHING_TO_DO = """synchronize set_stream init _lazy_init empty_cache ipc_collect reset_peak_memory_stats
    reset_max_memory_allocated reset_max_memory_cached reset_accumulated_memory_stats set_per_process_memory_fraction
    set_sync_debug_mode _sleep nvtx.range_push nvtx.range_pop nvtx.mark profiler.start profiler.stop""".split()
_MEMORY_COUNTERS = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")


class Event:
    def __init__(self, *args: object, **kwargs: object) -> None:
        self.time = 0.0

    def record(self, stream: object = None) -> None:
        self.time = time.perf_counter()

    def elapsed_time(self, end: Event) -> float:
        return (end.time - self.time) * 1e3

    def query(self) -> bool:
        return True

    def synchronize(self, *args: object) -> None:
        pass

    wait = synchronize


class Stream(contextlib.nullcontext[object]):
    cuda_stream = stream_id = device_index = priority = 0
    device = torch.device("cpu")
    query = Event.query
    synchronize = wait_event = wait_stream = Event.synchronize

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(self)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event


class Device(contextlib.nullcontext[object]):
    """The context that chooses a GPU."""

    idx = 0

    def __init__(self, device: object = None) -> None:
        super().__init__(None)
        _choose(device)


def _choose(device: object = None) -> None:
    ordinal = torch.device(device).index if isinstance(device, (str, torch.device)) else device
    if isinstance(ordinal, int) and ordinal > 0:
        raise RuntimeError(f"CUDA error: invalid device ordinal: --cuda-as-cpu has one GPU, so {device} is not there")


class DefaultGenerator(torch.Generator):  # type: ignore[misc]
    """Kernels draw from a GPU's generator by taking its seed and moving its offset on."""

    offset = 0

    def manual_seed(self, seed: int) -> DefaultGenerator:
        super().manual_seed(seed)
        self.offset = 0
        return self

    def get_offset(self) -> int:
        return self.offset

    def set_offset(self, offset: int) -> DefaultGenerator:
        self.offset = int(offset)
        return self

    def get_state(self) -> torch.Tensor:
        state = self.initial_seed().to_bytes(8, "little") + self.offset.to_bytes(8, "little")
        return torch.frombuffer(bytearray(state), dtype=torch.uint8)

    def set_state(self, state: torch.Tensor) -> DefaultGenerator:
        data = bytes(state.tolist())
        if (seed := int.from_bytes(data[:8], "little")) != self.initial_seed():
            self.manual_seed(seed)
        return self.set_offset(int.from_bytes(data[8:], "little"))


_generator = DefaultGenerator().manual_seed(torch.initial_seed())


def _get_rng_state(device: object = None) -> torch.Tensor:
    """Torch's own random tensors come from the CPU's generator, so that is part of the state."""
    return torch.cat((_generator.get_state(), torch.get_rng_state()))


def _set_rng_state(new_state: torch.Tensor, device: object = None) -> None:
    _generator.set_state(new_state[:_COUNTER_BYTES])
    if len(new_state) > _COUNTER_BYTES:
        torch.set_rng_state(new_state[_COUNTER_BYTES:].clone())


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(int(seed))
    _generator.manual_seed(int(seed))


def _refuse_graphs(*args: object, **kwargs: object) -> NoReturn:
    raise UnsupportedError("--cuda-as-cpu cannot capture CUDA graphs", hint="switch the program's graphs off")


def answers() -> dict[str, object]:
    """What each function, by its path below `torch`, gives to all but torch."""
    facts = devices.properties("cpu")
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 1 << 34
    properties = SimpleNamespace(
        name="kathpy CPU", gcnArchName="kathpy CPU", major=_CAPABILITY[0], minor=_CAPABILITY[1], total_memory=memory,
        warp_size=facts["warpSize"], multi_processor_count=facts["multiprocessor_count"], max_threads_per_block=1024,
        max_threads_per_multi_processor=2048, regs_per_multiprocessor=facts["max_num_regs"], L2_cache_size=1 << 20,
        shared_memory_per_block=facts["max_shared_mem"], shared_memory_per_block_optin=facts["max_shared_mem"],
        shared_memory_per_multiprocessor=facts["max_shared_mem"], is_integrated=0, is_multi_gpu_board=0,
        uuid="00000000-0000-0000-0000-000000000000", pci_bus_id=0, pci_device_id=0, pci_domain_id=0)
    shared: dict[str, object] = {
        **dict.fromkeys(_NOTHING_TO_DO), **dict.fromkeys(_MEMORY_COUNTERS, 0), "is_available": True,
        "device_count": 1, "current_stream": Stream(), "memory_stats": defaultdict(int)}
    cuda = {"current_device": 0, "get_device_properties": properties, "get_device_name": properties.name,
            "get_device_capability": _CAPABILITY, "get_arch_list": ["sm_80"], "mem_get_info": (memory, memory),
            "is_bf16_supported": True, "is_tf32_supported": True, "is_initialized": True, "memory_summary": "",
            "is_current_stream_capturing": False, "default_stream": shared["current_stream"],
            "can_device_access_peer": False, "get_per_process_memory_fraction": 1.0}
    accelerator = {"current_accelerator": torch.device("cuda"), "current_device_index": 0,
                   "get_memory_info": (memory, memory)}
    return {**{f"cuda.{name}": answer for name, answer in (shared | cuda).items()},
            **{f"accelerator.{name}": answer for name, answer in (shared | accelerator).items()}}


def pretences() -> dict[str, Function]:
    return {"cuda.set_device": _choose, "accelerator.set_device_index": _choose, "accelerator.device_index": Device,
            "cuda.nvtx.range": contextlib.contextmanager(lambda *args, **kwargs: iter([None]))}


def replace_the_rest() -> None:
    """These are the same for torch."""
    vars(torch.cuda).update(
        Event=Event, Stream=Stream, ExternalStream=Stream, StreamContext=Stream, stream=Stream, device=Device,
        device_of=Device, _DeviceGuard=Device, graph=_refuse_graphs, make_graphed_callables=_refuse_graphs,
        default_generators=(_generator,), initial_seed=_generator.initial_seed, manual_seed=_seed,
        manual_seed_all=_seed, seed=torch.default_generator.seed, seed_all=lambda: _seed(torch.initial_seed()),
        get_rng_state=_get_rng_state, set_rng_state=_set_rng_state, get_rng_state_all=lambda: [_get_rng_state()],
        set_rng_state_all=lambda new_states: _set_rng_state(*new_states))
    for name in ("_exchange_device", "_maybe_exchange_device"):  # which Dynamo turns `cuda.device` into
        setattr(torch.cuda, name, lambda device: 0)
    torch._C._cuda_getCurrentRawStream = lambda device=0: 0
    torch._C._cuda_getCurrentStream = lambda device=0: (0, 0, 1)  # its id, its GPU and the kind of device


# CUDA's autocast is built on the CPU's: float16 by default, and CUDA's rule for each operator.

# Of the operators that only CUDA's autocast acts on, these take the low precision or the widest of their inputs.
# The others take float32.
_LOW = set("""addmv addr chain_matmul convolution _convolution einsum linalg_multi_dot mv gru_cell lstm_cell
    rnn_relu_cell rnn_tanh_cell""".split())
_WIDEST = set("addcdiv addcmul atan2 bilinear cross dot vdot index_put scatter_add tensordot".split())
_KEY = torch._C.DispatchKey.AutocastCPU
_get_dtype, _set_dtype = torch.get_autocast_dtype, torch.set_autocast_dtype
_is_enabled, _set_enabled = torch.is_autocast_enabled, torch.set_autocast_enabled


def _is_cast(thing: object) -> bool:
    return isinstance(thing, torch.Tensor) and thing.is_floating_point() and thing.dtype != torch.float64


def _casting(name: str, operator: Function) -> Function:
    def cast_and_run(*args: object, **kwargs: object) -> object:
        tensors = [thing for thing in torch.utils._pytree.tree_leaves((args, kwargs)) if _is_cast(thing)]
        is_low = name in _LOW or (name in _WIDEST and all(tensor.dtype != torch.float32 for tensor in tensors))
        dtype = _get_dtype("cpu") if is_low else torch.float32
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
            args, kwargs = torch.utils._pytree.tree_map_only(_is_cast, lambda tensor: tensor.to(dtype), (args, kwargs))
            return operator(*args, **kwargs)

    return cast_and_run


@functools.cache
def _add_cudas_rules() -> object:
    """They last as long as the library that this returns."""
    library = torch.library.Library("aten", "IMPL")
    operators_with = torch._C._dispatch_get_registrations_for_dispatch_key
    for full_name in set(operators_with("AutocastCUDA")) - set(operators_with("AutocastCPU")):
        space, _, overloaded = full_name.partition("::")
        name, _, overload = overloaded.partition(".")
        if space == "aten" and "cudnn" not in name and not name.startswith(("_thnn", "_scaled")):
            operator = getattr(getattr(torch.ops.aten, name), overload or "default")
            library.impl(overloaded, _casting(name, operator), "AutocastCPU")
    return library


def _dtype() -> torch.dtype:
    """Outside any autocast, the CPU's setting is its own default and not CUDA's."""
    depth = torch.autocast_increment_nesting() - 1
    torch.autocast_decrement_nesting()
    return _get_dtype("cpu" if depth or _is_enabled("cpu") else "cuda")


def autocast_as_on_cuda(initialise: Function) -> Function:
    """For `autocast.__init__`. "cpu" is treated alike, since that is what `x.device.type` gives."""

    @functools.wraps(initialise)
    def wrapper(self: object, device_type: str, dtype: torch.dtype | None = None, *args: object,
                **kwargs: object) -> None:
        if device_type.partition(":")[0] in ("cuda", "cpu"):
            _add_cudas_rules()
            device_type, dtype = "cpu", dtype or _dtype()
        initialise(self, device_type, dtype, *args, **kwargs)

    return wrapper


def autocast_functions() -> dict[str, Function]:
    """Torch's functions, for a program that means CUDA by them."""
    def set_dtype(*args: object) -> None:
        for kind in ("cpu", "cuda"):
            _set_dtype(kind, args[-1])

    return {"is_autocast_enabled": lambda device_type="cuda": _is_enabled(device_type.replace("cuda", "cpu")),
            "get_autocast_dtype": lambda device_type: _dtype() if device_type in ("cuda", "cpu")
            else _get_dtype(device_type),
            "get_autocast_gpu_dtype": _dtype, "set_autocast_dtype": set_dtype, "set_autocast_gpu_dtype": set_dtype,
            "set_autocast_enabled": lambda *args: _set_enabled("cpu", args[-1])}
