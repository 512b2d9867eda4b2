"""pyproject.toml, and the locks of uv, Poetry and pip. Each raises ValueError with the cause."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from packaging.utils import canonicalize_name

from . import Declared

Table = Mapping[str, Any]

_HASHES = "the lock's versions are kept, but its hashes were dropped"
_OWN_CODE = "the project itself is not installed, so its code must be under `files`"


def _poetry_line(name: str, wanted: Any) -> str:
    table = wanted[0] if isinstance(wanted, list) else wanted
    if isinstance(table, dict) and "git" in table:
        ref = next((f"@{table[key]}" for key in ("rev", "tag", "branch") if key in table), "")
        return f"{name} @ git+{table['git']}{ref}"
    if isinstance(table, dict) and "path" in table:
        return f"-e {table['path']}"
    text = (table["version"] if isinstance(table, dict) else table).replace(" ", "")
    if ranged := re.fullmatch(r"([~^])([\d.]+)", text):
        parts = ranged[2].split(".")
        kept = 2 if ranged[1] == "~" or parts[0] == "0" else 1
        return f"{name}>={ranged[2]},=={'.'.join(parts[:kept])}.*"
    return name + ("" if text == "*" else f"=={text}" if text[0].isdigit() else text)


def _sourced(line: str, sources: Table) -> str:
    """An index may have another project under the name of one that uv takes from elsewhere."""
    name = re.split(r"[^\w.-]", line)[0]
    source = {canonicalize_name(n): s for n, s in sources.items()}.get(canonicalize_name(name))
    if not isinstance(source, dict) or "index" in source:
        return line
    if "url" in source:
        return f"{name} @ {source['url']}"
    if "workspace" in source:
        raise ValueError(f"{name} is a member of a uv workspace; give the workspace's uv.lock")
    return _poetry_line(name, source)


def from_pyproject(document: Table, extras: tuple[str, ...] = ()) -> Declared:
    project, tools = document.get("project", {}), document.get("tool", {})
    if "dependencies" in project.get("dynamic", ()) and "poetry" not in tools:
        files = tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file")
        if not files:
            raise ValueError("its dependencies are dynamic; give a requirements file or a lock")
        return Declared(
            tuple(f"-r {file}" for file in ([files] if isinstance(files, str) else files))
        )
    if not project and "poetry" not in tools:
        raise ValueError("it has no [project] table; give a requirements file or a lock")
    optional = project.get("optional-dependencies", {})
    lines = [*project.get("dependencies", ()), *(r for e in extras for r in optional.get(e, ()))]
    lines = [_sourced(line, tools.get("uv", {}).get("sources", {})) for line in lines]
    for name, wanted in () if lines else tools.get("poetry", {}).get("dependencies", {}).items():
        if name != "python" and not (isinstance(wanted, dict) and wanted.get("optional")):
            lines.append(_poetry_line(name, wanted))
    return Declared(tuple(lines))


def _with_marker(line: str, marker: str | None) -> str:
    return f"{line} ; {marker}" if marker else line


def _is_the_projects(package: Table) -> bool:
    return bool({"editable", "virtual", "directory"} & package.get("source", {}).keys())


def _uv_line(package: Table) -> str:
    name, source = package["name"], package.get("source", {})
    if "git" in source:
        repository, *_, commit = re.split("[?#]", source["git"])
        return f"{name} @ git+{repository}@{commit}"
    if "url" in source:
        return f"{name} @ {source['url']}"
    return str(source.get("path") or f"{name}=={package['version']}")


def _needed(packages: list[Table]) -> Iterator[tuple[Table, str | None]]:
    """What `uv sync` installs, less development groups: each with the marker on the way to it."""
    own = [package for package in packages if _is_the_projects(package)]
    queue: list[tuple[Table, tuple[str, ...], frozenset[str]]] = [
        (package, (), frozenset()) for package in own or packages
    ]
    seen: dict[tuple[int, tuple[str, ...]], list[frozenset[str]]] = {}
    for package, extras, markers in queue:
        earlier = seen.setdefault((id(package), extras), [])
        if any(known <= markers for known in earlier):
            continue
        earlier.append(markers)
        yield package, " and ".join(f"({marker})" for marker in sorted(markers)) or None
        optional = package.get("optional-dependencies", {})
        for edge in [
            *package.get("dependencies", ()),
            *(d for e in extras for d in optional.get(e, ())),
        ]:
            named = {key: edge[key] for key in ("name", "version", "source") if key in edge}
            further = markers | ({edge["marker"]} if "marker" in edge else set())
            for other in (p for p in packages if all(p.get(k) == v for k, v in named.items())):
                queue.append((other, tuple(edge.get("extra", ())), further))


def from_uv_lock(document: Table) -> Declared:
    packages = document.get("package", [])
    ways: dict[str, list[str | None]] = {}
    for package, marker in _needed(packages):
        if not _is_the_projects(package):
            ways.setdefault(_uv_line(package), []).append(marker)
    lines = [
        _with_marker(
            line, None if None in own else " or ".join(f"({m})" for m in dict.fromkeys(own))
        )
        for line, own in ways.items()
    ]
    has_code = any("virtual" not in p["source"] for p in packages if _is_the_projects(p))
    return Declared(tuple(lines), notes=(_HASHES, *([_OWN_CODE] if has_code else [])))


def from_poetry_lock(document: Table) -> Declared:
    lines = []
    for package in document.get("package", ()):
        source, markers = package.get("source", {}), package.get("markers")
        commit = source.get("resolved_reference")
        line = {
            "git": f"{package['name']} @ git+{source.get('url')}@{commit}",
            "url": f"{package['name']} @ {source.get('url')}",
            "file": source.get("url"),
            "directory": f"-e {source.get('url')}",
        }.get(source.get("type"), f"{package['name']}=={package['version']}")
        if "main" in package.get("groups", ["main"]) and not package.get("optional"):
            lines.append(
                _with_marker(line, markers.get("main") if isinstance(markers, dict) else markers)
            )
    return Declared(tuple(lines), notes=(_HASHES,))


def from_pylock(document: Table) -> Declared:
    lines, notes = [], [_HASHES]
    for package in document.get("packages", ()):
        name, vcs, archive = package["name"], package.get("vcs"), package.get("archive")
        if "directory" in package:
            notes.append(_OWN_CODE)
            continue
        if vcs:
            line = f"{name} @ {vcs['type']}+{vcs['url']}@{vcs['commit-id']}"
        elif archive:
            line = f"{name} @ {archive['url']}" if "url" in archive else archive["path"]
        else:
            line = f"{name}=={package['version']}"
        lines.append(_with_marker(line, package.get("marker")))
    return Declared(tuple(lines), notes=tuple(dict.fromkeys(notes)))


def from_toml(document: Table) -> Declared:
    """By what it holds, since people rename a copy to compare it."""
    is_a_lock = bool({"lock-version", "version"} & document.keys())
    if is_a_lock and not {"package", "packages"} & document.keys():
        raise ValueError("it lists no packages, so it may be cut short; write it again")
    if "lock-version" in document:
        return from_pylock(document)
    if "package" in document and "metadata" in document:
        return from_poetry_lock(document)
    return from_uv_lock(document) if "version" in document else from_pyproject(document)
