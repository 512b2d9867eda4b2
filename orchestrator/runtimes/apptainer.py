"""Our images as Apptainer files, for clusters that have no Docker. It builds nothing itself."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from filelock import FileLock

from ..model.cell import Environment
from ..model.device import Device
from ..model.errors import MatrixError
from . import host
from .commands import run_logged
from .leftovers import temporary_folder
from .local import LocalSandbox
from .protocol import Mounts

_EXEC = ("--silent", "exec", "--compat", "--no-privs")
# Sites set these to the users' disks, which a benchmark could then write to.
_MOUNTS_MORE = re.compile(r"(APPTAINER|SINGULARITY)_(BIND(PATH)?|MOUNT|HOME)")
_NO_NETWORK = ("--net", "--network=none", "--hostname=localhost")  # at which ranks meet
# `exec` skips it, and it is what turns on an NVCR image's forward-compatible driver.
_THROUGH_NVIDIAS_ENTRY_POINT = """
for entry in /opt/nvidia/nvidia_entrypoint.sh /usr/local/bin/nvidia_entrypoint.sh; do
    [ -x $entry ] && exec $entry "$@"
done
exec "$@"
"""


def program() -> str:
    if found := shutil.which("apptainer") or shutil.which("singularity"):
        return found
    raise MatrixError("images run under Slurm through Apptainer; install it, or use runtime: venv")


@cache
def can_drop_the_network(image: str) -> bool:
    """Some sites turn network namespaces off. The real start tells of any other fault."""

    def starts(*options: str) -> bool:
        command = [program(), *_EXEC, *options, image, "/bin/sh", "-c", ":"]
        return not subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode

    return starts(*_NO_NETWORK) or not starts()


class ApptainerImages:
    def __init__(self, cache: Path) -> None:
        self._folder = cache / "images"

    def of(self, image: Environment) -> Environment:
        file = self._folder / f"{image.name.rpartition(':')[2]}.sif"
        return Environment("apptainer", str(file), image.python, image.resolved)

    def has(self, environment: Environment) -> bool:
        return Path(environment.name).exists()

    def environments(self) -> list[Environment]:
        return [Environment("apptainer", str(f), "") for f in sorted(self._folder.glob("*.sif"))]

    def size(self, environment: Environment) -> int:
        return Path(environment.name).stat().st_size

    def remove(self, environment: Environment) -> None:
        Path(environment.name).unlink(missing_ok=True)

    def convert(self, archive: Iterable[bytes], environment: Environment, log: Path) -> None:
        """`archive` is the image as `docker save` gives it."""
        target, work = Path(environment.name), Path(environment.name).with_suffix(".work")
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir()
            try:
                with (work / "image.tar").open("wb") as file:
                    file.writelines(archive)
                command = [program(), "build", "--disable-cache", "--tmpdir", str(work)]
                source = f"docker-archive:{work / 'image.tar'}"
                run_logged([*command, work / "image.sif", source], os.environ, log)
                (work / "image.sif").replace(target)
            finally:
                shutil.rmtree(work, ignore_errors=True)

    def open(self, environment: Environment, device: Device, mounts: Mounts) -> LocalSandbox:
        root, locks = temporary_folder(), host.shared_lock_folder()
        binds = [(path, path, "") for path in (root, locks, *map(Path, mounts.writable))]
        binds += [(path, root / "data" / name, ",ro") for name, path in mounts.data.items()]
        # Without a folder on disk, its private /tmp is too small for a compiler.
        (root / "scratch").mkdir()
        command = [
            program(),
            *_EXEC,
            *(_NO_NETWORK if can_drop_the_network(environment.name) else ()),
        ]
        command += ["--workdir", str(root / "scratch"), *(["--nv"] if device.gpus else [])]
        for source, target, flags in binds:
            if not target.exists():
                target.mkdir(parents=True)
            fields = (
                f'"{k}={str(v).replace(chr(34), chr(34) * 2)}"'
                for k, v in (("src", source), ("dst", target))
            )
            command += ["--mount", f"type=bind,{','.join(fields)}{flags}"]
        # SingularityCE reads only its own prefix, and would then time on the first GPU.
        prefixes, gpus = ("APPTAINERENV_", "SINGULARITYENV_"), [gpu.uuid for gpu in device.gpus]
        variables = {k: v for k, v in os.environ.items() if not k.startswith(prefixes)}
        variables = {k: v for k, v in variables.items() if not _MOUNTS_MORE.fullmatch(k)}
        variables |= {f"{prefix}CUDA_VISIBLE_DEVICES": ",".join(gpus) for prefix in prefixes}
        command += [environment.name, "/bin/sh", "-c", _THROUGH_NVIDIAS_ENTRY_POINT, "sh"]
        return LocalSandbox(root, [*command, environment.python], variables)
