"""Build one specialisation of a kernel as tile BIR."""

from collections.abc import Callable, Mapping

from kathpy import limits
from kathpy.bir.builder import Builder
from kathpy.bir.ir import Block, Function, Parameter, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.types import Type
from kathpy.errors import CompileError
from kathpy.frontend.body.expressions import OnAttribute
from kathpy.frontend.body.statements import Frame
from kathpy.frontend.builtins.blocks import tensor_descriptor
from kathpy.frontend.constants import constexpr, same_kind
from kathpy.frontend.context import UNROLL_LESS, Build, Inline, error
from kathpy.frontend.dtypes import pointer_type
from kathpy.frontend.function import Source
from kathpy.frontend.parameters import Descriptor, Known, Runtime, bind
from kathpy.frontend.tensor import static, tensor
from kathpy.limits import deep_stack
from kathpy.options import Options
from kathpy.target import Target

NewFrame = Callable[[Source, dict[str, object], OnAttribute | None], Frame]


class _CountingBuilder(Builder):
    """One step of the evaluator can emit many ops, so they have a limit of their own."""

    ops_left = limits.KERNEL_OPS

    def _append(self, block: Block, kind: str, type: Type, args: tuple[Value, ...], attr: object) -> Value:
        self.ops_left -= 1
        if self.ops_left < 0:
            raise error(f"the kernel passes the limit of {limits.KERNEL_OPS} unrolled operations", UNROLL_LESS)
        return Builder._append(self, block, kind, type, args, attr)


def plain_frame(source: Source, variables: dict[str, object], on_attribute: OnAttribute | None) -> Frame:
    return Frame(source.origin, variables, on_attribute)


def inliner(b: Builder, on_attribute: OnAttribute | None = None, new_frame: NewFrame = plain_frame) -> Inline:
    def inline(callee: Source, args: tuple[object, ...], keywords: dict[str, object]) -> object:
        variables = bind(callee.name, callee.parameters, args, keywords)
        frame, call_site = new_frame(callee, variables, on_attribute), b.loc
        for parameter in callee.parameters:
            value = frame.admit(variables[parameter.name])
            variables[parameter.name] = static(value) if parameter.is_constexpr else value
        frame.caller = call_site
        result = frame.guarded(frame.body, callee.tree.body, is_call=True)
        b.loc = call_site
        return result

    return inline


def build_kernel(source: Source, arguments: Mapping[str, object], target: Target, options: Options,
                 on_attribute: OnAttribute | None = None, *, new_frame: NewFrame = plain_frame,
                 marks_unfilled: bool = False) -> Function:
    """`arguments` says what each parameter is, in the terms of the module `arguments`.

    `on_attribute(owner, name, value)` hears of each attribute read that might give another value later.
    The last two are for the debugging tools.
    """
    function = Function(source.name, (), (), loc=source.loc)
    b = _CountingBuilder(function)

    def run(frame: Frame) -> None:
        frame.at(source.tree)
        for parameter in source.parameters:
            name = parameter.name
            if name not in arguments and not parameter.has_default:
                raise error(f"{source.name} has no value for its parameter '{name}'")
            argument = arguments[name] if name in arguments else parameter.default
            frame.variables[name] = frame.admit(_declare(b, name, argument, parameter.is_const))
        frame.body(source.tree.body)
        b.finish()

    try:
        with deep_stack, Build(b, target, options, inliner(b, on_attribute, new_frame)) as build:
            build.marks_unfilled = marks_unfilled
            outermost = new_frame(source, {}, on_attribute)
            outermost.guarded(run, outermost)
    except CompileError as failure:
        raise failure.with_traceback(None) from failure.__cause__  # the compiler's frames would only distract
    return prune(function)


def _parameter(b: Builder, name: str, argument: Runtime, is_const: bool = False) -> tensor:
    function, element = b.function, argument.type
    function.parameters.append(Parameter(name, element.spelling, argument.divisor))
    function.params.append(Value("param", element.bir, block=function.body))
    if is_const and element.pointer:
        element = pointer_type(element.element_ty, const=True)
    return tensor(function.params[-1], element)


def _declare(b: Builder, name: str, argument: object, is_const: bool) -> object:
    """The value that the kernel sees for an argument, after adding the parameters that it needs."""
    if isinstance(argument, Runtime):
        return _parameter(b, name, argument, is_const)
    if isinstance(argument, Known):
        return tensor(b.const(argument.type.bir, argument.value), argument.type, is_literal=True)
    if isinstance(argument, Descriptor):
        base, *rest = (_parameter(b, f"{name}.{field}", part) for field, part in argument.fields().items())
        rank = len(argument.block_shape)
        strides = (*rest[rank:-1], 1)  # a descriptor's last axis is contiguous
        return tensor_descriptor(base, tuple(rest[:rank]), strides, argument.block_shape, argument.padding,
                                 argument.round_f32_to_tf32)
    if isinstance(argument, tuple):
        return same_kind(argument, [_declare(b, f"{name}.{index}", item, is_const)
                                    for index, item in enumerate(argument)])
    return argument.value if isinstance(argument, constexpr) else argument
