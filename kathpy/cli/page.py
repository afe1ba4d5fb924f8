"""`--html`: one self-contained page with the source, a BIR stage and the assembly side by side.

Every listing marks where its source line changes with a comment. Those marks become the links: pointing
at a line lights up its relatives in the other panes, and clicking scrolls to them.
"""

from collections.abc import Sequence
from html import escape

from kathpy import limits
from kathpy.aot.export import Export
from kathpy.aot.source.files import read_text
from kathpy.cli.flags import Request
from kathpy.cli.stages import SLOW, listings, notes_of

_STYLE = """
:root { color-scheme: light dark; font: 14px system-ui, sans-serif }
body { margin: 0; height: 100vh; display: flex; flex-direction: column }
h1 { font-size: 1.1em; margin: .6em }
main { flex: 1; min-height: 0; display: flex }
section { flex: 1; min-width: 0; display: flex; flex-direction: column; border: 1px solid #8884 }
select { margin: .3em; font: inherit }
pre { flex: 1; margin: 0; overflow: auto; font: 12px/1.5 ui-monospace, monospace; tab-size: 4; position: relative }
pre > span { display: block; min-width: max-content; min-height: 1.5em; padding: 0 .6em }
[data-line] { cursor: pointer }
[data-number]::before { content: attr(data-number); display: inline-block; width: 3em; opacity: .5 }
pre > .note { min-width: 0; white-space: normal; margin-left: 4em; border-left: 3px solid #48c; font-style: italic }
pre > .slow { border-color: #d40; font-weight: bold }
.mark { opacity: .55 }
.pointed { background: #8883 }
.chosen { background: #fc05 }
"""

_SCRIPT = """
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
function light(name, line) {
  all("." + name).forEach(row => row.classList.remove(name));
  if (line) all(`[data-line="${line}"]`).forEach(row => row.classList.add(name));
}
function reveal(pane) {
  const row = pane.querySelector(".chosen");
  if (row) pane.scrollTop = row.offsetTop - pane.clientHeight / 3;
}
document.addEventListener("mouseover", event => light("pointed", event.target.dataset.line));
document.addEventListener("click", event => {
  if (!event.target.dataset.line) return;
  light("chosen", event.target.dataset.line);
  all("pre").filter(pane => !pane.contains(event.target)).forEach(reveal);
});
all("select").forEach(menu => menu.addEventListener("change", () => {
  all("pre", menu.parentNode).forEach((pane, index) => { pane.hidden = index != menu.selectedIndex; reveal(pane); });
}));
"""


def _row(text: str, link: str, kind: str = "", number: int = 0) -> str:
    attributes = {"class": kind, "data-line": link, "data-number": number}
    written = "".join(f' {name}="{value}"' for name, value in attributes.items() if value)
    return f"<span{written}>{escape(text)}</span>"


def _source_rows(index: int, path: str, notes: Sequence[tuple[str, int, int, str]]) -> str:
    remarks: dict[int, list[str]] = {}
    for file, line, _, text in notes:
        if file == path:
            remarks.setdefault(line, []).append(text)
    lines = read_text(path, limits.BIR_FILE_BYTES).removesuffix("\n").split("\n")
    return "".join(_row(text, f"{index}-{number}", number=number)
                   + "".join(_row(remark, f"{index}-{number}", "note slow" if remark.startswith(SLOW) else "note")
                             for remark in remarks.get(number, ()))
                   for number, text in enumerate(lines, 1))


def _listing_rows(listing: str, sources: Sequence[str]) -> str:
    """Code from the language's own library stays with the line of the user's that came before it."""
    rows, link = [], ""
    for text in listing.splitlines():
        comment = text.lstrip()
        is_mark = comment.startswith(("# ", "// ", "; "))
        place = comment.partition(" ")[2] if is_mark else ""
        for index, path in enumerate(sources):
            number = place.removeprefix(f"{path}:").partition(":")[0]
            if place.startswith(f"{path}:") and number.isdecimal():
                link = f"{index}-{number}"
        rows.append(_row(text, link, "mark" if is_mark else ""))
    return "".join(rows)


def _section(label: str, panes: dict[str, str]) -> str:
    options = "".join(f"<option>{escape(name)}</option>" for name in panes)
    bodies = "".join(f"<pre{' hidden' * (index > 0)}>{rows}</pre>" for index, rows in enumerate(panes.values()))
    return f'<section aria-label="{label}"><select aria-label="{label}">{options}</select>{bodies}</section>\n'


def page(request: Request, exports: Sequence[Export], sources: Sequence[str]) -> str:
    notes = [note for export in exports for note in notes_of(export, request.target)]
    stages, machine_code = {}, {}
    for export in exports:
        texts = {stage: _listing_rows(text, sources) for stage, text in listings(export, request.target).items()}
        machine_code[f"{export.name}: assembly"] = texts.popitem()[1]
        stages.update({f"{export.name}: {stage}": rows for stage, rows in texts.items()})
    files = {path: _source_rows(index, path, notes) for index, path in enumerate(sources)}
    title = escape(f"{request.path} for {request.target.arch}")
    return f"""\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>{_STYLE}</style>
<h1>{title}</h1>
<main>
{_section("Source", files)}{_section("Stage", stages)}{_section("Assembly", machine_code)}</main>
<script>{_SCRIPT}</script>
</html>
"""
