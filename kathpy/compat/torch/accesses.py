"""Tells torch which tensors a user's kernel writes, so that `torch.compile` keeps those stores and copies no others.

Torch would find that in Triton's MLIR. We build the kernel's BIR instead, for every config, with no number
assumed. An argument counts as written if a store's address may come from it, or if its address gets away.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import sympy
import torch

from kathpy import driver
from kathpy.bir.ir import Function
from kathpy.errors import StaticAssertionError
from kathpy.frontend.dtypes import float32, int1, int32, pointer_type, str_to_ty
from kathpy.frontend.kernel import build_kernel
from kathpy.frontend.parameters import Descriptor, Runtime
from kathpy.runtime import settings
from kathpy.runtime.args.arguments import freeze, specialise
from kathpy.runtime.args.calls import launch_options
from kathpy.runtime.args.effects import escaping_parameters, written_parameters
from kathpy.runtime.args.memory import element_spelling
from kathpy.runtime.launching import devices
from kathpy.runtime.launching.function import JITFunction
from kathpy.runtime.launching.introspection import KernelParam
from kathpy.runtime.tuning.autotune import Autotuner

Descriptors = Mapping[str, Any]  # by parameter: ("stable", (block shape,))
_SYMBOLS = {torch.SymInt: int32, torch.SymFloat: float32, torch.SymBool: int1}


def _is_tensor(thing: object) -> bool:
    """While Inductor lowers a graph, its own nodes stand for tensors."""
    return isinstance(thing, torch.Tensor) or hasattr(thing, "get_dtype")


def _is_on_a_gpu(tensor: torch.Tensor) -> bool:
    device = tensor.device if isinstance(tensor, torch.Tensor) else tensor.get_device()
    return bool(device.type == "cuda")


def _argument(param: KernelParam, thing: Any, descriptors: Descriptors) -> object:
    """In the frontend's terms."""
    if _is_tensor(thing):
        element = str_to_ty(element_spelling(thing.dtype))
        if param.name in descriptors:
            return Descriptor(element, descriptors[param.name][1][0])
        return Runtime(param.type or pointer_type(element))
    if isinstance(thing, sympy.Number):
        thing = int(thing) if thing.is_integer else float(thing)
    if isinstance(thing, sympy.Basic):
        return Runtime(param.type or (int32 if thing.is_integer else float32))
    if type(thing) in _SYMBOLS:
        return Runtime(param.type or _SYMBOLS[type(thing)])
    return thing if param.is_constexpr else specialise(thing, [], param.type, ones=False, divisors=False)


def _may_write(function: Function) -> set[str]:
    positions = written_parameters(function) | escaping_parameters(function)
    return {function.parameters[position].name.partition(".")[0] for position in positions}


def written_names(kernel: JITFunction | Autotuner, named: Mapping[str, object], descriptors: Descriptors) -> list[str]:
    function = kernel.fn if isinstance(kernel, Autotuner) else kernel
    choices = [config.all_kwargs() for config in kernel.configs] if isinstance(kernel, Autotuner) else [{}]
    current, on_gpu = settings.current(), any(_is_on_a_gpu(thing) for thing in named.values() if _is_tensor(thing))
    target = devices.executor_for(devices.default_device() if on_gpu else "cpu", current).target
    written: set[str] = set()
    seen = set()
    for choice in choices:
        given = {**named, **choice}
        arguments = {param.name: _argument(param, given[param.name], descriptors or {})
                     for param in function.params if param.name in given}
        if (key := freeze(arguments)) in seen:
            continue
        seen.add(key)
        try:
            with driver.compiling():
                built = build_kernel(function, arguments, target, launch_options(function.__name__, given, current))
        except StaticAssertionError:
            if len(choices) == 1:
                raise
            continue  # tuning passes this config over
        written |= _may_write(built)
    return [name for name, thing in named.items() if name in written and _is_tensor(thing)]


def adapt(wrapping: ModuleType) -> None:
    """Takes `torch._higher_order_ops.triton_kernel_wrap`."""

    def identify_accessed_tensors(kernel: JITFunction | Autotuner, kwargs: Mapping[str, object],
                                  tma_descriptor_metadata: Descriptors) -> object:
        from torch._inductor.dependencies import ReadWrites, StarDep

        as_set = wrapping.OrderedSet
        reads = as_set(StarDep(name) for name, thing in kwargs.items() if _is_tensor(thing))
        writes = as_set(map(StarDep, written_names(kernel, kwargs, tma_descriptor_metadata)))
        return wrapping.TensorAccesses(ReadWrites(reads, writes, as_set()), can_fuse_epilogue=False)

    if hasattr(wrapping, "identify_accessed_tensors"):
        vars(wrapping)["identify_accessed_tensors"] = identify_accessed_tensors
    else:  # an earlier torch
        vars(wrapping)["identify_mutated_tensors"] = lambda kernel, kwargs, descriptors=None: written_names(
            kernel, kwargs, descriptors)
