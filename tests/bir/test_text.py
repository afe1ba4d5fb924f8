"""The printer and the parser: exact round trips, saved files, and bad text."""

import pathlib
import random
import re
from array import array

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from kathpy import driver
from kathpy.bir.builder import Builder
from kathpy.bir.emitter import Emitter
from kathpy.bir.interpret import Buffers, run_kernel
from kathpy.bir.ir import Function, Parameter
from kathpy.bir.numbers import from_bits, to_bits
from kathpy.bir.parse import parse_function, parse_module
from kathpy.bir.text import print_function, print_module
from kathpy.bir.types import F8E4B15, FLOATS, I32, INTS, PTR
from kathpy.errors import CompileError, Location
from kathpy.options import Options
from kathpy.target import TARGETS
from tests.fuzz.statements import generate
from tests.support.native import load

FIXTURES = {path.name: path.read_text() for path in sorted((pathlib.Path(__file__).parent / "fixtures").glob("*.bir"))}


def saved(file):
    return {function.name: function for function in parse_module(FIXTURES[file]).functions}


@pytest.mark.parametrize("file", FIXTURES)
def test_saved_files_print_as_they_were_written(file):
    assert print_module(parse_module(FIXTURES[file])) == FIXTURES[file]


def test_saved_files_keep_their_meaning():
    kernels, lanes, memory = saved("v1_kernels.bir"), saved("v1_lanes.bir"), Buffers()
    x, out, count = array("f", [1, 1, 1, 1, 0, 0, 0, -1000]), array("f", [0] * 8), array("i", [100])
    run_kernel(kernels["softmax"], [memory.add(x), memory.add(out), 4], (2,), memory)
    assert list(out) == pytest.approx([0.25] * 4 + [1 / 3] * 3 + [0])
    run_kernel(kernels["shapes"], [memory.add(out)], (1,), memory)
    assert (out[0], out[2], out[1:2].tobytes().hex()) == (5, 17, "0100a07f")
    run_kernel(kernels["control"], [memory.add(count), 10], (2,), memory)
    assert count[0] == 110
    assert load(list(lanes.values()), "x86-64").call("main", 100) & 0xFFFFFFFF == 111


@given(st.sampled_from([*FLOATS, *INTS.values(), PTR]), st.data())
def test_constants_keep_every_bit(element, data):
    pattern = data.draw(st.integers(0, 2**element.bits - 1)) | data.draw(st.sampled_from([0, 0x7FF << 52])) >> (
        64 - element.bits)
    assume(element is not F8E4B15 or ~pattern & 0x7F)  # above its largest number
    function = Function("f", [Parameter("x")], [element.shaped((4,))])
    b = Emitter(function)
    constant = b.const(element.shaped((4,)), from_bits(pattern, element))
    b.finish([constant, b.eq(function.params[0], constant)])
    typed, comparison = parse_function(print_function(function)).body.yielded
    assert [(c.type, to_bits(c.attr, element)) for c in (typed, comparison.args[1])] == [(constant.type, pattern)] * 2


TEXT = st.text('a1._%"\\{} \n\0é\u2028\ud800', max_size=6) | st.sampled_from(["none", "inf", "at", "0", "b"])
LITERALS = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.binary(max_size=4) | TEXT,
                        lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=6)


@given(TEXT, st.lists(TEXT, max_size=3), LITERALS)
def test_names_and_attributes_may_be_anything(name, parameter_names, literal):
    function = Function(name, [Parameter(text, text) for text in parameter_names], [I32] * len(parameter_names),
                        {name: literal})
    b = Emitter(function)
    b.finish([b.emit("hint", I32, (b.const(I32, 1),), literal)])
    parsed = parse_function(print_function(function))
    assert (parsed.name, [p.name for p in parsed.parameters]) == (name, parameter_names)
    assert repr((parsed.attrs[name], parsed.body.ops[0].attr)) == repr((literal, literal))


def test_locations_are_printed_on_request_and_read_back():
    function = Function("f", [], [], loc=Location("k.py", 1))
    b = Builder(function)
    b.loc = Location("my helpers.py", 7, 5, caller=Location("k.py", 3, 9))
    b.finish([b.emit("program_id", I32, (), 0)])
    text = print_function(function, locations=True)
    assert 'program_id[0] : i32 at "my helpers.py":7:5 from "k.py":3:9' in text
    assert print_function(parse_function(text), locations=True) == text
    assert "k.py" not in print_function(function)


