"""A benchmark function, or a test of pytest-benchmark, as a script that needs nothing of ours."""

import ast
from collections.abc import Sequence
from importlib import resources

from ...model.benchmark import BuiltinTask, FunctionTask, PytestTask


def template(name: str) -> str:
    return resources.files(__package__).joinpath("templates", name).read_text(encoding="utf-8")


def _defines(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Assign):
        return [target.id for target in node.targets if isinstance(target, ast.Name)]
    if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
        return [alias.asname or alias.name for alias in node.names]
    return []


def _needed_for(function: str, sources: Sequence[str]) -> str:
    """The statements of these files that the function uses, directly or not."""
    nodes = [(node, source) for source in sources for node in ast.parse(source).body]
    names, kept = {function, "torch"}, set[int]()
    while new := {i for i, (n, _) in enumerate(nodes) if names & set(_defines(n))} - kept:
        kept |= new
        used = (inner for i in new for inner in ast.walk(nodes[i][0]))
        names |= {inner.id for inner in used if isinstance(inner, ast.Name)}
    imports, rest = set(), []
    for node, source in (nodes[i] for i in sorted(kept)):
        if isinstance(node, ast.ImportFrom) and node.level:  # of another of these files
            continue
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports.add(ast.unparse(node))
        else:
            rest.append(str(ast.get_source_segment(source, node)))
    return "\n\n\n".join(["\n".join(sorted(imports)), *rest])


def metrics_shown(task: FunctionTask) -> tuple[str, ...]:
    """By its script. pytest-benchmark doesn't keep the first call apart."""
    return ("time", "memory") + (() if isinstance(task, PytestTask) else ("first_call", "startup"))


def script_for(
    task: FunctionTask, suite: Sequence[str], device: str, cores: int | None, threads: int | None
) -> str:
    """`suite` holds a built-in's files. A user's file is imported from beside the script."""
    conditions = f"DEVICE, CORES, THREADS = {device!r}, {cores}, {threads}"
    conditions += f"\n\n\n{template('conditions.py.txt').strip()}"
    if isinstance(task, PytestTask):
        test = [f"{task.file}::{task.function}", *task.args]
        return f"TEST = {test!r}\n{conditions}\n\n\n{template('pytest.py.txt')}"
    if isinstance(task, BuiltinTask):
        body, call = _needed_for(task.function, suite), f"{task.function}(DEVICE)"
    else:
        body = (
            "import importlib, inspect, os, sys\n\n"
            f"folder, file = os.path.split({task.file!r})\n"
            "sys.path.insert(0, folder)\n"
            f"function = importlib.import_module(file[:-3]).{task.function}\n"
            'takes_device = "device" in inspect.signature(function).parameters'
        )
        call = f'function(**{task.params!r}, **({{"device": DEVICE}} if takes_device else {{}}))'
    parts = [
        f"{body}\n\n{conditions}",
        f"def make_step():\n    return {call}",
        template("timing.py.txt"),
    ]
    return "\n\n\n".join(parts)
