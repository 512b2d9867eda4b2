"""A user's own script: what ran is what the label says, and our handling changes no answer."""

import os
import signal
import subprocess
import sys
import time

import pytest

from ..support.packages import write_wheel
from ..support.project import causes

TOOK = r"metric: 'took (\S+)', unit: ms"
THREADS = """
__version__, _threads = "2.7.0", [1]
def get_num_threads(): return _threads[0]
def set_num_threads(count): _threads[0] = count
"""
PRINT_THREADS = "import os, torch\nprint(f'took {torch.get_num_threads():.3f}', flush=True)\n"


@pytest.fixture
def venv(tmp_path):
    """A user's own, with a stand-in torch, an old mylib, and a launcher like torchrun."""
    folder = tmp_path / "own"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "torch.py").write_text(THREADS)
    (packages / "mylib.py").write_text("COST = 1.001")
    launcher = folder / "bin/launch"
    launcher.write_text(f"#!{folder}/bin/python\nimport runpy, sys\nrunpy.run_path(sys.argv[1])")
    launcher.chmod(0o755)
    return folder


def commands(lines, options=TOOK):
    entries = (
        f'  - {{name: {name}, command: "{line}", {options}}}' for name, line in lines.items()
    )
    return "benchmarks:\n" + "\n".join(entries)


def outcomes(report, cell=-1):
    results = report["cells"][cell]["benchmarks"]
    return {name: result["reason"] or result["seconds"] for name, result in results.items()}


def two_wheels(project):
    for cost in (1, 3):
        write_wheel(project.folder / str(cost), "mylib", "1", {"mylib.py": f"COST = {cost}.001"})
    return "pip.mylib: [./1/mylib-1-py3-none-any.whl, ./3/mylib-1-py3-none-any.whl]"


def test_a_setting_reaches_a_script_or_the_script_fails(project, venv):
    project.write("t.py", PRINT_THREADS)
    project.write("hard.py", PRINT_THREADS + "os._exit(0)")
    project.write("own.py", "import torch\ntorch.set_num_threads(1)\n" + PRINT_THREADS)
    project.write(
        "b.py", "import torch\ndef bench_f():\n    torch.set_num_threads(1)\n    return int"
    )
    lines = {
        "path": "PYTHONPATH=src python t.py",
        "launcher": "PYTHONPATH=src launch t.py",
        "hard": "python hard.py",
        "unused": "echo took 2.000",
        "isolated": "python -I t.py",
        "absolute": f"PYTHONPATH=src {venv}/bin/python t.py",
        "own": "python own.py",
    }
    project.matrix("set.threads: 2", f"{commands(lines)}\n  - b.py", python=venv / "bin/python")
    found = outcomes(project.json("bench", "--rounds", 1, code=3))
    assert [found[name] for name in ("path", "launcher", "hard", "unused")] == [0.002] * 4
    assert found["isolated"].startswith("set.threads never reached it, since -I or -E")
    assert "PYTHONPATH=src:$PYTHONPATH" in found["absolute"]
    assert found["own"] == found["f"]
    assert found["own"].startswith("it changed set.threads from 2 to 1 itself")


def test_a_package_is_the_axis_copy_or_the_benchmark_fails(project, venv, bare_python):
    project.write("t.py", "import mylib\nprint('took', mylib.COST)")
    project.write("src/mylib.py", "COST = 1.001")
    project.write(
        "b.py", "import sys\nsys.path.insert(0, 'src')\nimport mylib\nbench_f = lambda: int"
    )
    lines = {
        "by_name": "launch t.py",
        "by_path": f"{venv}/bin/launch t.py",
        "unused": "python -c 'print(*dict(took=0), 3.001)'",
        "hidden": "PYTHONPATH=src python t.py; : src/mylib.py",
        "elsewhere": f"{bare_python} -c 'print(*dict(took=0), 3.001)'",
    }
    project.matrix(two_wheels(project), f"{commands(lines)}\n  - b.py", python=venv / "bin/python")
    found = outcomes(project.json("run", "--rounds", 1, code=3))
    assert [found[name] for name in ("by_name", "by_path", "unused")] == pytest.approx(
        [0.003001] * 3
    )
    assert found["hidden"] == found["f"]
    assert "from your own src/mylib.py, which hides the copy that pip.mylib" in found["hidden"]
    assert "which is not the cell's Python" in found["elsewhere"]


def test_a_variable_that_the_script_sets_is_shown_or_refused(project):
    project.write("lib.py", "import os\nif os.environ['V'] == '2': os.environ['OMP_PLACES'] = 'x'")
    project.write("t.py", "import os, lib\nprint(f'took {os.environ[\"V\"]}.000')")
    lines = {"imports": "python t.py", "overrides": "V=1 python t.py"}
    project.matrix("env.V: [1, 2]", f"files: [lib.py]\n{commands(lines)}")
    report = project.json("bench", "--rounds", 3, code=3)
    assert report["findings"][0]["moved_with"] == {"env.OMP_PLACES": [None, "x"]}
    assert outcomes(report)["overrides"].startswith("it gave V another value itself")


def test_a_default_that_equals_the_other_value_is_inert(project):
    project.write("t.py", "import os\nos.environ.setdefault('V', '1')\nprint('took 1.000')")
    project.matrix("env.V: [unset, 1]", commands({"t": "python t.py"}))
    assert project.json("bench", "--rounds", 3, "--strict", code=3)["inert"]


