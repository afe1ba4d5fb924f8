"""From a request's input file to its kernels, each specialised into tile BIR."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable, Mapping

from kathpy import limits
from kathpy.aot.export import Export, Naming, Variant, describe_values, unusualness
from kathpy.aot.signature import arguments as signature
from kathpy.aot.signature.arguments import Argument
from kathpy.aot.signature.constants import Constants, defined_value
from kathpy.aot.signature.stores import check_stores
from kathpy.aot.source.files import SourceFile
from kathpy.aot.source.modules import JitFunction, autotune
from kathpy.aot.source.project import Project
from kathpy.bir.ir import Parameter
from kathpy.cli.flags import STAGES, WARPS, Request
from kathpy.compat.names import TRITON_VERSION
from kathpy.errors import CompileError, KathpyError, Location, UsageError
from kathpy.frontend.dtypes import float32, pointer_type
from kathpy.frontend.kernel import build_kernel
from kathpy.frontend.parameters import Descriptor, Known, Runtime
from kathpy.frontend.syntax import closest
from kathpy.options import Options
from kathpy.runtime import settings
from kathpy.runtime.sizes import cdiv, next_power_of_2

_SLOW_LIMITS = (limits.UNROLLED_STEPS, limits.KERNEL_OPS, limits.PYTHON_STEPS)  # not worth reaching for each size


def read_kernels(request: Request) -> tuple[list[Export], list[str]]:
    """The kernels, and the files that were read for them."""
    def define(name: str) -> object:
        return defined_value(project.modules[0], name, request.defines[name])

    shared = {"cdiv": cdiv, "next_power_of_2": next_power_of_2, "__version__": TRITON_VERSION}
    project = Project(request.levels[0], shared, define)
    ordered, named = signature.parse_signature(request.signatures)
    file = project.open(request.path)
    file.read_main_block()
    kernels, notes = _select(file, request.kernels)
    if ordered:
        if len(kernels) > 1:
            raise UsageError(f"--signature in order needs a single kernel, but there are {', '.join(kernels)}",
                             "pick one with --kernel, or give the types by name, as in x_ptr=*fp16")
        (kernel,) = kernels.values()
        named = signature.name_in_order(kernel, ordered)
        for name in _constexprs(kernel):
            fixed = named.pop(name, None)
            if isinstance(fixed, Known):
                request.defines.setdefault(name, repr(fixed.value))
    _check_names(request, named, kernels.values(), project)
    for kernel in () if request.skips_hooks else kernels.values():
        _check_hooks(kernel, project)
    exports = [export for name, kernel in kernels.items() for export in _exports(name, kernel, named, request)]
    exports[-1].notes += notes
    return exports, [file.path for file in project.files.values()]


def _constexprs(kernel: JitFunction) -> list[str]:
    return [parameter.name for parameter in kernel.parameters if parameter.is_constexpr]


def _select(file: SourceFile, wanted: list[str]) -> tuple[dict[str, JitFunction], list[str]]:
    if wanted:
        return {name: _named(file, name) for name in wanted}, []
    functions = file.jit_functions()
    if not functions:
        raise CompileError(Location(file.path, 1), "this file has no @triton.jit function",
                           "import triton, and decorate a function at the top level with @triton.jit")
    called = [helper for function in functions.values() for helper in file.helpers_of(function)]
    uncalled = {name: function for name, function in functions.items() if function not in called} or functions
    kernels = {name: function for name, function in uncalled.items() if not _returns_value(function)} or uncalled
    return kernels, [f"{name} returns a value, so it is not a kernel and was left out"
                     for name in uncalled if name not in kernels]


def _named(file: SourceFile, name: str) -> JitFunction:
    """It may be imported. The file's other functions are not looked at, so they cannot get in the way."""
    try:
        function = file.lookup(name)
    except KeyError:
        function = None
    if not isinstance(function, JitFunction):
        raise UsageError(f"{file.path} has no @triton.jit function named {name}",
                         f"it has {', '.join(file.jit_functions()) or 'none'}")
    return function


def _returns_value(function: JitFunction) -> bool:
    results = [node.value for node in ast.walk(function.tree) if isinstance(node, ast.Return) and node.value]
    return any(not isinstance(result, ast.Constant) or result.value is not None for result in results)


