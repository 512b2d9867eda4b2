"""The calls that lost the time, in sentences, as a table, and as bars for the page."""

from collections.abc import Iterator

from ..model.answer import DATA_LOADING, Call, Explanation
from ..model.text import counted, listed
from .charts import Cut
from .pivot import Pivot
from .wording import with_interval, with_unit

_MOST_SENTENCES, _MOST_SHAPES, _MOST_BARS = 3, 3, 8
_STATUS_NOTES = {
    "proved": "Proved means that it was surely slower when replayed alone in both cells.",
    "more often": "More often means that it is no slower, but the slow cell calls it more.",
    "unproved": "Unproved means that its replays were too noisy to tell.",
    "sampled": "Sampled times are those of a step, from one profiled process of each cell.",
    "profiled": "Profiled times are those of a step, by torch's profiler in one process a cell.",
}
_CLOCKS = {"host": " on the host", "device": " on the GPU", None: ""}


def short_name(name: str) -> str:
    return name.replace("torch.nn.functional.", "F.").replace("torch.Tensor.", "Tensor.")


def call_title(call: Call, most_shapes: int = _MOST_SHAPES) -> str:
    if call.status == "sampled":
        return f"{call.name} in {call.text}" if call.text else call.name
    if call.replaces:
        return f"{call.name} in place of {call.replaces}"
    shapes = listed([str(list(shape)) for shape in call.shapes[:most_shapes]])
    on = "on"
    if len(call.shapes) > 2 and len(set(call.shapes)) == 1:
        on, shapes = f"on {len(call.shapes)} tensors of", str(list(call.shapes[0]))
    if call.other_shapes:
        shapes = f"{shapes} and {counted(call.other_shapes, 'other shape')}"
    return short_name(call.name) + (f" {on} {call.dtype} {shapes}" if shapes else "")


def _times(call: Call) -> list[str]:
    scale = min(filter(None, call.seconds), default=0.0)
    return [with_unit(seconds, None, scale) for seconds in call.seconds]


def call_sentence(call: Call, found: Explanation) -> str:
    title, (good, slow) = call_title(call), _times(call)
    per, share = "in all" if found.is_whole else "a step", f"{call.share:.0%} of the lost time"
    within = f" (through {call.within})" if call.within else ""
    place = f", at {call.where}{within}," if call.where else ""
    if call.status == "sampled":
        who = f"The {title}" if call.name == DATA_LOADING else f"The Python function {title}"
        return f"{who}{place} goes from {good} to {slow} {per}, which is {share}."
    if call.status == "profiled":
        if call.replaces:
            title = f"{call.name} runs in place of {call.replaces}. The time in all that changed"
        per += _CLOCKS[call.clock]
        return f"{title}{place} goes from {good} to {slow} {per}, which is {share}."
    before, after = (f"{count:.3g}" for count in call.calls)
    if call.status == "more often":
        return f"{title}{place} is called {after} times {per} against {before}, which is {share}."
    passes = ", forward and backward" if call.backward else ""
    calls = f"{after} {'call' if after == '1' else 'calls'} {per}"
    return f"{title}{place} goes from {good} to {slow}{passes}. At {calls}, that is {share}."


def call_lines(found: Explanation) -> Iterator[str]:
    sure = [call for call in found.calls if call.status != "unproved"]
    for call in sure[:_MOST_SENTENCES]:
        yield call_sentence(call, found)
        if call.status == "proved" and call.ratio and call.interval:
            cast = (
                f" under autocast to {call.autocast.removeprefix('torch.')}"
                if call.autocast
                else ""
            )
            what = "those calls are" if call.other_shapes else f"{call.text} is"
            yield (
                f"  Replayed alone on random data{cast}, {what} "
                f"{with_interval(call.ratio, call.interval)}."
            )
    if found.unexplained is not None and not sure:
        yield "No call, Python function or data loading was shown to account for the lost time."
    elif found.unexplained is not None and found.unexplained >= 0.05:
        yield f"{found.unexplained:.0%} of the lost time is left unexplained."
    yield from found.leads


def calls_table(found: Explanation) -> Pivot:
    def counts(call: Call) -> str:
        distinct = dict.fromkeys(f"{count:.3g}" for count in call.calls)
        return "" if call.is_of_a_step else " -> ".join(distinct)

    rows = [
        [call_title(c, 2), c.where or "", counts(c), *_times(c), f"{c.share:.0%}", c.status]
        for c in found.calls
    ]
    notes = [note for status, note in _STATUS_NOTES.items() if status in {row[-1] for row in rows}]
    header = ["call", "at", "calls", "good", "slow", "share", ""]
    return Pivot(header, rows, [False, False, True, True, True, True, False], notes)


def time_bars(found: Explanation) -> Cut:
    """The calls' time in a step, or else that of the kernels or operators."""
    rows = [
        (call_title(c, 2), c.where, [s * n for s, n in zip(c.seconds, c.calls, strict=True)])
        for c in found.calls
    ] or [(work.name, None, list(work.seconds)) for work in found.kernels or found.operators]
    longest = max((max(seconds) for *_, seconds in rows[:_MOST_BARS]), default=0.0)
    bars = [
        {
            "name": name,
            "where": where or "",
            "sides": [
                (side, round(100 * own / longest, 1), with_unit(own, None, longest))
                for side, own in zip(("good", "slow"), seconds, strict=True)
            ],
        }
        for name, where, seconds in rows[:_MOST_BARS]
        if longest
    ]
    return Cut(bars, left_out=len(rows[_MOST_BARS:]))
