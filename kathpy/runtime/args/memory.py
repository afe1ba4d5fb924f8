"""Where an array's elements are, found through whichever protocol it speaks and without a copy.

No array library is imported: an object of one can only be here if the caller has imported it.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

_WIDTHS = (8, 16, 32, 64)
# Triton's spelling of the element types, by the names that torch, NumPy and Triton give them.
SPELLINGS = {
    "bool": "i1", "int1": "i1", "u1": "i1", "half": "fp16", "float": "fp32", "double": "fp64", "bfloat16": "bf16",
    **{f"int{bits}": f"i{bits}" for bits in _WIDTHS},
    **{f"uint{bits}": f"u{bits}" for bits in _WIDTHS},
    **{f"float{bits}": f"fp{bits}" for bits in _WIDTHS[1:]},
    **{f"float8{name}": f"fp8{name}" for name in ("e4nv", "e5", "e4b8", "e5b16", "e4b15")},
    "float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5", "float8_e4m3fnuz": "fp8e4b8", "float8_e5m2fnuz": "fp8e5b16",
}
SPELLINGS.update({spelling: spelling for spelling in list(SPELLINGS.values())})

_BUFFER_KINDS = {code: kind for kind, codes in {"b": "?", "i": "bhilqn", "u": "BHILQNcP", "f": "efd"}.items()
                 for code in codes}
_KIND_NAMES = {"i": "int", "u": "uint", "f": "float"}
_DLPACK_NAMES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 6: "bool", 10: "float8_e4m3fn",
                 11: "float8_e4m3fnuz", 12: "float8_e5m2", 13: "float8_e5m2fnuz"}
_DLPACK_DEVICES = {1: "cpu", 2: "cuda:{}", 3: "cpu", 10: "hip:{}", 13: "cuda:{}"}
# A tensor without memory has its offset from null for an address. Real memory is nearly always above any such offset.
HIGH_ADDRESS = 1 << 40
_LEGACY_STREAM = 1  # in the array protocols as in the driver

# Names the device of an address. `launching.devices`, which knows the drivers, sets it.
gpu_holding: Callable[[int], str] = lambda address: ""  # noqa: E731


class Memory:
    """An array as a kernel sees it. `start` and `size` are the bytes of the whole storage behind a view."""

    __slots__ = ("address", "spelling", "device", "writable", "start", "size", "stream", "keeper")

    def __init__(self, address: int, element: str, device: str, extent: tuple[int, int], writable: bool = True) -> None:
        self.address = address
        self.spelling = "*" + element
        self.device = device  # "cpu", "cuda:0", ...; "" if it cannot be told
        self.writable = writable
        self.start, self.size = extent  # the size is 0 if it cannot be told
        self.stream: int | None = None  # on which a GPU's array is being made, if its library says
        self.keeper: object = None  # without which the memory may go


class Loan(int):
    """The address of an array that has a `stream` or a `keeper`. Holding the number holds the memory."""

    memory: Memory


def address_of(memory: Memory) -> int:
    if memory.device == "cpu" and memory.keeper is None:
        return memory.address
    loan = Loan(memory.address)
    loan.memory = memory
    return loan


def torch_device(name: str) -> str:
    """Torch for ROCm calls AMD's GPUs "cuda" too, and under `--cuda-as-cpu` that is the CPU's name."""
    if not name.startswith("cuda"):
        return name
    if os.environ.get("KATHPY_CUDA_AS_CPU"):
        return "cpu"
    return name.replace("cuda", "hip") if sys.modules["torch"].version.hip else name


def element_spelling(dtype: object) -> str:
    name = str(getattr(dtype, "__name__", dtype)).rpartition(".")[2]
    if name not in SPELLINGS:
        raise TypeError(f"its element type, {dtype}, is not one of Triton's")
    return SPELLINGS[name]


def _element_of_kind(kind: str, size: int) -> str:
    """From the letter and the bytes that the array interfaces use."""
    return "i1" if kind == "b" else element_spelling(f"{_KIND_NAMES.get(kind, kind)}{8 * size}")


def span(address: int, shape: Sequence[int], strides: Sequence[int] | None, item: int) -> tuple[int, int]:
    """The lowest address of a strided array and the bytes that it covers. No strides means contiguous."""
    if 0 in shape:
        return address, 0
    if strides is None:
        for length in shape:
            item *= length
        return address, item
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides)]
    return address + sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + item


def merged(ranges: Mapping[int, range | None]) -> list[tuple[range, list[int]]]:
    """Those that overlap as one, with their keys. Empty ones are left out."""
    groups: list[tuple[range, list[int]]] = []
    for start, stop, key in sorted([(each.start, each.stop, key) for key, each in ranges.items() if each]):
        if groups and start < groups[-1][0].stop:
            last, keys = groups[-1]
            groups[-1] = range(last.start, max(last.stop, stop)), [*keys, key]
        else:
            groups.append((range(start, stop), [key]))
    return groups


def tensor_address(tensor: Any) -> int:
    """Of a torch tensor, if its elements are there as they appear."""
    address: int = tensor.data_ptr()
    if tensor.is_neg() or tensor.is_conj():
        raise ValueError("its memory holds other signs than it shows; pass a copy from resolve_neg() or resolve_conj()")
    if address < HIGH_ADDRESS and tensor.numel() and address in (0, tensor.storage_offset() * tensor.element_size()):
        kind = "tensor" if type(tensor).__name__ == "Tensor" else type(tensor).__name__
        raise ValueError(f"this {kind} on {tensor.device} has elements, but no memory; pass a plain tensor, such as "
                         "the values() of a nested one or the to_local() of a distributed one")
    return address


def _from_data_ptr(array: Any) -> Memory:
    if is_instance(array, "torch", "Tensor"):
        address = tensor_address(array)
    else:
        address = array.data_ptr() if callable(array.data_ptr) else array.data_ptr
    owner = array
    while not hasattr(owner, "untyped_storage") and getattr(owner, "base", None) is not None:
        owner = owner.base  # of a reinterpreted tensor
        if hasattr(owner, "__array_interface__"):
            memory = _from_numpy(owner)
            return Memory(address, element_spelling(array.dtype), "cpu", (memory.start, memory.size), memory.writable)
    extent = address, 0
    storage = owner.untyped_storage() if hasattr(owner, "untyped_storage") else None
    if storage is not None and hasattr(storage, "nbytes"):
        extent = storage.data_ptr(), storage.nbytes()
    if not hasattr(array, "dtype"):
        raise TypeError("it has a data_ptr but no dtype")
    device = str(getattr(array, "device", "")).replace("cpu:0", "cpu")
    if is_instance(getattr(array, "device", None), "torch", "device"):
        device = torch_device(device)
    return Memory(address, element_spelling(array.dtype), "cuda:0" if device == "cuda" else device, extent)


def _item_bytes(interface: dict[str, Any]) -> int:
    return int(interface["typestr"][2:] or 8)


def _interface_span(interface: dict[str, Any]) -> tuple[int, int]:
    return span(interface["data"][0], interface["shape"], interface.get("strides"), _item_bytes(interface))


def _from_interface(interface: dict[str, Any], device: str, element: str = "") -> Memory:
    (address, read_only), typestr = interface["data"], interface["typestr"]
    if typestr[0] == ">":
        raise TypeError("its elements are big-endian")
    element = element or _element_of_kind(typestr[1], _item_bytes(interface))
    return Memory(address, element, device, _interface_span(interface), not read_only)


def _from_numpy(array: Any) -> Memory:
    memory = _from_interface(array.__array_interface__, "cpu", element_spelling(array.dtype.name))
    while getattr(array, "base", None) is not None and hasattr(array.base, "__array_interface__"):
        array = array.base
        memory.start, memory.size = _interface_span(array.__array_interface__)
    return memory


def _from_cuda_interface(array: Any) -> Memory:
    interface = array.__cuda_array_interface__
    address = interface["data"][0]
    memory = _from_interface(interface, gpu_holding(address) if address else "")
    memory.stream = interface.get("stream")
    return memory


class _Buffer(ctypes.Structure):
    """Py_buffer, of which only the first field is read."""

    _fields_ = [("address", ctypes.c_size_t), ("rest", ctypes.c_size_t * 15)]


def _buffer_address(view: memoryview) -> int:
    buffer = _Buffer()
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(view), ctypes.byref(buffer), 0x11C)  # PyBUF_FULL_RO
    address: int = buffer.address
    ctypes.pythonapi.PyBuffer_Release(ctypes.byref(buffer))
    return address


def _from_buffer(array: Any) -> Memory:
    with memoryview(array) as view, memoryview(view.obj) as whole:
        kind = _BUFFER_KINDS.get(view.format.lstrip("@=<"))
        if kind is None:
            raise TypeError(f"its element format, {view.format!r}, is not one of Triton's")
        extent = span(_buffer_address(whole), whole.shape or (), whole.strides, whole.itemsize)
        return Memory(_buffer_address(view), _element_of_kind(kind, view.itemsize), "cpu", extent, not view.readonly)


class _DLTensor(ctypes.Structure):
    _fields_ = [("data", ctypes.c_size_t), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32),
                ("rank", ctypes.c_int32), ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8),
                ("lanes", ctypes.c_uint16), ("shape", ctypes.POINTER(ctypes.c_int64)),
                ("strides", ctypes.POINTER(ctypes.c_int64)), ("byte_offset", ctypes.c_uint64)]


def _from_dlpack(array: Any) -> Memory:
    """The capsule is only read, so it frees itself, and the memory with it if that was made for this export."""
    capsule = array.__dlpack__()
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi))
    tensor = _DLTensor.from_address(unwrap(capsule, b"dltensor"))
    name = _DLPACK_NAMES.get(tensor.code if tensor.lanes == 1 else -1, f"DLPack type {tensor.code}")
    device = _DLPACK_DEVICES.get(tensor.device_type, f"DLPack device {tensor.device_type}").format(tensor.device_id)
    address, item = tensor.data + tensor.byte_offset, tensor.bits // 8
    strides = [stride * item for stride in tensor.strides[:tensor.rank]] if tensor.strides else None
    memory = Memory(address, element_spelling(name.format(tensor.bits)), device,
                    span(address, tensor.shape[:tensor.rank], strides, item))
    # An export that names no stream is made ready on the default one.
    memory.keeper, memory.stream = capsule, _LEGACY_STREAM if device.startswith("cuda") else 0
    return memory


def is_instance(thing: object, module: str, name: str) -> bool:
    """`isinstance` with a class of a library that may not have been imported."""
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def protocol_of(thing: object) -> Callable[[Any], Memory] | None:
    """The function that describes this object, or None if it is not an array."""
    if hasattr(thing, "data_ptr"):
        return _from_data_ptr
    if is_instance(thing, "numpy", "ndarray"):
        return _from_numpy
    if hasattr(thing, "__cuda_array_interface__"):
        return _from_cuda_interface
    try:
        memoryview(thing).release()  # type: ignore[arg-type]
    except (TypeError, BufferError):
        return _from_dlpack if hasattr(thing, "__dlpack__") else None
    return _from_buffer


def describe(array: object) -> Memory:
    """Raises TypeError, with a reason that follows the argument's name, if kernels cannot take `array`."""
    protocol = protocol_of(array)
    if protocol is None:
        raise TypeError(f"a {type(array).__name__} is neither a number nor an array")
    return protocol(array)
