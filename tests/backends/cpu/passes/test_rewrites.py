"""The passes before CPU lowering, as text in and text out."""

import pytest

from kathpy.backends.cpu.passes.accumulators import reduce_early
from kathpy.backends.cpu.passes.batch import widen
from kathpy.backends.cpu.passes.orient import orient
from kathpy.backends.cpu.passes.prepare import prepare
from kathpy.backends.cpu.passes.privatise import privatise
from kathpy.backends.cpu.passes.simplify import simplify, sink_stores
from kathpy.bir.parse import parse_function
from kathpy.bir.text import print_function
from kathpy.options import Options
from tests.backends.cpu.support import AVX2, kinds
from tests.support.passes import check


def test_a_choice_of_the_greater_is_one_op():
    check(simplify, before="""
        func @f(%a: f32[4], %b: f32[4], %i: i32[4], %j: i32[4]) {
          %greater = lt %b, %a
          %nan = ne %a, %a
          %either = or %greater, %nan
          %most = select %either, %a, %b
          %less = slt %i, %j
          %more = sle %j, %i
          %one = zext %less : i32[4]
          %other = zext %more : i32[4]
          %left = mul %i, %one
          %right = mul %j, %other
          %least = add %left, %right
          yield %most, %least
        }""", after="""
        func @f(%a: f32[4], %b: f32[4], %i: i32[4], %j: i32[4]) {
          %most = maximum %a, %b
          %least = smin %i, %j
          yield %most, %least
        }""")


def test_ranges_narrow_an_index_and_drop_its_sign():
    check(simplify, before="""
        func @f(%x: i32[8]) {
          %i = iota : i32[8]
          %third = sdiv %i, 3
          %wide = sext %third : i64[8]
          %next = add %wide, 1
          %small = slt %next, 2
          %always = slt %next, 9
          %any = sext %x : i64[8]
          %kept = add %any, 1
          yield %small, %always, %kept
        }""", after="""
        func @f(%x: i32[8]) {
          %i = iota : i32[8]
          %third = udiv %i, 3
          %next = add %third, 1
          %small = slt %next, 2
          %any = sext %x : i64[8]
          %kept = add %any, 1
          yield %small, i1[8](true), %kept
        }""")


def test_a_short_if_becomes_a_select():
    check(simplify, before="""
        func @f(%n: i32, %x: f32[4]) {
          %first = eq %n, 3
          %y = if %first {
            yield %x
          } else {
            %more = add %x, 1.0
            yield %more
          }
          yield %y
        }""", after="""
        func @f(%n: i32, %x: f32[4]) {
          %first = eq %n, 3
          %more = add %x, 1.0
          %all = splat %first : i1[4]
          %y = select %all, %x, %more
          yield %y
        }""")


def test_a_flattened_tile_is_reduced_by_its_own_axes():
    check(simplify, before="""
        func @f(%x: f32[4, 8]) {
          %flat = reshape %x : f32[32]
          %most = reduce[0] %flat : (f32) with(%a: f32, %b: f32) {
            %c = fmax %a, %b
            yield %c
          }
          yield %most
        }""", after="""
        func @f(%x: f32[4, 8]) {
          %row = reduce[0] %x : (f32[8]) with(%a: f32, %b: f32) {
            %c = fmax %a, %b
            yield %c
          }
          %most = reduce[0] %row : (f32) with(%d: f32, %e: f32) {
            %f = fmax %d, %e
            yield %f
          }
          yield %most
        }""")


@pytest.mark.parametrize("access, stays", [
    ("store %p, i32(1)", False),
    ("%x = load[volatile] %p : i32\n store %p, %x", True),
    ("%x = atomic[add, relaxed, gpu] %p, i32(1) : i32", True),
])
def test_a_barrier_stays_only_where_programs_can_see_each_other(access, stays):
    assert ("barrier" in kinds(check(simplify, before=f"func @f(%p: ptr<i32>) {{\n barrier\n {access}\n }}"))) == stays


def test_a_store_passes_arithmetic_but_no_load():
    check(sink_stores, before="""
        func @f(%p: ptr<f32>[4], %q: ptr<f32>[4], %x: f32[4]) {
          store %p, %x
          %y = mul %x, %x
          store %q, %y
          %z = load %p : f32[4]
          yield %z
        }""", after="""
        func @f(%p: ptr<f32>[4], %q: ptr<f32>[4], %x: f32[4]) {
          %y = mul %x, %x
          store %p, %x
          store %q, %y
          %z = load %p : f32[4]
          yield %z
        }""")


