"""How large an input may be. Each limit is far above real use; past it the compiler refuses and names it."""

FILE_BYTES = 4 << 20  # one source file
BIR_FILE_BYTES = 32 << 20  # one file of saved BIR
IMPORTED_FILES = 256  # read for one compilation
NESTING = 200  # depth of expressions and statements
TILE_ELEMENTS = 2**20
TILE_RANK = 32
KERNEL_OPS = 200_000  # tile ops emitted for one kernel
UNROLLED_STEPS = 200_000  # statements and iterations evaluated in one kernel
INLINE_DEPTH = 64
BLOCK_DEPTH = NESTING + INLINE_DEPTH  # in saved BIR, which must hold whatever the frontend makes
INTEGER_BITS = 4096  # a compile-time integer
SEQUENCE_LENGTH = 2**16  # a compile-time string, tuple or list
PYTHON_STEPS = 500_000  # plain Python evaluated for one constant or list of configs
PARAMETERS = 1024  # of a kernel that C calls
VARIANTS = 256  # specialisations of one kernel's open tile sizes
