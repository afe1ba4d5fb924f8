"""The walk over a jit function's body, which emits BIR for whatever depends on a tensor.

    expressions   extends `frontend.expressions` to tensors and inlined calls
    statements    the `Frame` of one call: assignment, `if`, loops and `return`
    variables     what a run-time `if` or loop does to a function's variables
    merge         joins the values that arrive along two paths
"""
