"""New waits for the GPU, on a stand-in for torch.cuda that warns as the real one does."""

import runpy
import warnings
from types import SimpleNamespace

import pytest

from orchestrator.diagnose.calls.shares import other_leads
from orchestrator.worker.inspecting import inspection
from orchestrator.worker.inspecting.stack import Places

CLIPS = "def clip(cuda):\n    cuda.read_back()\n    cuda.read_back()\n"
LOGS = "def log(cuda):\n    pass\n"


class Cuda:
    mode = "default"

    def is_initialized(self):
        return True

    def synchronize(self, device=None):
        pass

    def set_sync_debug_mode(self, mode):
        self.mode = mode

    def read_back(self):
        if self.mode == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=2)


# As with the real one, no frame of its own lies between the caller and the warning.
Cuda.read_back.__code__ = Cuda.read_back.__code__.replace(co_filename="<built-in>")


@pytest.fixture
def looked_into(monkeypatch, tmp_path_factory, tmp_path):
    monkeypatch.setattr(inspection, "_TIMED_SECONDS", 0)
    monkeypatch.setattr(inspection, "_SAMPLED_SECONDS", 0)

    def look(library):
        file = tmp_path_factory.mktemp("env") / "site-packages/trainer/loop.py"
        file.parent.mkdir(parents=True)
        file.write_text(library)
        names, cuda = runpy.run_path(str(file)), Cuda()
        looking = inspection.Inspection(Places(str(tmp_path), str(tmp_path)), "cuda")
        looking.meet(SimpleNamespace(cuda=cuda), {})
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # as many scripts do
            while looking.goes_on():
                names["clip"](cuda)
                names["log"](cuda)
            profile = looking.result()
        assert cuda.mode == "default" and cuda.synchronize.__name__ == "synchronize"
        return profile

    return look


@pytest.mark.parametrize("wait", ["cuda.read_back()", "cuda.synchronize(0)"])
def test_a_new_wait_is_named_and_those_that_only_moved_down_the_file_are_not(looked_into, wait):
    good, slow = looked_into(CLIPS + LOGS), looked_into("\n" + CLIPS + LOGS.replace("pass", wait))
    assert list(other_leads(good, slow)) == [
        "The slow cell waits for the GPU more often: 3 times a step against 2, "
        "at trainer/loop.py:6."
    ]


def test_a_new_wait_is_told_from_the_old_ones_in_its_function(looked_into):
    more = CLIPS.replace("):\n", "):\n    cuda.synchronize()\n")
    (lead,) = other_leads(looked_into(CLIPS + LOGS), looked_into(more + LOGS))
    assert lead.endswith("3 times a step against 2, at trainer/loop.py:2.")


def test_as_many_waits_or_fewer_are_no_lead(looked_into):
    good = looked_into(CLIPS + LOGS)
    assert not list(other_leads(good, looked_into(LOGS + CLIPS)))
    assert not list(other_leads(good, looked_into(LOGS + LOGS.replace("log", "clip"))))
