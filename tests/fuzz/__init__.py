"""The differential fuzzer: random Triton kernels, whose results on every target must equal the interpreter's.

    statements                            picks a theme and writes a kernel, into a `draft` that becomes a `case`
    idioms, inductor, matmul, quantised,  write what lowerings have special code for
      descriptors, hazards, shuffles
    programs                              writes grids of many small programs
    sweeps                                try a whole family of ops in one kernel
    values, tiles, library, addresses     write its expressions
    reference                             interprets it, and rejects it if its result is not defined
    compare, worker, shrink               run it on a target, in a child process, and reduce a failure

There is no tolerance. Where a target may choose the order of a float sum, the kernel sums small whole
numbers, so every order gives the same bits. docs/testing.md says how to run it.
"""
