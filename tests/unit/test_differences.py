"""From two lists of packages to axes, and from what two cells printed to a change."""

import pytest

from orchestrator.diagnose.differences.difference import REST, Side
from orchestrator.diagnose.differences.finding import differences_between
from orchestrator.diagnose.symptoms import printed
from orchestrator.diagnose.why.causes import with_build_settings, with_causes
from orchestrator.model.answer import Account, Why
from orchestrator.report.why import cause_lines
from orchestrator.worker.protocol import InstalledPackage


def venv(name, packages, imported=(), **others):
    installed = {n: InstalledPackage(v, tuple(requires)) for n, (v, *requires) in packages.items()}
    axes = {"python": f"/{name}/bin/python", "install": "preinstalled", **others.pop("axes", {})}
    return Side(
        axes, fingerprint={"python": "3.11.2"}, packages=installed, imported=imported, **others
    )


def test_packages_that_need_each_other_move_together_and_unused_ones_wait():
    good = {
        "torch": ["2.5.1", "sympy==1.13.1"],
        "sympy": ["1.13.1"],
        "nvidia-cublas-cu12": ["12.4"],
        "transformers": ["4.40", "tokenizers<0.20", "hub>=0.19"],
        "tokenizers": ["0.19"],
        "hub": ["0.20"],
        "black": ["23"],
    }
    bad = {
        "torch": ["2.8.0", "sympy>=1.13.3"],
        "sympy": ["1.14"],
        "nvidia-cublas-cu12": ["12.8"],
        "transformers": ["4.50", "tokenizers>=0.21", "hub>=0.26"],
        "tokenizers": ["0.21"],
        "hub": ["0.30"],
    }
    used = ("torch", "transformers", "tokenizers", "hub")
    found = differences_between(venv("a", good, used), venv("b", bad, used), on_gpu=False)
    assert {each.axis: list(each.values) for each in found.named} == {
        "torch": ["torch", "pip.sympy"],
        "pip.hub": ["pip.hub"],
        "pip.transformers": ["pip.transformers", "pip.tokenizers"],
    }
    assert [each.text for each in found.unused] == ["black 23 -> none"]
    assert found.allows({"pip.hub"})
    assert not found.allows({"pip.transformers"})
    assert found.cell({"torch"})["python"] == "/a/bin/python"


@pytest.mark.parametrize(
    ("ratio", "shares"),
    [
        (2, {"build.USE_MKLDNN": 0.5, "torch": 0.5}),
        (4, {"build.USE_MKLDNN": 1}),
        (9, {"build.USE_MKLDNN": 1}),
    ],
)
def test_a_build_setting_takes_only_its_own_part_of_the_gap(ratio, shares):
    good, bad = (
        venv("a", {"torch": ["2.7.0"]}, ["torch"]),
        venv("b", {"torch": ["2.7.0a0+git1234567"]}),
    )
    good.fingerprint["build"] = {"USE_MKLDNN": "ON", "USE_NNPACK": "ON", "compiler": "GCC 11.2"}
    bad.fingerprint["build"] = {"USE_MKLDNN": "OFF", "USE_NNPACK": "0", "compiler": "GCC 9.4"}
    found = differences_between(good, bad, on_gpu=False)
    whole = Account("b", "time", 4, (4, 4), {"torch": 1})
    own = Account(
        "b", "time", ratio, (1, 9), {"build.USE_MKLDNN": 1}, cleared=("build.USE_NNPACK",)
    )
    why = with_causes(Why("a", "b", "time"), whole, found)
    why = with_build_settings(why, whole, own, found.builds)
    assert {cause.axis: cause.share for cause in why.causes} == pytest.approx(shares)
    assert why.cleared == ("build.USE_NNPACK 1 -> 0",)
    compiler = ("build.compiler GCC 11.2 -> GCC 9.4",)
    assert all(cause.together_with == compiler for cause in why.causes if cause.axis == "torch")


@pytest.mark.parametrize(
    ("variables", "axis"),
    [
        ({}, "set.tf32"),
        ({"env.TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}, "env.TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"),
    ],
)
def test_a_default_that_differs_is_an_axis_unless_a_variable_set_it(variables, axis):
    good = venv("a", {}, settings={"tf32": "on"}, axes=variables)
    found = differences_between(good, venv("b", {}, settings={"tf32": "off"}), on_gpu=True)
    assert list(found.by_axis) == [axis, REST]


def change(good, bad):
    sides = [[printed.lines_of(text, ["2.6.0", "2.7.0"]) for text in side] for side in (good, bad)]
    return printed.first_change(sides[0][0], sides[1][0], printed.varying_within(sides))


def test_times_versions_warnings_and_what_varies_are_no_change_in_output():
    good = [f"torch 2.6.0+cu124\npid {n}\nloss 0.51234 in 0.1 s\n" for n in (1, 2)]
    warning = "/x/y.py:3: FutureWarning: soon\n  old_call()\n"
    bad = [f"torch 2.7.0+cu126\n{warning}pid {n}\nloss 0.51235 in 0.3 s\n" for n in (3, 4)]
    assert change(good, bad) is None
    worse = [text.replace("0.51235", "0.61235") for text in bad]
    assert change(good, worse) == '"loss 0.51234 in" became "loss 0.61235 in"'


@pytest.mark.parametrize(
    ("other", "is_the_same"),
    [
        (
            "AttributeError: module 'torch' has no attribute 'solve'. Did you mean: 'lu_solve'?",
            True,
        ),
        ("AttributeError: module 'torch' has no attribute 'eig'", False),
        ("RuntimeError: module 'torch' has no attribute 'solve'", False),
    ],
)
def test_a_failure_is_known_by_its_exception(other, is_the_same):
    known = "AttributeError: module 'torch' has no attribute 'solve'"
    assert printed.is_the_same_failure(known, other) == is_the_same


@pytest.mark.parametrize("is_complete", [True, False])
def test_a_search_with_no_cause_says_whether_its_budget_ran_out(is_complete):
    (line,) = cause_lines(Why("old", "new", "time"), is_complete)
    assert line.endswith("as the cause." if is_complete else "before the budget ran out.")


def test_a_cause_that_no_cell_told_from_the_rest_says_so():
    sides = (venv(name, {"lib": [v]}, ["lib"]) for name, v in (("a", "1"), ("b", "2")))
    found = differences_between(*sides, on_gpu=False)
    both = Account("b", "time", 2, (2, 2), {"pip.lib + rest": 1}, inseparable=[("pip.lib", "rest")])
    (cause,) = with_causes(Why("a", "b", "time"), both, found).causes
    assert cause.together_with == ("the rest of the environment",)
