"""YAML -> plain data with line numbers. Scalars stay text as typed: 9.10 is not 9.1."""

import re
from typing import Any

import yaml

from ..model.decoding import decoded
from ..model.errors import UsageError
from ..model.matrix import Origin, Place

MAX_BYTES = 2 << 20
MAX_NODES = 200_000
_MAX_DEPTH = 30
_INDENTED = re.compile(r" *\t[ \t]*[^\s#]")
_MERGE = "tag:yaml.org,2002:merge"
_UNSTORABLE = ("tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:binary")
_FIXES = {
    "'\\t'": "indent with spaces, not tabs",
    "mapping values are not allowed": "check the indentation, or quote a value that holds ': '",
    "unknown escape": "put a regular expression in single quotes",
    "undefined alias": "quote a value that starts with *",
    "but found another document": "keep one document in the file",
}


class _Loader(yaml.SafeLoader):
    """YAML allows tabs anywhere but in indentation. PyYAML allows them nowhere."""

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.peek() == "\t" and (
            self.flow_level or not _INDENTED.match(self.buffer, self.pointer - self.column)
        ):
            self.forward()
            super().scan_to_next_token()


class _Reader:
    def __init__(self, file: str) -> None:
        self.file = file
        self.lines: dict[Place, int] = {}
        self._nodes = 0
        self._is_command = False  # of the benchmark being read, whose parameters then stay text

    def _error(self, node: yaml.Node, message: str) -> UsageError:
        return UsageError(f"{self.file}:{node.start_mark.line + 1}: {message}")

    def read(self, node: yaml.Node, place: Place) -> Any:
        self._nodes += 1
        if self._nodes > MAX_NODES or len(place) > _MAX_DEPTH:
            raise self._error(
                node,
                f"the file expands to over {MAX_NODES:,} values or {_MAX_DEPTH} levels; "
                "look for aliases that refer to each other",
            )
        self.lines.setdefault(place, node.start_mark.line + 1)
        if not node.tag.startswith("tag:yaml.org,2002:") or "python/" in node.tag:
            raise self._error(node, f"{node.tag} reads as a YAML tag; quote the value")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, (*place, i)) for i, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        if place[:1] == ("benchmarks",) and "params" in place[1:3] and not self._is_command:
            return self._argument(node)
        return None if node.value == "" and not node.style else node.value

    def _argument(self, node: yaml.ScalarNode) -> Any:
        """A benchmark's parameters are Python arguments, so there 64 is a number."""
        if node.tag in _UNSTORABLE:
            return node.value
        value = yaml.constructor.SafeConstructor().construct_object(node)
        if isinstance(value, bool) and node.value.lower() not in ("true", "false"):
            return node.value  # on, no, y: words, as in YAML 1.2
        if isinstance(value, str) and not node.style and value[:1].isdigit() and "e" in value:
            try:
                return float(value)  # 1e-3, which YAML 1.1 takes for text
            except ValueError:
                pass
        return value

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        result: dict[str, Any] = {}
        own: dict[str, int] = {}
        # Its parameters come last, since their meaning depends on the other keys.
        is_benchmark = place[:1] == ("benchmarks",) and len(place) <= 2
        for key, value in sorted(node.value, key=lambda p: is_benchmark and p[0].value == "params"):
            if is_benchmark:
                self._is_command = "command" in result
            if key.tag == _MERGE:
                for merged in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(merged, yaml.MappingNode) or merged is node:
                        raise self._error(key, "<< takes another mapping, such as *defaults")
                    for name, item in self.read(merged, place).items():
                        result.setdefault(name, item)
                continue
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be a plain name")
            if key.value in own:
                raise self._error(
                    key,
                    f'"{key.value}" is repeated (first on line {own[key.value]}); '
                    "keep one, or put both values in one list",
                )
            own[key.value] = self.lines[(*place, key.value)] = key.start_mark.line + 1
            result[key.value] = self.read(value, (*place, key.value))
        return result


def _syntax_error(error: yaml.MarkedYAMLError, file: str) -> UsageError:
    unclosed = error.context_mark and (
        "flow" in str(error.context) or "quoted" in str(error.context)
    )
    mark = error.context_mark if unclosed else error.problem_mark
    problem = " ".join(filter(None, [error.context, error.problem]))
    fallback = "close the bracket or quote" if unclosed else "check the indentation and the quotes"
    fix = next((fix for sign, fix in _FIXES.items() if sign in problem), fallback)
    return UsageError(f"{file}:{mark.line + 1 if mark else 1}: not valid YAML: {problem}; {fix}")


def read_document(data: bytes, file: str) -> tuple[Any, Origin]:
    if len(data) > MAX_BYTES:
        raise UsageError(f"{file}:1: the file is over {MAX_BYTES >> 20} MiB; is it the right one?")
    reader = _Reader(file)
    try:
        text = decoded(data)
    except ValueError as error:
        raise UsageError(f"{file}:1: {error}") from None
    try:
        root = yaml.compose(text, Loader=_Loader)
        return root and reader.read(root, ()), Origin(file, reader.lines)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, file) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise UsageError(f"{file}:{line}: a control character is in the text; remove it") from None
    except RecursionError:
        raise UsageError(f"{file}:1: the file nests too deeply; flatten it") from None
