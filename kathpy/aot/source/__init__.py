"""Reading a Triton file without running it.

The frontend cannot do this: it needs live globals, and fails where this must go on. Only expressions are shared.

Its top-level statements are interpreted in order (`scope`), as far as they are plain Python (`python`). Most files
also have statements that cannot be followed, such as launch code. Whatever such a statement may bind or change
(`effects`) becomes unknown (`variables`), and is an error only if a kernel needs it:

    SIZES = {"block": 32}           followed
    alias = SIZES                   followed: one dict with two names
    x = torch.zeros(SIZES["block"]) not followed: x is unknown, and the dict is as it was
    alias["block"] = x.numel()      not followed: the dict is unknown, under both names

`project` finds what an import names, `files` parses it, and `unread` stands in for reading when there are too many.
`modules` and `library` are the stand-ins for Triton and for the few other packages that we know.
"""
