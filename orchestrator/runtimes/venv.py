"""The venv runtime: uv environments in the cache, or an interpreter taken as it is."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from ..model.cell import Environment
from ..model.device import Device
from ..model.errors import MatrixError
from ..model.faults import fault, retry_passing_faults, telling_lines
from ..model.network import Network
from ..model.recipe import STEPS, Base, Installed, Recipe
from ..model.text import digest
from ..spec.values import has_prefix
from ..store.files import folder_size
from .commands import run_logged, run_on_terminal
from .leftovers import temporary_folder
from .local import LocalSandbox, link_data
from .protocol import WORKER_PACKAGE, BuildJob, Mounts
from .worker import installed_worker

_FINISHED = "matrix-labels.json"  # written last, so a venv without it is half built
# A build sees nothing else of the shell, so that its recipe tells the whole story.
_KEPT_FOR_BUILDS = (
    *("PATH", "HOME", "USER", "LANG", "TMPDIR", "SSH_AUTH_SOCK", "XDG_CACHE_HOME", "XDG_DATA_HOME"),
    *("UV_CACHE_DIR", "UV_LINK_MODE", "UV_PYTHON_INSTALL_DIR"),
    *("CC", "CXX", "CUDAHOSTCXX", "CPATH", "LIBRARY_PATH", "LD_LIBRARY_PATH"),
)
_IDENTIFY = """
import json, os, sys
folders = [p for p in sys.path if "packages" in p and os.path.isdir(p)]
infos = [os.path.join(f, n) for f in folders for n in sorted(os.listdir(f)) if n.endswith("-info")]
def says(info, name, word):
    path = os.path.join(info, name)
    return os.path.isfile(path) and word in open(path, errors="replace").read()
def fits(i):
    compiled = "here" if says(i, "INSTALLER", "conda") else "same"
    return "any" if says(i, "WHEEL", "-none-any") else compiled
