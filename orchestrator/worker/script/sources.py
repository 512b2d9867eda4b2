"""The optimizers, loaders and modules that a script steps, and which of them marks its steps."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import time
import weakref
from pathlib import Path
from typing import Any, Callable

from .timeline import BATCH, FEWEST_STEPS, KINDS, MODULE, OPTIMIZER, Timeline, leading
from .torch_state import is_data_loader_worker

_MOST_TIMELINES = 8  # of each kind. Some scripts have an optimizer for every parameter
_SECONDS_BETWEEN_SWAPS = 0.1  # of an old timeline for a new one, once there are that many
_WAIT_FOR_TRAINING = 60.0  # seconds of other steps, in a script that looks as if it will train
_LONGEST_CALL = 20.0  # seconds. One that takes longer is timed by the model's calls within it
_TRAINS = re.compile(rb"\btorch\.optim\b|\boptim\.\w|\bTrainer\b")


def _mentions_training() -> bool:
    with contextlib.suppress(OSError, TypeError):
        file: Any = getattr(sys.modules["__main__"], "__file__", None)
        return bool(_TRAINS.search(Path(file).read_bytes()))
    return False


def _size_of(kind: str, source: Any) -> int:
    with contextlib.suppress(Exception):  # such as a compiled function, or a lazy module
        if kind == OPTIMIZER:
            return sum(p.numel() for group in source.param_groups for p in group["params"])
        if kind != BATCH:
            return sum(p.numel() for p in source.parameters())
        if not isinstance(source, sys.modules["torch.utils.data"].IterableDataset):
            return len(source)  # that of a stream may take a pass over it
    return 0


class Sources:
    """A process leaves PID.KIND in the folder of reports, for each kind of step that it takes."""

    def __init__(self, folder: Path, timeout: float) -> None:
        self._folder, self._patience = folder, min(_WAIT_FOR_TRAINING, timeout / 3)
        self.will_train = _mentions_training()
        self.forget()

    def forget(self) -> None:
        self._timelines: dict[Timeline, tuple[type, Callable[[], object]]] = {}  # and its source
        self._retired: list[Timeline] = []  # that had steps to time, and made room for others
        self._full_until: dict[str, float] = {}
        self.work_began = self.began = 0.0
        self.called_at = 0.0  # when `generate` or its like last began

    @property
    def timelines(self) -> list[Timeline]:
        return list(self._timelines)

    def place_of(self, chosen: Timeline) -> list[int]:
        """Its number, unless it is the first. Cells that timed different models don't compare."""
        every = sorted([*self._retired, *self._timelines], key=lambda timeline: timeline.began)
        alike = (t for t in every if t.kind == chosen.kind and t.steps > FEWEST_STEPS)
        peers = [t for t in alike if t.kind != MODULE or t.name == chosen.name]
        distinct = list(dict.fromkeys((each.name, each.size) for each in (*peers, chosen)))
        place = distinct.index((chosen.name, chosen.size))
        return [place + 1] if place else []

    def note_work(self) -> None:
        self.work_began = self.work_began or time.perf_counter()

    def _make_room_for(self, kind: str, now: float) -> None:
        alike = [timeline for timeline in self._timelines if timeline.kind == kind]
        if not alike:
            (self._folder / f"{os.getpid()}.{kind}").touch()
        elif len(alike) >= _MOST_TIMELINES:
            # The first may be the real one, with all the others coming between its steps.
            stalest = min(alike[1:], key=lambda timeline: timeline.latest)
            del self._timelines[stalest]
            if stalest.steps > FEWEST_STEPS:
                self._retired.append(stalest)
            else:
                self._full_until[kind] = now + _SECONDS_BETWEEN_SWAPS

    def _of_an_equal_dataset(self, dataset: object) -> Timeline | None:
        """Keras, for one, wraps its data anew for each epoch, in a class that is new too."""
        own = BATCH, type(dataset).__name__, _size_of(BATCH, dataset)
        lasting = (timeline for timeline in self._timelines if timeline.steps > FEWEST_STEPS)
        equal = (each for each in lasting if (each.kind, each.name, each.size) == own)
        return min(equal, key=lambda timeline: timeline.latest, default=None)

    def _timeline_of(
        self, kind: str, source: object, identity: object, now: float
    ) -> Timeline | None:
        # A list can't be referred to weakly, and holding one would keep its memory in use.
        identity = identity if type(identity).__weakrefoffset__ else type(identity)
        for timeline, (own_class, reference) in self._timelines.items():
            if reference() is identity and own_class is type(source):
                return timeline
        if kind == BATCH and (continued := self._of_an_equal_dataset(source)):
            self._timelines[continued] = type(source), weakref.ref(identity)
            return continued
        if now < self._full_until.get(kind, 0.0):
            return None
        if is_data_loader_worker():
            return None  # its transforms may be modules
        self._make_room_for(kind, now)
        name = str(getattr(source, "__name__", type(source).__name__))
        timeline = Timeline(kind, name, self.work_began)
        timeline.began, self.began = now, self.began or now
        self._timelines[timeline] = type(source), weakref.ref(identity)
        return timeline

    def stepped(self, kind: str, source: object, identity: object, now: float) -> Timeline | None:
        """`identity` tells this source from others of its class. With None it is the source."""
        timeline = self._timeline_of(kind, source, source if identity is None else identity, now)
        if timeline:
            timeline.steps += 1
            timeline.latest = now
            if timeline.steps == FEWEST_STEPS:
                timeline.size = _size_of(kind, source)
        return timeline

    def awaits_better_steps(self, timeline: Timeline) -> bool:
        """Such as the optimizer's, or the batches that each take many calls of a module."""
        better = [t for t in self._timelines if KINDS.index(t.kind) < KINDS.index(timeline.kind)]
        if any(each.kind == OPTIMIZER for each in better):
            return True
        is_within_a_call = self.called_at and timeline.latest - self.called_at < _LONGEST_CALL
        if is_within_a_call and timeline.kind in (BATCH, MODULE):
            return True
        began = timeline.began
        will_train = self.will_train and timeline.kind != OPTIMIZER
        is_within = any(each.latest > began and each.steps <= FEWEST_STEPS for each in better)
        return (will_train or is_within) and timeline.latest - began < self._patience

    def is_the_scripts(self, timeline: Timeline) -> bool:
        return not self.awaits_better_steps(timeline) and timeline is leading(self.timelines)
