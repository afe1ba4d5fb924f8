"""The run-time library of CPU code, written in lane BIR so that every instruction set and system shares it.

    what programs see    launch (the blocks of memory), polls, report
    running a grid       pool (start here), team, claims, programs, waits, workers, arena, process
    who calls it         from_c with failures, from_python behind submit, with faults and names
    below all that       systems (what each operating system calls things), routine (the builder)
"""
