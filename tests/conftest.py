"""Every test gets its own cache and locks, and reaches no engine or index that it didn't set up."""

import os
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from .support.packages import LIBRARY, Index, Repository
from .support.project import Project

ENGINE = os.environ.get("DOCKER_HOST")
BASE = os.environ.get("MATRIX_TEST_BASE")
_OUTSIDE = dict(os.environ)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("MATRIX_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"no test may skip here: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each command compiles anew
    (tmp_path / "index").mkdir()
    for name, value in {
        "MATRIX_CACHE_DIR": tmp_path / "cache",
        "MATRIX_LOCK_DIR": tmp_path / "locks",
        "MATRIX_TORCH_INDEX": (tmp_path / "torch-index").as_uri(),
        "DOCKER_HOST": f"unix://{tmp_path}/no.sock",
        "CUDA_VISIBLE_DEVICES": "",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": tmp_path / "index",
        "UV_NO_CONFIG": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_CACHE_DIR": tmp_path / "uv",
        "OPENBLAS_NUM_THREADS": "1",
        **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "test"),
        **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "test@example.invalid"),
    }.items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture
def own_index(_isolated, monkeypatch, tmp_path_factory):
    """The package index that this machine installs from, for real build tools."""
    for name in ("PIP_NO_INDEX", "PIP_CONFIG_FILE", "UV_NO_CONFIG"):
        monkeypatch.delenv(name)
    for name, value in _OUTSIDE.items():
        if name.startswith(("PIP_", "UV_")) and "FIND_LINKS" not in name:
            monkeypatch.setenv(name, value)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "uv"))


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """An interpreter with no torch, so that a process takes a tenth of a second."""
    folder = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return str(folder / "bin/python")


@pytest.fixture
def project(tmp_path, bare_python):
    return Project(tmp_path / "project", bare_python)


@pytest.fixture
def index(tmp_path):
    return Index(tmp_path / "index")


@pytest.fixture
def library(tmp_path):
    """The repository that LIBRARY_MATRIX names, with one commit."""
    repository = Repository(tmp_path / "mylib")
    repository.commit("Start", {**LIBRARY, "mylib.py": "COST = 10"})
    return repository


@pytest.fixture
def engine(_isolated, monkeypatch):
    if not (ENGINE and BASE):
        pytest.skip("needs a Docker engine and a base image: `.ci/services start DIR` makes both")
    import docker

    monkeypatch.setenv("DOCKER_HOST", ENGINE)
    client = docker.from_env()
    yield client
    client.close()


@pytest.fixture
def make_image(engine, tmp_path):
    """Builds a base from the lines of a Dockerfile that starts from the test image."""
    from orchestrator.runtimes.engine import buildkit_client

    made = []

    def make(lines, tag=None, files=()):
        tag, context = tag or f"matrix-test/base:{uuid.uuid4().hex}", tmp_path / uuid.uuid4().hex
        context.mkdir()
        (context / "Dockerfile").write_text(f"FROM {BASE}\n{lines}\n")
        for file in map(Path, files):
            (context / file.name).write_bytes(file.read_bytes())
        command = [buildkit_client(), "build", "--network=host", "-t", tag, context]
        subprocess.run(command, check=True, env={**os.environ, "DOCKER_BUILDKIT": "1"})
        made.append(tag)
        return tag

    yield make
    for tag in made:
        engine.images.remove(tag, force=True)


@pytest.fixture(params=["venv", "docker"])
def runtime(request):
    """The first lines of a matrix, up to its own axes, for each runtime in turn."""
    if request.param == "venv":
        return "runtime: venv\naxes:\n"
    request.getfixturevalue("engine")
    return f"runtime: docker\naxes:\n  base: {BASE}\n"


@pytest.fixture
def make_compiler_base():
    """The test image with a toolchain, made once on the engine that DOCKER_HOST names."""
    from orchestrator.model.hosts import Host
    from orchestrator.runtimes.engine import Engine

    def make(tag="matrix-test/compiler:local"):
        engine = Engine(Host())
        if not engine.api.images(tag):
            with tempfile.TemporaryDirectory() as context:
                packages = "g++ make git ccache libpython3-dev"
                install = (
                    f"apt-get update && apt-get install -yqq --no-install-recommends {packages}"
                )
                Path(context, "Dockerfile").write_text(f"FROM {BASE}\nRUN {install}\n")
                command = [*engine.command(), "build", "--network=host", "-t", tag, context]
                subprocess.run(command, check=True, env=engine.variables)
        return tag

    return make
