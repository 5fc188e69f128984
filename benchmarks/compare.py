"""Run the GPU benchmarks into one folder, and gather their tables and the chart.

Each runs in a process of its own, so that one that fails or hangs costs only its own
figures. The folder gets each one's JSON, performance.md and performance.png, which
cover whatever results it holds: an earlier run's too. --publish puts the tables and the
chart into docs/performance.md and docs/measurements.md.
"""

import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.common.results import FAILURES, HEADLINE, TARGETS, Row, markdown, parser

# A benchmark's module, by the name of its results.
BENCHMARKS = {
    "dispatch": "runtime.versus_dispatch",
    "call_cost": "runtime.call_cost",
    "baked_cost": "runtime.baked_cost",
    "transfers": "runtime.transfers",
    "dense": "kernels.dense",
    "nbits": "kernels.versus_nbits",
    "bandwidth": "kernels.bandwidth",
    "narrow": "kernels.narrow",
    "fused": "kernels.fused",
    "indexed": "kernels.indexed",
    "tallies": "kernels.tallies",
    "arrays": "arrays.versus",
    "blur": "kernels.blur",
    "fourier": "kernels.fourier",
    "llm": "llm.decode",
    "models": "models.versus",
    "exported": "models.exported",
    "stack": "models.stack",
    "generation": "models.generation",
    "streams": "models.streams",
    "cliffs": "kernels.cliffs",
    "start_up": "runtime.start_up",
    "warm": "runtime.warm_up",
    "growth": "runtime.growth",
}
DOCS = Path(__file__).parents[1] / "docs"


def run(name: str, options: list[str], folder: Path, timeout: float) -> bool:
    command = [sys.executable, "-m", f"benchmarks.{BENCHMARKS[name]}", *options]
    (folder / f"{name}.json").unlink(missing_ok=True)
    start = time.perf_counter()
    with (folder / f"{name}.log").open("wb") as log:
        try:
            done = subprocess.run(command, stdout=log, stderr=log, timeout=timeout)
            status = f"exit status {done.returncode}" if done.returncode else ""
        except subprocess.TimeoutExpired:
            status = "out of time"
    ending = f", FAILED ({status}): see {name}.log" if status else ""
    print(f"{name}: {time.perf_counter() - start:.0f} s{ending}", flush=True)
    return not status


def report(folder: Path) -> dict[str, str]:
    """Write the folder's page and chart, and return each table's Markdown."""
    tables: dict[str, list[Row]] = {HEADLINE: [], TARGETS: [], FAILURES: []}
    machine: dict[str, str] = {}
    for path in (folder / f"{name}.json" for name in BENCHMARKS):
        if path.exists():
            results = json.loads(path.read_bytes())
            machine = results["machine"] | machine
            for title, rows in results["tables"].items():
                tables.setdefault(title, []).extend(rows)
    texts = {t: markdown(t, rows) for t, rows in tables.items() if rows and t[0] != "_"}
    facts = ", ".join(f"{name} {value}" for name, value in machine.items())
    text = "\n".join([f"{facts}\n", *texts.values()])
    (folder / "performance.md").write_text(text, encoding="utf-8")
    print(
        "", *(texts[t] for t in (HEADLINE, TARGETS, FAILURES) if t in texts), sep="\n"
    )
    if tables[HEADLINE]:
        from benchmarks.common.chart import draw

        draw(tables[HEADLINE], machine["device"], folder / "performance.png")
    return texts


def publish(tables: dict[str, str], folder: Path) -> None:
    """Replace the table under each `<!-- TITLE -->` of the docs, and the chart."""
    for title, text in tables.items():
        file = DOCS / ("performance.md" if title == HEADLINE else "measurements.md")
        marker, table = f"<!-- {title} -->\n", text.split("\n", 1)[1]
        before, found, after = file.read_text(encoding="utf-8").partition(marker)
        if found:
            page = before + marker + table + re.sub(r"\A\n(\|.*\n)+", "", after)
            file.write_text(page, encoding="utf-8")
        else:
            print(f"{file.name} has no place for: {title}")
    if HEADLINE in tables:
        shutil.copyfile(folder / "performance.png", DOCS / "performance.png")


def main() -> int:
    options = parser(__doc__)
    add = options.add_argument
    add("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(BENCHMARKS)}")
    add("--llama-bench", help="llama.cpp's program, built with Vulkan")
    add("--seed", default="0", help="of the cliffs' shapes")
    add("--timeout", type=float, default=600, help="seconds for each benchmark")
    add("--report", action="store_true", help="run nothing, and only gather")
    add("--publish", action="store_true", help="update the docs")
    args = options.parse_args()
    if args.publish and args.small:
        options.error("the figures of --small are not for publishing")
    if unknown := set(args.names) - set(BENCHMARKS):
        options.error(f"no benchmark is called {min(unknown)}")

    common = ["--out", str(args.out), *["--small"] * args.small]
    own = {"cliffs": ["--seed", args.seed]}
    if args.llama_bench:
        own["llm"] = ["--llama-bench", args.llama_bench]
    args.out.mkdir(parents=True, exist_ok=True)
    sound = [
        run(name, common + own.get(name, []), args.out, args.timeout)
        for name in ([] if args.report else args.names or BENCHMARKS)
    ]
    tables = report(args.out)
    if args.publish:
        publish(tables, args.out)
    return int(not all(sound))


if __name__ == "__main__":
    sys.exit(main())
