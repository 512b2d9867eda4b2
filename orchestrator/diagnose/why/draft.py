"""The matrix that `why` writes: for the two sides as they are, and then for their differences."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from ...hosts.machine import Machine
from ...model.axes import kind_of
from ...model.metrics import FAILURE
from ...model.question import WhyQuestion
from ...model.text import redact
from ...plan.planning import read_matrix
from ...plan.requirements import usual_file
from ...spec.document import read_document
from ...spec.parse import parse_matrix
from ...spec.secrets import masked_command
from ...worker.secrets import is_secret, may_be_secret
from .records import Seen
from .sides import read_sides

MATRIX = "matrix.yaml"

_HEADING = "# Worked out by `matrix why`. Any other command takes it with -f.\n"
_OF_THE_CELLS = ("axes", "setups", "exclude", "include")
_SHORTEST_KEY = 8
_WHOLE = "none"  # as --steps


class Draft:
    def __init__(self, question: WhyQuestion, file: Path) -> None:
        """`file` is the user's own matrix, which need not exist."""
        matrix = read_matrix(file) if file.exists() or file != Path(MATRIX) else None
        texts, blank = [str(question.good), str(question.bad)], parse_matrix(b"axes: {}", MATRIX)
        sides = read_sides(texts, matrix, blank, Machine())
        self._masks = {value: mask for mask, value in (matrix.secrets if matrix else {}).items()}
        self.sides = [
            replace(side, axes={axis: self._masked(axis, v) for axis, v in side.axes.items()})
            for side in sides
        ]
        good, bad, command = (
            text and masked_command(text, self._masks) for text in (*texts, question.command)
        )
        self.question = replace(question, good=good, bad=bad, command=command)
        self._own: dict[str, Any] = read_document(file.read_bytes(), str(file))[0] if matrix else {}
        self._folder = file.resolve().parent / (matrix.folder if matrix else ".")
        self.symptom = question.symptom or (matrix.check[0] if matrix else "time")

    def _masked(self, axis: str, value: str) -> str:
        name = axis.partition(".")[2]
        is_suspect = may_be_secret(name) and len(value) >= _SHORTEST_KEY  # nobody chose to store it
        is_hidden = is_secret(name, value) or is_suspect or redact(value) != value
        if kind_of(axis).named == "variable" and is_hidden:
            return self._masks.setdefault(value, f"***{len(self._masks) + 1}")
        return value

    @property
    def secrets(self) -> dict[str, str]:
        """By placeholder. The file holds only those."""
        return {mask: value for value, mask in self._masks.items()}

    def _entry(self, by_steps: bool) -> dict[str, str]:
        asked = self.question
        steps = None if asked.steps == _WHOLE else asked.steps or ("auto" if by_steps else None)
        given = {"metric": asked.metric, "output": asked.output, "timeout": asked.timeout}
        return {
            key: value
            for key, value in {"command": asked.command, "steps": steps, **given}.items()
            if value
        }

    def _shared_keys(self, by_steps: bool) -> dict[str, Any]:
        keys = {k: v for k, v in self._own.items() if k not in _OF_THE_CELLS and k[:2] != "x-"}
        have_their_own = [
            Seen(side.axes).keeps_its_base or "requirements" in side.axes for side in self.sides
        ]
        if any(have_their_own) and not all(side.is_a_cell for side in self.sides):
            keys = {k: v for k, v in keys.items() if k not in ("requirements", "runtime")}
        keys["folder"] = str(self._folder)
        if self.question.command:
            keys.pop("files", None)
            keys |= {"whole_folder": True, "benchmarks": [self._entry(by_steps)]}
            if not (self._own or any(have_their_own)) and (file := usual_file(self._folder)):
                keys["requirements"] = file.name
        if lenders := [lender for side in self.sides if (lender := Seen(side.axes).lender)]:
            keys["borrow_from"] = list(dict.fromkeys(lenders))
        return keys

    def text(self, ends: Sequence[Mapping[str, str]], symptom: str, by_steps: bool) -> str:
        good, bad = ends
        fixed = {axis: value for axis, value in good.items() if bad.get(axis) == value}
        setups = {
            name: {axis: value for axis, value in end.items() if axis not in fixed}
            for name, end in (("good", good), ("bad", bad))
        }
        document = {"setups": setups, "axes": fixed, **self._shared_keys(by_steps)}
        document |= {} if symptom == FAILURE else {"check": [symptom]}
        text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=1000)
        for value, mask in self._masks.items():  # those in the commands of the user's matrix
            text = text.replace(value, mask)
        return _HEADING + text
