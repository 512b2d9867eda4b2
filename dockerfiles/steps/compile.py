"""`compile.py WORK`: builds WORK/source into a wheel in WORK/wheel."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import twins
from build_variables import build_variables, compiler_of, unseen_by_ccache
from packages import inputs, install, install_into, installed
from tree import Tree, open_tree

_PROGRESS = re.compile(rb"\[\d+/\d+\] |\[ *\d+%\] |-- (The C|Build files)|running build_py")
_FAILURE = re.compile(rb"FAILED: |CMake Error|.*: (fatal )?error")
_ERROR_IN_A_FILE = re.compile(r"^(\S+?)(?::\d+:\d+|\(\d+\)): (?:fatal )?error", re.MULTILINE)
_CMAKE = """#!/bin/sh
[ "$1" != --build ] || {check} || exit 1
exec {cmake} "$@"
"""


def _print(lines: list[bytes]) -> None:
    sys.stdout.buffer.writelines(lines)
    sys.stdout.flush()


def _print_failure(log: Path) -> None:
    lines = [line[:1000] + b"\n" for line in log.read_bytes().splitlines()]
    first = next((i for i, line in enumerate(lines) if _FAILURE.match(line)), len(lines))
    last = max(len(lines) - 100, 0)
    _print([*lines[first : min(first + 200, last)], *lines[last:]])


def _run(step: dict[str, Any], work: Path, python: str, variables: dict[str, str]) -> bool:
    """All that the build prints is kept in WORK/compile.log."""
    names = {"python": python, "uv": os.environ["MATRIX_UV"]}
    command = [names.get(word, word) for word in step["command"]]
    is_brief, printed_at = bool(os.environ.get("MATRIX_BRIEF_OUTPUT")), 0.0
    print("running:", *command, flush=True)
    with (work / "compile.log").open("wb") as log:
        process = subprocess.Popen(
            command,
            cwd=work / "source",
            env={**variables, "PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        for line in process.stdout or ():
            for secret in step.get("secrets", ()):
                line = line.replace(secret.encode(), b"***")
            log.write(line)
            is_due = time.monotonic() > printed_at + 5 or not line.startswith(b"[")
            if not is_brief or (is_due and _PROGRESS.match(line)):
                _print([line[:200].rstrip() + b"\n" if is_brief else line])
                printed_at = time.monotonic()
    if process.wait() and is_brief:
        _print_failure(work / "compile.log")
    return process.returncode == 0


def _take_wheel(source: Path, target: Path, **record: object) -> None:
    wheels = list(source.glob("dist/*.whl"))
    if len(wheels) != 1:
        sys.exit(f"error: the build made {len(wheels)} wheels, not one")
    target.mkdir()
    record["code"] = twins.of_the_code(wheels[0])
    shutil.move(str(wheels[0]), target)
    (target / "build.json").write_text(json.dumps(record))


def _compile_package(step: dict[str, Any], work: Path) -> None:
    """In the venv that runs this, since that holds the cell's torch."""
    install(step["tools"], constraints=step["constraints"])
    for optional in step["optional_tools"]:
        install(optional, needed=False)
    shutil.rmtree(work / "source/dist", ignore_errors=True)
    if not _run(step, work, sys.executable, build_variables(step, work, Path(sys.prefix))):
        sys.exit(1)
    _take_wheel(work / "source", work / "wheel")


def _install_tools(step: dict[str, Any], tree: Tree) -> dict[str, str]:
    """Into the tree's own venv, so that their headers keep their times. Returns their versions."""
    base = Path(sys.prefix, "base-python.txt").read_text().strip()
    uv = [os.environ["MATRIX_UV"], "venv", "--no-project", "--allow-existing", "--python", base]
    subprocess.check_call([*uv, str(tree.venv)])
    python, limits = str(tree.venv / "bin/python"), {"constraints": step["constraints"]}
    if not install_into(python, {"requirements": step["tools"], **limits}):
        sys.exit(1)
    for optional in step["optional_tools"]:
        install_into(python, {"requirements": optional, **limits})
    sites = list(map(str, tree.venv.glob("lib/*/site-packages")))
    return {name: distribution.version for name, distribution in installed(sites).items()}


