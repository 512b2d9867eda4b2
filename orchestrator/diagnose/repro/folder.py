"""From a change to a folder that shows it without us."""

import gzip
import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...analysis.observed import Observed
from ...build.context import scripts_digest
from ...build.lending import Lender
from ...build.pinning import Pinner
from ...build.recipes import recipe_for
from ...measure.jobs import commit_of, cores_of
from ...model.answer import MINIMAL, TRACES, BisectStep, Explanation
from ...model.axes import family
from ...model.axis_kinds import WORKING_TREE
from ...model.benchmark import BuiltinTask, CommandTask, FunctionTask, Task
from ...model.errors import MatrixError, UsageError
from ...model.metrics import METRICS
from ...model.question import WhyQuestion
from ...model.secrets import secrets_in
from ...model.text import digest, listed, redact
from ...plan.inputs import read_input
from ...plan.project_files import files_at
from ...plan.whole_folder import CODE
from ...runtimes import host
from ...spec.expand import cell_for
from ...spec.points import exact_values, typed_of
from ...store.files import link_or_copy
from ...worker.protocol import Ask
from ...worker.secrets import OPAQUE, hidden_values, in_dotenv, scrubbed
from ..calls.programs import MINIMAL_METRIC
from ..subject import Subject
from ..testbed import Testbed
from .issue import BugReport, issue
from .minimal import Minimal, minimal_for
from .script import metrics_shown, script_for, template
from .sides import ReproSide, run_py_sides

Files = dict[str, str | Path]  # by name: the text, or the file to copy
Since = tuple[str, BisectStep] | None  # an axis, and its first bad value

_SCRIPT, _IN_A_RUN = "time_it.py", "repro"


@dataclass(frozen=True)
class Repro:
    folder: Path
    minimal: Minimal | None
    users_files: list[str]  # that went into it
    withheld: list[str]  # files of the user's that it would need
    why_line: str | None  # where that stands in place of a script

    @property
    def warnings(self) -> list[str]:
        instead = f" To see it again, run: {self.why_line}" if self.why_line else ""
        if self.users_files:
            return [
                "Warning: the repro holds these files of yours, less any secrets that were "
                f"recognised. Read them before you share it: {listed(self.users_files, most=40)}."
                + instead
            ]
        left_out = (
            f"The repro holds none of your files; --with-my-files adds {listed(self.withheld)}."
        )
        return [left_out + instead] if self.withheld else []


@dataclass(frozen=True)
class _Launch:
    """How run.py runs the benchmark, and reads its cost."""

    command: str
    source: tuple[str, str]  # what ISSUE.md shows, and its language
    metric: str | None = None  # with none, the whole process is timed
    unit: str | None = "s"  # with none, what it prints is shown
    group: str | None = None
    higher_is_better: bool = False


def _sides(
    testbed: Testbed,
    subject: Subject,
    found: Explanation,
    minimal: Minimal | None,
    may_attach: bool,
) -> list[ReproSide]:
    plan, machine, observed = testbed.cells.plan, testbed.machine, Observed(subject.run)
    pinner = Pinner(
        plan.project,
        lambda runtime, reference: machine.runtimes[runtime].base(reference),
        machine.repositories(),
        machine.network,
        Lender(machine.runtimes, machine.cache),
    )
    needed = {f"env.{n}": v for n, v in (minimal.shown.variables if minimal else {}).items()}
    conditions = [
        needed
        | {a: v for a, v in end.items() if family(a) in ("env", "set")}
        | (own if minimal else {})
        for end, own in zip(subject.ends, found.conditions, strict=True)
    ]
    sides = []
    for i, (name, cell) in enumerate(zip(("good", "bad"), subject.cells, strict=True)):
        own = replace(cell, axes={a: v for a, v in cell.axes.items() if a not in cell.implied})
        request = cell_for(exact_values(own), (), plan.runtime).request
        assert request
        side = ReproSide(
            name,
            cell,
            request,
            recipe_for(pinner.pin(request), plan.project, scripts_digest()),
            observed.fingerprint(cell.id),
            conditions[i],
            dict(sorted(conditions[i].items() - conditions[1 - i].items())),
            minimal.shown.packages if minimal else None,
            found.unpublished[i],
            may_attach,
        )
        sides.append(side)
    return sides


def _script(task: FunctionTask, subject: Subject, sides: list[ReproSide]) -> str:
    header = subject.run.header
    cores = cores_of([task], header.cells, header.options.pin)[task.name]
    own_threads = any(re.search(r"set\.threads|_NUM_THREADS", axis) for axis in header.axes)
    has_threads = all("threads" in side.seen.get("settings", {}) for side in sides)
    files = ("support.py", "workloads.py", task.file) if isinstance(task, BuiltinTask) else ()
    suite = [(host.WORKER_FOLDER / "suite" / name).read_text(encoding="utf-8") for name in files]
    threads = cores if has_threads and not own_threads else None
    return script_for(task, suite, header.options.device.partition(":")[0], cores, threads)


