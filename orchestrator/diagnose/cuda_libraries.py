"""Which of CUDA's libraries makes the step between two of its releases."""

import re
from collections.abc import Sequence

from ..analysis.observed import Observed
from ..model.answer import BisectStep
from ..model.fingerprint import changed_facts
from ..spec.expand import AxisValues
from .differences.difference import REST, Difference, Differences
from .isolate import account_by, account_for
from .search.symptom import compare_ends
from .symptoms import symptom_of
from .testbed import Testbed

# By package, the likeliest first.
_NAMES = {
    "cublas": "cuBLAS",
    "cuda-runtime": "the CUDA runtime",
    "cuda-nvrtc": "NVRTC",
    "cusolver": "cuSOLVER",
    "cufft": "cuFFT",
    "cusparse": "cuSPARSE",
    "curand": "cuRAND",
    "nvjitlink": "nvJitLink",
    "cuda-cupti": "CUPTI",
    "cufile": "cuFile",
    "nvtx": "NVTX",
}


def _name(axis: str) -> str:
    short = re.sub(r"^pip\.nvidia-|-cu\d+$", "", axis)
    return _NAMES.get(short, short)


def libraries_at_fault(
    testbed: Testbed, step: BisectStep, cells: Sequence[AxisValues]
) -> dict[str, tuple[str, str]]:
    """Each with its two versions. None is named where the two cells have different wheels."""
    old, new = (Observed(testbed.run).fingerprint(testbed.cell(cell).id) for cell in cells)
    changed = changed_facts(old.get("packages", {}), new.get("packages", {}))
    named = [Difference.of(f"pip.{name}", pair) for name, pair in changed.items() if all(pair)]
    if not named or not all(_name(each.axis) in _NAMES.values() for each in named):
        return {}
    named.sort(key=lambda each: list(_NAMES.values()).index(_name(each.axis)))
    rest = Difference(REST, "good", "bad", {"cuda": (cells[0]["cuda"], cells[1]["cuda"])})
    found, blamed = Differences((cells[0], cells[1]), tuple(named), rest), [named[0].axis]
    if named[1:]:
        testbed.progress.say(
            f"{len(named)} libraries differ there; {_name(blamed[0])} is tried first"
        )
        if not account_by(testbed, found, blamed[0], step.quantity):
            symptom = symptom_of(testbed, step.quantity, cells.__getitem__, (0, 1))
            ends = compare_ends(symptom, 0, 1, [step.quantity], is_expected=True).followed
            blamed = account_for(testbed, found, ends)[0][0].blamed if ends.gaps else []
    return {_name(each.axis): (each.good, each.bad) for each in named if each.axis in blamed}
