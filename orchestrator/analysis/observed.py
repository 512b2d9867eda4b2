"""What the fingerprints show: whether an axis changed anything, and what moved along with it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache

from ..model.axes import kind_of
from ..model.cell import Cell
from ..model.findings import Finding
from ..model.fingerprint import VERSIONS, Fingerprint, changed_facts, flattened
from ..model.metrics import METRICS
from ..model.run import SAMPLES_NEEDED, Process, Result, Run
from .doubts import PROFILED, doubts_of, other_lengths

# Facts that only repeat an axis, and so haven't moved "with" it.
_RESTATES = {
    "torch": ("commit", "pip.torch", "build.torch-version", "build.commit-sha"),
    "install": ("commit", "build.commit-sha"),
    "cudnn": ("pip.nvidia-cudnn-*",),
    "cublas": ("pip.nvidia-cublas*",),
    "nccl": ("pip.nvidia-nccl-*",),
    "triton": ("pip.triton", "pip.pytorch-triton"),
}
_DEPENDS_ON_LENGTH = ("time", *SAMPLES_NEEDED)


def _plain(name: str) -> str:
    return name.lower().replace("_", "-")


class Observed:
    """Facts by cell id, from the cell's first process that counts."""

    def __init__(self, run: Run) -> None:
        self._cells = {cell.id: cell for cell in run.header.cells}
        self._fingerprints = run.fingerprints
        self._on_gpu = run.header.options.device != "cpu"
        self._processes: dict[str, list[Process]] = {}
        for process in run.counted_processes():
            self._processes.setdefault(process.cell, []).append(process)
        self.doubts, self._other_lengths = doubts_of(run), other_lengths(run)
        self._flattened = cache(lambda name: flattened(run.fingerprints[name]))

    def processes(self, cell: str) -> list[Process]:
        return self._processes.get(cell, [])

    def doubt(self, cell: str, benchmark: str, metric: str) -> str | None:
        """A wrong clock says nothing against a count of bytes. A profiler holds memory too."""
        doubt = self.doubts.get((cell, benchmark))
        if METRICS[metric].of_whole_run:  # which doesn't rest on the steps that were timed
            return doubt if doubt == PROFILED else None
        if not doubt and metric in _DEPENDS_ON_LENGTH:
            return self._other_lengths.get((cell, benchmark))
        return doubt if doubt == PROFILED or METRICS[metric].unit != "bytes" else None

    def result(self, cell: str, benchmark: str) -> Result | None:
        return next(
            (p.results[benchmark] for p in self.processes(cell) if benchmark in p.results), None
        )

    def _fingerprint_name(self, cell: str) -> str | None:
        return next(
            (p.fingerprint for p in self.processes(cell) if p.fingerprint in self._fingerprints),
            None,
        )

    def fingerprint(self, cell: str) -> Fingerprint:
        return self._fingerprints.get(self._fingerprint_name(cell) or "", {})

    def facts(self, cell: str, benchmark: str) -> dict[str, str] | None:
        """A benchmark or its imports can change settings and variables, so those are its own."""
        name = self._fingerprint_name(cell)
        if name is None:
            return None
        result = self.result(cell, benchmark)
        settings = result.settings if result else self._fingerprints[name].get("settings", {})
        return {
            **self._flattened(name),
            **{f"env.{key}": value for key, value in (result.variables if result else {}).items()},
            **{f"set.{key}": value for key, value in settings.items()},
        }

    def _value_in_force(self, cell: Cell, axis: str, benchmark: str) -> str | None:
        """Where a variable is unset, the benchmark may give it the other cell's value."""
        result, (kind, _, name) = self.result(cell.id, benchmark), axis.partition(".")
        return (result and kind == "env" and result.variables.get(name)) or cell.axes[axis]

    def _are_alike(self, old: Cell, new: Cell, axes: Iterable[str], benchmark: str) -> bool:
        kinds = {axis: kind_of(axis) for axis in old.axes if old.axes[axis] != new.axes[axis]}
        if "project" in kinds:  # no fingerprint holds the user's own files
            commits = {c.environment and c.environment.resolved.get("project") for c in (old, new)}
            if len(commits) > 1:
                return False
        unseen = [
            a for a, kind in kinds.items() if kind.changes == "process" and not kind.in_fingerprint
        ]
        for axis in unseen:
            if len({self._value_in_force(cell, axis, benchmark) for cell in (old, new)}) > 1:
                return False
        facts, others = self.facts(old.id, benchmark), self.facts(new.id, benchmark)
        if facts is None or others is None:
            return False
        for axis in unseen:
            facts[axis] = others[axis] = ""
        # No fingerprint holds all that another interpreter or image might change.
        elsewhere = any(not kind_of(axis).in_fingerprint for axis in axes)
        # Nor does it tell apart two builds of a package that has no checksums.
        elsewhere |= "unknown" in self.fingerprint(old.id).get("contents", {}).values()
        if elsewhere and (
            old.environment is None
            or new.environment is None
            or old.environment.name != new.environment.name
        ):
            return False
        return facts == others and self._libraries(old.id) == self._libraries(new.id)

    def _libraries(self, cell: str) -> set[str]:
        return {digest for _, digest in self.fingerprint(cell).get("shared_libraries", {}).values()}

    def changed_nothing(
        self, pairs: Iterable[tuple[str, str]], axes: list[str], benchmark: str
    ) -> bool:
        return all(
            self._are_alike(self._cells[old], self._cells[new], axes, benchmark)
            for old, new in pairs
        )

    def completed(self, finding: Finding) -> Finding:
        """With what moved along with its cause, and the versions behind words like `bundled`."""
        old, new = (flattened(self.fingerprint(end)) for end in finding.ends)
        axes = (axis for axis in finding.old if axis in VERSIONS and old.get(axis) != new.get(axis))
        return replace(
            finding,
            moved_with=self.moved_with(finding.ends, finding.old, finding.benchmark),
            on_gpu=self._on_gpu,
            loaded={axis: (old.get(axis), new.get(axis)) for axis in axes},
        )

    def moved_with(
        self, ends: tuple[str, str], changed: Mapping[str, object], benchmark: str
    ) -> dict[str, tuple[str | None, str | None]]:
        old, new = (self.facts(cell, benchmark) for cell in ends)
        if old is None or new is None:
            return {}
        restated = ["files.*", *(_plain(axis.replace("source.", "pip.")) for axis in changed)]
        restated += [pattern for axis in changed for pattern in _RESTATES.get(axis, ())]
        return {
            fact: pair
            for fact, pair in changed_facts(old, new).items()
            if not any(fnmatchcase(_plain(fact), pattern) for pattern in restated)
        }
