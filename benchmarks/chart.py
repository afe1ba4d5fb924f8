"""Draw the ratios in the JSON files of workloads/bench.py as an SVG: chart.py LABEL=FILE ... > chart.svg"""
import json
import math
import sys
from html import escape

COLOURS = ("#1f6feb", "#e8871e", "#2da44e", "#8250df")
TICKS = (0.25, 0.5, 1, 2, 4, 8)
LEFT, WIDTH, TOP, BAR, GAP = 210, 480, 64, 7, 9


def x_of(ratio):
    """On a log scale. Ratios past the ends are drawn at the ends."""
    ratio = min(max(ratio, TICKS[0]), TICKS[-1])
    return round(LEFT + WIDTH * math.log(ratio / TICKS[0]) / math.log(TICKS[-1] / TICKS[0]), 1)


def text(x, y, words, anchor="start"):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def chart(runs):
    names = list(next(iter(runs.values())))
    row = BAR * len(runs) + GAP
    bottom = TOP + row * len(names)
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 30}" height="{bottom + 44}" '
             'font-family="sans-serif" font-size="12">', '<rect width="100%" height="100%" fill="white"/>',
             text(LEFT + WIDTH / 2, bottom + 36, "the fastest library's time over kathpy's", "middle")]
    for tick in TICKS:
        colour = "black" if tick == 1 else "#ddd"
        parts += [f'<path d="M{x_of(tick)} {TOP - 6}V{bottom}" stroke="{colour}"/>',
                  text(x_of(tick), bottom + 16, f"{tick:g}", "middle")]
    parts += [text(LEFT - 8, TOP + row * k + (row - GAP) / 2 + 4, name, "end") for k, name in enumerate(names)]
    for series, ((label, results), colour) in enumerate(zip(runs.items(), COLOURS)):
        x, y = LEFT + series % 2 * WIDTH / 2, 14 + series // 2 * 18
        parts += [f'<rect x="{x}" y="{y}" width="10" height="10" fill="{colour}"/>', text(x + 16, y + 9, label)]
        for k, name in enumerate(names):
            start, end = sorted((x_of(1), x_of(results[name]["ratio"])))
            parts.append(f'<rect x="{start}" y="{TOP + row * k + BAR * series}" width="{max(end - start, 1):.1f}" '
                         f'height="{BAR - 1}" fill="{colour}"/>')
    return "\n".join([*parts, "</svg>"])


def read(path):
    with open(path) as file:
        return json.load(file)["results"]


if __name__ == "__main__":
    print(chart({label: read(path) for label, path in (argument.rsplit("=", 1) for argument in sys.argv[1:])}))
