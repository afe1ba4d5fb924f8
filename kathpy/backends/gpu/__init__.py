"""Tile BIR to the code of one GPU thread. Every GPU target shares it, and describes itself in `hardware`.

    prepare                                  rewrite the tile BIR
    facts, signs, access, tiling, plan       choose a `layout` for every tile
    lower, tiles, threads                    walk the ops, and keep the registers of each tile
    elementwise, indices, division           arithmetic on all of a thread's elements at once
    memory, fallback, pipeline, lookahead    global memory
    dot, reduce, scan, gather, report ...    the other ops
    shared, convert, buffers, barriers       shared memory

`launcher` stands apart: it is the host code of an object file.
"""
