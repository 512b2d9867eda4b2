"""The few NVML calls that the worker needs, without a package to install in the cell."""

from __future__ import annotations

import ctypes
from typing import Any

from .protocol import Fingerprint

_SM_CLOCK = 1
_CORE_TEMPERATURE = 0
_INSUFFICIENT_SIZE = 7
_LOAD = 1
_MOST_SAMPLES = 1024


class _Memory(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint),
        *((name, ctypes.c_ulonglong) for name in ("total", "reserved", "free", "used")),
    )


class _Sample(ctypes.Structure):
    _fields_ = (("microseconds", ctypes.c_ulonglong), ("value", ctypes.c_ulonglong))


class NvmlDevice:
    """One GPU, found by UUID. Raises OSError where NVML or the GPU is absent."""

    def __init__(self, uuid: str) -> None:
        self._library = ctypes.CDLL("libnvidia-ml.so.1")
        self._handle = ctypes.c_void_p()
        find = self._library.nvmlDeviceGetHandleByUUID
        if self._library.nvmlInit_v2() or find(uuid.encode(), ctypes.byref(self._handle)):
            raise OSError(f"NVML does not know {uuid}")

    def _function(self, *names: str) -> Any:
        return next((getattr(self._library, n) for n in names if hasattr(self._library, n)), None)

    def _number(self, function: Any, *arguments: int) -> int | None:
        value = ctypes.c_ulonglong(0)
        failed = function is None or function(self._handle, *arguments, ctypes.byref(value))
        return None if failed else value.value

    def identity(self) -> Fingerprint:
        name, driver = ctypes.create_string_buffer(96), ctypes.create_string_buffer(96)
        self._library.nvmlDeviceGetName(self._handle, name, 96)
        self._library.nvmlSystemGetDriverVersion(driver, 96)
        return {"gpu": name.value.decode(), "driver": driver.value.decode()}

    def clock_mhz(self) -> int | None:
        return self._number(self._function("nvmlDeviceGetClockInfo"), _SM_CLOCK)

    def celsius(self) -> int | None:
        return self._number(self._function("nvmlDeviceGetTemperature"), _CORE_TEMPERATURE)

    def slowdown_reasons(self) -> int:
        function = self._function(
            "nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"
        )
        return self._number(function) or 0

    def bytes_in_use(self) -> int | None:
        """By processes. Drivers before 510 can't tell that apart from their own reserve."""
        function = self._function("nvmlDeviceGetMemoryInfo_v2")
        memory = _Memory(version=ctypes.sizeof(_Memory) | 2 << 24)
        failed = function is None or function(self._handle, ctypes.byref(memory))
        return None if failed else int(memory.used)

    def bytes_free(self) -> int:
        function, memory = self._function("nvmlDeviceGetMemoryInfo"), (ctypes.c_ulonglong * 3)()
        return 0 if function is None or function(self._handle, memory) else int(memory[1])

    def drives_a_display(self) -> bool:
        return bool(self._number(self._function("nvmlDeviceGetDisplayActive")))

    def busy_percent(self) -> int:
        # Of the two numbers that it writes, the lower is the time spent in kernels.
        return (self._number(self._function("nvmlDeviceGetUtilizationRates")) or 0) & 0xFFFFFFFF

    def load_samples(self) -> list[tuple[float, int]]:
        """The driver's recent record: when each period ended, and the percent spent in kernels."""
        function = self._function("nvmlDeviceGetSamples")
        samples, count = (_Sample * _MOST_SAMPLES)(), ctypes.c_uint(_MOST_SAMPLES)
        since, kind = ctypes.c_ulonglong(0), ctypes.byref(ctypes.c_int())
        if not function or function(self._handle, _LOAD, since, kind, ctypes.byref(count), samples):
            return []
        return sorted((s.microseconds / 1e6, s.value & 0xFFFFFFFF) for s in samples[: count.value])

    def process_count(self) -> int:
        stem = "nvmlDeviceGetComputeRunningProcesses"
        function = self._function(f"{stem}_v3", f"{stem}_v2", stem)
        count = ctypes.c_uint(0)
        # Asking with no room for the list returns its length.
        status = function(self._handle, ctypes.byref(count), None)
        return count.value if status == _INSUFFICIENT_SIZE else 0


def every_gpu() -> list[dict[str, Any]]:
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return []
    count, found = ctypes.c_uint(0), []
    if library.nvmlInit_v2() or library.nvmlDeviceGetCount_v2(ctypes.byref(count)):
        return []
    for index in range(count.value):
        handle, uuid = ctypes.c_void_p(), ctypes.create_string_buffer(96)
        major, minor = ctypes.c_int(), ctypes.c_int()
        library.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle))
        library.nvmlDeviceGetUUID(handle, uuid, 96)
        library.nvmlDeviceGetCudaComputeCapability(handle, ctypes.byref(major), ctypes.byref(minor))
        identity = NvmlDevice(uuid.value.decode()).identity()
        found.append(
            {
                "index": index,
                "uuid": uuid.value.decode(),
                "name": identity["gpu"],
                "capability": [major.value, minor.value],
                "driver": identity["driver"],
            }
        )
    return found
