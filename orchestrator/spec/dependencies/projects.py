"""pyproject.toml, poetry.lock and pylock.toml. Each raises ValueError with the cause."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.markers import Marker
from packaging.pylock import Pylock, PylockValidationError
from packaging.utils import canonicalize_name

from . import Declared, name_in, note_on_extras, requirement_in

Table = Mapping[str, Any]

HASHES = "the lock's versions are kept, but its hashes were dropped"
OWN_CODE = "the project itself is not installed, so its code must be in its folder or under `files`"


def _by_name(table: Table) -> dict[str, Any]:
    return {canonicalize_name(name): value for name, value in table.items()}


def _poetry_lines(name: str, wanted: Any, indexes: Table) -> Iterator[str]:
    from poetry.core.factory import Factory

    for each in wanted if isinstance(wanted, list) else [wanted]:
        if isinstance(each, dict) and "path" in each:
            yield f"-e {each['path']}"
            continue
        if isinstance(each, dict) and each.get("source") in indexes:
            yield f"--extra-index-url {indexes[each['source']]}"
        if not name_in(line := Factory.create_dependency(name, each).to_pep_508()):
            raise ValueError(
                f"no requirement can say what it wants of {name}; give its poetry.lock"
            )
        yield str(requirement_in(line))


def _from_poetry(poetry: Table, chosen: Sequence[str]) -> Declared:
    main = _by_name(poetry.get("dependencies", {}))
    offered = {
        name: _by_name(g.get("dependencies", {})) for name, g in poetry.get("group", {}).items()
    }
    offered |= {"dev": _by_name(poetry["dev-dependencies"])} if "dev-dependencies" in poetry else {}
    for extra, names in poetry.get("extras", {}).items():
        offered[extra] = {n: main[n] for n in map(canonicalize_name, names) if n in main}
    notes = note_on_extras(offered, chosen)
    wanted = {n: w for n, w in main.items() if not (isinstance(w, dict) and w.get("optional"))}
    wanted |= {n: w for e in chosen for n, w in _by_name(offered)[canonicalize_name(e)].items()}
    indexes = {
        source["name"]: source["url"] for source in poetry.get("source", ()) if "url" in source
    }
    lines = (
        _poetry_lines(name, each, indexes) for name, each in wanted.items() if name != "python"
    )
    return Declared(tuple(line for own in lines for line in own), notes=notes)


def _sourced(line: str, uv: Table, chosen: Sequence[str]) -> Iterator[str]:
    """An index may have another project under the name of one that uv takes from elsewhere."""
    name = name_in(line) or ""
    listed = _by_name(uv.get("sources", {})).get(name, [])
    fitting = (
        source
        for source in (listed if isinstance(listed, list) else [listed])
        if source.get("extra", source.get("group")) in (None, *chosen)
        and ("marker" not in source or Marker(source["marker"]).evaluate())
    )
    source: dict[str, Any] = next(fitting, {})
    if "workspace" in source:
        raise ValueError(f"{name} is a member of a uv workspace; give the workspace's uv.lock")
    if "index" in source:
        (url,) = (index["url"] for index in uv["index"] if index.get("name") == source["index"])
        yield from (f"--extra-index-url {url}", line)
    elif own := {
        key: value for key, value in source.items() if key not in ("marker", "extra", "group")
    }:
        yield from _poetry_lines(name, own, {})
    else:
        yield line


def _with_its_own_extras(lines: Sequence[str], project: Table) -> Iterator[str]:
    """As in all = ["demo[train]"]. An index may have another project of its name."""
    optional, seen = _by_name(project.get("optional-dependencies", {})), set[str]()
    for line in (queue := list(lines)):
        asked = requirement_in(line)
        if asked and canonicalize_name(asked.name) == canonicalize_name(project.get("name", "")):
            for extra in sorted(set(map(canonicalize_name, asked.extras)) - seen):
                seen.add(extra)
                queue += optional.get(extra, ())
        else:
            yield line


def from_pyproject(document: Table, chosen: Sequence[str] = ()) -> Declared:
    project, tools = document.get("project", {}), document.get("tool", {})
    if "poetry" in tools and "dependencies" not in project:
        return _from_poetry(tools["poetry"], chosen)
    if not project and "dependency-groups" not in document:
        raise ValueError("it has no [project] table; give a requirements file or a lock")
    main = list(project.get("dependencies", ()))
    if "dependencies" in project.get("dynamic", ()):
        files = tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file")
        if not files:
            raise ValueError("its dependencies are dynamic; give a requirements file or a lock")
        main = [f"-r {file}" for file in ([files] if isinstance(files, str) else files)]
    groups = document.get("dependency-groups", {})
    offered = {name: resolve_dependency_groups(groups, name) for name in groups}
    offered |= project.get("optional-dependencies", {})
    notes = note_on_extras(
        {n: [name_in(r) or r for r in own] for n, own in offered.items()}, chosen
    )
    more = (line for name in chosen for line in _by_name(offered)[canonicalize_name(name)])
    uv = tools.get("uv", {})
    indexes = [
        f"--extra-index-url {i['url']}" for i in uv.get("index", ()) if not i.get("explicit")
    ]
    lines = _with_its_own_extras([*main, *more], project)
    sourced = (each for line in lines for each in _sourced(line, uv, chosen))
    return Declared(tuple(dict.fromkeys([*indexes, *sourced])), notes=notes)


def _with_marker(line: str, marker: object) -> str:
    return f"{line} ; {marker}" if marker else line


def _needed_by(names: Sequence[str], packages: Sequence[Table]) -> set[str]:
    """Directly or not."""
    found = {canonicalize_name(name.split()[0].partition("[")[0]) for name in names}
    while True:
        own = (p for p in packages if canonicalize_name(p["name"]) in found)
        more = {canonicalize_name(name) for p in own for name in p.get("dependencies", {})}
        if more <= found:
            return set(found)
        found |= more


def from_poetry_lock(document: Table, chosen: Sequence[str] = ()) -> Declared:
    from poetry.core.version.markers import parse_marker

    packages, extras, lines = document.get("package", ()), _by_name(document.get("extras", {})), []
    offered: dict[str, list[str]] = {name: list(own) for name, own in extras.items()}
    for package in packages:
        own = package.get("groups") or [package.get("category", "main")]
        for group in own if "main" not in own else ():
            offered.setdefault(group, []).append(package["name"])
    notes, wanted = note_on_extras(offered, chosen), set(map(canonicalize_name, chosen))
    by_extras = _needed_by([name for e in wanted for name in extras.get(e, ())], packages)
    for package in packages:
        groups = package.get("groups") or [package.get("category", "main")]
        if not (
            group := next((g for g in groups if canonicalize_name(g) in {"main", *wanted}), None)
        ):
            continue
        text = package.get("markers", "")
        marker = parse_marker(text.get(group, "") if isinstance(text, dict) else text)
        is_chosen = marker.only("extra").validate({"extra": wanted})
        if package.get("optional") and marker.only("extra").is_any():  # as older locks have it
            is_chosen = canonicalize_name(package["name"]) in by_extras or group != "main"
        source = package.get("source", {})
        url, commit = source.get("url"), source.get("resolved_reference")
        line = {
            "git": f"{package['name']} @ git+{url}@{commit}",
            "url": f"{package['name']} @ {url}",
            "file": url,
            "directory": f"-e {url}",
        }.get(source.get("type"), f"{package['name']}=={package['version']}")
        if is_chosen:
            lines += [f"--extra-index-url {url}"] if source.get("type") == "legacy" else []
            lines.append(_with_marker(line, str(marker.without_extras())))
    return Declared(tuple(dict.fromkeys(lines)), notes=(HASHES, *notes))


def from_pylock(document: Table, chosen: Sequence[str] = ()) -> Declared:
    try:
        lock = Pylock.from_dict(document)
    except PylockValidationError as error:
        raise ValueError(f"it is no valid pylock.toml: {error}; write it again") from None
    offered = {*(lock.extras or ()), *(lock.dependency_groups or ())} - {
        *(lock.default_groups or ())
    }
    notes, lines = [HASHES, *note_on_extras(dict.fromkeys(offered, ("...",)), chosen)], []
    asked = {
        "extras": frozenset(chosen),
        "dependency_groups": frozenset([*chosen, *(lock.default_groups or ())]),
    }
    for package in lock.packages:
        marker, vcs, archive = package.marker, package.vcs, package.archive
        if marker and any(key in str(marker) for key in asked):  # which no installer could read
            if not marker.evaluate(asked, "lock_file"):
                continue
            marker = None
        if package.directory:
            notes.append(OWN_CODE)
        elif vcs:
            lines.append(
                _with_marker(f"{package.name} @ {vcs.type}+{vcs.url}@{vcs.commit_id}", marker)
            )
        elif archive:
            lines.append(
                _with_marker(f"{package.name} @ {archive.url}", marker)
                if archive.url
                else str(archive.path)
            )
        else:
            lines.append(_with_marker(f"{package.name}=={package.version}", marker))
    return Declared(tuple(lines), notes=tuple(dict.fromkeys(notes)))
