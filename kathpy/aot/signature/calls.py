"""How the functions of the language use their arguments. One that is not listed is plain arithmetic."""

import re
from collections.abc import Callable

from kathpy.aot.signature.flow import COMPUTED, DESCRIPTOR, FLOAT, INDEX, INEXACT, NOTHING, SCALED, Flow, Uses, merge
from kathpy.frontend.dtypes import dtype, float32, pointer_type

Rule = Callable[..., Flow]

_RULES: dict[str, tuple[Rule, list[str]]] = {}
_INDEX = Flow(kinds=INDEX)
# `(row * stride).to(tl.int64)` widens, and `(i * ratio).to(tl.int64)` truncates. Only the name tells them apart, so
# it decides between taking an integer and asking. It never makes a parameter a float.
_SIZE_NAME = re.compile(
    r"(?i:.*(stride|size|len|dim|num|count|offset|rows|cols|width|height).*)|n(_.*)?|s_.*|ld.|[A-Z]{1,2}")


def _rule(functions: str, parameters: str = "") -> Callable[[Rule], Rule]:
    """The rule gets the named parameters in order. With none named, it gets every argument."""
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(functions.split(), (rule, parameters.split())))
        return rule
    return register


def call(uses: Uses, name: str, args: list[Flow], keywords: dict[str, Flow]) -> Flow:
    """A method is called as a function of its owner."""
    if name in ("load", "store") and args[1:] and args[1].items is not None and not args[0].kinds & DESCRIPTOR:
        uses.descriptors.update(terms[0] for terms in args[0].terms)
    if args and args[0].kinds & DESCRIPTOR and name.startswith(("load", "store", "atomic_", "gather", "scatter")):
        name = "load_tensor_descriptor" if name.startswith(("load", "gather")) else "store_tensor_descriptor"
    rule, parameters = _RULES.get(name, (_no_number if name.startswith("is_") else _arithmetic, []))
    if not parameters:
        return rule(uses, *args, *keywords.values())
    given = {**dict(zip(parameters, args)), **keywords}
    return rule(uses, *(given.get(parameter, NOTHING) for parameter in parameters))


@_rule("python.min python.max")
def _arithmetic(uses: Uses, *args: Flow) -> Flow:
    return uses.meet(*args)


@_rule("exp exp2 exp10 expm1 log log2 log10 log1p sqrt sqrt_rn rsqrt cbrt sin cos tan asin acos atan atan2 sinh cosh "
       "tanh asinh acosh atanh erf erfc erfinv lgamma tgamma hypot pow fdiv div_rn fmod copysign sigmoid softmax "
       "fast_expf fast_logf fast_dividef fast_tanhf floor ceil rint round trunc nearbyint fma")
def _of_floats(uses: Uses, *args: Flow) -> Flow:
    uses.number(merge(args))
    return uses.meet(*args, kinds=FLOAT)


@_rule("cdiv umulhi swizzle2d next_power_of_2 randint randint4x philox range static_range")
def _of_integers(uses: Uses, *args: Flow) -> Flow:
    whole = merge(args)
    uses.number(whole)
    uses.integer(whole)
    return Flow(whole.names, kinds=INDEX)


@_rule("rand randn rand4x randn4x")
def _random(uses: Uses, *args: Flow) -> Flow:
    _of_integers(uses, *args)
    return Flow(kinds=FLOAT)


@_rule("program_id num_programs argmax argmin len")
def _position(uses: Uses, *args: Flow) -> Flow:
    return _INDEX


@_rule("isnan isinf isfinited finitef signbit isinstance hasattr static_assert static_print device_print print "
       "device_assert assume debug_barrier")
def _no_number(uses: Uses, *args: Flow) -> Flow:
    return NOTHING


@_rule("multiple_of max_contiguous max_constancy trans permute ravel expand_dims squeeze unsqueeze flip split "
       "constexpr to_tensor int tuple list sum max min cumsum cumprod xor_sum sort", "input")
def _same_values(uses: Uses, x: Flow) -> Flow:
    return x


@_rule("float", "input")
def _float(uses: Uses, x: Flow) -> Flow:
    return x.with_kinds(INEXACT)


@_rule("where", "condition x y")
def _where(uses: Uses, condition: Flow, x: Flow, y: Flow) -> Flow:
    uses.meet(x, y)
    return merge([x, y])


@_rule("reduce associative_scan", "input axis combine_fn")
def _combine(uses: Uses, x: Flow, axis: Flow, combine_fn: Flow) -> Flow:
    uses.functions |= combine_fn.names
    return x


@_rule("gather", "src index")
def _gather(uses: Uses, source: Flow, index: Flow) -> Flow:
    uses.integer(index)
    return source


# Shapes

@_rule("arange", "start end")
def _arange(uses: Uses, start: Flow, end: Flow) -> Flow:
    uses.sizes |= start.names | end.names
    return _INDEX


@_rule("zeros", "shape dtype")
def _zeros(uses: Uses, shape: Flow, type: Flow) -> Flow:
    return _full(uses, shape, NOTHING, type)


