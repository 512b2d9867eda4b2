"""Against a real engine."""

import base64
import contextlib
import functools
import http.server
import json
import os
import subprocess
import threading
import uuid

import pytest

from orchestrator.hosts.machine import Machine
from orchestrator.model.cell import Environment
from orchestrator.model.device import Device, Gpu
from orchestrator.model.errors import MatrixError
from orchestrator.model.hosts import Host
from orchestrator.plan.planning import Selection, make_plan
from orchestrator.runtimes.docker import DockerRuntime
from orchestrator.runtimes.engine import buildkit_client
from orchestrator.runtimes.protocol import WORKER_PACKAGE, Mounts
from orchestrator.runtimes.worker import pack

from ..conftest import BASE
from ..support.packages import TORCH_COST, torch_files, write_wheel

GPU = Gpu(0, "GPU-8f6c1d2e-0000-0000-0000-000000000000", "H100", (9, 0), "580.0")


def test_the_engine_gets_the_device_request_that_the_cli_sends(engine):
    command = [buildkit_client(), "create", "--gpus", f"device={GPU.uuid}", BASE]
    theirs = engine.containers.get(subprocess.check_output(command, text=True).strip())
    sandbox = DockerRuntime(Host()).open(
        Environment("docker", BASE, "python3"), Device((GPU,)), Mounts()
    )
    try:
        ours = engine.containers.get(sandbox.id).attrs["HostConfig"]["DeviceRequests"]
        assert ours == theirs.attrs["HostConfig"]["DeviceRequests"]
        assert ours[0]["DeviceIDs"] == [GPU.uuid]
        with pytest.raises(MatrixError, match="NVIDIA Container Toolkit"):
            sandbox.start()
    finally:
        sandbox.close()
        theirs.remove()


@pytest.mark.parametrize(("names", "asked"), [(["0", "all"], "0"), (["all"], "all")])
def test_podman_gives_a_container_its_cdi_device(podman, cdi_spec, names, asked, tmp_path):
    cdi_spec(names)
    runtime = DockerRuntime(Host())
    assert runtime.engine.lacks_for_gpus() is None
    box = runtime.open(
        Environment("docker", BASE, "python3"), Device((GPU,)), Mounts({"in": tmp_path})
    )
    probe = """import os, socket
print(os.environ["GIVEN"], os.environ["CUDA_VISIBLE_DEVICES"], len(socket.if_nameindex()),
      os.statvfs("/tmp/matrix/data/in").f_flag & os.ST_RDONLY, input())"""
    (tmp_path / "probe.py").write_text(probe)
    with contextlib.closing(box):
        box.put(pack({f"{WORKER_PACKAGE}/__main__.py": tmp_path / "probe.py"}))
        box.start()
        box.send("heard")
        assert b"".join(box.output()).decode().split() == [asked, GPU.uuid, "1", "1", "heard"]


def test_auto_takes_venvs_where_the_engine_could_not_finish(project, engine, tmp_path, monkeypatch):
    project.write("matrix.yaml", "axes: {torch: 2.7.0}")
    assert "Runtime: docker" in project.run("plan").stdout

    machine = Machine()
    machine.gpus = [GPU]
    plan = make_plan(Selection(project.folder / "matrix.yaml"), machine)
    assert plan.runtime == "venv"
    assert "needs the NVIDIA Container Toolkit" in plan.choices[0]

    client = tmp_path / "bin/docker"
    client.parent.mkdir()
    client.write_text('#!/bin/sh\n[ "$1" = --version ] && echo Docker version 27.0.1\n')
    client.chmod(0o755)
    monkeypatch.setenv("PATH", str(client.parent))
    assert "Runtime: venv (a Docker engine answers, but building" in project.run("plan").stdout
    assert "docker-buildx" in project.run("doctor").stdout
    failure = project.run("build", "--runtime", "docker", code=3).stdout
    assert "docker-buildx" in failure
    assert "pull" not in failure


def test_a_deleted_cuda_image_gives_way_to_ubuntu(project, index, make_image, registry):
    tag = make_image("RUN rm /usr/bin/apt-get", f"{registry.address}/library/ubuntu:22.04")
    index.add_torch("2.7.0", cuda="12.6")
    mirror = f"mirrors: {{registry: '{registry.address}'}}"
    project.write("matrix.yaml", f"runtime: docker\n{mirror}\naxes: {{torch: 2.7.0, base: cuda}}")
    assert project.json("build")["cells"][0]["resolved"]["base"].startswith(tag)


