"""What each task needs of a device, as learned from the processes that ran on it. Pure."""

from collections import defaultdict
from collections.abc import Mapping

from ..worker.protocol import Timed, Undisturbed

_SAFETY = 2  # times the most that it was seen to take, since the next cell may need more
_RESERVE = 256 << 20


class TaskNeeds:
    def __init__(self) -> None:
        self._needs: dict[str, dict[str, int]] = defaultdict(dict)  # by task, then host or gpu
        self.free: Mapping[str, int] = {}  # as a worker last saw it
        self.tight: set[str] = set()  # tasks for which idle processes must give way
        self.alone: set[str] = set()  # tasks that run only with nothing else of ours alive
        # By script that takes no turns: the steps that its first process timed, or ran undisturbed.
        self.timed: dict[str, Timed] = {}
        self.undisturbed: dict[tuple[str, float], Undisturbed] = {}
        self.pausing: set[str] = set()  # scripts that can wait between set-up and first step

    def note(self, task: str, taken: Mapping[str, int]) -> None:
        needs = self._needs[task]
        needs.update({place: max(size, needs.get(place, 0)) for place, size in taken.items()})

    def lacking(self, task: str, processes: int = 1) -> set[str]:
        """The kinds of memory that so many more processes of this task would be short of."""
        return {
            place
            for place, size in self._needs[task].items()
            if self.free[place] < processes * _SAFETY * size + _RESERVE
        }
