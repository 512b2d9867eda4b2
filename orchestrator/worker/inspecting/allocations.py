"""Follows a program line by line, to tell which lines hold its memory, on the host and the GPU."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import resource
import sys
import time
import weakref
from collections import Counter
from types import FrameType
from typing import Any, Callable, Mapping, NamedTuple

from ..protocol import Profiled
from ..results import COMPILED, Allocation, Profile, RecordedCall
from ..script.compiled_calls import Compiled, around_compiled_calls
from .arguments import is_plain_tensor, public_name, without_defaults
from .ledger import Ledger
from .recorder import described
from .stack import LIBRARY, TORCH, USER, Places, name_of
from .survey import survey
from .torch_calls import TorchCalls, can_be_watched, tensors_in

_PAGE = os.sysconf("SC_PAGE_SIZE")
_SMALLEST_TENSOR = 64 << 10
_M_MMAP_THRESHOLD, _FREE_BYTES = -3, 8  # of glibc
# A line that has run so often with no change is read only now and then, or when it took long.
_QUIET, _NOW_AND_THEN, _LONG = 100, 37, 100e-6
_WRITE_NOTHING = re.compile(
    r"(new_)?empty\w*|from_numpy|frombuffer|as_tensor|asarray|__\w+et__|set_"
)
_MOST_PLACES = 300


class _MallInfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_uint * 10),)


class _Place(NamedTuple):
    name: str
    where: str | None
    within: str | None
    statement: int


class AllocationWatch:
    def __init__(
        self, places: Places, device: str, how: Profiled, stop: Callable[[], None]
    ) -> None:
        self._places, self._device, self.end = places, device, stop
        with contextlib.suppress(
            AttributeError
        ):  # so that glibc gives a block back when it is freed
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _SMALLEST_TENSOR)
        self._mallinfo: Any = getattr(ctypes.CDLL(None), "mallinfo", None)
        if self._mallinfo:
            self._mallinfo.restype = _MallInfo
        self._highest = 0
        self._statm = os.open("/proc/self/statm", os.O_RDONLY)
        self._ledgers: dict[str, Ledger[_Place]] = {"cpu": Ledger(self._on_the_host()[0])}
        self._ledgers["cuda"] = Ledger(0)
        self._storages: set[tuple[str, int]] = set()
        self._freed: list[tuple[tuple[str, int], _Place, int]] = []
        self._described: dict[_Place, tuple[int, RecordedCall | None]] = {}  # its largest call
        self._quiet: Counter[object] = Counter()
        self._running: tuple[FrameType | None, int] = None, 0
        self._importing: str | None = None
        self._events, self._last = 0, 0.0
        self._torch: Any = None
        self._calls: TorchCalls | None = None
        os.register_at_fork(after_in_child=lambda: sys.settrace(None))
        sys.settrace(self._enter)

    def meet(self, torch: Any, given: Mapping[str, str]) -> None:
        self._torch, self._given = torch, given
        if can_be_watched(torch):
            self._calls = TorchCalls(torch, self._call)
            around_compiled_calls(torch, self._compiled_call)
            self._calls.start()

    def _on_the_host(self) -> tuple[int, int]:
        """The bytes in use, and the most that were. What malloc holds in reserve is not in use."""
        resident = int(os.pread(self._statm, 64, 0).split()[1]) * _PAGE
        highest = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        free = self._mallinfo().fields[_FREE_BYTES] if self._mallinfo else 0
        has_risen, self._highest = highest > self._highest, highest
        return resident - free, (max(highest, resident) if has_risen else resident) - free

    def _place(self, name: str | None = None) -> _Place:
        frame, line = self._running if self._running[0] else (sys._getframe(), 0)
        within, statement = self._places.statement_in(frame, line) or (None, 0)
        is_users = frame and self._places.of_file(frame.f_code.co_filename)[0] == USER
        where = within if is_users else self._places.line_in(frame, USER)
        name = self._importing or name or (name_of(frame.f_code) if frame else "")
        return _Place(name, where, within, 0 if self._importing else statement)

    def _read(self, name: str | None = None) -> bool:
        while self._freed:
            key, place, size = self._freed.pop()
            self._ledgers[key[0]].remove(place, size)
        here = functools.partial(self._place, name)
        if name and self._torch.cuda.is_initialized():  # which is too slow to ask at every line
            gpu = self._torch.cuda.memory_stats_as_nested_dict()["allocated_bytes"]["all"]
            self._ledgers["cuda"].read(gpu["current"], gpu["peak"], here, True)
        return self._ledgers["cpu"].read(*self._on_the_host(), here, bool(name))

    def _enter(self, frame: FrameType, event: str, _: object) -> Any:
        if self._importing:
            return None
        owner, module = (
            self._places.of_file(frame.f_code.co_filename)[0],
            frame.f_globals.get("__name__"),
        )
        if (
            owner in (LIBRARY, TORCH)
            and frame.f_code.co_name == "<module>"
            and module != "__main__"
        ):
            self._read()
            self._importing, frame.f_trace_lines = f"import {module}", False
            return self._leave_an_import
        is_a_record = str(module).startswith("namedtuple_")  # such as ours, made within a call
        return self._follow if owner in (USER, LIBRARY) and not is_a_record else None

    def _leave_an_import(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "return":
            self._read()
            self._importing = None
        return self._leave_an_import

    def _follow(self, frame: FrameType, event: str, _: object) -> Any:
        ran, line = self._running
        key, now = (ran and ran.f_code, line), time.perf_counter()
        self._events += 1
        if (
            self._quiet[key] < _QUIET
            or now - self._last > _LONG
            or not self._events % _NOW_AND_THEN
        ):
            self._quiet[key] = 0 if self._read() else self._quiet[key] + 1
            now = time.perf_counter()
        following: FrameType | None = frame
        if event == "return":
            callers = self._places.outwards(frame.f_back)
            following = next((each for owner, _, each in callers if owner in (USER, LIBRARY)), None)
        self._running, self._last = (following, following.f_lineno if following else 0), now
        return self._follow

    def _release(self, key: tuple[str, int], place: _Place, size: int) -> None:
        """In any thread."""
        self._storages.discard(key)
        self._freed.append((key, place, size))

    def _new_storages(self, returned: Any, given: Any) -> list[Any]:
        torch = self._torch

        def storages(value: Any) -> dict[int, Any]:
            plain = (t for t in tensors_in(torch, value) if is_plain_tensor(torch, t))
            own = (t.untyped_storage() for t in plain if hasattr(t, "untyped_storage"))
            return {each.data_ptr(): each for each in own if each.nbytes() >= _SMALLEST_TENSOR}

        made = storages(returned)
        return [made[address] for address in made.keys() - storages(given).keys()] if made else []

    def _accounted(self, name: str, returned: Any, given: Any) -> int:
        """Returns the bytes of its new tensors."""
        total = 0
        for storage in self._new_storages(returned, given):
            key, size = (storage.device.type, storage.data_ptr()), storage.nbytes()
            if key[0] in self._ledgers and key not in self._storages:
                self._storages.add(key)
                self._ledgers[key[0]].add(place := self._place(name), size)
                weakref.finalize(storage, self._release, key, place, size).atexit = False
                total += size
        return total

    def _call(self, function: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        if _WRITE_NOTHING.fullmatch(getattr(function, "__name__", "")) or self._importing:
            return function(*args, **kwargs)
        self._read()
        returned = function(*args, **kwargs)
        name = public_name(self._torch, function) or str(function)
        size = self._accounted(name, returned, (args, kwargs))
        if self._read(name) or size:
            place = self._place(name)
            if size > self._described.get(place, (-1,))[0]:
                own = without_defaults(function, kwargs)
                # Its data is not read, since that would take memory.
                call = described(self._torch, name, args, own, self._device, self._given, False)
                self._described[place] = size, call
        return returned

    def _compiled_call(self, compiled: Compiled, args: Any, kwargs: Any) -> Any:
        assert self._calls
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            with self._calls.paused():
                returned = compiled.function(*args, **kwargs)
                self._accounted(COMPILED, returned, (args, kwargs))
                self._read(COMPILED)
        finally:
            sys.settrace(tracer)
        return returned

    def result(self) -> Profile:
        sys.settrace(None)
        if self._calls:
            self._calls.stop()
        found = [
            Allocation(
                *place,
                device,
                size,
                ledger.keeps_growing(place),
                self._described.get(place, (0, None))[1],
            )
            for device, ledger in self._ledgers.items()
            for place, size in ledger.at_the_peak.most_common(_MOST_PLACES)
        ]
        return survey(self._places)._replace(allocations=tuple(found))
