"""CUDA's autocast on the CPU's, for `--cuda-as-cpu`: float16 by default, and CUDA's rule for each operator."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch

Function = Callable[..., object]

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


def as_on_cuda(initialise: Function) -> Function:
    """For `autocast.__init__`. "cpu" is treated alike, since that is what `x.device.type` gives."""

    @functools.wraps(initialise)
    def wrapper(self: object, device_type: str, dtype: torch.dtype | None = None, *args: object,
                **kwargs: object) -> None:
        if device_type.partition(":")[0] in ("cuda", "cpu"):
            _add_cudas_rules()
            device_type, dtype = "cpu", dtype or _dtype()
        initialise(self, device_type, dtype, *args, **kwargs)

    return wrapper


def state_functions() -> dict[str, Function]:
    """Torch's functions, for a program that means CUDA by them."""
    def set_dtype(*args: object) -> None:
        for kind in ("cpu", "cuda"):
            _set_dtype(kind, args[-1])

    return {"is_autocast_enabled": lambda device_type="cuda": _is_enabled(device_type.replace("cuda", "cpu")),
            "get_autocast_dtype": lambda device_type: _dtype() if device_type in ("cuda", "cpu")
            else _get_dtype(device_type),
            "get_autocast_gpu_dtype": _dtype, "set_autocast_dtype": set_dtype, "set_autocast_gpu_dtype": set_dtype,
            "set_autocast_enabled": lambda *args: _set_enabled("cpu", args[-1])}
