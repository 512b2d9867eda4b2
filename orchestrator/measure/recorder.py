"""A run as it grows, shared by all of its hosts. Each entry is on disk before it counts."""

import threading
from collections.abc import Sequence
from dataclasses import replace

from ..analysis.early import early_effects
from ..model.axes import describe
from ..model.findings import Finding
from ..model.fingerprint import Fingerprint
from ..model.metrics import FAILURE
from ..model.progress import Progress
from ..model.run import SEARCHES, Process, RoundEnd, Run
from ..model.text import listed
from ..report.statements import statement
from ..report.wording import changes, direction
from ..store.runs import RunFolder

_told: set[tuple[Progress, str]] = set()


class RunRecorder:
    def __init__(self, run: Run, folder: RunFolder, progress: Progress) -> None:
        self.run, self.folder, self._progress = run, folder, progress
        self.lock = threading.RLock()
        self.varying = [axis for axis, values in run.header.axes.items() if len(values) > 1]
        # What failed or was skipped is not tried again until the run is resumed.
        self.given_up: set[tuple[str, str | None]] = set()
        self._warned: set[str] = set()
        self._announced: set[str] = set()

    def record(self, process: Process, fingerprint: Fingerprint | None, log: str) -> None:
        with self.lock:
            fingerprints = self.run.fingerprints
            if fingerprint:
                process = replace(process, fingerprint=self.folder.save_fingerprint(fingerprint))
                fingerprints = {**fingerprints, str(process.fingerprint): fingerprint}
            if log:
                name = f"{process.round}-{process.cell}"
                process = replace(process, log=self.folder.save_log(name, log))
            self.folder.append(process)
            processes = (*self.run.processes, process)
            self.run = replace(self.run, processes=processes, fingerprints=fingerprints)
            self._note_failures(process)
            self._warn_of_doubts(process)

    def _warn_of_doubts(self, process: Process) -> None:
        for name, result in process.results.items():
            if result.doubt and name not in self._warned:
                self._warned.add(name)
                self._progress.say(f"Warning: {name} is {result.doubt}.")

    def tell_of_writes(self, discarded: Sequence[str], denied: Sequence[str]) -> None:
        """Once for each command. Whoever writes on purpose must learn why nothing is there."""
        fix = "To keep them, name the place with `why --writable`, or under `writable`."
        for paths, outcome in ((discarded, "were thrown away"), (denied, "were denied")):
            if paths and (self._progress, outcome) not in _told:
                _told.add((self._progress, outcome))
                places = listed(list(dict.fromkeys(paths)), most=4)
                self._progress.say(f"The benchmark's changes to {places} {outcome}. {fix}")

    def announce(self, findings: Sequence[Finding]) -> None:
        for finding in findings:
            key = repr((finding.benchmark, finding.metric, finding.kind, finding.cause))
            if key not in self._announced:
                self._announced.add(key)
                self._progress.say(f"Found: {next(statement([finding], with_context=False))}")

    def announce_early_effects(self) -> None:
        for name, old, new, ratio, pairs in early_effects(self.run):
            if (key := repr((name, old, new))) not in self._announced:
                self._announced.add(key)
                self._progress.say(
                    f"So far: {', '.join(changes(old, new))} makes {name} about "
                    f"{direction(ratio, 'time')}, in all {pairs} matched pairs."
                )

    def _note_failures(self, process: Process) -> None:
        ended: dict[str | None, tuple[str, str | None]] = {None: (process.status, process.reason)}
        ended.update({name: (r.status, r.reason) for name, r in process.results.items()})
        where = describe(process.axes, self.varying) or "the only cell"
        header = self.run.header
        is_sought = header.kind in SEARCHES and FAILURE in header.options.check  # and so no news
        for name, (status, reason) in ended.items():
            if status == "failed" and (process.cell, name) not in self.given_up and not is_sought:
                self._progress.say(f"FAILED   {f'{name} in ' if name else ''}{where}: {reason}")
            if status != "ok":
                self.given_up.add((process.cell, name))

    def end(self, end: RoundEnd) -> None:
        with self.lock:
            self.folder.append(end)
            self.run = replace(self.run, rounds=(*self.run.rounds, end))

    def take_over(self, other: RunFolder, round_id: str, group: int) -> RoundEnd | None:
        """Copy in what a job measured, as that group. None where it didn't get to its end."""
        run = other.read() if (other.path / "run.json").exists() else None
        if not run or not run.rounds:
            return None
        copied = {process.cell for process in self.run.processes if process.round == round_id}
        for process in (process for process in run.processes if process.cell not in copied):
            log = (other.path / process.log).read_text(encoding="utf-8") if process.log else ""
            moved = replace(process, round=round_id, group=group)
            self.record(moved, run.fingerprints.get(process.fingerprint or ""), log)
        return replace(run.rounds[0], round=round_id)
