"""matrix.yaml's bytes -> a Matrix, or an error with the file, line, cause and fix."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from ..model.axes import family, left_out_value
from ..model.axis_kinds import UNSET
from ..model.benchmark import BENCHMARK_KINDS, CommandEntry, Entry, FileEntry, ServeEntry
from ..model.errors import UsageError, suggest
from ..model.matrix import Matrix, Mirrors, Origin, Place
from ..model.text import listed
from . import values
from .commands import check_command
from .dependencies import is_a_files_name
from .document import read_document
from .hosts import host_problem, parse_hosts
from .schema import EntrySchema, HostSchema, MatrixSchema, MirrorsSchema, SlurmSchema, SourceSchema
from .secrets import with_secrets_masked
from .servers import check_server
from .units import parse_duration, parse_percentage

DEVICE = re.compile(r"auto|cpu|cuda(:\d+)?")
MOST_PARAMETER_SETS = 1000
_SCHEMAS: dict[Any, type[BaseModel]] = {
    "benchmarks": EntrySchema,
    "sources": SourceSchema,
    "mirrors": MirrorsSchema,
    "hosts": HostSchema,
}
_EXPECTED = {
    "string_type": "a single value",
    "list_type": "a list, like [a, b]",
    "dict_type": "a mapping, like {name: value}",
    "model_type": "a mapping, like {name: value}",
    "bool_parsing": "true or false",
    "int_parsing": "a whole number",
    "greater_than": "a number above zero",
    "greater_than_equal": "zero or more",
    "too_short": "at least one item",
}


def _shape_error(failure: ValidationError, origin: Origin) -> UsageError:
    # An unknown key often explains the other complaints.
    error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    place: Place = tuple(error["loc"])
    while error["type"] != "missing" and place not in origin.lines:
        place = place[:-1]
    key = next((part for part in reversed(place) if isinstance(part, str)), "the file")
    if error["type"] == "extra_forbidden":
        if len(place) == 1 and key != "runtime" and not values.axis_problem(key):
            return origin.error(place, f'"{key}" is an axis; indent it under "axes:"')
        schema = SlurmSchema if place[2:-1] == ("slurm",) else _SCHEMAS.get(place[0], MatrixSchema)
        known = schema.model_fields
        return origin.error(place, f'unknown key "{key}"; {suggest(key, known)}')
    if error["type"] == "missing":
        return origin.error(place, f'"{key}" is missing; add it')
    if error["type"] == "literal_error":
        choices = re.findall(r"'(\w+)'", error["ctx"]["expected"])
        typed = str(error["input"])
        return origin.error(place, f'{key} can\'t be "{typed}"; {suggest(typed, choices)}')
    if place[0] == "axes" and isinstance(error["input"], dict):
        return origin.error(
            place, values.axis_problem(key) or f"{key} takes plain values; quote it"
        )
    if error["input"] is None:
        return origin.error(place, f"{key} has an empty value; give it one, or remove it")
    return origin.error(place, f"{key} must be {_EXPECTED.get(error['type'], error['msg'])}")


def _converted(convert: Callable[[str], float], text: str, place: Place, origin: Origin) -> float:
    try:
        return convert(text)
    except ValueError as error:
        raise origin.error(place, str(error)) from None


def _entry(raw: EntrySchema, place: Place, origin: Origin) -> Entry:
    chosen = [kind.entry for key, kind in BENCHMARK_KINDS.items() if getattr(raw, key)]
    if len(chosen) != 1:
        *keys, last = (f'"{key}"' for key in BENCHMARK_KINDS)
        raise origin.error(place, f"a benchmark takes exactly one of {', '.join(keys)} or {last}")
    for key in sorted(raw.model_fields_set - chosen[0].model_fields.keys()):
        owners = [f'"{k}"' for k, kind in BENCHMARK_KINDS.items() if key in kind.entry.model_fields]
        raise origin.error((*place, key), f'"{key}" goes with {listed(owners)} only; remove it')
    entry = chosen[0].model_validate(raw.model_dump(exclude_unset=True))
    for name, choices in (
        entry.params.items() if isinstance(entry, FileEntry | CommandEntry) else ()
    ):
        if not choices:
            raise origin.error((*place, "params", name), f'"{name}" has no values; give it one')
    count = math.prod(map(len, getattr(entry, "params", {}).values()))
    if count > MOST_PARAMETER_SETS:
        message = f"params has {count:,} combinations, and the limit is {MOST_PARAMETER_SETS:,}"
        raise origin.error((*place, "params"), f"{message}; list fewer values")
    if isinstance(entry, CommandEntry):
        check_command(entry, place, origin)
    if isinstance(entry, ServeEntry):
        check_server(entry, place, origin)
    _converted(parse_duration, entry.timeout, (*place, "timeout"), origin)
    if isinstance(entry, CommandEntry) and entry.watch:
        _converted(parse_duration, entry.watch, (*place, "watch"), origin)
    return entry


def _sees_its_folder(raw: MatrixSchema) -> bool:
    """A command does, unless its files are listed, or another machine is to run it."""
    has_a_command = any(entry.command or entry.serve for entry in raw.benchmarks)
    by_default = has_a_command and not (raw.files or raw.hosts)
    return by_default if raw.whole_folder is None else raw.whole_folder


def _check_axes(matrix: Matrix) -> None:
    error = matrix.origin.error
    for axis, given in matrix.axes.items():
        if not given:
            empty = f'axis "{axis}" is empty; give it a value, or remove it'
            raise error(("axes", axis), values.axis_problem(axis) or empty)
        if len(set(given)) < len(given):
            i = next(i for i, value in enumerate(given) if value in given[:i])
            raise error(("axes", axis, i), f'{axis} lists "{given[i]}" twice; remove one')
    mentions = matrix.mentions()
    from_source = any(axis == "install" and value != "wheel" for _, axis, value in mentions)
    for place, axis, value in mentions:
        if problem := values.axis_problem(axis):
            raise error(place[:2] if place[0] == "axes" else place, problem)
        if problem := values.value_problem(axis, value):
            raise error(place, problem)
        if axis == "host" and (problem := host_problem(value, matrix.hosts)):
            raise error(place, problem)
        if place[0] == "setups" and len(matrix.axes.get(axis, ())) > 1:
            raise error(place, f'{axis} also varies under "axes"; keep it in one of the two')
        if axis == "torch" and values.parse_torch(value).kind == "ref" and not from_source:
            raise error(
                place,
                f'torch "{value}" is not a release such as 2.7.0, latest, nightly or a wheel; '
                'for a git ref, add "install: source"',
            )
        name = axis.partition(".")[2]
        needs_repository = family(axis) == "source" and value != UNSET and "#" not in value
        if needs_repository and name not in matrix.sources:
            raise error(place, f"{axis} has no repository; add sources: {{{name}: {{repo: URL}}}}")


def _check_exclusions(matrix: Matrix) -> None:
    known: dict[str, dict[str, None]] = {}
    for _, axis, value in matrix.mentions():
        known.setdefault(axis, {})[value] = None
    for i, rule in enumerate(matrix.exclude):
        if not rule or not all(rule.values()):
            raise matrix.origin.error(("exclude", i), "this exclusion is empty; name axis values")
        for axis, given in rule.items():
            place = ("exclude", i, axis)
            if axis not in known:
                message = f'"{axis}" is not an axis of this matrix; {suggest(axis, known)}'
                raise matrix.origin.error(place, message)
            for value in set(given) - {*known[axis], left_out_value(axis)}:
                message = f'{axis} never has the value "{value}"; {suggest(value, known[axis])}'
                raise matrix.origin.error(place, message)


def _validated(document: Any, origin: Origin) -> MatrixSchema:
    if not isinstance(document, dict):
        problem = "the file is empty" if document is None else 'expected keys such as "axes:"'
        raise origin.error((), f"{problem}; `matrix init` writes a file to start from")
    # A section with everything commented out is simply absent. `x-` keys hold anchors.
    kept = {
        key: value
        for key, value in document.items()
        if not key.startswith("x-")
        and (value is not None or key == "benchmarks" or key not in MatrixSchema.model_fields)
    }
    try:
        return MatrixSchema.model_validate(kept)
    except ValidationError as failure:
        raise _shape_error(failure, origin) from None


def _check_names(raw: MatrixSchema, origin: Origin) -> None:
    if not DEVICE.fullmatch(raw.device):
        fix = "write auto, cpu, cuda or cuda:N"
        raise origin.error(("device",), f'device can\'t be "{raw.device}"; {fix}')
    for name in raw.data:
        if not re.fullmatch(r"\w[\w.-]*", name):
            message = f'"{name}" can\'t name a folder; use letters, digits, ., _ and -'
            raise origin.error(("data", name), message)


def parse_matrix(data: bytes, file: str) -> Matrix:
    return matrix_of(*read_document(data, file))


def matrix_of(
    document: Any,
    origin: Origin,
    mirrors: Mapping[str, str] | None = None,
    secrets: Mapping[str, str] | None = None,
    hidden: Collection[str] = (),
) -> Matrix:
    """`mirrors` are this machine's, which the file's own outrank.

    `hidden` holds values of variables, which no command may be stored with.
    """
    raw = _validated(document, origin)
    _check_names(raw, origin)
    given = raw.requirements
    if isinstance(given, list) and len(given) == 1 and is_a_files_name(given[0]):
        given = given[0]
    names_file = isinstance(given, str) and bool(
        is_a_files_name(given) or re.search(r"^[\w./~-]*/(?!.*\.whl$)", given)
    )
    matrix = Matrix(
        origin=origin,
        runtime=raw.runtime,
        device=raw.device,
        threshold=_converted(parse_percentage, raw.threshold, ("threshold",), origin),
        check=tuple(raw.check),
        pin=raw.pin,
        axes={axis: tuple(choices) for axis, choices in raw.axes.items()},
        setups=raw.setups,
        exclude=tuple({axis: tuple(v) for axis, v in rule.items()} for rule in raw.exclude),
        include=tuple(raw.include),
        requirements=() if names_file else (given,) if isinstance(given, str) else tuple(given),
        requirements_file=str(given) if names_file else None,
        files=tuple(raw.files),
        writable=tuple(raw.writable),
        data=raw.data,
        sources={name: source.repo for name, source in raw.sources.items()},
        mirrors=Mirrors(**{**(mirrors or {}), **raw.mirrors.model_dump(exclude_none=True)}),
        entries=tuple(_entry(e, ("benchmarks", i), origin) for i, e in enumerate(raw.benchmarks)),
        hosts=parse_hosts(raw, origin),
        build_on=raw.build_on,
        registry=raw.registry,
        folder=raw.folder,
        whole_folder=_sees_its_folder(raw),
        borrow_from=tuple(raw.borrow_from),
    )
    _check_axes(matrix)
    _check_exclusions(matrix)
    return with_secrets_masked(matrix, secrets or {}, hidden)
