import os
import re
import shlex
import subprocess

import pytest

from ..support.packages import torch_files
from ..support.project import MATRIX, causes

SLEEPS = """
    import os, time

    def bench_work():
        return lambda: time.sleep(0.02 if os.environ["MODE"] == "slow" else 0.002)
    """


def test_names_the_axis_from_live_timings(project):
    project.write("bench.py", SLEEPS)
    project.matrix("env.MODE: [fast, slow]", "threshold: 100%\nbenchmarks: [bench.py]")
    report = project.json("run", "--check", code=1)
    assert report["verdict"] == "regression"
    assert causes(report) == [("work", "slower", {"env.MODE": "slow"})]
    assert report["findings"][0]["from"] == {"env.MODE": "fast"}
    assert project.json("report")["findings"] == report["findings"]


def test_a_settled_run_stops_at_its_first_look_and_clears_other_axes(project):
    project.printing("100 * A", "env.A: [1, 2]\nenv.B: [x, y]")
    report = project.json("bench")
    assert (report["rounds"], report["stopped"]) == (4, "settled")
    assert report["findings"][0]["ratio"] == pytest.approx(2)
    assert report["findings"][0]["cleared"] == ["env.B"]
    text = project.run("report").stdout
    assert text.startswith("env.A 1 -> 2 makes work 2.00x slower")
    assert "in 2 of 2 matched pairs" in text


def test_rounds_are_shuffled_by_the_seed(project):
    project.printing("100", "env.A: [1, 2, 3]")
    orders = []
    for _ in range(2):
        project.run("bench", "--rounds", 3, "--seed", 5)
        orders.append("".join(p.axes["env.A"] for p in project.stored().processes))
    assert orders[0] == orders[1]
    rounds = re.findall("...", orders[0])
    assert len(set(rounds)) > 1
    assert all(sorted(each) == list("123") for each in rounds)


def test_a_failure_costs_that_benchmark_alone(project):
    project.write(
        "bench.py",
        """
        import ctypes, os, signal, sys, time, unittest

        def bench_raises(): raise ValueError("no such layer")
        def bench_segfaults(): return lambda: ctypes.string_at(0)
        def bench_killed(): os.kill(os.getpid(), signal.SIGKILL)
        def bench_exits(): sys.exit(0)
        def bench_hangs(): time.sleep(600)
        def bench_out_of_memory(): return lambda: bytearray(1 << 60)
        def bench_returns_nothing(): pass
        def bench_skips(): raise unittest.SkipTest("not here")
        def bench_fine(): return lambda: None
        """,
    )
    project.matrix(rest="benchmarks: [{file: bench.py, timeout: 4s}]")
    results = project.json("bench", "--rounds", 2, code=3)["cells"][0]["benchmarks"]
    assert (results["fine"]["status"], results["fine"]["rounds"]) == ("ok", 2)
    assert (results["skips"]["status"], results["skips"]["reason"]) == ("skipped", "not here")
    for name, sign in {
        "raises": "ValueError: no such layer",
        "segfaults": "SIGSEGV",
        "killed": "SIGKILL",
        "exits": "SystemExit",
        "hangs": "timed out after 4 s",
        "out_of_memory": "MemoryError",
        "returns_nothing": "return lambda",
    }.items():
        assert results[name]["status"] == "failed"
        assert sign in results[name]["reason"]


def test_parameters_files_and_data_reach_the_benchmark(project, runtime):
    project.write("my src/model.py", "SIZE = 7")
    project.write("inputs/words.txt", "hello")
    project.write(
        "bench/mine.py",
        """
        import os, model

        def bench_step(device, batch, mode="x"):
            assert (device, model.SIZE, type(batch)) == ("cpu", 7, int)
            assert open(os.environ["MATRIX_DATA"] + "/text/words.txt").read() == "hello"
            return lambda: None
        """,
    )
    project.write(
        "matrix.yaml",
        f"{runtime}  install: preinstalled\nfiles: [my src/]\ndata: {{text: inputs}}\n"
        "benchmarks: [{file: bench/mine.py, params: {batch: [1, 64]}}]\n",
    )
    results = project.json("run", "--rounds", 1)["cells"][0]["benchmarks"]
    assert {name: r["status"] for name, r in results.items()} == {
        "step[batch=1]": "ok",
        "step[batch=64]": "ok",
    }


