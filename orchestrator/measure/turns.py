"""Has the live workers of several cells take turns on one device, a block at a time.

The machine's speed changes within a fraction of a second. Blocks that follow each other closely
meet the same speed, and so it cancels out of their ratio.
"""

import bisect
import random
import re
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Protocol

from ..model.benchmark import BuiltinTask, CommandTask, FunctionTask, ServeTask, Task
from ..model.cell import Cell
from ..model.errors import MatrixError
from ..stats.turns import are_plainly_apart, are_precise, typical_times
from ..worker import protocol as p
from ..worker.protocol import Ended, Failure, Reply, Timed, Undisturbed, Waiting
from .lockstep import counted_steps, next_turn
from .needs import TaskNeeds

# Seconds of turns for each cell, unless its worker needs more. A process that has few benchmarks
# left gives each one longer, since it costs as much to start.
_SECONDS_A_PROCESS = 1.0
_SECONDS_ON_A_GPU = 3.0  # where a process's first calls alone take seconds
_LEAST_ALLOWANCE, _MOST_ALLOWANCE = 0.1, 0.5
_PASSES_FOR_A_MEAN, _ALLOWANCE_FOR_A_MEAN = 30, 1.5  # since a mean can't shed its unlucky blocks
_COARSER_IN_OVERTIME = 4
_SECONDS_TO_A_LOOK = 0.04
_FAR_SLOWER = 3
# Seconds of a script's turns, however plain the answer seems. A search measures its answer again.
_LEAST_FOR_A_SCRIPT, _LEAST_IN_A_SEARCH = 2.0, 1.0
_PASSES_BETWEEN_LOOKS = 5
# Seconds that a cell may sit idle while others are paused. One of those may hold a lock.
_PATIENCE_AT_THE_START, _PATIENCE_IN_A_TURN = 3.0, 30.0
_OUT_OF_MEMORY = re.compile(r"(?i)out ?of ?memory|MemoryError|alloc|no space left")


class Line(Protocol):
    """To a worker. Each request gets one reply."""

    def send(self, request: p.Request) -> None: ...

    def reply(self) -> Any: ...


@dataclass(eq=False)
class Member:
    cell: Cell
    tasks: Sequence[Task]
    line: Line | None
    lost: str | None = None  # why its worker is gone
    seconds: float = 0.0  # that it had the device for
    typical: dict[str, float] = field(default_factory=dict)  # by task, free of drift
    failures: dict[str, Failure] = field(default_factory=dict)  # by task, where a later try passed
    has_run: bool = False
    is_out: bool = False  # its environment can't run functions
    is_live: bool = False  # it holds more than its imports

    def send(self, request: p.Request) -> None:
        if self.line and not self.lost:
            self.line.send(request)

    def reply(self) -> Any:
        if self.line and not self.lost:
            try:
                return self.line.reply()
            except MatrixError as error:
                self.lost = str(error)
        return Ended(Failure("lost", str(self.lost)))

    def ask(self, request: p.Begin | p.Order) -> Reply:
        began = time.monotonic()
        self.send(request)
        reply: Reply = self.reply()
        self.seconds += time.monotonic() - began
        return reply


@dataclass(frozen=True)
class Rules:
    threshold: float
    together: int  # processes that may import at once
    may_go_on: Callable[[], bool]
    show: Callable[[Cell, str], None]
    say: Callable[[str], None]
    dismiss_spares: Callable[[], None]  # ends the workers that were started for later
    sought: Mapping[str, float] | None = None  # by a search: each benchmark's gap, so far as known
    on_gpu: bool = False
    undisturbed: Mapping[str, Undisturbed] = field(default_factory=dict)  # by script


def tell_all(members: Sequence[Member], request: p.Request) -> list[Any]:
    for member in members:
        member.send(request)
    return [member.reply() for member in members]


def _waiting(replies: Mapping[Member, Reply]) -> dict[Member, Waiting]:
    return {member: reply for member, reply in replies.items() if isinstance(reply, Waiting)}


