"""Replay launches on the interpreter and on every target that can run here, and compare what they write.

    report = kathpy.diff.compare(lambda: kernel[grid](x, out, n))
    assert report.ok, report

`kathpy diff script.py` does the same for a whole script. docs/testing.md states the tolerances.
"""

from kathpy.diff.command import main
from kathpy.diff.replay import compare
from kathpy.diff.report import Report

__all__ = ["Report", "compare", "main"]
