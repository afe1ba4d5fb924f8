"""`--cuda-as-cpu`: lets a script that says "cuda" run where torch has only a CPU.

Torch's functions that take a device are wrapped, and `torch.cuda` describes one imaginary GPU. Wrapping,
unlike a TorchFunctionMode, also holds in other threads and inside `backward`. Torch itself is still told the
truth about the GPU, `is_cuda` and `device`, or its optimisers and autograd would reach for the real thing.

To everyone else a tensor is on "cuda:0", unless it came straight from a call that put it on the CPU. Those are marked,
so that moving one copies it, as a move between devices does. What is computed from them cannot be told apart.
"""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch._subclasses.functional_tensor
import torch.utils._device

from kathpy.compat.torch.cuda_as_cpu import imaginary_gpu

Function = Callable[..., Any]
Wrap = Callable[[Any], object]

_CPU, _GPU = torch.device("cpu"), torch.device("cuda", 0)
_ON_HOST = "_kathpy_on_host"
_real_device = torch.Tensor.device.__get__
_FACTORIES = """arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_permuted empty_strided
    eye full full_like hamming_window hann_window kaiser_window linspace logspace normal ones ones_like rand rand_like
    randint randint_like randn randn_like randperm range scalar_tensor sparse_coo_tensor sparse_csr_tensor tensor
    sparse_csc_tensor sparse_bsr_tensor sparse_bsc_tensor sparse_compressed_tensor tril_indices triu_indices zeros
    zeros_like fft.fftfreq fft.rfftfreq nested.nested_tensor nested.as_nested_tensor Tensor.new Tensor.new_empty
    Tensor.new_empty_strided Tensor.new_full Tensor.new_ones Tensor.new_tensor Tensor.new_zeros
    from_numpy frombuffer""".split()
_TENSOR_TYPES = [f"{kind}Tensor" for kind in "Bool Byte Char Short Int Long Half BFloat16 Float Double".split()]
_REGISTRARS = ("torch.library", "torch._library")  # these register operators for whoever called them


def _on_cpu(device: object) -> object:
    """A bare index means a GPU to torch."""
    is_cuda = type(device) is int or (isinstance(device, (str, torch.device)) and str(device).startswith("cuda"))
    return _CPU if is_cuda else device


def _as_cpu(text: object) -> object:
    """For the kind of a device, or the name of a type of tensor."""
    return text.replace("torch.cuda.", "torch.").replace("cuda", "cpu") if isinstance(text, str) else text


def _converting(position: int | None = None, keyword: str = "device",
                convert: Callable[[object], object] = _on_cpu) -> Callable[[Function], Function]:
    def wrap(function: Function) -> Function:
        @functools.wraps(function)
        def wrapper(*args: object, **kwargs: object) -> object:
            if position is not None and len(args) > position:
                args = (*args[:position], convert(args[position]), *args[position + 1:])
            if keyword in kwargs:
                kwargs[keyword] = convert(kwargs[keyword])
            if kwargs.get("pin_memory"):
                kwargs["pin_memory"] = False
            return function(*args, **kwargs)

        return wrapper

    return wrap


def _is_torchs(module: str) -> bool:
    """Our own modules are told the truth too."""
    return module.partition(".")[0] in ("torch", "kathpy")


def _asked_by_torch(is_registration: bool = False) -> bool:
    frame, module = sys._getframe(), __name__
    while frame.f_back and (module == __name__ or (is_registration and module.startswith(_REGISTRARS))):
        frame = frame.f_back
        module = frame.f_globals.get("__name__", "")
    if module == "torch._dynamo.variables.torch":  # which makes the calls in the function that Dynamo is reading
        return _is_torchs(_being_traced())
    return _is_torchs(module)


def _being_traced() -> str:
    """The module of the function that Dynamo is reading."""
    outermost = getattr(sys.modules["torch._dynamo.symbolic_convert"].tls, "current_tx", None)
    return str(outermost.output.current_tx.f_globals.get("__name__", "")) if outermost else "torch"


