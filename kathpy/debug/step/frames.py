"""The code of a Python frame that stands for a jit function: its lines and its branches, and none of its work.

    x = tl.load(p)           step
    for i in range(n):       step; while the next mark is at the line below:
        print(x)                 print(x); step
    return x                 step; return

Each `step` runs the kernel as far as its next mark. The code keeps its variables in a mapping, as a class
body does, so that the stepper can fill them in.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator, Mapping, Sequence
from inspect import CO_NEWLOCALS, CO_OPTIMIZED
from types import CodeType, TracebackType
from typing import Any

from kathpy.bir.builder import Builder
from kathpy.bir.interpret import Interpreter
from kathpy.bir.ir import Function, Value
from kathpy.bir.numbers import unsigned
from kathpy.bir.types import Type
from kathpy.debug.step.marks import Routine
from kathpy.frontend.body.merge import with_tensors
from kathpy.frontend.context import Build
from kathpy.frontend.dtypes import dtype, int64
from kathpy.frontend.kernel import inliner
from kathpy.frontend.tensor import tensor
from kathpy.options import Options
from kathpy.target import Target

STEPPER = "__kathpy__"  # a global of the frame. Reading its attributes runs no Python, so debuggers see no call.


def frame_code(routine: Routine) -> CodeType:
    if routine.code is None:
        header = f"def {routine.tree.name}():\n global {', '.join([STEPPER, *routine.imported])}"
        definition = _placed(routine, header, routine.tree)
        assert isinstance(definition, ast.FunctionDef)
        definition.body += _mirror(routine, routine.body)
        module = compile(ast.Module([definition], []), routine.origin.file, "exec", dont_inherit=True)
        code = next(constant for constant in module.co_consts if isinstance(constant, CodeType))
        routine.code = code.replace(co_flags=code.co_flags & ~(CO_OPTIMIZED | CO_NEWLOCALS))
    return routine.code


def users_frames(traceback: TracebackType | None) -> TracebackType | None:
    """A traceback with only the frames of jit functions, where a post-mortem finds the kernel's variables."""
    if traceback is None:
        return None
    rest, frame = users_frames(traceback.tb_next), traceback.tb_frame
    return TracebackType(rest, frame, traceback.tb_lasti, traceback.tb_lineno) if STEPPER in frame.f_globals else rest


def _placed(routine: Routine, text: str, original: ast.stmt) -> ast.stmt:
    """The statement `text`, all of it at the first line of `original`."""
    (statement,), loc = ast.parse(text).body, routine.origin.locate(original)
    for node in ast.walk(statement):
        vars(node).update(lineno=loc.line, end_lineno=loc.line, col_offset=loc.column - 1,
                          end_col_offset=len(loc.text.encode(errors="replace")))
    return statement


def _in_file(routine: Routine, original: ast.stmt) -> ast.stmt:
    statement = ast.increment_lineno(copy.deepcopy(original), routine.origin.first_line - 1)
    for node in ast.walk(statement):
        for field in "col_offset", "end_col_offset":
            if hasattr(node, field):
                setattr(node, field, getattr(node, field) + len(routine.origin.indent))
    return statement


