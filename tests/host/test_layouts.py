"""Layouts, against the numbers in the WGSL specification's "Memory Layout".

The types are those of its tables and examples: https://www.w3.org/TR/WGSL/#memory-layouts
"""

import numpy as np
import pytest

from wgpack._api.dtypes import struct_dtype
from wgpack_aot._wgsl.buffers import storage_of
from wgpack_aot._wgsl.reflect import Shader

# Each type's alignment and size.
TABLE = {
    **dict.fromkeys(["i32", "u32", "f32", "atomic<u32>", "atomic<i32>"], (4, 4)),
    **{"f16": (2, 2), "vec2h": (4, 4), "vec3h": (8, 6), "vec4h": (8, 8)},
    **{f"vec2{suffix}": (8, 8) for suffix in "iuf"},
    **{f"vec3{suffix}": (16, 12) for suffix in "iuf"},
    **{f"vec4{suffix}": (16, 16) for suffix in "iuf"},
    **{"mat2x2f": (8, 16), "mat3x2f": (8, 24), "mat4x2f": (8, 32)},
    **{"mat2x3f": (16, 32), "mat3x3f": (16, 48), "mat4x3f": (16, 64)},
    **{"mat2x4f": (16, 32), "mat3x4f": (16, 48), "mat4x4f": (16, 64)},
    **{"mat2x2h": (4, 8), "mat3x2h": (4, 12), "mat4x2h": (4, 16)},
    **{"mat2x3h": (8, 16), "mat3x3h": (8, 24), "mat4x3h": (8, 32)},
    **{"mat2x4h": (8, 16), "mat3x4h": (8, 24), "mat4x4h": (8, 32)},
    **{"array<f32, 8>": (4, 32), "array<vec3<f32>, 8>": (16, 128)},
}
INNER = {"u": "f32", "v": "f32", "w": "vec2<f32>", "x": "f32"}
OUTER = {"a": "vec2<f32>", "b": "vec3<f32>", "c": "f32", "d": "f32", "e": "A"}
OUTER |= {"f": "vec3<f32>", "g": "array<A, 3>", "h": "i32"}
# The structs, and each one's size and offsets.
EXAMPLES = {
    "implicit": (
        {"A": INNER, "B": OUTER},
        {"A": (24, [0, 4, 8, 16]), "B": (160, [0, 16, 28, 32, 40, 64, 80, 152])},
    ),
    "explicit": (
        {"A": INNER | {"x": "@size(16) f32"}, "B": OUTER | {"e": "@align(16) A"}},
        {"A": (32, [0, 4, 8, 16]), "B": (208, [0, 16, 28, 32, 48, 80, 96, 192])},
    ),
    "offset too small for a uniform": (
        {"A": {"x": "f32"}, "B": {"a": "A", "b": "f32"}},
        {"B": (8, [0, 4])},
    ),
    "offset for a uniform": (
        {"A": {"x": "f32"}, "B": {"a": "A", "b": "@align(16) f32"}},
        {"B": (32, [0, 16])},
    ),
    "stride too small for a uniform": ({"B": {"a": "array<f32,8>"}}, {"B": (32, [0])}),
    "stride for a uniform": (
        {"A": {"elem": "@size(16) f32"}, "B": {"a": "array<A,8>"}},
        {"A": (16, [0]), "B": (128, [0])},
    ),
}


def dtypes(project, structs, source):
    """Declare structs in a manifest or a shader, and return their NumPy dtypes."""
    if source == "manifest":
        lines = (
            f'structs.{s}.{n} = "{t}"' for s in structs for n, t in structs[s].items()
        )
        project.more("\n".join(lines))
    else:
        lines = []
        for i, (name, members) in enumerate(structs.items()):
            lines.append(f"struct {name} {{")
            for member, type in members.items():
                attribute, _, type = type.rpartition(") ")
                lines.append(f"{attribute}{')' * bool(attribute)} {member}: {type},")
            lines.append(f"}} @group(0) @binding({i}) var<storage> v{i}: {name};")
        uses = " ".join(f"_ = &v{i};" for i in range(len(structs)))
        lines.append(f"@compute @workgroup_size(1) fn main() {{ {uses} }}")
        project.template("\n".join(lines), "k.wgsl")
        project.manifest('wgsl = "k.wgsl"\nworkgroups = 1')
    layouts = project.bundle()._kernel("k")["structs"]
    return {name: struct_dtype(layout) for name, layout in layouts.items()}


