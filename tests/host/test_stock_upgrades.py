"""Usage files and tuning tables outlive a change to the stock library."""

import pytest

from projects import Project
from wgpack_aot._read import project as reading

HEAD = """
inputs.x = { type = "f32" }
outputs.y = { type = "f32", shape = "x.shape" }
"""
SHADER = 'template = "k.j2"\nthreads = "y.size"\naxes.N = {}\n'


def steps(*calls):
    listed = (f'{{ call = "{c}", args = {{ x = "x", y = "y" }} }}' for c in calls)
    return f"{HEAD}steps = [{', '.join(listed)}]"


@pytest.fixture
def stock(project, tmp_path, monkeypatch):
    """A small stock library, whose a and b the project calls."""
    stock = Project(tmp_path / "stock")
    stock.manifest(steps("steps/part"), "a")
    stock.manifest(HEAD + SHADER.format([1, 2]), "steps/part")
    stock.manifest(HEAD + SHADER.format([1, 2]), "b")
    stock.manifest(HEAD + SHADER.format([1, 2]), "c")
    monkeypatch.setattr(reading, "stock_root", lambda: stock.root.resolve())
    project.manifest(steps("a", "b"), "both")
    return stock


def record(project, *keys, stamped=True):
    stamps = project.bundle()._library()["stamps"]
    marks = (f"  # stock {stamps[key.split('[')[0]]}" * stamped for key in keys)
    return project.write("used.txt", "\n".join(map(str.__add__, keys, marks)))


def kept(project):
    keys = project.bundle(keep_usage=project.root / "used.txt").keys()
    return sorted(key.removeprefix("stock:") for key in keys)


USED = "stock:part[N=1]", "stock:b[N=1]"


def test_with_the_same_library_only_the_listed_keys_stay(project, stock):
    record(project, *USED)
    stock.manifest(f'doc = "Reworded."\n{HEAD}{SHADER.format([1, 2])}', "b")
    stock.body("y[global_idx] = -x[global_idx];")
    assert kept(project) == ["b[N=1]", "part[N=1]"]


EVERY = ["b[N=1]", "b[N=2]", "part[N=1]", "part[N=2]"]


def test_a_changed_order_of_choice_keeps_the_stock_kernels_whole(project, stock):
    file = record(project, *USED)
    stock.manifest(HEAD + SHADER.format([2, 1]), "b")
    assert kept(project) == EVERY
    assert project.build(keep_usage=file).notes[-1] == (
        f"usage: kept every stock kernel, trace and model, since stock:b[N=1] "
        f"({file}:2) was recorded with other ones; to keep less, record the file again "
        "with gpu.used_keys(kernels, stamped=True)"
    )


def test_a_change_to_a_caller_counts_for_the_keys_of_its_steps(project, stock):
    record(project, USED[0])
    stock.manifest(steps("steps/part", "c"), "a")
    assert kept(project) == sorted([*EVERY, "c[N=1]", "c[N=2]"])


@pytest.mark.parametrize("stamped", [True, False])
def test_a_step_that_is_gone_keeps_the_kernel_that_had_it(project, stock, stamped):
    file = record(project, USED[0], stamped=stamped)
    (stock.root / "manifests/steps/part.toml").unlink()
    stock.manifest(HEAD + SHADER.format([3, 4]), "a")
    assert kept(project) == ["a[N=3]", "a[N=4]", "b[N=1]", "b[N=2]"]
    assert "stock:a[N=3]" in project.bundle(require_usage=file)


def test_a_step_that_moved_to_another_kernel_keeps_the_one_that_had_it(project, stock):
    record(project, USED[0])
    stock.manifest(HEAD + SHADER.format([3, 4]), "a")
    stock.manifest(steps("steps/part", "steps/part"), "b")
    assert kept(project) == ["a[N=3]", "a[N=4]", "part[N=1]", "part[N=2]"]


def test_a_key_with_no_stamp_keeps_the_kernels_that_can_run_it(project, stock):
    file = record(project, USED[0], stamped=False)
    assert kept(project) == ["part[N=1]", "part[N=2]"]
    note = project.build(keep_usage=file).notes[-1]
    assert note.startswith("usage: kept all of stock:a, whose keys have no stamp; to")


def test_joined_files_are_as_old_as_their_oldest_line(project, stock):
    lines = record(project, USED[1]).read_text()
    project.write("used.txt", f"{USED[1]}\n{lines}")
    assert kept(project) == ["b[N=1]", "b[N=2]"]
    project.write("used.txt", f"{USED[1]}  # stock 0123456789ab\n{lines}")
    assert kept(project) == EVERY


@pytest.mark.parametrize("option", ["keep_usage", "require_usage"])
@pytest.mark.parametrize("key", ["stock:b[N=3]", "b[N=1]", "k[T=i32]"])
def test_a_missing_key_that_no_upgrade_explains_fails(project, stock, key, option):
    stamp = project.bundle()._library()["stamps"]["stock:b"]
    error = project.error(**{option: project.write("u", f"{key}  # stock {stamp}")})
    assert error.startswith(f"the build lacks 1 key in use:\n  u:1: {key}")


def test_a_stale_entry_for_a_stock_step_only_warns(project, stock):
    project.write(
        "tuning/card.tuning.toml",
        """
        adapter = "card / Vulkan / wgpu"
        [[calls]]
        call = "both(f32[8])"
        default = "both[]"
        use = "both[]"
        [[calls.steps]]
        call = "stock:part(f32[8])"
        default = "stock:part[N=1]"
        use = "stock:part[N=2]"
        """,
    )
    record(project, "stock:part[N=2]")
    assert "tuning: 1 choice changed on card / Vulkan / wgpu" in project.build().notes
    (stock.root / "manifests/steps/part.toml").unlink()
    stock.manifest(HEAD + SHADER.format([3, 4]), "a")
    assert "this entry is left out" in project.build().warnings[0]
    assert kept(project) == ["a[N=3]", "a[N=4]", "b[N=1]", "b[N=2]"]
