"""The runs of a store -> a series for each benchmark and cell, with its lasting changes."""

import contextlib
import copy
import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from statistics import median

import numpy as np

from ..model.errors import UsageError, suggest
from ..model.fingerprint import Fingerprint, flattened, ranked
from ..model.history import Event, Shift, Trend
from ..model.run import SEARCHES
from ..model.text import listed
from ..report.history import History
from ..spec.conditions import wanted_values
from ..stats.changepoints import shifts
from ..store.nightly_state import nightly_states
from ..store.runs import Results
from ..store.summaries import CellMedians, Summary, summary_of

_MEASURED_KINDS = ("bench", "nightly", "import")
_MOST_FACTS = 12

Night = tuple[Summary, CellMedians]
SeriesKey = tuple[str, str, str | None, str, str]  # benchmark, axes, device, digest and way


def _facts(night: Night, results: Results) -> dict[str, str]:
    run, cell = night
    path = results.folder(run["id"]).path / f"fingerprints/{cell['fingerprint']}.json"
    seen: Fingerprint = {}
    with contextlib.suppress(OSError, ValueError):
        seen = json.loads(path.read_bytes())
    settings = {f"set.{name}": value for name, value in seen.get("settings", {}).items()}
    facts = {k: v for k, v in flattened(seen).items() if not k.startswith("files.")}
    return {**facts, **settings, **cell["resolved"]}


def _event(shift: Shift, name: str, nights: Sequence[Night], results: Results) -> Event:
    before, after = nights[shift.at - 1], nights[shift.until or shift.at]
    old, new = _facts(before, results), _facts(after, results)
    changed = {f: (old.get(f), new.get(f)) for f in {**old, **new} if old.get(f) != new.get(f)}
    typed_first = sorted(
        ranked(changed, bool(new.get("gpu"))), key=lambda f: f not in after[1]["axes"]
    )
    accepted = after[1]["accepted"].get(name)
    paired = accepted and math.log(after[1]["seconds"][name] / accepted)
    machine = (
        paired is not None and not shift.until and abs(paired) < abs(math.log(shift.ratio)) / 3
    )
    return Event(shift, {fact: changed[fact] for fact in typed_first[:_MOST_FACTS]}, machine)


def _trend(name: str, nights: Sequence[Night], threshold: float, results: Results) -> Trend:
    seconds = [cell["seconds"][name] for _, cell in nights]
    # A printed figure can move by its last digit with no change to speak of.
    rounding = median(cell["rounding"].get(name, 0.0) for _, cell in nights)
    threshold = max(threshold, 3 * rounding)
    drivers = [cell["driver"] for _, cell in nights]
    return Trend(
        name,
        nights[-1][1]["axes"],
        nights[-1][1]["device"],
        [run["id"] for run, _ in nights],
        [run["created"][:10] for run, _ in nights],
        seconds,
        [_event(shift, name, nights, results) for shift in shifts(np.log(seconds), threshold)],
        {
            i: new
            for i, new in enumerate(drivers)
            if i and new and drivers[i - 1] not in (new, None)
        },
        *nights[-1][0]["units"].get(name, ()),
    )


def _new_ways(series: Mapping[SeriesKey, Sequence[Night]], shown: set[str]) -> list[str]:
    seen, starts = set(), defaultdict[str, dict[str, None]](dict)
    for (name, *rest, _), nights in series.items():
        if (name, *rest) in seen and name in shown:
            starts[nights[0][0]["created"][:10]][name] = None
        seen.add((name, *rest))
    return [
        f"From {date}, {listed(list(names), most=4)} {'was' if len(names) == 1 else 'were'} "
        "measured in another way, so a new series starts there."
        for date, names in starts.items()
    ]


def _with_projects(runs: Sequence[Summary], results: Results) -> list[Summary]:
    """Where projects share the folder, each cell is marked with its own."""
    known = [
        None if run["kind"] == "import" else results.project_of(run["id"], run["source"])
        for run in runs
    ]
    if len(set(known) - {None}) < 2:
        return list(runs)
    marked = copy.deepcopy(list(runs))
    for run, project in zip(marked, known, strict=True):
        for cell in run["cells"]:
            cell["axes"]["folder"] = str(project) if project else None
    return marked


def _open_alerts(results: Results) -> list[str]:
    try:
        return [alert.text for state in nightly_states(results.path) for alert in state.alerts]
    except UsageError as error:
        return [str(error)]


def read_history(
    results: Results, threshold: float, benchmarks: Sequence[str] = (), only: Sequence[str] = ()
) -> History:
    summaries, notes = [], []
    for folder in results.oldest_first():
        try:
            summaries.append(Summary(**{**summary_of(folder), "id": folder.path.name}))
        except UsageError as error:
            notes.append(f"Left out: {error}")
    runs = sorted(
        (s for s in summaries if s["kind"] in _MEASURED_KINDS), key=lambda s: s["created"]
    )
    runs = _with_projects(runs, results)
    wanted = wanted_values(only, (cell["axes"] for run in runs for cell in run["cells"]))
    # Another GPU, an edited benchmark or another way of measuring makes another series.
    series: dict[SeriesKey, list[Night]] = defaultdict(list)
    # An edit of the project does not. Older runs have only the digest, which may lead to a series.
    followed = {run["digests"][n]: own for run in runs for n, own in run["series"].items()}
    for night in ((each, cell) for each in runs for cell in each["cells"]):
        run, cell = night
        axes = json.dumps(cell["axes"], sort_keys=True)
        fits = all(cell["axes"].get(axis) in values for axis, values in wanted.items())
        for name in cell["seconds"] if fits else ():
            work = followed.get(run["digests"][name], run["digests"][name])
            series[name, axes, cell["device"], work, cell["ways"][name]].append(night)
    trends = [
        _trend(name, nights, threshold, results)
        for (name, *_), nights in series.items()
        if not benchmarks or any(name == p or fnmatchcase(name, p) for p in benchmarks)
    ]
    if (benchmarks or only) and not trends:
        fix = suggest(benchmarks[0], {key[0] for key in series}) if series else "check --only"
        raise UsageError(f"no stored series matches; {fix}")
    return History(
        trends,
        {run["id"]: run["created"][:10] for run in runs},
        [*_new_ways(series, {t.benchmark for t in trends}), *notes],
        _open_alerts(results),
        [(each["id"], each["kind"]) for each in summaries if each["kind"] in SEARCHES],
    )
