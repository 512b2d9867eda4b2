"""Hosts share no rounds: in the statistics, and in `merge`."""

from dataclasses import replace
from datetime import datetime, timezone

import numpy as np
import pytest

from benchmarks.invented import Machine, factorial, invent, planted
from orchestrator.analysis.analyse import analyse
from orchestrator.model.errors import UsageError
from orchestrator.store.merging import merge


def apart(seed, *causes, drift=0.0, benchmarks=1):
    noise = Machine(0.005, drift).noise((2, benchmarks), np.random.default_rng(seed))
    run = invent(factorial([2]), benchmarks, planted(*causes), noise, rounds=8)
    return replace(run, header=replace(run.header, id=str(seed)))


def merged(*runs):
    return merge(runs, ["x", "y"], datetime.now(timezone.utc))


@pytest.mark.parametrize(("planted_on_y", "cause"), [({}, {}), ({"a": "1"}, {"a": "1"})])
def test_a_host_alone_or_with_a_setting(planted_on_y, cause):
    (finding,) = analyse(merged(apart(0), apart(1, (planted_on_y, 1.5)))).findings
    assert finding.cause == {"host": "y", **cause}
    assert finding.ratio == pytest.approx(1.5, rel=0.02)


def test_drift_within_a_host_is_noise_between_hosts():
    for seed in range(0, 40, 2):
        analysis = analyse(merged(apart(seed, drift=0.1), apart(seed + 1, drift=0.1)))
        assert analysis.findings == ()
        assert {tuple(c.old): c.state for c in analysis.comparisons} == {
            ("a",): "same",
            ("host",): "unclear",
        }


def test_merge_refuses_other_benchmarks():
    with pytest.raises(UsageError, match=r"only one of .* has b1"):
        merged(apart(0), apart(1, benchmarks=2))
    other = apart(1)
    tasks = (replace(other.header.tasks[0], digest="edited"),)
    with pytest.raises(UsageError, match="b0 are not the same"):
        merged(apart(0), replace(other, header=replace(other.header, tasks=tasks)))
