"""How builds and bundles scale, on synthetic projects of 1,000 and 10,000 variants.

    python -m benchmarks.build_scale [--json FILE]

Every build is a whole `wgpack build` command with whatever compilers are installed.
CPU time includes its children, and memory is the peak of its largest process. No two
variants have the same source. Exits with 1 if a target is missed. POSIX only.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

PER_KERNEL = 100
REPEATS = 5
MANIFEST = """
doc = "A tiled product with an epilogue."
template = "NAME.wgsl.j2"
workgroups = "ceil_div(rows, TILE) * cols // V"
workgroup_size = 64
checks = [{ test = "a.rank == 2", message = "a must be a matrix, not {a.shape}" }]

[axes]
T = ["f32", "f16"]
V = [4, 1]
TILE = [1, 2, 3, 4, 6]
EPILOGUE = { values = [0, 1, 2, 3, 4], from = "epilogue" }

[inputs]
a = { type = "T" }
b = { type = "T" }

[outputs]
out = { type = "T", shape = "(rows, cols)" }

[params]
epilogue = { type = "int", default = 0 }

[uniforms]
alpha = { type = "f32", default = 1.0 }
rows = "a.shape[0]"
depth = "a.shape[1]"
cols = "b.shape[1]"

[views]
a = "(rows, depth)"
b = { shape = "(depth, cols)", vector = "V" }
out = { shape = "(rows, cols)", vector = "V" }
"""
MACROS = """
{% macro total(type) %}
var<workgroup> partial: array<{{ type }}, {{ workgroup_size }}>;
fn total(value: {{ type }}, lane: u32) -> {{ type }} {
  partial[lane] = value;
  for (var half = {{ workgroup_size // 2 }}u; half > 0u; half /= 2u) {
    workgroupBarrier();
    if lane < half { partial[lane] += partial[lane + half]; }
  }
  return workgroupUniformLoad(&partial[0]);
}
{% endmacro %}
"""
TEMPLATE = """
{% import "macros.j2" as macros %}
{% set wide = vec("f32", V) %}
{{ macros.total(wide) }}
{% call main() %}
  let col = workgroup_idx % {{ out.dim(1) }};
  let row = workgroup_idx / {{ out.dim(1) }} * {{ TILE }}u;
  {% for i in range(TILE) %}
  var sum{{ i }} = {{ wide }}(SEED);
  {% endfor %}
  for (var k = local_idx; k < uniforms.depth; k += {{ workgroup_size }}u) {
    let weight = {{ wide }}(b[k * {{ b.stride(0) }} + col]);
    {% for i in range(TILE) %}
    sum{{ i }} += f32(a[(row + {{ i }}u) * {{ a.stride(0) }} + k]) * weight;
    {% endfor %}
  }
  {% for i in range(TILE) %}
  let all{{ i }} = total(sum{{ i }}, local_idx) * uniforms.alpha;
  if local_idx == 0u && row + {{ i }}u < uniforms.rows {
    let value = {{ ["", "abs", "tanh", "exp", "saturate"][EPILOGUE] }}(all{{ i }});
    out[(row + {{ i }}u) * {{ out.stride(0) }} + col] = {{ out.element }}(value);
  }
  {% endfor %}
{% endcall %}
"""
TIMER = """
import sys, time
{setup}
wall, cpu = time.perf_counter(), time.thread_time()
{timed}
print(time.perf_counter() - wall, time.thread_time() - cpu)
"""


@dataclass
class Cost:
    wall: float
    cpu: float
    megabytes: float = 0.0
    summary: str = ""

    def number(self, pattern: str) -> int:
        found = re.search(pattern.replace("N", r"([\d,]+)", 1), self.summary)
        assert found, self.summary
        return int(found[1].replace(",", ""))


def write_project(root: Path, variants: int) -> None:
    for folder in ("manifests", "templates"):
        (root / folder).mkdir(parents=True)
    (root / "templates" / "macros.j2").write_text(MACROS)
    for i in range(variants // PER_KERNEL):
        manifest = MANIFEST.replace("NAME", f"k{i}")
        (root / "manifests" / f"k{i}.toml").write_text(manifest)
        template = TEMPLATE.replace("SEED", f"{i}.5e-9")
        (root / "templates" / f"k{i}.wgsl.j2").write_text(template)


def build(root: Path, name: str = "out", *options: str) -> Cost:
    output = str(root / f"{name}.wgpack")
    command = [sys.executable, "-m", "wgpack_aot", "build", str(root), "-o", output]
    start = time.perf_counter()
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE) as process:
        assert process.stdout
        summary = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"the build of {root} failed")
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return Cost(wall, cpu, usage.ru_maxrss / unit, summary)


def median(costs: list[Cost]) -> Cost:
    wall, cpu = (statistics.median(vars(c)[k] for c in costs) for k in ("wall", "cpu"))
    return Cost(wall, cpu, costs[0].megabytes, costs[0].summary)


def time_fresh(setup: str, timed: str) -> Cost:
    """Time statements in new interpreters."""
    command = [sys.executable, "-c", TIMER.format(setup=setup, timed=timed)]
    runs = (subprocess.check_output(command).split() for _ in range(REPEATS))
    return median([Cost(float(wall), float(cpu)) for wall, cpu in runs])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args = parser.parse_args()
    costs: dict[str, Cost] = {}
    targets: list[tuple[str, float, float]] = []

    def record(name: str, cost: Cost) -> Cost:
        memory = f"{cost.megabytes:6.0f} MB" if cost.megabytes else ""
        print(f"{name:28}{cost.wall:9.3f} s{cost.cpu:9.3f} s CPU{memory}", flush=True)
        costs[name] = cost
        return cost

    def compare(name: str, a: Cost, b: Cost, most: float) -> None:
        targets.append((f"{name}, wall", a.wall / b.wall, most))
        targets.append((f"{name}, CPU", a.cpu / b.cpu, most))

    with tempfile.TemporaryDirectory() as folder:
        for size in (1_000, 10_000):
            root = Path(folder, str(size))
            write_project(root, size)
            cold = record(f"{size:,}: cold", build(root))
            assert cold.number("N rendered") == size
            again = median([build(root) for _ in range(REPEATS)])
            compare(f"{size:,}: no change / cold", again, cold, 0.1)
            record(f"{size:,}: no change", again)

            template = root / "templates" / "k3.wgsl.j2"
            template.write_text(template.read_text().replace("3.5e-9", "-0.25"))
            edited = record(f"{size:,}: one template", build(root))
            fresh = record(f"{size:,}: no cache", build(root, "fresh", "--no-cache"))
            bundle = root / "out.wgpack"
            differ = bundle.read_bytes() != (root / "fresh.wgpack").read_bytes()
            packed = fresh.number("N bytes") / fresh.number("N of WGSL")
            targets += [
                (f"{size:,}: variants redone", edited.number("N rendered"), PER_KERNEL),
                (f"{size:,}: differs from a cold build", differ, 0),
                (f"{size:,}: bundle / text", packed, 0.1),
            ]
        key = "k57[EPILOGUE=2,T=f16,TILE=4,V=4]"
        fetch = f"wgpack.Bundle.open({str(bundle)!r}).source({key!r})"
        opening = record("open and fetch", time_fresh("import wgpack", fetch))
    imports = record("import wgpu, numpy", time_fresh("", "import wgpu, numpy"))
    small, large = costs["1,000: cold"], costs["10,000: cold"]
    compare("10,000 / 1,000", large, small, 12)
    targets.append(("10,000 / 1,000, memory", large.megabytes / small.megabytes, 12))
    compare("open and fetch / imports", opening, imports, 0.1)

    print(f"\n{large.summary}")
    for name, value, most in targets:
        print(f"{name:36}{value:9.3g}  at most {most:<4}{' MISSED' * (value > most)}")
    if args.json:
        figures = {
            "costs": {k: asdict(c) for k, c in costs.items()},
            "targets": targets,
        }
        args.json.write_text(json.dumps(figures, indent=2))
    return int(any(value > most for _, value, most in targets))


if __name__ == "__main__":
    sys.exit(main())
