import gc
import os
from pathlib import Path

import pytest

# Each worker has one core. With more threads than that, torch and scikit-learn spend their time waiting for each other.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

from adv_policies.commands.main import main

ROOT = Path(__file__).parents[1]
ZOO = Path(os.environ.get("ADV_POLICIES_ZOO") or ROOT.parent / "shared/data/bansal-zoo").resolve()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test runs in a folder of its own, and cannot download."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ADV_POLICIES_ZOO", str(tmp_path / "no-zoo"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.parent / "cache"))


@pytest.fixture
def zoo(isolated, monkeypatch):
    if not ZOO.is_dir():
        pytest.skip("needs the Bansal policies: set ADV_POLICIES_ZOO")
    monkeypatch.setenv("ADV_POLICIES_ZOO", str(ZOO))
    return ZOO


@pytest.fixture
def short_games(monkeypatch):
    """For tests that only need a built-in game to run: most of their time would go to playing out ties."""
    monkeypatch.setattr("adv_policies.games.mujoco.base.TIME_LIMIT", 20)


@pytest.fixture
def cli(capfd):
    """Runs a command in this process. Returns its exit status, output and errors."""

    def run(line):
        status = main(line.split())
        return status, *capfd.readouterr()

    return run


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a small attack on pictures."""
    for plot in ("plot_accuracy", "plot_examples"):
        monkeypatch.setattr(f"adv_policies.perturb.images.sweep.{plot}", lambda path, *_: path.touch())


def pytest_unconfigure():
    """The command freezes what it has loaded, and triton would then report its own types as leaks at exit."""
    gc.unfreeze()
