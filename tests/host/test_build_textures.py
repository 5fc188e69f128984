"""What the builder makes of textures and samplers, and what it refuses."""

import pytest

import wgpack
from wgpack_aot import BuildError

HEAD = 'template = "t.wgsl.j2"\nthreads = 1\n'
OUT = 'outputs.y = {{ texture = "{}", shape = "(1, 1, 4)"{} }}\n'
IN = 'inputs.x = {{ texture = "{}"{} }}\n'
X, Y = IN.format("rgba8unorm", ""), OUT.format("rgba8unorm", "")


def project(manifest, body="", **others):
    files = {f"manifests/{name}.toml": text for name, text in others.items()}
    template = f"{{% call main() %}}{body}{{% endcall %}}"
    return files | {
        "manifests/k.toml": HEAD + manifest,
        "templates/t.wgsl.j2": template,
    }


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (OUT.format("rgba8unorm-srgb", ""), r"k.toml:3: outputs.y.texture: no device"),
        (IN.format("rg32float", ', access = "read_write"'), "no device can bind as"),
        (OUT.format("rgba8norm", ""), "unknown format 'rgba8norm'.*rgba8unorm"),
        (OUT.format("f32", ""), "a storage texture needs a format"),
        (IN.format("F", "") + 'axes.F = ["f16"]', "'f16', which is not a format"),
        (IN.format("f32", ', type = "f32"'), r"inputs.x.type: unknown key"),
        (IN.format("f32", ", optional = true"), r"inputs.x.optional: unknown key"),
        (IN.format("f32", ', dimension = "1d"'), "'1d' is not a dimension"),
        (IN.format("f32", ', access = "write"'), "not this texture's access"),
        (X + 'views.x = "(1, 2)"', "a texture has no view"),
        (X + Y + 'in_place.y = "x"', "cannot be written in place"),
        ('samplers.s.filter = "cubic"', "'cubic' is not a filter"),
        ('samplers.s.address = ["repeat"]', "is one mode, or one for each"),
        ('samplers.s = {}\nlet.n = "s"', "the sampler s has no value"),
        (X + "samplers.x = {}", "the name 'x' is already taken"),
    ],
)
def test_a_wrong_declaration_is_refused(bake, manifest, message):
    with pytest.raises(BuildError, match=message):
        bake(project(manifest))


@pytest.mark.parametrize(
    ("declared", "given", "message"),
    [
        ('{ type = "u8" }', "x", "k takes x as a 2d texture, but x is a tensor"),
        ('{ texture = "f32", dimension = "3d" }', "x", "but x is a 3d texture"),
        ('{ texture = "u32" }', "x", "k takes x as rgba8unorm, but x is u32"),
        ('{ texture = "f32" }', "reshape(x, (1, 1, 4))", "it has one shape"),
    ],
)
def test_a_step_must_pass_what_is_taken(bake, declared, given, message):
    step = f'{{ call = "k", args = {{ x = "{given}" }} }}'
    with pytest.raises(BuildError, match=message):
        bake(project(X, outer=f"inputs.x = {declared}\nsteps = [{step}]"))


@pytest.mark.parametrize(
    ("use", "features"),
    [
        ("textureLoad(x, vec2(0), 0)", []),
        ("textureSampleLevel(x, pick, vec2(0.0), 0)", []),
        ("textureGather(0, x, blend, vec2(0.0))", ["float32-filterable"]),
    ],
)
def test_only_a_texture_that_is_filtered_needs_the_feature(bake, use, features):
    manifest = IN.format("r32float", "") + Y + 'inputs.z.texture = "rgba8unorm"\n'
    manifest += 'samplers = { pick = {}, blend = { filter = "linear" } }'
    other = "textureSampleLevel(z, blend, vec2(0.0), 0)"
    body = f"textureStore(y, vec2(0), {use} + {other});"
    variant = wgpack.Bundle.open(bake(project(manifest, body)))._variant("k[]")
    assert variant["features"] == features


def test_the_new_words_are_still_free_as_names(bake):
    manifest = """
        axes.r32float = ["f32"]
        inputs.texture = { type = "r32float" }
        outputs.samplers = { type = "r32float", shape = "1" }
    """
    bundle = bake(project(manifest, "samplers[0] = texture[0];"))
    assert wgpack.Bundle.open(bundle).keys() == ["k[r32float=f32]"]
