"""What a kernel can be given, and what it is specialised on."""

import collections
import ctypes
import enum
import itertools
import math
import mmap
import sys
import weakref
from array import array

import pytest

import kathpy
import kathpy.language as tl
from kathpy.runtime.args.memory import describe
from kathpy.runtime.launching import launch
from tests.runtime.kernels import add, copy, floats, put
from tests.support.stand_in import python
from tests.support.tools import need


@pytest.mark.parametrize("code", "bBhHiIlLqQfd")
def test_buffers_have_the_type_of_their_format(code):
    source, out = array(code, [1, 2, 3, 127]), array("d", [0] * 4)
    copy[(1,)](source, out, 4)
    assert out.tolist() == [1, 2, 3, 127]


def test_other_buffers_are_used_in_place():
    source = floats([1, 2, 3, 4])
    mapped, plain, foreign = mmap.mmap(-1, 32), bytearray(4), (ctypes.c_float * 4)()
    for out in (memoryview(mapped).cast("f")[4:], plain, foreign):
        copy[(1,)](source, out, 4)
        assert list(out) == [1, 2, 3, 4]
    assert mapped[:16] == bytes(16) and mapped[16:] == source.tobytes()


def test_read_only_memory_may_be_read_but_not_written():
    out = bytearray(4)
    copy[(1,)](b"abcd", out, 4)
    assert out == b"abcd"
    constant = bytes(4)
    with pytest.raises(kathpy.ArgumentError, match="'destination': it is read-only"):
        copy[(1,)](out, constant, 4)
    assert constant == b"\0\0\0\0"


def test_a_store_is_traced_to_its_argument_through_loops_and_branches():
    @kathpy.jit
    def kernel(first, second, source, n):
        p = first
        for i in range(n):
            tl.store(p, tl.load(source))
            if i == 2:
                p = second

    kernel[(1,)](bytearray(1), bytearray(1), b"a", 5)
    with pytest.raises(kathpy.ArgumentError, match="'second'"):
        kernel[(1,)](bytearray(1), b"b", b"a", 5)


def test_numpy_arrays_views_and_scalars():
    np = need("numpy")
    for dtype in (np.float16, np.float32, np.int8, np.uint64, np.bool_):
        out = np.zeros(8, dtype)
        copy[(1,)](np.array([1, 0, 1, 1], dtype), out[2:], np.int64(4))
        assert out.tolist() == [0, 0, 1, 0, 1, 1, 0, 0]
    matrix = np.arange(12, dtype=np.float32).reshape(3, 4)
    put[(np.int64(1),)](matrix[:, 1], np.float32(0.5))
    put[(1,)](matrix[::-1], np.int64(-7))
    assert (matrix[0, 1], matrix[2, 0]) == (0.5, -7)
    memory = describe(matrix[1:, ::2])
    assert (memory.address - memory.start, memory.size) == (16, 48)


@pytest.mark.parametrize("dtype", [">f4", "complex64", "U3", "object"])
def test_numpy_types_that_triton_lacks_are_refused(dtype):
    np = need("numpy")
    with pytest.raises(kathpy.ArgumentError, match="'source'"):
        copy[(1,)](np.zeros(4, dtype), floats([0] * 4), 4)


def test_dlpack_alone_is_enough():
    np = need("numpy")

    class Exporter:
        def __init__(self, values):
            self.__dlpack__ = values.__dlpack__

    source, out = np.arange(8, dtype=np.int16), np.zeros(4)
    copy[(1,)](Exporter(source[3:]), Exporter(out), 4)
    assert out.tolist() == [3, 4, 5, 6]


def test_a_dlpack_export_lives_until_its_launch_ends():
    np = need("numpy")
    alive, out = [], floats([0] * 4)

    class Exporter:
        def __dlpack__(self):
            made = np.arange(4.0)
            alive.append(weakref.ref(made))
            return made.__dlpack__()

    def check(one):
        assert any(each() is not None and each().ctypes.data == one.values[0] for each in alive)
        one.run()

    stop = launch.add_launch_hook(check)
    try:
        copy[(1,)](Exporter(), out, 4)
    finally:
        stop()
    assert out.tolist() == [0, 1, 2, 3]


