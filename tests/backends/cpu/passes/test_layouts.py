"""The passes that change how programs, tiles and loops are laid out, as text in and text out."""

import pytest

from kathpy.backends.cpu.passes.batch import batch
from kathpy.backends.cpu.passes.columns import split_columns
from kathpy.backends.cpu.passes.dimensions import Relayout, find_dimensions
from kathpy.backends.cpu.passes.grid_order import order_grid
from kathpy.backends.cpu.passes.simplify import regroup
from kathpy.backends.cpu.passes.stencils import unroll_stencils
from kathpy.bir.parse import parse_function
from kathpy.bir.text import print_function
from kathpy.bir.verify import verify
from tests.backends.cpu.support import kinds
from tests.support.passes import check


def test_a_tile_keeps_only_the_axes_that_it_varies_along():
    check(lambda function: Relayout(function, find_dimensions(function)).run(), before="""
        func @f(%p: ptr<i32>) {
          %i = iota : i32[8]
          %column = reshape %i : i32[8, 1]
          %plane = broadcast %column : i32[8, 4]
          %wide = sext %plane : i64[8, 4]
          %base = splat %p : ptr<i32>[8, 4]
          %cells = ptradd %base, %wide
          store %cells, %plane
        }""", after="""
        func @f(%p: ptr<i32>) {
          %i = iota : i32[8]
          %wide = sext %i : i64[8]
          %base = splat %p : ptr<i32>[8]
          %cells = ptradd %base, %wide
          store %cells, %i
        }""")


@pytest.mark.parametrize("body", ["%t = trans[1, 0] %x : i32[4, 4]\n %y = add %x, %t", "%y = reshape %x : i32[2, 8]"])
def test_axes_that_mix_have_no_dimensions(body):
    assert find_dimensions(parse_function(f"func @f(%x: i32[4, 4]) {{\n {body}\n yield %y\n }}")) is None


SCALAR = """
    func @f(%p: ptr<i32>) {{
      %pid = program_id[0] : i32
      %wide = sext %pid : i64
      %cell = ptradd %p, %wide
      {}
    }}"""


def test_scalar_programs_become_a_tile_under_a_mask():
    batched = verify(batch(parse_function(SCALAR.format("store %cell, %pid"))))
    (store,) = [op for op in batched.body.walk() if op.kind == "store" and op.pointer.type.shape]
    assert store.pointer.type.shape == (batched.attrs["programs"],)
    assert (store.mask.kind, store.mask.left.kind, store.mask.right.source.kind) == ("slt", "iota", "programs")


@pytest.mark.parametrize("body", [
    "store %p, %pid",  # the last program's number is what stays
    "%x = load[volatile] %p : i32\n store %cell, %x",
    "for %i = 0 to %wide {\n store %cell, %pid\n }",
])
def test_programs_that_could_tell_are_not_batched(body):
    kernel = parse_function(SCALAR.format(body))
    assert batch(kernel) is kernel


GRID = """
    func @f(%p: ptr<i32>){attrs} {{
      %far = program_id[{far}] : i32
      %near = program_id[{near}] : i32
      %row = mul %far, 1000
      %at = add %row, %near
      %wide = sext %at : i64
      %cell = ptradd %p, %wide
      {body}
    }}"""


@pytest.mark.parametrize("near", [1, 2])
def test_the_nearest_axis_of_the_grid_goes_first(near):
    def kernel(far, near, attrs=""):
        return parse_function(GRID.format(far=far, near=near, attrs=attrs, body="store %cell, %far"))

    swapped = kernel(near, 0, f" attrs(inner_axis = {near})")
    assert print_function(order_grid(kernel(0, near))) == print_function(swapped)
    assert "inner_axis" not in order_grid(kernel(near, 0)).attrs


def test_programs_that_take_tickets_keep_their_order():
    body = "%ticket = atomic[add, relaxed, gpu] %p, i32(1) : i32\n store %cell, %ticket"
    kernel = parse_function(GRID.format(far=0, near=1, attrs="", body=body))
    assert order_grid(kernel) is kernel