def test_a_crash_counts_wherever_the_shell_would_hide_it(project):
    project.write("bad.py", "print('took 1.000')\nraise OSError('no disk\\nSee the manual.')")
    project.write("run.sh", "python bad.py 2>&1 | cat")
    lines = {
        "piped": "python -S bad.py 2>&1 | tee log",
        "followed": "python bad.py; echo done",
        "nested": "sh run.sh",
        "cut_short": "yes took 1.000 | head -1",
        "probe": "python -c 'import apex'; python -c 'print(*dict(took=0), 1.0)'",
        "allowed": "python bad.py || true",
    }
    project.matrix(rest=commands(lines))
    assert outcomes(project.json("bench", "--rounds", 1, code=3)) == {
        **dict.fromkeys(["piped", "followed", "nested"], "OSError: no disk"),
        **dict.fromkeys(["cut_short", "probe", "allowed"], 0.001),
    }


def test_too_few_digits_give_no_verdict_in_a_bench_or_a_search(project):
    project.write("t.sh", "[ $V = 3 ] && echo took 0.03 || echo took 0.02")
    project.matrix("env.V: [1, 2, 3]", commands({"t": "sh t.sh"}))
    report = project.json("bench")
    assert (report["verdict"], report["findings"]) == ("unclear", [])
    assert report["summary"].startswith("Unclear: t prints too few digits to tell")
    searched = project.json("bisect", "env.V", "--rounds", 3)
    assert (searched["verdict"], searched["steps"]) == ("unclear", [])


def test_params_skip_and_output(project):
    project.write("t.sh", 'echo took 99; echo "took $1"; echo "said: $2 $V"; echo loss 0.${V}00')
    project.matrix(
        "env.V: [1, 2]",
        r"""
        benchmarks:
          - params: {ms: [1.10, 2.000], text: ["it's; $HOME"]}
            command: sh t.sh {ms} "{text}" ${V}
            metric: 'took (\S+)'
            unit: ms
            skip: 1
            output: 'said: (it.s; \$HOME \d)'
          - {name: loss, command: sh t.sh 1.000, metric: 'took (\S+)', output: 'loss (\S+)'}
          - {name: same, command: sh t.sh 1.000, metric: 'took (\S+)', output: 'took (\S+)'}
        """,
    )
    report = project.json("bench", "--rounds", 2)
    names = [f"t[ms={ms},text=it's; $HOME]" for ms in ("1.10", "2.000")]
    assert [outcomes(report)[name] for name in names] == pytest.approx([0.0011, 0.002])
    assert [change["benchmark"] for change in report["output_changes"]] == [*names, "loss"]


def test_the_memory_of_a_command_is_checked(project):
    project.write(
        "t.py", "import os\nx = b'x' * (int(os.environ['MB']) << 20)\nprint('took 1.000')"
    )
    project.matrix("env.MB: [40, 200]", f"check: [memory]\n{commands({'t': 'python t.py | cat'})}")
    report = project.json("bench", "--rounds", 3, "--check", code=1)
    assert causes(report, "memory") == [("t", "slower", {"env.MB": "200"})]


def test_a_script_that_compiles_is_timed_with_warm_caches(project):
    project.write(
        "t.sh",
        """
        [ -e checkpoint ] && exit 9
        touch checkpoint
        [ -d $TRITON_CACHE_DIR ] && echo took 2.000 && exit
        mkdir -p $TRITON_CACHE_DIR && touch $TRITON_CACHE_DIR/kernel && echo took 900.0
        """,
    )
    project.matrix(rest=commands({"t": "sh t.sh"}))
    result = project.json("bench", "--rounds", 2)["cells"][0]["benchmarks"]["t"]
    assert (result["seconds"], result["first_call"]) == pytest.approx((0.002, 0.9))


def test_a_slowdown_that_the_settled_allocator_hides_is_no_all_clear(project):
    project.write(
        "bench.py",
        """
        import os, resource, time

        def faults():
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

        def step():
            before = faults()
            [bytearray(2 << 20) for _ in range(int(os.environ["BUFFERS"]))]
            time.sleep(0.1 if faults() - before > 1000 else 0.01)

        def bench_work():
            return step
        """,
    )
    project.matrix("env.BUFFERS: [0, 4]", "threshold: 200%\nbenchmarks: [bench.py]")
    report = project.json("bench", "--rounds", 5)
    assert (report["verdict"], causes(report)) == ("unclear", [])
    assert "slower only while the allocator" in report["not_compared"][0]["reason"]


def test_an_interrupted_script_is_no_failure(project, tmp_path):
    project.matrix(rest=commands({"t": f"touch {project.notes}/began; sleep 60"}))
    with project.start("bench") as process:
        while not (project.notes / "began").exists():
            time.sleep(0.05)
        os.kill(process.pid, signal.SIGTERM)
        assert "FAILED" not in process.communicate()[1]
    assert project.stored().processes == ()


def test_an_alert_that_ends_with_no_new_build_is_not_called_fixed(project):
    wheel = "pip.mylib: ./w/mylib-1-py3-none-any.whl"
    project.matrix(wheel, commands({"t": "python t.py"}))
    project.write("t.py", f"import mylib\nprint('took', eval(open('{project.notes}/cost').read()))")
    for cost, script, code in ((1, "mylib.COST", 0), (3, "mylib.COST", 1), (3, "1.001", 0)):
        write_wheel(project.folder / "w", "mylib", "1", {"mylib.py": f"COST = {cost}.001"})
        (project.notes / "cost").write_text(script)
        printed = project.run("nightly", "--rounds", 3, code=code).stdout
    assert "No longer seen, although the build is the same: " in printed
