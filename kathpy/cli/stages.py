"""Seeing the lowering: `--ir`, `--stage`, `--explain`, and the dump folder of `KATHPY_DEBUG`."""

from __future__ import annotations

import os

from kathpy import driver, toolchain
from kathpy.backends.host.export import describe_sizes, unusualness
from kathpy.backends.host.threads import limit_threads
from kathpy.bir.module import Module
from kathpy.bir.text import print_function, print_module
from kathpy.cli.saved_bir import annotate
from kathpy.errors import Location, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from kathpy.backends.host.export import Export, Variant
    from kathpy.bir.ir import Function
    from kathpy.cli.flags import Request
    from kathpy.target import Target


def stage_names(target: Target) -> list[str]:
    return [*driver.stages(target), *(["assembly"] if target.is_gpu else ["select", "allocate"])]


def _typical(export: Export) -> Variant:
    return min(export.variants, key=lambda variant: unusualness(variant.sizes))


def _lower(export: Export, target: Target, last: str, observe: driver.Observer | None = None) -> Function:
    """One variant, as an object for a CPU or the text for a GPU holds it."""
    variant = _typical(export)
    kernel = variant.function if target.is_gpu else limit_threads(variant.function, variant.threads)
    return driver.lower(kernel, target, export.options, observe, last=last)


def listings(export: Export, target: Target, last: str, locations: bool) -> dict[str, str]:
    """The text of one variant after each stage, up to `last`."""
    texts: dict[str, str] = {}

    def observe(stage: str, function: Function) -> None:
        texts[stage] = print_function(_typical(export).function if stage == "tile" else function, locations)

    if last == "tile":
        return {last: print_function(_typical(export).function, locations)}
    module = Module([_lower(export, target, last if last in driver.stages(target) else "expand", observe)])
    if last == "assembly":
        texts[last] = driver.assemble(module, target, export.options)
    elif last not in texts:
        driver.back_end(target).assemble(module, target, export.options, texts.__setitem__)
    return texts


def show_stages(request: Request, exports: Sequence[Export]) -> str:
    """BIR stages make a file that can be read back. `all` also shows where each op comes from."""
    names = stage_names(request.target)
    wanted = request.stage or ("lower" if request.has_target else "tile")
    if wanted not in (*names, "all"):
        raise UsageError(f"unknown stage {wanted!r}", f"choose from {', '.join(names)}, all")
    parts = [print_module(Module())] if wanted in driver.stages(request.target) else []
    for export in exports:
        annotate(export)
        texts = listings(export, request.target, names[-1] if wanted == "all" else wanted,
                         request.line_info or wanted == "all")
        remark = f"# {export.describe_choice()}\n" if export.open_sizes else ""
        if wanted == "all":
            parts += [f"# ===== {export.name} after {name} =====\n{remark}{texts[name]}" for name in names]
        else:
            parts.append(remark + texts[wanted])
    return "\n".join(parts)


def notes_of(export: Export, target: Target) -> list[tuple[str, int, int, str]]:
    """What the lowering said, as (file, line, column, text), in the order of the source."""
    notes = _lower(export, target, "lower").attrs.get("notes", ())
    return sorted(dict.fromkeys(notes), key=lambda note: note[:3])


def source_lines(export: Export) -> dict[tuple[str, int], str]:
    return {(op.loc.file, op.loc.line): op.loc.text for op in _typical(export).function.body.walk() if op.loc}


def explain(request: Request, exports: Sequence[Export]) -> str:
    lines = []
    for export in exports:
        sizes = describe_sizes(_typical(export).sizes)
        lines.append(f"{export.name} for {request.target.arch}{f' with {sizes}' if sizes else ''}:")
        notes, source = notes_of(export, request.target), source_lines(export)
        for file, line, column, text in notes:
            loc = Location(file, line, column, source.get((file, line), ""))
            lines += [f"{loc}: note: {text}", *loc.excerpt()]
        lines += [] if notes else ["    it has no load, store or dot of a tile"]
    return "".join(f"{line}\n" for line in lines)


def keep_stages(request: Request, exports: Sequence[Export]) -> str:
    """Write every stage into a new folder, and say which."""
    import tempfile
    try:
        folder = tempfile.mkdtemp(prefix="kathpy-dump-")
    except OSError as error:
        return f"kathpy: warning: cannot keep the stages: {error}\n"
    for export in exports:
        texts = listings(export, request.target, stage_names(request.target)[-1], locations=True)
        toolchain.write_files({os.path.join(folder, f"{export.name[:60]}-{number}-{stage}.txt"):
                               text.encode("utf-8", "backslashreplace")
                               for number, (stage, text) in enumerate(texts.items())})
    return f"kathpy: the stages are in {folder}\n"