def offsets(dtype):
    return [dtype.fields[name][1] for name in dtype.names]


@pytest.mark.parametrize("source", ["manifest", "shader"])
def test_alignments_and_sizes(project, source):
    # After two bytes, a member lies at its alignment.
    structs = {f"S{i}": {"a": "f16", "b": type} for i, type in enumerate(TABLE)}
    found = dtypes(project, structs, source)
    assert {
        type: (offsets(found[name])[1], found[name]["b"].itemsize)
        for name, type in zip(structs, TABLE, strict=True)
    } == TABLE


@pytest.mark.parametrize("source", ["manifest", "shader"])
@pytest.mark.parametrize("example", EXAMPLES)
def test_examples(project, source, example):
    structs, wanted = EXAMPLES[example]
    found = dtypes(project, structs, source)
    assert {n: (found[n].itemsize, offsets(found[n])) for n in wanted} == wanted


@pytest.mark.parametrize(("type", "stride"), [("f32", 4), ("vec3<f32>", 16)])
def test_runtime_sized_arrays(type, stride):
    shader = Shader(f"@group(0) @binding(0) var<storage> v: array<{type}>;")
    assert storage_of(shader, shader.module.names["v"]).stride == stride


def test_shapes_in_numpy(project):
    members = {"m": "mat2x3f", "v": "array<vec2u, 5>", "n": "atomic<i32>"}
    structs = {"A": members, "B": {"all": "array<array<A, 3>, 1>", "one": "A"}}
    a, b = dtypes(project, structs, "manifest").values()
    assert [a[name] for name in a.names] == [
        np.dtype(("f4", (2, 4))),
        np.dtype(("u4", (5, 2))),
        np.dtype("i4"),
    ]
    assert [b["all"], b["one"]] == [np.dtype((a, (1, 3))), a]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (
            'structs.S.a = "Cel"\nstructs.Cell.a = "f32"',
            "structs.S.a: Cel is not a type that memory can hold; did you mean 'Cell'?",
        ),
        ('structs.S.a = "array<f32>"', "structs.S.a: this array needs a length"),
        ('structs.S.a = "array<S, 2>"', "structs.S: S contains itself"),
        ('structs.S.a = "f32, u32"', "structs.S.a: expected ':', but found ','"),
        ('structs.S.a = "atomic<f32>"', "structs.S.a: only i32 and u32 can be atomic"),
        (
            'structs.S.a = "@align(12) f32"',
            "structs.S.a: the alignment of a must be a power of 2",
        ),
        (
            'structs.S.a = "@size(8) vec3f"',
            "structs.S.a: the size of a must be 12 or more, but is 8",
        ),
        (
            'structs.S.a = "f32; }"',
            "structs.S.a: 'f32; }' is not a field's type: write one as WGSL does, "
            "perhaps after @align(N) and @size(N)",
        ),
        (
            'uniforms.u.type = "atomic<u32>"',
            "uniforms.u.type: a uniform cannot hold an atomic",
        ),
        (
            'uniforms.u = { type = "mat2x2f", default = [1, 2] }',
            "uniforms.u.default: must be 2 x 2 numbers, but got 2",
        ),
    ],
)
def test_mistakes(project, more, message):
    project.more(more)
    assert project.error() == f"manifests/k.toml:6: {message}"


def test_a_type_that_doubles_is_refused_quickly(project):
    lines = [f'structs.S{i + 1} = {{ a = "S{i}", b = "S{i}" }}' for i in range(28)]
    project.more("\n".join(['structs.S0.a = "f32"', *lines]))
    assert "inside a type may have 4096 fields in all" in project.error()
