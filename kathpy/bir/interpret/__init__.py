"""The reference semantics of BIR, in pure Python. Every back end is tested against it.

A value is a flat list of numbers in row-major order, held as `bir.numbers` says; a scalar is a list of one.
It runs kernels and the CPU's lane code, but for its calls. Programs run one after another, so it sees no races.
"""

from kathpy.bir.interpret.interpreter import AssertionFailed, Interpreter, run_kernel
from kathpy.bir.interpret.memory import Buffers, Fault, Memory, decode, encode

__all__ = ["AssertionFailed", "Buffers", "Fault", "Interpreter", "Memory", "decode", "encode", "run_kernel"]
