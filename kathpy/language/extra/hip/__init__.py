"""`tl.extra.hip`: AMD's name for libdevice."""

import sys

from kathpy.language.extra import libdevice

sys.modules[f"{__name__}.libdevice"] = libdevice
