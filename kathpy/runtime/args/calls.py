"""Matches a launch's positional and keyword arguments to a kernel's parameters, once for each way of calling it."""

from collections.abc import Callable, Mapping, Sequence
from operator import index, itemgetter
from typing import Any

from kathpy.frontend.constants import unwrap
from kathpy.frontend.parameters import NO_DEFAULT, Param
from kathpy.options import Options
from kathpy.runtime.errors import ArgumentError, OptionError, UnknownKeywordError
from kathpy.runtime.settings import Settings

# Triton's back ends take these. One reaches the compiler and the executor if `Options` has a field of its name.
_BACK_END_OPTIONS = (
    "num_ctas", "maxnreg", "cluster_dims", "launch_pdl", "launch_cooperative_grid", "extern_libs", "ir_override",
    "sanitize_overflow", "instrumentation_mode", "ptx_version", "ptx_options", "enable_reflect_ftz", "arch",
    "warp_size", "backend_name", "supported_fp8_dtypes", "deprecated_fp8_dot_operand_dtypes",
    "default_dot_input_precision", "allowed_dot_input_precisions", "max_num_imprecise_acc_default", "waves_per_eu",
    "matrix_instr_nonkdim", "kpack", "schedule_hint", "allow_flush_denorm", "num_threads", "num_cpu_threads")
_FIELDS = tuple(name for name in _BACK_END_OPTIONS if hasattr(Options(), name))
OPTIONS = ("num_warps", "num_stages", "enable_fp_fusion", "debug", *_FIELDS)
# These do not change the code.
IGNORED_OPTIONS = ("stream", *(name for name in _BACK_END_OPTIONS if name not in _FIELDS))
GPU_OPTIONS = ("num_warps", "num_stages", *_BACK_END_OPTIONS)


def picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Like `itemgetter`, but it gives a sequence for no position and for one as well."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class CallForm:
    """A count of positional arguments and a list of keywords. It reads `(*args, *kwargs.values(), *defaults)`."""

    __slots__ = ("count", "names", "defaults", "variables", "constants", "stream")

    def __init__(self, kernel_name: str, parameters: Sequence[Param], count: int, keywords: Sequence[str]) -> None:
        known = {parameter.name: parameter for parameter in parameters}
        positional = [parameter.name for parameter in parameters if parameter.kind == "positional"]
        if count > len(positional):
            raise ArgumentError(f"{kernel_name} takes {len(positional)} positional arguments "
                                f"({', '.join(positional)}), but the launch has {count}")
        names = positional[:count]
        for keyword in keywords:
            if keyword in names:
                raise ArgumentError(f"{kernel_name} got argument {keyword!r} twice, by position and by keyword")
            if keyword not in (*known, *OPTIONS, *IGNORED_OPTIONS):
                raise UnknownKeywordError(f"{kernel_name} got an unknown keyword argument {keyword!r}",
                                          hint=f"choose from {', '.join((*known, *OPTIONS))}")
            names.append(keyword)
        absent = [parameter for parameter in parameters if parameter.name not in names]
        missing = [repr(parameter.name) for parameter in absent if parameter.default is NO_DEFAULT]
        if missing:
            raise ArgumentError(f"{kernel_name} is missing the argument{'s' * (len(missing) > 1)} {', '.join(missing)}")
        self.names = names = names + [parameter.name for parameter in absent]
        self.count = count
        self.stream = names.index("stream") if "stream" in names and "stream" not in known else None
        self.defaults = tuple(parameter.default for parameter in absent)
        self.variables = picker([names.index(name) for name in known if not known[name].is_constexpr])
        self.constants = picker([position for position, name in enumerate(names)
                                 if name in OPTIONS or (name in known and known[name].is_constexpr)])


def launch_options(kernel_name: str, named: Mapping[str, Any], settings: Settings, debug: bool = False) -> Options:
    """The options that a launch's keywords and the environment ask for."""
    given = {name: unwrap(named[name]) for name in OPTIONS if named.get(name) is not None}
    warps, stages = given.get("num_warps", 4), given.get("num_stages", 3)
    if not hasattr(warps, "__index__") or warps < 1 or warps & warps - 1:
        raise OptionError(f"{kernel_name}: num_warps must be a power of 2, not {warps!r}")
    if not hasattr(stages, "__index__") or stages < 0:
        raise OptionError(f"{kernel_name}: num_stages must be a count, not {stages!r}")
    fields = {name: given[name] for name in _FIELDS if name in given}
    return Options(num_warps=int(warps), num_stages=int(stages), prints=settings.prints, line_info=settings.debug,
                   fuse_multiply_add=bool(given.get("enable_fp_fusion", settings.fuse)), verify=settings.verify,
                   asserts=bool(given.get("debug", debug)) or settings.debug, disabled=settings.disabled, **fields)


def stream_handle(kernel_name: str, stream: object) -> int | None:
    """Of `stream=`, which is a handle, or a stream of torch, CuPy or any library with `__cuda_stream__`."""
    if stream is None:
        return None
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    try:
        return index(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))
    except TypeError:
        raise ArgumentError(f"{kernel_name}: stream must be a stream or its handle, not {stream!r}") from None
