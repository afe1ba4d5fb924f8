"""`torch.compile`, with Inductor writing Triton for the CPU."""

import re

import pytest

import kathpy
import kathpy.language as tl
from kathpy.language import float32
from kathpy.language.extra.libdevice import tanh
from kathpy.runtime.launching import launch
from tests.libraries.compare import chosen, compare, torch
from tests.support.tools import need

F, randn = torch.nn.functional, torch.randn


def block(x, weight, gain):
    return F.gelu(F.layer_norm(x, gain.shape, gain) @ weight).softmax(-1)


def special(x):
    positive = x.abs() + 0.5
    return (x.erf(), x.tanh(), x.atan(), x.expm1(), x.sinh(), x.asinh(), x.erfc(), positive.log1p(), positive**x,
            torch.atan2(x, positive), torch.hypot(x, positive), x.sin() * x.cos(), positive.log10(), positive.lgamma())


def integers(x):
    whole = (x * 50).long()
    return whole // 7, whole % 7, (whole << 2) ^ whole, x.round(), x.floor(), (x > 2).any(-1), x.sign(), x.fmod(1.75)


CASES = {
    "block": lambda: (block, randn(33, 70), randn(70, 50) / 8, randn(70)),
    "cross_entropy": lambda: (F.cross_entropy, randn(9, 1500), torch.tensor([1, 1499, -100, 7, 0, 3, 3, 800, 2])),
    "reductions": lambda: (lambda x: (x.var(0), x.amax(1), x.argmin(1), x.sum(), x.logsumexp(1), x[:, :9].prod(1)),
                           randn(37, 3000)),
    "scans": lambda: (lambda x: (x.cumsum(1), x.logcumsumexp(0), *x.sort(1), x.cummax(1).values), randn(19, 100)),
    "embedding": lambda: (lambda table, ids: F.embedding(ids, table).relu() + table.gather(0, ids.T[:, :1]).sum(),
                          randn(50, 24), torch.randint(50, (4, 9))),
    "layout": lambda: (lambda x, y: F.pad(torch.cat((x.mT, y), -1).flip(1).roll(3, 2), (1, 2))[:, ::2] * 2,
                       randn(3, 40, 70), randn(3, 70, 5)),
    "pooling": lambda: (lambda x: F.interpolate(F.max_pool2d(x, 2) + F.avg_pool2d(x, 2), scale_factor=1.5,
                                                mode="bilinear"), randn(2, 3, 16, 20)),
    "batch_norm": lambda: (lambda x, w, b: F.silu(F.batch_norm(x, None, None, w, b, training=True)),
                           randn(4, 6, 9, 11), randn(6), randn(6)),
    "short_inner_sum": lambda: (lambda x: (x.permute(0, 2, 3, 1).var((2, 3)), x.sum((0, 1, 3), keepdim=True)),
                                randn(2, 40, 6, 5)),
    "bfloat16": lambda: (lambda x, w: F.rms_norm(x, (200,), w) * x.sigmoid(), randn(9, 200).bfloat16(),
                         randn(200).bfloat16()),
    "special": lambda: (special, randn(1000)),
    "integers": lambda: (lambda x: (x * 2, *(y.long() for y in integers(x.detach()))),
                         torch.randint(-200, 200, (9, 50)) / 64),
}


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    torch.compiler.reset()


@pytest.fixture
def launched():
    """The names of the kernels that have been launched."""
    names = []
    stop = launch.add_launch_hook(lambda one: (names.append(one.kernel.name), one.run()), is_passive=True)
    yield names
    stop()


@pytest.mark.parametrize("name", chosen(CASES, ["cross_entropy", "embedding", "batch_norm", "short_inner_sum"]))
def test_forward_and_backward_match_eager(name):
    function, *inputs = CASES[name]()
    compiled = torch.compile(function, fullgraph=True)
    compare(compiled, function, *inputs)
    with torch.profiler.profile() as profile:
        compare(compiled, function, *inputs)
    assert any(event.name.startswith("triton_") for event in profile.events())


def test_flex_attention_and_max_autotune(launched):
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    q, k, v = randn(3, 1, 2, 200, 32)
    slopes, places = torch.tensor([0.1, 0.02]), torch.arange(200)
    mask = create_block_mask(lambda b, h, i, j: i >= j, 1, 1, 200, 200, device=q.device)

    def attention(q, k, v):
        return flex_attention(q, k, v, lambda score, b, h, i, j: score + slopes[h] * (j - i), mask) @ k.mT

    bias = (slopes[:, None, None] * (places - places[:, None])).masked_fill(places > places[:, None], -torch.inf)
    wanted = F.scaled_dot_product_attention(q, k, v, bias) @ k.mT
    torch.testing.assert_close(torch.compile(attention, mode="max-autotune")(q, k, v), wanted, atol=1e-4, rtol=1e-4)
    assert any("flex_attention" in name for name in launched)


@kathpy.jit
def halved(x):
    return x * HALF


