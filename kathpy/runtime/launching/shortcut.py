"""Goes when its callers have moved."""

import sys

from kathpy.runtime.launching import fast_path

sys.modules[__name__] = fast_path
