"""Cells in turns, as real processes. Sleeps make the true times."""

import itertools
import os
import signal
from pathlib import Path

import pytest

from ..support.project import causes
from ..support.services import wait_until


def times(project, name="work"):
    return [p.results[name].seconds for p in project.stored().processes]


def test_cells_alternate_and_one_that_waits_is_still(project, tmp_path):
    project.write(
        "bench.py",
        f"""
        import os, subprocess, threading, time

        diary = os.open("{project.notes}/diary", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        own = os.environ["MODE"]

        def note(letter):
            os.write(diary, letter.encode())
            time.sleep(0.001)

        def chatter():
            while True:
                note(own.upper())

        def bench_work():
            threading.Thread(target=chatter, daemon=True).start()
            loop = f"while :; do printf {{own.upper()}}; sleep 0.001; done"
            subprocess.Popen(["sh", "-c", loop], stdout=diary, start_new_session=True)
            return lambda: note(own)
        """,
    )
    project.matrix("env.MODE: [a, b]")
    project.run("bench", "--rounds", 1)
    diary = (project.notes / "diary").read_text()
    steps = diary[: min(diary.rindex("a"), diary.rindex("b"))]
    assert len(list(itertools.groupby(c for c in steps if c.islower()))) > 8
    # A helper that ran on would write between the other cell's steps as often as its own.
    strays = sum(steps.count(each) for each in ("aBa", "aBAa", "aABa", "bAb", "bABb", "bBAb"))
    assert strays < steps.count("a") / 20


def test_a_machine_that_changes_its_speed_cancels_out(project):
    """One after the other, two cells would be up to 3x apart."""
    project.write(
        "bench.py",
        """
        import time

        def bench_work():
            return lambda: time.sleep(0.002 + 0.004 * abs(time.time() / 1.5 % 2 - 1))
        """,
    )
    project.matrix("env.COPY: [a, b]")
    project.run("bench", "--rounds", 4)
    seconds = times(project)
    ratios = sorted(max(a / b, b / a) for a, b in zip(seconds[::2], seconds[1::2], strict=True))
    assert ratios[-2] < 1.15


def test_a_turn_warms_up_first_and_still_counts_a_cost_that_alternates(project):
    project.write(
        "bench.py",
        """
        import itertools, time

        def bench_cools():
            last = [0.0]

            def step():
                time.sleep(0.03 if time.time() - last[0] > 0.008 else 0.005)
                last[0] = time.time()

            return step

        def bench_alternates():
            costs = itertools.cycle([0.004, 0.036])
            return lambda: time.sleep(next(costs))
        """,
    )
    project.matrix("env.COPY: [a, b]")
    project.run("bench", "--rounds", 1)
    assert times(project, "cools") == [pytest.approx(0.007, abs=0.003)] * 2
    assert times(project, "alternates") == [pytest.approx(0.022, abs=0.006)] * 2


def test_the_wait_for_other_cells_is_no_part_of_a_timeout(project):
    project.write("bench.py", "import time\ndef bench_work():\n time.sleep(1.5)\n return int")
    project.matrix("env.COPY: [a, b, c, d]", "benchmarks: [{file: bench.py, timeout: 4s}]")
    assert "one at a time" not in project.run("bench", "--rounds", 1).stderr


def test_cells_that_cant_be_alive_together_run_one_at_a_time(project, tmp_path):
    project.write(
        "bench.py",
        f"""
        import fcntl

        def bench_work():
            lock = open("{project.notes}/lock", "w")
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lambda: lock
        """,
    )
    project.matrix("env.COPY: [a, b, c]")
    told = project.run("bench", "--rounds", 2).stderr
    assert told.count("work will run one at a time, since it failed only beside the others") == 1
    assert "FAILED" not in told
    assert len(times(project)) == 6


def test_a_failure_that_comes_and_goes_is_still_a_failure(project, tmp_path):
    project.write(
        "bench.py",
        f"""
        import os

        def bench_work():
            with open("{project.notes}/starts", "a") as starts:
                if starts.tell() == 1:
                    starts.write("!")
                    raise ValueError("only this once")
                starts.write(".")
            return int
        """,
    )
    project.matrix("env.COPY: [a, b]")
    report = project.json("bench", "--rounds", 3, code=3)
    assert "ValueError: only this once" in report["not_compared"][0]["reason"]


