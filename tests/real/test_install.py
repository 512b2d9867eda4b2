"""Installed as a user would: outside the checkout, and not as root."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from ..support.packages import TORCH_COST, Index, Repository
from ..support.project import ROOT
from ..support.services import need

NOBODY = 65534


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o777)
        yield Path(folder)


def package(kind, home):
    tree = Repository(home / "checkout")
    for name in ("orchestrator", "dockerfiles"):
        shutil.copytree(
            ROOT / name, tree.folder / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tree.folder)
    tree.commit("Copy")
    if kind == "git":
        return f"git+{tree.folder.as_uri()}"
    subprocess.run(
        [find_uv_bin(), "build", f"--{kind}", "-o", home / "dist", tree.folder], check=True
    )
    return next((home / "dist").glob("torch*"))


@pytest.mark.parametrize(
    ("kind", "python"), [("wheel", "oldest"), ("sdist", "newest"), ("git", "newest")]
)
def test_init_and_run(kind, python, home, own_index):
    venv, uv = home / "venv", find_uv_bin()
    subprocess.run([uv, "venv", "--python", need(f"python-{python}"), venv], check=True)
    subprocess.run([uv, "pip", "install", "--python", venv, package(kind, home)], check=True)
    shutil.rmtree(home / "checkout")
    for version, cost in (("2.6.0", 10), ("2.7.0", 80)):
        Index(home / "index").add_torch(version, cost=cost)
    variables = {
        "HOME": str(home),
        "PATH": f"{venv}/bin:/usr/bin:/bin",
        "DOCKER_HOST": os.environ["DOCKER_HOST"],
        "CUDA_VISIBLE_DEVICES": "",
        "MATRIX_LOCK_DIR": str(home / "locks"),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(home / "index"),
        "UV_PYTHON_DOWNLOADS": "never",
        "PYTHONPYCACHEPREFIX": str(home / "bytecode"),
    }
    user = {} if os.geteuid() else {"user": NOBODY, "group": NOBODY, "extra_groups": []}

    def matrix(*arguments):
        command, output = ["matrix", *arguments], {"capture_output": True, "text": True}
        done = subprocess.run(command, cwd=home, env=variables, **output, **user)
        assert not done.returncode, done.stdout + done.stderr
        return done.stdout

    assert matrix("--version").startswith("torch-matrix 0.")
    matrix("init")
    assert "dropout" in json.loads(matrix("plan", "--format", "json"))["benchmarks"]
    starter = home / "matrix.yaml"
    axes = starter.read_text().partition("\nbenchmarks:")[0]
    starter.write_text(f"{axes}\n{TORCH_COST}")  # the stand-in wheels can't run the suite
    assert matrix("run").startswith("torch 2.6.0 -> 2.7.0 makes work 8.00x slower")
    assert "8.00x slower" in next(home.glob("results/*/report.html")).read_text()
