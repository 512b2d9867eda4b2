"""When the steps of one optimizer, loader or module ended, and whether there are enough of them."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

from .. import steady
from ..protocol import Span

# The likeliest to be a script's step comes first.
KINDS = OPTIMIZER, CALL, BATCH, MODULE = ("optimizer", "call", "batch", "module")
TOKEN = "token"  # work that is a call of the model from within `generate`
FEWEST_STEPS = 3  # timed ones, after the first
WARM_UP_STEPS = 3  # before the steps that `steps: N` counts
_CLEARLY_MORE = 1.6  # times the steps of a source that began earlier
_MOST_MARKS = 512  # beyond it, steps are timed in blocks that are twice as long
_AGREEMENT = 0.02  # between the two halves of the steps
# Seconds and steps. The first is enough only where the halves agree.
_ENOUGH = ((2.0, 32), (8.0, 16), (30.0, 6))


class Mark(NamedTuple):
    steps: int  # that had ended
    at: float  # on the host's clock
    event: Any  # queued behind the step's work on the GPU, so that nothing has to wait for it
    disturbances: int  # so far: graphs that torch.compile made, waits, and cold steps after those

    def seconds_until(self, later: Mark) -> float:
        if self.event and later.event:
            return float(self.event.elapsed_time(later.event) / 1e3)
        return later.at - self.at


class Block(NamedTuple):
    start: Mark
    end: Mark
    seconds: float  # of each step in it


def _block(start: Mark, end: Mark) -> Block:
    total = start.seconds_until(end)
    return Block(start, end, max(total, 1e-9) / (end.steps - start.steps))


class Timeline:
    def __init__(self, kind: str, name: str, work_began: float) -> None:
        self.kind, self.name, self.work_began = kind, name, work_began
        self.steps = 0
        self.size = 0  # parameters or items, which tell models or datasets of one class apart
        self.began = self.latest = 0.0  # on a clock that stands still between turns
        self.marks: list[Mark] = []
        self.stride, self.most_marks = 1, _MOST_MARKS

    def is_due_a_mark(self) -> bool:
        return (self.steps - 1) % self.stride == 0

    def add(self, mark: Mark) -> None:
        self.marks.append(mark)
        if len(self.marks) > self.most_marks:
            self.marks, self.stride = self.marks[::2], self.stride * 2

    def blocks(self) -> list[Block]:
        """Those that the GPU has finished, but for any that compiled, or came after a wait."""
        marks = self.marks[:]
        while marks and marks[-1].event and not marks[-1].event.query():
            marks.pop()
        return [
            _block(start, end)
            for start, end in zip(marks, marks[1:])
            if start.disturbances == end.disturbances
        ]

    def when_done(self, mark: Mark) -> float:
        """On the host's clock. The GPU reaches a mark after the host does, and often long after."""
        last = self.marks[-1]
        return max(m.at + m.seconds_until(last) for m in self.marks) - mark.seconds_until(last)

    def first_call(self) -> float | None:
        return self.when_done(self.marks[0]) - self.work_began if self.work_began else None


def costs(blocks: Sequence[Block]) -> list[float]:
    return [block.seconds for block in blocks]


def last_stretch(blocks: Sequence[Block]) -> tuple[Mark, Mark]:
    """The ends of the last blocks that followed each other with no wait."""
    last = blocks[-1].end
    return next(b.start for b in blocks if b.start.disturbances == last.disturbances), last


def within(blocks: Sequence[Block], span: Span) -> list[Block]:
    return [b for b in blocks if span.after <= b.start.steps and b.end.steps <= span.last]


def without_warm_up(blocks: Sequence[Block], asked: int | None) -> Sequence[Block]:
    """With a number of steps asked for, every cell must time the same ones."""
    if asked is None:
        return blocks[steady.warm_up(costs(blocks)) :]
    warm = [block for block in blocks if block.start.steps >= WARM_UP_STEPS] or blocks
    return warm[steady.slow_start(costs(warm)) :]


def has_enough(timeline: Timeline, asked: int | None) -> bool:
    if asked is not None:
        return timeline.steps >= asked + WARM_UP_STEPS
    if len(blocks := timeline.blocks()) < FEWEST_STEPS:
        return False
    steps = len(blocks) * timeline.stride
    warm = costs(without_warm_up(blocks, None))
    # A long warm-up must not pass for time spent measuring.
    seconds = steady.mean(warm) * steps
    reached = [seconds >= least_seconds and steps >= least for least_seconds, least in _ENOUGH]
    return any(reached[1:]) or (reached[0] and steady.halves_agree(warm, _AGREEMENT))


def _is_over(timeline: Timeline, other: Timeline) -> bool:
    """As a pass over the data, or a trial optimizer, is once the real work has outlasted it."""
    if timeline.kind == OPTIMIZER != other.kind:  # what follows training is only its evaluation
        return False
    return other.latest - timeline.latest > timeline.latest - timeline.began


def leading(timelines: Sequence[Timeline]) -> Timeline | None:
    """The one that holds the script's steps. `timelines` is in the order that they began."""
    usable = [timeline for timeline in timelines if timeline.steps > FEWEST_STEPS]
    lasting = [t for t in usable if not any(_is_over(t, other) for other in usable)]
    if not lasting:
        return None
    kind = min((timeline.kind for timeline in lasting), key=KINDS.index)
    alike = [timeline for timeline in lasting if timeline.kind == kind]
    # By counts, so that a faster cell chooses the same one.
    most = max(timeline.steps for timeline in alike)
    return next(timeline for timeline in alike if timeline.steps * _CLEARLY_MORE >= most)