@_rule("full", "shape value dtype")
def _full(uses: Uses, shape: Flow, value: Flow, type: Flow) -> Flow:
    uses.sizes |= shape.names
    return _cast(uses, value, type, NOTHING, NOTHING)


@_rule("reshape view broadcast_to topk")
def _reshape(uses: Uses, x: Flow = NOTHING, *shape: Flow) -> Flow:
    uses.sizes |= merge(shape).names
    return x


@_rule("histogram", "input num_bins")
def _histogram(uses: Uses, x: Flow, bins: Flow) -> Flow:
    uses.integer(x)
    uses.sizes |= bins.names
    return _INDEX


# Types

@_rule("pointer_type", "element_ty")
def _pointer_type(uses: Uses, element: Flow) -> Flow:
    uses.types |= element.names
    return Flow(thing=pointer_type(element.thing if isinstance(element.thing, dtype) else float32))


@_rule("to cast", "input dtype fp_downcast_rounding bitcast")
def _cast(uses: Uses, x: Flow, type: Flow, rounding: Flow, bitcast: Flow) -> Flow:
    """Widening an index keeps it one. Truncating what may be a float makes a new one."""
    uses.types |= type.names
    if isinstance(type.thing, dtype) and type.thing.is_ptr():
        uses.pointer_tables |= x.loads
        if x.terms:
            return Flow(x.names, x.terms)
        term = type.thing.name  # no parameter is the base of this address, so those added to it are offsets
        uses.cast_pointers[term] = type.thing.element_ty
        return Flow(x.names, frozenset([(term,)]))
    if not isinstance(type.thing, dtype):  # such as `out.dtype.element_ty`
        uses.meet(x, Flow(loads=type.loads, kinds=type.kinds))
        return x.with_kinds(type.kinds & FLOAT)
    if bitcast.thing is True:
        return Flow(kinds=FLOAT if type.thing.is_floating() else 0)
    if type.thing.is_floating():
        return uses.meet(x, kinds=FLOAT)
    is_narrow = type.thing.bir.bits < 64
    is_truncation = x.kinds & (FLOAT | INEXACT) or (x.loads and x.kinds & COMPUTED and is_narrow)
    doubtful: frozenset[str] = frozenset()
    if is_truncation or (x.kinds & COMPUTED and is_narrow):
        doubtful = x.names
    elif x.kinds & SCALED:
        doubtful = frozenset(name for name in x.names if not _SIZE_NAME.fullmatch(name))
    uses.truncated |= doubtful
    return _INDEX if is_truncation else Flow(x.names - doubtful, x.terms, x.loads, x.kinds & ~SCALED, x.items)


@_rule("dot", "input other acc")
def _dot(uses: Uses, a: Flow, b: Flow, acc: Flow) -> Flow:
    return uses.meet(a, b, acc)


# Memory

@_rule("load", "pointer mask other")
def _load(uses: Uses, pointer: Flow, mask: Flow, other: Flow) -> Flow:
    uses.address(pointer)
    loaded = Flow(loads=pointer.terms)
    uses.meet(loaded, other)
    return loaded


@_rule("store", "pointer value")
def _store(uses: Uses, pointer: Flow, value: Flow) -> Flow:
    return _load(uses, pointer, NOTHING, value)


@_rule("atomic_add atomic_max atomic_min atomic_xchg", "pointer val")
def _atomic(uses: Uses, pointer: Flow, value: Flow) -> Flow:
    return _store(uses, pointer, value)


@_rule("atomic_and atomic_or atomic_xor", "pointer val")
def _bitwise_atomic(uses: Uses, pointer: Flow, value: Flow) -> Flow:
    old = _store(uses, pointer, value)
    uses.integer(merge([old, value]))
    return old


@_rule("atomic_cas", "pointer cmp val")
def _compare_and_swap(uses: Uses, pointer: Flow, expected: Flow, value: Flow) -> Flow:
    return _store(uses, pointer, merge([expected, value]))


@_rule("make_block_ptr", "base shape strides offsets block_shape")
def _block_pointer(uses: Uses, base: Flow, shape: Flow, strides: Flow, offsets: Flow, block_shape: Flow) -> Flow:
    uses.address(base)
    _of_integers(uses, shape, strides, offsets)
    uses.sizes |= block_shape.names
    return Flow(terms=base.terms)


@_rule("advance", "base offsets")
def _advance(uses: Uses, pointer: Flow, offsets: Flow) -> Flow:
    _of_integers(uses, offsets)
    return pointer


@_rule("make_tensor_descriptor", "base shape strides block_shape")
def _descriptor(uses: Uses, base: Flow, shape: Flow, strides: Flow, block_shape: Flow) -> Flow:
    return _block_pointer(uses, base, shape, strides, NOTHING, block_shape).with_kinds(DESCRIPTOR)


@_rule("load_tensor_descriptor store_tensor_descriptor", "desc offsets value")
def _through_descriptor(uses: Uses, descriptor: Flow, offsets: Flow, value: Flow) -> Flow:
    return _store(uses, _advance(uses, descriptor, offsets), value)
