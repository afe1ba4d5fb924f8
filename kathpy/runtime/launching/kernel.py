"""One specialisation of a kernel, as Triton's users know it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from kathpy import driver
from kathpy.bir.ir import Function
from kathpy.bir.text import print_function
from kathpy.lazy import lazy
from kathpy.options import Options
from kathpy.runtime import settings
from kathpy.runtime.args.arguments import READERS, Checker, leaves
from kathpy.runtime.args.calls import stream_handle
from kathpy.runtime.errors import ArgumentError
from kathpy.runtime.executors.executor import Executable, Executor, Grid, Numbers, compile_lock
from kathpy.runtime.launching import devices
from kathpy.runtime.launching.launch import Call, Launch, checked_grid, launch_hooks

_parse_function = lazy("bir.parse:parse_function")
_time_launch = lazy("runtime.launching.profile:time_launch")

_LIVE = ("function", "executor", "target", "runner", "_others", "_accepted")
_TEXT_FILES = ("asm", "ptx", "amdgcn")
_TRITON_STAGES = {"source": "tile", "ttir": "tile", "ttgir": "lower", "llir": "expand"}


def _text_of(function: Function) -> str:
    with driver.compiling():
        return print_function(function)


def dispatch(kernel: Executable, grid: Grid, values: Numbers, arguments: Sequence[object], call: Call | None,
             stream: object) -> None:
    """Run on the right stream, under whatever watches launches."""
    whole = Launch(kernel, grid, values, arguments, call, stream_handle(kernel.name, stream), launch_hooks)
    if path := settings.current().profile:
        _time_launch(path, whole)
    else:
        whole.run()


class Signature:
    """The jit function that a kernel came from, and which of its parameters are not constants."""

    def __init__(self, fn: Any, variable: Sequence[int]) -> None:
        self.fn, self.names, self.variable = fn, list(fn.arg_names), variable


class CompiledKernel(Executable):
    """What a launch or `warmup` returns.

    Its `__dict__` holds plain data only, which is all that pickle and Inductor carry to another process.
    What is in the slots is made again there, when it is first needed.
    """

    __slots__ = ("_accepted",)

    def __init__(self, function: Function, executor: Executor, options: Options, src: Any = None) -> None:
        super().__init__(function, executor, options)
        self.src = src  # a Signature
        self.device = devices.device_name(executor)
        vars(self.metadata).update(
            name=self.name, hash=self.hash, target=devices.describe_target(self.target), num_warps=options.num_warps,
            num_stages=options.num_stages, num_ctas=1, cluster_dims=(1, 1, 1), debug=options.asserts,
            enable_fp_fusion=options.fuse_multiply_add)
        self.taken: Sequence[int] | None = None  # which of a call's numbers the function takes; None for all
        self._accepted: dict[Hashable, Executable] = {}  # by kinds of arguments, the code for their device

    def __getstate__(self) -> dict[str, object]:
        return vars(self)

    def __getattr__(self, name: str) -> object:
        """Fills the slots of a kernel that came from a pickle."""
        if name not in _LIVE:
            raise AttributeError(name)
        executor = devices.executor_for("cpu" if self.device == "cpu" else devices.default_device(), settings.current())
        with compile_lock:
            taken, warps = self.taken, self.metadata.num_warps
            CompiledKernel.__init__(self, _parse_function(self.text), executor, self.options, self.src)
            self.taken, self.metadata.num_warps = taken, warps
        return getattr(self, name)

    def __getitem__(self, grid: object) -> Callable[..., None]:
        """Launch without specialising. The arguments are the kernel's, in order, with or without the constants."""
        return lambda *arguments, stream=None: self._launch(checked_grid(self.name, grid), arguments, stream)

    def _launch(self, grid: Grid, arguments: Sequence[object], stream: object) -> None:
        names, variable = self.src.names, self.src.variable
        if len(arguments) == len(names):
            arguments = [arguments[position] for position in variable]
        elif len(arguments) != len(variable):
            raise ArgumentError(f"{self.name} takes the arguments {', '.join(names)}, but got {len(arguments)}")
        values: list[float] = []
        try:
            kinds = tuple([READERS[type(argument)](argument, values) for argument in arguments])
        except Exception:
            self._check(arguments)
            raise
        if kinds not in self._accepted:
            self._accepted[kinds] = self._on_device(self._check(arguments))
        objects = leaves(arguments)
        if self.taken is not None:
            values, objects = [values[i] for i in self.taken], [objects[i] for i in self.taken]
        if 0 not in grid:
            dispatch(self._accepted[kinds], grid, values, objects, None, stream)

    def _on_device(self, device: str) -> Executable:
        """Triton compiles for a kind of GPU, and launches on whichever one is current."""
        if not device and self.executor.ordinal < 0:
            device = devices.default_device()
        if device == self.device or not device.startswith(self.executor.memory):
            return self
        return self.on(devices.executor_for(device, settings.current()))

    def _check(self, arguments: Sequence[object]) -> str:
        """Refuse arguments that this code cannot have been compiled for. Gives their device, if they have one."""
        checker = Checker(self.name)
        for position, argument in zip(self.src.variable, arguments):
            checker.check(self.src.names[position], argument)
        device = checker.device()[0]
        if device and device.partition(":")[0] != self.executor.memory:
            raise checker.refuse(checker.arrays[0][0], f"it is on {device}, but the code is for {self.target.arch}")
        objects = leaves(arguments)
        taken = range(len(objects)) if self.taken is None else self.taken
        fixed = [thing for position, thing in enumerate(objects) if position not in taken]
        if len(objects) - len(fixed) != len(self.function.params) or any(thing != 1 for thing in fixed):
            raise ArgumentError(f"{self.name} was compiled for other arguments", hint="launch the jit function itself")
        objects = [objects[position] for position in taken]
        arrays = {id(thing) for _, thing, _ in checker.arrays}
        for param, parameter, thing in zip(self.function.params, self.function.parameters, objects):
            # An integer may stand for an address, as in Triton.
            fits = param.type.is_pointer if id(thing) in arrays else param.type.is_float or not isinstance(thing, float)
            if not fits:
                raise checker.refuse(parameter.name, f"the code takes {parameter.spelling}, not {type(thing).__name__}",
                                     "launch the jit function itself")
        checker.check_writes(self.function, objects)
        return device

    # Triton's launcher protocol, which torch's Inductor calls.

    packed_metadata = ()

    def _init_handles(self) -> None:
        vars(self).pop("run", None)  # Inductor's pickles hide the method
        here = self._on_device(devices.default_device())
        here.load()
        vars(self.metadata).update({name: getattr(here.metadata, name) for name in ("shared", "n_regs", "n_spills")})

    def launch_metadata(self, grid: object, stream: object, *arguments: object) -> None:
        return None

    def run(self, x: int, y: int, z: int, stream: object, function: object, packed_metadata: object,
            launch_metadata: object, enter_hook: object, exit_hook: object, *arguments: object) -> None:
        self._launch(checked_grid(self.name, (x, y, z)), arguments, stream)

    @property
    def n_regs(self) -> int:
        return int(self.metadata.n_regs)

    @property
    def n_spills(self) -> int:
        return int(self.metadata.n_spills)

    @property
    def asm(self) -> dict[str, str | bytes]:
        """The built files by extension, and the tile BIR. The later stages are made when they are asked for."""
        listings = _Listings(self)
        listings["tile"] = listings["ttir"] = _text_of(self.function)
        for name, contents in self.files.items():
            extension = name.rpartition(".")[2]
            listings[extension] = contents.decode(errors="replace") if extension in _TEXT_FILES else contents
        return listings

    def stages(self) -> dict[str, Function]:
        """The function after each stage, made afresh."""
        functions: dict[str, Function] = {}
        driver.lower(self.function, self.target, self.options, functions.__setitem__)
        return functions

    def __repr__(self) -> str:
        return f"<CompiledKernel {self.name} for {self.target.arch}>"


class _Listings(dict[str, str | bytes]):
    def __init__(self, kernel: CompiledKernel) -> None:
        self.kernel = kernel

    def __missing__(self, stage: str) -> str | bytes:
        kernel = self.kernel
        if stage == "asm" and (text := kernel.executor.assembly(kernel.function, kernel.options)):
            return self.setdefault(stage, text)
        if _TRITON_STAGES.get(stage, stage) not in driver.stages(kernel.target):
            raise KeyError(stage)
        self.update({name: _text_of(function) for name, function in kernel.stages().items()})
        return self[_TRITON_STAGES.get(stage, stage)]