def _check_names(request: Request, typed: Iterable[str], kernels: Iterable[JitFunction], project: Project) -> None:
    parameters = [parameter for kernel in kernels for parameter in kernel.parameters]
    constexprs = {parameter.name for parameter in parameters if parameter.is_constexpr}
    others = {parameter.name for parameter in parameters if not parameter.is_constexpr}
    for flag, names in (("-D", request.defines), ("--sizes", request.sizes)):
        for name in names:
            if name not in constexprs and not (flag == "-D" and project.may_define(name)):
                hint = f"{name} is a run-time parameter; fix it with --signature {name}=VALUE" if name in others else (
                    closest(name, constexprs) or f"the constexprs are: {', '.join(sorted(constexprs)) or 'none'}")
                raise UsageError(f"{flag} names {name}, but no kernel has a constexpr of that name", hint)
    for name in typed:
        if name not in others:
            hint = f"give this constexpr with -D {name}=VALUE" if name in constexprs else closest(name, others)
            raise UsageError(f"--signature names {name}, but no kernel has a run-time parameter of that name", hint)


def _check_hooks(kernel: JitFunction, project: Project) -> None:
    """If the configs are not known, any `pre_hook` in the files may be theirs."""
    has_hook = bool(kernel.pre_run_hooks)
    for tuner in (each for each in kernel.decorators if isinstance(each, autotune)):
        if tuner.failure or project.why_unknown(tuner):
            has_hook |= any("pre_hook" in (getattr(node, "arg", ""), getattr(node, "attr", ""))
                            for file in project.files.values() for node in ast.walk(file.tree))
        else:
            has_hook |= any(config.pre_hook is not None for config in tuner.configs[:1])
    if has_hook:
        raise CompileError(kernel.loc, f"Python runs a pre_hook before each launch of {kernel.name}, which C cannot",
                           "do the hook's work before each call, and add --skip-hooks")


def _exports(name: str, kernel: JitFunction, given: dict[str, Argument], request: Request) -> list[Export]:
    """One for each of `--dtypes`, if it has pointers that only convention makes `float *`."""
    given = {key: value for key, value in given.items() if key not in _constexprs(kernel)}
    naming, annotated = Naming(request.prefix, request.suffix), {each.name for each in kernel.parameters if each.type}
    guessed = {key: each.type for key, each in signature.infer(kernel, given)[0].items()
               if key not in given and key not in annotated and isinstance(each, Runtime)}
    pointers = {key: type for key, type in guessed.items() if isinstance(type, pointer_type)}
    floats = {key: type.is_const() for key, type in pointers.items() if type.element_ty == float32}
    elements = [signature.element_type(text) for text in request.dtypes]
    if not floats or not elements:
        return [_export(naming.of(name), kernel, given, pointers, request)]
    exports = []
    for element in elements:
        typed = {key: Runtime(pointer_type(element, const=is_const)) for key, is_const in floats.items()}
        exports.append(_export(naming.of(name, element.spelling), kernel, {**given, **typed}, pointers, request))
        exports[-1].family = naming.of(name)
    return exports


def _export(name: str, kernel: JitFunction, given: dict[str, Argument], guessed: Collection[str],
            request: Request) -> Export:
    own = _constexprs(kernel)
    arguments, uses = signature.infer(kernel, given)
    defined = {key: defined_value(kernel.function.module, key, text, uses)
               for key, text in request.defines.items() if key in own}
    constants = Constants(kernel, uses, defined, {key: sizes for key, sizes in request.sizes.items() if key in own})
    config = next(iter(constants.configs), None)
    for key, value in config.kwargs.items() if config else ():  # a config may also fix a run-time parameter
        if key in arguments and key not in given and isinstance(value, (int, float)):
            arguments[key] = signature.known(value)
    options = options_for(request, kernel.loc, config.all_kwargs() if config else {}, kernel.debug)

    def specialise(sizes: dict[str, int]) -> Variant:
        values = constants.values(sizes, arguments)
        function = build_kernel(kernel, {**dict.fromkeys(constants.ignored), **arguments, **values},
                                request.levels[0], options, kernel.function.module.knowledge.check_attribute)
        function.name = name
        fixed = {key: argument.value for key, argument in arguments.items() if isinstance(argument, Known)}
        folded = {key: value for key, value in values.items() if key not in sizes}
        return Variant(function, sizes, {**fixed, **folded}, options)

    try:
        variants, notes = _variants(specialise, constants, request)
    except CompileError as failure:
        _mention_inference(failure, kernel, {key: each for key, each in arguments.items() if key not in given})
        raise
    for variant in variants:
        check_stores(variant.function, guessed)
    notes += [f"{key} is never used, so any value will do" for key in constants.ignored]
    return Export(name, _c_parameters(kernel, arguments, constants), variants, constants.notes + notes)


