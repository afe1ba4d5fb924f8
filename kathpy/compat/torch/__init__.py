"""What adapts torch. Nothing here is imported before the program imports torch itself.

`backend` is where `torch.compile` enters, and `inductor` runs a compilation. In the order in which a graph meets them:

    lowerings    which loops an operator becomes, and which operators stay torch's
    choices      which dimensions become a kernel's axes, their blocks, and the splitting of reductions
    kernels      compiling and launching what Inductor wrote
    buffers      keeping large buffers between calls

They step in through `hooks`. `accesses` says what a user's own kernel writes.
`cuda_as_cpu` and `mxfp` are no part of the backend.
"""
