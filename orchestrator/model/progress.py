"""How long work tells a person what it is doing."""

from typing import Protocol


class Progress(Protocol):
    def say(self, line: str) -> None:
        """A line that stays."""

    def show(self, doing: str, done: int, total: int, seconds_left: float | None = None) -> None:
        """The passing state, which only a terminal displays."""


class Silent:
    def say(self, line: str) -> None:
        pass

    def show(self, doing: str, done: int, total: int, seconds_left: float | None = None) -> None:
        pass
