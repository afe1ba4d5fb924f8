"""`kathpy.compile`: the command line as a function."""

import os

from kathpy.cli.build import Result, build
from kathpy.cli.flags import Request
from kathpy.errors import UsageError
from kathpy.frontend.constants import unwrap
from kathpy.frontend.dtypes import dtype, pointer_type

_FLAGS = {"output": "-o", "o": "-o", "defines": "-D", "D": "-D", "assembly": "-S", "S": "-S", "g": "-g",
          "dependencies": "-MF", "MD": "-MD", "q": "-q"}


def _word(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, (bytes, os.PathLike)) else str(value)


def _expression(value: object) -> str:
    """A constexpr's value as `-D` reads it."""
    value = unwrap(value)
    if isinstance(value, tuple):
        return f"({''.join(f'{_expression(item)}, ' for item in value)})"
    if isinstance(value, pointer_type):
        return f"tl.pointer_type({_expression(value.element_ty)}, const={value.const})"
    return f"tl.{value.codegen_name()}" if isinstance(value, dtype) else repr(value)


def _flag_words(keyword: str, value: object) -> list[str]:
    flag = _FLAGS.get(keyword, f"--{keyword.replace('_', '-')}")
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if not isinstance(value, dict):
        values = value if isinstance(value, (list, tuple)) else [value]
    elif flag == "--sizes":
        values = [f"{name}={','.join(map(str, sizes))}" for name, sizes in value.items()]
    elif flag == "-D":
        values = [f"{name}={_expression(each)}" for name, each in value.items()]
    else:
        values = [f"{name}={getattr(each, 'spelling', each)}" for name, each in value.items()]
    return [f"{flag}={_word(each)}" for each in values]


def compile(*arguments: object, **flags: object) -> Result:
    """Compile a file. Arguments are the command's words, or lists of them; a keyword stands for a flag.

        kathpy.compile("add.py", "--cpu", "-o", "add.o")
        kathpy.compile("add.py", cpu=True, output="add.o", defines={"BLOCK": 256}, header="add.h")

    The target defaults to this CPU. Only files that are named get written, nothing is printed, and a
    failure raises a `KathpyError`.
    """
    words = [_word(word) for argument in arguments
             for word in (argument if isinstance(argument, (list, tuple)) else [argument])]
    keyword_words = [word for keyword, value in flags.items() for word in _flag_words(keyword, value)]
    request = Request(keyword_words + words, from_python=True)
    if request.question:
        raise UsageError(f"{request.question} compiles nothing", "see help(kathpy.compile) and kathpy.__version__")
    return build(request)
