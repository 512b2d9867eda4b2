"""`repro`: from a stored finding to a folder that shows it without us."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ...analysis.observed import Observed
from ...build.context import scripts_digest
from ...build.pinning import Pinner
from ...build.recipes import recipe_for
from ...hosts.machine import Machine
from ...measure.jobs import commit_of, cores_of
from ...model.answer import BisectStep, Explanation
from ...model.axes import family
from ...model.axis_kinds import WORKING_TREE
from ...model.benchmark import SECONDS_IN, BuiltinTask, CommandTask, FunctionTask, PytestTask, Task
from ...model.errors import UsageError
from ...model.findings import Finding
from ...model.fingerprint import ranked
from ...model.metrics import METRICS
from ...model.progress import Progress
from ...model.question import WhyQuestion
from ...model.secrets import secrets_in
from ...model.text import digest, listed, redact
from ...plan.inputs import read_input
from ...plan.planning import Plan, Selection, make_plan
from ...plan.project_files import files_at
from ...plan.whole_folder import CODE
from ...report.wording import cost_text
from ...runtimes import host
from ...spec.expand import cell_for
from ...spec.points import exact_values, typed_of
from ...store.files import link_or_copy
from ...worker.secrets import OPAQUE, hidden_values, in_dotenv, scrubbed
from ..calls.programs import MINIMAL_METRIC
from ..subject import Subject
from .evidence import gather
from .issue import MINIMAL, Evidence, Minimal, issue
from .script import metrics_shown, script_for, template
from .sides import Launch, ReproSide, side_files, what_differs

Files = dict[str, str | Path]  # by name: the text, or the file to copy

_SCRIPT, _TIMER = "time_it.py", "script_timer"


@dataclass(frozen=True)
class Repro:
    folder: Path
    minimal: Minimal | None
    users_files: list[str]  # that went into it
    withheld: list[str]  # files of the user's that it would need
    why_line: str | None  # where that stands in place of a script

    @property
    def warnings(self) -> list[str]:
        if self.users_files:
            return [
                "Warning: the repro holds these files of yours, less any secrets that were "
                f"recognised. Read them before you share it: {listed(self.users_files, most=40)}."
            ]
        instead = f" To see the slowdown again, run: {self.why_line}" if self.why_line else ""
        left_out = (
            f"The repro holds none of your files; --with-my-files adds {listed(self.withheld)}."
        )
        return [left_out + instead] if self.withheld else []


def _sides(
    subject: Subject, evidence: Evidence, plan: Plan, machine: Machine, task: Task
) -> list[ReproSide]:
    observed, found, minimal = Observed(subject.run), evidence.explanation, evidence.minimal
    pinner = Pinner(
        plan.project,
        lambda runtime, reference: machine.runtimes[runtime].base(reference),
        machine.repositories(),
        machine.network,
    )
    conditions = [
        {a: v for a, v in typed_of(cell).items() if family(a) in ("env", "set")}
        | (own if minimal else {})
        for cell, own in zip(subject.cells, found.conditions, strict=True)
    ]
    assert subject.finding
    metric, costs, sides = subject.finding.metric, subject.costs, []
    for i, (name, cell) in enumerate(zip(("good", "bad"), subject.cells, strict=True)):
        request = cell_for(exact_values(cell), (), plan.runtime).request
        assert request
        side = ReproSide(
            name,
            cell,
            request,
            recipe_for(pinner.pin(request), plan.project, scripts_digest()),
            observed.fingerprint(cell.id),
            cost_text(costs[i], metric, task, min(costs)),
            conditions[i],
            dict(sorted(conditions[i].items() - conditions[1 - i].items())),
            minimal.packages if minimal else None,
            found.unpublished[i],
        )
        sides.append(side)
    return sides


def _task(subject: Subject, plan: Plan) -> Task:
    then = next(task for task in subject.run.header.tasks if subject.benchmark in task.reports)
    if isinstance(then, PytestTask) and any(t.digest == then.digest for t in plan.benchmarks.tasks):
        return then
    now = next((task for task in plan.benchmarks.tasks if task.name == then.name), None)
    if now is None or now.digest != then.digest:
        raise UsageError(
            f"{then.name} changed since run {subject.run.header.id}; run `matrix bench` again"
        )
    return now


def _script(task: FunctionTask, subject: Subject, sides: list[ReproSide]) -> str:
    header = subject.run.header
    cores = cores_of([task], header.cells, header.options.pin)[task.name]
    own_threads = any(re.search(r"set\.threads|_NUM_THREADS", axis) for axis in header.axes)
    has_threads = all("threads" in side.seen.get("settings", {}) for side in sides)
    files = ("support.py", task.file) if isinstance(task, BuiltinTask) else ()
    suite = [(host.WORKER_FOLDER / "suite" / name).read_text(encoding="utf-8") for name in files]
    threads = cores if has_threads and not own_threads else None
    return script_for(task, suite, header.options.device.partition(":")[0], cores, threads)


def _is_timed_from_inside(task: Task, finding: Finding) -> bool:
    """Otherwise run.py times the whole process."""
    if isinstance(task, CommandTask):
        return bool(task.metric or task.steps or finding.metric != "time")
    return finding.metric != "startup"


def _cost_unit(task: Task) -> str:
    return f"1/({task.unit})" if task.higher else "s" if task.unit in SECONDS_IN else task.unit


def _timer_files(task: CommandTask, subject: Subject) -> dict[str, str | Path]:
    """Finding a script's steps, and reading its units, take the code that measured it."""
    device = subject.run.header.options.device.partition(":")[0]
    own = asdict(task)
    asked = {"task": own, "benchmark": subject.benchmark, "device": device}
    sources = (p for p in host.WORKER_FOLDER.rglob("*.py") if p.parent.name != "suite")
    return {
        f"benchmark/{_TIMER}/task.json": redact(json.dumps(asked, indent=1)),
        **{f"benchmark/{_TIMER}/{p.relative_to(host.WORKER_FOLDER)}": p for p in sources},
    }


