"""Which name of which `triton` module is which of ours. `triton.language` is simply `kathpy.language`."""

import importlib
from functools import cache, partial
from importlib.machinery import ModuleSpec
from types import ModuleType

TRITON_VERSION = "3.7.1"  # FLA refuses to run earlier ones on Hopper, for a fault that was Triton's own

# Modules that are one of ours as it is.
ALIASES = {
    "triton.language": "kathpy.language",
    "triton.testing": "kathpy.testing",
    "triton.knobs": "kathpy.compat.knobs",
    "triton.runtime.driver": "kathpy.compat.driver",
    "triton.tools.mxfp": "kathpy.compat.torch.mxfp",
}

# The names of the others. One that `_HOMES` lacks is absent: see `absent`.
MODULES = {f"triton.{module}".rstrip("."): names.split() for module, names in {
    "": "jit autotune heuristics Config cdiv next_power_of_2 compile constexpr_function aggregate JITFunction "
        "KernelInterface MockTensor TensorWrapper reinterpret set_allocator must_use_result TritonError "
        "CompilationError InterpreterError OutOfResources AsyncCompileMode FutureKernel language runtime compiler "
        "backends errors knobs testing tools",
    "_utils": "TRITON_MAX_TENSOR_NUMEL BITWIDTH_DICT type_canonicalisation_dict canonicalize_dtype "
              "canonicalize_ptr_dtype get_primitive_bitwidth is_power_of_two is_namedtuple validate_block_shape "
              "get_iterable_path set_iterable_path find_paths_if",
    "errors": "TritonError",
    "backends": "backends Backend BaseBackend DriverBase",
    "backends.compiler": "GPUTarget BaseBackend Language",
    "backends.driver": "DriverBase GPUDriver Benchmarker",
    "compiler": "compile ASTSource IRSource CompiledKernel CompilationError LazyDict make_backend get_cache_key",
    "compiler.compiler": "compile ASTSource IRSource CompiledKernel GPUTarget BaseBackend OutOfResources AsmDict "
                         "LazyDict CompileTimer make_backend max_shared_mem triton_key get_cache_manager parse "
                         "filter_traceback convert_type_repr prototype_pattern ptx_prototype_pattern arg_type_pattern "
                         "ptx_arg_type_pattern",
    "compiler.errors": "CompilationError CompileTimeAssertionFailure UnsupportedLanguageConstruct TritonError",
    "experimental": "",
    "runtime": "autotune Autotuner Config heuristics Heuristics JITFunction KernelInterface MockTensor TensorWrapper "
               "reinterpret InterpreterError OutOfResources RemoteCacheBackend RedisRemoteCacheBackend driver",
    "runtime._allocation": "set_allocator set_profile_allocator NullAllocator Allocator Buffer _allocator",
    "runtime._async_compile": "AsyncCompileMode FutureKernel active_mode",
    "runtime.autotuner": "autotune Autotuner Config heuristics Heuristics KernelInterface AutotunerError JITFunction "
                         "OutOfResources PTXASError",
    "runtime.build": "compile_module_from_src platform_key _build",
    "runtime.cache": "CacheManager FileCacheManager RemoteCacheBackend RedisRemoteCacheBackend RemoteCacheManager "
                     "get_cache_manager get_dump_manager get_override_manager get_cache_key make_so_cache_key "
                     "triton_key _base32",
    "runtime.errors": "AutotunerError InterpreterError OutOfResources PTXASError TritonError",
    "runtime.jit": "jit JITFunction JITCallable KernelInterface KernelParam constexpr_function ConstexprFunction "
                   "BoundConstexprFunction MockTensor TensorWrapper reinterpret mangle_type type_canonicalisation_dict "
                   "get_full_name get_jit_fn_file_line DependenciesFinder JitFunctionInfo compute_cache_key "
                   "convert_to_tuple_if_list create_function_from_signature serialize_specialization_data "
                   "TRITON_MODULE GLUON_MODULE",
    "tools": "",
    "tools.ragged_tma": "create_ragged_descriptor to_ragged_indices load_ragged store_ragged atomic_add_ragged",
    "tools.tensor_descriptor": "TensorDescriptor",
}.items()}

# Modules that have any name, and absent unless it is in `_ALSO`. Each is followed by the modules inside it.
_GLUON = "triton.experimental.gluon"
_INSIDES = {
    "triton": "_C _filecheck _internal_testing profiler",
    "triton._C": "libtriton libproton libtriton.ir libtriton.linear_layout",
    "triton.backends": "amd amd.compiler amd.driver nvidia nvidia.compiler nvidia.driver",
    "triton.compiler": "code_generator make_launcher",
    "triton.profiler": "context flags hooks hooks.hook hooks.instrumentation hooks.launch language mode profile proton "
                       "scope specs state viewer",
    "triton.runtime": "interpreter",
    "triton.tools": "build_extern compile disasm link triton_to_gluon_translater triton_to_gluon_translater.translator "
                    "triton_to_gluon_translater.translator_helpers",
    "triton.experimental": "gluon",
    _GLUON: "_compiler _runtime amd amd.gfx1250 nvidia nvidia.blackwell nvidia.hopper language",
    f"{_GLUON}.language": "_core _layouts _math _semantic _standard extra amd nvidia",
    f"{_GLUON}.language.amd": "_layouts _ops cdna3 cdna4 cdna4.async_copy gfx1250 gfx1250.async_copy gfx1250.mbarrier "
                              "gfx1250.tdm rdna3 rdna4",
    f"{_GLUON}.language.nvidia": "ampere ampere.async_copy ampere.mbarrier blackwell blackwell.float2 blackwell.tma "
                                 "hopper hopper.mbarrier hopper.tma",
}
ABSENT_MODULES = {f"{parent}.{child}" for parent, children in _INSIDES.items() for child in children.split()}
_ALSO = ("InterpretedFunction", "get_cache_invalidating_env_vars", "CudaDriver", "HIPDriver", "GluonJITFunction",
         "constexpr_function", "aggregate", "must_use_result")