def _pretending(pretence: Function) -> Wrap:
    """Makes a function that is `pretence` to all but torch."""
    def wrap(function: Function) -> Function:
        @functools.wraps(function)
        def wrapper(*args: object, **kwargs: object) -> object:
            return (function if _asked_by_torch() else pretence)(*args, **kwargs)

        return wrapper

    return wrap


def _answering(answer: object) -> Wrap:
    return _pretending(lambda *args, **kwargs: answer)


def _is_on_host(thing: object) -> bool:
    return _ON_HOST in getattr(thing, "__dict__", ())


def _making(factory: Function) -> Function:
    convert = _converting()(factory)
    takes_after_a_tensor = factory.__name__.endswith("_like") or factory.__name__.startswith("new")

    @functools.wraps(factory)
    def wrapper(*args: object, **kwargs: object) -> object:
        made, device = convert(*args, **kwargs), kwargs.get("device")
        if device is not None:
            is_for_host = _on_cpu(device) is device and str(device).startswith("cpu")
        elif takes_after_a_tensor or (args and isinstance(args[0], torch.Tensor)):
            is_for_host = bool(args) and _is_on_host(args[0])
        else:
            is_for_host = torch.utils._device.CURRENT_DEVICE is None
        if is_for_host and not any(made is thing for thing in args) and not _asked_by_torch():
            setattr(made, _ON_HOST, True)
        return made

    return wrapper


def _moved(tensor: torch.Tensor, result: torch.Tensor, to_host: bool) -> torch.Tensor:
    if result is tensor and to_host != _is_on_host(tensor):
        result = tensor.clone()
    if to_host:
        setattr(result, _ON_HOST, True)
    return result


_plain_to = _converting(1)(torch.Tensor.to)


def _to(tensor: torch.Tensor, *args: object, **kwargs: object) -> torch.Tensor:
    where = kwargs.get("device", args[0] if args else None)
    result = _plain_to(tensor, *args, **kwargs)
    if isinstance(where, torch.Tensor):
        to_host = _is_on_host(where)
    elif where is None or isinstance(where, torch.dtype):
        to_host = _is_on_host(tensor)
    else:
        to_host = str(where).startswith("cpu")
        if to_host and _asked_by_torch():
            return result  # torch says "cpu" for the GPU too
    return _moved(tensor, result, to_host) if _real_device(result) == _CPU else result


def _device(tensor: torch.Tensor) -> torch.device:
    device = _real_device(tensor)
    return _GPU if device == _CPU and not _is_on_host(tensor) and not _asked_by_torch() else device


def _replace(path: str, wrap: Wrap) -> None:
    """The path starts below `torch`. One that this torch lacks is passed over."""
    *parents, name = path.split(".")
    owner = functools.reduce(lambda inside, part: getattr(inside, part, None), parents, torch)
    if owner is None or not hasattr(owner, name):
        return
    original = getattr(owner, name)
    replacement = wrap(original)
    setattr(owner, name, replacement)
    if operator := torch.jit._builtins._find_builtin(original):
        torch.jit._builtins._register_builtin(replacement, operator)  # TorchScript knows functions by identity


def _counting_integers_too(histc: Function) -> Function:
    """As CUDA's does."""
    @functools.wraps(histc)
    def wrapper(input: torch.Tensor, *args: object, **kwargs: object) -> object:
        return histc(input if input.is_floating_point() else input.double(), *args, **kwargs).to(input.dtype)

    return wrapper


def _registering_for_the_cpu(impl: Function) -> Function:
    """For `Library.impl`. An operator's kernel for CUDA serves the CPU, in place of any other."""
    taken = set()

    @functools.wraps(impl)
    def register(library: torch.library.Library, op_name: object, fn: Function, dispatch_key: str = "",
                 **options: object) -> object:
        key, operator = dispatch_key or library.dispatch_key, (library.ns, str(op_name).rpartition("::")[2])
        if key.endswith("CUDA") and not _asked_by_torch(is_registration=True):
            key, options = key.replace("CUDA", "CPU"), {**options, "allow_override": True}
            taken.add((operator, key, id(library)))
        elif (operator, key, id(library)) in taken:
            return None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            return impl(library, op_name, fn, key, **options)

    return register


class _GeneratorType(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, thing: object) -> bool:
        return isinstance(thing, torch._C.Generator)


