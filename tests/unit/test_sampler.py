"""Which Python function the sampling profiler gives the time to."""

import runpy

import pytest

from orchestrator.worker.inspecting.sampler import Sampler
from orchestrator.worker.inspecting.stack import Places


@pytest.mark.parametrize("work", ["sum(i * i for i in many)", "[i * i for i in many]"])
def test_a_comprehensions_time_is_its_functions(tmp_path, work):
    (file := tmp_path / "checks.py").write_text(f"def validate(many):\n    return {work}\n")
    validate, sampler = runpy.run_path(file)["validate"], Sampler(Places(*[str(tmp_path)] * 2))
    sampler.start()
    try:
        validate(range(10**6))
    finally:
        sampler.stop()
    sampler.end_step()
    assert {each.name for each in sampler.result(1) if each.file == file.name} == {"validate"}
