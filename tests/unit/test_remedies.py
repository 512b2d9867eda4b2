"""What is tried as a cure, and what is offered where none was."""

from types import SimpleNamespace

import pytest

from orchestrator.diagnose.remedies import Evidence, remedies_for
from orchestrator.model.answer import Cause, Why
from orchestrator.report.why import _cure_lines


def put_back(differences, set_by_the_slow=(), cleared=()):
    facts = [{fact: pair[side] for fact, pair in differences.items()} for side in (0, 1)]
    seen = Evidence("time", True, {}, facts, differences, set_by_the_slow, [], "", cleared)
    return [remedy.axis for remedy in remedies_for(seen)]


def test_many_variables_do_not_crowd_out_cudnn():
    variables = {f"env.OMP_{number}": ("1", "2") for number in range(20)}
    assert "cudnn" in put_back({**variables, "cudnn": ("9.19.0", "9.14.0")})


def test_a_cleared_variable_is_tried_only_if_the_program_sets_it_again():
    variables = {"env.OMP_A": ("1", "2"), "env.OMP_B": ("1", "2")}
    assert put_back(variables, {"OMP_B": "2"}, cleared=list(variables)) == ["env.OMP_B"]


@pytest.mark.parametrize(
    ("installed", "lines"),
    [
        ("9.14.0.64", ["Until it is fixed: pip install --no-deps nvidia-cudnn-cu13==9.19.0.56"]),
        ("9.19.0.56", []),  # so the slow one was loaded from elsewhere
    ],
)
def test_pip_is_the_way_back_only_for_a_cudnn_that_is_a_package(installed, lines):
    why = Why("a", "b", "time", causes=(Cause("cudnn", "9.19.0.56", "9.14.0.64", 1.0),))
    cell = SimpleNamespace(fingerprint={"packages": {"nvidia-cudnn-cu13": installed}})
    assert [
        line.removeprefix("Cure").strip() for line in _cure_lines(why, None, [cell] * 2)
    ] == lines
