"""Nothing that a benchmark writes outlasts it, for any user and on any kind of machine."""

import hashlib
import http.server
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
import textwrap
import threading
from pathlib import Path

import pytest

from ..conftest import BASE
from ..support.machines import ORDINARY_USER, become
from ..support.project import ROOT

SYSTEM_PYTHON = "/usr/bin/python3"  # which an ordinary user can run
PRECIOUS = "a week of training"
TOOK = 'import os; print("took %.3f ms" % float(os.environ["V"]))'


class Machine:
    """A user's disk: a home, a scratch disk and a project."""

    def __init__(self, top, kind, user):
        self.top, self.kind, self.user = top, kind, user
        self.home, self.scratch, self.project = top / "home", top / "scratch", top / "a/b/project"
        for folder in (self.home, self.scratch, self.project, top / "tmp"):
            folder.mkdir(parents=True)
        self.python = sys.executable if user == os.getuid() else SYSTEM_PYTHON

    def write(self, path, text=PRECIOUS):
        (path := self.project / path).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def matrix(self, script, more="", axes="", entry="metric: 'took (\\S+ ms)'"):
        self.write("train.py", f"{textwrap.dedent(script)}\n{TOOK}\n")
        axes = f"{{python: {SYSTEM_PYTHON}, install: preinstalled, env.V: [10, 20], {axes}}}"
        benchmarks = f"benchmarks: [{{command: python train.py, {entry}}}]"
        self.write("matrix.yaml", f"runtime: venv\naxes: {axes}\n{benchmarks}\n{more}")

    def state(self):
        files = (path for top in (self.home, self.scratch, self.project) for path in top.rglob("*"))
        return {
            path: (facts.st_mode, path.is_file() and (facts.st_mtime_ns, digest_of(path)))
            for path in files
            if "results" not in path.parts and (facts := path.lstat())
        }

    def run(self, *arguments, code=0):
        subprocess.run(["chown", "-hR", f"{self.user}:{self.user}", self.top], check=True)
        variables = {
            "PATH": "/usr/bin:/bin",
            "PYTHONPATH": f"{ROOT}:{sysconfig.get_path('purelib')}",
            "PYTHONDONTWRITEBYTECODE": "1",
            "HOME": self.home,
            "TMPDIR": self.top / "tmp",
            "MATRIX_CACHE_DIR": self.top / "cache",
            "MATRIX_LOCK_DIR": self.top / "locks",
            "CUDA_VISIBLE_DEVICES": "",
        }
        done = subprocess.run(
            [self.python, "-m", "orchestrator", *map(str, arguments)],
            cwd=self.project,
            env=variables,
            preexec_fn=lambda: become(self.kind, self.user),
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done


def digest_of(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def machine_of(scratch):
    def make(kind, user=0):
        if os.getuid():
            pytest.skip("needs root, to run as another user")
        scratch.chmod(0o755)
        return Machine(scratch, kind, user)

    return make


@pytest.fixture(params=["overlay", "landlock"])
def kind(request):
    return request.param


@pytest.fixture(params=[0, ORDINARY_USER], ids=["root", "user"])
def machine(request, kind, machine_of):
    return machine_of(kind, request.param)


SAVES = """
    import glob, os, shutil, sqlite3, subprocess, tempfile
    from multiprocessing.shared_memory import SharedMemory

    assert not os.path.exists("out/new.pt"), "it would resume from another run's checkpoint"
    assert open("out/large.pt").read(6) == "a week"
    for folder in ("out", "outputs", os.path.expanduser("~/runs")):
        assert not os.system(f"echo three steps >{folder}/large.pt && rm {folder}/step*")
        open(f"{folder}/new.tmp", "w").write("three steps")
        os.replace(f"{folder}/new.tmp", f"{folder}/new.pt")
        assert open(f"{folder}/large.pt").read() == "three steps\\n"
        assert not glob.glob(f"{folder}/step*")
    os.chmod("out/kept.pt", 0o600), os.utime("outputs/kept.pt")
    with sqlite3.connect("study.db") as study:
        study.execute("insert into trials values (1)")
    os.rename("out/new.pt", "new.pt"), shutil.copy("new.pt", "out/new.pt")
    open(tempfile.mkdtemp() + "/x", "w").close()
    SharedMemory(f"{os.environ['NAME']}-{os.getpid()}", create=True, size=1000)
    print("took %.3f ms" % float(os.environ["V"]), flush=True)
    os.killpg(0, 9) if os.environ["V"] == "30" else os._exit(0)
"""


def with_checkpoints(machine):
    (machine.project / "outputs").symlink_to(machine.scratch)
    for folder in (machine.project / "out", machine.scratch, machine.home / "runs"):
        machine.write(folder / "large.pt", PRECIOUS * 200_000)
        for name in ("kept.pt", *(f"step{n}.pt" for n in range(310))):
            machine.write(folder / name)
    with sqlite3.connect(machine.project / "study.db") as study:
        study.execute("create table trials(x)")


def test_a_script_saves_its_checkpoints_and_the_disk_stays_as_it_was(machine):
    with_checkpoints(machine)
    machine.matrix(SAVES, "whole_folder: true", f"env.NAME: {machine.top.name}")
    before = machine.state()
    done = machine.run("bench", "--rounds", 3)
    assert "2.00x slower" in done.stdout
    assert "were thrown away" in done.stderr
    assert machine.state() == before
    assert not list((machine.top / "tmp").iterdir())
    assert not list(Path("/dev/shm").glob(f"{machine.top.name}*"))


@pytest.mark.parametrize(
    "harm",
    [
        "open(f, 'w').write('x')",
        "os.remove(f)",
        "os.truncate(f, 0)",
        "os.chmod(f, 0)",
        "os.rename(f, f + '.old')",
        "subprocess.run(['touch', f], check=True)",
    ],
)
def test_a_path_from_the_top_is_redirected_or_denied_by_name(machine_of, kind, harm):
    machine = machine_of(kind, ORDINARY_USER)
    file = machine.write(machine.scratch / "best.pt")
    machine.matrix(f"import os, subprocess; f = '{file}'; {harm}")
    before = machine.state()
    done = machine.run("bench", "--rounds", 1, code=0 if kind == "overlay" else 3)
    assert machine.state() == before
    assert kind == "overlay" or f"it tried to change {file}" in done.stderr


def test_a_function_and_a_shell_are_guarded_too(machine_of, kind):
    machine = machine_of(kind)
    machine.matrix("")
    machine.write(machine.home / "best.pt")
    machine.write("b.py", "import os\ndef bench_x():\n os.system('rm ~/best.pt')\n return int")
    machine.write(
        "matrix.yaml", f"axes: {{python: {SYSTEM_PYTHON}, install: preinstalled}}\nbenchmarks: b.py"
    )
    before = machine.state()
    machine.run("bench", "--rounds", 1)
    assert (
        machine.run(
            "shell", "install=preinstalled", "--", "sh", "-c", "rm ~/best.pt && ls ~"
        ).stdout
        == ""
    )
    assert machine.state() == before


@pytest.mark.parametrize("whole", ["true", "false"])
def test_only_what_is_writable_really_changes(machine, whole):
    script = f"""
        for path in ("logs/log", "{machine.scratch}/log", "log"):
            open(path, "a").write("x")
    """
    machine.matrix(script, f"writable: [logs, {machine.scratch}]\nwhole_folder: {whole}")
    machine.run("bench", "--rounds", 2)
    assert (machine.project / "logs/log").read_text() == "xxxx"
    assert (machine.scratch / "log").read_text() == "xxxx"
    assert not (machine.project / "log").exists()


def test_with_no_guard_nothing_runs_until_the_user_says_so(machine_of):
    machine = machine_of("neither")
    machine.matrix(f"open('{machine.scratch}/ran', 'w')")
    assert "writable: [/]" in machine.run("bench", code=3).stderr
    asked = ("env.V=10", "env.V=20", "--metric", "took (.+)", "--rounds", 2)
    assert "--writable /" in machine.run("why", *asked, "--", "python", "train.py", code=3).stderr
    assert not (machine.scratch / "ran").exists()
    machine.matrix(f"open('{machine.scratch}/ran', 'w')", "writable: [/]")
    machine.run("bench", "--rounds", 1)
    assert (machine.scratch / "ran").exists()


def test_a_model_is_fetched_in_the_first_round_only(machine):
    fetches = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            fetches.append(self.path)
            self.send_response(200), self.end_headers(), self.wfile.write(b"weights")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        machine.write(machine.home / ".cache/speech/old.pt")
        script = f"""
            import os, urllib.request
            if not os.path.exists(file := os.path.expanduser("~/.cache/speech/v2/new.pt")):
                os.makedirs(os.path.dirname(file))
                urllib.request.urlretrieve("http://127.0.0.1:{hub.server_port}/new.pt", file)
            assert open(file).read() == "weights"
            os.remove(os.path.expanduser("~/.cache/speech/old.pt"))
        """
        machine.matrix(script)
        before = machine.state()
        machine.run("bench", "--rounds", 4)
        hub.shutdown()
    assert len(fetches) <= 2
    assert machine.state() == before


def test_a_cell_that_waits_for_a_paused_ones_lock_runs_alone(project):
    lock = project.write("locks/gpu", "")
    project.write(
        "train.py",
        f"""
        import fcntl, os, time, torch
        fcntl.flock(lock := open("{lock}", "w"), fcntl.LOCK_EX)
        net = torch.nn.Identity()
        while True:
            net(time.sleep(float(os.environ["V"])))
        """,
    )
    rest = "writable: [locks]\nbenchmarks: [{command: python train.py, steps: 8, timeout: 60s}]"
    project.matrix("env.V: [0.02, 0.04]", rest, python=sys.executable)
    done = project.run("bench", "--rounds", 1, "--format", "json")
    assert "as if that one held a lock" in done.stderr
    old, new = (cell["benchmarks"]["train"]["seconds"] for cell in json.loads(done.stdout)["cells"])
    assert new / old == pytest.approx(2, rel=0.25)


def test_a_container_saves_checkpoints_in_a_stand_in_and_really_writes_only_where_told(
    project, engine
):
    project.write("out/large.pt", PRECIOUS * 200_000)
    project.write("train.sh", "set -e; echo x >out/large.pt; echo x >>logs/log; echo took 5")
    entry = "{command: sh train.sh, metric: 'took (.+)'}"
    axes = f"axes: {{base: {BASE}, install: preinstalled}}"
    project.write(
        "matrix.yaml", f"{axes}\nwhole_folder: true\nwritable: logs\nbenchmarks: [{entry}]"
    )
    project.run("run", "--rounds", 2)
    assert (project.folder / "out/large.pt").read_text().startswith(PRECIOUS)
    assert (project.folder / "logs/log").read_text() == "x\nx\n"


def test_no_byte_code_is_written_into_an_environment(project, tmp_path):
    shutil.copytree(Path(project.python).parents[1], venv := tmp_path / "venv", symlinks=True)
    (package := next(venv.glob("lib/*/site-packages")) / "mylib").mkdir()
    (package / "__init__.py").write_text("")
    project.write(
        "train.py", "import mylib, os; print('took', int(os.path.exists(mylib.__cached__)))"
    )
    entry = "{command: python train.py, metric: 'took (.+)'}"
    project.matrix(rest=f"benchmarks: [{entry}]", python=venv / "bin/python")
    assert project.json("bench", "--rounds", 1)["cells"][0]["benchmarks"]["train"]["seconds"] == 1
    assert not list(venv.rglob("*.pyc"))
