"""Draw the results of compare.py.

python -m benchmarks.common.chart RESULTS.json CHART.png
"""

import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

Micros = Mapping[str, float]


def _pairs(results: Mapping[str, Any]) -> Iterator[tuple[str, Micros, Micros]]:
    """Yield each label with our times and the peer's."""
    if times := results.get("dispatch"):
        yield "replay of 300 dispatches", times["replay"], times["ort"]
        yield "the same, eager", times["eager"], times["ort, no capture"]
    for row in results.get("products", ()):
        for side in row["ratios"]:
            label = row["work"] + (" on Dawn" if side == "dawn" else "")
            yield label, row["micros"][side], row["micros"]["ort"]


def draw(results: Mapping[str, Any], path: Path) -> None:
    pairs = list(_pairs(results))
    figure = Figure(figsize=(8, 1.2 + 0.2 * len(pairs)), layout="constrained")
    axes = figure.subplots()
    for y, (_, ours, peer) in enumerate(pairs):
        ratio = peer["median"] / ours["median"]
        low, high = peer["low"] / ours["high"], peer["high"] / ours["low"]
        colour = "#2b7bba" if ratio >= 1 else "#d9822b"
        spread = [[ratio - low], [high - ratio]]
        axes.barh(y, ratio, xerr=spread, color=colour, error_kw={"linewidth": 0.7})
        axes.text(high + 0.04, y, f"{ratio:.2f}", va="center", fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(pairs)), [label for label, _, _ in pairs], fontsize=8)
    axes.set_ylim(len(pairs), -1)
    axes.set_xlabel("times the speed of ONNX Runtime's WebGPU provider")
    axes.set_title(results["machine"]["device"], fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
