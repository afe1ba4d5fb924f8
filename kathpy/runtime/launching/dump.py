"""KATHPY_DEBUG: keeps every stage of each compiled kernel in a folder, and says where."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from kathpy import driver
from kathpy.bir.ir import Function, Module
from kathpy.bir.text import print_module
from kathpy.options import Options
from kathpy.runtime.cache import digest, folder_name
from kathpy.target import Target


@cache
def _folder_in(parent: str) -> str:
    return tempfile.mkdtemp(prefix="kathpy-dump-", dir=parent)


def keep_stages(function: Function, target: Target, options: Options, built: Mapping[str, bytes] | None = None) -> str:
    """Gives the line to show the user. `built` are more files to keep."""
    texts: dict[str, str] = {}

    def keep(name: str, text: str) -> None:
        texts[f"{len(texts)}-{name}"] = text

    with driver.compiling():
        module = Module([driver.lower(function, target, options, lambda stage, after: keep(
            f"{stage}.bir", print_module(Module([after]), locations=True)))])
        if not target.is_gpu:
            driver.cpu_back_end(target).assemble(module, target, options, lambda step, text: keep(f"{step}.txt", text))
        keep("kernel.asm", driver.assemble(module, target, options))
    files = {name: text.encode("utf-8", "backslashreplace") for name, text in texts.items()} | dict(built or {})
    try:
        folder = Path(_folder_in(tempfile.gettempdir()), folder_name(function.name, digest(texts)))
        os.makedirs(folder, 0o700, exist_ok=True)
        for name, contents in files.items():
            (folder / name).write_bytes(contents)
    except OSError as error:
        return f"kathpy: warning: cannot keep the stages of {function.name}: {error}\n"
    return f"kathpy: the stages of {function.name} are in {folder}\n"
