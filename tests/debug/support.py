"""Plain buffers, and where things are in a kernel's source."""

import os
import subprocess
import sys
from array import array

from tests.support.commands import ROOT


def floats(values):
    return array("f", [0] * values if isinstance(values, int) else values)


def ints(values):
    return array("i", [0] * values if isinstance(values, int) else values)


def place(kernel, text):
    """`file:line` of the first line of a kernel that has `text`."""
    offset = next(number for number, line in enumerate(kernel.src.split("\n")) if text in line)
    return f"{kernel.loc.file}:{kernel.loc.line + offset}"


def session(folder, arguments, typed=""):
    """What Python prints under KATHPY_INTERPRET, given what the user types."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "KATHPY_INTERPRET": "1", "PYTHONBREAKPOINT": ""}
    done = subprocess.run([sys.executable, *arguments], input=typed, capture_output=True, text=True, cwd=folder,
                          env=environment, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
