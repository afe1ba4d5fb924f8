"""What the CPU targets share: tiles become vector loops.

A tile is a function from an index to a value. Most tiles are never built: whoever needs an element
computes it (`elements`), so a chain of elementwise ops fuses into the one loop nest that consumes it
(`nests`). `plan` picks the few tiles that live in memory, and each of those is a `View`: of scratch,
or of the user's memory when `linear` shows at run time that a load or store is a plain block.
`lower` is the walk that drives the rest.
"""
