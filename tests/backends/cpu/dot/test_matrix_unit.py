"""Dots on Intel's matrix unit. Every machine runs them on a model of it, and then on its own unit or without one."""

import collections
import ctypes
import math
import random
import struct
import threading
from array import array

import pytest

import kathpy
import kathpy.language as tl
from kathpy.backends.cpu.dot import matrix_unit, panels
from kathpy.backends.x86.dots import matrix_form
from kathpy.bir.types import I1, I64, PTR, VOID
from kathpy.runtime.executors.native import NativeExecutor
from kathpy.runtime.launching import devices
from kathpy.target import find_target, host_archs
from kathpy.target.x86 import AMX


class Unit:
    """One thread's registers, and the instructions as Intel's manual describes them, denormals flushed."""

    def __init__(self):
        self.shapes, self.tiles, self.products, self.stores = None, {}, 0, 0

    def configure(self, address, **_):
        fields = struct.unpack("<B15x16H16B", ctypes.string_at(address, 64))
        assert fields[0] == 1 and not any(fields[9:17] + fields[25:])
        self.shapes = list(zip(fields[17:25], fields[1:9]))

    def release(self, **_):
        self.shapes, self.tiles = None, {}

    def zero(self, tile, **_):
        rows, size = self.shapes[tile]
        self.tiles[tile] = [bytes(size)] * rows

    def load(self, tile, address, stride):
        rows, size = self.shapes[tile]
        self.tiles[tile] = [ctypes.string_at(address + row * stride, size) for row in range(rows)]

    stream = load

    def store(self, tile, address, stride):
        self.stores += 1
        for row, data in enumerate(self.tiles[tile]):
            ctypes.memmove(address + row * stride, data, len(data))

    def multiply(self, total, left, right, decode, group, code):
        self.products += 1
        rights = [decode(row) for row in self.tiles[right]]
        columns = [[x for row in rights for x in row[n * group:(n + 1) * group]] for n in range(16)]
        self.tiles[total] = [array(code, [start + sum(x * y for x, y in zip(decode(row), column, strict=True))
                                          for start, column in zip(array(code, sums), columns)]).tobytes()
                             for sums, row in zip(self.tiles[total], self.tiles[left], strict=True)]

    def multiply_i8(self, *registers, **_):
        self.multiply(*registers, lambda row: array("b", row), 4, "i")

    def multiply_bf16(self, *registers, **_):
        def decode(row):
            return array("f", array("I", [bits << 16 if bits & 0x7F80 else 0 for bits in array("H", row)]).tobytes())

        self.multiply(*registers, decode, 2, "f")


class Model:
    """Stands in for the instructions with calls into Python."""

    def __init__(self):
        self.names, self.units, self.errors = [], collections.defaultdict(Unit), []
        self.entry = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(self.run)

    @property
    def products(self):
        return sum(unit.products for unit in self.units.values())

    @property
    def stores(self):
        return sum(unit.stores for unit in self.units.values())

    def emit(self, b, instruction, *operands):
        self.names.append(instruction.split())
        callee = b.cast("bitcast", b.const(I64, ctypes.cast(self.entry, ctypes.c_void_p).value), PTR)
        b.emit("call", VOID, (callee, b.const(I64, len(self.names) - 1), *operands))

    def run(self, number, address, stride):
        verb, *registers = self.names[number]
        try:
            getattr(self.units[threading.get_ident()], verb)(*map(int, registers), address=address, stride=stride)
        except Exception as error:  # ctypes would swallow it
            self.errors.append(error)


@pytest.fixture(params=["model", "machine"])
def model(request, monkeypatch, tmp_path):
    monkeypatch.setenv("KATHPY_CACHE_DIR", str(tmp_path))
    target = find_target(host_archs()[-1]).with_features(*AMX)
    monkeypatch.setitem(devices._executors, "native", NativeExecutor(target))
    if request.param == "machine":
        yield None
        return
    model = Model()
    monkeypatch.setattr(matrix_unit, "_do", model.emit)
    monkeypatch.setattr(matrix_unit.UnitDot, "_is_granted", lambda dot: dot.b.const(I1, 1))
    yield model
    assert model.errors == [] and not any(unit.shapes for unit in model.units.values())


def operand(values, dtype):
    return array("b", values) if dtype == "int8" else array("H", array("f", values).tobytes())[1::2]


