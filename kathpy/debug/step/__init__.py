"""`KATHPY_INTERPRET`: the compiler's own tile BIR in the reference interpreter, made to look like the user's Python.

The frontend runs as usual, so results and errors are the compiler's, but it also leaves a mark before each
statement (`marks`). Python frames with the user's file and lines follow those marks (`frames`, `stepper`),
and they are what `print`, `breakpoint()` and pdb see, with the kernel's variables as tensors.
Assigning to a variable in the debugger does not reach the kernel.
"""