def _without_secrets(file: Path) -> str | Path:
    """Itself, or its text with any secrets taken out."""
    try:
        text = read_input(file, "a text").decode()
    except (UnicodeDecodeError, UsageError):
        return file
    variables = in_dotenv(text) if file.name.startswith(".env") else {}
    secrets = [*secrets_in(text), *hidden_values(variables).values()]
    if file.suffix in (".py", ".sh"):  # where `token = parsed` is only code
        secrets = [each for each in secrets if re.search(f"""['"/]{re.escape(each)}""", text)]
    secrets += [value for value in hidden_values(os.environ).values() if OPAQUE.search(value)]
    return clean if (clean := scrubbed(text, secrets)) != text else file


def _why_line(subject: Subject) -> str:
    """The command that shows the change again, in the user's own folder."""
    asked, (good, bad) = subject.run.header.question, map(typed_of, subject.cells)
    if isinstance(asked, WhyQuestion):
        names = ("symptom", "metric", "steps", "timeout", "requests", "ready", "concurrency")
        options = {name: getattr(asked, name) and str(getattr(asked, name)) for name in names}
        words = [word for name, value in options.items() if value for word in (f"--{name}", value)]
        line = shlex.join(["matrix", "why", str(asked.good), str(asked.bad), *words])
        return f"{line} -- {asked.command}" if asked.command else line
    varying = [axis for axis, values in subject.run.header.axes.items() if len(values) > 1]
    sides = [
        cell.setup or ",".join(f"{axis}={own[axis]}" for axis in varying if axis in own)
        for cell, own in zip(subject.cells, (good, bad), strict=True)
    ]
    return shlex.join(["matrix", "why", *sides, "--benchmark", subject.benchmark])


def _launch_of(task: Task, subject: Subject, script: str | None) -> _Launch | None:
    """None where only our own timer can measure it."""
    gap, unit = subject.gap, "bytes" if METRICS[subject.gap.metric].unit == "bytes" else "s"
    if script and gap.ratio:
        printed = None if gap.metric == "startup" else rf"^{gap.metric} (\S+)"
        return _Launch(f"python {_SCRIPT}", (script, "python"), printed, unit)
    if not isinstance(task, CommandTask):
        return None
    launch = _Launch(task.command, (task.command, "sh"))
    if not gap.ratio:
        return None if task.steps else replace(launch, unit=None)
    if task.steps or gap.metric != "time":
        return None
    group, unit = task.reports[subject.benchmark], f"1/({task.unit})" if task.higher else task.unit
    return replace(launch, metric=task.metric, group=group, unit=unit, higher_is_better=task.higher)


def _whole_benchmark(
    testbed: Testbed, task: Task, subject: Subject, sides: list[ReproSide], found: Explanation
) -> tuple[Files, set[str], _Launch | None, list[dict[str, Any]]]:
    """Its files, which of those are the user's, how to run it, and where on each side."""
    benchmarks, is_builtin = testbed.cells.plan.benchmarks, isinstance(task, BuiltinTask)
    has_a_script = isinstance(task, FunctionTask) and subject.gap.metric in metrics_shown(task)
    script = (
        redact(_script(task, subject, sides))
        if isinstance(task, FunctionTask) and has_a_script
        else None
    )
    files: Files = {}
    own, places, commits = set[str](), [], [commit_of(side.cell) for side in sides]
    for side, commit in zip(sides, commits, strict=True):
        every = {} if is_builtin else benchmarks.files
        if every and commit != WORKING_TREE:
            every = files_at(commit, benchmarks, testbed.machine.repositories())[0]
        opened = found.opened or [name for name in every if name.endswith(CODE)]
        top = "benchmark" if commits[0] == commits[1] else f"benchmark/{side.name}"
        folder = top if is_builtin else str(Path(top, benchmarks.folder))
        files |= {f"{top}/{n}": _without_secrets(every[n]) for n in opened if n in every}
        files |= {f"{folder}/{_SCRIPT}": script} if script else {f"{folder}/.keep": ""}
        own |= every.keys() & set(opened)
        paths = [str(Path(top, path)) for path in benchmarks.import_paths if not is_builtin]
        places.append({"folder": folder, "import_paths": paths})
    launch = _launch_of(task, subject, script)
    if launch and isinstance(task, FunctionTask) and not is_builtin:
        shown = _without_secrets(testbed.cells.plan.project.path(task.file))
        text = shown if isinstance(shown, str) else shown.read_text(errors="replace")
        launch = replace(launch, source=(text, "python"))
    return files, own, launch, places


