"""The tags that a registry has for a repository, for `nvcr:latest`."""

import re
from urllib.parse import urljoin

from ..model.errors import MatrixError
from ..model.faults import fault, retry_passing_faults
from ..model.network import Network


@retry_passing_faults
def _tags(repository: str, network: Network) -> list[str]:
    import requests  # slow to import, and rarely needed

    host, _, name = repository.partition("/")
    scheme = (
        "http" if re.match(r"(localhost|127\.[\d.]+)(:|$)", host) else "https"
    )  # as Docker does
    url: str | None = f"{scheme}://{host}/v2/{name}/tags/list"
    tags: list[str] = []
    with requests.Session() as session:
        session.verify = str(network.ca_bundle or "") or True
        try:
            while url:
                response = session.get(url, timeout=60)
                challenge = dict(
                    re.findall(r'(\w+)="([^"]*)"', response.headers.get("WWW-Authenticate", ""))
                )
                if "realm" in challenge and "Authorization" not in session.headers:
                    challenge["scope"] = f"repository:{name}:pull"
                    token = session.get(challenge.pop("realm"), params=challenge, timeout=60).json()
                    session.headers["Authorization"] = (
                        f"Bearer {token.get('token') or token['access_token']}"
                    )
                    continue
                response.raise_for_status()
                tags += response.json()["tags"] or []
                following = response.links.get("next", {}).get("url")
                url = following and urljoin(url, following)
        except (requests.RequestException, KeyError) as error:
            raise fault(f"can't list the tags of {repository}: {error}") from None
    return tags


def monthly_releases(repository: str, network: Network) -> list[str]:
    """Oldest first."""
    releases = [
        m[1] for tag in _tags(repository, network) if (m := re.fullmatch(r"(\d\d\.\d\d)-py3", tag))
    ]
    if not releases:
        raise MatrixError(f"{repository} has no YY.MM-py3 tag")
    return sorted(releases)
