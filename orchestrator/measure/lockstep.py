"""Which steps a script takes, in a turn or undisturbed: the same in every cell. Pure."""

import math
import random
from collections.abc import Sequence

from ..model.run import Process
from ..worker.protocol import Span, Undisturbed, Waiting

_TURN_SECONDS = 0.08
_WARM_UP_SECONDS = 0.01
_TIMED_TO_WARM = 2  # the fewest timed steps in a turn, for each one that is left out
_WHOLE_TURN_SECONDS = 1.0  # where no step may be left out, so that the cold ones must count little


def next_turn(waiting: Sequence[Waiting], keeps_every_step: bool, chance: random.Random) -> Span:
    """Its length is drawn at random, so that no recurring cost is always in the cold steps."""
    usual = [reply.usual for reply in waiting]
    typical = math.sqrt(min(usual) * max(usual))
    # Workers that were waiting for a disk have had their batches arrive for free, all at once.
    workers = max(1, *(reply.workers for reply in waiting))
    cold = max(math.ceil(_WARM_UP_SECONDS / typical), workers)
    # Blocks grow in a long run, and the one that holds the cold steps is left out whole.
    block = max(cold, *(reply.stride for reply in waiting))
    seconds = _WHOLE_TURN_SECONDS if keeps_every_step else _TURN_SECONDS
    fewest = max(_TIMED_TO_WARM * block, seconds / typical)
    start = max(reply.steps for reply in waiting) + (0 if keeps_every_step else cold)
    length = workers * round(fewest / workers * chance.uniform(1, 1.5))
    return Span(0 if keeps_every_step else start, start + length)


def counted_steps(waiting: Sequence[Waiting]) -> Span:
    """What is warm-up in one cell is left out of all."""
    after = max(reply.warm_from for reply in waiting)
    return Span(after, min(reply.steps for reply in waiting))


def undisturbed_run(script: str, seconds: float, processes: Sequence[Process]) -> Undisturbed:
    """By the steps that these processes timed, and as far as the first undisturbed one went."""
    timed = [r for p in processes if (r := p.results.get(script)) and r.step]
    names = {result.step_of for result in timed}
    kind = str(timed[0].step) if timed else "module"
    name = str(names.pop()) if kind == "module" and len(names) == 1 else ""
    runs = (p.undisturbed[script] for p in processes if script in p.undisturbed)
    first = next((each for each in runs if each.watch == seconds), None)
    asked = Undisturbed(kind, name, seconds)
    return asked.as_far_as(first.steps, first.is_cut, first.wind_down) if first else asked
