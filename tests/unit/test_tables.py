"""An entry in a table of kinds must come with its other pieces, and be documented."""

import ast
import re
from dataclasses import fields

import pytest

from orchestrator.model.axis_kinds import AXIS_KINDS, LIBRARIES
from orchestrator.model.benchmark import BENCHMARK_KINDS
from orchestrator.model.cell import Request
from orchestrator.model.hosts import LOCAL
from orchestrator.model.metrics import METRICS
from orchestrator.model.network import Network
from orchestrator.model.runtimes import RUNTIMES
from orchestrator.plan.benchmarks import TASK_READERS
from orchestrator.runtimes.pool import Runtimes
from orchestrator.spec.values import value_problem
from orchestrator.store.cache import Cache
from orchestrator.worker.settings import AXIS_SETTINGS
from orchestrator.worker.supervisor import FUNCTION_KINDS, OWN_PROCESS_KINDS

from ..support.project import ROOT

REFERENCE = (ROOT / "docs/scripts.md").read_text() + (ROOT / "docs/matrix.md").read_text()


def source_of(package):
    """Without its comments."""
    files = (ROOT / "orchestrator" / package).rglob("*.py")
    return "".join(ast.unparse(ast.parse(file.read_text())) for file in files)


@pytest.mark.parametrize("name", AXIS_KINDS)
def test_an_axis_kind_is_acted_on(name):
    kind = AXIS_KINDS[name]
    if kind.changes == "environment":
        assert name in {field.name for field in fields(Request)}, "add it to Request"
        own = "libraries" if name in (*LIBRARIES, "lib") else name
        assert re.search(rf"request\.{own}\b", source_of("build")), "no recipe reads it"
    elif kind.changes == "process":
        assert f"job.axes['{name}']" in source_of("worker"), "the worker never reads it"
    else:
        assert name == "host", "only a host chooses the machine"


@pytest.mark.parametrize("name", AXIS_KINDS)
def test_an_axis_kind_takes_its_own_example_and_default(name):
    kind = AXIS_KINDS[name]
    axis = f"{name}.tf32" if kind.named else name
    assert (value_problem(axis, kind.example), value_problem(axis, kind.left_out)) == (None, None)


@pytest.mark.parametrize("name", BENCHMARK_KINDS)
def test_a_benchmark_kind_is_read_and_run(name):
    kind = BENCHMARK_KINDS[name]
    assert name in kind.entry.model_fields
    assert kind.entry in TASK_READERS
    assert kind.task.kind in (*FUNCTION_KINDS, *OWN_PROCESS_KINDS)


@pytest.mark.parametrize("name", METRICS)
def test_a_metric_has_one_source(name):
    metric = METRICS[name]
    assert sum(map(bool, (metric.of_result, metric.of_process, metric.of_whole_run))) == 1


def test_each_runtime_is_made_by_its_own_maker(tmp_path, monkeypatch):
    monkeypatch.setattr(Runtimes, "engine_of", lambda *_: "an engine")
    runtimes = Runtimes(Cache(), Network)
    assert len({type(runtimes.opener(LOCAL, name)) for name in RUNTIMES}) == len(RUNTIMES)


def test_the_reference_names_every_entry():
    names = [*AXIS_KINDS, *METRICS, *BENCHMARK_KINDS, *(f"set.{name}" for name in AXIS_SETTINGS)]
    names += [name for name, kind in RUNTIMES.items() if kind.builds]
    assert [name for name in names if not re.search(rf"[`{{]{name}\b", REFERENCE)] == []
