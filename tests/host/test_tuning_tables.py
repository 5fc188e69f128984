"""Tuning tables as the builder reads and bakes them."""

import codecs
import random

import msgpack
import pytest

import tuning_support
import wgpack
from tuning_support import CALLER, CARD, FAST, MANIFEST, NARROW, SLOW, entry, table
from wgpack_aot import BuildError
from wgpack_aot._cli.main import main
from wgpack_aot._hooks.settings import Settings
from wgpack_aot._tuning.calls import parse_call
from wgpack_aot._tuning.race import race
from wgpack_aot._tuning.tables import read_table, write_table


@pytest.fixture
def tunable(project):
    return tuning_support.tunable(project)


def requires(project):
    return msgpack.unpackb(project.output.read_bytes())["requires"]


def table_warnings(project):
    return [project.relative(w) for w in project.build().warnings if "tuning" in w]


def test_prefer_is_baked_as_a_marked_when(project):
    project.more('prefer = "x.size > 8"\nwhen = "x.rank == 1"\nlet.prefer = "1"')
    [program] = project.bundle()._kernel("k")["programs"]
    marks = [(c["text"], c.get("prefer")) for c in program["when"]]
    assert marks == [("x.rank == 1", None), ("x.size > 8", True)]
    assert requires(project) == ["core"]


def test_tables_are_baked_for_each_adapter(tunable):
    table(tunable, entry("k(f32[4, 64], mode=3, zero=1.0)"))
    other = tunable.write(
        "other.toml",
        'adapter = ["A / Metal / dawn", "B / D3D12 / wgpu"]\n' + entry(use=NARROW),
    )
    report = tunable.build(tuning=other)
    bundle = wgpack.Bundle.open(tunable.output)
    assert bundle._tuning(CARD) == {
        SLOW: [
            {
                "call": "k(x=f32[4, 64], mode=3, zero=1.0)",
                "same": {"mode": 3, "extra": None},
                "near": {"x": [4, 64]},
                "program": "wide",
                "axes": {"SPIN": 0},
            }
        ]
    }
    for adapter in ("A / Metal / dawn", "B / D3D12 / wgpu"):
        assert bundle._tuning(adapter)[SLOW][0]["program"] == "narrow"
    assert f"tuning: 1 choice changed on {CARD}" in report.notes
    assert requires(tunable) == ["core", "tuning"]


def test_a_table_that_changes_nothing_leaves_the_bundle_as_it_was(tunable):
    plain = tunable.build().digest
    table(tunable, entry(use=SLOW))
    tunable.write("tuning/of_its_own.toml", "not = [a table")
    assert tunable.build().digest == plain


def test_the_last_entry_for_a_size_counts_and_a_step_only_after_those(tunable):
    tunable.manifest(CALLER, "outer")
    outer = entry("outer(f32[64])", "outer.by_k[]", "outer.by_k[]")
    table(tunable, entry(), entry(use=NARROW), outer, entry(header="calls.steps"))
    assert [e["program"] for e in tunable.bundle()._tuning(CARD)[SLOW]] == ["narrow"]
    later = table(tunable, entry(use=SLOW), name="later.toml")
    assert tunable.bundle(tuning=later)._tuning(CARD) == {}


def test_the_cache_follows_the_tables(tunable):
    digests = [tunable.build().digest]
    for use in (FAST, NARROW):
        file = table(tunable, entry(use=use))
        report = tunable.build()
        assert report.rendered == 0
        digests.append(report.digest)
    file.unlink()
    assert len(set(digests)) == 3
    assert tunable.build().digest == digests[0]


