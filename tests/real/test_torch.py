"""The worker under a real torch, on the CPU."""

import importlib.util
import sys

import pytest

from ..support.project import causes

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("torch"), reason="needs torch: `python3 bootstrap.py test` has one"
)


def test_the_suite_runs(project):
    project.matrix(rest="benchmarks: [builtin:full]", python=sys.executable)
    names = project.json("plan")["benchmarks"]
    assert sum(name.startswith("op_") for name in names) >= 60
    # Compiling takes longer than all the rest.
    chosen = [word for name in names if "compile" not in name for word in ("--benchmark", name)]
    results = project.json("bench", "--rounds", 1, *chosen)["cells"][0]["benchmarks"]
    assert [name for name, r in results.items() if r["status"] != "ok"] == ["conv3d_fp16"]
    assert "needs a GPU" in results["conv3d_fp16"]["reason"]


def test_settings_reach_functions_and_scripts_and_a_profiler_is_noticed(project):
    project.write("cost.py", "import torch\nprint(100 + 100 * torch.backends.mkldnn.enabled)")
    project.write(
        "bench.py",
        """
        import time, torch

        def bench_output():
            return lambda: torch.ones(4) * (1 + 1e-3 * torch.backends.mkldnn.enabled)

        def bench_profiled():
            with torch.autograd.profiler.profile():
                return lambda: time.sleep(0.001 + 0.02 * torch.backends.mkldnn.enabled)
        """,
    )
    rest = "threshold: 90%\nbenchmarks: [bench.py, {command: python cost.py, metric: '^\\d+$'}]"
    project.matrix("set.mkldnn: [off, on]", rest, python=sys.executable)
    report = project.json("bench", "--rounds", 3)
    assert causes(report) == [("cost", "slower", {"set.mkldnn": "on"})]
    assert [cell["observed"]["settings"]["mkldnn"] for cell in report["cells"]] == ["off", "on"]
    assert [change["benchmark"] for change in report["output_changes"]] == ["output"]
    assert (
        "profiled could not be compared, since it was timed under a profiler" in report["summary"]
    )
