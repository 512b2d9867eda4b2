"""From one profile of each side to a place and a likely cause, and the test of that cause."""

import numpy as np
import pytest

from benchmarks import search
from benchmarks.invented import Machine
from benchmarks.search import WORK, Planted, history
from orchestrator.diagnose.calls.profiled import profiled_calls
from orchestrator.diagnose.calls.shares import share_out
from orchestrator.diagnose.calls.works import telling_names
from orchestrator.diagnose.differences.finding import differences_between
from orchestrator.diagnose.differences.groups import as_they_apply
from orchestrator.diagnose.differences.likely import likely_causes
from orchestrator.diagnose.remedies import Clues, remedies_for
from orchestrator.diagnose.search.bisect import bisect, narrowed
from orchestrator.diagnose.search.costs import Costs
from orchestrator.diagnose.search.isolate import Space, confirm
from orchestrator.diagnose.search.steering import Steered, by_kernels, by_time
from orchestrator.diagnose.search.symptom import compare_ends
from orchestrator.diagnose.why.ways_back import with_its_pin_checked
from orchestrator.model.answer import Cause, Probe, Why
from orchestrator.model.run import Options
from orchestrator.report.why import cure_lines, since_lines
from orchestrator.worker.protocol import InstalledPackage
from orchestrator.worker.results import Data, Profile, RecordedCall, SampledFunction, Site, Tensor

from .test_differences import venv
from .test_search import planted, trials

ATTENTION = "torch.nn.functional.scaled_dot_product_attention"
OTHERS = tuple(Site(name, "m.py:1", 1, 1.0, 1.0) for name in "abc")


def profile(attention, others=1.0, **more):
    scaled = (site._replace(host=others) for site in OTHERS)
    return Profile(sites=(*scaled, Site(ATTENTION, "m.py:7", 1, *attention)), **more)


@pytest.mark.parametrize(
    ("attention", "kernels", "clock"), [((6.0, 1.0), 4.0, "host"), ((9.0, 6.0), 9.0, "device")]
)
def test_the_hosts_time_is_told_from_the_gpus(attention, kernels, clock):
    good = profile((1.0, 1.0), kernels={"k": (4.0, 1)})
    (call,) = profiled_calls(good, profile(attention, kernels={"k": (kernels, 1)}), lost=5.0)
    assert (call.name, call.where, call.clock, call.share) == (ATTENTION, "m.py:7", clock, 1)


def test_a_host_that_was_slower_for_one_profile_gets_no_call_blamed():
    assert profiled_calls(profile((1.0, 0)), profile((1.7, 0), others=1.4), lost=1.0) == []


def test_a_profile_that_met_a_busy_machine_blames_neither_torch_nor_hides_python():
    good = profile((1.0, 0), torch_calls=linear("float32").torch_calls)
    busy = good._replace(sites=profile((6.0, 0), others=5).sites)
    assert profiled_calls(good, busy, lost=1.0) == []
    slow = good._replace(sites=profile((2.0, 0)).sites, functions=python("a.py", 0.9).functions)
    assert share_out(good, slow, [], None, lost=1.0)[0][0].name == "f"


def test_a_host_that_was_faster_for_the_slow_profile_hides_no_call():
    (call,) = profiled_calls(profile((1.0, 0)), profile((1.2, 0), others=0.7), lost=0.5)
    assert (call.name, call.share) == (ATTENTION, pytest.approx(1))


def test_kernels_that_stand_in_for_each_other_count_together():
    good = Profile(kernels={"cudnn_sdpa": (2.0, 1), "gemm": (5.0, 4), "triton_7": (1.0, 1)})
    slow = Profile(kernels={"void flash<64>(P)": (3.0, 1), "gemm": (5.1, 4), "triton_8": (1.0, 1)})
    (call,) = profiled_calls(good, slow, lost=1.0)
    assert (call.name, call.replaces, call.share) == ("flash", "cudnn_sdpa", 1)


def test_a_stray_sample_in_a_whole_script_is_no_place():
    good, slow = (python("a.py", seconds)._replace(is_whole=True) for seconds in (0, 0.001))
    assert share_out(good, slow, [], None, lost=0.002) == ((), 1)