@pytest.mark.parametrize(
    ("stale", "cause"),
    [
        (entry("kk(f32[8])", "kk[]", "kk[]"), "there is no kernel kk"),
        (entry(use="k.wide[SPIN=7,T=f32]"), "there is no k.wide[SPIN=7,T=f32];"),
        (entry(default="k.old[T=f32]"), "there is no k.old[T=f32];"),
        (entry("k(f32[8], mood=1)"), "k has no argument mood; did you mean 'mode'?"),
        (entry("k(mode=1)"), "the argument x is missing"),
        (entry("k(f32[8], mode=0.5)"), "the argument mode cannot be 0.5"),
    ],
)
def test_a_stale_entry_is_left_out_with_a_warning(tunable, stale, cause):
    table(tunable, stale, entry("k(f32[999])"))
    [warning] = table_warnings(tunable)
    place = "tuning/a.tuning.toml:2: calls[0]"
    assert warning.startswith(f"{place}: this entry is left out, since {cause}")
    [kept] = wgpack.Bundle.open(tunable.output)._tuning(CARD)[SLOW]
    assert kept["near"] == {"x": [999]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a.tuning.toml: the key 'adapter' is missing"),
        ("adapter = []", ":1: adapter: names no adapter"),
        ('adapter = "H100"', ":1: adapter: 'H100' is not an adapter's name"),
        ("adapter = 3", ":1: adapter: must be a string or a list, but is 3"),
        ("@\ncall = 1", ":2: call: unknown key; did you mean 'calls'?"),
        ("@\n[calls]", ":2: calls: must be a list, but is a table"),
        ("@\n[[calls]]\ncall = 'k()'", ":2: calls[0]: the key 'default' is missing"),
        ("@\n" + entry("k(f32[8)"), ":3: calls[0].call: cannot parse 'k(f32[8)'"),
        ("@\n" + entry(use="fast"), ":5: calls[0].use: 'fast' is not a key such as"),
        ("@\n" + entry(use="j[]"), ":5: calls[0].use: j[] is not a key of k"),
        ("@\n" + entry() + "tolerance = -1", ":6: calls[0].tolerance: must be 0 or"),
        ("@\n" + entry() + "microseconds.a = '1'", "must be a float or an integer"),
        ("@\n<<<<<<< HEAD", ":2: is not valid TOML"),
    ],
)
def test_a_malformed_table_is_refused(tunable, text, message):
    tunable.write("tuning/a.tuning.toml", text.replace("@", f'adapter = "{CARD}"'))
    assert message in tunable.error()


def test_a_table_as_an_editor_saves_it(tunable):
    file = table(tunable, entry(use="k.wide[T=f32, SPIN=0]"))
    digest = tunable.build().digest
    text = file.read_text().replace("\n", "\r\n")
    for data in (codecs.BOM_UTF8 + text.encode(), text.encode("utf-16")):
        file.write_bytes(data)
        assert tunable.build().digest == digest
    assert "tuning" in requires(tunable)


def test_a_table_survives_being_written_again(tunable):
    more = 'note = "é \\"q\\" \\\\ \\n \\u007f 😀"\n'
    more += 'tolerance = 1e-7\nmicroseconds."a[b]" = 2\n'
    file = table(
        tunable, entry("k(f32[8]('C:/x.npy'))"), more, entry(header="calls.steps")
    )
    write_table(file, read_table(file))
    [finding] = read_table(file).findings
    assert str(finding.call) == 'k(f32[8]("C:/x.npy"))'
    assert finding.note == 'é "q" \\ \n \x7f 😀'
    assert finding.options == {"tolerance": 1e-7}
    assert (finding.microseconds, finding.steps[0].use) == ({"a[b]": 2}, FAST)


@pytest.mark.parametrize("used", [SLOW, FAST])
def test_usage_keeps_both_sides_of_a_swap(tunable, used):
    halves = [key.replace("f32", "f16") for key in (FAST, SLOW)]
    table(tunable, entry(), entry("k(f16[64])", *halves))
    bundle = tunable.bundle(keep_usage=tunable.write("usage.txt", used))
    assert sorted(bundle.keys()) == [FAST, SLOW]
    assert list(bundle._tuning(CARD)) == [SLOW]


