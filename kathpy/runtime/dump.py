"""KATHPY_DEBUG: keeps every stage of each compiled kernel in a folder, and says where."""

from __future__ import annotations

import os
import sys
import tempfile

from kathpy import driver
from kathpy.bir.module import Module
from kathpy.bir.text import print_module
from kathpy.runtime import cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kathpy.runtime.kernel import CompiledKernel

_folder = ""


def keep_stages(kernel: CompiledKernel) -> None:
    global _folder
    functions = kernel.stages()
    texts = {f"{stage}.bir": print_module(Module([function]), locations=True) for stage, function in functions.items()}
    if not kernel.target.is_gpu:
        driver.back_end(kernel.target).assemble(Module([functions["expand"]]), kernel.target, kernel.options,
                                                lambda stage, listing: texts.update({f"{stage}.txt": listing}))
    files = {f"{number}-{name}": text.encode(errors="replace") for number, (name, text) in enumerate(texts.items())}
    try:
        if not os.path.isdir(_folder):
            _folder = tempfile.mkdtemp(prefix="kathpy-dump-")
        folder = os.path.join(_folder, cache.folder_name(kernel.name, kernel.hash))
        os.makedirs(folder, exist_ok=True)
        for name, contents in {**files, **kernel.files}.items():
            with open(os.path.join(folder, name), "wb") as file:
                file.write(contents)
    except OSError as error:
        print(f"kathpy: warning: cannot keep the stages of {kernel.name}: {error}", file=sys.stderr)
    else:
        print(f"kathpy: the stages of {kernel.name} are in {folder}", file=sys.stderr)
