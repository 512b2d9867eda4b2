"""The place of a changed output, a crash, more memory and a slow kernel, under a real torch."""

import gzip
import importlib.util
import json
import os
import subprocess
import sys
import time

import pytest

from benchmarks.shrinking import with_the_plant
from orchestrator.diagnose.calls import programs, sequences
from orchestrator.diagnose.calls.divergence import distance, suspects_in
from orchestrator.worker import protocol
from orchestrator.worker.inspecting import switches
from orchestrator.worker.inspecting.sums import value_of
from orchestrator.worker.inspecting.switches import SwitchTrials

from ..support.project import ROOT
from .test_calls import names_in, recorded

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("torch"), reason="needs torch: `python3 bootstrap.py test` has one"
)

WATCHED = """
import os, runpy, sys, torch
from orchestrator.worker import protocol
from orchestrator.worker.inspecting import watchers
from orchestrator.worker.inspecting.stack import Places

how = protocol.decode(sys.argv[1])
watcher = watchers.of_the_whole(Places(os.getcwd(), os.getcwd()), "cpu", how, lambda: None)
watcher.meet(torch, {})
runpy.run_path("job.py", run_name="__main__")
print(protocol.encode(watcher.result()))
"""


@pytest.fixture
def watched(project, tmp_path):
    """In a process of its own, since a watch stays in torch."""

    def watch(how, **variables):
        (runner := tmp_path / "watch.py").write_text(WATCHED)
        command = [sys.executable, runner, protocol.encode(how)]
        variables = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
        return protocol.decode(subprocess.check_output(command, cwd=project.folder, env=variables))

    return watch


def why(project, python, plant, *words):
    setups = f"setups: {{good: {{env.PLANT: unset}}, bad: {{env.PLANT: {plant!r}}}}}"
    project.matrix("set.threads: 1", setups, python=python)
    return json.loads(project.run("why", "good", "bad", "--format", "json", *words).stdout)


def test_a_few_sums_tell_how_far_apart_two_tensors_are():
    import torch

    torch.manual_seed(0)
    x = torch.randn(300, 500) + 100
    one_wrong = x.clone()
    one_wrong[17, 23] += 400
    for other in (x * 1.01, x + torch.randn_like(x), one_wrong):
        exact = float((other - x).norm() / x.norm())
        assert exact / 2 < distance(value_of(torch, x), value_of(torch, other)) < exact * 2
    assert value_of(torch, x.t().contiguous().t()) == value_of(torch, x)


def test_a_wrong_gradient_is_found_in_a_script_that_prints_nothing(project, tmp_path):
    project.write(
        "acme.py",
        """
        import torch
        table = torch.nn.Embedding(9, 8, padding_idx=0)
        table.weight.data[0].zero_()
        for _ in range(4):
            hidden = torch.nn.functional.dropout(table(torch.randint(9, (5,))))
            loss = torch.nn.functional.gelu(hidden).square().mean()
            loss.backward()
            torch.optim.SGD(table.parameters(), 1).step()
        """,
    )
    python = with_the_plant(sys.executable, tmp_path / "planted")
    asked = ("--symptom", "output", "--", "python", "acme.py")
    report = why(project, python, "wrong gelu_backward 1.1", *asked)
    at = report["diverges"]
    assert (at["name"], at["where"], at["pass"]) == (
        "torch.nn.functional.gelu",
        "acme.py:6",
        "backward",
    )
    assert at["is_proved"] and at["error"] == pytest.approx(0.09, abs=0.01)
    assert "norm of the gradients in step 1" in report["summary"]
    (issue,) = project.folder.glob("results/*/repro/ISSUE.md")
    assert issue.read_text().startswith("# F.gelu gives another gradient")
    assert "acme" not in issue.read_text()


def test_a_crash_ends_in_a_script_that_fails_on_the_bad_side_alone(project, tmp_path):
    project.write("acme.py", "import torch\nx = torch.ones(3, 4)\nprint(x.t().rsqrt().sum())\n")
    python = with_the_plant(sys.executable, tmp_path / "planted")
    report = why(project, python, "wrong rsqrt nonsense", "--", "python", "acme.py")
    assert (report["calls"][0]["status"], report["calls"][0]["where"]) == ("raised", "acme.py:3")
    printed = subprocess.check_output([sys.executable, f"{report['repro']}/run.py"], text=True)
    assert "--- good, exit code 0\nIt works." in printed and "--- bad, exit code 1" in printed


def test_lines_that_leak_are_told_from_those_that_only_take_much(project, watched):
    project.write(
        "job.py",
        """
        import ctypes, numpy, torch
        malloc, kept, w = ctypes.CDLL(None).malloc, [], torch.ones(512, 512, requires_grad=True)
        malloc.restype = ctypes.c_size_t
        for step in range(30):
            same_size = torch.ones(512, 512)
            kept.append(same_size.clone())
            ctypes.memset(ctypes.c_void_p(malloc(700_000)), 1, 700_000)
            (same_size @ w).tanh().sum().backward()
            numpy.ones(5_000_000).sum() if step == 29 else None
        """,
    )
    held = watched(protocol.Profiled("memory")).allocations
    large = {a.where: (round(a.size / 1e7), a.keeps_growing) for a in held if a.size > 15e6}
    large = {where: own for where, own in large.items() if where != "job.py:1"}
    assert large == {"job.py:6": (3, True), "job.py:7": (2, True), "job.py:9": (4, False)}


