"""Real trackers, pointed at a loopback server that notes what reaches it."""

import contextlib
import http.server
import importlib.util
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from orchestrator.worker.trackers import VARIABLES

HOLD_OFF = "from orchestrator.worker.trackers import hold_off; hold_off()\n"
MLFLOW_RUN = """
mlflow.set_experiment("trial")
with mlflow.start_run():
    mlflow.log_metric("loss", 1)
    os.chdir("..")
    mlflow.log_text("text", "note.txt")
mlflow.MlflowClient().create_registered_model("model")
"""
LIGHTNINGS_WAY = """
client = mlflow.tracking.MlflowClient(URL)
run = client.create_run(client.create_experiment(name="trial", artifact_location=URL))
client.log_text(run.info.run_id, "text", "note.txt")
"""
SCRIPTS = {
    "wandb-plain": "wandb.init().log({'loss': 1})",
    "wandb-online": "os.environ['WANDB_MODE'] = 'online'; wandb.login(); wandb.init(mode='online')",
    "mlflow-call": "mlflow.set_tracking_uri(URL)" + MLFLOW_RUN,
    "mlflow-environ": "os.environ['MLFLOW_TRACKING_URI'] = URL" + MLFLOW_RUN,
    "mlflow-client": LIGHTNINGS_WAY,
}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.send_error(400)

    do_POST = do_PUT = do_CONNECT = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def run(tmp_path):
    """Runs a script until it ends or the server hears from it. Gives its status and requests."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()

    def run(script, held_off=True):
        (tmp_path / "work").mkdir(exist_ok=True)
        variables = {
            **dict.fromkeys(("HOME", "TMPDIR"), str(tmp_path)),
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(Path(__file__).parents[2]),
            # As the proxy, the server also gets whatever is meant for a tracker's own address.
            **dict.fromkeys(("http_proxy", "https_proxy", "WANDB_BASE_URL"), url),
            "no_proxy": "127.0.0.1",
            "WANDB_API_KEY": "0" * 40,
            # So that the control counts the run's own requests.
            "WANDB_ERROR_REPORTING": "false",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            **(VARIABLES if held_off else {}),
        }
        process = subprocess.Popen(
            [sys.executable, "-c", f"{HOLD_OFF * held_off}import os\nURL = {url!r}\n{script}"],
            cwd=tmp_path / "work",
            env={name: value for name, value in variables.items() if value is not None},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        deadline = time.monotonic() + 60
        while process.poll() is None and not server.requests and time.monotonic() < deadline:
            time.sleep(0.02)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        return process.wait(), server.requests

    yield run
    server.shutdown()
    server.server_close()


def importing(package):
    if not importlib.util.find_spec(package):
        pytest.skip(f"needs {package}: the dev extra has it")
    return f"import {package}\n"


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_tracker_hears_from_a_script_only_without_us(run, name):
    script = importing(name.partition("-")[0]) + SCRIPTS[name]
    assert run(script) == (0, [])
    assert run(script, held_off=False)[1]


def test_a_local_store_stays_where_the_script_put_it(run, tmp_path):
    script = "mlflow.set_tracking_uri('file:own'); mlflow.set_experiment('trial')"
    assert run(importing("mlflow") + script) == (0, [])
    assert any((tmp_path / "work/own").glob("*/meta.yaml"))


def test_a_run_can_be_read_while_a_metric_is_half_written(run):
    script = """
mlflow.set_tracking_uri("file:own")
run_id = mlflow.start_run().info.run_id
mlflow.log_metric("loss", 2)
open(f"own/0/{run_id}/metrics/begun", "w").close()
assert mlflow.get_run(run_id).data.metrics["loss"] == 2
"""
    assert run(importing("mlflow") + script) == (0, [])


def test_another_release_keeps_working(run, tmp_path):
    (tmp_path / "work").mkdir()
    for name, source in {
        "swanlab": "def init(project, mode='cloud'): return project, mode",
        "trackio": "def init(project, space_id=None): return project, space_id",
        "clearml": "class Task:\n  @classmethod\n  def init(cls): return cls",
        "neptune": "",
    }.items():
        (tmp_path / f"work/{name}.py").write_text(source)
    script = """
import clearml, neptune, swanlab, trackio
assert swanlab.init("p", "cloud") == swanlab.init("p") == ("p", "disabled")
assert trackio.init("p", space_id="a/b") == ("p", None)
assert clearml.Task.init() is clearml.Task and not hasattr(swanlab, "login")
"""
    assert run(script) == (0, [])