def test_usage_keeps_the_steps_that_a_tuned_shader_replaces(tunable):
    own = '[[programs]]\nname = "own"\ntemplate = "copy.j2"\nthreads = "y.size"\n'
    tunable.template(
        "{% call main() %}y[global_idx] = 2 * x[global_idx];{% endcall %}", "copy.j2"
    )
    tunable.manifest(CALLER + own, "outer")
    usage = tunable.write("usage.txt", "outer.own[]")
    assert tunable.bundle(keep_usage=usage).keys() == ["outer.own[]"]
    table(tunable, entry("outer(f32[64])", "outer.own[]", "outer.by_k[]"))
    assert SLOW in tunable.bundle(keep_usage=usage)


def test_inspect_and_diff_show_the_tuning(tunable, capsys):
    tunable.build()
    plain = tunable.output.rename(tunable.root / "plain.wgpack")
    table(tunable, entry(), entry("k(f32[9999])", SLOW))
    tunable.build()
    assert main(["inspect", str(tunable.output)]) == 0
    listed = f"tuned for {CARD}:\n  k(x=f32[64]): k.wide[SPIN=0] in place of {SLOW}\n1 "
    assert listed in capsys.readouterr().out
    assert main(["diff", str(plain), str(tunable.output)]) == 1
    assert capsys.readouterr().out == f"+ tuning for {CARD}\n"


@pytest.mark.parametrize("line", ["tune", "tune here --stock", "build here --stock"])
def test_a_command_takes_a_folder_or_the_stock(line, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*line.split(), "-o", "out"])
    assert "give either DIR or --stock" in capsys.readouterr().err


def test_settings_carry_tables_into_the_sdist_and_the_build(tunable, monkeypatch):
    table(tunable)
    table(tunable, name="more.toml")
    monkeypatch.chdir(tunable.root)
    keys = {"package": "p", "tuning": ["more.toml"]}
    own, stock = (Settings.parse(keys | {"stock": s}, ["p"]) for s in (False, True))
    assert [file.as_posix() for file in own.source_files()] == [
        *("manifests/k.toml", "more.toml", "templates/k.j2", "tuning/a.tuning.toml")
    ]
    assert [str(file) for file in stock.source_files()] == ["more.toml"]
    assert {"--stock", "--tuning=more.toml"} < set(stock.arguments(tunable.root))
    with pytest.raises(ValueError, match="source does not go with stock = true"):
        Settings.parse(keys | {"stock": True, "source": "."}, ["p"])


def test_a_call_has_one_spelling(tunable):
    tunable.manifest('params.perm = { type = "ints", default = [0] }\n' + MANIFEST)
    record = tunable.bundle()._kernel("k")
    call = parse_call(" k(float32[()](-1,2), None, zero=-0.5, perm=(1,0), mode=0) # x")
    assert str(call.bound(record)) == "k(x=f32[()](-1, 2), perm=[1, 0], zero=-0.5)"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("matmul", "'matmul' is not a call; a call looks like"),
        ("k(**a)", "is not a call"),
        ("k(f32[])", "cannot parse"),
        ("k(f32[-1])", r"the sizes in f32\[-1\] must be whole numbers"),
        ("k(f32[2.0])", "must be whole numbers"),
        ("k(f32[2](3, 1))", r"the contents must be \(value\), \(low, high\) or"),
        ("k(x)", r"x is not a tensor such as f32\[8, 512\]"),
        ("k(a=1, a=2)", "gives an argument twice"),
        ("k(1e999)", "too large"),
    ],
)
def test_a_wrong_call_is_refused(text, message):
    with pytest.raises(BuildError, match=message):
        parse_call(text)


def runners(rng, noise, *times):
    return [lambda t=t: t * rng.lognormvariate(0, noise) for t in times]


def test_a_race_is_won_only_clearly():
    rng = random.Random(0)
    assert race(runners(rng, 0, 1, 0.97)) == (0, [1, 0.97])
    assert race(runners(rng, 0, 1, 5, 0.9, 0.8))[0] == 3
    assert {race(runners(rng, 0.1, 1, 1.1, 0.6, 1))[0] for _ in range(200)} == {2}
    # The luckiest of twenty equals wins the first part nineteen times in twenty.
    lucky = [race(runners(rng, 0.05, *[1] * 20))[0] for _ in range(200)]
    assert lucky.count(0) >= 194