print(json.dumps([sys.executable, sys.version, [[i, os.stat(i).st_mtime, fits(i)] for i in infos]]))
"""


def _worker_variables(environment: Environment, device: Device) -> dict[str, str]:
    variables = {**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(g.uuid for g in device.gpus)}
    # A venv of ours keeps other packages out. An overlay must see just what its base sees.
    is_overlay = any(Path(environment.name).glob("lib/*/site-packages/_base.pth"))
    if environment.name != environment.python and not is_overlay:
        for name in ("PYTHONPATH", "PYTHONHOME"):
            variables.pop(name, None)
    return variables


class VenvRuntime:
    def __init__(self, cache: Path, network: Network) -> None:
        self._cache, self._network = cache, network
        self._bases: dict[str, Base] = {}
        self._lock = threading.Lock()

    def _variables(self) -> dict[str, str]:
        kept = {name: os.environ[name] for name in _KEPT_FOR_BUILDS if name in os.environ}
        return {**kept, **self._network.for_uv()}

    @retry_passing_faults
    def _find_python(self, version: str) -> str:
        if has_prefix(sys.version, version):
            return sys.executable

        def uv_python(*arguments: str) -> subprocess.CompletedProcess[str]:
            command = [find_uv_bin(), "python", *arguments, version]
            return subprocess.run(command, env=self._variables(), capture_output=True, text=True)

        find = ("find", "--system", "--no-project")
        if uv_python(*find).returncode and (install := uv_python("install", "--no-bin")).returncode:
            raise fault(
                f"Python {version} is not on PATH, and uv could not fetch it; install it, or give "
                f"an interpreter's path as `python`\n{telling_lines(install.stderr)}"
            )
        return uv_python(*find).stdout.strip()

    def _identify(self, reference: str) -> Base:
        path = reference if "/" in reference else self._find_python(reference)
        try:
            printed = subprocess.run(
                [path, "-B", "-c", _IDENTIFY], capture_output=True, timeout=120
            ).stdout
            executable, version, packages = json.loads(printed.splitlines()[-1])
        except (OSError, ValueError, IndexError, subprocess.TimeoutExpired):
            raise MatrixError(
                f"{path} doesn't run as a Python interpreter; check the path"
            ) from None
        # A venv built on it shares only the interpreter; an overlay shares the packages too.
        interpreter = digest([os.path.realpath(executable), version])
        contents = digest([path, interpreter, packages])
        named = ((Path(info).stem.split("-"), fits) for info, _, fits in reversed(packages))
        installed = {canonicalize_name(n[0]): Installed(n[1], fits) for n, fits in named if n[1:]}
        return Base(
            path, contents, interpreter, version.split()[0], packages=dict(installed.items())
        )

    def base(self, reference: str, refresh: bool = False) -> Base:
        with self._lock:
            if reference not in self._bases:
                self._bases[reference] = self._identify(reference)
            return self._bases[reference]

    def environment(self, recipe: Recipe) -> Environment:
        if recipe.target == "as-is":
            return Environment("venv", recipe.base.reference, recipe.base.reference)
        folder = self._cache / "venvs" / recipe.key
        return Environment("venv", str(folder), str(folder / "bin/python"))

    def has(self, environment: Environment) -> bool:
        finished = (
            environment.name == environment.python or Path(environment.name, _FINISHED).exists()
        )
        return finished and Path(environment.python).exists()

    def environments(self) -> list[Environment]:
        folders = (path.parent for path in sorted(self._cache.glob("venvs/*/pyvenv.cfg")))
        return [Environment("venv", str(folder), str(folder / "bin/python")) for folder in folders]

    def size(self, environment: Environment) -> int:
        return folder_size(Path(environment.name))

    def remove(self, environment: Environment) -> None:
        folder = Path(environment.name)
        if folder.parent == self._cache / "venvs":  # never an interpreter of the user's
            (folder / _FINISHED).unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)

    def build(self, job: BuildJob) -> None:
        recipe, uv = job.recipe, find_uv_bin()
        if recipe.target == "as-is":
            return
        compiling = recipe.target == "wheel"
        folder = job.context / "venv" if compiling else Path(self.environment(recipe).name)
        variables = {
            **self._variables(),
            "MATRIX_UV": uv,
            "CCACHE_DIR": str(self._cache / "ccache"),
            "MATRIX_TREES": str(self._cache / "trees"),
            "JOBS": str(job.compile_jobs),
        }

        def run_step(name: str, script: str, argument: str | Path) -> None:
            command: list[str | Path] = [
                folder / "bin/python",
                "-B",
                job.context / "common" / script,
                argument,
            ]
            inputs = {"MATRIX_INPUTS": str(job.context / "inputs" / name)}
            run_logged(command, {**variables, **inputs}, job.log, job.hear)

        shutil.rmtree(folder, ignore_errors=True)
        try:
            python = recipe.base.reference
            run_logged([uv, "venv", "--no-project", "--python", python, folder], variables, job.log)
            (folder / "base-python.txt").write_text(python)
            for name in STEPS:
                if recipe.steps[name].inputs:
                    run_step(name, "install.py", name)
            if compiling:
                run_step("compile", "compile.py", job.context)
        except MatrixError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        (folder / _FINISHED).write_text(json.dumps(job.labels, indent=1))

    def shell(self, environment: Environment, device: Device, mounts: Mounts, root: Path) -> int:
        link_data(mounts.data, root)
        worker = [str(root / WORKER_PACKAGE), "shell", str(root / "job.json")]
        return run_on_terminal(
            [environment.python, "-B", *worker], _worker_variables(environment, device)
        )

    def open(self, environment: Environment, device: Device, mounts: Mounts) -> LocalSandbox:
        root = temporary_folder()
        (root / WORKER_PACKAGE).symlink_to(installed_worker(self._cache, environment.python))
        link_data(mounts.data, root)
        return LocalSandbox(
            root, [environment.python, "-B"], _worker_variables(environment, device)
        )
