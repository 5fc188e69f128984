"""Each mistake in a manifest, and the whole message that it gets."""

import pytest

from projects import SCALE

# What follows the five lines of projects.SCALE, and the error after "k.toml:".
MISTAKES = [
    ("let.u8 = 1", "6: let.u8: the name 'u8' is a type"),
    ("treads = 4", "6: treads: unknown key; did you mean 'threads'?"),
    ("doc = 3", "6: doc: must be a string, but is 3"),
    ('private = "yes"', "6: private: must be a boolean, but is 'yes'"),
    ("workgroups = 1", "6: workgroups: does not go with 'threads'; keep one"),
    (
        "workgroup_size = 0",
        "6: workgroup_size: must be an integer from 1 to 1024, but is 0",
    ),
    (
        'workgroup_size = "x.size"',
        "6: workgroup_size: may use only axes and constants, but uses x",
    ),
    (
        "workgroup_size = \"64 if T == 'f32' else 2048\"",
        "6: workgroup_size: must be an integer from 1 to 1024, but is 2048 (with "
        "T=f16)",
    ),
    ('needs = ["f16"]', "6: needs[0]: WebGPU spells it 'shader-f16'"),
    (
        'needs = ["Shader_F16"]',
        "6: needs[0]: 'Shader_F16' is not a feature's name; did you mean 'shader-f16'?",
    ),
    ('name = "a.b"', "6: name: may hold only ASCII letters, digits and underscores"),
    ("steps = []", "1: template: does not go with steps"),
    (
        'inputs.z = { typ = "f32" }',
        "6: inputs.z.typ: unknown key; did you mean 'type'?",
    ),
    ("inputs.z = {}", "6: inputs.z: the key 'type' is missing"),
    ('inputs.z = "f32"', "6: inputs.z: must be a table, but is 'f32'"),
    (
        'inputs.z = { type = "float32" }',
        "6: inputs.z.type: unknown type 'float32'; did you mean 'f32'?",
    ),
    (
        'inputs.z = { type = "struct" }',
        "6: inputs.z.type: unknown type 'struct'; expected one of f32, f16, i32, "
        "u32, u8, i8, u16, i16, c64, T",
    ),
    (
        'inputs.z = { type = "f32", access = "readwrite" }',
        "6: inputs.z.access: 'readwrite' is not an access; did you mean 'read_write'?",
    ),
    (
        'inputs.z = { type = "u32", atomic = true }',
        '6: inputs.z.atomic: atomics need access = "read_write"',
    ),
    (
        'inputs.z = { type = "f32", access = "read_write", atomic = true }',
        "6: inputs.z.atomic: only i32 and u32 can be atomic, and not f32",
    ),
    (
        'inputs.cos = { type = "f32" }',
        "6: inputs.cos: the name 'cos' is built into WGSL; rename it, or give it "
        "a wgsl_name for templates",
    ),
    (
        'inputs.z = { type = "f32", wgsl_name = "x" }',
        "6: inputs.z.wgsl_name: the name 'x' is already taken, at "
        "manifests/k.toml:4: inputs.x",
    ),
    (
        'inputs.lambda = { type = "f32" }',
        "6: inputs.lambda: the name 'lambda' is a reserved word in Python",
    ),
    (
        'inputs.wp_x = { type = "f32" }',
        "6: inputs.wp_x: the name 'wp_x' starts with wp_, which is kept for "
        "generated names",
    ),
    (
        'inputs."é" = { type = "f32" }',
        "6: inputs.é: the name 'é' must be ASCII letters, digits and underscores,"
        " starting with a letter",
    ),
    (
        "let.global_idx = 1",
        "6: let.global_idx: the name 'global_idx' is a name that every template "
        "is given",
    ),
    ("let.loop = 1", "6: let.loop: the name 'loop' is a reserved word in WGSL"),
    (
        'params.x = { type = "int" }',
        "6: params.x: the name 'x' is already taken, at manifests/k.toml:4: inputs.x",
    ),
    ('outputs.z = { type = "f32" }', "6: outputs.z: the key 'shape' is missing"),
    (
        'outputs.z = { type = "f32", shape = "z.shape" }',
        "6: outputs.z.shape: may use only the tensors above it, but uses z",
    ),
    (
        'outputs.z = { type = "f32", shape = 1, start = "zero" }',
        "6: outputs.z.start: 'zero' is not a start; did you mean 'zeroed'?",
    ),
    ("axes.V = []", "6: axes.V: needs at least one value"),
    ("axes.V = [1, true]", "6: axes.V[1]: true is listed twice"),
    (
        "axes.V = [1.5]",
        "6: axes.V[0]: must be an integer, a boolean or a string, but is 1.5",
    ),
    (
        'axes.V = ["a,b"]',
        "6: axes.V[0]: 'a,b' would be part of a shader key, so it may hold only "
        "ASCII letters, digits and _ . < > + -",
    ),
    (
        'axes.A = { values = [1], from = "B" }\naxes.B = [1]',
        "6: axes.A.from: may use only the axes above it, but uses B",
    ),
    (
        'axes.V = [1, 2]\noutputs.z = { type = "f32", shape = "(V,)" }',
        "7: outputs.z: uses the axis V, which the arguments do not settle: make "
        "it an input's type, or give it a 'from' that uses no free axis or output",
    ),
    (
        'axes.V = [1, 2]\ninputs.z = { type = "V" }',
        "7: inputs.z.type: the axis V has the value 1, which is not a type that "
        "fits here; expected one of f32, f16, i32, u32, u8, i8, u16, i16, c64, struct",
    ),
    (
        'exclude = ["True"]',
        "6: exclude[0]: k has no variants: 'from' and 'exclude' leave none",
    ),
    (
        'exclude = ["x.size > 1"]',
        "6: exclude[0]: may use only axes and constants, but uses x",
    ),
    (
        'exclude = ["T == f16"]',
        "6: exclude[0]: unknown name 'f16'; a type is a string, so write 'f16' in"
        " quotes",
    ),
    (
        'uniforms.a = { type = "u8" }',
        "6: uniforms.a.type: unknown type 'u8'; expected one of f32, f16, i32, u32, T",
    ),
    (
        'uniforms.a = { type = "vec3<f32>", length = 2 }',
        "6: uniforms.a.length: vec3<f32> already has a length",
    ),
    (
        'uniforms.a = { type = "u32", default = -1 }',
        "6: uniforms.a.default: must be an integer from 0 to 4294967295 (u32), "
        "but got -1",
    ),
    (
        'uniforms.a = { type = "vec3<f32>", default = [1, 2] }',
        "6: uniforms.a.default: must be 3 numbers, but is 2",
    ),
    (
        "uniforms.a = { value = 1, default = 2 }",
        "6: uniforms.a.default: does not go with value: this is not an argument",
    ),
    (
        'uniforms.a = { type = "u32", max = 4 }',
        "6: uniforms.a.max: goes only with gpu = true",
    ),
    (
        'uniforms.a = { type = "u32", gpu = true }',
        "6: uniforms.a: the key 'max' is missing",
    ),
    (
        'uniforms.a = { type = "f32", gpu = true, max = 4 }',
        "6: uniforms.a: a value that may be on the GPU must be a single u32",
    ),
    (
        'uniforms.a = { type = "u32", gpu = true, max = "y.size" }',
        "6: uniforms.a.max: is worked out before the output y exists, so it "
        "cannot use it",
    ),
    (
        'params.p = { type = "integer" }',
        "6: params.p.type: 'integer' is not a param's type; did you mean 'int'?",
    ),
    (
        'params.p = { type = "int", default = 1.5 }',
        "6: params.p.default: must be an integer, but is 1.5",
    ),
    (
        'params.p = { type = "ints", default = true }',
        "6: params.p.default: must be an integer, but is true",
    ),
    ('params.p = { type = "word" }', "6: params.p: the key 'values' is missing"),
    (
        'params.p = { type = "word", values = ["up", "up"] }',
        "6: params.p.values: must list distinct words of letters, digits, _ and -",
    ),
    (
        'params.p = { type = "word", values = ["edge"], default = "edges" }',
        "6: params.p.default: 'edges' is not one of its values; did you mean 'edge'?",
    ),
    (
        'params.p = { type = "int", values = [1] }',
        '6: params.p.values: is only for a param of the type "word"',
    ),
    ("structs.S = {}", "6: structs.S: needs at least one field"),
    (
        'structs.S.a = "mat2x2<u32>"',
        "6: structs.S.a: mat2x2<u32> is not a type that memory can hold",
    ),
    ('checks = [{ test = "True" }]', "6: checks[0]: the key 'message' is missing"),
    (
        'checks = [{ test = "True", message = "{x.shap}" }]',
        "6: checks[0].message: unknown attribute 'shap'; did you mean 'shape'?",
    ),
    (
        'checks = [{ test = "True", message = "a { b" }]',
        "6: checks[0].message: unmatched '{'; write it twice for a brace",
    ),
    (
        'checks = [{ test = "y.size", message = "" }]',
        "6: checks[0]: is worked out before the output y exists, so it cannot use it",
    ),
    (
        'let.a = "b"\nlet.b = "c + 1"\nlet.c = "a"',
        "6: let.a: is defined by itself: a -> b -> c -> a",
    ),
    (
        "constants.C = 1979-05-27",
        "6: constants.C: must be a boolean, an integer, a float, a string, a list"
        " or a table, but is a date or time",
    ),
    ("constants.C = 99999999999999999999", "6: constants.C: does not fit in 64 bits"),
    (
        'views.x = "x.shape"',
        "6: views.x: needs a 'rank', since its shape is not a plain tuple",
    ),
    ("views.x = { rank = 2 }", "6: views.x.rank: goes only with a shape"),
    (
        'views.x = { shape = "x.shape", rank = 9 }',
        "6: views.x.rank: must be an integer from 1 to 8, but is 9",
    ),
    ("views.x = { vector = 3 }", "6: views.x.vector: must be 1, 2 or 4, but is 3"),
    (
        "views.x = { as = \"'bool'\" }",
        "6: views.x.as: 'bool' is not a scalar type; expected one of f32, f16, "
        "i32, u32, u8, i8, u16, i16, c64 (with T=f32)",
    ),
    (
        "views.xx = { vector = 4 }",
        "6: views.xx: xx is not a tensor, so its view needs a shape, and takes no"
        " 'vector' or 'as'; did you mean 'x'?",
    ),
    (
        'scratch.s = { type = "f32", shape = 1 }\nwhen = "s.size > 0"',
        "7: when: is worked out before the scratch s exists, so it cannot use it",
    ),
    *(
        (
            f"[{table}]\n{key} = {value}",
            f"7: {table}.{key}: TOML puts this key in the table {table}; move it above "
            "the [headers]",
        )
        for table, key, value in [
            ("uniforms", "when", "'x.size > 3'"),
            ("let", "exclude", "['True']"),
            ("constants", "private", "true"),
            ("params", "checks", "[]"),
        ]
    ),
    (
        "exclude = [\"T == 'float16'\"]",
        "6: exclude[0]: unknown type 'float16'; did you mean 'f16'?",
    ),
    (
        "when = \"x.type != 'float32'\"",
        "6: when: unknown type 'float32'; did you mean 'f32'?",
    ),
    ('uniforms.a = "f32"', '6: uniforms.a: an argument is written { type = "f32" }'),
    *(
        (
            f"uniforms.a = {value}",
            f"6: uniforms.a: must be an integer, but is {what}; write a table with a "
            "type or length, and a value or default",
        )
        for value, what in [
            ("0.5", "a float"),
            ("'1 / x.size'", "a float"),
            ("'x.shape'", "a tuple"),
            ("'T'", "a type"),
        ]
    ),
    (
        'outputs.z = { type = "f32", shape = "x" }',
        "6: outputs.z.shape: is a tensor; did you mean x.shape?",
    ),
    ("programs = []", "1: template: belongs inside one of the [[programs]]"),
    ('extends = "k.toml"', "6: extends: manifests extend each other: k.toml -> k.toml"),
    ("threads = 1", "6: is not valid TOML: Cannot overwrite a value\n    threads = 1"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[t for t, _ in MISTAKES])
def test_mistake(project, text, message):
    project.more(text)
    assert project.error() == f"manifests/k.toml:{message}"


@pytest.mark.parametrize(
    ("work", "message"),
    [
        ("y", "a tensor; did you mean y.size?"),
        ("y.shape", "a tuple; list a grid's sides, or use prod(...)"),
        ("y.size / 4", "a float; divide with // or ceil_div"),
    ],
)
def test_work_that_is_no_integer(project, work, message):
    project.manifest(SCALE.replace("y.size", work))
    assert project.error() == (
        f"manifests/k.toml:2: threads: must be an integer, but is {message}"
    )


def test_threads_below_a_header_is_a_name_unless_the_launch_lacks_it(project):
    project.more("[let]\nthreads = 64")
    project.build()
    project.manifest(SCALE.replace('threads = "y.size"', "") + "[let]\nthreads = 64")
    assert project.error().startswith("manifests/k.toml:7: let.threads: TOML puts")
