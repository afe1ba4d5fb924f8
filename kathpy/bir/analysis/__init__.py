"""What is known of a kernel without running it. CPUs, GPUs and the checker share one model of indices.

    forms, indices     an integer as a sum, with its range and divisor; the sum of each value, and its slopes
    bits               the same over single index bits, as a GPU deals them out to threads
    boxes, ranges      run-time code for what cannot be proved: that slopes hold, and how far a value reaches
    narrowing          cheaper ops, where ranges allow
    axes               how the axes of tiles relate
"""
