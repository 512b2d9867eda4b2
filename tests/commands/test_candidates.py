"""What `bisect` finds between two ends, for each kind of axis. The wheels are small stand-ins."""

import subprocess

import docker
import pytest

from orchestrator.model.network import Network
from orchestrator.resolve import between
from orchestrator.resolve.git import Repositories
from orchestrator.resolve.index import Indexes
from orchestrator.resolve.lineage import Lineage

from ..conftest import BASE, ENGINE
from ..support import services
from ..support.packages import LIBRARY, TORCH_COST, Repository, torch_files

QUICK = ("--rounds", 3)
# It finds cuDNN as the real one does, so the swap and the fingerprint are the real ones.
WITH_CUDNN = """
import ctypes, pathlib, types
from . import version
__version__ = version.__version__
_library = ctypes.CDLL(str(pathlib.Path(__file__).parents[1] / "nvidia/cudnn/lib/libcudnn.so.9"))
_C = types.SimpleNamespace(_cudnn=types.SimpleNamespace(getVersionInt=_library.cudnnGetVersion))
COST = {cost}
"""


def ends(report):
    return [(step["last_good"], step["first_bad"]) for step in report["steps"]]


@pytest.fixture
def add_cudnn(index, tmp_path):
    def add(version):
        major, minor, patch, _ = map(int, version.split("."))
        source = f"int cudnnGetVersion() {{ return {major * 10000 + minor * 100 + patch}; }}"
        command = [services.need("gcc"), "-shared", "-xc", "-", "-o", tmp_path / "lib.so"]
        subprocess.run([*command, "-Wl,-soname,libcudnn.so.9"], input=source, text=True, check=True)
        files = {"nvidia/cudnn/lib/libcudnn.so.9": (tmp_path / "lib.so").read_bytes()}
        index.add("nvidia-cudnn-cu12", version, files)

    return add


def add_torch(index, version, cuda, cudnn, cost):
    files = torch_files(version, cuda=cuda) | {"torch/__init__.py": WITH_CUDNN.format(cost=cost)}
    index.add("torch", version, files, [f"nvidia-cudnn-cu12=={cudnn}"])


def test_cudnn_is_really_swapped_or_skipped(project, runtime, index, add_cudnn):
    for version in ("9.5.1.17", "9.10.1.4", "9.10.2.21"):
        add_cudnn(version)
    add_torch(index, "2.7.0", "12.6", "9.5.1.17", 1)
    project.write(
        "matrix.yaml", f"{runtime}  torch: 2.7.0\n  cudnn: [bundled, 9.10, 8.9]\n{TORCH_COST}"
    )
    cells = project.json("run", "--rounds", 1)["cells"]
    assert [cell["observed"].get("cudnn") for cell in cells] == ["9.5.1", "9.10.2", None]
    assert (cells[1]["resolved"]["cudnn"], cells[2]["status"]) == ("9.10.2.21", "skipped")


def test_every_published_cudnn(project, index, add_cudnn):
    for version in ("9.5.1.17", "9.8.0.87", "9.10.2.21"):
        add_cudnn(version)
    add_torch(index, "2.7.0", "12.6", "9.5.1.17", "1 + (_library.cudnnGetVersion() > 90700)")
    project.write("matrix.yaml", f"axes: {{torch: 2.7.0, cudnn: [bundled, 9.10]}}\n{TORCH_COST}")
    assert ends(project.json("bisect", "cudnn", *QUICK)) == [("9.5.1.17", "9.8.0.87")]


def test_cuda_holds_cudnn_still(project, index, add_cudnn):
    for version in ("9.5.1.17", "9.7.1.26"):
        add_cudnn(version)
    add_torch(index, "2.7.0", "12.6", "9.5.1.17", 1)
    add_torch(index, "2.7.0+cu128", "12.8", "9.7.1.26", 2)
    project.write("matrix.yaml", f"axes: {{torch: 2.7.0, cuda: [12.6, 12.8]}}\n{TORCH_COST}")
    report = project.json("bisect", "cuda", *QUICK)
    assert ends(report) == [("12.6", "12.8")]
    assert {cell["observed"]["cudnn"] for cell in report["cells"]} == {"9.7.1"}


def test_torch_goes_from_wheels_to_the_commit_on_main(project, index, tmp_path, own_index):
    backend = LIBRARY["backend.py"].replace("mylib", "torch")
    tree = Repository(tmp_path / "pytorch")
    tree.commit(
        "Start", {**LIBRARY, "backend.py": backend, "torch.py": "__version__ = '1'\nCOST = 1"}
    )
    for version, cost in (("2.6.0", 1), ("2.7.0", 2)):
        if cost == 2:
            culprit = tree.commit("Slow down", {"torch.py": "__version__ = '1'\nCOST = 2"})
        tree.commit(f"Before {version}")
        tree.git("checkout", "--quiet", "-b", f"release/{version}")
        tree.commit(f"Release {version}")
        tree.git("tag", f"v{version}")
        tree.git("checkout", "--quiet", "main")
        index.add_torch(f"{version}+cpu", cost=cost)
    axes = "axes: {torch: [2.6.0, 2.7.0], cuda: cpu}\nsources: {torch: ../pytorch}"
    project.write("matrix.yaml", f"{axes}\n{TORCH_COST}")
    (step,) = project.json("bisect", "torch", "--compile", *QUICK)["steps"]
    assert (step["commit"], step["subject"]) == (culprit, "Slow down")


def test_a_nightly_stands_at_its_commit_on_main(tmp_path):
    tree = Repository(tmp_path / "pytorch")
    main = [tree.commit(f"Change {n}") for n in range(5)]
    tree.git("checkout", "--quiet", "--orphan", "nightly")
    for day in range(3):
        tree.commit(f"2026-03-0{day + 1} nightly release ({main[2 * day]})")
    tree.git("checkout", "--quiet", "main")
    lineage = Lineage(str(tree.folder), True, Repositories(tmp_path / "mirrors"))
    days = [f"nightly:2026-03-0{day}" for day in (1, 2, 3)]
    assert list(lineage.routes(days[0], days[2], days)) == [days, main]


def test_any_package(index):
    for version in ("1.9", "1.10", "1.11rc1", "1.11", "2.0"):
        index.add("tool", version)
    indexes = Indexes(Network(no_index=True, find_links=(str(index.folder),)))
    assert between.packages("tool", "latest", "1.9", None, indexes) == [
        "2.0",
        "1.11",
        "1.10",
        "1.9",
    ]


def test_nvcr_tags_from_a_real_registry(engine, tmp_path):
    api = docker.APIClient(ENGINE)
    with services.registry(tmp_path) as registry:
        repository = f"{registry.address}/nvidia/pytorch"
        for tag in ("24.12-py3", "25.01-py3", "25.01-py3-igpu", "25.03-py3"):
            api.tag(BASE, repository, tag)
            api.push(repository, tag)
            api.remove_image(f"{repository}:{tag}")
        found = between.nvcr("nvcr:24.12", "nvcr:latest", registry.address, Network())
    assert found == ["nvcr:24.12", "nvcr:25.01", "nvcr:25.03"]
