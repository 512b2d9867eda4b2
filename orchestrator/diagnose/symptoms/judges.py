"""Symptoms that are there or not: what counts as a change between two runs. Pure."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ...analysis.outputs import first_moved, movement, output_movement
from ...model.benchmark import CommandTask, Task
from ...model.metrics import FAILURE, OUTPUT
from ..testbed import BenchmarkRun
from . import printed

Problem = tuple[str, str | None]  # what happened, to follow "it", and why


@dataclass
class Judge(ABC):
    task: Task
    good: Sequence[BenchmarkRun]  # of the search's two ends
    bad: Sequence[BenchmarkRun]

    @abstractmethod
    def change(self, old: BenchmarkRun, new: BenchmarkRun) -> str | None:
        """In words, if there is any."""

    def problem(self, runs: Sequence[BenchmarkRun]) -> Problem | None:
        """Why a cell with these runs can't be judged. It is then skipped, and not blamed."""
        if failures := [run.failure for run in runs if run.failure]:
            how = "failed" if len(failures) == len(runs) else "failed only now and then"
            return how, failures[0]
        if any(self.change(runs[0], other) for other in runs[1:]):
            return "without an output that repeats", "seed it"
        return None

    def blind_spot(self) -> str | None:
        """Why two ends that show no change might still have one."""
        return None


class FailureJudge(Judge):
    """It follows the bad end's exception."""

    def change(self, old: BenchmarkRun, new: BenchmarkRun) -> str | None:
        return None if old.failure and new.failure else new.failure or old.failure

    def problem(self, runs: Sequence[BenchmarkRun]) -> Problem | None:
        known = next((run.failure for run in self.bad if run.failure), None)
        has_it = known and not any(run.failure for run in self.good)
        if has_it and all(printed.is_the_same_failure(str(known), r.failure or "") for r in runs):
            return None
        return super().problem(runs)


class OutputJudge(Judge):
    """It follows the benchmark's `output`, or else what a command prints and how it learns."""

    @property
    def _reads_all(self) -> bool:
        return isinstance(self.task, CommandTask) and not self.task.output

    @staticmethod
    def _lines(run: BenchmarkRun) -> printed.Lines:
        seen = run.fingerprint
        versions = [seen.get("torch"), seen.get("python"), *seen.get("packages", {}).values()]
        return printed.lines_of(run.printed, [v for v in versions if v and v.count(".") > 1])

    @cached_property
    def _mask(self) -> printed.Mask:
        sides = (list(map(self._lines, runs)) for runs in (self.good, self.bad) if runs)
        return printed.varying_within(list(sides))

    @cached_property
    def _learns_steadily(self) -> bool:
        """Whether each end's first losses and gradients are the same from run to run."""
        pairs = [(runs[0].output, run.output) for runs in (self.good, self.bad) for run in runs]
        return bool(pairs) and all(old and new and not movement(old, new) for old, new in pairs)

    def change(self, old: BenchmarkRun, new: BenchmarkRun) -> str | None:
        if self._reads_all:
            is_cut = bool(getattr(self.task, "steps", None))
            found = printed.first_change(self._lines(old), self._lines(new), self._mask, is_cut)
            has_both = self._learns_steadily and old.output and new.output
            return found or (first_moved(old.output, new.output) if has_both else None)  # type: ignore[arg-type]
        error = movement(old.output, new.output)
        return output_movement(error, old.output.dtype) if error and old.output else None

    def problem(self, runs: Sequence[BenchmarkRun]) -> Problem | None:
        has_one = self._reads_all or all(run.output for run in runs)
        return super().problem(runs) or (None if has_one else ("without an output", "return one"))

    def blind_spot(self) -> str | None:
        if not self._reads_all or self.change(self.good[0], self.bad[0]):
            return None
        if self._learns_steadily or printed.has_a_steady_part(
            self._lines(self.good[0]), self._mask
        ):
            return None
        return "printing nothing, or figures that vary from run to run; seed it, or name an output"


JUDGES: dict[str, type[Judge]] = {FAILURE: FailureJudge, OUTPUT: OutputJudge}