def test_data_ptr_and_dtype_are_enough():
    class Pointer:
        dtype = "float32"

        def data_ptr(self):
            return out.buffer_info()[0] + 4

        def untyped_storage(self):
            return self

    out = floats([0, 0])
    put[(1,)](Pointer(), 2.5)
    assert out.tolist() == [0, 2.5]


def test_cuda_array_interface_is_read(monkeypatch):
    from kathpy.runtime.executors import cuda

    class DeviceArray:
        __cuda_array_interface__ = {"data": (4096, False), "typestr": "<f2", "shape": (3, 5), "version": 3}

    monkeypatch.setattr(cuda, "device_of", lambda address: 1)
    memory = describe(DeviceArray())
    assert (memory.address, memory.spelling, memory.device, memory.size) == (4096, "*fp16", "cuda:1", 30)
    with pytest.raises(kathpy.ArgumentError, match="'destination': it is on cpu, but 'source' is on cuda:1"):
        copy[(1,)](DeviceArray(), floats([0] * 4), 4)


def test_torch_tensors_parameters_and_reinterpretation():
    torch = need("torch")
    out = torch.nn.Parameter(torch.zeros(4))
    copy[(1,)](torch.tensor([9, 1, 2, 3, 4], dtype=torch.bfloat16)[1:], out, 4)
    assert out.tolist() == [1, 2, 3, 4]
    copy[(1,)](kathpy.reinterpret(torch.full((4,), -1, dtype=torch.int8), tl.uint8), out, 4)
    assert out.tolist() == [255] * 4
    for wrong in (torch.zeros(4, device="meta"), torch.zeros(4, dtype=torch.complex64), torch.eye(2).to_sparse()):
        with pytest.raises(kathpy.ArgumentError, match="'source'"):
            copy[(1,)](wrong, out, 4)


@pytest.mark.parametrize("value, code", [(0, "q"), (1, "q"), (-2**31, "q"), (2**31, "q"), (-2**63, "q"),
                                         (2**64 - 1, "Q"), (True, "q"), (0.25, "f"), (-math.inf, "f"),
                                         (enum.IntEnum("Colour", "red green").green, "q")])
def test_scalars_arrive_whole(value, code):
    out = array(code, [5])
    put[(1,)](out, value)
    assert out[0] == value


def test_a_float_too_large_for_fp32_is_infinite():
    out = floats([0])
    put[(1,)](out, 1e300)
    assert out[0] == math.inf


def test_an_annotation_gives_the_type():
    @kathpy.jit
    def kernel(out, wide: tl.float64, half: tl.float16, big: tl.int64, brain: tl.bfloat16):
        tl.store(out, wide)
        tl.store(out + 1, half)
        tl.store(out + 2, big << 40)
        tl.store(out + 3, brain)

    out = array("d", [0] * 4)
    kernel[(1,)](out, 0.1, 2049, 3, 257.0)
    assert out.tolist() == [0.1, 2048, 3 << 40, 256]


def test_tuples_and_descriptors_are_flattened():
    Pair = collections.namedtuple("Pair", "pointer scale")

    @kathpy.jit
    def kernel(parts, descriptor):
        row = descriptor.load([parts[2], 0]) * parts[0].scale + tl.load(parts[0].pointer)
        descriptor.store([0, 0], row)

    values = floats(range(8))
    descriptor = kathpy.TensorDescriptor(memoryview(values), [2, 4], [4, 1], [1, 4])
    kernel[(1,)]((Pair(floats([100]), 2.0), None, 1), descriptor)
    assert values.tolist() == [108, 110, 112, 114, 4, 5, 6, 7]


def test_a_descriptor_of_a_plain_buffer_may_be_padded_with_nan():
    @kathpy.jit
    def kernel(out, descriptor):
        tl.store(out + tl.arange(0, 4), descriptor.load([0]))

    out = floats([0] * 4)
    kernel[(1,)](out, kathpy.TensorDescriptor(floats([1, 2, 3]), [3], [1], [4], "nan"))
    assert out[:3].tolist() == [1, 2, 3] and math.isnan(out[3])
    for base, padding in (array("i", [0]), "nan"), (out, "ones"):
        with pytest.raises(kathpy.ArgumentError, match="padding"):
            kathpy.TensorDescriptor(base, [1], [1], [4], padding)


