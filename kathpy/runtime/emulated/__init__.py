"""Runs kernels for targets that this machine is not."""