def _fails_in_a_changed_file(tree: Tree) -> bool:
    """Then the commit is broken. Any other failure may come of what an earlier commit left."""
    log = (tree.folder / "compile.log").read_text(errors="replace")
    paths = _ERROR_IN_A_FILE.findall(log)
    return any(f"/{path}".endswith(f"/{name}") for path in paths for name in tree.changed)


def _stop_at_known_commands(step: dict[str, Any], tree: Tree, variables: dict[str, str]) -> None:
    """Every back end configures, and then runs `cmake --build`. A stand-in looks in between."""
    versions = {n: v for n, v in step["variables"].items() if n.startswith("PYTORCH_BUILD_")}
    unseen = hashlib.sha256(repr(sorted({**unseen_by_ccache(step), **versions}.items())).encode())
    question = {"unseen": unseen.hexdigest(), "known": step.get("known_commands", [])}
    (tree.folder / "question.json").unlink(missing_ok=True)
    if not tree.commits:
        (tree.folder / "question.json").write_text(json.dumps(question))
    check = shlex.join([sys.executable, "-B", twins.__file__, str(tree.folder)])
    (cmake := tree.folder / "bin/cmake").parent.mkdir(exist_ok=True)
    cmake.write_text(_CMAKE.format(check=check, cmake=shlex.quote(f"{tree.venv}/bin/cmake")))
    cmake.chmod(0o755)
    variables["PATH"] = f"{cmake.parent}:{variables['PATH']}"
    if "bdist_wheel" not in step["command"]:
        variables["CMAKE_EXECUTABLE"] = str(cmake)


def _compile_torch(step: dict[str, Any], work: Path, tree: Tree) -> None:
    tools = _install_tools(step, tree)
    variables = build_variables(step, tree.folder, tree.venv)
    if Path("/usr/include/nccl.h").exists() and not (work / "source/third_party/nccl").exists():
        variables.setdefault("USE_SYSTEM_NCCL", "1")  # rather than a clone from GitHub
    tree.use_tools({**tools, "compiler": compiler_of(variables)})
    if step["clean"] and tree.commits != [step["commit"]]:
        tree.empty()

    def build() -> bool:
        tree.update(work / "source", step["commit"])
        if variables["USE_CUDA"] == "0" or variables.get("USE_SYSTEM_NCCL") == "1":
            # Some commits clone NCCL from GitHub whenever this folder is missing.
            (tree.source / "third_party/nccl").mkdir(parents=True, exist_ok=True)
        # Compressing takes longer than a small change does to compile, and few of these are kept.
        is_quick = len(tree.commits) > 1 and "bdist_wheel" in step["command"]
        command = [*step["command"], *(["--compression", "stored"] if is_quick else [])]
        python = str(tree.venv / "bin/python")
        return _run({**step, "command": command}, tree.folder, python, variables)

    started_empty = not tree.commits
    _stop_at_known_commands(step, tree, variables)
    if not build():
        if started_empty and (commands := tree.commands) in step.get("known_commands", ()):
            tree.empty()
            (work / "wheel").mkdir()
            (work / "wheel/build.json").write_text(
                json.dumps({"incremental": False, "commands": commands})
            )
            return
        if len(tree.commits) == 1 or _fails_in_a_changed_file(tree):
            sys.exit(1)
        print("note: the build failed in a tree that other commits have used, so it starts anew")
        tree.empty()
        if not build():
            sys.exit(1)
    tree.note_success()
    record = {"incremental": len(tree.commits) > 1, "whole": started_empty}
    _take_wheel(tree.source, work / "wheel", **record, commands=tree.commands)


def main(work: Path) -> None:
    step = inputs()
    if step["name"] != "torch":
        _compile_package(step, work)
        return
    with open_tree(Path(os.environ["MATRIX_TREES"]), step["tree"]) as tree:
        _compile_torch(step, work, tree)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
