"""Random structs, read back through a shader, so that the compiler is the reference.

Each number in a struct is given a value of its own on the host. A shader names each of
them in turn and copies it to a flat list. `--backend dawn` has Tint lay them out.
"""

import itertools
import random

import numpy as np
import pytest

from wgpack.testing import check_kernel

SUFFIXES = {"f32": "f", "f16": "h", "i32": "i", "u32": "u"}


class Maker:
    """Makes types. Each is its WGSL, and the path to each number in it."""

    def __init__(self, seed, scalars, uniform):
        self.rng, self.scalars, self.uniform = random.Random(seed), scalars, uniform
        # Half of the uniforms keep to WGSL's stricter rules for them.
        self.strict, self.structs = uniform and seed % 2, {}

    def struct(self, depth):
        members, paths = {}, []
        for i in range(self.rng.randint(2, 4) if depth < 2 else 8):
            type, inner = self.member(depth)
            attribute = self.rng.choice(["", "", "", "@align(32) "])
            if not inner[0] and self.rng.random() < 0.4:
                attribute = f"@size({self.rng.choice([4, 12, 20])}) "
            if self.strict and type.startswith(("S", "array")):
                attribute = "@align(32) "
            members[f"m{i}"] = attribute, type
            paths += [(f"m{i}", *path) for path in inner]
        if self.strict:  # Then any member may follow it, and arrays of it are allowed.
            members["last"] = "@align(16) ", "u32"
            paths.append(("last",))
        self.structs[name := f"S{len(self.structs)}"] = members
        return name, paths

    def member(self, depth, in_array=False):
        rng, scalar = self.rng, self.rng.choice(self.scalars)
        kinds = ["scalar", "vector", "matrix", *["array", "struct"] * bool(depth)]
        kind, rows = rng.choice(kinds), rng.randint(2, 4)
        if self.strict and (in_array or kind == "matrix"):
            scalar, rows = "f32", max(rows, 3)
            kind = "vector" if kind == "scalar" else kind
        if kind == "struct":
            return self.struct(depth - 1)
        if kind == "array":
            (type, paths), n = self.member(depth - 1, True), rng.randint(2, 3)
            return f"array<{type}, {n}>", [(i, *p) for i in range(n) for p in paths]
        if kind == "scalar":
            return scalar, [()]
        shape, name = [rows], f"vec{rows}"
        if kind == "matrix":
            shape = [rng.randint(2, 4), rows]
            name = f"mat{shape[0]}x{rows}"
            scalar = "f16" if scalar == "f16" else "f32"
        type = rng.choice([f"{name}<{scalar}>", name + SUFFIXES[scalar]])
        return type, list(itertools.product(*map(range, shape)))


def spelled(path):
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path)


def project(maker, top, paths, source):
    """Return a kernel that copies the numbers of a uniform, or of a second element."""
    owner = {"manifest": "uniforms.value", "shader": "block.value"}[source]
    owner = owner if maker.uniform else "value[1]"
    body = "\n".join(f"y[{i}] = f32({owner}{spelled(p)});" for i, p in enumerate(paths))
    manifest = f"workgroups = 1\noutputs.y = {{ type = 'f32', shape = {len(paths)} }}\n"
    if source == "manifest":
        manifest += (
            f"{'uniforms' if maker.uniform else 'inputs'}.value.type = '{top}'\n"
        )
        manifest += "template = 'k'\nworkgroup_size = 1\n"
        for name, members in maker.structs.items():
            for member, (attribute, type) in members.items():
                manifest += f"structs.{name}.{member} = '{attribute}{type}'\n"
        text = f"{{% call main() %}}\n{body}\n{{% endcall %}}"
    else:
        manifest += "wgsl = 'k'\n"
        text = "enable f16;\n" * ("f16" in maker.scalars)
        for name, members in maker.structs.items():
            fields = ", ".join(
                f"{a}{member}: {t}" for member, (a, t) in members.items()
            )
            text += f"struct {name} {{ {fields} }}\n"
        text += f"struct Block {{ value: {top} }}\n@group(2) @binding(3) "
        text += (
            "var<uniform> block: Block;"
            if maker.uniform
            else f"var<storage> value: array<{top}>;"
        )
        text += "@group(1) @binding(0) var<storage, read_write> y: array<f32>;\n"
        text += f"@compute @workgroup_size(1) fn main() {{\n{body}\n}}"
    return manifest, text


CASES = list(itertools.product(["manifest", "shader"], [False, True], range(4)))


@pytest.fixture(scope="module")
def made(gpu, bake):
    scalars = [s for s in SUFFIXES if s != "f16" or "shader-f16" in gpu.device.features]
    files, cases = {}, []
    for seed, (source, uniform, _) in enumerate(CASES):
        maker = Maker(seed, scalars, uniform)
        top, paths = maker.struct(2)
        manifest, text = project(maker, top, paths, source)
        files[f"manifests/k{seed}.toml"] = manifest.replace("'k'", f"'k{seed}'")
        files[f"templates/k{seed}"] = text
        cases.append((top, paths))
    return gpu.load(bake(files)), cases


@pytest.mark.parametrize("seed", range(len(CASES)))
def test_random_structs(gpu, made, seed):
    kernel, (top, paths) = made[0][f"k{seed}"], made[1][seed]
    value = np.zeros(2, kernel.structs[top])
    for number, (*path, last) in enumerate(paths, 1):
        place = value[1]
        for step in path:
            place = place[step]
        place[last] = number
    got = kernel(value=value[1] if CASES[seed][1] else gpu.tensor(value)).numpy()
    assert got.tolist() == list(range(1, len(paths) + 1))


def test_a_template_with_matrices_atomics_and_builtin_names(gpu, bake):
    manifest = """
        template = "k"
        threads = "cells.size"
        structs.Pose = { turn = "mat2x2f", at = "vec2f" }
        structs.Cell = { visits = "atomic<u32>", pose = "Pose" }
        inputs.cells = { type = "Cell", access = "read_write" }
        uniforms.step = { type = "vec2f" }
        uniforms.distance = { type = "f32", default = 2 }
        uniforms.skew = { type = "mat2x2f", default = [[1, 0], [1, 1]] }
        uniforms.sizes = { type = "array<vec4u, 1>", value = [["cells.size", 0, 0, 0]] }
    """
    template = """
        {% call main() %}
          let pose = &cells[global_idx].pose;
          let along = {{ skew }} * (*pose).turn * uniforms.step;
          (*pose).at += along * uniforms.distance * step(0.0, distance(0.0, 1.0));
          atomicAdd(&cells[0].visits, uniforms.sizes[0].x);
        {% endcall %}
    """
    bundle = bake({"manifests/k.toml": manifest, "templates/k": template})
    cell = gpu.load(bundle).k.structs["Cell"]
    cells = gpu.tensor([(0, ([[0, 1], [-1, 0]], (5, 5)))] * 3, cell).numpy()

    def reference(cells, step):
        cells["visits"][0], cells["pose"]["at"] = 9, (11, 11)
        return {"cells": cells}

    case = {"cells": cells, "step": (3, 0)}
    check_kernel("k", reference, case, bundle=bundle, devices="normal")