def sides(read=()):
    names = ("torch", "nvidia-cudnn-cu13", "scikit-learn", "transformers")
    found = []
    for name, version in (("a", "1"), ("b", "2")):
        axes = {"env.KNOB": version, "env.OTHER": version}
        packages = {each: ["2.8.0" if each == "torch" else version] for each in names}
        side = venv(name, packages, names, axes=axes, variables_read=read)
        for package, module in (("scikit-learn", "sklearn"), ("transformers", "transformers")):
            side.packages[package] = side.packages[package]._replace(modules=[module])
        found.append(side)
    return found


def python(file, seconds):
    return Profile(functions=(SampledFunction(file, "f", 1, seconds, seconds),))


def linear(dtype):
    x = Tensor((1,), (1,), dtype, "cpu", False, Data("normal"))
    return Profile((RecordedCall("id", "linear", (), (x,), 4, within="transformers/m.py:3"),))


@pytest.mark.parametrize(
    ("seen", "read", "axis"),
    [
        ([Profile(kernels={"cudnn_a": (1, 1)}), Profile(kernels={"b": (2, 1)})], ["KNOB"], "cudnn"),
        ([python("sklearn/a.py", 1), python("sklearn/b.py", 2)], ["KNOB"], "pip.scikit-learn"),
        ([linear("float32"), linear("bfloat16")], [], "pip.transformers"),
        ([python("train.py", 1), python("train.py", 2)], ["KNOB"], "env.KNOB"),
    ],
)
def test_the_likeliest_cause_is_the_one_that_the_profiles_point_to(seen, read, axis):
    both = sides(read)
    likely, stands_out = likely_causes(differences_between(*both, True), both, seen, 1.0, True)
    assert (likely[0].axis, stands_out) == (axis, True)


def test_two_suspects_with_the_same_evidence_get_no_test_of_their_own():
    both = sides(["KNOB", "OTHER"])
    assert not likely_causes(differences_between(*both, False), both, (), 0, False)[1]


def confirmed(cost):
    measure = Planted(
        lambda point, _: cost(point), np.random.default_rng(0), Machine(0.02, 0.03, 0)
    )
    return confirm(Space("abc"), Costs(measure, Options()), "a", WORK), measure


def test_a_plain_cause_is_confirmed_both_ways_by_eight_processes():
    (ends, found), measure = confirmed(lambda point: 3 if "a" in point else 1)
    assert ([e.axes for e in found.effects], found.cured) == ([{"a"}], True)
    assert (ends.gaps[0].state, round(ends.gaps[0].ratio), measure.processes) == ("slower", 3, 8)


@pytest.mark.parametrize(
    "cost",
    [
        lambda point: 1,
        lambda point: 2 if "b" in point else 1,
        lambda point: 2 if {"a", "b"} <= point else 1,
        lambda point: 2 if {"a", "b"} & point else 1,
        lambda point: (2 if "a" in point else 1) * (1.4 if "b" in point else 1),
    ],
)
def test_a_suspect_that_is_not_the_whole_story_is_not_confirmed(cost):
    assert confirmed(cost)[0] is None


def test_a_suspect_that_needs_many_packages_is_confirmed_in_five_cells():
    needs = [f"n{number}" for number in range(30)]
    space = Space(
        [*needs, "a", "b"],
        lambda p: None if "a" in p and not p >= {*needs} else p,
        needs={"a": needs},
    )
    measure = Planted(
        lambda p, _: 3 if "a" in p else 1, np.random.default_rng(0), Machine(0.01, 0, 0)
    )
    _, found = confirm(space, Costs(measure, Options()), "a", WORK)
    assert (list(found.shares), found.needed, len(measure.tried)) == ([{"a"}], {*needs}, 5)


def test_wrong_suspects_are_not_confirmed_by_noise():
    assert not trials(search.wrong_suspect_confirmed, 300)[0].any()


def test_what_needs_a_cause_is_undone_with_it():
    space = Space("abc", lambda p: None if "b" in p and "a" not in p else p, needs={"b": ["a"]})
    found = search.breakdown(space, planted(lambda point, _: 2 if point & {"a", "c"} else 1))
    assert (sorted(map(set, found.shares), key=sorted), found.cured) == ([{"a"}, {"c"}], True)


