"""`pytest --brief`: what the test command has time for, on two cores.

On wgpu it skips some long tests whose subject another test has too, and every stock
shader still runs. On Dawn it repeats only what differs most between the backends.
"""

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
# Folders and files. A test that is only for Dawn runs wherever it is.
_ON_DAWN = {
    *("runtime", "textures", "test_plain", "test_debug", "test_kept_bundles"),
    "test_workgroup_memory",
}


def pytest_addoption(parser):
    parser.addoption("--brief", action="store_true", help="see tests/brief.py")


def _is_left_out(item):
    if backend() == "wgpu":
        return item.name in _LONG
    is_listed = _ON_DAWN & {item.path.stem, item.path.parent.name}
    return not is_listed and not item.get_closest_marker("only_on")


def pytest_collection_modifyitems(config, items):
    reason = f"`python3 build.py test --backend {backend()}` runs it"
    for item in filter(_is_left_out, items if config.option.brief else ()):
        item.add_marker(pytest.mark.skip(reason))