def test_a_benchmark_container_is_sealed(project, engine, make_image):
    base = make_image("USER 1234")
    project.write("secret.txt", "not listed")
    project.write("inputs/a", "")
    project.write(
        "bench.py",
        f"""
        import os, shutil, socket

        def bench_sealed():
            assert "eth0" not in dict(socket.if_nameindex()).values()
            assert shutil.disk_usage("/dev/shm").total > 1 << 29
            assert set(os.listdir(".")) - {{"__pycache__"}} == {{"bench.py"}}
            assert not os.path.exists({str(project.folder)!r})
            assert os.statvfs(os.environ["MATRIX_DATA"] + "/in").f_flag & os.ST_RDONLY
            return lambda: None
        """,
    )
    axes = f"axes: {{base: '{base}', install: preinstalled}}"
    project.write("matrix.yaml", f"{axes}\ndata: {{in: inputs}}\nbenchmarks: [bench.py]")
    cell = project.json("run", "--rounds", 1)["cells"][0]
    assert cell["benchmarks"]["sealed"]["status"] == "ok"
    assert {path.stat().st_uid for path in project.folder.rglob("*")} == {os.getuid()}
    assert engine.containers.list(all=True, filters={"ancestor": cell["environment"]}) == []


def test_images_are_labelled_and_share_layers(project, index, engine):
    index.add_torch("2.7.0", cost=uuid.uuid4().int)
    for version in ("1.0", "2.0"):
        index.add("tool", version)
    axes = f"axes: {{base: '{BASE}', torch: 2.7.0, pip.tool: [1.0, 2.0]}}"
    project.write("matrix.yaml", f"{axes}\n{TORCH_COST}")
    images = [engine.images.get(c["environment"]) for c in project.json("build")["cells"]]
    assert [image.labels["torch-matrix.axis.pip.tool"] for image in images] == ["1.0", "2.0"]
    first, second = (image.attrs["RootFS"]["Layers"] for image in images)
    assert first[:3] == second[:3]  # the base, Python and torch
    assert first[3] != second[3]


class _PrivateIndex(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}":
            super().do_GET()
        else:
            self.send_error(401)


