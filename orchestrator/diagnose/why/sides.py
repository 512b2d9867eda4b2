"""GOOD and BAD, as they are typed -> the axis values of each."""

import contextlib
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...hosts.machine import Machine
from ...model.axis_kinds import UNSET, WORKING_TREE
from ...model.errors import MatrixError, UsageError
from ...model.matrix import Matrix
from ...plan.requirements import IN_A_DOCKERFILE, read_file, read_text, usual_file
from ...report.wording import sentence
from ...resolve.project import working_tree
from ...spec import points
from ...spec.dependencies import COMES_WITH_TORCH, file_and_extras
from ...spec.dependencies.collect_env import Pasted, from_collect_env, is_pasted
from ...spec.expand import baseline_of
from ...spec.tables import release_of
from ...spec.values import is_path, numbers, package_of, parse_torch, value_problem
from ..differences.difference import Side
from . import activation

FORMS = (
    "A side is a venv or conda folder, an interpreter, nvcr:25.03, image:REF, git:REF, a setup's "
    "name, axis values such as torch=2.6.0,cudnn=9.5, or a file: requirements, pip freeze, "
    "pyproject.toml, a lock, environment.yml, a Dockerfile, or what collect_env, `pip list`, "
    "`conda list` or a library's own report printed"
)
_AXIS_VALUES = re.compile(r"[a-z][\w.-]*=")


def _installed(python: Path, machine: Machine) -> dict[str, str]:
    machine.runtimes["venv"].base(str(python))
    return {"python": str(python), "install": "preinstalled"}


def _from_folder(folder: Path, both: Sequence[str], machine: Machine) -> dict[str, str]:
    python = next(filter(Path.exists, (folder / "bin/python", folder / "bin/python3")), None)
    if not python:
        raise UsageError("that folder has no bin/python that runs")
    variables = activation.variables_of(folder, [Path(each).expanduser() for each in both]).items()
    own = {f"env.{name}": UNSET if value is None else value for name, value in variables}
    return {**_installed(python, machine), **own}


def _from_paste(pasted: Pasted) -> Side:
    torch, packages = parse_torch(pasted.torch), dict(pasted.packages)
    if problem := value_problem("torch", pasted.torch):
        raise UsageError(problem)
    version = torch.text if torch.kind == "release" else pasted.torch
    axes = {
        "torch": version,
        **({"cuda": pasted.cuda} if pasted.cuda else {}),
        **({"python": pasted.python} if pasted.python else {}),
    }
    if torch.kind == "ref":
        axes["install"] = "source"
    release = release_of(version)
    cudnn = packages.get(package_of("cudnn", pasted.cuda))
    if cudnn and release and release.variants.get(pasted.cuda or "", cudnn) != cudnn:
        axes["cudnn"] = cudnn
    for name in (name for name in packages if not COMES_WITH_TORCH.fullmatch(name)):
        axes[f"pip.{name}"] = packages[name]
    return Side(
        axes,
        pasted.machine,
        notes=[sentence(f"In a report, {n}") for n in pasted.notes],
        is_pasted=True,
    )


def _from_file(label: str, file: Path, machine: Machine) -> Side:
    if not file.exists():  # its name has extras after it
        return _from_requirements(label, file)
    with file.open("rb") as stream:
        is_a_program = os.access(file, os.X_OK) and stream.read(4).startswith((b"\x7fELF", b"#!"))
    if is_a_program:
        return Side(_installed(file, machine))
    if re.search(IN_A_DOCKERFILE, text := read_text(file, label)):
        return Side({"base": str(file), "install": "preinstalled"})
    if is_pasted(text):
        try:
            return _from_paste(from_collect_env(text))
        except ValueError as error:
            raise UsageError(str(error)) from None
    if not text.strip() and file.suffix not in (".toml", ".lock", ".yml", ".yaml"):
        raise UsageError("that file is empty")
    return _from_requirements(label, file)


def _from_requirements(label: str, file: Path) -> Side:
    needs = read_file(file, label)
    named = {"torch": needs.torch, "cuda": needs.torch and needs.cuda, "python": needs.python}
    axes = {"requirements": str(file), **{a: v for a, v in named.items() if v}}
    return Side(axes, notes=[f"{note}." for note in needs.notes if ": left out" in note])


def _environment_for_commits(matrix: Matrix | None, machine: Machine) -> dict[str, str]:
    """The matrix's, or else what each commit says that it needs, or else the one in use."""
    if matrix:
        return baseline_of(matrix)
    if file := usual_file(Path.cwd()):
        return {"requirements": str(file)}
    return _installed(_python_in_use(), machine)


def _python_in_use() -> Path:
    own = Path.cwd() / ".venv/bin/python"
    is_active = "VIRTUAL_ENV" in os.environ or "CONDA_PREFIX" in os.environ
    found = (
        own if own.exists() and not is_active else shutil.which("python") or shutil.which("python3")
    )
    if not found:
        raise UsageError("no python is on PATH; activate the project's environment")
    return Path(found).absolute()


