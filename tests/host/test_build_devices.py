"""Usage files and device profiles."""

import itertools
import json

import msgpack
import pytest

from planning import selector_for
from projects import SCALE
from wgpack import MissingVariantError
from wgpack._spec.expressions import Operand
from wgpack._spec.limits import BASELINE_LIMITS, DeviceFacts

INTERFACE = SCALE.split("\n", 2)[2]


def program(name, *lines):
    return "\n".join([f'[[programs]]\nname = "{name}"', *lines, ""])


def shader(name, *lines):
    return program(name, 'template = "k.j2"\nthreads = "x.size"', *lines)


def calls(name, callee, *lines):
    step = f'steps = [{{ call = "{callee}", args = {{ x = "x", y = "y" }} }}]'
    return program(name, step, *lines)


FAST = shader("fast", 'needs = ["subgroups"]')
VECTORS = 'axes.V = [4, 1]\nviews.x.vector = "V"'
LIMIT = "limits.max_compute_invocations_per_workgroup"
# Each list of programs, the key in use, and the rest of what must be kept.
FALLBACKS = {
    "portable": ([shader("a"), shader("b")], "k.a[T=f32]", []),
    "feature": (
        [
            shader("first", "when = 'x.size > 99'"),
            FAST,
            shader("slow", VECTORS),
            shader("z"),
        ],
        "k.fast[T=f32]",
        ["k.slow[T=f32,V=4]", "k.slow[T=f32,V=1]"],
    ),
    "f16 has none": ([shader("a", VECTORS)], "k.a[T=f16,V=4]", []),
    "tile": (
        [shader("a", 'axes.W = [1024, 512, 256, 64]\nworkgroup_size = "W"')],
        "k.a[T=f32,W=1024]",
        ["k.a[T=f32,W=512]", "k.a[T=f32,W=256]"],
    ),
    "limits in when": (
        [
            shader("small", f"when = '{LIMIT} < 512'"),
            shader("big", f"when = '{LIMIT} >= 512'"),
        ],
        "k.big[T=f32]",
        ["k.small[T=f32]"],
    ),
    "to steps": ([FAST, calls("slow", "plain")], "k.fast[T=f32]", ["plain[T=f32]"]),
    "from steps": (
        [calls("fast", "picky"), shader("slow")],
        "picky.fast[T=f32]",
        ["k.slow[T=f32]"],
    ),
}


def write_kernels(project, programs):
    project.manifest(INTERFACE + "".join(programs))
    project.manifest(SCALE + "private = true", "plain")
    project.manifest(INTERFACE + "private = true\n" + FAST, "picky")