def test_scripts_are_timed_whole_or_by_what_they_print(project):
    project.write("s.py", "print('fwd 2 bwd 30'); print('fwd 4 bwd 50'); print('400 img/s')")
    project.matrix(
        rest=r"""
        benchmarks:
          - {name: whole, command: sleep 0.2}
          - {name: s, command: python s.py, metric: 'fwd (?P<f>\d+) bwd (?P<b>\d+)', unit: ms}
          - {name: rate, command: python s.py, metric: '(\d+) img', unit: img/s, better: higher}
          - {name: silent, command: python s.py, metric: 'loss (\d+)'}
          - {name: broken, command: "echo oh no; exit 4"}
        """
    )
    results = project.json("bench", "--rounds", 1, code=3)["cells"][0]["benchmarks"]
    assert results["whole"]["seconds"] >= 0.2
    assert results["s.f"]["seconds"] == pytest.approx(0.003)
    assert results["s.b"]["seconds"] == pytest.approx(0.040)
    assert results["rate"]["seconds"] == pytest.approx(1 / 400)
    assert "nothing it printed matches" in results["silent"]["reason"]
    assert results["broken"]["reason"] == "exited with code 4: oh no"
    assert "400 img/s" in project.run("report", code=3).stdout


def test_resume_fills_in_a_mended_cell_with_new_rounds(project, tmp_path):
    mended = tmp_path / "mended"
    project.printing(f"$([ $A = 1 -o -e {mended} ] && echo 100 || echo /) * A", "env.A: [1, 2]")
    first = project.json("bench", "--rounds", 4, code=3)
    assert first["findings"] == []
    mended.touch()
    second = project.json("bench", "--resume")
    assert second["run"] == first["run"]
    assert causes(second) == [("work", "slower", {"env.A": "2"})]
    assert len({end.round for end in project.stored().rounds}) == 8


def test_resume_refuses_an_edited_benchmark(project):
    project.printing("100", "env.A: [1, 2]")
    project.run("bench", "--rounds", 1)
    project.write("cost.sh", "echo took 5")
    assert "work changed since run" in project.run("bench", "--resume", code=2).stderr


def test_the_budget_ends_a_run(project):
    project.matrix("env.A: [1, 2]", "benchmarks: [{command: sleep 0.3}]")
    report = project.json("bench", "--rounds", 1000, "--budget", "3s")
    assert report["stopped"] == "budget"
    assert report["rounds"] < 6


def test_one_cell_fails_check_and_few_rounds_fail_strict(project):
    project.printing("100 * A", "env.A: [1, 2]")
    project.run("bench", "--rounds", 1, "--only", "env.A=1", "--check", code=3)
    project.run("bench", "--rounds", 1, "--check")
    assert project.json("report", "--strict", code=3)["verdict"] == "unclear"


def test_cuda_never_falls_back_to_the_cpu(project):
    project.printing("100", "env.A: [1, 2]")
    assert "no NVIDIA GPU" in project.run("run", "--device", "cuda", code=3).stderr


def test_two_commands_never_time_at_once(project, tmp_path):
    command = f"mkdir {project.notes}/busy && sleep 0.2 && rmdir {project.notes}/busy"
    project.matrix("env.A: [1, 2]", f"benchmarks: [{{command: '{command}'}}]")
    both = [project.start("bench", "--rounds", 3) for _ in range(2)]
    printed = [process.communicate() for process in both]
    assert [process.returncode for process in both] == [0, 0], printed


def test_doctor_measures_the_noise(project):
    project.printing("100", "")
    report = project.json("doctor", "--noise", "--rounds", 4)
    assert report["findings"] == []
    assert 0 < report["smallest_change"] < 0.01