@pytest.mark.parametrize("victim", ["command", "worker"])
def test_no_stopped_process_outlives_a_kill(project, tmp_path, victim):
    project.write(
        "bench.py",
        f"""
        import os, subprocess, time

        def bench_work():
            helper = subprocess.Popen(["sleep", "600"])
            with open("{project.notes}/pids", "a") as pids:
                is_second = pids.tell()
                print(os.getppid(), os.getpid(), helper.pid, file=pids)
            time.sleep(600 if is_second else 0)
            return int
        """,
    )
    project.matrix("env.COPY: [a, b]")

    def state(pid):
        stat = Path(f"/proc/{pid}/stat")
        return stat.read_text().rpartition(")")[2].split()[0] if stat.exists() else "Z"

    with project.start("bench") as command:
        pids = project.notes / "pids"
        wait_until(lambda: pids.exists() and len(pids.read_text().split()) == 6)
        worker, *stopped = map(int, pids.read_text().split()[:3])
        assert list(map(state, stopped)) == ["T", "T"]
        os.kill(worker if victim == "worker" else command.pid, signal.SIGKILL)
        wait_until(lambda: list(map(state, stopped)) == ["Z", "Z"])
        command.kill()


def test_a_scripts_libraries_are_imported_ahead_but_not_its_own_code(project, tmp_path, index):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    note = f"open({str(project.notes / 'diary')!r}, 'a').write"
    (tmp_path / "library.py").write_text(f"{note}('i')")
    project.write("own.py", f"import time\n{note}('o')\nSTART = time.time()")
    project.write(
        "train.py",
        f"""
        '''A docstring.'''
        import sys, time
        sys.path.append("{tmp_path}")
        import library
        from own import START
        time.sleep(0.5)
        {note}('t')
        print("took", time.time() - START)
        """,
    )
    entry = r"{name: work, command: python train.py, metric: 'took (\S+)'}"
    project.matrix("env.COPY: [a, b]", f"files: [own.py]\nbenchmarks: [{entry}]")
    project.run("bench", "--rounds", 1)
    assert (project.notes / "diary").read_text() == "iiotot"
    assert times(project) == [pytest.approx(0.65, abs=0.15)] * 2


def test_rounds_go_only_to_open_cells_and_a_finding_is_printed_at_once(project, tmp_path):
    """The cost of c scatters by 4%, too much to clear it within six rounds."""
    count = f"$(echo >>{project.notes}/$A; wc -l <{project.notes}/$A)"
    project.write(
        "cost.sh",
        f"case $A in a) echo 1000;; b) echo 2000;; c) echo $((980 + {count} % 2 * 40));; esac",
    )
    project.matrix(
        "env.A: [a, b, c]", r"benchmarks: [{name: work, command: sh cost.sh, metric: '(\d+)'}]"
    )
    lines = project.run("bench", "--max-rounds", 6).stderr.splitlines()
    found = next(n for n, line in enumerate(lines) if line.startswith("Found: env.A a -> b makes"))
    assert lines[found - 1].startswith("round 4 ")
    assert lines[found + 1].startswith("round 5 of at most 6: 1 benchmark in 2 cells")
    assert sum(line.startswith("Found") for line in lines) == 1
    assert sorted(p.axes["env.A"] for p in project.stored().processes[12:]) == list("aacc")


def test_a_large_matrix_goes_in_groups_that_are_drawn_anew(project):
    project.printing("100 * A", "env.A: [1, 2]\nenv.B: [1, 2, 3, 4, 5, 6, 7]")
    report = project.json("bench")
    assert (report["rounds"], causes(report)) == (4, [("work", "slower", {"env.A": "2"})])
    assert report["findings"][0]["cleared"] == ["env.B"]
    groups = {}
    for process in project.stored().processes:
        groups.setdefault((process.round, process.group), set()).add(process.cell)
    assert list(map(len, groups.values())) == [7] * 8
    assert len(set(map(frozenset, groups.values()))) > 2
