"""Which rounds one host runs, with what in them, and when they end. Shared by its runners."""

import math
import random
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ..model.axes import describe
from ..model.benchmark import FunctionTask, Task
from ..model.cell import Cell
from ..model.findings import Advice
from ..model.hosts import LOCAL
from ..model.progress import Progress
from ..model.run import FIRST_LOOK, RoundEnd, Run
from ..model.text import counted, duration, listed
from ..worker.protocol import Undisturbed
from .jobs import LARGEST_GROUP
from .lockstep import undisturbed_run
from .needs import TaskNeeds
from .recorder import RunRecorder
from .worker_pool import Share

MAX_REPEATS = 3  # of spoiled rounds
_ROUNDS_AHEAD = 3  # that workers are started for, once it is uncertain that they will be needed

Advise = Callable[[Run, Collection[tuple[str, str | None]], str], Advice]


@dataclass(eq=False)
class Round:
    id: str
    benchmarks: int
    cells: int
    groups_left: int
    cells_done: int = 0
    seconds: float = 0.0  # that its groups had a device for
    is_whole: bool = True
    undisturbed: Mapping[str, Undisturbed] = field(default_factory=dict)  # by script
    began: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Group:
    """Cells that take turns on one device."""

    round: Round
    number: int  # 0 where the round has no other
    shares: Sequence[Share]
    seed: str


@dataclass(frozen=True)
class Measurement:
    """One measurement within a search."""

    id: str
    sought: Mapping[str, float]  # each benchmark's gap, so far as it is known
    earlier_rounds: int
    # By script, in every round.
    undisturbed: Mapping[str, Undisturbed] = field(default_factory=dict)
    # By host. What earlier measurements have learned, so that this one need not.
    needs: Mapping[str, TaskNeeds] = field(default_factory=dict)


def _has_gaps(run: Run, cells: Sequence[Cell]) -> bool:
    """Whether resuming must fill in for a failure, with rounds beyond the run's own count."""
    statuses = {
        s for p in run.processes for s in (p.status, *(r.status for r in p.results.values()))
    }
    return "failed" in statuses or bool({c.id for c in cells} - {p.cell for p in run.processes})


