"""Which versions of a package the indexes offer."""

import threading
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    canonicalize_name,
    parse_sdist_filename,
    parse_wheel_filename,
)
from packaging.version import InvalidVersion, Version

from ..model.errors import MatrixError
from ..model.faults import retry_passing_faults, unanswered
from ..model.network import Network
from ..model.text import digest
from .local import wheel_file


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.files: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag == "a" and "data-yanked" not in attributes:
            self.files.append(unquote(urlsplit(attributes.get("href") or "").path).split("/")[-1])


def _offered(file: str, project: str, python: str | None) -> Iterator[Version]:
    try:
        if not file.endswith(".whl"):
            name, version = parse_sdist_filename(file)
            usable = project != "torch"  # a wheel never falls back to source
        else:
            name, version, _, tags = parse_wheel_filename(file)
            wanted = f"cp{''.join(python.split('.')[:2])}" if python else None
            usable = any(
                (tag.platform == "any" or ("linux" in tag.platform and "x86_64" in tag.platform))
                and (wanted in (None, tag.interpreter) or tag.abi in ("none", "abi3"))
                for tag in tags
            )
    except (InvalidWheelFilename, InvalidSdistFilename, InvalidVersion):
        return
    if usable and name == project:
        yield version


class Indexes:
    """Each page is fetched once for a command, and so is each failure."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._pages: dict[str, list[str] | MatrixError] = {}
        self._lock = threading.Lock()

    @retry_passing_faults
    def _download(self, url: str) -> str:
        import requests  # slow to import, and exact versions never need it

        trusted = urlsplit(url).hostname in [h.split(":")[0] for h in self._network.trusted_hosts]
        verify = False if trusted else str(self._network.ca_bundle or "") or True
        proxies = {
            k[:-6].lower(): v for k, v in self._network.passed_on.items() if k.endswith("_proxy")
        }
        try:
            response = requests.get(
                url, headers={"Accept": "text/html"}, verify=verify, proxies=proxies, timeout=60
            )
            # Object stores answer 403 for a page that doesn't exist.
            if response.status_code in (403, 404):
                return ""
            response.raise_for_status()
        except requests.RequestException as error:
            fix = "check the network, and the index that pip's or uv's settings name"
            raise unanswered(f"can't read {url}", error, fix) from None
        return response.text

    def _read(self, place: str) -> list[str]:
        links = _Links()
        if place.startswith(("http://", "https://")):
            links.feed(self._download(place))
            return links.files
        path = Path(unquote(urlsplit(place).path) if place.startswith("file:") else place)
        if (page := path / "index.html" if path.is_dir() else path).is_file():
            links.feed(page.read_text(encoding="utf-8"))
        return links.files + [file.name for file in path.glob("*")]

    def _files(self, place: str) -> list[str]:
        with self._lock:
            if place not in self._pages:
                try:
                    self._pages[place] = self._read(place)
                except MatrixError as error:
                    self._pages[place] = error
            page = self._pages[place]
        if isinstance(page, MatrixError):
            raise page
        return page

    def page(self, index: str, name: str) -> str | None:
        """The package's list of files on that index, as uv's --find-links takes it."""
        place = f"{index.rstrip('/')}/{name}/"
        if not self._files(place):
            return None
        listing = Path(unquote(urlsplit(place).path), "index.html")
        return f"{place}index.html" if place.startswith("file:") and listing.exists() else place

    def local_stamp(self, name: str, version: str) -> str | None:
        """Of the wheels in local folders, which people rebuild without a new version."""
        stem = f"{canonicalize_name(name).replace('-', '_')}-{version}-"
        folders = (Path(link.removeprefix("file://")) for link in self._network.find_links)
        wheels = [w for f in folders for w in f.glob("*.whl") if w.name.lower().startswith(stem)]
        return digest([wheel_file(wheel).digest for wheel in sorted(wheels)]) if wheels else None

    def versions(
        self, name: str, python: str | None = None, index: str | None = None
    ) -> list[Version]:
        """Oldest first: on `index`, or else wherever the user's own installs look."""
        project, network = canonicalize_name(name), self._network
        own = () if network.no_index else (network.index, *network.extra_indexes)
        places = [f"{url.rstrip('/')}/{project}/" for url in ([index] if index else own)]
        files = [
            f
            for place in (*places, *(() if index else network.find_links))
            for f in self._files(place)
        ]
        return sorted({version for file in files for version in _offered(file, project, python)})
