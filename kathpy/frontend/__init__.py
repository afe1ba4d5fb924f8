"""Triton source to tile BIR, by partial evaluation.

Compile-time values are ordinary Python objects, run-time values are tensors whose operators emit
BIR, and calls are inlined. `kernel.build_kernel` is the way in.

    The walk              kernel, body/         from the arguments, inlining each call in a `Frame` of its own
    Its input             function, arguments   a jit function's source, and what is known of each argument
    Compile-time Python   expressions           evaluated from the tree, as `aot.source` also needs
                          safety, budget        what bounds its work
                          syntax, parameters    locations, questions about the tree, and binding a call
    Values                tensor, aggregates    run-time ones, whose types are in `dtypes`
                          constants             `tl.constexpr`
    The `tl` functions    builtins/             with the promotion and broadcasting that they share in `semantics`
                          context               how they find the builder
                          foreign               what other libraries' builtins expect
                          inline_ptx/           inline assembly, translated to BIR
"""
