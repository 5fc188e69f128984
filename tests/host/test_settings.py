"""The [tool.wgpack] table."""

import dataclasses
import tomllib
from pathlib import Path

import pytest

from projects import link
from wgpack_aot._hooks.settings import Settings, read_table

ROOT = Path(__file__).resolve().parents[2]
WITHIN = "must be a path within the project, so that an sdist can hold it, but has"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "manifests").mkdir()
    monkeypatch.chdir(tmp_path)


def parse(text):
    return Settings.parse(
        {"package": "demo", **tomllib.loads(text)}, ["demo", "demo.b"]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_variants = 9", "has no key 'max_variants'; did you mean 'max-variants'?"),
        ("strict = 'yes'", "strict must be true or false, but is 'yes'"),
        ("max-variants = true", "max-variants must be a positive integer, but is True"),
        ("max-variants = 0", "max-variants must be a positive integer, but is 0"),
        ("profiles = 'a'", "profiles must be a list of strings, but is 'a'"),
        ("keep-usage = [1]", "keep-usage must be a list of strings, but is [1]"),
        ("source = 'gpu'", "source is 'gpu', which has no manifests folder"),
        ("source = '../gpu'", f"source {WITHIN} '../gpu'"),
        ("require-usage = ['/used.txt']", f"require-usage {WITHIN} '/used.txt'"),
        (
            "package = 'demos'",
            "package is 'demos', but must name one of the packages; "
            "did you mean 'demo'?",
        ),
        (
            "bundle = '__init__.py'",
            "bundle must be a name like 'kernels.wgpack', but is '__init__.py'",
        ),
        (
            "bundle = 'a/b.wgpack'",
            "bundle must be a name like 'kernels.wgpack', but is 'a/b.wgpack'",
        ),
    ],
)
def test_a_wrong_table_is_refused(text, message):
    with pytest.raises(ValueError) as caught:
        parse(text)
    assert str(caught.value) == f"[tool.wgpack] {message}"


def test_the_package_is_required():
    with pytest.raises(ValueError) as caught:
        Settings.parse({}, ["demo", "other"])
    assert str(caught.value) == (
        "[tool.wgpack] package is missing, but must name one of the packages; "
        "there are: demo, other"
    )


def test_an_sdist_does_not_lose_a_kernel_to_a_dangling_link():
    link(Path("manifests/a.toml"), "nowhere")
    with pytest.raises(ValueError, match=r"a\.toml: it is a link that leads nowhere$"):
        parse("").source_files()


def test_the_sources_are_the_kernels_and_the_files_that_options_name():
    wanted = ["card.json", "manifests/a.toml", "templates/macros/b.j2", "used.txt"]
    for name in [*wanted, "manifests/.a.toml.swp", "other.json"]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    settings = parse("keep-usage = ['used.txt']\nprofiles = ['baseline', 'card.json']")
    assert settings.source_files() == [Path(name) for name in wanted]


@pytest.mark.parametrize(
    "data", [None, b"", b"[tool.other]", b"tool = 1", b"not toml", b"\xff\xfe"]
)
def test_other_projects_are_never_disturbed(data):
    if data is not None:
        Path("pyproject.toml").write_bytes(data)
    assert read_table() is None


def test_every_key_is_documented():
    page = (ROOT / "docs/packaging.md").read_text("utf-8")
    keys = [field.name.replace("_", "-") for field in dataclasses.fields(Settings)]
    assert [key for key in keys if f"| `{key}` |" not in page] == []
