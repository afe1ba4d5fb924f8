"""What the JIT must know of the library in order to use it. It stands apart so that cached code needs no builder."""

# Of `submit`. POOL is a word for the address of `launch.RUN_JOB`. In a job from Python, the word after the history is
# the most programs that may run without a pool.
SUBMIT, POOL = "kathpy.submit", "kathpy.pool"
NEEDS_POOL = 5  # a status, beside those of `launch`
STATIC_SCRATCH = 1 << 17

# Functions of `from_python` and `submit`, which take nothing.
THREAD_COUNT, RESIDENT_PROGRAMS, WATCH_FAULTS = "kathpy.thread_count", "kathpy.resident_programs", "kathpy.watch_faults"

# The first node of a list. A node is the next one's address, the start and size of some code, and its name.
KERNELS = "kathpy.kernels"

# A variable of 8-byte slots. OpenMP's are addresses: GCC's way to start a team, that of LLVM and Intel, and two
# queries. The last is 0 unless the others may be used.
STATE = "kathpy.python"
EXCEPTION = ("type", "value", "traceback")  # from PyErr_Fetch
OPENMP = ("GOMP_parallel", "__kmpc_fork_call", "omp_get_thread_num", "omp_get_max_threads")
SLOTS = ("main_thread", *EXCEPTION, *OPENMP)

OPENMP_PLACES = ("omp_get_num_places", "omp_get_place_num_procs", "omp_get_place_proc_ids")  # may be missing
