"""The C and C++ header of an object, and the prototypes that the command line shows."""

import math
import textwrap
from binascii import crc32
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kathpy.aot.c_names import RESERVED
from kathpy.aot.export import BY_ARGUMENTS, BY_THREADS, Constant, Entry, Export
from kathpy.backends.rt.failures import Failure

_C_TYPES = {"i1": "bool", "u1": "bool", "i8": "int8_t", "i16": "int16_t", "i32": "int", "i64": "int64_t",
            "u8": "uint8_t", "u16": "uint16_t", "u32": "uint32_t", "u64": "uint64_t", "fp32": "float", "fp64": "double"}
_FAILURES = "\n".join(f"#define KATHPY_{failure.name} {failure.value}" for failure in Failure)
_SHARED = f"""\
#ifndef KATHPY_BIND
/* A call is bound to code with exactly these types and constants, whatever else has the same name. */
#if defined(__GNUC__) || defined(__clang__)
#define KATHPY_TEXT_(words) #words
#define KATHPY_TEXT(words) KATHPY_TEXT_(words)
#define KATHPY_BIND(name, symbol) extern __typeof__(name) name __asm__(KATHPY_TEXT(__USER_LABEL_PREFIX__) #symbol);
#else
#define KATHPY_BIND(name, symbol)
#endif

/* What a failed call returns. */
{_FAILURES}
#endif"""
_ERRORS = """\
#ifndef KATHPY_HAS_ERROR_HANDLER
#define KATHPY_HAS_ERROR_HANDLER
/* With a handler, a failed call prints nothing. It calls the handler on its own thread, and then returns `code`. */
typedef void (*kathpy_error_handler)(void *context, int code, const char *message);
void kathpy_set_error_handler(kathpy_error_handler handler, void *context);
#endif"""
_THREADS = """\
#ifndef KATHPY_HAS_THREADS
#define KATHPY_HAS_THREADS
/* 0 is the default number again. */
void kathpy_set_num_threads(int threads);
int kathpy_get_num_threads(void);
/* Your pool in place of ours: `run` calls task(argument, i) for each i below count, and returns when all have. */
typedef void (*kathpy_task)(void *argument, int index);
typedef void (*kathpy_parallel_for)(void *context, int count, kathpy_task task, void *argument);
void kathpy_set_thread_pool(kathpy_parallel_for run, void *context);
/* Stops our workers and frees their memory. A later call starts them again. */
void kathpy_shutdown(void);
#endif"""


class Style(NamedTuple):
    """What the header takes from the command line."""

    arch: str
    is_gpu: bool = False
    freestanding: bool = False
    names_narrow_floats: bool = False  # `kathpy_bf16 *` in place of `void *`


def _element(spelling: str) -> str:
    return spelling.lstrip("*").removeprefix("k")


def _declare(spelling: str, name: str, style: Style) -> str:
    """C has no portable narrow floats, so such a scalar is passed as `float`."""
    element, stars = _element(spelling), "*" * spelling.count("*")
    if not stars:
        return f"{_C_TYPES.get(element, 'float')} {name}"
    qualifier = "const " if "*k" in spelling else ""
    narrow = f"kathpy_{element}" if style.names_narrow_floats else "void"
    return f"{qualifier}{_C_TYPES.get(element, narrow)} {stars}{name}"


def _narrow_float(element: str) -> str:
    bits = "uint8_t" if element.startswith("fp8") else "uint16_t"
    return f"""\
#ifndef KATHPY_HAS_{element.upper()}
#define KATHPY_HAS_{element.upper()}
#if defined(KATHPY_{element.upper()}) /* define this as a type of your own */
typedef KATHPY_{element.upper()} kathpy_{element};
#elif defined(__cplusplus)
struct kathpy_{element} {{ {bits} bits; }};
#else
typedef {bits} kathpy_{element};
#endif
#endif"""


def _identifiers(names: Sequence[str]) -> list[str]:
    """Distinct names that C accepts, as near as can be to `names`."""
    taken: list[str] = []
    for name in names:
        name = "".join(c if f"_{c}".isidentifier() else "_" for c in name)
        while name in RESERVED or name in taken or not name.isidentifier():
            name = f"{name}_" if name.isidentifier() else f"_{name}"
        taken.append(name)
    return taken


def _parameters(export: Export, entry: Entry, style: Style) -> dict[str, str]:
    """The declaration of each, by its name."""
    spellings = [parameter.spelling for parameter in export.parameters] + ["i32"] * len(entry.counts)
    *names, stream = _identifiers([*(parameter.name for parameter in export.parameters), *entry.counts, "stream"])
    declared = {name: _declare(spelling, name, style) for spelling, name in zip(spellings, names)}
    return {**declared, stream: f"void *{stream}"} if entry.takes_stream else declared


def _c_name(export: Export, entry: Entry) -> str:
    symbol = export.symbol(entry)
    return f"{symbol}_" if symbol in RESERVED else symbol


def prototype(export: Export, entry: Entry, style: Style) -> str:
    return f"int {_c_name(export, entry)}({', '.join(_parameters(export, entry, style).values()) or 'void'});"


def prototypes(export: Export, style: Style) -> list[str]:
    return [prototype(export, entry, style) for entry in export.entries(style.is_gpu)]


def _threads_per_program(export: Export, sizes: Sequence[str]) -> str:
    """A C expression over `sizes`, which stand for the open sizes. Empty if heuristics decide."""
    variants = export.usual_variants
    if len({variant.threads.per_program for variant in variants}) == 1:
        return str(variants[0].threads.per_program)
    if not sizes:
        return ""
    for size, name in zip(export.open_sizes, sizes):
        if all(variant.threads.per_program == variant.sizes[size] for variant in variants):
            return name
    cases = [" && ".join(f"{name} == {value}" for name, value in zip(sizes, variant.sizes.values()))
             + f" ? {variant.threads.per_program} : " for variant in variants]
    return f"({''.join(cases)}0)"


