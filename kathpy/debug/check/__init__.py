"""The checks of `KATHPY_CHECK`, as a pass from tile BIR to tile BIR, so that ordinary lowering vectorises them.

    instrument   the pass: what goes before and after each load, store and atomic
    flow         how a fact follows a value through a kernel
    shadows      those facts, as shadow values: its argument, its unwrapped value, its undefined lanes
    races        shadow memory, and the order that atomics give to programs
    record       how a program tells the host what it found
"""
