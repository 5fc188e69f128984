"""`pytest --brief`: what the test command has time for, on two cores.

On wgpu it skips some long tests whose subject another test has too, and every stock
shader still runs. On Dawn it repeats what differs most between the backends, and a
share of every other file. A hash of each test's name draws that share, so it is the
same on every run, and a new test seldom displaces another.
"""

import hashlib

import pytest

from backends import backend

# Each with the test that stays.
_LONG = {
    # test_the_readme_in_a_fresh_clone_with_a_bare_python, and the editable install
    "test_the_tutorial",
    "test_pip_installs_from_a_checkout[path]",
    "test_pip_installs_from_a_checkout[git]",
    "test_a_cold_unvalidated_build_elsewhere_gives_the_same_bytes",
    # test_an_app_needs_no_options
    "test_without_the_hook_the_advice_works",
    # test_a_strict_editable_install_links_the_products
    "test_an_editable_install_bakes_in_place_and_passes_its_test",
    "test_hatchling_bakes_in_place_for_an_editable_install",
    # test_tuning.py
    "test_the_stock_library_is_tuned_and_rebaked_from_an_install",
    # The same tests with other parameters.
    "test_at_8_bits_the_capital_of_france_is_paris",
    "test_every_length_up_to_a_full_cache[always]",
    "test_layouts[stretched]",
    "test_more_kernels_and_weights[hatchling]",
    "test_other_types[8-f16]",
    "test_other_types[8-f32]",
    "test_the_points_move[pygfx]",
}
# Folders and files that run whole. A test that is only for Dawn runs wherever it is.
_ON_DAWN = {
    *("runtime", "textures", "test_plain", "test_debug", "test_kept_bundles"),
    "test_workgroup_memory",
}
_SHARE_ON_DAWN = 1 / 3


def pytest_addoption(parser):
    parser.addoption("--brief", action="store_true", help="see tests/brief.py")


def draw(item):
    """Return a number from 0 to 1 that only the test's file and name decide."""
    digest = hashlib.sha256(f"{item.path.name}::{item.name}".encode()).digest()
    return int.from_bytes(digest[:4]) / 2**32


def left_out_on_dawn(items):
    """Each file keeps its lowest draw, so that even a short one runs something."""
    lowest = {item.path: item for item in sorted(items, key=draw, reverse=True)}
    return [
        item
        for item in items
        if not _ON_DAWN & {item.path.stem, item.path.parent.name}
        and not item.get_closest_marker("only_on")
        and draw(item) >= _SHARE_ON_DAWN
        and item is not lowest[item.path]
    ]


@pytest.hookimpl(trylast=True)  # After backends.py has dropped the other's tests.
def pytest_collection_modifyitems(config, items):
    if not config.option.brief:
        return
    long = [item for item in items if item.name in _LONG]
    reason = f"`python3 build.py test --backend {backend()}` runs it"
    for item in long if backend() == "wgpu" else left_out_on_dawn(items):
        item.add_marker(pytest.mark.skip(reason))
