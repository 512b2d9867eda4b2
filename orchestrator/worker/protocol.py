"""What the orchestrator asks of a worker. Both sides import it, and it travels as JSON."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

# Times an undisturbed run's seconds: for a slower cell to take the same steps, or to end.
PATIENCE = 4


class Span(NamedTuple):
    """The steps that are timed: those after the first number, up to the second."""

    after: int
    last: int


class Undisturbed(NamedTuple):
    """Run a script with no turns, for so many seconds or to its end."""

    kind: str  # of its steps
    name: str  # of the module whose calls they are, if only one's are
    seconds: float
    steps: int = 0  # that another cell took in those seconds, and so this one must
    to_its_end: bool = False  # as another cell did


class Begin(NamedTuple):
    """How a task is to run."""

    in_turns: bool = False
    span: Span | None = None  # of a script that takes no turns: the steps that another cell timed
    undisturbed: Undisturbed | None = None
    sampled: int = 0  # the steps that a profile must span, where a few seconds won't do

    @classmethod
    def read(cls, sent: Sequence[Any]) -> Begin:
        in_turns, span, undisturbed, sampled = sent
        return cls(
            in_turns, span and Span(*span), undisturbed and Undisturbed(*undisturbed), sampled
        )


class GoOn(NamedTuple):
    """Take a turn, or else end the task."""

    more: bool
    span: Span | None = None  # a script's steps: of this turn, or of all that count