def chosen(bundle, type, size, features, threads):
    names = ("max-compute-invocations-per-workgroup", "max-compute-workgroup-size-x")
    device = DeviceFacts(
        frozenset(features), BASELINE_LIMITS | dict.fromkeys(names, threads)
    )
    x = Operand(0, type, int(type[1:]) // 8, (size,))
    try:
        ops = selector_for(bundle, device).plan("k", {"x": x}).plan.ops
        return [op.key for op in ops]
    except MissingVariantError:
        return None


@pytest.mark.parametrize("case", FALLBACKS)
def test_keeping_a_key_keeps_what_lesser_devices_take(project, case):
    programs, key, fallbacks = FALLBACKS[case]
    write_kernels(project, programs)
    whole = project.bundle()
    pruned = project.bundle(keep_usage=project.write("usage.txt", key))
    assert sorted(pruned.keys()) == sorted([key, *fallbacks])

    # The runtime's own selection must not notice the difference.
    type = "f16" if "f16" in key else "f32"
    assert chosen(whole, type, 8, ["shader-f16", "subgroups"], 1024) == [key]
    sets = ([], ["shader-f16"], ["subgroups"], ["shader-f16", "subgroups"])
    for device in itertools.product(sets, (256, 512, 1024)):
        assert chosen(pruned, type, 8, *device) == chosen(whole, type, 8, *device)


def test_a_call_outside_the_usage_is_told_the_key_that_it_would_have_used(project):
    write_kernels(project, [FAST, shader("slow")])
    pruned = project.bundle(keep_usage=project.write("usage.txt", "k.fast[T=f32]"))
    x = Operand(0, "f16", 2, (8,))
    device = DeviceFacts(frozenset(["shader-f16", "subgroups"]), BASELINE_LIMITS)
    with pytest.raises(MissingVariantError) as caught:
        selector_for(pruned, device).plan("k", {"x": x})
    assert str(caught.value).endswith(
        "To bake it, add k.fast[T=f16] to the usage file and rebuild."
    )


def test_a_kept_program_keeps_its_planner(project):
    for name in "jk":
        project.manifest(
            SCALE + 'uniforms.n = { type = "u32", gpu = true, max = 9 }', name
        )
    usage = project.write(
        "usage.txt", b"\xef\xbb\xbf# seen\r\n\r\n k[T=f16] # twice\r\n"
    )
    report = project.build(keep_usage=[usage, usage])
    assert report.notes[-1] == "usage: kept 2 of 6 variants for 1 key"
    assert project.bundle(keep_usage=usage).keys() == ["k[T=f16]", "k@plan[]"]


@pytest.mark.parametrize("option", ["require_usage", "keep_usage"])
def test_a_key_in_use_that_is_not_baked(project, option):
    usage = project.write("usage.txt", "k[T=f16]\nk[T=i32]\n")
    assert project.error(**{option: usage}) == (
        "the build lacks 1 key in use:\n"
        "  usage.txt:2: k[T=i32]; the nearest is k[T=f32]"
    )


def test_requiring_keys_drops_none(project):
    assert project.build(require_usage=project.write("u", "k[T=f16]")).variants == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "u: lists no shader keys"),
        (
            '["k[T=f32]"]',
            "u:1: '[\"k[T=f32]\"]' is not a shader key; a usage file has one a line, "
            "such as scale[T=f32]",
        ),
    ],
)
def test_a_bad_usage_file(project, text, message):
    assert project.error(keep_usage=project.write("u", text)) == message


LACKS = "(the device lacks subgroups)"
GAPS = {
    "fallback": ([FAST, shader("slow", VECTORS)], None),
    "none": ([FAST], f"k: no program {LACKS}"),
    "one type": (
        [FAST, shader("slow", 'axes.T = ["f32"]')],
        f"k with T=f16: no program {LACKS}",
    ),
    "fixed when": (
        [FAST, shader("slow", "when = \"T == 'f16'\"")],
        f"k with T=f32: no program {LACKS}",
    ),
    "narrower": (
        [FAST, shader("slow", "when = 'x.size < 64'")],
        f"k: no program unless `x.size < 64` {LACKS}",
    ),
    "as wide": (
        [
            shader("large", "when = 'x.size == 64'"),
            FAST + "when = 'x.size < 64 and x.rank == 1'\n",
            shader("slow", "let.n = 'x.size'\nwhen = 'n < 64'"),
        ],
        None,
    ),
    "two halves": (
        [
            FAST,
            shader("small", "when = 'x.size < 64'"),
            shader("flat", "when = '64 <= x.size and x.rank == 1'"),
            shader("rest", "when = 'not x.rank == 1'"),
        ],
        None,
    ),
    "a hole between halves": (
        [
            FAST,
            shader("a", "when = 'x.size < 64'"),
            shader("b", "when = 'x.size > 64'"),
        ],
        f"k: no program unless `x.size < 64`, or `x.size > 64` {LACKS}",
    ),
    "narrower vector": (
        [shader("a", VECTORS, "workgroup_size = '1024 // V'")],
        "k: no program unless a wider vector or a lower rank fits (it needs "
        "max-compute-invocations-per-workgroup of 1024, and the device has 256)",
    ),
    "fewer values": (
        [
            FAST + "axes.R = { values = [0, 1], from = 'x.size % 2' }\n",
            shader("slow", "axes.R = { values = [1], from = 'x.size % 2' }"),
        ],
        f"k: no program unless R=1 {LACKS}",
    ),
    "limit": (
        [shader("a", "workgroup_size = 512")],
        "k: no program (it needs max-compute-invocations-per-workgroup of 512, and the "
        "device has 256)",
    ),
    "limit in when": (
        [shader("a", f"when = '{LIMIT} > 256'")],
        f"k: no program (`{LIMIT} > 256` is false)",
    ),
    "step": (
        [calls("a", "picky")],
        "k: no program (in its step picky, the device lacks subgroups)",
    ),
    "step with fallback": ([calls("a", "picky"), calls("b", "plain")], None),
}


