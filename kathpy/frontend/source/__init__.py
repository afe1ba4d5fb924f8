"""Kernels in files that are read and never run."""
