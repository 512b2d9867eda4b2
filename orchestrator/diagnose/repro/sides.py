"""The files that set up and run one side of a `repro` folder. Pure."""

import json
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name

from ...model.cell import Cell, Request
from ...model.fingerprint import Fingerprint
from ...model.matrix import Mirrors
from ...model.recipe import Attachment, Recipe
from ...model.runtimes import uses_images
from ...model.text import redact
from ...report.snippets import setting_line
from ...spec.values import is_path, settings_of, variables_of

_PIP = "env/bin/python -m pip install --quiet"
_NEEDS_PYTHON = """\
RUN python3 -c 'import ensurepip' 2>/dev/null || \\
    { apt-get update && apt-get install -y --no-install-recommends python3-venv ca-certificates; }
"""
_NEEDS_COMPILER = "RUN apt-get update && apt-get install -y git g++ make python3-dev\n"


@dataclass(frozen=True)
class ReproSide:
    name: str  # good or bad
    cell: Cell
    request: Request
    recipe: Recipe
    seen: Fingerprint
    cost: str  # of the benchmark, as a person reads it
    conditions: Mapping[str, str]  # its `env.*` and `set.*`
    own_conditions: Mapping[str, str] = field(default_factory=dict)  # that the other side lacks
    needed: Collection[str] | None = None  # the packages, where that is not all of them
    unpublished: Collection[str] = ()
    may_attach: bool = True  # the user's own wheels and libraries

    def needs(self, name: str) -> bool:
        return self.needed is None or canonicalize_name(name) in self.needed

    @property
    def packages(self) -> dict[str, str]:
        return {n: v for n, v in self.seen.get("packages", {}).items() if self.needs(n)}

    @property
    def compiled(self) -> list[Recipe]:
        wheels = (wheel for step in self.recipe.steps.values() for wheel in step.wheels)
        return [wheel for wheel in wheels if self.needs(wheel.steps["compile"].inputs["name"])]

    @property
    def attachments(self) -> list[Attachment]:
        return self.own_files if self.may_attach else []

    @property
    def own_files(self) -> list[Attachment]:
        files = (file for step in self.recipe.steps.values() for file in step.attachments)
        return [f for f in files if not f.name.endswith(".whl") or self.needs(_name_in(f.name))]

    @property
    def given(self) -> list[str]:
        """The requirements that its environment was built from."""
        kinds, steps = (
            ("requirements", "yielding", "pinned", "libraries"),
            self.recipe.steps.values(),
        )
        lines = (line for step in steps for kind in kinds for line in step.inputs.get(kind, ()))
        return [line for line in lines if line.startswith("-") or self.needs(_name_in(line))]

    @property
    def was_on_this_machine(self) -> bool:
        """Its packages were those of an interpreter that another machine won't have."""
        return self.stays_on_its_base and not uses_images(self.request.runtime)

    @property
    def stays_on_its_base(self) -> bool:
        """Otherwise it is rebuilt whole, as one must be that borrowed from another environment."""
        steps = self.recipe.steps
        has_links = bool(steps) and bool(steps["swaps"].inputs.get("links"))
        return self.request.keeps_its_base and not has_links


@dataclass(frozen=True)
class Launch:
    """How the benchmark is run, from the top of the folder."""

    folder: str
    command: str
    source: tuple[str, str]  # its text, and its language
    import_paths: Sequence[str] = ()
    data: Mapping[str, str] = field(default_factory=dict)
    is_in_the_folder: bool = True  # or else it needs the user's own


def _name_in(text: str) -> str:
    """Of a requirement, or of a wheel's file."""
    is_a_file = text.endswith(".whl") and "://" not in text
    return canonicalize_name(re.split("-" if is_a_file else r"[ @\[=<>!~;]", text)[0])


def _whole_list(side: ReproSide) -> Iterator[str]:
    """Every package at its version, to install without a resolver."""
    index = side.recipe.steps["torch"].inputs.get("index") if side.recipe.steps else None
    variant = re.search(r"(\.dev\d+)?\+(cpu|cu\d+)$", side.packages.get("torch", ""))
    if index:
        yield f"--extra-index-url {index['url']}"
    elif variant:
        yield f"--extra-index-url {Mirrors.torch}{'/nightly' if variant[1] else ''}/{variant[2]}"
    yield "--find-links ."
    yield from (by_url := [line for line in side.given if "://" in line])
    compiled = (wheel.steps["compile"].inputs["name"] for wheel in side.compiled)
    left_out = set(map(_name_in, [*by_url, *compiled]))
    attached = {_name_in(file.name) for file in side.attachments}
    private = {*side.unpublished, *(_name_in(file.name) for file in side.own_files)}
    for name, version in side.packages.items():
        if name in private and name not in attached | left_out:
            # An index might have another project of that name.
            yield f"# {name}=={version} came from a file or a folder. Name its wheel here."
        elif name not in left_out:
            yield f"{name}=={version}"