@pytest.mark.parametrize(("kernels_change_at", "most"), [(40, 30), (10, 200)])
def test_kernels_steer_a_bisect_and_only_timings_end_it(kernels_change_at, most):
    measure, route = planted(history({40: 2})), list(map(str, range(64)))
    ends = compare_ends(symptom := Costs(measure, Options()), "0", "63", [WORK])
    telling = telling_names({"fast": (1, 1), "both": (1, 1)}, {"slow": (2, 1), "both": (1, 1)})
    steered = Steered(
        symptom, lambda c: by_kernels(telling, {"fast" if int(c) < kernels_change_at else "slow"})
    )
    assert [step.first_bad for step in bisect(route, steered, ends).steps] == ["40"]
    assert measure.processes <= most
    assert (len(measure.tried) == 4) == (kernels_change_at == 40)


def test_the_shrunken_call_steers_a_bisect():
    measure, route = planted(history({40: 2})), list(map(str, range(64)))
    ends = compare_ends(symptom := Costs(measure, Options()), "0", "63", [WORK])
    steered = Steered(symptom, lambda c: by_time((1.0, 8.0), 1.5 if int(c) < 40 else 6.0))
    assert [step.first_bad for step in bisect(route, steered, ends).steps] == ["40"]
    assert (len(measure.tried), by_time((1.0, 8.0), 3.0)) == (4, None)


@pytest.mark.parametrize(("ratio", "found"), [(1.25, ["40"]), (2, ["10", "40"])])
def test_why_spends_no_second_bisect_on_a_minor_step(ratio, found):
    measure, route = planted(history({10: ratio, 40: 2})), list(map(str, range(64)))
    ends = compare_ends(symptom := Costs(measure, Options()), "0", "63", [WORK])
    steps = bisect(route, symptom, ends, least_share=0.4).steps
    assert [step.first_bad for step in steps] == found


def test_the_range_that_probes_have_left_is_told_as_unconfirmed():
    path = [
        Probe(c, "w", side, None, 0) for c, side in (("c", "good"), ("e", "bad"), ("d", "broken"))
    ]
    (line,) = since_lines([Cause("pip.six", "a", "g", 1, narrowed=narrowed("abcdefg", path))])
    assert line == "Range   It seems to begin after six c, and by e."


def test_since_is_not_said_where_nothing_between_was_tried():
    (line,) = since_lines([Cause("pip.six", "1", "9", 1, "1", "9", tried=0)])
    assert line == "Range   No release is known between six 1 and 9."


@pytest.mark.parametrize(("python", "kept"), [("3.11.2", []), ("3.12.0", ["numpy"])])
def test_a_requirement_counts_only_where_its_marker_holds(python, kept):
    asked = ['numpy>=2; python_version >= "3.12"', 'a; extra == "x"', 'b; os_name == "nt"']
    (package,) = as_they_apply({"pandas": InstalledPackage("2", asked)}, python).values()
    assert [line.partition(">")[0] for line in package.requires] == kept


@pytest.mark.parametrize(
    ("old_app", "advice"),
    [
        ({"app": ["1", "lib"]}, "Until it is fixed: pip install lib==2 app"),
        ({}, "Going back to lib 2 would break app."),
    ],
)
def test_no_pin_is_advised_that_another_package_rules_out(old_app, advice):
    good, bad = (
        venv("a", {"lib": ["1"], **old_app}),
        venv("b", {"lib": ["4"], "app": ["2", "lib>3"]}),
    )
    cause = with_its_pin_checked(Cause("pip.lib", "1", "4", 1, "2", "3"), good, bad)
    assert list(cure_lines(Why("a", "b", "time", causes=(cause,)), None, [])) == [
        f"Cure    {advice}"
    ]


def test_only_the_good_cells_attention_is_tried_where_the_two_differ():
    good, slow = (f"aten::_scaled_dot_product_{name}_attention" for name in ("efficient", "cudnn"))
    clues = Clues(
        "time", True, {}, [{}, {"set.tf32": "off"}], {}, {}, [], slow, (), good, slow, "fmha"
    )
    assert [(each.axis, each.value) for each in remedies_for(clues)] == [("set.sdpa", "efficient")]