@pytest.mark.parametrize("case", GAPS)
def test_profile(project, case):
    programs, gap = GAPS[case]
    write_kernels(project, programs)
    note = project.build(profiles="no-subgroups").notes[-1]
    if gap:
        assert note == f"profile no-subgroups: calls at risk\n  {gap}"
        assert project.error(require_profiles="no-subgroups") == note
    else:
        assert note == "profile no-subgroups: no call loses its program"
    # The runtime agrees.
    bundle = project.bundle()
    found = [
        chosen(bundle, t, n, ["shader-f16"], 256)
        for t in ("f32", "f16")
        for n in (7, 64)
    ]
    assert all(found) == (gap is None)


def test_a_profile_asks_only_about_the_calls_that_are_kept(project):
    project.manifest(SCALE, "j")
    assert project.error(require_profiles=["no-f16"]) == (
        "profile no-f16: calls at risk\n"
        "  j, k with T=f16: no program (the device lacks shader-f16)"
    )
    usage = project.write("usage.txt", "k[T=f32]")
    assert project.build(require_profiles="baseline", keep_usage=usage).variants == 1


def test_a_saved_profile(project):
    project.more("workgroup_size = 512")
    limits = {name: 512 for name in BASELINE_LIMITS if "compute" in name}
    saved = {"features": ["shader-f16"], "limits": limits | {"max-bind-groups": 4}}
    file = project.write("gpu.json", json.dumps(saved))
    assert project.build(require_profiles=file).notes[-1].endswith("loses its program")
    for text, message in (
        ("{", "is not valid JSON: "),
        ('{"features": {}}', 'a profile is {"features": [names], '),
        ('{"features": [], "limits": {"maxBufferSize": 1}}', "limits are spelled with"),
        (
            '{"features": [], "limits": {"max-buffer-size": "1"}}',
            "max-buffer-size must",
        ),
    ):
        file.write_text(text)
        assert project.error(profiles=file).startswith(f"gpu.json: {message}")
    assert project.error(profiles="nof16") == (
        "'nof16' is neither a profile nor a file; did you mean 'no-f16'?"
    )


@pytest.mark.parametrize(
    ("type", "call", "args", "fits"),
    [
        ("f32", "softmax", "", True),
        ("f32", "rms_norm", ', scale = "x"', True),
        ("P", "compact", ', mask = "mask"', True),
        ("i32", "cast", ", to = \"'f32'\"", True),
        ("i32", "cast", "", False),
        ("f16", "softmax", "", False),
    ],
)
def test_a_profile_follows_a_call_into_a_stock_kernel(project, type, call, args, fits):
    project.manifest(f"""
        structs.P.life = "f32"
        inputs = {{ x.type = "{type}", mask.type = "u32" }}
        steps = [{{ call = "{call}", args = {{ x = "x"{args} }} }}]
    """)
    note = project.build(profiles="baseline").notes[-1]
    assert note.endswith("loses its program" if fits else "lacks shader-f16)")


@pytest.mark.parametrize(
    ("limit", "added"),
    [("max_buffer_size", []), ("max_texture_dimension_2d", ["limits"])],
)
def test_reading_a_later_limit_is_a_capability(project, limit, added):
    project.more(f'when = "x.size < limits.{limit}"')
    project.build()
    assert msgpack.unpackb(project.output.read_bytes())["requires"] == ["core", *added]