def _overlay(side: ReproSide) -> Iterator[str]:
    """What was added to the packages of its base."""
    yield "--find-links ."
    yield from side.given
    yield from (file.name for file in side.attachments if file.name.endswith(".whl"))
    if side.request.cudnn != "bundled" and not is_path(side.request.cudnn):
        yield from (f"{n}=={v}" for n, v in side.packages.items() if "nvidia-cudnn-cu" in n)


def _compile_lines(wheel: Recipe) -> Iterator[str]:
    step, commit = wheel.steps["compile"].inputs, wheel.source
    assert commit
    folder = shlex.quote(f"src-{step['name']}")
    variables = " ".join(f"{n}={shlex.quote(v)}" for n, v in step["variables"].items())
    yield f"[ -d {folder} ] || git clone -- {shlex.quote(commit.repository)} {folder}"
    yield f"git -C {folder} checkout --quiet {commit.sha}"
    yield f"git -C {folder} submodule update --init --recursive"
    if tools := [*step["tools"], *step["constraints"]]:
        yield f"{_PIP} {shlex.join(tools)}"
    yield f'PATH="$PWD/env/bin:$PATH" {variables} {_PIP} --no-deps --no-build-isolation ./{folder}'


def _afresh(side: ReproSide, is_told_apart: bool) -> Iterator[str]:
    if not is_told_apart:
        why = "the two sides differed in something that their lists of packages don't show"
        yield f'echo "{side.name} can\'t be rebuilt: {why}." >&2 && exit 1'
        return
    version = ".".join(side.seen.get("python", "3").split(".")[:2])
    yield f"PYTHON=${{PYTHON:-$(command -v python{version} || echo python3)}}"
    yield '"$PYTHON" -m venv env'
    yield f"{_PIP} --no-deps -r requirements.txt"


def _on_its_base(side: ReproSide) -> Iterator[str]:
    if side.recipe.target == "as-is":
        yield "mkdir -p env/bin"
        yield """printf '#!/bin/sh\\nexec "%s" "$@"\\n' "$(command -v "$BASE")" >env/bin/python"""
        yield "chmod +x env/bin/python && cp env/bin/python env/bin/python3"
        return
    listing = """'import site; print(*site.getsitepackages(), sep="\\n")'"""
    yield '"$BASE" -m venv env'
    yield f'"$BASE" -c {listing} >"$(echo env/lib/python*/site-packages)/base.pth"'
    yield f"{_PIP} -r overlay.txt"


def _setup(side: ReproSide, is_told_apart: bool) -> Iterator[str]:
    yield "#!/bin/sh\n# Makes ./env. Set PYTHON to build it afresh on that interpreter.\nset -eu"
    yield 'cd "$(dirname "$0")"'
    yield "if [ -f env/done ] && env/bin/python -V >/dev/null 2>&1; then exit 0; fi\nrm -rf env"
    if side.was_on_this_machine:
        yield f"BASE={shlex.quote(side.recipe.base.reference)}"
        yield 'if [ -z "${PYTHON:-}" ] && [ -x "$BASE" ]; then'
        yield from (f"    {line}" for line in _on_its_base(side))
        yield "else"
        yield from (f"    {line}" for line in _afresh(side, is_told_apart))
        yield "fi"
    elif side.stays_on_its_base:
        python = side.request.python
        yield f"BASE={shlex.quote(python if is_path(python) else 'python3')}"
        yield from _on_its_base(side)
    else:
        yield from _afresh(side, is_told_apart=True)
    yield from (line for wheel in side.compiled for line in _compile_lines(wheel))
    yield "touch env/done"