SUMS = """
    func @f(%p: ptr<f32>) {{
      %i = iota : i32[16]
      %{first} = reshape %i : i32[16, 1]
      %{second} = reshape %i : i32[1, 16]
      %far = mul %across, 50
      %near = broadcast %down : i32[16, 16]
      %apart = broadcast %far : i32[16, 16]
      %offsets = add %near, %apart
      %wide = sext %offsets : i64[16, 16]
      %base = splat %p : ptr<f32>[16, 16]
      %cells = ptradd %base, %wide
      {load}
      %sums = reduce[{axis}] %x : (f32[16]) with(%a: f32, %b: f32) {{
        %c = add %a, %b
        yield %c
      }}
      %places = sext %i : i64[16]
      %start = splat %p : ptr<f32>[16]
      %out = ptradd %start, %places
      store %out, %sums
    }}"""
LOAD = "%x = load %cells : f32[16, 16]"
FIRST_IS_CONSECUTIVE = SUMS.format(first="down", second="across", load=LOAD, axis=1)
LAST_IS_CONSECUTIVE = SUMS.format(first="across", second="down", load=LOAD, axis=0)


def test_the_consecutive_axis_goes_last():
    def transform(function):
        return orient(function, AVX2)

    (reduction,) = [op for op in check(transform, before=FIRST_IS_CONSECUTIVE).body.ops if op.kind == "reduce"]
    assert reduction.axis == 0 and reduction.source.kind == "load"
    check(transform, before=LAST_IS_CONSECUTIVE, after=LAST_IS_CONSECUTIVE)


def test_a_load_along_the_first_axis_is_transposed_in_registers():
    check(lambda function: prepare(function, Options()), before=FIRST_IS_CONSECUTIVE,
          after=SUMS.format(first="down", second="across", axis=1, load="""
      %rows = trans[1, 0] %cells : ptr<f32>[16, 16]
      %loaded = load %rows : f32[16, 16]
      %x = trans[1, 0] %loaded : f32[16, 16]"""))


def test_a_loop_carries_the_sum_instead_of_the_tile():
    check(reduce_early, before="""
        func @f(%x: i32[128], %n: i32) {
          %tile = for %i = 0 to %n carry(%acc = i32[128](0)) {
            %next = add %acc, %x
            yield %next
          }
          %sum = reduce[0] %tile : (i32) with(%a: i32, %b: i32) {
            %c = add %a, %b
            yield %c
          }
          yield %sum
        }""", after="""
        func @f(%x: i32[128], %n: i32) {
          %sum = for %i = 0 to %n carry(%total = i32(0)) {
            %part = reduce[0] %x : (i32) with(%a: i32, %b: i32) {
              %c = add %a, %b
              yield %c
            }
            %next = add %total, %part
            yield %next
          }
          yield %sum
        }""")


FILL = """
    func @f(%p: ptr<i32>){attrs} {{{first}
      %pid = program_id[0] : i32
      %start = mul %pid, 32{iota}
      %starts = splat %start : i32[{0}]
      %at = add %starts, %i
      %wide = sext %at : i64[{0}]
      %base = splat %p : ptr<i32>[{0}]
      %cells = ptradd %base, %wide
      store %cells, {stored}
    }}"""


def test_small_programs_run_as_one_unless_they_can_tell():
    def fill(stored):
        return parse_function(FILL.format(32, attrs="", first="", iota="\n%i = iota : i32[32]", stored=stored))

    assert print_function(widen(fill("%at"))) == print_function(parse_function(FILL.format(
        2048, attrs=" attrs(programs = 64)", iota="", stored="%at, %running", first="""
      %programs = programs : i32
      %count = mul %programs, 32
      %counts = splat %count : i32[2048]
      %i = iota : i32[2048]
      %running = slt %i, %counts""")))
    for stored in ("%i", "%starts"):
        kernel = fill(stored)
        assert widen(kernel) is kernel


def test_ordered_adds_that_take_turns_are_not_privatised():
    def is_privatised(sem):
        kernel = parse_function(f"""
            func @f(%data: ptr<i32>, %count: ptr<i32>, %n: i32) {{
              for %i = 0 to %n {{
                %a = atomic[add, {sem}, gpu] %data, %i : i32
                %b = atomic[add, {sem}, gpu] %count, i32(1) : i32
              }}
            }}""")
        return privatise(kernel) is not kernel

    assert is_privatised("relaxed") and not is_privatised("acq_rel")
