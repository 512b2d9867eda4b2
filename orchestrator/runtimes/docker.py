"""The Docker runtime: images built by BuildKit from dockerfiles/, and run through the SDK."""

import contextlib
import os
import shlex
import tempfile
import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import docker
from docker.utils import parse_repository_tag
from uv import find_uv_bin

from ..model.cell import Environment
from ..model.device import Device
from ..model.faults import fault, retry_passing_faults
from ..model.network import PYPI, Network
from ..model.recipe import Base, Recipe
from ..store.files import link_or_copy
from .commands import run_logged, run_on_terminal
from .container import ContainerSandbox
from .engine import buildkit_client, connect, engine_errors
from .protocol import BuildJob
from .worker import pack

REPOSITORY = "torch-matrix"
_VENV_PYTHON = "/opt/matrix/venv/bin/python"


def _local_path(place: str) -> Path | None:
    if place.startswith("file:"):
        return Path(unquote(urlsplit(place).path))
    return None if "://" in place else Path(place)


def _carried_in(network: Network, common: Path) -> Network:
    """A build can't see this machine's folders, so local wheels travel in its context."""
    links = []
    for i, link in enumerate(network.find_links):
        if folder := _local_path(link):
            (common / f"wheels{i}").mkdir(exist_ok=True)
            for file in [*folder.glob("*.whl"), *folder.glob("*.tar.gz")]:
                link_or_copy(file, common / f"wheels{i}" / file.name)
        links.append(f"/matrix/common/wheels{i}" if folder else link)
    return replace(
        network,
        index=PYPI if _local_path(network.index) else network.index,
        no_index=network.no_index or bool(_local_path(network.index)),
        extra_indexes=tuple(url for url in network.extra_indexes if not _local_path(url)),
        find_links=tuple(links),
    )


def network_secret(network: Network) -> str:
    """The shell text that run.sh reads. It writes files only under $PRIVATE, which goes with it."""
    variables = network.for_uv()
    lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    for name, file in (("SSL_CERT_FILE", network.ca_bundle), ("NETRC", network.netrc)):
        if file:
            contents = shlex.quote(file.read_text(errors="replace"))
            lines += [f'export {name}="$PRIVATE/{name}"', f'printf %s {contents} >"${name}"']
    if network.ca_bundle:
        lines.append('export GIT_SSL_CAINFO="$SSL_CERT_FILE" CURL_CA_BUNDLE="$SSL_CERT_FILE"')
    # apt reads only the lower-case names.
    lines += [
        f'export {n.lower()}="${n}"'
        for n in variables
        if n.endswith("_PROXY") and n.lower() not in variables
    ]
    return "\n".join(lines) + "\n"


class DockerRuntime:
    def __init__(self) -> None:
        self._client = connect()
        self._bases: dict[str, Base] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    @cached_property
    def info(self) -> Mapping[str, Any]:
        with engine_errors("describe itself"):
            info: Mapping[str, Any] = self._client.info()
            return info

    def _inspect(self, reference: str) -> Mapping[str, Any] | None:
        with engine_errors(f"look up {reference}"):
            try:
                image: Mapping[str, Any] = self._client.api.inspect_image(reference)
            except docker.errors.NotFound:
                return None
            return image

    @retry_passing_faults
    def _pull(self, reference: str) -> None:
        repository, tag = parse_repository_tag(reference)
        with engine_errors(f"pull {reference}"):
            # images.pull would drop these errors and hand back a stale image.
            for event in self._client.api.pull(
                repository, tag or "latest", stream=True, decode=True
            ):
                if "error" in event:
                    raise fault(f"Docker could not pull {reference}: {event['error']}")

    def base(self, reference: str, refresh: bool = False) -> Base:
        with self._locks[reference]:
            if reference not in self._bases:
                image = self._inspect(reference)
                if image is None or (refresh and image["RepoDigests"]):
                    self._pull(reference)
                    image = self._inspect(reference)
                assert image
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
            images = self._client.api.images(filters={"label": "torch-matrix.recipe"})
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
            self._client.api.remove_image(environment.name)

    def build(self, job: BuildJob) -> None:
        recipe, common = job.recipe, job.context / "common"
        # The host's network, so that its proxy, VPN and name servers work as they do for pip.
        command = [buildkit_client(), "build", "--progress=plain", "--network=host"]
        command += ["--target", recipe.target, "--build-arg", f"JOBS={job.compile_jobs}"]
        if recipe.target == "wheel":
            command += ["--output", str(job.context / "wheel")]
        else:
            command += ["--tag", self.environment(recipe).name]
            command += [
                f"--label=torch-matrix.{name}={value}" for name, value in job.labels.items()
            ]
        network = job.network
        if recipe.target != "as-is":
            link_or_copy(Path(find_uv_bin()), common / "uv")
            network = _carried_in(network, common)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as secret:
            secret.write(network_secret(network))
            secret.flush()
            command += ["--secret", f"id=network,src={secret.name}"]
            command += ["--build-arg", f"BASE={recipe.base.reference}"]
            command += ["--build-arg", f"LIBRARY_PATH_KEPT={recipe.library_path}"]
            run_logged([*command, job.context], {**os.environ, "DOCKER_BUILDKIT": "1"}, job.log)

    def shell(
        self, environment: Environment, device: Device, data: Mapping[str, Path], root: Path
    ) -> int:
        files = {str(p.relative_to(root)): p for p in root.rglob("*") if p.is_file()}
        box = ContainerSandbox(self._client, self.info, environment, device, data, "shell")
        with contextlib.closing(box):
            box.put(pack(files))
            return run_on_terminal([buildkit_client(), "start", "-ai", box.id], os.environ)

    def open(
        self, environment: Environment, device: Device, data: Mapping[str, Path]
    ) -> ContainerSandbox:
        return ContainerSandbox(self._client, self.info, environment, device, data)
