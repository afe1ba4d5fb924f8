"""From selected instructions to the lines of a kernel: `schedule`, allocation, `emit`, `waits`, and `hazards`."""