def _mirror(routine: Routine, statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for node in statements:
        if node in routine.python:
            yield _in_file(routine, node)
        yield _placed(routine, f"{STEPPER}.exhaust({STEPPER}.calls)", node)
        if isinstance(node, ast.Return):
            yield _placed(routine, "return", node)
        elif isinstance(node, ast.With):
            yield from _mirror(routine, node.body)
        elif isinstance(node, (ast.If, ast.For, ast.While)):
            keyword = "if" if isinstance(node, ast.If) else "while"
            branch = _placed(routine, f"{keyword} {STEPPER}.statement == {id(node.body[0])}: pass", node)
            assert isinstance(branch, (ast.If, ast.While))
            branch.body, branch.orelse = list(_mirror(routine, node.body)), list(_mirror(routine, node.orelse))
            yield branch


# Tensors with their values, as Python statements and the debugger see them.
#
# They print as NumPy arrays do, or as lists without NumPy. Operators and `tl` functions work on them: those
# build BIR as ever, which runs when a result is looked at.

class _Computed(Value):
    __slots__ = ("numbers", "tile")

    def __init__(self, type: Type, numbers: list[float], tile: Tile) -> None:
        super().__init__("param", type)
        self.numbers, self.tile = numbers, tile

    @property
    def data(self) -> object:
        """Where users of Triton's interpreter look."""
        return self.tile.numpy()


class Tile(tensor):
    __slots__ = ("_numbers", "_arguments")
    __hash__ = object.__hash__  # debuggers keep sets of what they show

    def __init__(self, type: Type, element: dtype, numbers: list[float], arguments: Mapping[str, range]) -> None:
        super().__init__(_Computed(type, numbers, self), element)
        self._numbers, self._arguments = numbers, arguments

    def _flat(self) -> list[float]:
        bits = self.handle.type.bits
        if bits == 1:
            return list(map(bool, self._numbers))
        return [unsigned(int(x), bits) for x in self._numbers] if self.dtype.is_int_unsigned() else self._numbers

    def tolist(self) -> object:
        """Nested lists of Python's numbers, or one number for a scalar."""
        rows: list[object] = list(self._flat())
        for length in reversed(self.shape):
            rows = [rows[start:start + length] for start in range(0, len(rows), length)]
        return rows[0]

    def numpy(self) -> Any:
        """A copy. Floats that NumPy lacks become `float32`, and pointers their addresses."""
        import numpy

        type = self.handle.type
        usual = "float32" if type.is_float else f"{'u' * self.dtype.is_int_unsigned()}int{type.bits}"
        name = {"i1": "bool", "f16": "float16", "f64": "float64"}.get(type.name, usual)
        return numpy.array(self._flat(), name).reshape(self.shape)

    def __array__(self, dtype: object = None, copy: object = None) -> object:
        return self.numpy() if dtype is None else self.numpy().astype(dtype)

    def __repr__(self) -> str:
        if self.dtype.pointer and self._arguments:
            return self._as_offsets()
        try:
            return str(self.numpy())
        except ImportError:
            return str(self.tolist())

    def _as_offsets(self) -> str:
        """Pointers, counted in elements from the argument that is nearest to the first."""
        first, size = self._numbers[0], self.handle.type.pointee.size
        name, span = min(self._arguments.items(), key=lambda item: max(item[1].start - first, first + 1 - item[1].stop))
        offsets = [(address - span.start) // size for address in self._numbers]
        return f"{name} + {Tile(int64.bir.shaped(self.shape), int64, offsets, {})}"

    def _only(self) -> float:
        if self.numel != 1:
            raise ValueError(f"a tile of shape {list(self.shape)} is not one number; reduce it, or use .tolist()")
        return self._flat()[0]

    def __format__(self, spec: str) -> str:
        return format(self._only(), spec) if spec else repr(self)

    def __bool__(self) -> bool:
        return bool(self._only())

    def __int__(self) -> int:
        return int(self._only())

    def __float__(self) -> float:
        return float(self._only())


class _Calculator(Interpreter):
    def get(self, value: Value) -> list[float]:
        return value.numbers if isinstance(value, _Computed) else super().get(value)


class LiveBuild(Build):
    """The current build while a kernel is interpreted. `arguments` has the addresses of each array, by name."""

    def __init__(self, kernel: Interpreter, target: Target, options: Options, arguments: Mapping[str, range]) -> None:
        b = Builder(Function("debugger", (), ()))
        super().__init__(b, target, options, inliner(b))
        self.kernel, self.arguments = kernel, arguments
        self._calculator = _Calculator(kernel.memory, kernel.grid)
        self._body, self._done = b.block, 0

    def catch_up(self) -> None:
        """Run what has been built."""
        ops = self._body.ops
        while self._done < len(ops):
            self._done += 1
            self._calculator.execute(ops[self._done - 1])

    def enter_program(self) -> None:
        """Forget the values of the last one, such as its program ids."""
        self._calculator.program = self.kernel.program
        self.builder._shared.clear()

    def computed(self, x: tensor) -> Tile | None:
        if x.handle.block not in (None, self._body) or self.builder.block is not self._body:
            return None
        self.catch_up()
        return Tile(x.handle.type, x.dtype, self._calculator.get(x.handle), self.arguments)

    def with_values(self, variables: tuple[object, ...], lists: Iterator[list[float]]) -> tuple[object, ...]:
        """Variables with the next of `lists` in each of their tensors."""
        return with_tensors(variables, lambda x: Tile(x.handle.type, x.dtype, next(lists), self.arguments))
