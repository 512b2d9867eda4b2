"""What every runtime must do for a worker."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

from orchestrator.hosts.machine import Machine
from orchestrator.model.cell import Environment
from orchestrator.model.device import Device, Gpu
from orchestrator.model.errors import MatrixError
from orchestrator.runtimes.apptainer import ApptainerImages
from orchestrator.runtimes.container import rooted
from orchestrator.runtimes.protocol import Mounts
from orchestrator.runtimes.worker import Worker, pack
from orchestrator.worker.protocol import Ask, Begin, Job, TaskSpec, Timed

from ..conftest import BASE
from ..support.packages import LIBRARY_MATRIX
from ..support.project import causes
from ..support.services import need, wait_until

IMAGE = Environment("docker", BASE, "python3")
SCRIPT = b"""
import os
assert open("given.txt").read() == "file"
assert open(os.environ["MATRIX_DATA"] + "/in/note").read() == "data"
assert os.environ["MODE"] == "a b; $c" and "HOME" not in os.environ
open("written", "w").close()
print("took 5")
"""


@pytest.fixture(params=["venv", "docker", "podman", "apptainer"])
def open_sandbox(request, tmp_path, bare_python):
    data = {
        "in": tmp_path / ("a b" if request.param == "podman" else "a, b")
    }  # it splits at commas
    data["in"].mkdir()
    (data["in"] / "note").write_text("data")
    if request.param == "venv":
        runtime, environment = (
            Machine().runtimes["venv"],
            Environment("venv", bare_python, bare_python),
        )
    else:
        request.getfixturevalue("podman" if request.param == "podman" else "engine")
        runtime, environment = Machine().runtimes["docker"], IMAGE
    if request.param == "apptainer":
        need("apptainer")
        archive, runtime = runtime.save(IMAGE), ApptainerImages(tmp_path)
        runtime.convert(archive, environment := runtime.of(IMAGE), tmp_path / "log")
    return lambda: runtime.open(environment, Device(), Mounts(data))


def job(command):
    task = TaskSpec("t", "command", {"t": None}, 600, command=command, metric=r"took (\d)")
    axes = {**Job().axes, "env": {"MODE": "a b; $c", "HOME": None}}
    return Job(tasks=[task], axes=axes, writable=["/"])


def is_running(word):
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if word.encode() in path.read_bytes():
                return True
    return False


def test_put_start_gate_get_and_close(open_sandbox):
    sandbox = open_sandbox()
    with contextlib.closing(Worker(sandbox)) as worker:
        worker.start(job("python s.py"), pack({"files/s.py": SCRIPT, "files/given.txt": b"file"}))
        assert sandbox.get("out/result.json") is None
        worker.run(["t"], Timed())
        outcome = worker.finish()
        assert outcome.results["t"]["samples"] == [5], outcome.log
        assert sandbox.get("files/written") == b""
        worker.close()

    mark = f"600.{os.getpid()}"
    sandbox = open_sandbox()
    with contextlib.closing(Worker(sandbox)) as worker:
        worker.start(job(f"setsid sleep {mark} & sleep {mark}"))
        worker.send(Begin("t"))
        wait_until(lambda: is_running(mark))
    wait_until(lambda: not is_running(mark), 20)

    with (
        contextlib.closing(Worker(open_sandbox())) as worker,
        pytest.raises(MatrixError, match="AttributeError"),
    ):
        worker.start(Job(tasks=[{}]))


def test_an_archive_for_an_engine_ends_at_its_end_marker():
    assert rooted(pack({"a": b"x" * 512})).endswith(b"x" + bytes(1024))


def test_podman_builds_and_measures(project, podman, index, library, make_compiler_base):
    index.add_torch("2.6.0")
    library.git("tag", "old")
    library.commit("Slow", {"mylib.py": "COST = 20"})
    axes = f"axes: {{base: '{make_compiler_base()}', torch: 2.6.0, source.mylib: [old, main]}}"
    project.write("matrix.yaml", f"\n    {axes}{LIBRARY_MATRIX}")
    assert causes(project.json("run", "--rounds", 3)) == [
        ("work", "slower", {"source.mylib": "main"})
    ]
    assert "Podman" in project.run("doctor").stdout
    assert len(project.json("clean", "--all")["removed"]) > 2


def test_each_benchmark_sees_only_the_gpus_that_it_asked_for(bare_python):
    seen = "len(os.environ['CUDA_VISIBLE_DEVICES'].split(','))"
    files = {"files/b.py": f"import os\ndef bench_f():\n print({seen})\n return int".encode()}
    command = f'python -c "import os; print({seen})"'
    tasks = [
        TaskSpec(f"{kind}{n}", kind, {kind: None}, gpus=n, file="b.py", function="bench_f")
        for kind in ("file", "command")
        for n in (2, 1)
    ]
    tasks = [task._replace(command=command) for task in tasks]
    device = Device(tuple(Gpu(n, f"GPU-{n}", "H", (9, 0), "580") for n in range(2)))
    environment = Environment("venv", bare_python, bare_python)
    with contextlib.closing(
        Worker(Machine().runtimes["venv"].open(environment, device, Mounts()))
    ) as worker:
        worker.start(Job(tasks=tasks), pack(files))
        worker.run([task.name for task in tasks], Timed())
        log = worker.finish().log
    assert [line for line in log.splitlines() if line.isdigit()] == ["2", "1", "2", "1"], log


def test_a_question_is_answered_on_all_the_cores_that_torch_has_threads_for():
    sandbox = (
        Machine()
        .runtimes["venv"]
        .open(Environment("venv", *[sys.executable] * 2), Device(), Mounts())
    )
    source = "import os\ndef step():\n    print('cores', len(os.sched_getaffinity(0)))"
    with contextlib.closing(Worker(sandbox)) as worker:
        worker.start(Job())
        worker.ask(Ask("screen", {"sources": {"a": source}}))
        assert f"cores {len(os.sched_getaffinity(0))}" in worker.finish().log
