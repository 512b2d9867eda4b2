"""The watch for what spoils a timing, against a fake NVML and a fake cgroup."""

import threading
from types import SimpleNamespace

import pytest

from orchestrator.worker import machine, nvml, watch

UUID = "GPU-1234"
NOT_SUPPORTED, NOT_FOUND, INSUFFICIENT_SIZE = 3, 6, 7


class Nvml:
    """As the C library: it answers through pointers, and returns 0 for success."""

    def __init__(self, reasons_by="nvmlDeviceGetCurrentClocksEventReasons"):
        self.reasons, self.processes, self.mhz, self.celsius = 0, 0, 1980, 40
        self.used, self.display, self.busy = 0, 0, 0
        self._polls = threading.Semaphore(0)
        setattr(self, reasons_by, lambda _, out: self._answer(out, self.reasons))

    def _answer(self, out, value):
        if value is None:
            return NOT_SUPPORTED
        out._obj.value = value
        return 0

    def wait_for_a_whole_poll(self):
        self._polls = threading.Semaphore(0)
        assert self._polls.acquire(timeout=10) and self._polls.acquire(timeout=10)

    def nvmlInit_v2(self):
        return 0

    def nvmlDeviceGetHandleByUUID(self, uuid, _):
        return 0 if uuid == UUID.encode() else NOT_FOUND

    def nvmlDeviceGetClockInfo(self, _, clock, out):
        return self._answer(out, self.mhz)

    def nvmlDeviceGetTemperature(self, _, sensor, out):
        self._polls.release()
        return self._answer(out, self.celsius)

    def nvmlDeviceGetMemoryInfo_v2(self, _, out):
        out._obj.used = self.used
        return 0

    def nvmlDeviceGetDisplayActive(self, _, out):
        return self._answer(out, self.display)

    def nvmlDeviceGetUtilizationRates(self, _, out):
        return self._answer(out, self.busy | 99 << 32)

    def nvmlDeviceGetSamples(self, _, kind, since, value_kind, count, samples):
        loads = [0, 10, 50, 70, 5]
        for second, load in enumerate(loads):
            samples[second].microseconds, samples[second].value = second * 10**6, load | 9 << 32
        count._obj.value = len(loads)
        return 0

    def nvmlDeviceGetComputeRunningProcesses_v3(self, _, count, room):
        count._obj.value = self.processes
        return INSUFFICIENT_SIZE if self.processes else 0


@pytest.fixture
def watching(monkeypatch, tmp_path):
    monkeypatch.setattr(watch, "_POLL_SECONDS", 0.001)
    monkeypatch.setattr(watch, "_SECONDS_TO_FALL_IDLE", 0.01)
    monkeypatch.setattr(machine, "cgroup_folders", lambda: [tmp_path])

    def start(library, uuid=UUID):
        fake = SimpleNamespace(**{**vars(nvml.ctypes), "CDLL": lambda _: library})
        monkeypatch.setattr(nvml, "ctypes", fake)
        return watch.Watch([nvml.NvmlDevice(uuid)], cpus=[])

    return start


@pytest.mark.parametrize(
    ("reasons", "spoiled"),
    [
        (0x01, []),  # idle
        (0x04, []),  # the power cap, which is normal at full load
        (0x08, ["the GPU's hardware slowed its clocks"]),
        (0x24, ["the GPU was too hot"]),
        (0x40, ["the GPU was too hot"]),
        (0x80, ["the GPU's power brake engaged"]),
    ],
)
@pytest.mark.parametrize("called", ["Event", "Throttle"])  # by new drivers, and by old ones
def test_a_slowdown_that_has_passed_is_still_reported(watching, called, reasons, spoiled):
    library = Nvml(f"nvmlDeviceGetCurrentClocks{called}Reasons")
    started = watching(library)
    for state in ((reasons, 1200, 85), (0, 1980, 50)):
        library.reasons, library.mhz, library.celsius = state
        library.wait_for_a_whole_poll()
    assert started.stop() == (spoiled, [1200, 1980], 85)


@pytest.mark.parametrize(
    ("before", "during", "after", "is_spoiled"),
    [(1, 1, 0, True), (0, 2, 1, True), (0, 1, 0, False)],  # the last is our own process
)
def test_another_user_of_the_gpu(watching, before, during, after, is_spoiled):
    library = Nvml()
    library.processes = before
    started = watching(library)
    library.processes = during
    library.wait_for_a_whole_poll()
    library.processes = after
    assert started.stop().spoiled == (["another process was using the GPU"] if is_spoiled else [])


@pytest.mark.parametrize(
    ("megabytes", "display", "busy", "is_spoiled"),
    [(600, 0, 0, True), (4, 0, 0, False), (600, 1, 3, False), (600, 1, 98, True)],
)
def test_another_user_that_a_container_cannot_list(watching, megabytes, display, busy, is_spoiled):
    library = Nvml()
    library.used, library.display, library.busy = megabytes << 20, display, busy
    assert bool(watching(library).stop().spoiled) == is_spoiled


def test_a_gpu_that_reports_nothing_spoils_nothing(watching):
    library = Nvml()
    library.reasons = library.mhz = library.celsius = None
    started = watching(library)
    library.wait_for_a_whole_poll()
    assert started.stop() == ([], [], None)


def test_an_unknown_gpu_is_an_error(watching):
    with pytest.raises(OSError, match="NVML does not know GPU-0"):
        watching(Nvml(), "GPU-0")


@pytest.mark.parametrize("line", ["throttled_usec {}000000", "throttled_time {}000000000"])
@pytest.mark.parametrize(
    ("seconds", "spoiled"), [(0, []), (9, ["the CPU quota throttled the process"])]
)
def test_cpu_throttling_in_both_versions_of_cgroups(watching, tmp_path, line, seconds, spoiled):
    (tmp_path / "cpu.stat").write_text(line.format(5))
    started = watching(Nvml())
    (tmp_path / "cpu.stat").write_text(line.format(5 + seconds))
    assert started.stop().spoiled == spoiled


def test_the_idle_share_counts_only_periods_that_lie_within_the_steps(watching):
    watching(Nvml()).stop()
    assert watch.idle_share(nvml.NvmlDevice(UUID), 0.5, 3.5) == pytest.approx(0.4)
    assert watch.idle_share(nvml.NvmlDevice(UUID), 1.5, 2.5) is None
