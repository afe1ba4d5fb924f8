"""The help and the manual keep up with the flags and the limits."""

import re

from kathpy import limits
from kathpy.cli import flags
from kathpy.target import TARGETS
from tests.support.commands import ROOT

MANUAL = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")


def test_every_flag_and_architecture_is_described():
    for word in {*flags._SWITCHES, *flags._WITH_VALUE, *TARGETS} - {"-c"}:
        pattern = rf"(?<![\w-]){re.escape(word)}(?![\w-])"
        assert re.search(pattern, MANUAL) and re.search(pattern, flags.HELP), word


def test_the_table_of_limits_is_the_compilers():
    cells = [cell for row in MANUAL.partition("| What | Limit |\n|---|---|\n")[2].splitlines()
             for cell in row.split("|")[2].split(";")]
    stated = [int(cell.split()[0].replace(",", "")) << 20 * ("MiB" in cell) for cell in cells]
    assert sorted(stated) == sorted(value for name, value in vars(limits).items() if name.isupper())
