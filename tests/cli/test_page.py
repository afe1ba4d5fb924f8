"""The page of `--html`, in a real browser."""

import html
import json
import os

import pytest

from tests.support.commands import check, succeed, write
from tests.support.tools import need

HOSTILE = "</pre><img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>&amp;"
# Plays the user, and leaves what it saw in the page.
VISITOR = """<script>
const [source, stages, assembly] = document.querySelectorAll("section");
const texts = (root, name) => [...root.querySelectorAll(`pre:not([hidden]) ${name}`)].map(row => row.textContent);
const seen = {title: document.title, images: document.images.length, source: texts(source, "[data-number]")};
seen.left = [source, stages, assembly].map(section => section.getBoundingClientRect().left);
source.querySelector('[data-number="9"]').click();
seen.tile = texts(stages, ".chosen");
seen.assembly = texts(assembly, ".chosen");
seen.scrolled = assembly.querySelector("pre").scrollTop;
for (const [section, index] of [[stages, 2], [source, 1]]) {
  const menu = section.querySelector("select");
  menu.selectedIndex = index;
  menu.dispatchEvent(new Event("change"));
}
seen.lowered = texts(stages, ".chosen");
[...assembly.querySelectorAll("span")].find(row => row.textContent.includes("sqrtps")).click();
seen.helper = texts(source, ".chosen");
document.body.textContent = JSON.stringify(seen);
</script>"""


@pytest.fixture
def page(tmp_path):
    write(tmp_path / "helper.py", "@triton.jit\ndef root(x):\n    return tl.sqrt_rn(x)\n")
    source = write(tmp_path / "<i>k.py", f"""
        from helper import root
        @triton.jit
        def k(x):
            i = tl.arange(0, 256)
            value = root(tl.load(x + i))
            tl.store(x + i, value - 2)  # {HOSTILE}
        """)
    succeed("--march", "x86-64", source, "--html", tmp_path / "k.html")
    return tmp_path / "k.html"


def test_the_page_is_self_contained_and_escaped(page):
    text = page.read_text()
    assert "<img" not in text and "<i>" not in text and text.count("<script") == 1
    assert "http" not in text and "<link" not in text and 'class="note"' in text


def test_lines_are_linked_across_the_panes(page, tmp_path):
    page.write_text(page.read_text() + VISITOR)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
             "--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND",
             f"--user-data-dir={tmp_path / 'profile'}", "--window-size=1500,300"]
    dom = check(need("chromium"), *flags, *["--no-sandbox"] * (os.geteuid() == 0), "--dump-dom", page.as_uri()).out
    seen = json.loads(html.unescape(dom.partition("<body>")[2].partition("</body>")[0]))
    assert seen["title"].endswith("<i>k.py for x86-64") and seen["images"] == 0
    assert seen["source"][8].endswith(HOSTILE) and seen["left"][0] < seen["left"][1] < seen["left"][2]
    assert any("store" in row for row in seen["tile"]) and not any("= load" in row for row in seen["tile"])
    assert any("subps" in row for row in seen["assembly"]) and seen["scrolled"] > 0
    assert len(seen["lowered"]) > len(seen["tile"])
    assert seen["helper"] == ["    return tl.sqrt_rn(x)"]
