"""The matrix that `why` writes: for the two sides as they are, and then for their differences."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from ...hosts.machine import Machine
from ...model.axes import kind_of
from ...model.benchmark import as_list
from ...model.metrics import FAILURE
from ...model.question import WhyQuestion
from ...model.text import redact
from ...plan.planning import read_matrix
from ...plan.requirements import usual_file
from ...spec.document import read_document
from ...spec.parse import parse_matrix
from ...spec.secrets import masked_command, masked_side
from ...worker.secrets import hidden_values, is_secret, is_shown
from .records import Seen
from .sides import Side, read_sides

MATRIX = "matrix.yaml"

_HEADING = "# Worked out by `matrix why`. Any other command takes it with -f.\n"
_OF_THE_CELLS = ("axes", "setups", "exclude", "include")
_WHOLE = "none"  # as --steps


class Draft:
    def __init__(self, question: WhyQuestion, file: Path) -> None:
        """`file` is the user's own matrix, which need not exist."""
        matrix = read_matrix(file) if file.exists() or file != Path(MATRIX) else None
        texts, blank = [str(question.good), str(question.bad)], parse_matrix(b"axes: {}", MATRIX)
        sides = read_sides(texts, matrix, blank, Machine())
        self._masks = {value: mask for mask, value in (matrix.secrets if matrix else {}).items()}
        self._of_the_matrix = dict(self._masks)
        self.sides = [
            replace(side, axes={a: self._masked(a, v, side) for a, v in side.axes.items()})
            for side in sides
        ]
        good, bad = (masked_side(text, self._masks) for text in texts)
        hidden = [*hidden_values(os.environ).values(), *(v for v in self._masks if len(v) > 7)]
        command = question.command and masked_command(question.command, self._masks, hidden)
        self.question = replace(question, good=good, bad=bad, command=command)
        self._own: dict[str, Any] = read_document(file.read_bytes(), str(file))[0] if matrix else {}
        self._folder = file.resolve().parent / (matrix.folder if matrix else ".")
        self.symptom = question.symptom or (matrix.check[0] if matrix else "time")

    def _masked(self, axis: str, value: str, side: Side) -> str:
        name = axis.partition(".")[2]
        if side.is_a_cell:  # and so the user wrote it
            is_hidden = is_secret(name, value) or redact(value) != value
        else:
            is_hidden = not is_shown(name, value)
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
        if self.question.writable:
            keys["writable"] = [*as_list(keys.get("writable")), *self.question.writable]
        if self.question.command:
            keys.pop("files", None)
            keys |= {"whole_folder": True, "benchmarks": [self._entry(by_steps)]}
            if not (self._own or any(have_their_own)) and (file := usual_file(self._folder)):
                keys["requirements"] = file.name
        if lenders := [lender for side in self.sides if (lender := Seen(side.axes).lender)]:
            keys["borrow_from"] = list(dict.fromkeys(lenders))
        return keys

    def _without_secrets(self, part: Any) -> Any:
        """Of the user's own matrix."""
        if isinstance(part, dict):
            return {key: self._without_secrets(each) for key, each in part.items()}
        if isinstance(part, list):
            return list(map(self._without_secrets, part))
        for value, mask in self._of_the_matrix.items() if isinstance(part, str) else ():
            part = part.replace(value, mask)
        return part

    def text(self, ends: Sequence[Mapping[str, str]], symptom: str, by_steps: bool) -> str:
        good, bad = ends
        fixed = {axis: value for axis, value in good.items() if bad.get(axis) == value}
        setups = {
            name: {axis: value for axis, value in end.items() if axis not in fixed}
            for name, end in (("good", good), ("bad", bad))
        }
        document = {"setups": setups, "axes": fixed, **self._shared_keys(by_steps)}
        document |= {} if symptom == FAILURE else {"check": [symptom]}
        if "benchmarks" in document and not self.question.command:
            document["benchmarks"] = self._without_secrets(document["benchmarks"])
        return _HEADING + yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=1000)
