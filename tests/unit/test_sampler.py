"""Which Python function the sampling profiler gives the time to."""

import functools
import runpy
import sys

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


def test_native_work_is_not_given_to_the_python_function_that_runs_next(tmp_path):
    source = "def tidy():\n    pass\ndef work(n):\n    b'x' * n\n    tidy()\n"
    (file := tmp_path / "job.py").write_text(source)
    work, sampler = runpy.run_path(file)["work"], Sampler(Places(*[str(tmp_path)] * 2))
    sampler.start()
    try:
        work(10**8)
    finally:
        sampler.stop()
    sampler.end_step()
    assert max(sampler.result(1), key=lambda each: each.seconds).name == "work"


def test_a_signal_that_interrupts_the_handler_moves_no_time(tmp_path):
    (file := tmp_path / "job.py").write_text("def work(sample):\n    sample()\n")
    sampler = Sampler(Places(*[str(tmp_path)] * 2))

    def interrupt(frame, event, _):
        if event == "call" and frame.f_code.co_name == "_sample":
            sampler._sample(0, frame)

    sys.setprofile(interrupt)
    try:
        runpy.run_path(file)["work"](functools.partial(sampler._sample, 0, None))
    finally:
        sys.setprofile(None)
    sampler.end_step()
    assert not sampler.result(1)
