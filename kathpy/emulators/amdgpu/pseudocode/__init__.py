"""The pseudo-code of AMD's manuals as NumPy functions: `manuals` finds it, `syntax` parses it, `translate` runs it."""