def _run(side: ReproSide, launch: Launch) -> Iterator[str]:
    yield "#!/bin/sh\n# Runs the benchmark once, or the command that it is given."
    yield 'here=$(cd "$(dirname "$0")" && pwd)'
    paths = "".join(f':"$here"/../{shlex.quote(path)}' for path in launch.import_paths)
    yield f'export PATH="$here/env/bin:$PATH" PYTHONPATH="$here"{paths}'
    for name, value in variables_of(side.conditions).items():
        yield f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
    if side.request.cudnn != "bundled" and side.recipe.target == "as-is":
        yield "export PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK=1"
    elif side.request.cudnn != "bundled":
        pattern = '"$here"/env/lib/python*/site-packages/nvidia/cudnn/lib'
        folder = '"$here"/cudnn' if is_path(side.request.cudnn) else pattern
        yield f'export LD_LIBRARY_PATH="$(echo {folder})${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'
        yield f"export LD_PRELOAD=libcudnn.so.{str(side.seen.get('cudnn')).partition('.')[0]}"
        yield "export PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK=1"
    if launch.data:
        yield 'export MATRIX_DATA="${MATRIX_DATA:-$here/../data}"'
    yield f'cd "$here"/../{shlex.quote(launch.folder)} || exit'
    yield f'[ $# -eq 0 ] || exec "$@"\n{launch.command}'


def _dockerfile(side: ReproSide, launch: Launch) -> str:
    base = side.compiled[0].base if side.compiled else side.recipe.base
    image = f"{base.reference.partition('@')[0]}@{base.digest}" if base.digest else base.reference
    needs = "" if side.recipe.target == "as-is" else _NEEDS_PYTHON
    needs += _NEEDS_COMPILER if side.compiled else ""
    copied = "minimal.py" if launch.folder == "." else "benchmark"
    return (
        f"FROM {image}\nUSER root\n{needs}COPY {side.name} /repro/{side.name}\n"
        f"RUN sh /repro/{side.name}/setup.sh\nCOPY {copied} /repro/{copied}\n"
        f'ENTRYPOINT ["sh", "/repro/{side.name}/run.sh"]'
    )


def _facts(side: ReproSide, on_gpu: bool) -> dict[str, str]:
    """Under the names that run.py gives them when it checks a side."""
    seen = side.seen
    facts = {
        "Python": ".".join(seen.get("python", "").split(".")[:2]),
        "torch's commit": seen.get("commit"),
        "torch's CUDA": seen.get("cuda"),
        "cuDNN": seen.get("cudnn") if on_gpu else None,
        **{
            f"torch's {name}": value
            for name, value in seen.get("build", {}).items()
            if name.isupper()
        },
        **side.packages,
    }
    return {name: value for name, value in facts.items() if value}


def what_differs(sides: Sequence[ReproSide], on_gpu: bool) -> dict[str, dict[str, str | None]]:
    """By side. A rebuilt one that lacks any of these is not the one that was measured."""
    good, bad = facts = [_facts(side, on_gpu) for side in sides]
    names = [name for name in {**good, **bad} if good.get(name) != bad.get(name) or name == "torch"]
    # Flags hold paths and a compiler's habits, so they tell builds apart only if nothing else does.
    plain = [name for name in names if not re.fullmatch(r"torch's [A-Z]\w*(?<!CUDA)", name)]
    names = plain if any(good.get(name) != bad.get(name) for name in plain) else names
    return {s.name: {n: own.get(n) for n in names} for s, own in zip(sides, facts, strict=True)}


def side_files(side: ReproSide, launch: Launch, is_told_apart: bool) -> dict[str, str]:
    seen = {**side.seen, "packages": side.packages}
    if side.needed is not None:  # paths and variables may hold the user's names
        seen = {
            k: v
            for k, v in seen.items()
            if k not in ("libraries", "contents") and "variables" not in k
        }
    files = {
        "setup.sh": "\n".join(_setup(side, is_told_apart)),
        "run.sh": "\n".join(_run(side, launch)),
        "requirements.txt": "\n".join(_whole_list(side)),
        "fingerprint.json": json.dumps(seen, indent=1),
    }
    if side.stays_on_its_base and side.recipe.target != "as-is":
        files["overlay.txt"] = "\n".join(_overlay(side))
    if uses_images(side.request.runtime):
        files["Dockerfile"] = _dockerfile(side, launch)
    if settings := settings_of(side.conditions):
        lines = (setting_line(name, value) for name, value in settings.items())
        files["sitecustomize.py"] = "\n".join(["# Python runs this first.", "import torch", *lines])
    return {f"{side.name}/{name}": redact(text) + "\n" for name, text in files.items()}
