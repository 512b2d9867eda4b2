import signal
import subprocess

import docker
import pytest

from ..conftest import BASE, ENGINE
from ..support import services
from ..support.project import causes
from ..support.services import need, wait_until

WORK = """
    benchmarks:
      - {name: work, command: sh work.sh, metric: 'took (\\S+)', unit: ms}
    """


def two_hosts(project, tmp_path, second, extra=""):
    """Slow only with A=1 on pc2, whose data says so."""
    for name, penalty in (("pc1", 0), ("pc2", 20)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "penalty").write_text(str(penalty))
    project.write("work.sh", "echo took $((10 + A * $(cat $MATRIX_DATA/in/penalty)))")
    project.write(
        "matrix.yaml",
        f"""
    hosts:
      pc1: {{docker: "{ENGINE}"}}
      pc2: {{{second}, data: {{in: {tmp_path}/pc2}}}}
    data: {{in: {tmp_path}/pc1}}
    {extra}
    axes: {{base: "{BASE}", install: preinstalled, host: [pc1, pc2], env.A: [0, 1]}}{WORK}""",
    )


def statuses(report):
    return {(cell["axes"]["host"], cell["status"]) for cell in report["cells"]}


def test_over_ssh_and_a_registry_with_an_engine_stopped_in_mid_run(
    project, tmp_path, second_engine, sshd, registry
):
    url = second_engine.url.replace("unix://", "ssh://pc2")
    two_hosts(project, tmp_path, f'docker: "{url}"', f"registry: {registry.address}")
    assert "to pc2 through" in project.run("build").stderr
    (image,) = docker.APIClient(second_engine.url).images()
    assert image["RepoDigests"][0].startswith(f"{registry.address}/torch-matrix@sha256:")

    with project.start("bench", "--rounds", 4) as process:
        next(line for line in process.stderr if "round 1 of 4 on pc2" in line)
        second_engine.stop()
        process.communicate()
    assert process.returncode == 3
    assert statuses(project.json("report", code=3)) == {("pc1", "ok"), ("pc2", "failed")}
    assert project.stored().rounds_on("pc1") == 4

    second_engine.start()
    report = project.json("bench", "--resume")
    assert causes(report) == [("work", "slower", {"host": "pc2", "env.A": "1"})]
    assert (report["findings"][0]["from"], report["findings"][0]["ratio"]) == (
        {"host": "pc1", "env.A": "0"},
        pytest.approx(3),
    )
    assert project.stored().rounds_on("pc1") == 4
    assert not docker.APIClient(second_engine.url).containers(all=True)


@pytest.mark.slow
def test_a_context_with_tls_and_no_registry(project, tmp_path, engine, scratch, monkeypatch):
    port, pem = services.free_port(), scratch / "ca.pem"
    make = [need("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    make += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", scratch / "key.pem", "-out", pem]
    subprocess.run(make, check=True, capture_output=True)
    (scratch / "cert.pem").write_bytes(pem.read_bytes())
    options = ["--tlsverify", "--tlscacert", pem, "--tlscert", pem, "--tlskey", scratch / "key.pem"]
    url = f"tcp://127.0.0.1:{port}"
    two_hosts(project, tmp_path, f'docker: "{url}", tls: {scratch}')

    down = project.json("run", "--rounds", 1, code=3)
    assert statuses(down) == {("pc1", "ok"), ("pc2", "failed")}
    with services.docker_engine(scratch, "--host", url, *options):
        assert statuses(project.json("bench", "--resume")) == {("pc1", "ok"), ("pc2", "ok")}

        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "config"))
        (tmp_path / "config").mkdir()
        (tmp_path / "config/config.json").write_text("{}")
        endpoint = f"host={url},ca={pem},cert={pem},key={scratch}/key.pem"
        subprocess.run(["docker", "context", "create", "session", "--docker", endpoint], check=True)
        matrix = project.folder / "matrix.yaml"
        matrix.write_text(matrix.read_text().replace(f'"{url}", tls: {scratch}', "session"))
        found = project.json("isolate", "--rounds", 3)
        assert causes(found) == [("work", "slower", {"host": "pc2", "env.A": "1"})]


