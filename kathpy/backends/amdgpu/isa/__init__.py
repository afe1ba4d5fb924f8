"""The instruction sets: what each generation has, and one line of machine code."""
