"""An all-clear covers all of a script's job, and not only the steps that were timed in turns."""

import sys

import pytest

LOOP = """
import itertools, os, time, torch
NEW, x, net = os.environ["V"] == "new", torch.zeros(1), torch.nn.Identity()
{}
for i in {}:
    net(x)
    {}
{}
"""
STEP = "time.sleep(0.01)"
# The set-up, the steps, a step, the end, and the part that must be named.
JOBS = {
    "late cost": ("", "range(330)", "time.sleep(0.01 + 2 * (NEW and i == 320))", "", "last_steps"),
    "final save": ("", "range(40)", STEP, "time.sleep(3 * NEW)", "wind_down"),
    "set-up": ("time.sleep(3 * NEW)", "range(40)", STEP, "", "set_up"),
    "prefill": (
        "net.register_forward_hook(lambda *_: time.sleep(3 * (NEW and not i)))",
        "range(40)",
        STEP,
        "",
        "first_step",
    ),
    "waits for requests": (
        "net.register_forward_hook(lambda *_: time.sleep(0.03 if NEW else 0.01))",
        "range(30)",
        "time.sleep(0.05 - time.time() % 0.05)",
        "",
        "in_model",
    ),
    "leak": (
        "kept = []",
        "itertools.count()",
        "NEW and kept.append(b'x' * 400_000); time.sleep(0.01 - time.time() % 0.01)",
        "",
        "memory_growth",
    ),
}


def measured(project, *script, watch="5s"):
    project.write("train.py", LOOP.format(*script))
    entry = f"{{command: python train.py, steps: auto, watch: {watch}}}"
    project.matrix("env.V: [old, new]", f"threshold: 10%\nbenchmarks: [{entry}]", sys.executable)
    return project.json("bench", "--rounds", 3)


SLOW = dict.fromkeys(JOBS.keys() - {"late cost"}, pytest.mark.slow)


@pytest.mark.parametrize("job", [pytest.param(job, marks=SLOW.get(job, ())) for job in JOBS])
def test_a_slowdown_outside_the_timed_steps_is_never_cleared(project, job):
    *script, part = JOBS[job]
    report = measured(project, *script)
    assert report["verdict"] != "none"
    assert part in {each["metric"] for each in (*report["findings"], *report["not_compared"])}


def test_an_all_clear_on_an_endless_script_says_how_many_steps_it_covers(project):
    report = measured(project, "", "itertools.count()", STEP, "", watch="2s")
    runs = [run for p in project.stored().processes for run in p.undisturbed.values()]
    (steps,) = {run.steps for run in runs if run.watch == 2}
    assert report["verdict"] == "none"
    assert f"That covers the first {steps} steps of train" in project.run("report").stdout


def test_a_regression_that_the_steps_show_costs_no_undisturbed_run(project):
    report = measured(project, "", "itertools.count()", "time.sleep(0.01 + 0.02 * NEW)", "")
    assert report["verdict"] == "regression"
    assert not any(process.undisturbed for process in project.stored().processes)


@pytest.mark.slow
def test_a_faster_cell_does_not_meet_an_evaluation_that_the_other_never_reaches(project):
    step = "time.sleep((0.005 if NEW else 0.01) + (i % 300 == 299))"
    report = measured(project, "", "itertools.count()", step, "", watch="1s")
    assert "slower" not in {finding["kind"] for finding in report["findings"]}
    old, new = (p.results["train"] for p in project.stored().processes[:2])
    assert sum(s > 0.5 for s in old.samples) == sum(s > 0.5 for s in new.samples)


def test_why_follows_a_short_script_as_a_whole_where_only_that_is_slower(project):
    project.write("train.py", LOOP.format(*JOBS["prefill"][:-1]).replace("3 *", "6 *"))
    sides = (f"python={sys.executable},install=preinstalled,env.V={v}" for v in ("old", "new"))
    with project.start("why", *sides, "--", "python", "train.py") as process:
        told = next(line for line in process.stderr if "So far" in line)
        process.kill()
    assert told.rstrip().endswith(" s for train.")