def on_slurm(project, axes, pause=0):
    project.write("work.sh", f"sleep {pause}; echo took $((10 * A))")
    hosts = "hosts: {big: {slurm: {partition: main, jobs: 2, cpus: 2}}}"
    axes = f"axes: {{{axes}, install: preinstalled, host: big, env.A: [1, 2]}}"
    project.write("matrix.yaml", f"\n    {hosts}\n    {axes}{WORK}")


def queue(*options):
    return subprocess.check_output(["squeue", "-h", "-o%i", *options], text=True).split()


def test_slurm_with_apptainer_survives_scancel(project, make_image, slurm):
    need("apptainer")
    entry = "/opt/nvidia/nvidia_entrypoint.sh"
    script = r'#!/bin/sh\necho == CUDA ==\nCUDA_ENTERED=1 exec "$@"\n'
    base = make_image(f"RUN mkdir /opt/nvidia && printf '{script}' >{entry} && chmod +x {entry}")
    on_slurm(project, f"base: '{base}'")
    with project.start("run", "--rounds", 3) as process:
        job = next(line for line in process.stderr if "submitted job" in line).split()[2]
        wait_until(lambda: job in queue("--states=running"))
        subprocess.run(["scancel", job], check=True)
        errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert f"job {job} ended as CANCELLED; its round is submitted again" in errors
    report = project.json("report")
    assert causes(report) == [("work", "slower", {"env.A": "2"})]
    assert [cell["benchmarks"]["work"]["rounds"] for cell in report["cells"]] == [3, 3]
    assert report["cells"][0]["observed"]["python"].startswith("3.11")
    assert all(f["variables"]["CUDA_ENTERED"] for f in project.stored().fingerprints.values())


def test_ctrl_c_cancels_our_jobs_and_no_others(project, slurm):
    theirs = ["sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true"]
    other = subprocess.check_output(theirs, text=True).strip()
    on_slurm(project, f"python: {project.python}", pause=600)
    with project.start("bench") as process:
        wait_until(lambda: len(queue("--states=running")) == 2)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=30)
    wait_until(lambda: queue() == [other], 30)
    subprocess.run(["scancel", other], check=True)


def test_a_round_that_ended_after_a_kill_is_kept(project, slurm):
    on_slurm(project, f"python: {project.python}")
    with project.start("bench", "--rounds", 1) as process:
        next(line for line in process.stderr if "submitted job" in line)
        process.kill()
    wait_until(lambda: not queue())
    assert "submitted" not in project.run("bench", "--resume").stderr
    assert project.stored().rounds_on("big") == 1


def test_a_refused_job_fails_its_cells_with_the_reason(project, slurm):
    on_slurm(project, f"python: {project.python}")
    matrix = project.folder / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("main", "absent"))
    assert "partition" in project.json("bench", code=3)["cells"][0]["reason"]


def test_a_job_from_within_another_gets_all_its_cpus(project, slurm, monkeypatch):
    for name, value in {"JOB_ID": "99", "MEM_PER_CPU": "1", "MEM_PER_GPU": "1"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    on_slurm(project, f"python: {project.python}")
    # This cluster binds no cores, so only the request shows what a real one would give.
    script = f"{project.folder}/results/*/jobs/*/${{SLURM_JOB_ID}}_submission.sh"
    project.write("work.sh", f"sed -n 's/^srun.*--cpus-per-task=/took /p' {script}")
    cell = project.json("bench", "--rounds", 1)["cells"][0]
    assert cell["benchmarks"]["work"]["seconds"] == pytest.approx(0.002)


@pytest.mark.parametrize(
    ("setting", "reason"),
    [("time: 1h", "allows jobs of 5 min"), ("options: {time: '60'}", "would never start")],
)
def test_a_job_that_could_never_start_fails_with_the_reason(project, slurm, setting, reason):
    on_slurm(project, f"python: {project.python}")
    matrix = project.folder / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("jobs: 2", f"jobs: 1, {setting}"))
    assert reason in project.json("bench", code=3)["cells"][0]["reason"]
    wait_until(lambda: not queue())


def test_slurm_where_there_is_none_is_an_error(project, monkeypatch):
    on_slurm(project, f"python: {project.python}")
    monkeypatch.setenv("PATH", str(project.folder))
    assert "needs Slurm" in project.run("run", code=2).stderr
