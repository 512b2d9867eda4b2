"""Runs cells for a search that follows a failure or a changed output, and not a figure."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..model.answer import Answer, Quantity
from ..model.cell import Cell
from ..model.metrics import OUTPUT
from ..model.run import Process
from ..spec.expand import AxisValues
from ..spec.points import typed_of
from .asides import builtin
from .search.experiment import Measure, OutOfTime, Point
from .symptoms import OTHER_RANDOM_NUMBERS, Sighting, Symptoms

if TYPE_CHECKING:
    from .session import SearchSession


class Sightings:
    def __init__(self, session: "SearchSession") -> None:
        self._session = session
        self._symptoms: Symptoms | None = None

    def _sight(self, cell: Cell, name: str, times: int) -> list[Sighting]:
        session = self._session

        def own() -> list[Process]:
            mine = (process for process in session.run.processes if process.cell == cell.id)
            return [process for process in mine if name in process.results or process.reason]

        for _ in range(times - len(own())):  # one at a time, since a failure ends a cell's rounds
            session.check_the_time()
            session.run_rounds([cell], [Quantity(name)], 1, f"symptom-{len(session.run.rounds)}")
        return [
            Sighting(
                process.reason or process.results[name].reason,
                process.results[name].output if name in process.results else None,
                (session.folder.path / process.log).read_text("utf-8") if process.log else "",
                session.run.fingerprints.get(process.fingerprint or "", {}),
            )
            for process in own()[:times]
        ]

    def measurer(self, values_of: Callable[[Point], AxisValues]) -> Measure[Point]:
        def measure(
            points: Sequence[Point], quantities: Sequence[Quantity], rounds: int
        ) -> list[dict[tuple[Point, Quantity], float]]:
            session, typed = self._session, [values_of(point) for point in points]
            cells = [session.add_cell(each, typed) for each in typed]
            # A search compares its two ends first.
            self._symptoms = self._symptoms or Symptoms(self._sight, session.task_of, cells)
            costs = {
                (point, quantity): cost
                for point, cell in zip(points, cells, strict=True)
                for quantity in quantities
                if (cost := self._symptoms.cost(cell, quantity))
            }
            return [costs] * rounds

        return measure

    def _draws_other_numbers(self, ends: Sequence[str]) -> bool:
        session, header = self._session, self._session.run.header
        task = builtin("versions.py", "random_numbers", header.tasks[0])
        cells = [typed_of(cell) for cell in header.cells if cell.id in ends]
        results = (session.inspect(cell, [task]).result.get("results", {}) for cell in cells)
        return len({own.get(task.name, {}).get("answer") for own in results} - {None}) > 1

    def with_details(self, answer: Answer) -> Answer:
        if not self._symptoms:
            return answer
        session = self._session
        with contextlib.suppress(OutOfTime):
            answer = self._symptoms.completed(answer, session.quantities, session.run.header.cells)
            changed = (f.ends for f in answer.findings if f.metric == OUTPUT)
            if any(map(self._draws_other_numbers, changed)):
                answer = replace(answer, notes=(*answer.notes, OTHER_RANDOM_NUMBERS))
        return answer
