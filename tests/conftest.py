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
# Each takes 15 s or much more, on paths that shorter tests share. With them, CI would overrun.
_LONG = {
    "test_a_cell_that_runs_alone_waits_for_the_long_steps_that_another_has_met",
    "test_a_context_with_tls_and_no_registry",
    "test_a_fetched_torch_leaves_the_sides_setuptools_alone",
    "test_a_kept_tree_outlasts_a_kill_a_full_disk_and_a_hostile_flag",
    "test_a_private_build_and_a_variable_of_activation_share_the_blame",
    "test_a_repro_folder_installs_and_shows_the_slowdown",
    "test_a_repro_folder_times_a_function_in_each_runtime[docker]",
    "test_a_slow_dataset_is_named_as_data_loading",
    "test_a_slowdown_in_steps_is_found_and_its_repro_shows_it",
    "test_a_value_arrives_whole_and_secrets_stay_out[docker]",
    "test_a_wheel_against_its_source_names_install_and_isolate_finds_the_setting",
    "test_an_evaluation_between_epochs_is_counted_and_named",
    "test_bisect_a_listed_axis_at_another_value_backwards_and_with_two_steps",
    "test_bisect_goes_inside_a_merge",
    "test_both_back_ends_a_flag_and_a_release_beside_its_tag",
    "test_condas_build_is_told_from_its_release[versions1-costs1-cause1]",
    "test_condas_build_is_told_from_its_release[versions2-costs2-cause2]",
    "test_condas_build_is_told_from_its_release[versions3-costs3-cause3]",
    "test_kill_9_during_bisect",
    "test_kill_9_during_nightly",
    "test_kill_9_while_cells_take_turns",
    "test_podman_builds_and_measures",
    "test_settings_reach_functions_and_scripts_and_a_profiler_is_noticed",
    "test_the_report_names_the_first_bad_version",
    "test_why_finds_a_package_between_images_and_a_tag_between_nvcrs",
    "test_why_names_the_setting_of_a_users_own_build_when_it_may_compile",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in (item for item in items if item.name in _LONG):
        item.add_marker(pytest.mark.long)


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