def _fault(reply: Reply) -> Failure | None:
    """A failure that another try might mend."""
    failure = reply.failure if isinstance(reply, Ended) else None
    return failure if failure and failure.kind not in ("skip", "lost", "no steps") else None


class Interleaver:
    def __init__(
        self, members: Sequence[Member], needs: TaskNeeds, rules: Rules, shuffler: random.Random
    ) -> None:
        self._members, self._needs, self._rules, self._shuffler = members, needs, rules, shuffler
        self._longest_begin: dict[str, float] = {}  # by task
        seconds = _SECONDS_ON_A_GPU if rules.on_gpu else _SECONDS_A_PROCESS
        share = seconds / max(len(member.tasks) for member in members)
        self._allowance = min(max(share, _LEAST_ALLOWANCE), _MOST_ALLOWANCE)

    def _vacate(self, wholly: bool) -> None:
        replies = tell_all(self._members, p.Vacate(wholly))
        self._needs.free = next((r for r in replies if isinstance(r, dict)), self._needs.free)
        for member in self._members:
            member.is_live = False
        if wholly:
            self._rules.dismiss_spares()

    def _has_had_enough(
        self, task: Task, blocks: Sequence[Sequence[float]], spent: Sequence[float]
    ) -> bool:
        passes, allowance, threshold = max(map(len, blocks)), self._allowance, self._rules.threshold
        by_mean = not isinstance(task, BuiltinTask)
        if by_mean and passes < _PASSES_FOR_A_MEAN:
            allowance = _ALLOWANCE_FOR_A_MEAN
        elif by_mean and self._rules.sought is None and fmean(spent) >= allowance:
            # Further rounds couldn't settle a mean this noisy, and passes cost less than processes.
            allowance, threshold = _ALLOWANCE_FOR_A_MEAN, threshold * _COARSER_IN_OVERTIME
        # A cell that is far slower than the rest must not use up their time.
        each = fmean(min(seconds, 2 * allowance) for seconds in spent)
        if not _SECONDS_TO_A_LOOK < each < allowance or passes % _PASSES_BETWEEN_LOOKS:
            return each >= allowance
        return are_precise(blocks, threshold, by_mean)

    def _are_plainly_apart(
        self, task: Task, warm: Sequence[Sequence[float]], spent: Sequence[float]
    ) -> bool:
        """A script goes on while its own speed wanders, which a plain gap need not wait out."""
        is_open_ended = isinstance(task, CommandTask) and task.steps == "auto"
        known = self._rules.sought
        sought = None if known is None else known.get(task.name, 0.0)
        least = _LEAST_FOR_A_SCRIPT if known is None else _LEAST_IN_A_SEARCH
        return is_open_ended and fmean(spent) >= least and are_plainly_apart(warm, sought)

    def _take_turns(self, task: Task, replies: dict[Member, Reply]) -> dict[Member, Reply]:
        """`replies` are those to `Begin`. Returns those that the task ended with."""
        blocks: dict[Member, list[float]] = {member: [] for member in _waiting(replies)}
        began = {member: member.seconds for member in blocks}
        starts: list[int] = []  # of a script's turns
        patience = _PATIENCE_IN_A_TURN if len(replies) > 1 else None
        while waiting := _waiting(replies):
            order, told = list(waiting), list(waiting.values())
            spent = {member: member.seconds - began[member] for member in order}
            needy = [member for member in order if waiting[member].needs_more]
            own = [blocks[member] for member in order]
            if not needy and self._has_had_enough(task, own, list(spent.values())):
                break
            span = None
            if isinstance(task, CommandTask | ServeTask):
                warm = [b[bisect.bisect_left(starts, counted_steps(told).after) :] for b in own]
                is_plain = self._are_plainly_apart(task, warm, list(spent.values()))
                if is_plain and not any(reply.lacks_samples for reply in told):
                    break
                span = next_turn(told, getattr(task, "steps", None) != "auto", self._shuffler)
                starts.append(span.after)
            else:  # only cells that are far apart may skip passes
                most = max(2 * self._allowance, _FAR_SLOWER * min(spent.values()))
                order = [member for member in order if member in needy or spent[member] <= most]
            self._shuffler.shuffle(order)
            for member in order:
                reply = replies[member] = member.ask(p.Turn(span, patience))
                blocks[member] += (
                    [reply.seconds] if isinstance(reply, Waiting) and reply.seconds else []
                )
        if isinstance(task, BuiltinTask) and waiting:
            typical = typical_times([blocks[member] for member in waiting])
            for member, seconds in zip(waiting, typical, strict=True):
                member.typical[task.name] = seconds
        is_a_script = waiting and isinstance(task, CommandTask)
        end = p.End(counted_steps(list(waiting.values())) if is_a_script else None)
        for member in waiting:
            replies[member] = member.ask(end)
            self._needs.free = replies[member].free or self._needs.free
        return replies

    def _begin(self, task: Task, member: Member, in_turns: bool) -> Reply:
        self._rules.show(member.cell, task.name)
        member.typical.pop(task.name, None)
        has_company = any(other.is_live for other in self._members if other is not member)
        usual, needs = self._longest_begin.get(task.name), self._needs
        patience = max(_PATIENCE_AT_THE_START, 2 * usual) if has_company and usual else None
        how, before = (
            needs.timed.get(task.name, Timed())._replace(in_turns=in_turns),
            member.seconds,
        )
        reply = member.ask(p.Begin(task.name, how, patience))
        self._longest_begin[task.name] = max(usual or 0, member.seconds - before)
        member.has_run, member.is_out = True, isinstance(reply, Ended) and reply.is_the_cells
        member.is_live = isinstance(reply, Waiting) or (
            isinstance(task, FunctionTask) and not _fault(reply)
        )
        if isinstance(reply, Waiting):
            needs.note(task.name, reply.taken)
            needs.free = reply.free
            (needs.pausing.add if reply.can_pause else needs.pausing.discard)(task.name)
        elif isinstance(reply.like_this, Timed):
            needs.pausing.discard(task.name)
            needs.timed.setdefault(task.name, reply.like_this)
        return reply

    def _run_alone(self, task: Task, member: Member) -> Reply:
        self._vacate(wholly=True)
        return self._take_turns(task, {member: self._begin(task, member, in_turns=False)})[member]

    def _load(self, task: Task, members: Sequence[Member]) -> None:
        together = self._rules.together
        for first in range(0, len(members), together) if together > 1 else ():
            tell_all(members[first : first + together], p.Load(task.name))

    def _set_up_ahead(self, task: Task, queue: Sequence[Member]) -> None:
        """Nothing is timed meanwhile, so scripts that are known to fit set up side by side."""
        if task.name not in self._needs.pausing or queue[0].is_live:
            return
        most = min(self._rules.together, len(queue))
        fitting = [n for n in range(2, most + 1) if not self._needs.lacking(task.name, n)]
        members = queue[: max(fitting, default=0)]
        tell_all(members, p.SetUp(task.name))
        for member in members:
            member.is_live = True

    def _run_together(self, task: Task, members: Sequence[Member]) -> dict[Member, Failure]:
        """As many at once as fit. Returns the failures that the company may have caused."""
        needs, queue, suspect = self._needs, deque(members), {}
        had_its_own: set[Failure] = set()
        if task.name in needs.tight or not isinstance(task, FunctionTask):
            self._vacate(wholly=False)
        while queue and self._rules.may_go_on():
            self._load(task, list(queue))
            replies: dict[Member, Reply] = {}
            lacking: set[str] = set()
            while queue and not lacking and self._rules.may_go_on():
                self._set_up_ahead(task, list(queue))
                member = queue.popleft()
                has_company = any(m.is_live for m in self._members if m is not member)
                reply = replies[member] = self._begin(task, member, len(members) > 1)
                if isinstance(reply, Waiting):
                    lacking = needs.lacking(task.name)
                elif (failure := _fault(reply)) and not has_company:
                    had_its_own.add(failure)
            for member, reply in self._take_turns(task, replies).items():
                member.is_live &= isinstance(task, FunctionTask)
                if (failure := _fault(reply)) and len(self._members) > 1:
                    suspect[member] = failure
            # As a rule the batch has freed its memory. Ending its processes costs new imports.
            if queue and (lacking := needs.lacking(task.name) if lacking else set()):
                needs.tight.add(task.name)
                self._vacate(wholly="host" in lacking and len(replies) == 1)
        return {
            member: failure
            for member, failure in suspect.items()
            if failure not in had_its_own or _OUT_OF_MEMORY.search(failure.text)
        }

    def _try_again(self, task: Task, suspect: Mapping[Member, Failure]) -> None:
        """A failure must be the cell's own. One that comes and goes is, too."""
        replies = {member: self._run_alone(task, member) for member in suspect}
        mended = [
            m for m, reply in replies.items() if isinstance(reply, Ended) and not reply.failure
        ]
        if not mended:
            return
        failures = (suspect[member] for member in mended)
        if not any(each.kind == "stall" or _OUT_OF_MEMORY.search(each.text) for each in failures):
            sound = [m for m in self._running(task) if m in mended or m not in suspect]
            self._vacate(wholly=True)
            if not (again := self._run_together(task, sound)):
                for member in mended:
                    member.failures[task.name] = suspect[member]
                return
            for member in again:
                self._run_alone(task, member)
        self._needs.alone.add(task.name)
        self._rules.say(
            f"The cells of {task.name} will run one at a time, since it failed only beside "
            f"the others: {suspect[mended[0]].text}"
        )

    def _running(self, task: Task) -> list[Member]:
        return [m for m in self._members if task in m.tasks and not (m.lost or m.is_out)]

    def _run_undisturbed(self, task: Task) -> None:
        """One cell after another. The first decides how many steps they all take."""
        self._vacate(wholly=True)
        asked, members = self._rules.undisturbed[task.name], self._running(task)
        self._shuffler.shuffle(members)
        for member in (member for member in members if self._rules.may_go_on()):
            self._rules.show(member.cell, f"{task.name}, undisturbed")
            if not (asked.steps or asked.to_its_end):
                asked = self._needs.undisturbed.get((task.name, asked.seconds), asked)
            member.has_run = True
            reply = member.ask(p.Begin(task.name, asked))
            if isinstance(reply, Ended) and isinstance(reply.like_this, Undisturbed):
                self._needs.undisturbed.setdefault((task.name, asked.seconds), reply.like_this)

    def _run_all(self, tasks: Sequence[Task]) -> None:
        suspects = {}
        for task in tasks:
            if not (members := self._running(task)):
                continue
            self._shuffler.shuffle(members)
            if task.name not in self._needs.alone:
                suspects[task.name] = self._run_together(task, members)
                continue
            for member in members:
                if self._rules.may_go_on():
                    self._run_alone(task, member)
        was_out = [member for member in self._members if member.is_out]
        for place, task in enumerate(tasks):
            if suspect := suspects.get(task.name):
                self._try_again(task, suspect)
                # Such as where the GPU takes only one process at a time.
                for member in (m for m in was_out if m in suspect and not m.is_out):
                    for missed in (later for later in tasks[place + 1 :] if later in member.tasks):
                        self._needs.alone.add(missed.name)
                        self._run_alone(missed, member)

    def run(self, tasks: Sequence[Task]) -> p.Conditions:
        holder = next((member for member in self._members if not member.lost), None)
        if not holder:
            return p.Conditions()
        tell_all([holder], p.Hold())
        if self._rules.undisturbed:
            for task in (task for task in tasks if task.name in self._rules.undisturbed):
                self._run_undisturbed(task)
        else:
            self._run_all(tasks)
        tell_all(self._members, p.Finish())
        (seen,) = tell_all([holder], p.Release())
        return p.Conditions(("the worker that held the device was lost",)) if holder.lost else seen