def test_only_one_and_the_type_are_specialised_on_a_cpu():
    x = memoryview(floats([0] * 40))
    kernel = add[(1,)](x, x, x, 16)
    assert add[(1,)](x[1:], x, x, 7, num_warps=8).hash == kernel.hash
    assert add[(1,)](x, x, x, 1).hash != kernel.hash
    assert kernel.metadata.target.arch == kathpy.target.find_target("native").arch

    general = kathpy.jit(add.fn, do_not_specialize=["n"])
    assert general[(1,)](x, x, x, 1) is general[(1,)](x, x, x, 2)


def test_constants_that_python_finds_equal_get_their_own_code():
    @kathpy.jit
    def kernel(out, C: tl.constexpr):
        tl.store(out, tl.full((), C[0], tl.float32))
        tl.store(out + 1, isinstance(C[0], float))

    out = floats([0, 0])
    for constant in (0.0, -0.0, 1, 1.0):
        kernel[(1,)](out, (constant,))
        assert (out[0].hex(), out[1]) == (float(constant).hex(), isinstance(constant, float))


@pytest.mark.parametrize("launch, error, words", [
    (lambda x: add[(1,)](x, x, x), TypeError, "missing the argument 'n'"),
    (lambda x: add[(1,)](x, x, x, 4, 16, 5), TypeError, "takes 5 positional"),
    (lambda x: add[(1,)](x, x, x, 4, n=4), TypeError, "'n' twice"),
    (lambda x: add[(1,)](x, x, x, 4, BLOCKS=4), KeyError, "'BLOCKS'"),
    (lambda x: add[(1,)](x, [1.0], x, 4), TypeError, "'y': a kernel cannot take a list"),
    (lambda x: add[(1,)](x, (x, {}), x, 4), TypeError, "'y.1'"),
    (lambda x: add[(1,)](x, kathpy.TensorDescriptor(x, [4.0], [1], [4]), x, 4), TypeError, "'y': the shape and"),
    (lambda x: add.warmup(x, x, x, 4, grid=(1,))[(1,)](x, x, x, x), TypeError, "'n': the code takes i32, not array"),
    (lambda x: add.warmup(x, x, x, 4, grid=(1,))[(1,)](x, 2.5, x, 4), TypeError, "'y': the code takes .fp32, not"),
    (lambda x: add[(1,)](x, x, x, 2**64), ValueError, "'n'"),
    (lambda x: add[(1,)](x, x, x, 4, num_warps=3), ValueError, "num_warps"),
    *[(lambda x, grid=grid: add[grid](x, x, x, 4), kathpy.ArgumentError, "grid")
      for grid in (1, (), (1, 1, 1, 1), (1.0,), (-1,), (1, 2**31), None, "1", lambda meta: 1)],
])
def test_a_wrong_launch_names_its_fault_and_writes_nothing(launch, error, words):
    x = floats([1] * 16)
    with pytest.raises(error, match=words):
        launch(x)
    assert x.tolist() == [1] * 16


def test_launching_imports_no_array_library_and_nothing_slow():
    python("-c", """if True:
        import sys
        before = set(sys.modules)
        from tests.runtime.kernels import add, doubled, twice_each
        assert doubled(add, 19) == twice_each(19)
        slow = {"torch", "numpy", "dataclasses", "inspect"}
        assert not slow & set(sys.modules) - before, slow & set(sys.modules) - before""", KATHPY_VERIFY=0)


@kathpy.jit
def combine(out, source, scale, BIAS: tl.constexpr = 0):
    tl.store(out, (0 if source is None else tl.load(source)) + scale.to(tl.float64) + BIAS)