def test_calls_within_compiled_code_are_written_as_a_function_with_the_same_results(
    project, watched
):
    project.write(
        "job.py",
        """
        import os, torch

        @torch.compile(backend="eager")
        def block(x, w):
            a, b = (x @ w).chunk(2, dim=1)
            y = torch.zeros_like(a)
            y[:, :2] = 1 - b[:, :2]
            return torch.cat([a, y, b, a]).relu_().sum(), x.max(dim=0).values

        block(torch.randn(4, 8), torch.randn(8, 8, requires_grad=True))[0].backward()
        """,
    )
    log = watched(protocol.Profiled("numbers", eager=True)).log
    whole = watched(protocol.Profiled("numbers")).log
    assert [call.name for call in whole.calls if call.region] == ["torch.compile"] * 2
    assert not list(suspects_in(log, log))
    calls = sequences.in_region(log, 1)
    names = {}
    exec(
        sequences.with_its_error(sequences.function_for(log, calls, log.compile_options[0])), names
    )
    assert 0 < names["symptom"]() < 1e-5
    assert [list(y.shape) for y in names["run"](*names["make_inputs"]())] == [[], [8], [8]]


def test_a_call_is_replayed_on_shapes_that_it_has_not_had():
    import torch

    def step():
        for length in (20, 31, 25):
            x = torch.ones(2, length, 8, requires_grad=True)
            torch.bmm(x, x.transpose(1, 2)).sum().backward()

    calls = [call for call in recorded(step) if call.name == "torch.bmm"]
    names = {}
    exec(programs.on_new_shapes(calls, {}), names)
    again = recorded(lambda: [names["step"]() for _ in range(5)])
    assert len({call.tensors[0].shape for call in again if call.name == "torch.bmm"}) == 5
    assert names_in(calls[0])["x"].shape == (2, 20, 8)


@pytest.mark.slow
def test_only_what_a_script_times_is_looked_into_and_its_dtype_is_named(project, tmp_path):
    project.write(
        "acme.py",
        """
        import os, time, torch
        is_bad = "PLANT" in os.environ
        time.sleep(is_bad)  # outside what it times
        model = torch.nn.Linear(300, 300).to(torch.float64 if is_bad else torch.float32)
        x = torch.ones(100, 300, dtype=model.weight.dtype)
        began = time.perf_counter()
        (torch.erfinv(x) if x.dtype == torch.float64 else x) @ model.weight
        print(f"took {time.perf_counter() - began + 0.01:.4f} s")
        """,
    )
    python = with_the_plant(sys.executable, tmp_path / "planted")
    asked = ("--metric", r"took (\S+ s)", "--threshold", "50%", "--", "python", "acme.py")
    report = why(project, python, "erfinv 1e-5", *asked)
    assert report["calls"][0]["name"] == "torch.erfinv"
    assert {call["where"] for call in report["calls"]} == {"acme.py:7"}
    assert {"what": "dtype", "good": "float32", "bad": "float64"} in report["behaviour"]
    cures = {cure["line"]: cure["status"] for cure in report["cures"]}
    assert cures["model.to(torch.float32)"] == "cures"
    (trace,) = project.folder.glob("results/*/traces/bad.json.gz")
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    assert "aten::erfinv" in {event.get("name") for event in events}


def test_a_setting_is_switched_on_and_off_in_a_living_process():
    import torch

    trials = SwitchTrials([("mkldnn", "off")])
    trials.meet(torch, {})
    with pytest.MonkeyPatch.context() as patched, torch.backends.mkldnn.flags(enabled=True):
        patched.setattr(switches, "_BLOCK_SECONDS", 0)
        while trials.goes_on():
            time.sleep(0.05 * torch.backends.mkldnn.enabled)
    as_it_is, switched = map(min, zip(*trials.result().switched, strict=True))
    assert switched < 0.05 <= as_it_is


def test_a_compiled_kernel_is_timed_and_placed_at_its_line_even_from_the_cache(project, tmp_path):
    source = """
        import os, torch
        from orchestrator.worker import origins
        from orchestrator.worker.inspecting.compiled import CompiledTimer
        from orchestrator.worker.inspecting.stack import Places

        origins.mark_generated_code(os.getcwd(), os.getcwd())

        @torch.compile
        def block(x):
            y = x @ x
            return y.erf()

        block(torch.ones(64, 64))
        timer = CompiledTimer(torch, Places(os.getcwd(), os.getcwd()))
        block(torch.ones(64, 64))
        print([(o.operator, o.where) for site in timer.stop(1) for o in site.origins if site.host])
        """
    variables = {**os.environ, "PYTHONPATH": str(ROOT), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    variables["ATEN_CPU_CAPABILITY"] = "default"  # which spares it the trials of the compiler
    for added in (0, 2):
        project.write("job.py", source.replace("import os,", "#\n        " * added + "import os,"))
        printed = subprocess.check_output(
            [sys.executable, "job.py"], cwd=project.folder, env=variables
        )
        assert eval(printed) == [("mm", f"job.py:{10 + added}"), ("erf", f"job.py:{11 + added}")]
