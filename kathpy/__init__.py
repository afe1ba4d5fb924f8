"""kathpy: a compiler for the Triton language in pure Python."""
