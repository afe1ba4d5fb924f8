"""What the tests of AArch64 share."""

import re

from kathpy import driver
from kathpy.bir.ir import Module
from kathpy.bir.types import PTR
from kathpy.options import Options
from kathpy.target import LINUX, TARGETS, arm64

ARCHS = [level.arch for level in arm64.LEVELS]


def text_of(code, arch="armv8-a", system=LINUX):
    """Of a lane function or a module."""
    module = code if isinstance(code, Module) else Module([code])
    target, options = TARGETS[arch].on(system), Options(verify=True)
    return driver.assemble(driver.expand_host_code(module, target, options), target, options)


def instructions(text):
    return re.findall(r"^\t([a-z].*)", text, re.MULTILINE)


def body_of(function, arch="armv8-a"):
    """The mnemonics between the prologue and the epilogue of a function that saves no registers."""
    return [line.split()[0] for line in instructions(text_of(function, arch))[3:-2]]


def symbol(b, name):
    return b.emit("symbol", PTR, (), name)
