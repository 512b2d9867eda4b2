"""Starts workers ahead of their round, so that no device waits for an import."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ..model.benchmark import Task
from ..model.cell import Cell
from ..model.device import Device
from ..model.errors import MatrixError
from ..runtimes.worker import Worker
from .jobs import in_running_order
from .launching import Launcher

Share = tuple[Cell, Sequence[Task]]  # of a round


class WorkerPool:
    def __init__(self, device: Device, launcher: Launcher, on_wait: Callable[[], None]) -> None:
        self._on_wait = on_wait
        self._device, self._launcher, self._placement = device, launcher, launcher.placement
        self._starting = ThreadPoolExecutor(self._placement.waiting or self._placement.together)
        self._ending = ThreadPoolExecutor(self._placement.alive)
        self._ahead: list[tuple[str, Future[Worker]]] = []
        self._alive: set[Worker] = set()
        self._lock = threading.Lock()
        self.is_closed = False

    def _start(self, cell: Cell, tasks: Sequence[Task]) -> Worker:
        if self.is_closed:
            raise MatrixError("interrupted")
        job, worker = (
            self._launcher.job(cell, self._device),
            Worker(self._launcher.open(cell, self._device), self._on_wait),
        )
        with self._lock:
            self._alive.add(worker)
        try:
            if self.is_closed:
                raise MatrixError("interrupted")
            first = in_running_order(tasks)[0].name if self._placement.starts_early else None
            worker.start(job._replace(first=first), self._launcher.archive(cell))
        except BaseException:
            self._end(worker)
            raise
        return worker

    def _end(self, worker: Worker) -> None:
        worker.close()
        with self._lock:
            self._alive.discard(worker)

    def _take(self, cell: Cell) -> Future[Worker] | None:
        entry = next((entry for entry in self._ahead if entry[0] == cell.id), None)
        if entry:
            self._ahead.remove(entry)
        return entry[1] if entry else None

    def _start_ahead(self, upcoming: Sequence[Share], most: int) -> None:
        """Until `most` are ahead. Those that are no longer expected go."""
        kept: list[tuple[str, Future[Worker]]] = []
        for cell, tasks in upcoming:
            started = self._take(cell)
            if started or len(kept) < most:
                kept.append((cell.id, started or self._starting.submit(self._start, cell, tasks)))
        self.dismiss_spares()
        self._ahead = kept

    def start(self, shares: Sequence[Share], upcoming: Sequence[Share]) -> list[Future[Worker]]:
        """Returns when these are ready, and nothing starts up on a core that will time."""
        placement, ready = self._placement, [self._take(cell) for cell, _ in shares]
        started = [
            own or self._starting.submit(self._start, *share)
            for own, share in zip(ready, shares, strict=True)
        ]
        vacancies = placement.alive - len(shares)
        if placement.waiting:
            wait(started)
            self._start_ahead(upcoming, min(vacancies, max(placement.waiting, len(shares))))
        else:
            idle_cores = -ready.count(None) % placement.together
            self._start_ahead(upcoming, min(vacancies, idle_cores))
            wait([*started, *(each for _, each in self._ahead)])
        return started

    def dismiss(self, started: Iterable[Future[Worker]], lingering: bool = False) -> None:
        def end(each: Future[Worker]) -> None:
            with contextlib.suppress(MatrixError):
                self._end(each.result())

        ending = [self._ending.submit(end, each) for each in started if not each.cancel()]
        if not (lingering and self._placement.waiting):  # no core is spare for it to linger on
            wait(ending)

    def dismiss_spares(self) -> None:
        ahead, self._ahead = self._ahead, []
        self.dismiss(started for _, started in ahead)

    def close(self) -> None:
        """End every worker at once. Safe from another thread."""
        with self._lock:
            self.is_closed = True
            closing = [threading.Thread(target=worker.close) for worker in self._alive]
        for thread in closing:
            thread.start()
        for thread in closing:
            thread.join()

    def shut_down(self) -> None:
        self.close()
        self._starting.shutdown(cancel_futures=True)
        self._ending.shutdown()
