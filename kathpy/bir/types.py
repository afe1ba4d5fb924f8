"""BIR types: an element and a shape. They are interned, so compare them with `is`.

Integers have no sign; ops do. A shape is a tile before lowering, and the lanes of a vector after.
"""

from __future__ import annotations

Shape = tuple[int, ...]


class Type:
    __slots__ = ("name", "bits", "shape", "count", "element", "is_int", "is_float", "is_pointer", "_pointee", "_shaped")

    def __init__(self, name: str, kind: str, bits: int, pointee: Type | None = None) -> None:
        self.name = name  # of the element
        self.bits = bits  # of the element
        self.shape: Shape = ()
        self.count = 1
        self.element = self
        self.is_int = kind == "int"
        self.is_float = kind == "float"
        self.is_pointer = kind == "pointer"
        self._pointee = pointee
        self._shaped: dict[Shape, Type] = {(): self}

    @property
    def pointee(self) -> Type:
        assert self._pointee is not None, f"{self} is not a pointer"
        return self._pointee

    @property
    def size(self) -> int:
        """Bytes that one element takes in memory."""
        return (self.bits + 7) // 8

    def shaped(self, shape: Shape) -> Type:
        """The same element in another shape."""
        found = self._shaped.get(shape)
        if found is None:
            found = object.__new__(Type)
            for field in Type.__slots__:
                setattr(found, field, getattr(self, field))
            found.shape, found.count = shape, 1
            for length in shape:
                found.count *= length
            found = self._shaped.setdefault(shape, found)
        return found

    def of(self, element: Type) -> Type:
        """Another element in the same shape."""
        return element.shaped(self.shape)

    def __repr__(self) -> str:
        return f"{self.name}[{', '.join(map(str, self.shape))}]" if self.shape else self.name

    def __reduce__(self) -> tuple[object, ...]:
        return named, (self.name, self.shape)


VOID = Type("void", "void", 0)
I1, I8, I16, I32, I64 = (Type(f"i{bits}", "int", bits) for bits in (1, 8, 16, 32, 64))
F16, F32, F64 = (Type(f"f{bits}", "float", bits) for bits in (16, 32, 64))
BF16 = Type("bf16", "float", 16)
F8E4NV, F8E5, F8E4B8, F8E5B16, F8E4B15 = (Type(f"f8{name}", "float", 8)
                                          for name in ("e4nv", "e5", "e4b8", "e5b16", "e4b15"))

INTS = {t.bits: t for t in (I1, I8, I16, I32, I64)}
FLOATS = (F8E4NV, F8E5, F8E4B8, F8E5B16, F8E4B15, F16, BF16, F32, F64)
ELEMENTS = {t.name: t for t in (VOID, *INTS.values(), *FLOATS)}
_POINTERS: dict[Type, Type] = {}


def pointer_to(element: Type) -> Type:
    return _POINTERS.get(element) or _POINTERS.setdefault(element, Type(f"ptr<{element}>", "pointer", 64, element))


def named(name: str, shape: Shape = ()) -> Type:
    """The type whose element prints as `name`. Raises KeyError if there is none."""
    is_pointer = name.startswith("ptr<") and name.endswith(">")
    return (pointer_to(named(name[4:-1])) if is_pointer else ELEMENTS[name]).shaped(shape)


PTR = pointer_to(I8)  # lowered code counts addresses in bytes
