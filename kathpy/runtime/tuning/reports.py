"""`perf_report`: a sweep of a function over one axis, as a table, a CSV file and, with matplotlib, a plot."""

import csv
import html
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass
class Benchmark:
    """The function is called for each of `x_vals` as `x_names`, and each of `line_vals` as `line_arg`."""

    x_names: Sequence[str]
    x_vals: Sequence[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: dict[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Sequence[tuple[str, str]] | None = None


class _Results:
    """For each x, and each line, a value with its low and high bounds (or None)."""

    def __init__(self, benchmark: Benchmark, fn: Callable[..., Any], keywords: dict[str, Any]) -> None:
        self.benchmark = benchmark
        self.xs = [list(x) if isinstance(x, (list, tuple)) else [x] * len(benchmark.x_names) for x in benchmark.x_vals]
        self.points = []
        for x in self.xs:
            if len(x) != len(benchmark.x_names):
                raise ValueError(f"{benchmark.plot_name}: {x} does not match the x_names {benchmark.x_names}")
            named = {**dict(zip(benchmark.x_names, x)), **benchmark.args, **keywords}
            found = [fn(**named, **{benchmark.line_arg: line}) for line in benchmark.line_vals]
            self.points.append([tuple(y) if isinstance(y, (list, tuple)) else (y, None, None) for y in found])
        self.labels = [f"{name} ({benchmark.ylabel})" if benchmark.ylabel else name for name in benchmark.line_names]
        self.header = [*benchmark.x_names, *self.labels]
        self.rows = [[*x, *(point[0] for point in points)] for x, points in zip(self.xs, self.points)]

    def cells(self, precision: int) -> list[list[str]]:
        return [self.header, *([f"{cell:.{precision}f}" if isinstance(cell, float) else str(cell) for cell in row]
                               for row in self.rows)]

    def show_table(self) -> None:
        cells = self.cells(6)
        widths = [max(map(len, column)) for column in zip(*cells)]
        print(f"{self.benchmark.plot_name}:")
        for row in cells:
            print("  ".join(cell.rjust(width) for cell, width in zip(row, widths)))

    def plot(self, show: bool, path: str) -> None:
        try:
            from matplotlib import pyplot
        except ImportError:
            return print(f"kathpy: {self.benchmark.plot_name} is not plotted: matplotlib is missing", file=sys.stderr)
        benchmark, xs = self.benchmark, [x[0] for x in self.xs]
        figure, axes = pyplot.subplots()
        for number, (label, line) in enumerate(zip(self.labels, zip(*self.points))):
            colour, dashes = benchmark.styles[number] if benchmark.styles else (None, None)
            middle, low, high = zip(*line)
            drawn, = axes.plot(xs, middle, label=label, color=colour, linestyle=dashes or "-")
            if None not in low + high:
                axes.fill_between(xs, low, high, color=drawn.get_color(), alpha=0.15)
        axes.set(xlabel=benchmark.xlabel or benchmark.x_names[0], ylabel=benchmark.ylabel,
                 xscale="log" if benchmark.x_log else "linear", yscale="log" if benchmark.y_log else "linear")
        axes.legend()
        if path:
            figure.savefig(path)
        if show:
            pyplot.show()
        pyplot.close(figure)

    def frame(self) -> Any:
        """A pandas DataFrame, or without pandas a dict of columns."""
        try:
            import pandas
        except ImportError:
            return {name: list(column) for name, column in zip(self.header, zip(*self.rows))}
        return pandas.DataFrame(self.rows, columns=self.header)


class Mark:
    def __init__(self, fn: Callable[..., Any], benchmarks: Benchmark | Sequence[Benchmark]) -> None:
        self.fn, self.benchmarks = fn, benchmarks

    def run(self, show_plots: bool = False, print_data: bool = False, save_path: str = "", return_df: bool = False,
            diff_col: bool = False, save_precision: int = 6, **keywords: Any) -> Any:
        """Other keywords go to the function. `save_path` is a folder for the CSV files and plots."""
        benchmarks = [self.benchmarks] if isinstance(self.benchmarks, Benchmark) else self.benchmarks
        if save_path:
            os.makedirs(save_path, exist_ok=True)
        frames = []
        for benchmark in benchmarks:
            results = _Results(benchmark, self.fn, keywords)
            if diff_col and len(results.labels) == 2:
                results.header.append("Diff")
                results.rows = [[*row, row[-1] - row[-2]] for row in results.rows]
            stem = os.path.join(save_path, benchmark.plot_name)
            if print_data:
                results.show_table()
            if save_path:
                with open(stem + ".csv", "w", newline="") as file:
                    csv.writer(file).writerows(results.cells(save_precision))
            if benchmark.plot_name and (show_plots or save_path):
                results.plot(show_plots, stem + ".png" if save_path else "")
            frames.append(results.frame() if return_df else None)
        if save_path:
            with open(os.path.join(save_path, "results.html"), "w") as file:
                file.writelines(f'<img src="{html.escape(benchmark.plot_name)}.png">\n' for benchmark in benchmarks)
        return frames[0] if isinstance(self.benchmarks, Benchmark) else frames if return_df else None


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[[Callable[..., Any]], Mark]:
    """Decorate a function that returns a figure, or a figure and its two bounds; then call its `run`."""
    return lambda fn: Mark(fn, benchmarks)
