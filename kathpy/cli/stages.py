"""Seeing the lowering: `--ir`, `--stage` and `--explain`."""

from collections.abc import Sequence

from kathpy import driver
from kathpy.aot.export import Export, describe_values
from kathpy.aot.threads import limit_threads
from kathpy.backends.machine.assembly import source_comment
from kathpy.bir.ir import Function, Module
from kathpy.bir.text import Printer, print_function, print_module
from kathpy.cli.flags import Request
from kathpy.cli.saved_bir import annotate
from kathpy.errors import Location, UsageError
from kathpy.options import Options
from kathpy.target import Target

SLOW = "slow: "  # a note that begins so is bad news


def _stage_names(target: Target) -> list[str]:
    return [*driver.stages(target), *(["assembly"] if target.is_gpu else ["select", "allocate"])]


def _lower(export: Export, target: Target, last: str, observe: driver.StageHook | None = None) -> Function:
    """One variant, as an object for a CPU or the text for a GPU holds it."""
    variant = export.typical
    kernel = variant.function if target.is_gpu else limit_threads(variant.function, variant.threads)
    return driver.lower(kernel, target, variant.options, observe, last=last)


def _with_source(function: Function) -> str:
    """BIR for reading, with a comment wherever the source line changes, as the assembly has."""
    attrs = function.attrs
    function.attrs = {name: value for name, value in attrs.items() if name not in ("notes", "constants")}
    printer = Printer(function)
    function.attrs = attrs
    shown = ""
    for op, index in printer.line_of.items():
        if op.loc and op.kind != "yield" and source_comment(op.loc) != shown:
            shown, line = source_comment(op.loc), printer.lines[index]
            printer.lines[index] = f"{line[:len(line) - len(line.lstrip())]}{shown}\n{line}"
    return "".join(f"{line}\n" for line in printer.lines)


def _spell_out_lines(assembly: str, source: dict[tuple[str, int], str]) -> str:
    """Turn each `.loc` directive into the comment that the other listings have."""
    files, lines = {}, []
    for text in assembly.splitlines():
        directive, *words = text.split(None, 2) or [""]
        if directive == ".file" and len(words) == 2:
            files[words[0]] = words[1].strip('"')
        elif directive == ".loc":
            file, line = files[words[0]], int(words[1].split()[0])
            text = f"    // {file}:{line}: {source.get((file, line), '').strip()}"
        lines.append(f"{text}\n")
    return "".join(lines)


def listings(export: Export, target: Target) -> dict[str, str]:
    """One variant after each stage, for reading."""
    texts: dict[str, str] = {}

    def observe(stage: str, function: Function) -> None:
        texts[stage] = _with_source(export.typical.function if stage == "tile" else function)

    module, options = Module([_lower(export, target, "expand", observe)]), export.typical.options
    if target.is_gpu:
        assembly = driver.assemble(module, target, Options(**{**vars(options), "line_info": True}))
        texts["assembly"] = _spell_out_lines(assembly, _source_lines(export))
    else:
        driver.cpu_back_end(target).assemble(module, target, options, texts.__setitem__)
    return texts


def show_stages(request: Request, exports: Sequence[Export]) -> str:
    """One stage of BIR makes a file that can be read back."""
    target, wanted = request.target, request.stage or ("lower" if request.has_target else "tile")
    passes = ["tile"] if wanted == "tile" else [row.name for row in driver.pass_list(target)]  # slow to import
    if wanted not in (*passes, "all") and wanted not in _stage_names(target):
        raise UsageError(f"unknown stage {wanted!r}", f"choose from {', '.join(_stage_names(target))}, all")
    parts = [print_module(Module())] if wanted in passes else []
    for export in exports:
        remark = f"# {export.describe_choice()}\n" if export.open_sizes else ""
        if wanted == "tile":
            annotate(export)
            parts.append(remark + print_function(export.typical.function, request.line_info))
        elif wanted in passes:
            parts.append(remark + print_function(_lower(export, target, wanted), request.line_info))
        elif wanted == "all":
            parts += [f"# ===== {export.name} after {stage} =====\n{remark}{text}"
                      for stage, text in listings(export, target).items()]
        else:
            parts.append(remark + listings(export, target)[wanted])
    return "\n".join(parts)


def notes_of(export: Export, target: Target) -> list[tuple[str, int, int, str]]:
    """What the lowering said, as (file, line, column, text), in the order of the source."""
    notes = _lower(export, target, "lower").attrs.get("notes", ())
    return sorted(dict.fromkeys(notes), key=lambda note: note[:3])


def _source_lines(export: Export) -> dict[tuple[str, int], str]:
    return {(op.loc.file, op.loc.line): op.loc.text for op in export.typical.function.body.walk() if op.loc}


def explain(request: Request, exports: Sequence[Export]) -> str:
    lines = []
    for export in exports:
        variant, target = export.typical, request.target
        launch = {name: getattr(variant.options, name) for name in ("num_warps", "num_stages") if target.is_gpu}
        config = describe_values({**variant.sizes, **variant.constants, **launch})
        lines.append(f"{export.name} for {target.arch}{f' with {config}' if config else ''}:")
        notes, source = notes_of(export, target), _source_lines(export)
        for file, line, column, text in notes:
            loc = Location(file, line, column, source.get((file, line), ""))
            lines += [f"{loc}: {'warning' if text.startswith(SLOW) else 'note'}: {text}", *loc.excerpt()]
        slow = sum(text.startswith(SLOW) for *_, text in notes)
        if not notes:
            lines.append("    it has no load, store or dot of a tile")
        elif slow:
            lines.append(f"{export.name}: {slow} of these {len(notes)} {'is' if slow == 1 else 'are'} slow")
    return "".join(f"{line}\n" for line in lines)