def test_a_chain_of_squares_is_measured_once():
    squares = "".join(f"%x{k + 1} = mul %x{k}, %x{k}\n" for k in range(100))
    body = f"%x0 = load %cell : i32\n {squares} store %cell, %x100"
    assert order_grid(parse_function(GRID.format(far=0, near=1, attrs="", body=body))).attrs["inner_axis"] == 1


def test_pairs_are_summed_as_two_columns():
    check(split_columns, before="""
        func @f(%p: ptr<f32>) {
          %i = iota : i32[16]
          %k = iota : i32[2]
          %twice = mul %i, 2
          %down = reshape %twice : i32[16, 1]
          %across = reshape %k : i32[1, 2]
          %rows = broadcast %down : i32[16, 2]
          %parts = broadcast %across : i32[16, 2]
          %at = add %rows, %parts
          %wide = sext %at : i64[16, 2]
          %base = splat %p : ptr<f32>[16, 2]
          %cells = ptradd %base, %wide
          %pairs = load %cells : f32[16, 2]
          %sums = reduce[1] %pairs : (f32[16]) with(%a: f32, %b: f32) {
            %c = add %a, %b
            yield %c
          }
          yield %sums
        }""", after="""
        func @f(%p: ptr<f32>) {
          %i = iota : i32[16]
          %even = mul %i, 2
          %odd = add %even, 1
          %wide_even = sext %even : i64[16]
          %wide_odd = sext %odd : i64[16]
          %base = splat %p : ptr<f32>[16]
          %firsts = ptradd %base, %wide_even
          %seconds = ptradd %base, %wide_odd
          %a = load %firsts : f32[16]
          %b = load %seconds : f32[16]
          %sums = add %a, %b
          yield %sums
        }""")


def test_the_terms_that_a_row_shares_are_added_first():
    check(regroup, before="""
        func @f(%p: ptr<f32>[4, 8], %x: i64[4, 1], %y: i64[1, 8], %z: i64[4, 1]) {
          %xs = broadcast %x : i64[4, 8]
          %ys = broadcast %y : i64[4, 8]
          %zs = broadcast %z : i64[4, 8]
          %part = add %ys, %xs
          %at = add %part, %zs
          %cells = ptradd %p, %at
          %loaded = load %cells : f32[4, 8]
          yield %loaded
        }""", after="""
        func @f(%p: ptr<f32>[4, 8], %x: i64[4, 1], %y: i64[1, 8], %z: i64[4, 1]) {
          %ys = broadcast %y : i64[4, 8]
          %start = add %z, %x
          %starts = broadcast %start : i64[4, 8]
          %at = add %starts, %ys
          %cells = ptradd %p, %at
          %loaded = load %cells : f32[4, 8]
          yield %loaded
        }""")


WINDOW = """
    func @f(%x: i32[8], %n: i64) {{
      %all = for %i = 0 to {0} carry(%a = %x) {{
        %plane = for %j = 0 to {1} carry(%b = %a) {{
          %row = for %k = 0 to {2} carry(%c = %b) {{
            %next = mul %c, %x
            yield %next
          }}
          yield %row
        }}
        yield %plane
      }}
      yield %all
    }}"""


def test_a_small_window_is_written_out():
    check(unroll_stencils, before=WINDOW.format(1, 2, 2), after="""
        func @f(%x: i32[8], %n: i64) {
          %a = mul %x, %x
          %b = mul %a, %x
          %c = mul %b, %x
          %d = mul %c, %x
          yield %d
        }""")


@pytest.mark.parametrize("trips, loops", [((16, 16, 16), 1), (("%n", 2, 2), 1), ((2, 2, "%n"), 3), ((2, 2, 17), 3)])
def test_long_loops_stay_even_if_they_only_compute_integers(trips, loops):
    assert kinds(unroll_stencils(parse_function(WINDOW.format(*trips)))).count("for") == loops
