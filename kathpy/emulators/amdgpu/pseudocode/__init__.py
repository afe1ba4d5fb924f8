"""The pseudo-code of AMD's manuals as NumPy functions: `syntax` finds and parses it, and `translate` runs it."""
