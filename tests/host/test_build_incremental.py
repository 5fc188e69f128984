"""An incremental build equals a cold one, however templates reach each other."""

import random

import pytest

import wgpack_aot
from projects import SCALE

FILES = 6
# In each, A and B are later files, so that there are no cycles.
LINKS = [
    '{% include "A" %}',
    '{% include "A" without context %}',
    '{% include "A" ignore missing %}',
    '{% include "A" ignore missing without context %}',
    '{% include ["A", "B", "last"] %}',
    '{% include ["A", "B"] ignore missing without context %}',
    '{% if T is defined and T == "f16" %}{% include "A" %}{% endif %}',
    '{% import "A" as lib %}{{ lib.m() }}',
    '{% from "A" import m as other without context %}{{ other() }}',
]


def random_template(rng, number):
    def link(text):
        for letter in "AB":
            later = rng.randint(number + 1, FILES)
            text = text.replace(f'"{letter}"', f'"t{later}"')
        return text

    def some():
        links = rng.sample(LINKS, rng.randint(0, 2)) if number < FILES else []
        return f"_ = {rng.randrange(10**6)};" + "".join(map(link, links))

    macro = f"{{% macro m() %}}{some()}{{% endmacro %}}"
    if number < FILES and rng.random() < 0.2:
        block = f"{{% block b %}}{{{{ super() }}}}{some()}{{% endblock %}}"
        return link('{% extends "A" %}') + macro + block
    return f"{macro}{{% block b %}}{some()}{{% endblock %}}"


def outcome(project, **options):
    try:
        return project.build(**options).digest
    except wgpack_aot.BuildError as error:
        return error.args


@pytest.mark.parametrize("seed", range(6))
def test_random_edits_to_random_graphs(project, seed):
    rng = random.Random(seed)
    project.manifest(SCALE.replace('"f16"', '"f16", "i32"'))
    project.template("_ = 0;", "last")
    project.body('{% include "t1" without context %}{% include "t2" ignore missing %}')
    paths = {
        n: project.template(random_template(rng, n), f"t{n}")
        for n in range(1, FILES + 1)
    }
    digests, absent = set(), None
    for _ in range(12):
        cold = outcome(project, cache=False)
        assert outcome(project) == cold
        if isinstance(cold, str):
            digests.add(cold)
        # A file that was removed comes back, so that most builds succeed.
        number, absent = absent or rng.randint(1, FILES), None
        if paths[number].exists() and rng.random() < 0.25:
            paths[number].unlink()
            absent = number
        else:
            paths[number].write_text(random_template(rng, number))
    assert len(digests) > 2


def test_an_edit_behind_a_cached_include_is_seen(project):
    project.body("y[0] = {{ T }}(C);", '{% include "a" without context %}')
    project.template('{% include "b" %}', "a")
    project.template("const C = 2;", "b")
    project.build()
    project.template("const C = 3;", "b")
    bundle = project.bundle()
    keys = bundle.keys()
    assert ["C = 3" in bundle.source(key) for key in keys] == [True, True]
