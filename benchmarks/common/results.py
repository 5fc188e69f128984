"""A benchmark's results: tables of rows, saved as JSON after every row."""

import argparse
import contextlib
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.common.harness import Timing, geometric_mean, save

# A row maps columns to text, numbers or spreads. A column that starts with "_" is
# kept in the JSON alone.
Row = dict[str, Any]

TARGETS = "Against the targets"
HEADLINE = "On sizes that nothing was tuned on"
MISSES = "Profiles of the misses"
FAILURES = "Failures"


def parser(description: str | None, *, sizes: bool = False) -> argparse.ArgumentParser:
    """Return a parser with the options that every benchmark takes."""
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    made.add_argument("--out", type=Path, default=Path("build/benchmarks"))
    made.add_argument("--small", action="store_true", help="a trial on tiny sizes")
    if sizes:
        both = ["tuned", "held-out"]
        made.add_argument("--sizes", nargs="+", choices=both, default=both)
    return made


def spread(timing: Timing, unit: float = 1e-6) -> dict[str, float]:
    return {name: seconds / unit for name, seconds in vars(timing).items()}


def shaders(profile: Mapping[str, float]) -> str:
    return ", ".join(f"`{key}` {cell(micros)}" for key, micros in profile.items())


def cell(value: Any) -> str:
    if isinstance(value, Mapping):
        low, high = cell(value["low"]), cell(value["high"])
        return f"{cell(value['median'])} ({low}\N{EN DASH}{high})"
    if isinstance(value, float):
        if abs(value) >= 99.95:
            return f"{value:,.0f}"
        return f"{value:.1e}" if 0 < abs(value) < 0.01 else f"{value:#.3g}"
    return "" if value is None else str(value).replace("|", "\\|")


def markdown(title: str, rows: Sequence[Row]) -> str:
    columns = list(dict.fromkeys(c for row in rows for c in row if c[0] != "_"))
    is_text = [any(isinstance(row.get(c), str) for row in rows) for c in columns]
    lines = [columns, *([cell(row.get(c)) for c in columns] for row in rows)]
    head, *body = (f"| {' | '.join(line)} |" for line in lines)
    rule = "".join("|---" if text else "|--:" for text in is_text) + "|"
    return "\n".join([f"### {title}", "", head, rule, *body, ""])


class Results:
    def __init__(self, path: Path, machine: Mapping[str, str]) -> None:
        self._path, self._machine = path, machine
        self.tables: dict[str, list[Row]] = {}
        print(machine, flush=True)

    def add(self, title: str, row: Row) -> None:
        """Add a row. A table whose title starts with "_" is kept in the JSON alone."""
        self.tables.setdefault(title, []).append(row)
        save(self._path, {"machine": self._machine, "tables": self.tables})

    def target(
        self,
        work: str,
        measured: float,
        target: float,
        *,
        at_most: bool = False,
        profile: Mapping[str, float] | None = None,
    ) -> None:
        """`profile` is GPU microseconds by shader key, which a miss is shown with."""
        met = measured <= target if at_most else measured >= target
        row = {
            "work": work,
            "target": f"at {'most' if at_most else 'least'} {target:g}",
            "measured": measured,
            "verdict": "met" if met else "**missed**",
        }
        self.add(TARGETS, row)
        if profile and not met:
            self.add(MISSES, {"work": work, "GPU µs": shaders(profile)})

    def headline(
        self, work: str, backend: str, peer: str, ratios: Sequence[float]
    ) -> None:
        """Sum up how many times faster than a peer we are, over some sizes."""
        row: Row = {"work": work, "backend": backend, "against": peer}
        row |= {"sizes": len(ratios), "mean ratio": geometric_mean(ratios)}
        self.add(HEADLINE, row | {"lowest": min(ratios), "highest": max(ratios)})

    @contextlib.contextmanager
    def case(self, label: str) -> Iterator[None]:
        """Record a failure and go on: the other cases' figures are still of use."""
        try:
            yield
        except Exception as error:
            why = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            row = {"case": label, "error": why, "_traceback": traceback.format_exc()}
            self.add(FAILURES, row)

    def finish(self) -> int:
        """Print the tables, and return the exit status."""
        for title, rows in self.tables.items():
            if title[0] != "_":
                print(markdown(title, rows), flush=True)
        return int(FAILURES in self.tables)
