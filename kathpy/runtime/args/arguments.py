"""Turns a launch's arguments into numbers for the kernel, and into what its code is specialised on.

There are two walks over the same leaves, in the same order. Every launch takes the quick one, `READERS`,
which collects the numbers and a kind for each argument. Only a new combination of kinds takes the
thorough one: `Checker` refuses what is wrong, and `specialise` describes the rest to the frontend.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from ctypes import addressof, c_char
from math import gcd
from operator import index
from typing import Any

from kathpy.bir.ir import Function
from kathpy.frontend.constants import constexpr, same_kind
from kathpy.frontend.dtypes import dtype, pointer_type, str_to_ty
from kathpy.frontend.function import Source
from kathpy.frontend.parameters import Descriptor, Known, Runtime
from kathpy.lazy import lazy
from kathpy.runtime.args.memory import Memory, address_of, describe, is_instance, protocol_of, tensor_address
from kathpy.runtime.args.wrappers import TensorDescriptor
from kathpy.runtime.errors import ArgumentError, IntegerRangeError

_written_parameters = lazy("runtime.args.effects:written_parameters")

Reader = Callable[[Any, list[float]], Hashable]  # appends an argument's numbers, and returns its kind

DIVISOR = 16
_CONSTANTS = (type(None), str, constexpr, dtype, Source)


def freeze(constant: object) -> Hashable:
    """A key that tells apart constants which Python finds equal, such as 1, 1.0 and True, or 0.0 and -0.0."""
    kind: Any = type(constant)
    if kind is int or kind is str or constant is None:
        return constant
    if kind is bool:
        return kind, constant
    if isinstance(constant, float):
        return kind, constant.hex()
    if isinstance(constant, (tuple, list)):
        return kind, *map(freeze, constant)
    if isinstance(constant, dict):
        return kind, *map(freeze, constant.items())
    if isinstance(constant, constexpr):
        return freeze(constant.value)
    if kind.__hash__ is None or is_instance(constant, "torch", "Tensor"):  # a tensor's hash ignores its value
        return kind, repr(constant)
    return kind, constant


def _integer_spelling(number: int) -> str:
    if -2**31 <= number < 2**31:
        return "i32"
    if -2**63 <= number < 2**64:
        return "i64" if number < 2**63 else "u64"
    raise OverflowError(f"{number} does not fit in 64 bits")


def _read_int(number: int, values: list[float]) -> Hashable:
    """The kind of an int32 is whether it is 1."""
    values.append(number)
    if -0x8000_0000 <= number <= 0x7FFF_FFFF:
        return number == 1
    return _integer_spelling(number), 0 < number < 2**32  # a parameter declared in 32 bits can take only these


def _read_bool_or_float(number: float, values: list[float]) -> Hashable:
    values.append(number)
    return type(number).__name__


def _read_torch(tensor: Any, values: list[float]) -> Hashable:
    values.append(tensor_address(tensor))
    return tensor.dtype if tensor.is_cpu else (tensor.dtype, tensor.device)


def _read_numpy(array: Any, values: list[float]) -> Hashable:
    try:
        values.append(addressof(c_char.from_buffer(array)))
    except (TypeError, ValueError):  # strided, read-only or empty
        return _read_array(array, values)
    return "numpy", array.dtype


def _read_buffer(array: Any, values: list[float]) -> Hashable:
    view = memoryview(array)
    try:
        values.append(addressof(c_char.from_buffer(view)))
    except (TypeError, ValueError):
        return _read_array(array, values)
    return "buffer", view.format


def _read_data_ptr(array: Any, values: list[float]) -> Hashable:
    values.append(array.data_ptr())
    return "data_ptr", str(array.dtype), str(getattr(array, "device", ""))


def _read_array(array: object, values: list[float]) -> Hashable:
    memory = describe(array)
    values.append(address_of(memory))
    return memory.spelling, memory.device, memory.writable, memory.keeper is None


def _read_tuple(items: tuple[object, ...], values: list[float]) -> Hashable:
    return type(items), *[READERS[type(item)](item, values) for item in items]


def _read_descriptor(descriptor: TensorDescriptor, values: list[float]) -> Hashable:
    kind = READERS[type(descriptor.base)](descriptor.base, values)
    values += map(index, (*descriptor.shape, *descriptor.strides))
    form = descriptor.padding, bool(descriptor.round_f32_to_tf32), *descriptor.block_shape
    return kind, *form, *_descriptor_divisors(descriptor)


def _descriptor_divisors(descriptor: TensorDescriptor) -> list[int]:
    """Of its lengths and strides. Rows are often aligned to 16 bytes without being a multiple of 16 elements."""
    numbers = [1] * (len(descriptor.shape) - 1) + [*map(index, (descriptor.shape[-1], *descriptor.strides))]
    return [gcd(number, DIVISOR) for number in numbers]


def without_numpy(thing: Any) -> Any:
    return thing.item() if is_instance(thing, "numpy", "generic") else thing


def _as_number(thing: object) -> object:
    """NumPy's scalars and subclasses of numbers as Python's own; anything else as it is."""
    thing = without_numpy(thing)
    if isinstance(thing, (int, float)) and type(thing) is not bool:
        return int(thing) if isinstance(thing, int) else float(thing)
    return thing


def _read_other(thing: object, values: list[float]) -> Hashable:
    if isinstance(thing, _CONSTANTS):
        return "constant", freeze(thing)
    number = _as_number(thing)
    if type(number) in (bool, int, float):
        return READERS[type(number)](number, values)
    if isinstance(thing, tuple):
        return _read_tuple(thing, values)
    return _read_descriptor(thing, values) if isinstance(thing, TensorDescriptor) else _read_array(thing, values)


# By name, so that no library is imported.
_QUICK_READERS: dict[str, Reader] = {
    "torch.Tensor": _read_torch, "numpy.ndarray": _read_numpy, "array.array": _read_buffer, "mmap.mmap": _read_buffer,
    "builtins.bytearray": _read_buffer, "builtins.memoryview": _read_buffer, "_ctypes.Array": _read_buffer}


class _Readers(dict[type, "Reader"]):
    def __missing__(self, kind: type) -> Reader:
        known = (_QUICK_READERS.get(f"{base.__module__}.{base.__name__}") for base in kind.__mro__)
        fallback = _read_data_ptr if callable(getattr(kind, "data_ptr", None)) else _read_other
        return self.setdefault(kind, next(filter(None, known), fallback))


READERS = _Readers({int: _read_int, bool: _read_bool_or_float, float: _read_bool_or_float, tuple: _read_tuple,
                    type(None): lambda nothing, values: None})


def leaves(things: Iterable[object]) -> list[object]:
    """The object behind each number that the readers collect."""
    found: list[object] = []
    for thing in things:
        if isinstance(thing, tuple):
            found += leaves(thing)
        elif isinstance(thing, TensorDescriptor):
            found += [thing.base, *thing.shape, *thing.strides]
        elif not isinstance(thing, _CONSTANTS):
            found.append(thing)
    return found


class Checker:
    """Checks the run-time arguments of one launch. Each refusal names its argument."""

    def __init__(self, kernel_name: str) -> None:
        self.kernel_name = kernel_name
        self.arrays: list[tuple[str, object, Memory]] = []

    def refuse(self, name: str, reason: str, hint: str = "", kind: type[ArgumentError] = ArgumentError) -> Exception:
        return kind(f"{self.kernel_name}: argument {name!r}: {reason}", hint)

    def check(self, name: str, thing: object, declared: dtype | None = None) -> None:
        """Refuse an argument that kernels cannot take, and note the arrays in it."""
        thing = _as_number(thing)
        if isinstance(thing, tuple):
            for position, item in enumerate(thing):
                self.check(f"{name}.{position}", item)
        elif isinstance(thing, TensorDescriptor):
            self.check(name, thing.base)
            if not all(hasattr(number, "__index__") for number in (*thing.shape, *thing.strides)):
                raise self.refuse(name, f"the shape and strides of {thing} must be integers")
        elif isinstance(thing, (int, float)):
            if isinstance(thing, float) and declared is not None and not declared.bir.is_float:
                raise self.refuse(name, f"it is declared {declared}, and cannot be the float {thing}")
            if isinstance(thing, int) and not -2**63 <= thing < 2**64:
                raise self.refuse(name, "the integer does not fit in 64 bits", kind=IntegerRangeError)
            if declared is not None and declared.bir.is_int and declared.bir.bits < 64 and not -2**31 <= thing < 2**32:
                raise self.refuse(name, f"it is declared {declared}, which cannot hold {thing}", kind=IntegerRangeError)
        elif not isinstance(thing, _CONSTANTS):
            self._check_array(name, thing, declared)

    def _check_array(self, name: str, thing: object, declared: dtype | None) -> None:
        if protocol_of(thing) is None:
            raise self.refuse(name, f"a kernel cannot take a {type(thing).__name__}",
                              "pass a tensor, an array, a buffer, a number, None or a tuple of those; "
                              "or annotate the parameter as tl.constexpr")
        if declared is not None and not declared.is_ptr():
            raise self.refuse(name, f"it is declared {declared}, and cannot be an array")
        try:
            memory = describe(thing)
        except (TypeError, ValueError, RuntimeError, BufferError) as error:
            raise self.refuse(name, str(error)) from None
        if memory.device.partition(":")[0] not in ("", "cpu", "cuda", "hip"):
            raise self.refuse(name, f"it is on {memory.device}, where kernels cannot run",
                              "move it to the CPU or to an NVIDIA or AMD GPU")
        self.arrays.append((name, thing, memory))

    def device(self) -> tuple[str, bool]:
        """Where the arrays are ("" if nowhere), and whether that follows from their kinds alone."""
        placed = [(name, thing, memory.device) for name, thing, memory in self.arrays if memory.device]
        if len({device for _, _, device in placed}) <= 1:
            return placed[0][2] if placed else "", True
        # A GPU can also reach pinned memory, and an empty tensor is not anywhere.
        empty = {name for name, _, memory in self.arrays if not memory.address}
        # So the device is that of an array with elements, and of one on a GPU if there is one.
        first, _, chosen = max(placed, key=lambda array: (array[0] not in empty, array[2] != "cpu"))
        for name, thing, device in placed:
            is_pinned = device == "cpu" and chosen != "cpu" and getattr(thing, "is_pinned", bool)()
            if device != chosen and name not in empty and not is_pinned:
                raise self.refuse(name, f"it is on {device}, but {first!r} is on {chosen}",
                                  "move all the tensors of a launch to one device")
        return chosen, False

    def check_writes(self, function: Function, objects: Sequence[object]) -> None:
        """Refuse a read-only array that the kernel may store to. `objects` has one for each parameter."""
        read_only = {id(thing) for _, thing, memory in self.arrays if not memory.writable}
        if read_only:
            for position in sorted(_written_parameters(function)):
                if id(objects[position]) in read_only:
                    name = function.parameters[position].name
                    raise self.refuse(name, "it is read-only, and the kernel stores to it", "pass a writable copy")


def specialise(thing: object, passed: list[bool], declared: dtype | None = None, *, is_const: bool = False,
               ones: bool = True, divisors: bool = True) -> object:
    """A checked argument in the frontend's terms. `passed` gains, for each number, whether the code needs it."""
    thing = _as_number(thing)
    if isinstance(thing, _CONSTANTS):
        return thing
    if isinstance(thing, tuple):
        items = [specialise(item, passed, is_const=is_const, ones=ones, divisors=divisors) for item in thing]
        return same_kind(thing, items)
    if isinstance(thing, TensorDescriptor):
        passed += [True] * (1 + 2 * len(thing.shape))
        base = describe(thing.base)
        aligned = [1 if base.address % DIVISOR else DIVISOR, *_descriptor_divisors(thing)]
        return Descriptor(str_to_ty(base.spelling[1:]), thing.block_shape, thing.padding, aligned if divisors else (),
                          bool(thing.round_f32_to_tf32))
    if isinstance(thing, (bool, float)):
        kind, number = declared or str_to_ty("fp32" if isinstance(thing, float) else "i1"), 1
    elif isinstance(thing, int):
        kind, number = declared or str_to_ty(_integer_spelling(thing)), thing
        if thing == 1 and ones and kind.bir.is_int:
            passed.append(False)
            return Known(kind, 1)
    else:
        memory = describe(thing)
        kind, number = declared or pointer_type(str_to_ty(memory.spelling[1:]), const=is_const), memory.address
    passed.append(True)
    return Runtime(kind, DIVISOR if divisors and number % DIVISOR == 0 and not kind.bir.is_float else 1)
