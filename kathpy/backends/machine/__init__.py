"""What the back ends with registers share, from lane BIR to a flat list of instructions.

    select      BIR to instructions over temporaries, with control flow still structured (see `code`)
    allocate    gives each operand a place and inserts moves; `check` proves the result right
    layout      turns branches and loops into labels and jumps
    assembly    the text of an ELF object for the GNU assembler

Nothing here knows an instruction, and nothing reorders them.
"""
