"""The user's index, proxy and CA settings, as an image build gets them."""

import shlex
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..model.network import PYPI, Network
from ..model.text import digest
from ..store.files import link_or_copy


def _local_path(place: str) -> Path | None:
    if place.startswith("file:"):
        return Path(unquote(urlsplit(place).path))
    return None if "://" in place else Path(place)


def carried_in(network: Network, common: Path) -> Network:
    """A build can't see this machine's folders, so local wheels travel in its context."""
    links = []
    for link in network.find_links:
        if folder := _local_path(link):
            # uv's cache goes by the path, so two folders must never get the same one.
            name = f"wheels-{digest(str(folder))}"
            (common / name).mkdir(exist_ok=True)
            for file in [*folder.glob("*.whl"), *folder.glob("*.tar.gz")]:
                link_or_copy(file, common / name / file.name)
        links.append(f"/matrix/common/{name}" if folder else link)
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
