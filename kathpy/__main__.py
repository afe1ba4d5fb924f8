"""`python3 -m kathpy`, which is the `kathpy` command."""

import sys

from kathpy.cli import main

if __name__ == "__main__":
    sys.exit(main())