def _settings(task: Task, subject: Subject, finding: Finding, launch: Launch) -> dict[str, Any]:
    """What run.py needs to know."""
    printed = rf"^{finding.metric} (\S+)" if _is_timed_from_inside(task, finding) else None
    unit = "bytes" if METRICS[finding.metric].unit == "bytes" else _cost_unit(task)
    mounts = [f"--volume={path}:/repro/data/{name}:ro" for name, path in launch.data.items()]
    gpu = [] if subject.run.header.options.device == "cpu" else ["--gpus=all"]
    is_minimal = launch.folder == "."
    return {
        "metric": MINIMAL_METRIC if is_minimal else printed,
        "unit": "us" if is_minimal else unit,
        "image": f"repro-{digest([subject.run.header.id, subject.benchmark], 8)}",
        "docker": ["--network=none", "--shm-size=8g", *gpu, *mounts],
    }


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


def why_line(subject: Subject) -> str:
    """The command that shows the slowdown again, in the user's own folder."""
    asked, (good, bad) = subject.run.header.question, map(typed_of, subject.cells)
    if isinstance(asked, WhyQuestion):
        options = {name: getattr(asked, name) for name in ("symptom", "metric", "steps", "timeout")}
        words = [word for name, value in options.items() if value for word in (f"--{name}", value)]
        line = shlex.join(["matrix", "why", str(asked.good), str(asked.bad), *words])
        return f"{line} -- {asked.command}" if asked.command else line
    varying = [axis for axis, values in subject.run.header.axes.items() if len(values) > 1]
    sides = [
        cell.setup or ",".join(f"{axis}={own[axis]}" for axis in varying if axis in own)
        for cell, own in zip(subject.cells, (good, bad), strict=True)
    ]
    return shlex.join(["matrix", "why", *sides, "--benchmark", subject.benchmark])


def _whole_benchmark(
    task: Task,
    subject: Subject,
    sides: list[ReproSide],
    plan: Plan,
    own: Mapping[str, Path],
    top: str,
) -> tuple[Files, Launch]:
    """`own` holds the user's files that go in, under `top`."""
    finding, benchmarks = subject.finding, plan.benchmarks
    assert finding
    is_builtin = isinstance(task, BuiltinTask)
    folder = top if is_builtin else str(Path(top, benchmarks.folder))
    files: Files = {f"{top}/{name}": _without_secrets(path) for name, path in own.items()}
    if isinstance(task, CommandTask):
        command, source = task.command, (task.command, "sh")
        files[f"{folder}/.keep"] = ""
        if _is_timed_from_inside(task, finding):
            files |= _timer_files(task, subject)
            timer = f'"$here"/../benchmark/{_TIMER}'
            command = f"python {timer} time_script {timer}/task.json"
    elif isinstance(task, FunctionTask) and finding.metric in metrics_shown(task):
        files[f"{folder}/{_SCRIPT}"] = script = redact(_script(task, subject, sides))
        shown = script if is_builtin else _without_secrets(plan.project.path(task.file))
        text = shown if isinstance(shown, str) else shown.read_text(errors="replace")
        command, source = shlex.join(["python", _SCRIPT]), (text, "python")
    else:
        raise UsageError(f"no repro can be written yet for the {finding.metric} of {task.name}")
    paths = [] if is_builtin else [str(Path(top, path)) for path in benchmarks.import_paths]
    data = {} if is_builtin else {name: str(path) for name, path in plan.data.items()}
    return files, Launch(folder, command, source, paths, data)