def test_doctor_says_what_is_missing(project):
    checks = {check["name"]: check for check in project.json("doctor")["checks"]}
    assert checks["docker"]["status"] == checks["gpu"]["status"] == "absent"


def test_init_writes_a_matrix_that_plans_and_never_overwrites(project):
    project.run("init")
    plan = project.run("plan").stdout
    assert "venv (no Docker engine answers)" in plan
    assert "torch 2.6.0 (CUDA 12.4) 2.9 GB" in plan
    assert "left as it is" in project.run("init", code=2).stderr


def test_completion(project, monkeypatch):
    for name, value in {
        "_MATRIX_COMPLETE": "complete_bash",
        "COMP_WORDS": "matrix bi",
        "COMP_CWORD": "1",
    }.items():
        monkeypatch.setenv(name, value)
    assert project.run().stdout.split() == ["bisect"]


def test_a_terminal_gets_progress_80_columns_and_no_colour(project, monkeypatch):
    project.printing("10 * ${#A_RATHER_LONG_NAME}", f"env.A_RATHER_LONG_NAME: [a, {'b' * 30}]")
    for name, value in {"NO_COLOR": "1", "COLUMNS": "80", "TERM": "xterm-256color"}.items():
        monkeypatch.setenv(name, value)
    command = ["script", "-qec", shlex.join([*MATRIX, "bench"]), os.devnull]
    shown = subprocess.check_output(
        command, cwd=project.folder, stdin=subprocess.DEVNULL, text=True
    )
    assert "\x1b[2K" in shown  # the live line was drawn, and erased
    assert not re.search(r"\x1b\[[\d;]*[349]\d[\d;]*m", shown)
    assert max(map(len, shown[shown.index("env.A_RATHER_LONG_NAME a ->") :].splitlines())) <= 80


def test_bad_input_exits_2_before_anything_is_built(project, tmp_path):
    project.write("matrix.yaml", "axes: {torch: 2.6.0}\nbenchmarks:\n  - bnech.py")
    project.write("bench.py", "")
    error = project.run("run", code=2).stderr
    assert error == 'error: matrix.yaml:3: bnech.py does not exist; did you mean "bench.py"?\n'
    assert not (tmp_path / "cache").exists()


def test_a_step_does_not_pay_for_a_young_heap(project):
    project.write(
        "bench.py",
        """
        import resource, time

        def step():
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            [bytearray(2 << 20) for _ in range(4)]
            if resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before > 100:
                time.sleep(0.05)

        def bench_work():
            return step
        """,
    )
    project.matrix("env.MALLOC_TRIM_THRESHOLD_: [unset, 0]")
    results = [cell["benchmarks"]["work"] for cell in project.json("bench", "--rounds", 1)["cells"]]
    assert [(r["fresh_heap"] > 0.05, r["seconds"] > 0.05) for r in results] == [
        (True, False),
        (True, True),
    ]


@pytest.mark.parametrize(("option", "batch"), [("--overlap", "iitt"), ("--no-overlap", "itit")])
def test_with_no_spare_core_processes_start_between_timings(project, index, option, batch):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    note = f"open({str(project.notes / 'diary')!r}, 'a').write"
    files = torch_files("2.7.0")
    files["torch/__init__.py"] += f"import os\nif 'MODE' in os.environ: {note}('i')"
    index.add("torch", "2.7.0", files)
    project.write("bench.py", f"def bench_work():\n    {note}('t')\n    return lambda: None")
    rest = f"benchmarks: [bench.py]\nwritable: {project.notes}"
    project.write("matrix.yaml", f"axes: {{torch: 2.7.0, env.MODE: [a, b]}}\n{rest}")
    project.run("run", "--rounds", 2, "--runtime", "venv", option)
    assert (project.notes / "diary").read_text() == batch * 2


def test_output_is_utf_8_in_any_locale(project, monkeypatch):
    project.write("t.csv", "mode,benchmark,ms\ncaf\u00e9,b,1")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "caf\u00e9" in project.run("import", "t.csv", "--format", "csv").stdout
