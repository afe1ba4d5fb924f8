"""A kernel with its launch, which is saved as one Python file."""

import ast
import pprint
from dataclasses import dataclass
from typing import NamedTuple

import kathpy.language as tl
from kathpy.frontend.dtypes import pointer_type
from kathpy.frontend.function import Source
from kathpy.frontend.kernel import build_kernel
from kathpy.frontend.parameters import Known, Runtime
from kathpy.frontend.syntax import Origin

_IMPORTS = "import kathpy as triton\nimport kathpy.language as tl\n\n\n"


class Storage(NamedTuple):
    """Memory behind pointer arguments. It reaches exactly as far as the kernel does, rounded to `alignment`."""

    dtype: str
    bound: int | None  # it starts as whole numbers up to this size, or as any values
    alignment: int
    guard_after: bool  # whether its end, or its start, touches an unmapped page


@dataclass(frozen=True)
class Case:
    source: str  # `kernel` and its helpers
    grid: tuple[int, int, int]
    arguments: dict  # name: (dtype, number), or for a pointer (dtype, index of its storage, bytes from the origin)
    storages: tuple[Storage, ...]
    seed: int  # of the data
    fuse: bool  # whether a multiply and an add may round once
    specialise: bool  # on arguments that equal 1 or that 16 divides, as the JIT does

    def text(self, comment=""):
        fields = {**vars(self), "storages": [tuple(storage) for storage in self.storages]}
        del fields["source"]
        heading = "".join(f"# {line}".rstrip() + "\n" for line in comment.splitlines())
        return f"{heading}{_IMPORTS}{self.source.rstrip()}\n\n\nCASE = {pprint.pformat(fields, sort_dicts=False)}\n"

    @staticmethod
    def parse(text):
        source, _, fields = text.partition(_IMPORTS)[2].partition("\nCASE = ")
        fields = ast.literal_eval(fields)
        return Case(source.rstrip(), **{**fields, "storages": tuple(Storage(*row) for row in fields["storages"])})

    def build(self, target, options):
        """The tile BIR, and the arguments that it still takes."""
        names = {"tl": tl}
        origin = Origin("case.py", self.source.splitlines(), names.__getitem__)
        names.update((tree.name, Source(tree, origin)) for tree in ast.parse(self.source).body)
        kinds = {name: self._kind(*argument) for name, argument in self.arguments.items()}
        function = build_kernel(names["kernel"], kinds, target, options)
        return function, [self.arguments[parameter.name] for parameter in function.parameters]

    def _kind(self, dtype, number, offset=None):
        type = getattr(tl, dtype)
        if offset is not None:
            is_aligned = self.specialise and self.storages[number].alignment == 16 and offset % 16 == 0
            return Runtime(pointer_type(type), 16 if is_aligned else 1)
        if not self.specialise or dtype not in ("int32", "int64"):
            return Runtime(type)
        return Known(type, 1) if number == 1 else Runtime(type, 1 if number % 16 else 16)
