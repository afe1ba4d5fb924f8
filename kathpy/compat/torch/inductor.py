"""Runs Inductor so that it writes its kernels for kathpy. Importing this installs the hooks that that takes."""

from __future__ import annotations

import contextlib
import dis
import functools
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, ModuleType

import torch
import torch.utils._triton
from torch._inductor import config
from torch._inductor.codegen import wrapper
from torch._inductor.codegen.triton import TritonKernel
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.utils import sympy_product
from torch._inductor.virtualized import V

import kathpy.compat.torch.lowerings  # noqa: F401 (for its hooks)
from kathpy.compat.torch.buffers import LEAST_BYTES
from kathpy.compat.torch.choices import Choices
from kathpy.compat.torch.hooks import Function, instead_of, is_ours
from kathpy.frontend.constants import constexpr
from kathpy.frontend.function import ConstexprFunction
from kathpy.runtime.cache import compiler_hash
from kathpy.runtime.launching.function import JITFunction

# A kernel compiles here in less time than a worker process takes to import torch.
_SETTINGS = {"inductor_choices_class": Choices, "compile_threads": 1}
# Options that time kernels on a GPU, or write them in a GPU's forms, change nothing on a CPU.
_FOR_GPUS = ("benchmark_kernel", "benchmark_fusion", "benchmark_combo_kernel", "graph_partition",
             "triton.use_block_ptr", "triton.use_tensor_descriptor")
_ON_A_CPU = {"max_autotune_gemm_backends": "ATEN", "max_autotune_conv_backends": "ATEN",
             **dict.fromkeys(_FOR_GPUS, False)}


def _is_on_a_cpu(inputs: Sequence[object]) -> bool:
    return all(thing.device.type == "cpu" for thing in inputs if isinstance(thing, torch.Tensor))


@contextlib.contextmanager
def _choosing(cache_tag: str) -> Iterator[None]:
    with V.set_choices_handler(Choices()), torch.compiler.config.patch(cache_key_tag=cache_tag):
        yield


def compile_with_kathpy(graph: torch.fx.GraphModule, inputs: Sequence[object],
                        inner_compile: Function = compile_fx_inner, config_patches: Mapping[str, object] | None = None,
                        *args: object, **kwargs: object) -> object:
    """Inductor's `compile_fx`."""
    patches = dict(config_patches or {})
    with config.patch(patches):
        is_for_triton, runs_without_python = config.cpu_backend == "triton", config.cpp_wrapper or config.fx_wrapper
    if is_for_triton and runs_without_python:
        patches["cpu_backend"] = "cpp"
    if runs_without_python or not is_for_triton:
        return compile_fx(graph, inputs, inner_compile, patches, *args, **kwargs)
    if _is_on_a_cpu(inputs):
        patches |= _ON_A_CPU
    # Torch 2.11 leaves the choices' own key out of its caches' keys.
    ours = _choosing(torch.compiler.config.cache_key_tag + Choices().uuid())
    # The backward pass is compiled later, and maybe on another thread.
    return ours(compile_fx)(graph, inputs, ours(inner_compile), patches | _SETTINGS, *args, **kwargs)


def adapt_plain_compile(compiling: ModuleType) -> None:
    """Takes `torch._inductor.compile_fx`, when kathpy stands in for Triton."""

    @functools.wraps(compile_fx)
    def compile_any(model_: torch.fx.GraphModule, example_inputs_: Sequence[object], *args: object,
                    **kwargs: object) -> object:
        is_new = not is_ours() and _is_on_a_cpu(example_inputs_)  # `compile_fx` calls itself
        chosen: Function = compile_with_kathpy if is_new else compile_fx
        return chosen(model_, example_inputs_, *args, **kwargs)

    vars(compiling)["compile_fx"] = compile_any


@instead_of(TritonKernel, "gen_common_triton_imports")
def _imports(original: Function) -> str:
    return "from kathpy.compat.torch.kernels import *\n"


@instead_of(torch.utils._triton, "triton_hash_with_backend")
def _compiler_hash(original: Function) -> str:
    return compiler_hash()


@instead_of(TritonKernel, "want_no_x_dim")
def _keep_the_axis_of_one_row(original: Function, kernel: TritonKernel) -> bool:
    """Inductor drops the axis of a fixed block of one row, and then fails on some indices."""
    return False


@instead_of(wrapper.PythonWrapperCodegen, "make_allocation")
def _keep_if_large(original: Callable[..., str], code: wrapper.PythonWrapperCodegen, name: str, device: torch.device,
                   dtype: torch.dtype, shape: Sequence[object], *args: object, **kwargs: object) -> str:
    """The line that allocates a buffer."""
    line = original(code, name, device, dtype, shape, *args, **kwargs)
    if V.graph.sizevars.statically_known_lt(sympy_product(shape) * dtype.itemsize, LEAST_BYTES):
        return line
    while hasattr(code, "parent_wrapper"):  # of a branch or a loop's body
        code = code.parent_wrapper
    code.add_import_once("from kathpy.compat.torch.buffers import kept_empty")
    return line.replace("empty_strided_cpu(", "kept_empty(")


# Inductor copies a user's kernel into its own file as text. This adds the globals that it would leave behind.

def _globals_read(kernel: JITFunction | ConstexprFunction, seen: set[str]) -> Iterator[tuple[str, object]]:
    """By a kernel and its helpers, each name once."""
    fn = kernel.fn
    codes = [fn.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    loaded = [op.argval for code in codes for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"]
    for name in loaded:
        if name in fn.__globals__ and name not in seen:
            seen.add(name)
            thing = fn.__globals__[name]
            yield name, thing
            if isinstance(thing, (JITFunction, ConstexprFunction)):
                yield from _globals_read(thing, seen)


def _definition(name: str, thing: object) -> str:
    """A line that binds a name in another module as it is bound in the user's, if there can be one."""
    if isinstance(thing, ModuleType):
        return f"import {thing.__name__} as {name}"
    if isinstance(thing, JITFunction):
        return f"{name} = {thing.__name__}"  # Inductor copies the text, but forgets `import helper as other`
    if isinstance(thing, (float, tuple)):
        return f"{name} = {thing!r}"
    language = (module for module in list(sys.modules) if module.startswith("kathpy.language"))
    for module in (*language, "kathpy", getattr(thing, "__module__", "kathpy")):
        members = sys.modules.get(module)
        for attribute in dir(members) if module == "kathpy" else vars(members):
            if getattr(members, attribute, None) is thing:
                return f"from {module} import {attribute} as {name}"
    return ""


def _with_our_globals(copy_source: Callable[..., str]) -> Callable[..., str]:
    """Inductor's copy imports only what comes from a module named `triton`."""

    @functools.wraps(copy_source)
    def copy(kernel: object, *args: object, **kwargs: object) -> str:
        text = copy_source(kernel, *args, **kwargs)
        if is_ours():
            text = text.replace("\nfrom triton.language", "\nfrom kathpy.language")  # of a real Triton's kernel
        if not isinstance(kernel, JITFunction):
            return text
        text = re.sub(r"(?m)^(\w+): kathpy[\w.]+ = ", r"\1 = ", text)  # an annotation, spelled by its class's module
        copied = (int, str, constexpr, ConstexprFunction)
        lines = [_definition(name, thing) for name, thing in _globals_read(kernel, {"tl", "triton", kernel.__name__})
                 if not isinstance(thing, copied)]
        return "\n".join([text, *filter(None, lines), ""])

    return copy


wrapper.user_defined_triton_kernel_transitive_closure_source_code = _with_our_globals(
    wrapper.user_defined_triton_kernel_transitive_closure_source_code)
