"""Rewrite the ops that a target lacks as ops that it has, for scalars and vectors alike.

A target answers `native.has(kind, result type, first operand's type)`, shapes included. What it
claims reaches it unchanged, and must have BIR's exact meaning; only the functions of ops/maths.py
may be a few ulps off. It says no to any vector that is too wide for its registers.

Every target takes these without being asked:

    all types     const, select (but of i1), bitcast, load, store, ptradd, if, for, while
    i1            and, or, xor
    i32, i64      scalar cas; load_narrow and store_narrow, with any mask and `other` of the original
    vectors       iota, splat (of masks too), extract, insert, permute (those three never of masks)

Every target claims at least these for scalars. A vector op that is missing is built from others,
or else done lane by lane, but vectors need `eq` of i32.

    i32, i64      add, sub, mul, and, or, xor, eq, slt; shl, lshr, ashr or their raw_ forms
    f32, f64      add, sub, mul, div, sqrt, eq, ne, lt, le
    conversions   sext, zext, trunc between i32 and i64; fcast between f32 and f64 (to nearest);
                  sitofp from i32; fptosi or raw_fptosi to i32

Every other elementwise op is optional, and so are these:

    raw_sdiv, raw_udiv, raw_srem, raw_urem, raw_shl, raw_lshr, raw_ashr, raw_fptosi, raw_fptoui
                  for hardware that differs from BIR at the edges
    shl_by, lshr_by, ashr_by    shifts by a constant, preferred where they are claimed
    half_to_single (which ignores the upper bits), single_to_half, single_to_bfloat (which clear them)
    e5m2_to_single, e4m3_to_single (which ignore the upper bits too)
    pack, unpack, packed8_add, ...    what `packed` makes of long vectors, before this pass
    scale, any, half, concat, permute_by, cas_narrow
    load_masked, store_masked, their _narrow forms, load_indexed, store_indexed    asked of the data's type, twice
    cas_lanes     asked as (i1, the data's type)
    "fcast_rtz"   asked about in place of a `fcast` that rounds toward zero
    "atomic_add", "atomic_smin", ...    asked about in place of an `atomic`; the rest become `cas` loops
    "if"          asked as ("if", void, i1): whether a rare slow path may branch on computed data

Afterwards elements are i1, i32, i64, f32, f64 and pointers. Any op not named here passes through.
It gets a narrow operand as its bits, zero-extended to i32, and gives a narrow result in the low bits
of an i32. A target may also claim an op on a narrow type, such as `add` of f16. That op keeps its
types, and the target then takes the `trunc`, `zext` and `bitcast` that lead to and from i32.
"""

from kathpy.bir.expand.legal import Native
from kathpy.bir.expand.walk import Expander
from kathpy.bir.ir import Function


def expand(function: Function, native: Native) -> Function:
    """A new function, which may hold dead code."""
    return Expander(function, native).run()
