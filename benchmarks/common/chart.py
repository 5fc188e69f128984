"""Draw the headline figures: a bar for each mean, and a line over its range."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.common.results import Row

_COLOURS = {"wgpu": "#2b7bba", "Dawn": "#d9822b"}


def draw(rows: Sequence[Row], title: str, path: Path) -> None:
    figure = Figure(figsize=(9, 1.2 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for y, row in enumerate(rows):
        mean, high = row["mean ratio"], row["highest"]
        # From 1 on a logarithmic axis, so that a loss is as long as an equal gain.
        axes.barh(y, mean - 1, left=1, color=_COLOURS[row["backend"]])
        axes.plot([row["lowest"], high], [y, y], color="black", linewidth=0.8)
        axes.text(max(high, 1) * 1.04, y, f"{mean:.2f}", va="center", fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:.3g}")
    axes.axvline(1, color="black", linewidth=0.8)
    labels = [f"{r['work']} on {r['backend']}, against {r['against']}" for r in rows]
    axes.set_yticks(range(len(rows)), labels, fontsize=8)
    axes.set_ylim(len(rows), -1)
    axes.set_xlabel("times the peer's speed")
    axes.set_title(title, fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
