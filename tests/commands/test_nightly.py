import json
import os
import re
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from xml.etree import ElementTree

import pytest

from orchestrator.store.nightly_state import NightlyStateFile

from ..support.packages import LIBRARY_MATRIX
from ..support.project import causes
from ..support.services import need

NIGHTLY = ("nightly", "--rounds", 3)


@pytest.fixture
def webhook(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = server.refusals.pop() if server.refusals else 200
            status = 400 if server.refuses(body) else status
            server.messages += [body] * (status == 200)
            server.times.append(time.monotonic())
            self.send_response(status)
            if status == 429:
                self.send_header("Retry-After", "2")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages, server.refusals, server.times = [], [], []
        server.refuses = lambda body: False
        monkeypatch.setenv("MATRIX_WEBHOOK", f"http://127.0.0.1:{server.server_port}/secret-path")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_ten_nights_give_two_messages(project, library, webhook):
    project.matrix("source.mylib: main", LIBRARY_MATRIX)
    for night in range(1, 11):
        library.commit(f"Before night {night}", {"notes": f"{night}"})
        if night == 6:
            culprit = library.commit("Check <every> bound", {"mylib.py": "COST = 15"})
            library.commit("Tidy", {"notes": ""})
        if night == 9:
            library.git("revert", "--no-edit", culprit)
        project.run(*NIGHTLY, "--bisect", "10m", code=int(6 <= night < 9))
        assert len(webhook.messages) == (night >= 6) + (night >= 9)
    first, second = webhook.messages
    assert f"First bad commit: {culprit[:10]} Check &lt;every&gt; bound" in first["text"]
    assert first["opened"][0]["ratio"] == pytest.approx(1.5)
    assert second["summary"].startswith("Fixed: source.mylib")

    changes = project.json("history")["changes"]
    assert [(c["axes"]["source.mylib"], round(c["ratio"], 2)) for c in changes] == [
        ("main", 1.5),
        ("main", 0.67),
    ]
    assert "source.mylib" in changes[0]["changed"]
    assert "2 lasting changes" in (project.folder / "results/index.html").read_text()


@pytest.mark.slow
def test_a_slower_machine_is_not_blamed_and_accept_ends_an_alert(
    project, library, webhook, monkeypatch, tmp_path
):
    slowed = LIBRARY_MATRIX.replace(
        "mylib.COST", 'mylib.COST * int(open("/%s").read())' % (tmp_path / "x")
    )
    project.matrix("source.mylib: main", slowed)
    (tmp_path / "x").write_text("1")
    project.run(*NIGHTLY)
    (tmp_path / "x").write_text("2")
    library.commit("Harmless", {"notes": ""})
    assert project.json(*NIGHTLY)["verdict"] == "none"

    project.run("accept")  # or the first build would stay, until enough nights had cleared this one

    # The accepted environment survives `clean`, and is rebuilt if it is lost anyway.
    assert len(project.json("clean", "--all")["removed"]) > 1
    (accepted,) = tmp_path.glob("cache/venvs/*")
    (accepted / "matrix-labels.json").unlink()

    sha = library.commit("Slow", {"mylib.py": "COST = 20"})
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    webhook.refusals += [503] * 3
    result = project.run(*NIGHTLY, "--junit", "out.xml", "--format", "json", code=1)
    assert causes(json.loads(result.stdout)) == [("work", "slower", {"source.mylib": sha})]
    assert "sends the message again" in result.stderr and "secret-path" not in result.stderr
    assert "2.00x slower" in (tmp_path / "summary.md").read_text()
    assert ElementTree.parse(project.folder / "out.xml").find("testsuite").get("failures") == "1"

    webhook.refusals += [500]
    library.commit("Slower", {"mylib.py": "COST = 40"})
    project.run(*NIGHTLY, code=1)
    assert [round(m["opened"][0]["ratio"]) for m in webhook.messages] == [2, 4]
    project.run("accept")
    project.run(*NIGHTLY)
    assert len(webhook.messages) == 2


def test_a_failure_alerts_once_and_again_when_mended(project, library, webhook):
    project.matrix("source.mylib: main", LIBRARY_MATRIX)
    library.commit("Break", {"mylib.py": "def"})
    for _ in range(2):
        project.run(*NIGHTLY, code=3)
    library.commit("Mend", {"mylib.py": "COST = 10"})
    project.run(*NIGHTLY)
    project.write("skip.py", "import unittest\ndef bench_a(): raise unittest.SkipTest('no')")
    project.matrix("", "benchmarks: [skip.py]")
    project.run(*NIGHTLY, code=3)
    assert [m["summary"].split(":")[0] for m in webhook.messages] == [
        "Failed",
        "Fixed",
        "Nothing was measured",
    ]


def test_a_broken_matrix_alerts(project, webhook):
    project.write("matrix.yaml", "axes: [")
    project.run("nightly", code=2)
    assert "matrix.yaml:1" in webhook.messages[0]["text"]


def test_two_nightlies_never_overlap(project):
    project.printing("10", "")
    with NightlyStateFile(project.folder / "results", project.folder / "matrix.yaml").held():
        assert "still running" in project.run(*NIGHTLY, code=3).stderr
    project.run(*NIGHTLY)


def test_a_message_that_is_refused_is_kept_and_holds_up_no_later_one(project, webhook):
    webhook.refuses = lambda body: "did not run" in body["text"].partition("\n")[0][:25]
    project.write("matrix.yaml", "axes: [")
    assert "refused a message with 400" in project.run("nightly", code=2).stderr
    project.printing("10", "")
    project.run("nightly", "--rounds", 1)
    assert [message["text"][:6] for message in webhook.messages] == ["Fixed:"]
    webhook.refuses = lambda body: body.keys() != {"text"}  # as a strict service does
    project.run("nightly", "--rounds", 1)
    assert webhook.messages[1]["text"].startswith("The nightly did not run")


def test_a_busy_service_gets_the_pause_and_the_format_that_it_asks_for(project, webhook):
    webhook.refusals += [429]
    project.write("matrix.yaml", "axes: [")
    project.run("nightly", "--webhook-format", "discord", code=2)
    assert "matrix.yaml:1" in webhook.messages[0]["content"]
    assert webhook.times[1] - webhook.times[0] >= 2


def run_as_cron_does(crontab, home):
    *settings, line = crontab.splitlines()
    assert max(map(len, crontab.splitlines())) < 1000
    variables = {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    variables |= dict(re.findall(r"^(\w+)='(.*)'$", "\n".join(settings), re.MULTILINE))
    command = line.split(None, 5)[5].replace("\\%", "%")
    subprocess.run(["sh", "-c", command], cwd=home, env=variables, check=True)


@pytest.mark.parametrize("length", [1, 800])
def test_cron_gets_this_shells_settings_and_no_secret(project, monkeypatch, tmp_path, length):
    project.printing("${#SLURM_CONF} * A", "")
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", "/usr/bin:/bin" + ":/gone" * 300)
    monkeypatch.setenv("SLURM_CONF", "x" * length)
    monkeypatch.setenv("https_proxy", "http://me:s3cret@proxy.invalid")
    done = project.run("schedule", "cron")
    assert ("https_proxy" in done.stderr, "s3cret" in done.stdout) == (True, False)
    project.write("../.config/torch-matrix/nightly.env", "A=7")
    run_as_cron_does(done.stdout, tmp_path)
    assert project.stored().processes[0].results["work"].seconds == pytest.approx(0.007 * length)


def test_schedules_pass_their_own_checkers(project, tmp_path):
    project.printing("10", "")
    odd = project.folder / 'it\'s 100% "$odd".yaml'
    (project.folder / "matrix.yaml").rename(odd)
    for scheduler in ("systemd", "github"):
        project.run("schedule", scheduler, "-f", odd.name, "--at", "3:05", "--write", "out")
    units = sorted(project.folder.glob("out/*.[st]*"))
    checked = subprocess.run(
        [need("systemd-analyze"), "verify", *units], capture_output=True, text=True
    )
    assert (checked.returncode, "torch-matrix" in checked.stderr, len(units)) == (0, False, 2)
    subprocess.run(
        [need("actionlint"), project.folder / "out/torch-matrix-nightly.yml"], check=True
    )

    crontab = project.run("schedule", "cron", "-f", odd, "--at", "3:05").stdout
    assert crontab.splitlines()[-1].startswith("5 3 * * * ")
    run_as_cron_does(crontab, tmp_path)
    assert project.stored().header.kind == "nightly"


def test_clean_removes_only_what_is_ours_and_old(project, index, runtime, tmp_path):
    index.add_torch("2.6.0", cost=101)
    index.add_torch("2.7.0", cost=102)
    project.write(
        "matrix.yaml", f"{runtime}  torch: [2.6.0, 2.7.0]\nbenchmarks: [{{command: 'true'}}]"
    )
    old, new = (cell["environment"] for cell in project.json("run", "--rounds", 1)["cells"])
    assert project.json("clean")["removed"] == []
    for mark in tmp_path.glob("cache/used/*"):
        os.utime(mark, (1e9, 1e9))
    project.run("build", "--only", "torch=2.7.0")
    for options in (["--dry-run"], []):
        assert [item["name"] for item in project.json("clean", *options)["removed"]] == [old]
    assert [item["name"] for item in project.json("clean", "--max-size", "0")["removed"]] == [new]
    project.run("report")
    project.run("clean", "--runs-older-than", "1ms")
    project.run("report", code=2)