class Generator(torch.Generator, metaclass=_GeneratorType):  # type: ignore[misc]
    def __new__(cls, device: object = _CPU) -> Generator:
        made: Generator = super().__new__(cls, _on_cpu(device))
        return made


class _Version(ModuleType):
    @property
    def cuda(self) -> str | None:
        return None if _asked_by_torch() else imaginary_gpu.CUDA_VERSION


def _redirect_tensors() -> None:
    torch.utils._device._device_constructors()  # remembers the functions that `with torch.device(...)` acts on
    for path in _FACTORIES:
        _replace(path, _making)
    for path in ("Tensor._make_wrapper_subclass", "Tensor._make_subclass"):
        _replace(path, lambda function: staticmethod(_converting()(function)))
    for path in ("_ops.OpOverload.__call__", "_ops.OpOverload.redispatch", "_ops.OpOverloadPacket.__call__"):
        _replace(path, _converting())
    _replace("Tensor.to", lambda function: functools.wraps(function)(_to))
    _replace("Tensor.cpu", lambda _: lambda tensor, **rest: tensor.to(_CPU, **rest))
    _replace("Tensor.device", lambda _: property(_device))
    for path in ("utils._device.DeviceContext.__init__", "UntypedStorage.to"):
        _replace(path, _converting(1))
    _replace("Tensor.type", _converting(1, "dtype", _as_cpu))
    _replace("set_default_tensor_type", _converting(0, "t", _as_cpu))
    for path in ("Tensor.cuda", "_subclasses.functional_tensor.FunctionalTensor.cuda"):
        _replace(path, lambda _: lambda tensor, device=None, non_blocking=False, **rest: tensor.to(_GPU, **rest))
    _replace("Tensor.pin_memory", lambda _: lambda tensor, device=None: tensor)
    _replace("Tensor.is_cuda", lambda _: property(lambda tensor: tensor.is_cpu and not _asked_by_torch()))
    for name, answer in {"record_stream": None, "is_pinned": True, "get_device": 0}.items():
        _replace(f"Tensor.{name}", _answering(answer))
    for path in ("histc", "Tensor.histc"):
        _replace(path, _counting_integers_too)
    _replace("Generator", lambda _: Generator)
    torch.serialization.register_package(0, lambda storage: None,
                                         lambda storage, location: storage if location.startswith("cuda") else None)


def _redirect_autocast() -> None:
    _replace("autocast.__init__", imaginary_gpu.autocast_as_on_cuda)
    _replace("amp.GradScaler.__init__", _converting(1, "device", _as_cpu))
    for path in ("amp.custom_fwd", "amp.custom_bwd", "amp.autocast_mode.custom_fwd", "amp.autocast_mode.custom_bwd"):
        _replace(path, _converting(None, "device_type", _as_cpu))
    for name, pretence in imaginary_gpu.autocast_functions().items():
        _replace(name, _pretending(pretence))


def redirect(module: ModuleType) -> None:
    """Takes `torch`."""
    _redirect_tensors()
    _redirect_autocast()
    _replace("library.Library.impl", _registering_for_the_cpu)
    for path, answer in imaginary_gpu.answers().items():
        _replace(path, _answering(answer))
    for path, pretence in imaginary_gpu.pretences().items():
        _replace(path, _pretending(pretence))
    imaginary_gpu.replace_the_rest()
    vars(torch.cuda).update({name: getattr(torch, name) for name in _TENSOR_TYPES})
    torch.version.__class__ = _Version


def redirect_in_dynamo(variables: ModuleType) -> None:
    """Takes `torch._dynamo.variables.tensor`, which answers `is_cuda` and `device` without asking the tensor."""
    kind = variables.TensorVariable
    real_device = kind.method_attr_device

    def is_on_the_gpu(tensor: Any) -> bool:
        return bool(tensor.device == _CPU and not _is_torchs(_being_traced()))

    kind.method_attr_is_cuda = lambda tensor, translator: variables.ConstantVariable.create(is_on_the_gpu(tensor))
    kind.method_attr_device = lambda tensor, translator: (
        variables.ConstantVariable.create(_GPU) if is_on_the_gpu(tensor) else real_device(tensor, translator))
