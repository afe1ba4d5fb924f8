"""The primitives of `tl`, one module for each family. Importing them gives `tensor` its operators and methods."""

from kathpy.frontend.builtins import arithmetic, atomics, blocks, maths, memory, reduce, shapes  # noqa: F401
