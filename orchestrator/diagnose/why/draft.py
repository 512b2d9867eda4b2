"""The matrix that `why` works out for its two sides."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter

from ...hosts.machine import Machine
from ...model.axes import kind_of
from ...model.benchmark import as_list
from ...model.matrix import Origin
from ...model.metrics import FAILURE
from ...model.question import WhyQuestion
from ...model.run import Run
from ...model.text import counted, redact
from ...plan.planning import Selection, matrix_from, read_matrix
from ...plan.requirements import usual_file
from ...spec.document import read_document
from ...spec.parse import parse_matrix
from ...spec.secrets import masked_command, masked_side
from ...store.files import write_whole
from ...worker.secrets import hidden_values, is_secret, is_shown
from ..differences.difference import Differences, Side
from ..symptoms.judges import JUDGES
from ..testbed import Testbed
from .sides import read_sides

MATRIX = "matrix.yaml"

_HEADING = "# Worked out by `matrix why`. Any other command takes it with -f.\n"
_OF_THE_CELLS = ("axes", "setups", "exclude", "include")
_WHOLE = "none"  # as --steps


def command_line(words: Sequence[str]) -> str | None:
    """A path into this folder must lead to the copy that each run gets."""
    here = re.compile(rf"(?<![^\s=:,'\"]){re.escape(str(Path.cwd()))}/")
    if len(words) == 1 and not os.path.exists(words[0]):  # a whole line, in quotes
        return here.sub("./", words[0])
    return shlex.join(here.sub("./", word) for word in words) or None


class Draft:
    def __init__(self, question: WhyQuestion, selection: Selection) -> None:
        """The selection's file is the user's own matrix, which need not exist."""
        self._selection, file = selection, selection.file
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
        # A crash or a result may come after the last step, and a printed metric has its own.
        self._by_steps = not (question.metric or self.symptom in JUDGES)

    def time_it_whole(self) -> None:
        self._by_steps = False

    def time_as_in(self, run: Run) -> None:
        self._by_steps = any(getattr(task, "steps", None) for task in run.header.tasks)

    def _masked(self, axis: str, value: str, side: Side) -> str:
        name = axis.partition(".")[2]
        if side.is_a_cell:  # and so the user wrote it
            is_hidden = is_secret(name, value) or redact(value) != value
        else:
            is_hidden = not is_shown(name, value)
        if kind_of(axis).named == "variable" and is_hidden:
            return self._masks.setdefault(value, f"***{len(self._masks) + 1}")
        return value

    def _entry(self) -> dict[str, Any]:
        asked = self.question
        if asked.requests:
            own = {
                key: getattr(asked, key) for key in ("requests", "ready", "concurrency", "timeout")
            }
            return {"serve": asked.command, **{key: value for key, value in own.items() if value}}
        steps = (
            None if asked.steps == _WHOLE else asked.steps or ("auto" if self._by_steps else None)
        )
        given = {"metric": asked.metric, "output": asked.output, "timeout": asked.timeout}
        return {
            key: value
            for key, value in {"command": asked.command, "steps": steps, **given}.items()
            if value
        }

    def _shared_keys(self) -> dict[str, Any]:
        keys = {k: v for k, v in self._own.items() if k not in _OF_THE_CELLS and k[:2] != "x-"}
        have_their_own = [
            side.start != "fresh" or "requirements" in side.axes for side in self.sides
        ]
        if any(have_their_own) and not all(side.is_a_cell for side in self.sides):
            keys = {k: v for k, v in keys.items() if k not in ("requirements", "runtime")}
        keys["folder"] = str(self._folder)
        if self.question.writable:
            keys["writable"] = [*as_list(keys.get("writable")), *self.question.writable]
        if self.question.command:
            keys.pop("files", None)
            keys |= {"whole_folder": True, "benchmarks": [self._entry()]}
            if not (self._own or any(have_their_own)) and (file := usual_file(self._folder)):
                keys["requirements"] = file.name
        if interpreters := [side.interpreter for side in self.sides if side.interpreter]:
            keys["borrow_from"] = list(dict.fromkeys(interpreters))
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

    def _document(self, good: Mapping[str, str], bad: Mapping[str, str]) -> dict[str, Any]:
        fixed = {axis: value for axis, value in good.items() if bad.get(axis) == value}
        setups = {
            name: {axis: value for axis, value in end.items() if axis not in fixed}
            for name, end in (("good", good), ("bad", bad))
        }
        document = {"setups": setups, "axes": fixed, **self._shared_keys()}
        if "benchmarks" in document and not self.question.command:
            document["benchmarks"] = self._without_secrets(document["benchmarks"])
        return document

    def selection(self) -> Selection:
        document = self._document(*(side.axes for side in self.sides))
        secrets = {mask: value for value, mask in self._masks.items()}
        return replace(self._selection, matrix=matrix_from(document, Origin(""), secrets))

    def export(self, testbed: Testbed, found: Differences) -> None:
        """For other commands, with each difference as an axis."""
        document = self._document(found.spelled_out(()), found.spelled_out(found.by_axis))
        if FAILURE not in (check := list(testbed.options.check)):
            document["check"] = check
        text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=1000)
        write_whole(testbed.folder.path / MATRIX, (_HEADING + text).encode())
        listing = TypeAdapter(Differences).dump_json(found, indent=1)
        write_whole(testbed.folder.path / "differences.json", listing)
        count = sum(each.count for each in (*found.named, *found.unused)) + len(found.untested)
        testbed.progress.say(f"The sides have {counted(count, 'known difference')}.")
