"""Build kernels from a few lines of text, and run their tile BIR in the interpreter."""

import ast
import math
import textwrap

import pytest

import kathpy.language as tl
from kathpy.bir.interpret import Buffers, decode, encode, run_kernel
from kathpy.bir.numbers import normalise
from kathpy.bir.verify import verify_kernel
from kathpy.errors import CompileError
from kathpy.frontend.builtins.memory import stored_type
from kathpy.frontend.context import builtin
from kathpy.frontend.function import Source
from kathpy.frontend.kernel import build_kernel
from kathpy.frontend.parameters import Runtime
from kathpy.frontend.syntax import Origin
from kathpy.options import Options
from kathpy.target import find_target

SLOT = 4096  # bytes for each input and each kept value


def parse(text, **names):
    """The functions of a file that is never run, by name, among its other globals."""
    text = textwrap.dedent(text).strip("\n")
    names = {"tl": tl, "math": math, **names}
    origin = Origin("k.py", text.split("\n"), names.__getitem__)
    names.update({tree.name: Source(tree, origin) for tree in ast.parse(text).body})
    return names


def build(text, arch="x86-64", options=None, names=None, **arguments):
    """The function `kernel` of the text. `p` is a pointer and `n` an integer unless given."""
    source = parse(text, **names or {})["kernel"]
    defaults = {"p": Runtime(tl.pointer_type(tl.float32)), "n": Runtime(tl.int32)}
    function = build_kernel(source, {**defaults, **arguments}, find_target(arch), options or Options())
    verify_kernel(function)
    return function


def as_kernel(body, parameters="p, n", helpers=""):
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return f"def kernel({parameters}):\n{body}\n{textwrap.dedent(helpers)}"


def failure(body, helpers="", **options):
    with pytest.raises(CompileError) as caught:
        build(as_kernel(body, helpers=helpers), **options)
    return caught.value


def kinds(function):
    return [op.kind for op in function.body.walk()]


def run(body, helpers="", names=None, arch="x86-64", **inputs):
    """The type and values of everything that the body passes to `keep`.

    An input is (type, number) for a scalar, or (type, list) for a vector. `p` points to 1024 zeroed int32.
    """
    kept, memory = [], Buffers()
    buffer = bytearray(SLOT * (len(inputs) + 1))
    output = bytearray(SLOT * 32)

    @builtin
    def fetch(base, index):
        element, values = list(inputs.values())[index]
        pointer = (base + SLOT // 4 * (index + 1)).to(tl.pointer_type(element))
        is_vector = isinstance(values, list)
        stored = stored_type(pointer).bir
        data = encode(stored, [normalise(x, stored) for x in (values if is_vector else [values])])
        buffer[SLOT * (index + 1):SLOT * (index + 1) + len(data)] = data
        return tl.load(pointer + tl.arange(0, len(values)) if is_vector else pointer)

    @builtin
    def keep(out, value):
        value = tl.to_tensor(value)
        pointer = (out + SLOT // 4 * len(kept)).to(tl.pointer_type(value.dtype))
        tl.store(pointer + tl.arange(0, value.numel), tl.ravel(value))
        kept.append((value, stored_type(pointer)))

    loads = "".join(f"{name} = fetch(p, {index})\n" for index, name in enumerate(inputs))
    text = as_kernel(loads + textwrap.dedent(body).replace("keep(", "keep(out, "), "p, out", helpers)
    pointer = Runtime(tl.pointer_type(tl.int32))
    function = build(text, arch, names={"fetch": fetch, "keep": keep, **(names or {})}, p=pointer, out=pointer)
    run_kernel(function, [memory.add(buffer, "p"), memory.add(output, "out")], (1, 1, 1), memory)
    results = []
    for index, (value, stored) in enumerate(kept):
        numbers = decode(stored.bir, bytes(output[SLOT * index:SLOT * index + value.numel * stored.bir.size]))
        if value.dtype.is_int_unsigned():
            numbers = [number % 2**value.dtype.primitive_bitwidth for number in numbers]
        results.append((repr(value), list(numbers) if value.shape else numbers[0]))
    return results


def values(body, helpers="", names=None, **inputs):
    return [numbers for _, numbers in run(body, helpers, names, **inputs)]
