"""The parts of a request, or of a call that generates, in two cells. Pure."""

from ...model.answer import Work
from ...model.run import Result
from ...worker.results import Profile

_REST = "queueing and the server's own work"


def _parts(seen: Profile | None, timed: Result | None) -> dict[str, float]:
    if seen and seen.parts:
        own = [
            f for f in seen.functions if "tokeniz" in f.file.lower() or "tokeniz" in f.name.lower()
        ]
        parts = {**seen.parts, "tokenizing": sum(function.seconds for function in own)}
        if "decode" not in parts:  # it is no language model, or it makes one token
            parts["the model"] = parts.get("the model", 0) + parts.pop("prefill", 0)
        return {**parts, _REST: max(seen.step_seconds - sum(parts.values()), 0)}
    if timed and timed.first_token and timed.per_token and timed.tokens:
        first = "prefill and queueing" if timed.step == "request" else "prefill"
        return {first: timed.first_token, "decode": timed.per_token * (timed.tokens - 1)}
    return {}


def parts_of(seen: tuple[Profile | None, ...], timed: list[Result | None]) -> tuple[Work, ...]:
    """The one that grew most comes first."""
    good, slow = map(_parts, seen, timed)
    parts = [
        Work(name, (good[name], slow[name]), (1, 1))
        for name in slow
        if good.get(name) or (name in good and slow[name])
    ]
    return tuple(sorted(parts, key=lambda part: part.seconds[0] - part.seconds[1]))