def describe_threads(export: Export) -> str:
    """What `nthreads` counts, in one sentence."""
    threads = [variant.threads for variant in export.usual_variants]
    width = _threads_per_program(export, export.open_sizes)
    if not width:
        return f"the threads per program depend on the arguments, so call {export.name}_grid"
    if width.startswith("("):
        width = f"{export.name}_THREADS_PER_PROGRAM({', '.join(export.open_sizes)})"
    if any(each.reads_other_axes for each in threads):
        return f"nthreads is at most {width}, one program: the kernel reads axis 1 or 2, so call {export.name}_grid"
    if width == "1":
        return "nthreads counts programs (1 thread per program)"
    reason = next((each.why_whole for each in threads if each.why_whole), "")
    if reason:
        return f"nthreads is programs times {width} (threads per program); programs run whole, since {reason}"
    if not all(each.counts_elements or each.per_program == 1 for each in threads):
        return (f"nthreads is programs times {width} (threads per program); with a row for each "
                f"program, pass rows * {width}")
    return f"nthreads counts elements ({width} threads per program); the last program may be partial"


def _c_string(text: str) -> str:
    plain = frozenset(range(32, 127)) - frozenset(b'"\\?')
    data = text.encode("utf-8", "backslashreplace")
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in data) + '"'


def _c_constant(value: Constant) -> str | None:
    """None where C has no such constant."""
    if isinstance(value, int):
        if not -2**63 < value < 2**64:
            return None
        digits = f"{value:d}{'ULL' if value >= 2**63 else ''}"
    elif isinstance(value, float):
        infinities = {math.inf: "__builtin_inf()", -math.inf: "-__builtin_inf()"}
        digits = repr(value) if math.isfinite(value) else infinities.get(value, '__builtin_nan("")')
    else:
        return _c_string(value)
    return f"({digits})" if digits.startswith("-") else digits


def _macros(export: Export, style: Style) -> list[str]:
    sizes = _identifiers(export.open_sizes)
    arguments = f"({', '.join(sizes)})" if sizes else ""
    width = _threads_per_program(export, [f"({size})" for size in sizes])
    macros = [f"#define {export.name}_THREADS_PER_PROGRAM{arguments} {width}"] if width else []
    taken = {"THREADS_PER_PROGRAM", *(entry.ending[1:] for entry in export.entries(style.is_gpu))}
    return macros + [f"#define {export.name}_{name} {text}" for name, value in export.constants.items()
                     if name not in taken and (text := _c_constant(value))]


def remarks(export: Export) -> list[str]:
    """What a caller must know beyond the prototypes."""
    choices = [f"{size} is one of {', '.join(map(str, export.choices(size)))}" for size in export.open_sizes]
    return [describe_threads(export), *choices]


def _comment(sentences: Sequence[str]) -> str:
    """They may hold the user's text, which must not end the comment or start another."""
    safe = [text.replace("*/", "* /").replace("/*", "/ *").replace("??", "? ?") for text in sentences]
    return "/* " + "\n   ".join(line for text in safe for line in textwrap.wrap(f"{text}.", 200)) + " */"


def _section(export: Export, style: Style) -> str:
    said = [*remarks(export), *(export.notes if export.dispatch else ())]
    binds = [f"KATHPY_BIND({_c_name(export, entry)}, {export.exact_symbol(entry)})"
             for entry in export.entries(style.is_gpu)]
    return "\n".join([_comment(said), *prototypes(export, style), *_macros(export, style), *binds])


def _overloads(exports: Sequence[Export], style: Style) -> Iterator[str]:
    """The members of a family share its name in C++, where their parameters' types tell them apart."""
    taken = {export.symbol(entry) for export in exports for entry in export.entries(style.is_gpu)}
    found: dict[tuple[str, ...], list[tuple[Export, Entry]]] = {}
    for export in exports:
        for entry in export.entries(style.is_gpu):
            if export.family and entry != BY_THREADS and export.family + entry.ending not in taken:
                types = [declared.removesuffix(name) for name, declared in _parameters(export, entry, style).items()]
                found.setdefault((export.family + entry.ending, *types), []).append((export, entry))
    for (name, *_), ((export, entry), *rivals) in found.items():
        if not rivals:
            parameters = _parameters(export, entry, style)
            yield (f"static inline int {name}({', '.join(parameters.values())}) {{\n"
                   f"    return ::{_c_name(export, entry)}({', '.join(parameters)});\n}}")


def main_entry(export: Export) -> Entry:
    return BY_ARGUMENTS if BY_ARGUMENTS in export.entries(False) else BY_THREADS


def header(exports: Sequence[Export], style: Style) -> str:
    narrow = {_element(parameter.spelling) for export in exports for parameter in export.parameters
              if style.names_narrow_floats and parameter.spelling.startswith("*")} - set(_C_TYPES)
    control = [] if style.freestanding else [_ERRORS] if style.is_gpu else [_ERRORS, _THREADS]
    sections = [_section(export, style) for export in exports]
    body = "\n\n".join([_SHARED, *map(_narrow_float, sorted(narrow)), *control, *sections])
    guard = f"KATHPY_{crc32(body.encode('utf-8', 'replace')):08X}_H"
    overloads = "".join(f"\n{overload}\n" for overload in _overloads(exports, style))
    return f"""\
/* Generated by kathpy for {style.arch}. Each function returns 0 once its work is done, or non-zero if it failed. */
#ifndef {guard}
#define {guard}

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{body}

#ifdef __cplusplus
}}
{overloads}#endif

#endif
"""