def multiply(a, b, start, shape, tile, dtype, turned=""):
    """`a` and `b` are functions of a row and a column. `turned` names those that are stored transposed."""
    @kathpy.jit
    def kernel(a, b, c, M, N, K, a_row, a_col, b_row, b_col, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
        if a.dtype.element_ty == tl.uint16:
            a, b = a.to(tl.pointer_type(tl.bfloat16)), b.to(tl.pointer_type(tl.bfloat16))
        rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
        cols = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
        acc = tl.load(c + rows * N + cols, mask=(rows < M) & (cols < N))
        for first in range(0, K, BK):
            k = first + tl.arange(0, BK)
            left = tl.load(a + rows * a_row + k[None, :] * a_col, mask=(rows < M) & (k[None, :] < K), other=0)
            right = tl.load(b + k[:, None] * b_row + cols * b_col, mask=(k[:, None] < K) & (cols < N), other=0)
            acc = tl.dot(left, right, acc, out_dtype=acc.dtype)
        tl.store(c + rows * N + cols, acc, mask=(rows < M) & (cols < N))

    def stored(matrix, rows, columns, is_turned):
        if is_turned:
            return operand([matrix(i, j) for j in range(columns) for i in range(rows)], dtype), 1, rows
        return operand([matrix(i, j) for i in range(rows) for j in range(columns)], dtype), columns, 1

    M, N, K = shape
    (left, *a_strides), (right, *b_strides) = stored(a, M, K, "a" in turned), stored(b, K, N, "b" in turned)
    c = array("i" if dtype == "int8" else "f", [start]) * (M * N)
    kernel[kathpy.cdiv(M, tile[0]), kathpy.cdiv(N, tile[1])](left, right, c, M, N, K, *a_strides, *b_strides, *tile)
    return c.tolist()


@pytest.mark.parametrize("dtype", ["bf16", "int8"])
@pytest.mark.parametrize("shape, tile, turned", [
    ((64, 32, 64), (64, 32, 64), ""), ((37, 70, 45), (64, 128, 32), ""), ((5, 90, 70), (16, 128, 16), "b"),
    ((40, 9, 130), (32, 16, 128), "ab"), ((170, 64, 33), (32, 64, 64), "a")])
def test_every_shape_and_edge(model, dtype, shape, tile, turned):
    M, N, K = shape
    rng = random.Random(0)
    a, b = ([[rng.randint(-128, 127) for _ in range(n)] for _ in range(m)] for m, n in ((M, K), (K, N)))
    product = multiply(lambda i, j: a[i][j], lambda i, j: b[i][j], 7, shape, tile, dtype, turned)
    assert product == [7 + sum(x * y for x, y in zip(row, column)) for row in a for column in zip(*b)]
    assert model is None or model.products


@pytest.mark.parametrize("x, y", [(2.0**-130, 2.0**100), (2.0**100, -2.0**-133), (2.0**-70, 2.0**-70),
                                  (2.0**-56, 2.0**-56), (math.inf, 1.0), (math.nan, 1.0)])
@pytest.mark.parametrize("k", [0, 31])
def test_tiny_and_special_numbers_survive(model, x, y, k):
    product = multiply(lambda i, j: x if (i, j) == (31, k) else 0, lambda i, j: y if i == k else 0, 0, (32, 32, 32),
                       (32, 32, 32), "bf16")
    assert str(product) == str([0.0] * (31 * 32) + [x * y] * 32)


@pytest.mark.parametrize("column", [0, 20, 40, 63, 100, 127])
def test_one_denormal_is_found_in_any_panel(model, column):
    product = multiply(lambda i, j: 2.0**100, lambda i, j: 2.0**-130 * ((i, j) == (31, column)), 0, (16, 128, 32),
                       (16, 128, 32), "bf16")
    assert product == [2.0**-30 * (j == column) for j in range(128)] * 16


def test_a_denormal_accumulator_survives(model):
    product = multiply(lambda i, j: 1, lambda i, j: 0, 2.0**-140, (32, 32, 32), (32, 32, 32), "bf16")
    assert product == [2.0**-140] * 1024
    assert model is None or model.products


@pytest.mark.parametrize("tiny_trip", [0, 1, 2, 3])
def test_a_sum_from_zero_keeps_a_denormal_from_any_trip(model, tiny_trip):
    @kathpy.jit
    def kernel(out, tiny_trip):
        i, acc = tl.arange(0, 32), tl.zeros((32, 32), tl.float32)
        is_diagonal = i[:, None] == i[None, :]
        for trip in range(3):
            is_tiny = (trip == tiny_trip) & (tl.program_id(0) == 0)
            x = tl.where(is_diagonal, tl.where(is_tiny, 2.0**-70, (i[:, None] > 0) * 3.0), 0.0).to(tl.bfloat16)
            acc = tl.dot(x, x, acc)
        tl.store(out + (tl.program_id(0) * 32 + i[:, None]) * 32 + i[None, :], acc)

    out = array("f", [1]) * 2048
    kernel[(2,)](out, tiny_trip)
    diagonals = [[2.0**-140] + [18] * 31 if tiny_trip < 3 else [0] + [27] * 31, [0] + [27] * 31]
    assert out.tolist() == [diagonal[i] * (i == j) for diagonal in diagonals for i in range(32) for j in range(32)]
    assert model is None or model.products == 4 * (3 + tiny_trip)


@pytest.mark.parametrize("dtype", ["bf16", "int8"])
@pytest.mark.parametrize("trips", [1, 3, 4, 5, 8, 9])
def test_sums_stay_in_the_unit_across_trips(model, dtype, trips):
    K = 64 * trips - 5
    product = multiply(lambda i, k: (i + k) % 5, lambda k, j: (k * j) % 3, 7, (32, 32, K), (32, 32, 64), dtype)
    assert product == [7 + sum((i + k) % 5 * (k * j % 3) for k in range(K)) for i in range(32) for j in range(32)]
    assert model is None or model.stores == 4 * kathpy.cdiv(trips, 8)


def test_waiting_operands_outlive_a_full_panel_cache(model, monkeypatch):
    """Every program multiplies by tile 0, and then by one that it shares with one other. Tile 20 has a denormal."""
    @kathpy.jit
    def kernel(weights, out):
        i, k, acc = tl.arange(0, 32), tl.arange(0, 64), tl.zeros((32, 32), tl.float32)
        picks = tl.where(i[:, None] == k[None, :], 2.0**100, 0.0).to(tl.bfloat16)
        for trip in range(2):
            tile = weights.to(tl.pointer_type(tl.bfloat16)) + trip * (tl.program_id(0) // 2) * 2048
            acc = tl.dot(picks, tl.load(tile + k[:, None] * 32 + i[None, :]), acc)
        tl.store(out + (tl.program_id(0) * 32 + i[:, None]) * 32 + i[None, :], acc)

    monkeypatch.setattr(panels, "CAPACITY", 8 * 4096)
    numbers, out = [2.0**-130 if tile == 20 else tile for tile in range(32)], array("f", [0]) * (64 * 1024)
    kernel[(64,)](operand([number for number in numbers for _ in range(2048)], "bf16"), out)
    assert out.tolist() == [2.0**100 * number for number in numbers for _ in range(2048)]


def test_chained_and_batched_dots_of_computed_operands(model):
    @kathpy.jit
    def kernel(out):
        batch, i = tl.arange(0, 2)[:, None, None], tl.arange(0, 32)
        rows, cols = i[None, :, None], i[None, None, :]
        x = ((rows + 2 * cols + batch) % 3 - 1).to(tl.bfloat16)
        square = tl.dot(x, tl.permute(x, (0, 2, 1)))
        tl.store(out + (batch * 32 + rows) * 32 + cols, tl.dot(square.to(tl.bfloat16), x, square * 2))

    out, expected = array("f", [0]) * 2048, []
    kernel[(1,)](out)
    for batch in range(2):
        x = [[(i + 2 * j + batch) % 3 - 1 for j in range(32)] for i in range(32)]
        square = [[sum(p * q for p, q in zip(row, other)) for other in x] for row in x]
        expected += [2 * row[j] + sum(row[k] * x[k][j] for k in range(32)) for row in square for j in range(32)]
    assert out.tolist() == expected
    assert model is None or model.products == 16


@pytest.mark.parametrize("name, text", [
    ("matrix multiply_i8 0 4 6", "tdpbssd %tmm6, %tmm4, %tmm0"), ("matrix store 3", "tilestored %tmm3, ({a.q},{b.q})"),
    ("matrix load 8", None), ("matrix zero", None), ("matrix; ud2", None)])
def test_instructions_by_name(name, text):
    form = matrix_form(name)
    assert (form and form.template) == text