@pytest.mark.parametrize("line, column, message", [
    ("%y = add %x, %z", 14, "%z is not defined here"),
    ("%x = add %x, 1", 1, "%x is defined twice"),
    ("%y = frob %x", 6, "there is no op `frob`"),
    ("%y = add %x, 1.5", 14, "`1.5` is not a constant of type i32"),
    ("%y = add %x, 4294967296", 14, "is not a constant of type i32"),
    ("%y = add 1, 2", 10, "this constant needs a type"),
    ("%y = add %x, f32(1.0)", 6, "`add` cannot take (i32, f32) and give i32"),
    ("%y = add %x, f32(nan:0x1)", 18, "not the bit pattern of a NaN"),
    ("%y = iota", 10, "needs a type"),
    ("%y = iota : i32[2097152]", 17, "expected an integer from 1 to 1048576"),
    ("%y = iota : i32[6]", 6, "power of two"),
    ("%y = stack[8] : ptr<i8>", 6, "belongs to lowered code"),
    ("%y = program_id[0.0] : i32", 6, "cannot have the attribute 0.0"),
    ("%y = hint[multiple_of, (0,)] %x", 6, "a positive number for each axis"),
    ("%y, %z = add %x, 1", 1, "gives 1 values, but 2 are named"),
    ('assert["\\q"] true', 8, "unknown escape"),
    ("%y = add %x, 1 $", 16, "expected the end of the line, not `$`"),
])
def test_bad_text_is_pointed_at(line, column, message):
    with pytest.raises(CompileError) as raised:
        parse_module(f"bir 1\n\nfunc @f(%x: i32) {{\n{line}\n}}\n", "k.bir", kernels_only=True)
    assert message in raised.value.message
    assert str(raised.value).startswith(f"k.bir:4:{column}: error: ")
    assert f"\n    {line}\n    {' ' * (column - 1)}^" in str(raised.value)


@pytest.mark.parametrize("text, message", [
    ("", "this is not BIR text"),
    ("bir 2", "this is BIR version 2"),
    ("bir 1\nfunc @f() {\n}\nfunc @f() {\n}", "@f is defined twice"),
    ("bir 1\nfunc @f() {\nif true {\n%y = iota : i32[2]\n}\nyield %y\n}", "%y is not defined here"),
    ("bir 1\nfunc @f() {\n" + "if true {\n" * 5000, "limit of 264"),
    ("bir 1\nfunc @f() {\nbarrier[" + "(" * 5000, "limit of 100"),
    ("bir 1\nfunc @f(%p: " + "ptr<" * 5000, "expected a type"),
    ("bir " + "1" * 10000, "limit of 100"),
], ids=lambda value: value[:24])
def test_bad_files_are_refused(text, message):
    with pytest.raises(CompileError, match=message):
        parse_module(text)


def mutated(rng, text):
    words = text.replace("\n", " \n ").split(" ")
    for _ in range(rng.randint(1, 2)):
        at, other = rng.randrange(len(words)), rng.choice(words)
        cut = rng.randint(0, len(words[at]))
        words[at:at + 1] = rng.choice([[], [other], [other, words[at]], [words[at][:cut] + other[cut:]],
                                       [words[at][:cut] + rng.choice('0-9.,:"\\[](){}\0\ud800é') + words[at][cut:]]])
    return " ".join(words)


def test_mutated_text_is_refused_or_round_trips():
    rng, accepted = random.Random(1), 0
    functions = [piece for text in FIXTURES.values() for piece in text.split("\n\n")[1:]]
    for _ in range(800):
        text = mutated(rng, "bir 1\n" + rng.choice(functions))
        try:
            printed = print_module(parse_module(text))
        except CompileError as error:
            assert error.loc.text == text.split("\n")[error.loc.line - 1] and str(error)
        else:
            accepted += 1
            assert print_module(parse_module(printed)) == printed
    assert 30 < accepted < 400


def test_every_stage_of_random_kernels_round_trips():
    def round_trip(stage, function):
        text = print_function(function, locations=True)
        assert print_function(parse_function(text), locations=True) == text
        stages.append(stage)

    stages = []
    for seed, target in enumerate(TARGETS.values()):
        kernel, _ = generate(random.Random(seed)).build(target, Options())
        parse_module("bir 1\n" + print_function(kernel), kernels_only=True)
        driver.lower(kernel, target, Options(), round_trip)
    assert stages.count("expand") == len(TARGETS)


def test_mutated_kernels_that_are_accepted_compile():
    rng, kernels, compiled = random.Random(2), FIXTURES["v1_kernels.bir"].split("\n\n")[1:], 0
    while compiled < 24:
        words = re.split(r"([\w.%-]+)", rng.choice(kernels))
        at = rng.randrange(1, len(words), 2)
        words[at] = rng.choice([*words[1::2], *["none", "true", "1.5", "-1", "(1, 2)", f"{words[at]}[x]"] * 8])
        try:
            (kernel,) = parse_module("bir 1\n" + "".join(words), kernels_only=True).functions
        except CompileError:
            continue
        compiled += 1
        driver.lower(kernel, TARGETS[rng.choice(["x86-64-v3", "sm_80"])], Options(verify=True))