def _side_files(sides: Sequence[ReproSide], launches: Sequence[Launch], differs: bool) -> Files:
    good, bad = sides
    is_told_apart = differs or good.request == bad.request or good.conditions != bad.conditions
    is_told_apart = is_told_apart or good.recipe.base == bad.recipe.base
    files: Files = {}
    for side, launch in zip(sides, launches, strict=True):
        files |= side_files(side, launch, is_told_apart)
        for file in side.attachments:
            within = "" if file.name.endswith(".whl") else "cudnn/"
            files[f"{side.name}/{within}{file.name}"] = file.path
    return files


def _write(files: Files, data: Mapping[str, str], target: Path) -> None:
    for name, contents in files.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, str):
            (target / name).write_text(contents, encoding="utf-8")
        elif name.startswith("benchmark/"):  # a copy, so that trimming it leaves the original
            shutil.copy(contents, target / name)
        else:
            link_or_copy(contents, target / name)
    for name, path in data.items():
        (target / "data").mkdir(exist_ok=True)
        (target / "data" / name).symlink_to(path)


def write_repro(
    subject: Subject,
    selection: Selection,
    target: Path | None,
    progress: Progress,
    with_my_files: bool,
    explanation: Explanation | None = None,
    since: tuple[str, BisectStep] | None = None,
) -> Repro:
    """The last two save work where the caller knows them."""
    finding, options, machine = subject.finding, subject.run.header.options, Machine()
    if finding is None:
        raise UsageError(
            f"run {subject.run.header.id} has no such finding; `matrix report` lists them"
        )
    target = target or Path("repro-" + re.sub(r"[^\w.-]+", "-", subject.benchmark).strip("-"))
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UsageError(
            f"{target} exists and was left as it is; name another folder with --output"
        )
    as_run = {name: getattr(options, name) for name in ("device", "runtime", "against")}
    plan = make_plan(replace(selection, **as_run), machine)
    task, on_gpu = _task(subject, plan), options.device != "cpu"
    evidence = gather(subject, selection, progress, explanation, since)
    sides, own = _sides(subject, evidence, plan, machine, task), set[str]()
    private = {file.name for side in sides for file in side.attachments}
    sides = [replace(side, may_attach=with_my_files) for side in sides]
    files: Files = {}
    launches, commits = [], [commit_of(side.cell) for side in sides]
    for side, commit in zip(sides, commits, strict=True):
        if minimal := evidence.minimal:
            files[MINIMAL] = minimal.script
            launches.append(Launch(".", f"python {MINIMAL}", (minimal.script, "python")))
            continue
        every = {} if isinstance(task, BuiltinTask) else plan.benchmarks.files
        if every and commit != WORKING_TREE:
            every = files_at(commit, plan.benchmarks, machine.repositories())[0]
        opened = evidence.explanation.opened or [name for name in every if name.endswith(CODE)]
        needed = {name: every[name] for name in opened if name in every}
        top = "benchmark" if commits[0] == commits[1] else f"benchmark/{side.name}"
        its_files, launch = _whole_benchmark(task, subject, sides, plan, needed, top)
        files, own = files | its_files, own | needed.keys()
        launches.append(launch)
    launch, line = launches[0], None
    if own and not with_my_files:
        launch = Launch(".", line := why_line(subject), (line, "sh"), is_in_the_folder=False)
    expected = what_differs(sides, on_gpu)
    ids = sides[0].cell.id, sides[1].cell.id
    moved = ranked(Observed(subject.run).moved_with(ids, {}, subject.benchmark), on_gpu)
    settings = {**_settings(task, subject, finding, launch), "sides": expected}
    files |= _side_files(sides, launches, expected["good"] != expected["bad"])
    files |= {
        "ISSUE.md": issue(finding, sides, moved, evidence, launch, on_gpu),
        "run.py": template("run.py.txt"),
        "repro.json": json.dumps(settings, indent=1) + "\n",
        ".dockerignore": "*/env\n",
    }
    if line:
        kept = ("ISSUE.md", "good/requirements.txt", "bad/requirements.txt")
        files = {name: files[name] for name in kept}
    _write(files, launch.data, target)
    theirs = sorted(own | private)
    held, withheld = (theirs, []) if with_my_files else ([], theirs)
    return Repro(target, evidence.minimal, held, withheld, line)