def test_an_entry_outlives_an_axis_that_the_call_decides(tunable):
    table(tunable, entry())
    axis = 'axes.ODD = { values = [false, true], from = "x.size % 2 == 1" }\n'
    tunable.manifest(axis + MANIFEST)
    assert not table_warnings(tunable)
    baked = wgpack.Bundle.open(tunable.output)._tuning(CARD)
    assert {key: entries[0]["axes"] for key, entries in baked.items()} == {
        f"k.wide[ODD={odd},SPIN=3000,T=f32]": {"SPIN": 0} for odd in ("false", "true")
    }


def test_an_entry_outlives_a_new_free_axis_and_a_lost_one(tunable):
    table(tunable, entry(default=SLOW.replace("[", "[LOST=1,")))
    tunable.manifest("axes.FREE = [1, 2]\n" + MANIFEST)
    assert not table_warnings(tunable)
    baked = wgpack.Bundle.open(tunable.output)._tuning(CARD)
    assert {key: [e["axes"] for e in entries] for key, entries in baked.items()} == {
        f"k.wide[FREE={n},SPIN=3000,T=f32]": [{"FREE": n, "SPIN": 0}] for n in (1, 2)
    }


def test_entries_of_an_earlier_release_for_stock_kernels_that_grew(project):
    inputs = 'inputs.a = { type = "f32" }\ninputs.b = { type = "u8" }\n'
    inputs += 'inputs.s = { type = "f32" }\n'
    project.manifest(f'trace = "f.py:f"\n{inputs}', "f")
    body = "ops.sort(ops.matmul_nbits(a, b, s))"
    project.template(f"f = lambda ops, a, b, s: {body}", "f.py")
    table(
        project,
        entry("sort(f32[9, 99])", "sort[T=f32]", "sort[T=f32]"),
        entry(
            "matmul_nbits(f32[2, 64], u8[8, 2, 16], f32[8, 2])",
            "matmul_nbits.few_rows[BITS=4,T=f32,TILE=32]",
            "matmul_nbits.decode[BITS=4,T=f32,ZERO_POINTS=false]",
        ),
    )
    assert not table_warnings(project)
    baked = wgpack.Bundle.open(project.output)._tuning(CARD)
    assert baked and all("matmul_nbits.decode" in key for key in baked)
    assert {e["program"] for own in baked.values() for e in own} == {"few_rows"}


def test_entries_of_an_earlier_release_for_attention_and_a_fused_product(project):
    inputs = "".join(f'inputs.{name} = {{ type = "f16" }}\n' for name in "qw")
    project.manifest(f'trace = "f.py:f"\n{inputs}', "f")
    project.template("f = lambda ops, q, w: ops.sdpa(ops.relu(q @ w), q, q)", "f.py")
    q, fused = "f16[1, 64, 2, 64]", "fused_matmul_relu_afd9ca42ae"
    units = "stock:attend_tiles.units[D=64,T=f16]"
    table(
        project,
        entry(
            f"stock:attend_tiles({q}, {q}, {q}, cached=False, split_count=1)",
            "stock:attend_tiles.tiled[D=64,T=f16,V=4]",
            units,
        ),
        entry(
            f"{fused}({q}, f16[64, 64])",
            f"{fused}.thin[ROWS=4,T=f16,V=4]",
            f"{fused}.sliced[SLICES=8,T=f16]",
        ),
    )
    assert not table_warnings(project)
    baked = wgpack.Bundle.open(project.output)._tuning(CARD)
    chosen = {key: entries[0]["program"] for key, entries in baked.items()}
    now = "stock:attend_tiles.units[ADDED=f32,ADDS=false,D=64,KEEPS=false,T=f16,V=4]"
    assert chosen[now] == "tiled"
    assert [p for key, p in chosen.items() if key.startswith("fused_")] == ["thin"]