def _read(
    text: str, both: Sequence[str], matrix: Matrix | None, blank: Matrix, machine: Machine
) -> Side:
    kind, _, rest = text.partition(":")
    path = Path(text).expanduser().absolute()
    if kind in ("nvcr", "image") and rest:
        base = points.checked_value("base", text if kind == "nvcr" else rest, kind, blank)
        return Side({"base": base, "install": "preinstalled"})
    if kind == "git" and rest:
        points.checked_value("project", rest, kind, blank)
        tree = working_tree(Path.cwd())
        tree.sha("HEAD" if rest == WORKING_TREE else rest)
        return Side({**_environment_for_commits(matrix, machine), "project": rest}, is_a_cell=True)
    if (matrix and text in matrix.setups) or (
        _AXIS_VALUES.match(text) and not os.path.exists(path)
    ):
        return Side(points.named_point([text], "axis values", matrix or blank), is_a_cell=True)
    if os.path.isdir(path):
        return Side(_from_folder(path, both, machine))
    if os.path.exists(path) or os.path.isfile(file_and_extras(str(path))[0]):
        return _from_file(text, path, machine)
    if re.fullmatch(r"python[\d.]*", text) and (found := shutil.which(text)):
        return Side(_installed(Path(found), machine))
    raise UsageError("there is no such file, folder or setup")


def _with_like_lists(sides: Sequence[Side]) -> list[Side]:
    """What collect_env lists differs by version, so a missing package is no difference."""
    listed = {a: v for side in sides for a, v in side.axes.items() if a.startswith("pip.")}
    for_one_torch = ("pip.torchvision", "pip.torchaudio")
    shared = {axis: value for axis, value in listed.items() if axis not in for_one_torch}
    return [replace(side, axes={**side.axes, **shared, **side.axes}) for side in sides]


def _in_the_environment_in_use(sides: Sequence[Side], machine: Machine) -> list[Side]:
    """Where two commits need the same packages, and the user has an environment, that will do."""
    tree, file = working_tree(Path.cwd()), Path(sides[0].axes["requirements"])
    has_one = {"VIRTUAL_ENV", "CONDA_PREFIX"} & os.environ.keys() or Path(".venv").exists()
    if not has_one or not tree.is_the_same(file, [side.axes["project"] for side in sides]):
        return list(sides)
    own = _installed(_python_in_use(), machine)
    return [replace(side, axes={**own, "project": side.axes["project"]}) for side in sides]


def _is_at_hand(python: str, machine: Machine) -> bool:
    with contextlib.suppress(MatrixError):
        return machine.runtimes.engine_answers() or bool(machine.runtimes["venv"].base(python))
    return False


def _with_pythons_at_hand(sides: Sequence[Side], machine: Machine) -> list[Side]:
    """One that only a file asks for is not worth failing for. It is named as untested."""
    asked = ["" if side.is_a_cell else side.axes.get("python", "") for side in sides]
    if all(_is_at_hand(python, machine) for python in asked if numbers(python)):
        return list(sides)
    return [
        replace(
            side,
            axes={axis: value for axis, value in side.axes.items() if axis != "python"},
            facts={**side.facts, "Python": python},
        )
        if numbers(python)
        else side
        for side, python in zip(sides, asked, strict=True)
    ]


def _beside(side: Side, other: Side) -> Side:
    """With what it must spell out, since the other side does."""
    axes = dict(side.axes)
    if "base" not in axes:  # and so it has this shell's variables
        names = (axis.removeprefix("env.") for axis in other.axes if axis.startswith("env."))
        names = (name for name in names if not (side.is_a_cell and name in os.environ))
        axes |= {f"env.{n}": axes.get(f"env.{n}", os.environ.get(n, UNSET)) for n in names}
    has_a_venv = any(is_path(each.axes.get("python", "")) for each in (side, other))
    if has_a_venv and ("base" in axes) != ("base" in other.axes):
        axes["runtime"] = "docker" if "base" in axes else "venv"
    return replace(side, axes=axes)


def read_sides(
    texts: Sequence[str], matrix: Matrix | None, blank: Matrix, machine: Machine
) -> list[Side]:
    """`blank` stands in for a matrix where there is none."""
    sides = []
    for text in texts:
        try:
            sides.append(_read(text, texts, matrix, blank, machine))
        except (MatrixError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
            raise UsageError(f'can\'t read the side "{text}": {cause}.\n{FORMS}.') from None
    if all(side.is_pasted for side in sides):
        sides = _with_like_lists(sides)
    are_commits = all(text.startswith("git:") for text in texts)
    if are_commits and not matrix and "requirements" in sides[0].axes:
        sides = _in_the_environment_in_use(sides, machine)
    good, bad = _with_pythons_at_hand(sides, machine)
    return [_beside(good, bad), _beside(bad, good)]
