"""Fails a whole run if a stock source was never compared with a reference.

Only `check_kernel` counts, and only dispatches that did work and gave the right result.
"""

from pathlib import Path

import pytest

import wgpack
from backends import backend
from wgpack._testing.trial import DEVICES, CaseTrial, runtime_for

_KERNEL_TESTS = Path(__file__).resolve().parent / "gpu" / "kernels"
# No public kernel calls this one. test_views.py compares it with NumPy, folded too.
_RUNTIMES_OWN = "copy_bytes["
# (digest of the bundle, key, device)
_reached = set()
_gaps = []


def pytest_configure(config):
    run = CaseTrial.run

    def run_and_note(trial, *args):
        keys = run(trial, *args)
        _reached.update((trial.bundle.digest, key, trial.device) for key in keys)
        return keys

    CaseTrial.run = run_and_note


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node, error):
    _reached.update(map(tuple, getattr(node, "workeroutput", {}).get("reached", ())))


def _ran_every_kernel_test(config):
    option = config.option
    if option.keyword or option.markexpr or option.collectonly or option.deselect:
        return False
    if option.brief and backend() == "dawn":
        return False
    folders = [(config.invocation_params.dir / arg).resolve() for arg in config.args]
    return any(_KERNEL_TESTS.is_relative_to(folder) for folder in folders)


def find_gaps(bundle, reached, facts_by_device):
    """List the sources, and the programs on each special device, that did not run."""
    gaps = []
    for device, facts in facts_by_device.items():
        # Every source runs somewhere; on the special devices, every program.
        unit = bundle.source if device == "normal" else lambda key: key.split("[")[0]
        done = {unit(key) for key, where in reached if device in ("normal", where)}
        usable = [k for k in bundle.keys() if not facts.lacks(bundle._variant(k))]  # noqa: SIM118
        programs = {key.split("[")[0] for key in usable}
        for key in usable:
            # A planner needs nothing of the device, but runs only with its program.
            runs = key.split("[")[0].removesuffix("@plan") in programs
            if runs and unit(key) not in done and not key.startswith(_RUNTIMES_OWN):
                done.add(unit(key))
                gaps.append(f"{key} on the {device} device")
    return gaps


def pytest_sessionfinish(session, exitstatus):
    config = session.config
    if hasattr(config, "workeroutput"):
        config.workeroutput["reached"] = sorted(_reached)
    elif exitstatus == 0 and _ran_every_kernel_test(config):
        stock = wgpack.Bundle.open()
        reached = {(key, on) for digest, key, on in _reached if digest == stock.digest}
        facts = {name: runtime_for(name, backend())._engine.facts for name in DEVICES}
        _gaps.extend(find_gaps(stock, reached, facts))
        if _gaps:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    if _gaps:
        terminalreporter.section("stock shaders that no test reached", red=True)
        for gap in _gaps:
            terminalreporter.line(gap)
