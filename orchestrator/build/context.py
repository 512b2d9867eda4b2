"""A recipe -> the folder that builds it: the Dockerfile, the steps, and each step's inputs."""

import json
import shutil
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from ..model.recipe import Recipe
from ..model.runtimes import uses_images
from ..model.text import digest
from ..store.files import link_or_copy


def dockerfiles() -> Path:
    package = Path(__file__).parents[1]
    installed = package / "dockerfiles"
    return installed if installed.is_dir() else package.parent / "dockerfiles"


def _scripts() -> list[Path]:
    return sorted(path for path in (dockerfiles() / "steps").iterdir() if path.is_file())


@cache
def scripts_digest() -> str:
    files = [dockerfiles() / "Dockerfile", *_scripts()]
    return digest({path.name: path.read_text(encoding="utf-8") for path in files})


def _dockerfile(recipe: Recipe) -> str:
    """With the arguments filled in, so that the folder builds by itself."""
    text = (dockerfiles() / "Dockerfile").read_text(encoding="utf-8")
    text = text.replace("ARG BASE\n", f"ARG BASE={json.dumps(recipe.base.reference)}\n")
    return text.replace("ARG JOBS\n", "ARG JOBS=2\n").replace(
        "ARG LIBRARY_PATH_KEPT\n", f"ARG LIBRARY_PATH_KEPT={json.dumps(recipe.library_path)}\n"
    )


def tell_the_compile(folder: Path, secrets: Mapping[str, str], known_commands: list[str]) -> None:
    """What is no part of its recipe. Only a wheel leaves that step, so it may have secrets."""
    if (file := folder / "inputs/compile/step.json").exists():
        step = json.loads(file.read_bytes())
        variables = {name: secrets.get(value, value) for name, value in step["variables"].items()}
        step |= {
            "variables": variables,
            "known_commands": known_commands,
            "secrets": sorted({*variables.values()} & {*secrets.values()}),
        }
        file.write_text(json.dumps(step))


def write_context(recipe: Recipe, folder: Path, wheel_of: Callable[[Recipe], Path | None]) -> None:
    (folder / "common").mkdir(parents=True, exist_ok=True)
    (folder / "Dockerfile").write_text(_dockerfile(recipe), encoding="utf-8")
    for script in _scripts():
        shutil.copyfile(script, folder / "common" / script.name)
    (folder / "inputs/python").mkdir(parents=True, exist_ok=True)
    for name, text in recipe.python.items():
        (folder / "inputs/python" / name).write_text(text, encoding="utf-8")
    for name, step in recipe.steps.items():
        inputs = folder / "inputs" / name
        inputs.mkdir(exist_ok=True)
        (inputs / "step.json").write_text(json.dumps(step.inputs, indent=1) + "\n")
        files = {file.name: file.path for file in step.attachments}
        files.update({wheel.name: wheel for wheel in filter(None, map(wheel_of, step.wheels))})
        for file_name, path in files.items():
            (inputs / file_name).parent.mkdir(parents=True, exist_ok=True)
            if uses_images(recipe.runtime):
                link_or_copy(path, inputs / file_name)
            else:
                (inputs / file_name).unlink(missing_ok=True)
                (inputs / file_name).symlink_to(path)