def _mention_inference(failure: CompileError, kernel: JitFunction, arguments: dict[str, Argument]) -> None:
    """An error about types may come from a guess of ours."""
    annotated = {parameter.name for parameter in kernel.parameters if parameter.type is not None}
    guesses = [f"{name}={argument.type.spelling}" for name, argument in arguments.items()
               if name not in annotated and isinstance(argument, Runtime) and argument.type.spelling != "i32"]
    if guesses and any(word in failure.message for word in ("fp32", "int32", "float", "pointer")):
        remark = f"types were inferred ({', '.join(guesses)}, and i32 for the rest); --signature overrides them"
        failure.hint = f"{failure.hint}\nhint: {remark}" if failure.hint else remark


def _c_parameters(kernel: JitFunction, arguments: dict[str, Argument], constants: Constants) -> list[Parameter]:
    parameters = []
    for key in (parameter.name for parameter in kernel.parameters):
        argument = arguments.get(key)
        if isinstance(argument, Runtime):
            spelling = argument.type.spelling
            parameters.append(Parameter(key, f"*k{spelling[1:]}" if argument.type.is_const() else spelling,
                                        argument.divisor))
        elif isinstance(argument, Descriptor):
            parameters += [Parameter(f"{key}.{field}", each.type.spelling) for field, each in argument.fields().items()]
        elif key in constants.choices or key in constants.ignored:
            parameters.append(Parameter(key, "i32"))
    return parameters


def _variants(specialise: Callable[[dict[str, int]], Variant], constants: Constants,
              request: Request) -> tuple[list[Variant], list[str]]:
    """Sizes that we chose, and that the kernel refuses, are left out. Text outputs need only one that works."""
    may_leave_out = any(name not in request.sizes for name in constants.choices)
    variants: list[Variant] = []
    failures: list[tuple[dict[str, int], KathpyError]] = []
    for sizes in sorted(constants.combinations(), key=unusualness):
        try:
            variants.append(specialise(sizes))
        except CompileError as failure:
            failures.append((sizes, failure))
            was_slow = any(f"limit of {limit} " in failure.message for limit in _SLOW_LIMITS)
            if not may_leave_out or (was_slow and not variants):
                break
        if variants and request.shows_one_size:
            break
    if failures and (not variants or not may_leave_out):
        raise failures[0][1]
    variants.sort(key=lambda variant: list(variant.sizes.values()))
    notes = []
    if failures and not request.shows_one_size:
        sizes, first = failures[0]
        notes.append(f"{len(failures)} choices of size do not compile and were left out, such as "
                     f"{describe_values(sizes)}: {first.message}")
    return variants, notes


# The options that a kernel is compiled with: from flags, else its autotune config, and from the environment.

def options_for(request: Request, loc: Location | None = None, configured: Mapping[str, object] | None = None,
                debug: bool = False) -> Options:
    current = settings.current()
    options = Options(fuse_multiply_add=current.fuse, asserts=current.debug or debug, prints=current.prints,
                      verify=current.verify, disabled=current.disabled)
    for name, given, choices in (("num_warps", request.num_warps, WARPS), ("num_stages", request.num_stages, STAGES)):
        value = (configured or {}).get(name)
        if type(value) is int and value in choices:
            setattr(options, name, value)
        elif value is not None and given is None and request.target.is_gpu:
            raise CompileError(loc, f"{name} cannot be {value!r}", f"pass --{name.replace('_', '-')} 4")
    return with_flags(request, options)


def with_flags(request: Request, options: Options) -> Options:
    """A copy of `options`, in which the command line has the last word."""
    given = {"num_warps": request.num_warps, "num_stages": request.num_stages}
    return Options(**{**vars(options), **{name: value for name, value in given.items() if value is not None},
                      "asserts": request.asserts or options.asserts, "line_info": request.line_info,
                      "prints": options.prints and not request.freestanding, "freestanding": request.freestanding})
