"""What chat services, Slurm, registries and GitHub take, where no real one runs in the tests."""

import base64
import json
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from orchestrator.hosts.slurm import Status, gpu_request
from orchestrator.model.cell import Environment
from orchestrator.model.device import Device, Gpu
from orchestrator.model.errors import MatrixError
from orchestrator.model.network import Network
from orchestrator.model.nightly import Message
from orchestrator.nightly.webhook import payloads, service_of
from orchestrator.report import markdown
from orchestrator.report.assemble import make_report
from orchestrator.resolve.index import Indexes
from orchestrator.resolve.registry import monthly_releases
from orchestrator.runtimes.apptainer import ApptainerImages
from orchestrator.runtimes.protocol import Mounts
from orchestrator.worker import headroom, variables
from orchestrator.worker.protocol import Job

from .test_reports import report_of

LONG = Message("run", "@everyone <b> " * 5000 + "\n(matrix.yaml, run 1)")


@pytest.mark.parametrize(
    ("url", "keys", "most"),
    [
        ("https://hooks.slack.com/services/x", {"text"}, 50_000),
        ("https://chat.googleapis.com/v1/spaces/x/messages?key=k", {"text"}, 4500),
        ("https://discord.com/api/webhooks/1/x", {"content", "allowed_mentions"}, 2100),
        ("https://a.b.logic.azure.com:443/workflows/x", {"type", "attachments"}, 28_000),
    ],
)
def test_each_service_gets_its_own_keys_within_its_limit(url, keys, most):
    (payload,) = payloads(LONG, service_of(url))
    sent = json.dumps(payload, ensure_ascii=False)
    assert (payload.keys(), len(sent) < most, "run 1)" in sent) == (keys, True, True)


def test_an_address_that_only_looks_like_a_services_gets_our_json():
    assert service_of("https://discord.com.example.org/api") == "json"


def test_a_summary_stays_within_what_github_shows():
    report = report_of("bench-h100")
    (table,) = report.tables
    summary = markdown.job_summary(replace(report, tables=[replace(table, rows=table.rows * 900)]))
    assert ("1.52x slower" in summary, len(summary) < 5000) == (True, True)


@pytest.mark.parametrize(
    ("count", "options", "offered", "asked"),
    [
        (1, {}, ["gpu:a100:4(S:0-1)"], "gpu:1"),
        (1, {}, ["gpu:t4:2", "gpu:a100:4,mps:100", "gpu:t4:1"], "gpu:a100:1"),
        (2, {}, ["gpu:t4:1"] * 8 + ["gpu:a100:2"], "gpu:a100:2"),
        (1, {"constraint": "t4"}, ["gpu:t4:2", "gpu:a100:4"], "gpu:1"),
        (1, {"gpus": "a100:1"}, ["gpu:a100:4"], None),
        (0, {}, ["gpu:4"], None),
    ],
)
def test_a_job_asks_for_one_model_of_gpu(count, options, offered, asked):
    assert gpu_request(count, options, offered) == asked


def test_only_some_reasons_to_wait_are_for_ever():
    for_ever = ["PartitionTimeLimit", "QOSMaxWallDurationPerJobLimit", "AssocMaxGRESPerJob"]
    passing = ["Priority", "Resources", "QOSMaxJobsPerUserLimit", "AssocGrpCpuLimit"]
    assert [r for r in for_ever + passing if Status(waits_for=r).will_never_start] == for_ever


def test_rounds_on_two_models_of_gpu_are_noted():
    run = report_of("bench-h100").run
    other = {**next(iter(run.fingerprints.values())), "gpu": "Tesla T4"}
    processes = (*run.processes[:-1], replace(run.processes[-1], fingerprint="other"))
    mixed = replace(run, processes=processes, fingerprints={**run.fingerprints, "other": other})
    report = make_report(mixed, report_of("bench-h100").folder)
    assert "Tesla T4" in report.context
    assert any("ran on different GPUs" in note for note in report.notes)


def test_singularity_is_told_its_gpu_and_starts_without_a_network_namespace(tmp_path, monkeypatch):
    program = tmp_path / "singularity"
    program.write_text(
        '#!/bin/sh\ncase "$*" in *--net*) exit 255;; esac\n'
        "echo $SINGULARITYENV_CUDA_VISIBLE_DEVICES"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    image = Environment("apptainer", str(tmp_path / "a.sif"), "python3")
    device = Device((Gpu(2, "GPU-third", "H100", (9, 0), "580"),))
    sandbox = ApptainerImages(tmp_path).open(image, device, Mounts())
    sandbox.start()
    assert b"".join(sandbox.output()) == b"GPU-third\n"
    sandbox.close()


@pytest.mark.parametrize(("value", "kept"), [("/mine", "/mine:"), (None, "")])
def test_an_axis_of_library_paths_keeps_the_driver(tmp_path, monkeypatch, value, kept):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/lib:/.singularity.d/libs")
    axes = {"set": {}, "env": {"LD_LIBRARY_PATH": value}}
    found = variables.for_benchmarks(Job(axes=axes, root=str(tmp_path), is_container=True))
    assert found["LD_LIBRARY_PATH"] == f"{kept}/.singularity.d/libs"


def test_a_jobs_memory_limit_is_that_of_its_own_control_group(tmp_path, monkeypatch):
    for folder, limit in ((tmp_path, "max"), (tmp_path / "job", 64 << 20)):
        folder.mkdir(exist_ok=True)
        (folder / "memory.max").write_text(f"{limit}\n")
        (folder / "memory.current").write_text("0\n")
    monkeypatch.setattr(headroom, "cgroup_folders", lambda: [tmp_path / "job", tmp_path])
    assert headroom.memory_of_the_host() == 64 << 20


@pytest.mark.parametrize("scheme", ["Basic", "Bearer"])
def test_a_private_registry_is_asked_with_the_login_of_docker(scheme, tmp_path, monkeypatch):
    login = base64.b64encode(b"me:pass").decode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_for_a_token = scheme == "Basic" or self.path.startswith("/token")
            wanted = f"Basic {login}" if is_for_a_token else "Bearer t"
            is_let_in = self.headers["Authorization"] == wanted
            self.send_response(200 if is_let_in else 401)
            if not is_let_in:
                self.send_header("WWW-Authenticate", f'{scheme} realm="http://{host}/token"')
            self.end_headers()
            self.wfile.write(b'{"token": "t", "tags": ["25.03-py3"]}' * is_let_in)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text('{"auths": {}}')
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.raises(MatrixError, match="run `docker login"):
            monthly_releases(f"{host}/nvidia/pytorch", Network())
        (tmp_path / "config.json").write_text(json.dumps({"auths": {host: {"auth": login}}}))
        assert monthly_releases(f"{host}/nvidia/pytorch", Network()) == ["25.03"]
        server.shutdown()


def test_an_index_that_does_not_answer_gives_the_reason_and_is_tried_again(monkeypatch):
    pauses = []
    monkeypatch.setattr("time.sleep", pauses.append)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        index = f"http://127.0.0.1:{closed.getsockname()[1]}/simple"
        with pytest.raises(MatrixError, match=r"simple/: \[Errno 111\] Connection refused; check"):
            Indexes(Network())._download(f"{index}/")
    assert len(pauses) == 2
