"""What the back ends with registers share, from lane BIR to assembly text or machine code.

    select      BIR to instructions over temporaries, with control flow still structured (see `code`)
    calls       the part of selection that follows a calling convention
    allocate    gives each operand a place and inserts moves; `check` proves the result right
    layout      turns branches and loops into labels and jumps
    writer      adds the frame, and turns it all into `records`, which a `Unit` collects
    assembly    prints a unit as the text of an ELF, COFF or Mach-O object
    image       encodes a unit as bytes that a loader maps, with their unwind tables

`back_end` runs these in order. Nothing here knows an instruction, and nothing reorders them.
"""