# `theirs=ours` where the names differ.
_HOMES = {
    "errors": "TritonError=KathpyError CompilationError=CompileError UnsupportedLanguageConstruct=CompileError "
              "CompileTimeAssertionFailure=StaticAssertionError OutOfResources PTXASError=ToolchainError "
              "InterpreterError=KathpyError",
    "limits": "TRITON_MAX_TENSOR_NUMEL=TILE_ELEMENTS",
    "frontend.aggregates": "aggregate",
    "frontend.foreign": "must_use_result",
    "frontend.function": "constexpr_function=ConstexprFunction ConstexprFunction JITCallable=LiveSource",
    "language.extra.ragged": "to_ragged_indices load_ragged store_ragged atomic_add_ragged",
    "runtime.tuning.autotune": "autotune Autotuner",
    "runtime.tuning.decorated": "heuristics Heuristics Config",
    "runtime.errors": "AutotunerError",
    "runtime.launching.function": "jit JITFunction KernelInterface",
    "runtime.launching.introspection": "KernelParam",
    "runtime.launching.kernel": "CompiledKernel",
    "runtime.launching.devices": "GPUTarget",
    "runtime.args.memory": "type_canonicalisation_dict=SPELLINGS canonicalize_dtype=element_spelling",
    "runtime.args.wrappers": "MockTensor TensorDescriptor TensorWrapper reinterpret create_ragged_descriptor",
    "runtime.sizes": "cdiv next_power_of_2",
    "compat.absent": "GluonJITFunction",
    "compat.compiler": "compile ASTSource BaseBackend make_backend mangle_type max_shared_mem AsyncCompileMode "
                       "FutureKernel active_mode",
    "compat.driver": "backends Backend DriverBase GPUDriver CudaDriver HIPDriver",
    "compat.helpers": "InterpretedFunction NullAllocator set_allocator _allocator=allocator "
                      "BITWIDTH_DICT get_primitive_bitwidth canonicalize_ptr_dtype is_power_of_two is_namedtuple "
                      "validate_block_shape get_iterable_path find_paths_if get_full_name get_jit_fn_file_line "
                      "TRITON_MODULE GLUON_MODULE CacheManager FileCacheManager RemoteCacheBackend get_cache_manager "
                      "get_dump_manager get_override_manager triton_key _base32=base32 get_cache_invalidating_env_vars",
}
_PLACES = {entry.partition("=")[0]: (f"kathpy.{home}", entry.rpartition("=")[2])
           for home, entries in _HOMES.items() for entry in entries.split()}


def our_name(module: str) -> str | None:
    """The module of ours that stands for this one, if one does as it is."""
    return "kathpy" + module.removeprefix("triton") if module.startswith("triton.language.") else ALIASES.get(module)


def exists(module: str) -> bool:
    if not module.startswith("triton.language."):
        return module in MODULES or module in ALIASES or module in ABSENT_MODULES
    try:
        load(module)
    except ModuleNotFoundError:
        return False
    return True


def load(module: str) -> ModuleType:
    """The stand-in for a `triton` module."""
    ours = our_name(module)
    return importlib.import_module(ours) if ours else _made(module)


@cache
def _made(module: str) -> ModuleType:
    made, listed = ModuleType(module), MODULES.get(module, [])
    vars(made).update(__file__=__file__, __path__=[], __all__=listed, __dir__=listed.copy,
                      __getattr__=partial(find, module),
                      __spec__=ModuleSpec(module, None, origin=__file__, is_package=True))
    if module == "triton":
        vars(made)["__version__"] = TRITON_VERSION
    return made


def find(module: str, name: str) -> object:
    is_open = module in ABSENT_MODULES and not name.startswith("__")
    is_listed = name in (_ALSO if is_open else MODULES.get(module, ()))
    if exists(f"{module}.{name}"):
        found: object = load(f"{module}.{name}")
    elif is_listed and name in _PLACES:
        home, ours = _PLACES[name]
        found = getattr(importlib.import_module(home), ours)
    elif is_listed or is_open:
        found = _absent(module, name)
    else:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return vars(load(module)).setdefault(name, found)


def _absent(module: str, name: str) -> object:
    """A file of Gluon needs its decorators, types and constants to be imported. Those are the language's own."""
    from kathpy.compat.absent import absent, gluon_jit

    if module.startswith(_GLUON):
        if name == "jit":
            return gluon_jit
        if name in ("constexpr", "dtype", "builtin") or isinstance(getattr(_core(), name, None), _core().dtype):
            return getattr(_core(), name)
    return absent(module, name)


def _core() -> ModuleType:
    return load("triton.language.core")
