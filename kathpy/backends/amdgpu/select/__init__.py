"""Instruction selection. `selector` walks the code, and the other modules give it their ops, through `build`."""