def _for_run_py(
    testbed: Testbed,
    subject: Subject,
    launch: _Launch,
    sides: Mapping[str, Any],
    data: Mapping[str, Path],
) -> Files:
    mounts = [f"--volume={path}:/repro/data/{name}:ro" for name, path in data.items()]
    settings = {
        **{name: value for name, value in vars(launch).items() if name != "source"},
        "image": f"repro-{digest([subject.run.header.id, subject.benchmark], 8)}",
        "docker": ["--network=none", "--shm-size=8g", *["--gpus=all"] * testbed.on_gpu, *mounts],
        "sides": sides,
    }
    return {
        "run.py": template("run.py.txt"),
        "repro.json": json.dumps(settings, indent=1) + "\n",
        ".dockerignore": "*/env\ndata\n",
    }


def _write(files: Files, data: Mapping[str, Path], target: Path) -> None:
    for name, contents in files.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, str):
            (target / name).write_text(redact(contents), encoding="utf-8")
        elif name.startswith("benchmark/"):  # a copy, so that trimming it leaves the original
            shutil.copy(contents, target / name)
        else:
            link_or_copy(contents, target / name)
    for name, path in data.items():
        (target / "data").mkdir(exist_ok=True)
        (target / "data" / name).symlink_to(path)


def write_repro(
    testbed: Testbed,
    subject: Subject,
    since: Since,
    target: Path,
    with_my_files: bool,
    traced: Path,
) -> Repro:
    """From the testbed's explanation. `traced` is the folder of the run that made that."""
    found, task = testbed.answer.explanation, testbed.task_of(subject.benchmark)
    assert found
    ends = [{**end, **own} for end, own in zip(subject.ends, found.conditions, strict=True)]
    minimal = minimal_for(found, testbed, subject, ends)
    sides, data = _sides(testbed, subject, found, minimal, with_my_files), dict[str, Path]()
    if minimal:
        script = minimal.shown.script
        files, own = Files({MINIMAL: script, **minimal.files}), set[str]()
        reading = (MINIMAL_METRIC, "us") if minimal.gap else (None, None)
        launch: _Launch | None = _Launch(f"python {MINIMAL}", (script, "python"), *reading)
        places: list[dict[str, Any]] = [{"folder": ".", "import_paths": []}] * 2
    else:
        files, own, launch, places = _whole_benchmark(testbed, task, subject, sides, found)
        data = {} if isinstance(task, BuiltinTask) else testbed.cells.plan.data
    if own and not with_my_files:
        files, launch, data = {}, None, {}
    line = None if launch else _why_line(subject)
    for side, name in zip(sides, TRACES, strict=True) if not minimal else ():
        if (trace := traced / name).exists():
            files[f"{side.name}/trace.json"] = gzip.decompress(trace.read_bytes()).decode()
    for side in sides:
        files |= {n: text for n, text in side.files().items() if launch or n.endswith(".txt")}
        files |= {f"{side.name}/{w.name}": w.path for w in side.own_wheels if with_my_files}
    if launch:
        about = run_py_sides(sides, testbed.on_gpu)
        about = {
            side.name: about[side.name] | place for side, place in zip(sides, places, strict=True)
        }
        files |= _for_run_py(testbed, subject, launch, about, data)
    has_torch = all(side.seen.get("torch") for side in sides)
    reports = testbed.ask_each(subject.ends, Ask("collect_env"), at_once=True) if has_torch else []
    source = launch.source if launch else (str(line), "sh")
    report = BugReport(
        subject,
        task,
        sides,
        found,
        minimal,
        reports,
        since,
        source,
        bool(launch),
        list(data),
        list(files),
    )
    _write(files | {"ISSUE.md": issue(report, testbed.on_gpu)}, data, target)
    theirs = sorted(own | {wheel.name for side in sides for wheel in side.own_wheels})
    return Repro(target, minimal, *((theirs, []) if with_my_files else ([], theirs)), line)


def write_repro_in_the_run(
    testbed: Testbed, subject: Subject, since: Since, with_my_files: bool
) -> None:
    """That of an earlier try stays until the new one is whole."""
    folder = testbed.folder.path / _IN_A_RUN
    shutil.rmtree(fresh := folder.with_suffix(".new"), ignore_errors=True)
    try:
        made = write_repro(testbed, subject, since, fresh, with_my_files, testbed.folder.path)
    except MatrixError as error:
        testbed.note(f"No repro was written: {error}.")
        return
    shutil.rmtree(folder, ignore_errors=True)
    fresh.rename(folder)
    testbed.conclude_why(repro=_IN_A_RUN)
    testbed.note(*made.warnings)
