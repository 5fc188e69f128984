"""Run the GPU benchmarks into one folder, and gather their tables and the chart.

Each runs in a process of its own, so that one that fails or hangs costs only its own
figures. The folder gets each one's JSON, performance.md and performance.png, which
cover whatever results it holds: an earlier run's too.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.common.results import FAILURES, HEADLINE, TARGETS, Row, markdown, parser

# A benchmark's module, by the name of its results.
BENCHMARKS = {
    "dispatch": "runtime.versus_dispatch",
    "dense": "kernels.dense",
    "nbits": "kernels.versus_nbits",
    "bandwidth": "kernels.bandwidth",
    "llm": "llm.decode",
    "cliffs": "kernels.cliffs",
    "warm": "runtime.warm_up",
}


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


def report(folder: Path) -> None:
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


def main() -> int:
    options = parser(__doc__)
    add = options.add_argument
    add("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(BENCHMARKS)}")
    add("--llama-bench", help="llama.cpp's program, built with Vulkan")
    add("--seed", default="0", help="of the cliffs' shapes")
    add("--timeout", type=float, default=300, help="seconds for each benchmark")
    add("--report", action="store_true", help="run nothing, and only gather")
    args = options.parse_args()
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
    report(args.out)
    return int(not all(sound))


if __name__ == "__main__":
    sys.exit(main())