class Schedule:
    def __init__(
        self,
        recorder: RunRecorder,
        host: str,
        advise: Advise,
        progress: Progress,
        measurement: Measurement | None = None,
        repeats: int = MAX_REPEATS,
    ) -> None:
        self.recorder, self.host, self.measurement = recorder, host, measurement
        self._advise, self.progress = advise, progress
        run = recorder.run
        self._options, self._tasks = run.header.options, run.header.tasks
        self.cells = [c for c in run.header.cells if c.is_ready and c.host == host]
        self._started = time.monotonic()
        self._prefix = secrets.token_hex(3)  # a resumed run never reuses a round id
        self._numbered = len({process.round for process in run.processes})
        self._running: list[Round] = []
        self._queue: deque[Group] = deque()
        self._changed = threading.Condition(recorder.lock)
        self._repeats_left, self._timed = repeats, 0
        self._round_seconds = 0.0
        self._advice = self._advised()
        self._extra = self._finished if _has_gaps(run, self.cells) else 0
        self._why: str | None = None

    @property
    def _finished(self) -> int:
        return self.recorder.run.rounds_on(self.host)

    def _advised(self) -> Advice:
        run = self.recorder.run
        if not (self.measurement and self.measurement.undisturbed):
            return self._advise(run, self.recorder.given_up, self.host)
        done = sum(end.host == self.host and not end.discarded for end in run.rounds)
        names = self.measurement.undisturbed if done < (self._options.rounds or 1) else ()
        return Advice(frozenset(names), "rounds")

    def _undisturbed(self) -> Mapping[str, Undisturbed]:
        if self.measurement and self.measurement.undisturbed:
            return self.measurement.undisturbed
        watches, processes = self._advice.undisturbed.items(), self.recorder.run.processes
        return {name: undisturbed_run(name, seconds, processes) for name, seconds in watches}

    def _over_budget(self, more: float = 0.0) -> bool:
        return time.monotonic() - self._started + more > (self._options.budget or float("inf"))

    @property
    def _last_round(self) -> int:
        return (self._options.rounds or self._options.max_rounds) + self._extra

    @property
    def _certain_rounds(self) -> int:
        return min(self._options.rounds or FIRST_LOOK, self._last_round)

    def _tasks_for(self, cell: Cell) -> list[Task]:
        given_up, advice = self.recorder.given_up, self._advice
        names = {
            t.name: [n for n in t.reports if (cell.id, n) not in given_up] for t in self._tasks
        }
        wanted = [t for t in self._tasks if advice.benchmarks.intersection(names[t.name])]
        own = [t for t in wanted if any(advice.wants(cell.id, name) for name in names[t.name])]
        # Functions share a process and can affect each other, so each cell runs all or none.
        has_functions = any(isinstance(task, FunctionTask) for task in own)
        tasks = [t for t in wanted if t in own or (has_functions and isinstance(t, FunctionTask))]
        return [] if (cell.id, None) in given_up else tasks

    def _shares(self) -> list[Share]:
        return [(cell, tasks) for cell in self.cells if (tasks := self._tasks_for(cell))]

    def _begin_round(self) -> None:
        shares = self._shares()
        if not shares:
            self.stop("empty" if self._advice.benchmarks else self._advice.why)
        elif self._over_budget(self._round_seconds):
            self.stop("budget")
        undisturbed = self._undisturbed()
        is_full = self._finished + len(self._running) >= self._last_round
        if self._why or (self._running if undisturbed else is_full):
            return
        self._numbered += 1
        seed = f"{self._options.seed}/{self._numbered}"
        random.Random(seed).shuffle(shares)
        count = math.ceil(len(shares) / LARGEST_GROUP)
        names = {name for _, tasks in shares for task in tasks for name in task.reports}
        begun = Round(
            f"{self._prefix}-{self._numbered}",
            len(names),
            len(shares),
            count,
            undisturbed=undisturbed,
        )
        self._running.append(begun)
        self._queue.extend(
            Group(begun, n + 1 if count > 1 else 0, shares[n::count], f"{seed}/{n}")
            for n in range(count)
        )

    def _awaits_a_look(self) -> bool:
        """A large round is too costly to begin on the chance that it will be needed."""
        is_large = any(each.cells > LARGEST_GROUP for each in self._running)
        return is_large and self._finished + len(self._running) >= self._certain_rounds

    def next_group(self) -> Group | None:
        """None where nothing is left for the caller to run."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._why or not self._awaits_a_look())
            if not self._queue:
                self._begin_round()
            return self.queued_group()

    def queued_group(self) -> Group | None:
        """Of a round that has begun, so that its workers can start early."""
        with self._changed:
            return (
                self._queue.popleft()
                if self._queue and self.may_go_on() and self._why != "empty"
                else None
            )

    def expected(self) -> list[Share]:
        """What the next rounds will probably run, where each is a single group."""
        with self._changed:
            shares, begun = self._shares(), self._finished + len(self._running)
            likely = self._certain_rounds - begun if begun < self._certain_rounds else _ROUNDS_AHEAD
            rounds = math.ceil(min(likely, self._last_round - begun) / self._options.spread)
            return (
                shares * rounds
                if len(shares) <= LARGEST_GROUP and not (self._why or self._undisturbed())
                else []
            )

    def may_go_on(self) -> bool:
        """Asked before each benchmark, since a first round's length can't be foreseen."""
        if self._over_budget():
            self.stop("budget")
            return False
        return self._why != "interrupted"

    def show(self, group: Group, cell: Cell, doing: str) -> None:
        # An adaptive run's end isn't known, so count to the next look.
        rounds, each = max(self._certain_rounds, self._finished + 1), len(self.cells)
        done = self._finished * each + group.round.cells_done * each // group.round.cells
        elapsed = time.monotonic() - self._started
        pace = self._round_seconds / each or (self._timed and elapsed / self._timed)
        number = self._finished + 1 + (self.measurement.earlier_rounds if self.measurement else 0)
        title = f"round {number}  {doing}  {describe(cell.axes, self.recorder.varying)}"
        self.progress.show(title, done, rounds * each, pace * (rounds * each - done) or None)

    def end_group(self, group: Group, seconds: float | None) -> None:
        """It has no `seconds` where it was cut short, and then its round doesn't count as one."""
        with self._changed:
            begun = group.round
            begun.groups_left -= 1
            begun.cells_done += len(group.shares)
            begun.seconds += seconds or 0.0
            begun.is_whole &= seconds is not None
            self._timed += len(group.shares)
            if not begun.groups_left:
                self._running.remove(begun)
                if begun.is_whole:
                    self._end_round(begun)
            self._changed.notify_all()

    def _end_round(self, ended: Round) -> None:
        # Groups may have run side by side, or have waited in a queue.
        ended.seconds = min(ended.seconds, time.monotonic() - ended.began)
        processes, seconds = self.recorder.run.processes, ended.seconds
        spoiled = sorted({why for p in processes if p.round == ended.id for why in p.spoiled})
        affordable = self._repeats_left > 0 and not self._over_budget(2 * seconds)
        discarded = bool(spoiled) and affordable
        probe = self.measurement.id if self.measurement else None
        self.recorder.end(
            RoundEnd(ended.id, seconds, discarded, probe, self.host, bool(ended.undisturbed))
        )
        self._repeats_left -= discarded
        if discarded:
            self.progress.say(f"repeating a round, because {listed(spoiled)}")
            return
        self._round_seconds = seconds
        self._advice = self._advised()
        if not self.measurement:  # a search tells of its probes, not of their rounds
            self._tell_of(ended)

    def _tell_of(self, ended: Round) -> None:
        size = counted(ended.benchmarks, "benchmark")
        size += f" in {counted(ended.cells, 'cell')}" if ended.cells < len(self.cells) else ""
        of = f"{'' if self._options.rounds else 'at most '}{self._last_round}"
        on = "" if self.host == LOCAL else f" on {self.host}"
        title = "an undisturbed round" if ended.undisturbed else f"round {self._finished} of {of}"
        self.progress.say(f"{title}{on}: {size}, {duration(ended.seconds)}")
        if self._advice.benchmarks:  # otherwise the report follows at once
            self.recorder.announce(self._advice.findings)
        if self._finished < self._certain_rounds and self.recorder.run.header.kind == "bench":
            self.recorder.announce_early_effects()

    def stop(self, why: str) -> None:
        with self._changed:
            self._why = why if why == "interrupted" else self._why or why
            self._changed.notify_all()

    @property
    def why_stopped(self) -> str:
        return self._why or ("empty" if self._advice.benchmarks else self._advice.why)
