"""Runs a minimal.py in both cells, with none of the user's files beside it."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence

from ...analysis.observed import Observed
from ...model.answer import MINIMAL, Shown
from ...model.axis_kinds import UNSET
from ...model.benchmark import CommandTask, Task
from ...model.fingerprint import could_matter
from ...worker.protocol import Timed
from ..subject import Subject, failures_in
from ..testbed import Testbed

Ends = Sequence[Mapping[str, str]]  # the good cell's values, then the bad cell's

_LONGEST_SCRIPT = 100_000  # as one argument of a shell


def script_task(script: str, like: Task, line: str = f"python {MINIMAL}") -> CommandTask:
    command = f'cd "$(mktemp -d)" && printf %s {shlex.quote(script)} >{MINIMAL} && {line}'
    return CommandTask(MINIMAL, {MINIMAL: None}, cores=like.cores, command=command)


def conditions_to_try(
    testbed: Testbed, subject: Subject, ends: Ends
) -> Iterator[tuple[Ends, dict[str, str]]]:
    """Without the variables that both cells share, and then with them, which it then needs."""
    observed = Observed(subject.run)
    good, bad = (observed.fingerprint(cell.id).get("variables", {}) for cell in subject.cells)
    shared = {
        name: value
        for name, value in sorted(good.items() & bad.items())
        if could_matter(f"env.{name}", testbed.on_gpu) and not re.search(r"/|\*\*\*", value)
    }
    yield [{**end, **{f"env.{name}": UNSET for name in shared}} for end in ends], {}
    if shared:
        yield ends, shared


def with_variables(script: str, variables: Mapping[str, str]) -> str:
    lines = "".join(f"os.environ[{name!r}] = {value!r}\n" for name, value in variables.items())
    return f"import os\n{lines}{script}" if lines else script


def shown_by(
    testbed: Testbed, subject: Subject, script: str, title: str, shows: Callable[[str, str], bool]
) -> Shown | None:
    """`shows` takes what it printed in each cell, or why it failed."""
    if len(script) > _LONGEST_SCRIPT:
        return None
    testbed.progress.say(f"running {MINIMAL} in both cells")
    for ends, variables in conditions_to_try(testbed, subject, subject.ends):
        whole = with_variables(script, variables)
        task = script_task(
            whole,
            testbed.task_of(subject.benchmark),
            f"python {MINIMAL} 2>errors || {{ cat errors; exit 1; }}",
        )
        both = testbed.observe_each(ends, [task], Timed(), at_once="perf_counter" not in script)
        good, bad = (
            next((f.text for f in failures_in(seen)), seen.log.partition("\n")[2].strip())
            for seen in both
        )
        if shows(good, bad):
            profiles = [profile for seen in both for profile in seen.profiles.values()]
            packages = tuple(sorted({name for each in profiles for name in each.required}))
            return Shown(whole, title, (good, bad), packages, variables)
    return None


def figures_in(printed: Sequence[str], unit: str) -> list[float] | None:
    """The one of each, if all have one."""
    matches = [re.search(rf"(-?[\d.]+) {unit}$", own) for own in printed]
    return [float(match[1]) for match in matches if match] if all(matches) else None
