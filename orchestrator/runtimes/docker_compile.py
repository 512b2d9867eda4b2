"""Compiles torch in a container, whose build trees stay in a volume of the engine's."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from docker.types import LogConfig, Mount

from ..model.errors import MatrixError
from .commands import run_logged
from .container import OWNER_LABEL
from .engine import Engine, engine_errors
from .leftovers import owner
from .protocol import BuildJob

VOLUME = "torch-matrix-build-trees"
# The container ends with its input, which ends with the client, even at a kill -9.
_TIED_TO_ITS_INPUT = """
trap 'exit 143' TERM; exec 3<&0
{ cat <&3; kill $$; } >/dev/null 2>&1 &
sh /matrix/common/run.sh "$@" 3<&- & wait $!
"""
_WITH_AN_OPEN_INPUT = 'mkfifo "$0" && exec "$@" <>"$0"'


def compile_in_a_container(engine: Engine, image: str, job: BuildJob, secret: Path) -> None:
    """Leaves the wheel in the context. The image is removed."""
    api, context = engine.api, job.context
    mounts = [Mount("/matrix/cache", VOLUME)]
    copied = {"common": "common", "inputs/compile": "inputs"}
    if engine.is_here and job.recipe.compiles_torch:  # a package is built in place
        mounts.append(Mount("/matrix/work/source", str(context / "source"), "bind", read_only=True))
    else:
        copied["source"] = "work/source"
    with engine_errors("create a container to compile in"):
        container = api.create_container(
            image,
            entrypoint=["sh", "-c", _TIED_TO_ITS_INPUT, "sh"],
            command=["compile.py", "/matrix/work"],
            environment={"JOBS": str(job.compile_jobs), "NVIDIA_VISIBLE_DEVICES": "void"},
            stdin_open=True,
            labels={OWNER_LABEL: owner()},
            host_config=api.create_host_config(
                network_mode="host",
                mounts=mounts,
                security_opt=["label=disable"],
                log_config=LogConfig(type="none"),
            ),
        )["Id"]

    def run(*arguments: str | Path, by: Sequence[str | Path] = ()) -> None:
        run_logged([*by, *engine.command(), *arguments], engine.variables, job.log, job.hear)

    try:
        for name, place in copied.items():
            run("cp", f"{context / name}/.", f"{container}:/matrix/{place}")
        run("cp", secret, f"{container}:/matrix/network")
        run("start", "-ai", container, by=["sh", "-c", _WITH_AN_OPEN_INPUT, f"{secret}.input"])
        run("cp", f"{container}:/matrix/work/wheel", context / "wheel")
    finally:
        with contextlib.suppress(MatrixError), engine_errors("remove a container"):
            api.remove_container(container, force=True)
            api.remove_image(image)


def size_of_the_trees(engine: Engine) -> int | None:
    """None where there are none."""
    with engine_errors("list its volumes"):
        if not engine.api.volumes({"name": VOLUME}).get("Volumes"):
            return None
        sizes = (v.get("UsageData") for v in engine.api.df()["Volumes"] if v["Name"] == VOLUME)
        return max(int((next(sizes, None) or {}).get("Size", 0)), 0)


def remove_the_trees(engine: Engine) -> None:
    with engine_errors("remove the build trees"):
        engine.api.remove_volume(VOLUME)
