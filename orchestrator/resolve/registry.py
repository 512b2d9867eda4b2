"""The tags that a registry has for a repository, for `nvcr:latest`."""

import re
from typing import TYPE_CHECKING
from urllib.parse import urljoin, urlsplit

from ..model.errors import MatrixError
from ..model.faults import retry_passing_faults, unanswered
from ..model.network import Network

if TYPE_CHECKING:
    import requests


def _is_loopback(host: str) -> bool:
    return bool(re.match(r"(localhost|127\.[\d.]+)(:|$)", host))


def _login(host: str) -> tuple[str, str] | None:
    """What `docker login` stored, in its file or with a helper."""
    from docker import auth, errors  # slow to import, and rarely needed

    try:
        found = auth.load_config().resolve_authconfig(host) or {}
    except errors.DockerException as error:
        raise MatrixError(f"can't read the login for {host}: {error}") from None
    stored = {key.lower(): value for key, value in found.items()}
    return (stored["username"], stored["password"]) if stored.get("password") else None


def _sign_in(session: "requests.Session", asked: str, host: str, name: str) -> None:
    challenge = dict(re.findall(r'(\w+)="([^"]*)"', asked))
    if asked.lower().startswith("basic"):
        session.auth = _login(host)
        return
    realm = urlsplit(challenge.pop("realm"))
    login = _login(host) if realm.scheme == "https" or _is_loopback(realm.netloc) else None
    challenge["scope"] = f"repository:{name}:pull"
    response = session.get(realm.geturl(), params=challenge, auth=login, timeout=60)
    response.raise_for_status()
    token = response.json().get("token") or response.json()["access_token"]
    session.headers["Authorization"] = f"Bearer {token}"


@retry_passing_faults
def _tags(repository: str, network: Network) -> list[str]:
    import requests  # slow to import, and rarely needed

    host, _, name = repository.partition("/")
    scheme = "http" if _is_loopback(host) else "https"  # as Docker does
    url: str | None = f"{scheme}://{host}/v2/{name}/tags/list"
    tags: list[str] = []
    with requests.Session() as session:
        session.verify = str(network.ca_bundle or "") or True
        try:
            while url:
                response = session.get(url, timeout=60)
                if asked := response.headers.get("WWW-Authenticate"):
                    _sign_in(session, asked, host, name)
                    response = session.get(url, timeout=60)
                response.raise_for_status()
                tags += response.json()["tags"] or []
                following = response.links.get("next", {}).get("url")
                url = following and urljoin(url, following)
        except (requests.RequestException, KeyError) as error:
            is_refused = re.match("40[13] ", str(error))
            fix = f"run `docker login {host}`" if is_refused else "check the name and the network"
            raise unanswered(f"can't list the tags of {repository}", error, fix) from None
    return tags


def monthly_releases(repository: str, network: Network) -> list[str]:
    """Oldest first."""
    releases = [
        m[1] for tag in _tags(repository, network) if (m := re.fullmatch(r"(\d\d\.\d\d)-py3", tag))
    ]
    if not releases:
        raise MatrixError(f"{repository} has no YY.MM-py3 tag")
    return sorted(releases)