def test_a_repeated_launch_is_never_mistaken_for_a_different_one():
    """The third launch of a kind takes the fast path, and each other kind follows it once."""
    out = array("d", [0])
    sources = [None, floats([5]), array("i", [6]), b"\7"]
    if np := sys.modules.get("numpy"):
        sources += [np.array([8], np.int8), np.array([9], np.float32)]
    if torch := sys.modules.get("torch"):
        sources += [torch.tensor([10]), torch.tensor([11.0])]
    calls = [((source, 2), {}) for source in sources] + [((None, scale), {}) for scale in (1, 2**31, 0.5, True, -3)]
    calls += [((None, 2), {"BIAS": 1000}), ((None, 2), {"BIAS": 0.25}), ((None, 2), {"num_warps": 2}),
              ((None, 2, 7), {}), ((None,), {"scale": 4, "BIAS": 1})]
    for usual, other in itertools.permutations(calls, 2):
        for args, kwargs in (usual, usual, usual, other):
            named = {**dict(zip(("source", "scale", "BIAS"), args)), **kwargs}
            combine[lambda meta, named=named: (meta["scale"] == named["scale"],)](out, *args, **kwargs)
            assert out[0] == (0 if args[0] is None else float(args[0][0])) + named["scale"] + named.get("BIAS", 0)


def test_a_repeated_launch_still_sees_errors_hooks_and_the_environment(monkeypatch):
    kernel, out, seen = kathpy.jit(put.fn), floats([0]), []
    for _ in range(3):
        native = kernel[(1,)](out, 2, num_ctas=1)
    for wrong in ({"num_cats": 1}, {"value": 1}):
        with pytest.raises(kathpy.ArgumentError):
            kernel[(1,)](out, 2, **wrong)
    kernel[(0,)](out, 3, num_ctas=1)
    assert out[0] == 2
    with monkeypatch.context() as patch:
        patch.setenv("KATHPY_TARGET", "interpreter")
        assert kernel[(1,)](out, 2, num_ctas=1) is not native
    kernel.add_pre_run_hook(lambda *args, **kwargs: seen.append(args[1]))
    assert kernel[(1,)](out, 2, num_ctas=1) is native and seen == [2]


def test_a_repeated_launch_takes_keywords_of_any_name_in_any_order():
    @kathpy.jit
    def kernel(out, x, a0, more, others=5):
        tl.store(out, x * 1000 + a0 * 100 + more * 10 + others)

    out = floats([0])
    for keywords, expected in [({"x": 2, "a0": 3, "more": 4}, 2345), ({"more": 2, "a0": 3, "x": 4}, 4325),
                               ({"x": 2, "a0": 3, "more": 4, "others": 6}, 2346), ({"x": 7, "a0": 3, "more": 4}, 7345)]:
        for _ in range(3):
            out[0] = 0
            kernel[(1,)](out, **keywords)
            assert out[0] == expected
    with pytest.raises(kathpy.ArgumentError, match="missing the argument 'a0'"):
        kernel[(1,)](out, x=2, more=4)


def test_a_repeated_launch_still_wraps_numbers_and_checks_its_grid():
    kernel, out = kathpy.jit(put.fn), floats([0])
    for value, expected in (2.0, 2.0), (3.0, 3.0), (4.0, 4.0), (1e300, math.inf):
        kernel[(1,)](out, value)
        assert out[0] == expected
    for grid in (-1,), (2**31,), (1.0,), 1:
        with pytest.raises(kathpy.ArgumentError, match="grid"):
            kernel[grid](out, 5.0)
    assert out[0] == math.inf


def test_a_declared_integer_is_checked_whatever_came_before():
    @kathpy.jit
    def kernel(out, n: tl.uint32):
        tl.store(out, n)

    out = array("I", [0])
    for _ in range(3):
        kernel[(1,)](out, 2**32 - 1)
    with pytest.raises(kathpy.ArgumentError, match="cannot hold"):
        kernel[(1,)](out, 2**32)
    assert out[0] == 2**32 - 1


def test_repr_names_each_specialisation():
    kernel = kathpy.jit(put.fn, repr=lambda it: f"put_{it.signature['value']}_{it.constants.get('value')}")
    assert [kernel[(1,)](floats([0]), value).name for value in (1, 2.0)] == ["put_constexpr_1", "put_fp32_None"]
