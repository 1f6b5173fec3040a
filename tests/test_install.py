"""The package, installed outside the checkout in each way that users install it, runs an attack."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT
from helpers import TINY_COMMAND


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def what_docker_copies():
    """Using these as the source also shows that the image is given all that the package needs."""
    Path("source").mkdir()
    for line in (ROOT / "docker/Dockerfile").read_text().splitlines():
        for name in line.split()[1:-1] if line.startswith("COPY") else ():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, Path("source", name))
    return Path("source").resolve()


def wheel(source):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", source)
    return next(Path("dist").glob("*.whl"))


def git_url(source):
    if not shutil.which("git"):
        pytest.skip("needs git")
    for words in (
        "init -q",
        "add .",
        "-c user.name=test -c user.email=test@example.com commit -q --no-gpg-sign -m all",
    ):
        run("git", *words.split(), cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_copy_runs_an_attack(package):
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--target", "site"]
    run(sys.executable, "-m", "pip", "install", *options, package(what_docker_copies()))
    assert {path.name for path in Path("site").iterdir() if path.suffix != ".dist-info"} == {"adv_policies", "bin"}

    installed = os.environ | {"PYTHONPATH": str(Path("site").resolve())}
    where = "import adv_policies.envs as e, adv_policies.victims as v; print(e.__file__); print(v.__file__)"
    files = run(sys.executable, "-c", where, env=installed).splitlines()
    assert [Path(file).parents[2] for file in files] == [Path("site").resolve()] * 2
    assert "Adversary" in run("site/bin/adv-policies", *TINY_COMMAND.split(), "steps=1", env=installed)
