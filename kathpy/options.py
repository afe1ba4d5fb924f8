"""The settings that change the code generated for a kernel."""

from collections.abc import Iterable


class Options:
    """Everything but the source, its arguments and the target that a compilation depends on.

    A launch keyword of Triton's reaches the field that has its name.
    """

    def __init__(self, *, num_warps: int = 4, num_stages: int = 3, fuse_multiply_add: bool = True,
                 asserts: bool = False, prints: bool = True, line_info: bool = False, freestanding: bool = False,
                 verify: bool = False, disabled: frozenset[str] = frozenset(), launch_cooperative_grid: bool = False,
                 enable_reflect_ftz: bool = True, default_dot_input_precision: str = "",
                 allowed_dot_input_precisions: Iterable[str] = (), serial: bool = False) -> None:
        self.num_warps = num_warps
        self.num_stages = num_stages
        self.fuse_multiply_add = fuse_multiply_add
        self.asserts = asserts  # keep tl.device_assert
        self.prints = prints  # keep tl.device_print
        self.line_info = line_info
        self.freestanding = freestanding
        self.verify = verify  # check the BIR after each stage, and the register allocation
        self.disabled = disabled  # names from driver.optimisations()
        self.launch_cooperative_grid = launch_cooperative_grid  # all programs run at once, or the launch is refused
        self.enable_reflect_ftz = enable_reflect_ftz  # NVIDIA's exp2 may give 0 for a denormal
        self.default_dot_input_precision = default_dot_input_precision  # "" for the target's own
        self.allowed_dot_input_precisions = tuple(allowed_dot_input_precisions)  # none for all
        self.serial = serial  # on a CPU: one thread runs all programs, and no other touches what they add to

    def enabled(self, optimisation: str) -> bool:
        return optimisation not in self.disabled

    def key(self) -> tuple[object, ...]:
        """Equal for equal settings, in any process."""
        return tuple(tuple(sorted(value)) if isinstance(value, frozenset) else value for value in vars(self).values())
