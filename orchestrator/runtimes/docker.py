"""The Docker runtime: images built by BuildKit from dockerfiles/, and run through the SDK."""

import contextlib
import re
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import docker
from docker.utils import parse_repository_tag
from pydantic import TypeAdapter
from uv import find_uv_bin

from ..model.cell import Environment
from ..model.device import Device, Gpu
from ..model.errors import MatrixError
from ..model.faults import fault, retry_passing_faults
from ..model.hosts import Host
from ..model.recipe import Base, Recipe
from ..model.text import digest
from ..spec.values import is_a_dockerfile
from ..store.files import link_or_copy
from ..worker.protocol import Job
from .build_network import carried_in, network_secret
from .commands import run_logged, run_on_terminal
from .container import OWNER_LABEL, ContainerSandbox
from .docker_compile import VOLUME, compile_in_a_container
from .engine import Engine, engine_errors
from .gpu_access import GpuAccess
from .leftovers import is_abandoned, temporary_folder
from .protocol import BuildJob, Mounts
from .worker import pack, worker_archive

REPOSITORY = "torch-matrix"
_PULLED = (
    "torch-matrix-pulled"  # a second name, of the images that were pulled or built as a cell's base
)
_VENV_PYTHON = "/opt/matrix/venv/bin/python"


class DockerRuntime:
    def __init__(self, host: Host, note_use: Callable[[str], None] = lambda _: None) -> None:
        self.engine, self._note_use = Engine(host), note_use
        self._api = self.engine.api
        self._bases: dict[str, Base] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        cdi = GpuAccess("cdi")
        self._possible_ways = [cdi] if self.engine.is_podman else [GpuAccess("hook"), cdi]
        self._working_way: GpuAccess | None = None
        self._clear_abandoned()

    def _clear_abandoned(self) -> None:
        with engine_errors("list its containers"):
            for container in self._api.containers(all=True, filters={"label": OWNER_LABEL}):
                if is_abandoned(container["Labels"][OWNER_LABEL]):
                    with contextlib.suppress(docker.errors.APIError):  # another command was first
                        self._api.remove_container(container["Id"], force=True, v=True)

    def gpus(self, environment: Environment) -> list[Gpu]:
        """As a container sees them, by the first way that works. Not every engine tells its own."""
        known = self.engine.gpu_ways
        others = [way for way in self._possible_ways if way.way not in [k.way for k in known]]
        for access in [*known, *others]:
            with contextlib.suppress(MatrixError):
                box = ContainerSandbox(self.engine, environment, None, access, Mounts(), "gpus")
                with contextlib.closing(box):
                    box.put(worker_archive(Job()))
                    box.start()
                    if found := re.search(rb"@matrix gpus (\[.+)", b"".join(box.output())):
                        self._working_way = access
                        return TypeAdapter(list[Gpu]).validate_json(found[1])
        return []

    def _gpu_access(self, environment: Environment, device: Device) -> GpuAccess:
        known = self.engine.gpu_ways
        with self._locks[""]:
            # A CDI spec goes stale when the driver is upgraded, and the hook may still work.
            if device.gpus and not self._working_way and len(known) > 1:
                self.gpus(environment)
        return self._working_way or [*known, *self._possible_ways][0]

    def layers(self, environment: Environment) -> list[str] | None:
        image = self._inspect(environment.name)
        return list(image["RootFS"]["Layers"]) if image else None

    def save(self, environment: Environment) -> Iterator[bytes]:
        with engine_errors(f"export {environment.name}"):
            yield from self._api.get_image(environment.name)

    def _inspect(self, reference: str) -> Mapping[str, Any] | None:
        with engine_errors(f"look up {reference}"):
            try:
                image: Mapping[str, Any] = self._api.inspect_image(reference)
            except docker.errors.NotFound:
                return None
            return image

    @retry_passing_faults
    def pull(self, reference: str) -> None:
        repository, tag = parse_repository_tag(reference)
        with engine_errors(f"pull {reference}"):
            # images.pull would drop these errors and hand back a stale image.
            for event in self._api.pull(repository, tag or "latest", stream=True, decode=True):
                if "error" in event:
                    raise fault(f"Docker could not pull {reference}: {event['error']}")

    @staticmethod
    def _was_pulled(image: Mapping[str, Any]) -> bool:
        return any(f"{_PULLED}:" in tag for tag in image["RepoTags"] or ())

    def idle_bases(self) -> list[Environment]:
        """The images that we pulled, and that no environment is built on."""
        with engine_errors("list its images"):
            images = self._api.images()
        used = {(image["Labels"] or {}).get("torch-matrix.base-id") for image in images}
        idle = (image for image in images if self._was_pulled(image) and image["Id"] not in used)
        return [Environment("docker", f"{_PULLED}:{image['Id'][-16:]}", "") for image in idle]

    def _remove_base(self, base: Environment) -> None:
        """Not one that the user has since given a name of their own."""
        if not (image := self._inspect(base.name)):
            return
        names = [tag for tag in image["RepoTags"] if f"{_PULLED}:" not in tag]
        for name in [*(names if len(names) == 1 else ()), base.name]:
            self._api.remove_image(name)
        self._bases = {name: own for name, own in self._bases.items() if own.id != image["Id"]}

    def _built_from(self, dockerfile: Path, refresh: bool) -> str:
        """In its own folder, as `docker build` would. The engine's cache makes it quick again."""
        tag = f"torch-matrix-base:{digest(str(dockerfile))}"
        command = [*self.engine.command(), "build", "--network=host", *["--pull"] * refresh]
        log = temporary_folder() / "log"
        try:
            run_logged(
                [*command, "-t", tag, "-f", dockerfile, dockerfile.parent],
                self.engine.variables,
                log,
            )
        except MatrixError as error:
            raise MatrixError(f"{dockerfile} doesn't build: {error}") from None
        finally:
            shutil.rmtree(log.parent)
        with engine_errors(f"tag {tag}"):
            self._api.tag(tag, _PULLED, self._api.inspect_image(tag)["Id"][-16:])
        return tag

    def base(self, reference: str, refresh: bool = False) -> Base:
        with self._locks[reference]:
            if reference not in self._bases and is_a_dockerfile(reference):
                self._bases[reference] = self.base(self._built_from(Path(reference), refresh))
            if reference not in self._bases:
                image = self._inspect(reference)
                if image is None or (refresh and image["RepoDigests"]):
                    self.engine.command()  # which fails if it could not build on the image
                    try:
                        self.pull(reference)
                    except MatrixError as error:
                        fix = "check the name, set mirrors.registry, or use runtime: venv"
                        raise MatrixError(f"{error}; {fix}") from None
                    is_ours, image = not image or self._was_pulled(image), self._inspect(reference)
                    if is_ours and image:
                        with engine_errors(f"tag {reference}"):
                            self._api.tag(image["Id"], _PULLED, image["Id"][-16:])
                assert image
                self._note_use(f"{_PULLED}:{image['Id'][-16:]}")
                variables = dict(
                    line.partition("=")[::2] for line in (image["Config"] or {}).get("Env") or ()
                )
                known = next((d.partition("@")[2] for d in image["RepoDigests"] or ()), None)
                self._bases[reference] = Base(reference, image["Id"], known, variables=variables)
            return self._bases[reference]

    def environment(self, recipe: Recipe) -> Environment:
        as_is = recipe.python["wanted"] if "/" in recipe.python["wanted"] else "python3"
        python = as_is if recipe.target == "as-is" else _VENV_PYTHON
        return Environment("docker", f"{REPOSITORY}:{recipe.key}", python)

    def has(self, environment: Environment) -> bool:
        return self._inspect(environment.name) is not None

    def environments(self) -> list[Environment]:
        with engine_errors("list its images"):
            images = self._api.images(filters={"label": "torch-matrix.recipe"})
        # An image built on one of ours has our labels, but not our tag.
        return [
            Environment("docker", name, _VENV_PYTHON)
            for image in images
            for name in [f"{REPOSITORY}:{image['Labels']['torch-matrix.recipe']}"]
            if name in [tag.rpartition("/")[2] for tag in image["RepoTags"] or ()]
        ]

    def size(self, environment: Environment) -> int:
        return int((self._inspect(environment.name) or {}).get("Size", 0))

    def remove(self, environment: Environment) -> None:
        with (
            engine_errors(f"remove {environment.name}"),
            contextlib.suppress(docker.errors.NotFound),
        ):
            if environment.name.startswith(_PULLED):
                self._remove_base(environment)
                return
            labels = self._api.inspect_image(environment.name)["Config"]["Labels"] or {}
            self._api.remove_image(environment.name)
            own = f"{_PULLED}:{labels.get('torch-matrix.base-id', '')[-16:]}"
            with contextlib.suppress(docker.errors.APIError):  # a container of the user's has it
                for base in (base for base in self.idle_bases() if base.name == own):
                    self._remove_base(base)

    def build(self, job: BuildJob) -> None:
        recipe, common, podman = job.recipe, job.context / "common", self.engine.is_podman
        image = self.environment(recipe).name
        # The host's network, so that its proxy, VPN and name servers work as they do for pip.
        command = [*self.engine.command(), "build", "--network=host"]
        # Podman's layer cache overlooks mounted files, and would give every cell the same packages.
        command += ["--layers=false", "--format=docker"] if podman else ["--progress=plain"]
        # Podman's client can't write a build's files out.
        in_a_container = recipe.compiles_torch or (recipe.target == "wheel" and podman)
        command += ["--target", "compiler" if in_a_container else recipe.target]
        command += ["--build-arg", f"JOBS={job.compile_jobs}"]
        if recipe.target == "wheel" and not in_a_container:
            command += ["--output", str(job.context / "wheel")]
        else:
            command += ["--tag", image]
            command += [
                f"--label=torch-matrix.{name}={value}" for name, value in job.labels.items()
            ]
        network = job.network
        if recipe.target != "as-is":
            link_or_copy(Path(find_uv_bin()), common / "uv")
            network = carried_in(network, common)
        secret = temporary_folder() / "network"
        try:
            secret.write_text(network_secret(network), encoding="utf-8")
            command += ["--secret", f"id=network,src={secret}"]
            command += ["--build-arg", f"BASE={recipe.base.reference}"]
            command += ["--build-arg", f"LIBRARY_PATH_KEPT={recipe.library_path}"]
            run_logged([*command, job.context], self.engine.variables, job.log, job.hear)
            if in_a_container:
                self._note_use(VOLUME)
                compile_in_a_container(self.engine, image, job, secret)
        finally:
            shutil.rmtree(secret.parent)

    def shell(self, environment: Environment, device: Device, mounts: Mounts, root: Path) -> int:
        files = {str(p.relative_to(root)): p for p in root.rglob("*") if p.is_file()}
        access = self._gpu_access(environment, device)
        box = ContainerSandbox(self.engine, environment, device.gpus, access, mounts, "shell")
        with contextlib.closing(box):
            box.put(pack(files))
            command = [*self.engine.command(), "start", "-ai", box.id]
            return run_on_terminal(command, self.engine.variables)

    def open(self, environment: Environment, device: Device, mounts: Mounts) -> ContainerSandbox:
        access = self._gpu_access(environment, device)
        return ContainerSandbox(self.engine, environment, device.gpus, access, mounts)