def test_credentials_reach_the_index_and_nothing_else(project, engine, tmp_path, monkeypatch):
    version = f"2.7.0+x{uuid.uuid4().hex}"
    write_wheel(tmp_path / "site/torch", "torch", "2.5.1", torch_files("2.5.1"))
    write_wheel(tmp_path / "site/tool", "tool", version)
    handler = functools.partial(_PrivateIndex, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.delenv("PIP_NO_INDEX")
        monkeypatch.setenv("PIP_INDEX_URL", f"http://me:hunter2@127.0.0.1:{server.server_port}/")
        axes = f"axes: {{base: '{BASE}', torch: 2.5.1, pip.tool: {version}}}"
        project.write("matrix.yaml", f"{axes}\n{TORCH_COST}")
        cell = project.json("run", "--rounds", 1)["cells"][0]
        server.shutdown()
    assert b"hunter2" not in b"".join(engine.images.get(cell["environment"]).save())
    written = [*project.folder.rglob("*"), *(tmp_path / "cache").rglob("*")]
    assert not [path for path in written if path.is_file() and b"hunter2" in path.read_bytes()]


_BANNER = r"""
RUN mkdir -p /opt/nvidia && printf '#!/bin/sh\necho == CUDA ==\nexec "$@"\n' \
    >/opt/nvidia/nvidia_entrypoint.sh && chmod +x /opt/nvidia/nvidia_entrypoint.sh
ENTRYPOINT ["/opt/nvidia/nvidia_entrypoint.sh"]
"""
_MIRROR = "mirrors: {registry: 127.0.0.1:9}\n"  # never asked: the images are already there


def test_the_default_base_gets_a_python_and_a_compiler_and_loses_its_own_driver(
    project, index, make_image
):
    tag = "127.0.0.1:9/nvidia/cuda:12.6.3-runtime-ubuntu22.04"
    make_image(
        f"""{_BANNER}RUN apt-get purge -y -qq --auto-remove python3.11-minimal \\
            && mkdir -p /usr/local/cuda-12.6/compat && ln -s cuda-12.6 /usr/local/cuda \\
            && touch /usr/local/cuda/compat/libcuda.so.1""",
        tag,
    )
    index.add_torch("2.7.0", cuda="12.6")
    axes = "axes: {torch: 2.7.0, python: 3.11}"
    project.write("matrix.yaml", f"runtime: docker\n{_MIRROR}{axes}\n{TORCH_COST}")
    cell = project.json("run", "--rounds", 1)["cells"][0]
    assert cell["resolved"]["base"].startswith(f"{tag}@sha256:")
    assert cell["observed"]["python"].startswith("3.11")
    headers = "$(python -c \"import sysconfig; print(sysconfig.get_path('include'))\")"
    compiles = f"echo '#include <Python.h>' | $each -I{headers} -fsyntax-only -"
    script = f"for each in 'cc -xc' 'c++ -xc++'; do {compiles}; done; ls -A /usr/local/cuda/"
    looked = project.run("shell", "torch=2.7.0", "--", "sh", "-ec", script)
    assert looked.stdout.strip() == "== CUDA =="


def test_an_nvcr_base_keeps_its_torch_or_replaces_it_cleanly(project, index, make_image, tmp_path):
    theirs = "2.7.0a0+7c8ec84dab.nv25.3"
    wheel = write_wheel(tmp_path, "torch", theirs, torch_files(theirs, cost=10, cuda="12.8"))
    site = "/usr/local/lib/python3.11/dist-packages"
    make_image(
        f"""{_BANNER}
        COPY {wheel.name} /tmp/torch.zip
        RUN python3 -m zipfile -e /tmp/torch.zip {site} && mkdir /etc/pip \\
            && printf 'torch=={theirs}\\nvision==0.5\\n' >/etc/pip/constraint.txt
        ENV PIP_CONSTRAINT=/etc/pip/constraint.txt UV_CONSTRAINT=/etc/pip/constraint.txt
        ENV TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1 LD_LIBRARY_PATH={site}/torch/lib:/usr/local/cuda/lib
        """,
        "127.0.0.1:9/nvidia/pytorch:25.03-py3",
        [wheel],
    )
    index.add_torch("2.6.0", cost=30, cuda="12.4")
    index.add("vision", "1.0", requires=["torch"])
    setups = f"""setups:
  plain: {{base: '{BASE}', torch: 2.6.0}}
  kept: {{base: 'nvcr:25.03'}}
  replaced: {{base: 'nvcr:25.03', torch: 2.6.0}}
"""
    project.write("matrix.yaml", f"{_MIRROR}{setups}requirements: [vision]\n{TORCH_COST}")
    cells = project.json("run", "--rounds", 1)["cells"]
    assert [cell["observed"]["torch"] for cell in cells] == ["2.6.0", theirs, "2.6.0"]
    run = project.stored()
    seen = {p.cell: run.fingerprints[p.fingerprint] for p in run.processes}
    _, kept, replaced = (seen[cell["id"]] for cell in cells)
    assert kept["packages"]["vision"] == replaced["packages"]["vision"] == "1.0"
    assert kept["variables"]["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"] == "1"
    assert "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE" not in replaced["variables"]
    assert "torch/lib" in kept["variables"]["LD_LIBRARY_PATH"]
    assert replaced["variables"]["LD_LIBRARY_PATH"] == "/usr/local/cuda/lib"


def test_a_launcher_of_the_base_sees_the_cells_package(project, make_image, index, tmp_path):
    launcher = tmp_path / "launch"
    launcher.write_text("#!/usr/bin/python3\nimport mylib\nprint('took', mylib.VERSION)")
    base = make_image("COPY --chmod=755 launch /usr/local/bin/", files=[launcher])
    index.add("mylib", "2.0")
    project.write(
        "matrix.yaml",
        f"""
        axes: {{base: "{base}", install: preinstalled, pip.mylib: "2.0"}}
        benchmarks:
          - {{name: by_name, command: PYTHONPATH=src launch, metric: 'took (.+)'}}
          - {{name: by_path, command: /usr/local/bin/launch, metric: 'took (.+)'}}
        """,
    )
    results = project.json("run", "--rounds", 1)["cells"][0]["benchmarks"]
    assert [result["seconds"] for result in results.values()] == [2, 2]


@pytest.mark.slow
def test_why_finds_a_package_between_images_and_a_tag_between_nvcrs(
    project, index, engine, make_image, registry, tmp_path, monkeypatch
):
    site = "/usr/local/lib/python3.11/dist-packages"
    libraries = {v: index.add("lib", v, {"lib.py": f"COST = {v}"}) for v in "12"}
    for month, cost, library in (("01", 10, "1"), ("02", 30, "1"), ("03", 30, "2")):
        theirs = f"2.7.0a0+7c8ec84.nv25.{month[1]}"
        wheels = [
            write_wheel(tmp_path, "torch", theirs, torch_files(theirs, cost)),
            libraries[library],
        ]
        lines = [f"COPY {w.name} /w.zip\nRUN python3 -m zipfile -e /w.zip {site}" for w in wheels]
        tag = f"{registry.address}/nvidia/pytorch:25.{month}-py3"
        engine.images.push(make_image("\n".join(lines), tag, wheels))
    monkeypatch.setenv("MATRIX_REGISTRY_MIRROR", registry.address)
    (project.folder / "large.bin").write_bytes(bytes(3 << 20))
    project.write(
        "train.py",
        """
        import lib, torch
        assert open("large.bin", "r+b").write(b"x")
        print(f"took {torch.COST * lib.COST:.3f} ms")
        """,
    )
    options = ["--format", "json", "--metric", r"took (\S+)", "--rounds", 3]
    done = project.run("why", "nvcr:25.01", "nvcr:25.03", *options, "--", "python", "train.py")
    found = [(c["axis"], c["first_bad"]) for c in json.loads(done.stdout)["causes"]]
    assert found == [("torch", "nvcr:25.02"), ("pip.lib", "2")]
    assert "pip install torch" not in json.loads(done.stdout)["summary"]
    assert not any((project.folder / "large.bin").read_bytes())
