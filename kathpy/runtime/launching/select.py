"""Goes when its callers have moved."""

import sys

from kathpy.runtime.launching import devices

sys.modules[__name__] = devices