@kathpy.autotune([kathpy.Config({"BLOCK": block}) for block in (16, 64)], key=[], restore_value=["total"])
@kathpy.jit
def accumulate(total, x, unused, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(total + i, tl.load(total + i, i < n) + scaled(tanh(tl.load(x + i, i < n)).to(float32)), i < n)


HALF, scaled = 0.5, halved


def test_a_users_tuned_kernel_keeps_its_globals_inside_a_graph(launched):
    def function(x):
        total = x + 1
        accumulate[lambda meta: (kathpy.cdiv(len(x), meta["BLOCK"]),)](total, x, None, len(x))
        return total * 2

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    for x in (randn(100), randn(333)):
        torch.testing.assert_close(compiled(x), 2 * (x + 1) + x.tanh())
    assert "accumulate" in launched


def test_a_librarys_module_is_compiled_whole():
    norm = need("liger_kernel.transformers").LigerRMSNorm(200)
    compare(torch.compile(lambda x: norm(x).relu()), lambda x: F.rms_norm(x, (200,), eps=1e-6).relu(), randn(9, 200))


def test_a_store_through_an_address_made_from_a_number_is_kept():
    @kathpy.jit
    def kernel(out, source):
        tl.store((out.to(tl.int64) + 4).to(tl.pointer_type(tl.float32)), tl.load(source))

    def function(x):
        y = x + 1
        kernel[(1,)](y, x)
        return y

    assert torch.compile(function, backend="aot_eager", fullgraph=True)(torch.tensor([5.0, 7])).tolist() == [6, 5]


def test_scattered_adds_give_the_same_sum_each_time_and_take_any_type():
    def scatter(table, rows, values):
        small = table.to(torch.int16).index_add(0, rows, values.to(torch.int16))
        return table.index_add(0, rows, values), table.T.scatter_add(1, rows.expand(70, -1), values.T), small

    inputs = torch.zeros(5, 70), torch.randint(5, (9000,)), randn(9000, 70) * 3
    compiled = torch.compile(scatter)
    first = compiled(*inputs)
    torch.testing.assert_close(first, scatter(*inputs), atol=1e-2, rtol=1e-4)
    assert all(map(torch.equal, first, compiled(*inputs)))


def test_max_pooling_names_torchs_element_among_ties_and_infinities():
    x = torch.randint(3, (3, 9, 9)).float()
    x[0], x[1, 4, 4] = -torch.inf, torch.nan

    def run(pool):
        y, indices = pool(leaf := x.clone().requires_grad_(), 3, 2, 1, 2, return_indices=True)
        return y, indices, torch.autograd.grad(y, leaf, torch.ones_like(y))

    compiled = torch.compile(lambda *args, **kwargs: F.max_pool2d(*args, **kwargs))
    torch.testing.assert_close(run(compiled), run(F.max_pool2d), equal_nan=True)


def test_half_precision_products_run_in_float32_on_a_cpu_without_them(monkeypatch):
    monkeypatch.setattr(need("kathpy.compat.torch.lowerings"), "_slow_types", lambda: {torch.bfloat16})

    def layers(x, kernel, weight):
        return F.linear(F.conv2d(x, kernel), weight)

    inputs = [randn(shape).bfloat16() for shape in ((2, 3, 9, 9), (4, 3, 3, 3), (5, 7))]
    library, types = need("torch._inductor.select_algorithm").extern_kernels, []
    monkeypatch.setattr(library, "mm", lambda a, b, out: (types.append(a.dtype), torch.mm(a, b, out=out)))
    compare(torch.compile(layers), layers, *inputs)
    assert types == [torch.float32] * 3


def test_options_for_a_gpu_change_nothing_and_a_block_of_one_row_takes_any_index():
    def function(x, weight):
        return ((x * x.square().mean(1, keepdim=True)).roll(1, 0) + x).softmax(1) @ weight

    options = {"benchmark_fusion": True, "triton.use_block_ptr": True, "max_autotune": True,
               "max_autotune_gemm_backends": "TRITON"}
    compare(torch.compile(function, options=options), function, randn(5, 3000), randn(3000, 4), backward=False)


def test_code_from_another_kathpy_is_not_taken_from_inductors_cache(monkeypatch):
    choices, counts = need("kathpy.compat.torch.choices"), torch._dynamo.utils.counters["inductor"]
    hits = []
    for release in ("first", "first", "second"):
        monkeypatch.setattr(choices, "compiler_hash", lambda release=release: release)
        torch.compiler.reset()
        counts.clear()
        assert torch.compile(lambda x: x + 1)(torch.tensor(2.0)) == 3
        hits.append(counts["fxgraph_cache_hit"])
    assert hits == [0, 1, 0]


def test_inductors_cpp_can_still_be_asked_for(launched):
    """A lone matmul needs no kernel, and so no time of the C++ compiler."""
    x = randn(9, 9)
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
        torch.testing.assert_close(torch.compile(lambda x: x @ x, options={"cpu_backend": "cpp"})(x), x @ x)
    assert not launched


def test_picked_rows_are_summed_a_row_at_a_time_and_a_stencil_takes_whole_rows():
    def bag(table, picks):
        return table.index_select(0, picks).sum(0)

    def stencil(u):
        return u[:-2, 1:-1] + u[2:, 2:]

    for function, inputs, least in ((bag, (randn(300, 100), torch.randint(300, (3000,))), 64),
                                    (stencil, (randn(40, 2000),), 2048)):
        result, (code,) = torch._inductor.utils.run_and_get_code(torch.compile(function), *inputs)
        torch.testing.assert_close(result, function(*inputs), atol=1e-3, rtol=1e-5)
        assert int(re.search(r"'XBLOCK': (\d+)", code)[1]) >= least
