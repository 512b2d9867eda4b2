"""Two cells' call trees -> the deepest calls or imports that hold the lost time. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...model.answer import DATA_LOADING, Call
from ...worker.results import SampledFunction

Tree = Sequence[SampledFunction]
Key = tuple[object, ...]

_SURELY_GREW = 1.5  # a sampled time, which comes from one process of each cell
_MOST_OF_IT, _A_PART = 0.75, 0.2  # of the growth
_MOST_CALLS = 3


def _key(node: SampledFunction) -> Key:
    """Lines and folders move between releases."""
    return node.file.partition("/")[0], node.file.rpartition("/")[2], node.name, node.statement


def callers_of(tree: Tree, place: int) -> Iterator[int]:
    while (place := tree[place].caller) >= 0:
        yield place


def _outermost(tree: Tree) -> dict[Key, list[int]]:
    """Of each function: its nodes that lie within no other of its own."""
    found, keys = defaultdict(list), list(map(_key, tree))
    for place, key in enumerate(keys):
        if all(keys[caller] != key for caller in callers_of(tree, place)):
            found[key].append(place)
    return found


def _totals(tree: Tree) -> dict[Key, float]:
    return {key: sum(tree[n].total for n in own) for key, own in _outermost(tree).items()}


def growth_by_node(good: Tree, slow: Tree) -> list[float]:
    """A new function may only replace an old one, so it gets no more than its caller has lost."""
    before, after = _totals(good), _totals(slow)
    rates = {
        key: 1 - before[key] / after[key] for key in before.keys() & after.keys() if after[key]
    }
    known, new = defaultdict[int, float](float), defaultdict[int, float](float)  # by caller
    for node in slow:
        if _key(node) in rates:
            known[node.caller] += max(rates[_key(node)], 0) * node.total
        else:
            new[node.caller] += node.total
    whole = sum(sign * n.seconds for sign, tree in ((-1, good), (1, slow)) for n in tree)
    growth: list[float] = []
    for node in slow:
        if (rate := rates.get(_key(node))) is None:
            lost = growth[node.caller] if node.caller >= 0 else whole
            is_in_a_new_one = node.caller >= 0 and _key(slow[node.caller]) not in rates
            among = slow[node.caller].total if is_in_a_new_one else new[node.caller]
            rate = min(max(lost - known[node.caller] * (not is_in_a_new_one), 0) / (among or 1), 1)
        growth.append(rate * node.total)
    return growth


def first_new_call(good: Tree, slow: Tree, least: float) -> SampledFunction | None:
    """The function that makes the costliest call that the good cell never makes."""
    known, growth = set(map(_key, good)), growth_by_node(good, slow)
    new = [
        place
        for place, node in enumerate(slow)
        if node.caller >= 0 and _key(node) not in known and growth[place] >= least
        if _key(slow[node.caller]) in known and not node.statement
    ]
    if (place := max(new, key=growth.__getitem__, default=None)) is None:
        return None
    caller = slow[slow[place].caller]
    return slow[place] if is_the_users(caller) else caller


def is_the_users(node: SampledFunction) -> bool:
    return (node.users_line or "").rpartition(":")[0] == node.file


@dataclass(frozen=True)
class Grown:
    place: int  # of its largest node
    seconds: float
    growth: float


def _deepest(slow: Tree, growth: list[float], least: float) -> Grown | None:
    """Of the functions that have lost so much. Its part is then taken out of `growth`."""
    found = []
    for places in _outermost(slow).values():
        grown, total = sum(growth[n] for n in places), sum(slow[n].total for n in places)
        if grown >= least and total >= _SURELY_GREW * (total - grown):
            depth = sum(growth[n] * len(list(callers_of(slow, n))) for n in places) / grown
            found.append((depth, grown, total, places))
    if not found:
        return None
    _, grown, total, places = max(found)
    largest = max(places, key=growth.__getitem__)
    for place in places:
        for caller in callers_of(slow, place):
            growth[caller] -= growth[place]
    for place in range(len(slow)):
        if not {place, *callers_of(slow, place)}.isdisjoint(places):
            growth[place] = 0
    return Grown(largest, total, grown)


def _picked(slow: Tree, growth: list[float], first: float, later: float) -> list[Grown]:
    found: list[Grown] = []
    while len(found) < _MOST_CALLS and (own := _deepest(slow, growth, later if found else first)):
        found.append(own)
    return found


def _as_a_call(slow: Tree, grown: Grown, lost: float) -> Call:
    node, times = slow[grown.place], (grown.seconds - grown.growth, grown.seconds)
    name, defined = node.name.rpartition(".")[2], f"{node.file}:{node.line}"
    call = Call(name, "sampled", times, (1, 1), grown.growth / lost, node.users_line or defined)
    if node.is_loading and node.file.startswith("torch/"):  # a wait for its workers
        return replace(call, name=DATA_LOADING, where=None)
    if node.is_loading:
        return replace(call, name=DATA_LOADING, text=name, where=defined)
    if node.name.startswith("import "):
        outer = (slow[n] for n in (grown.place, *callers_of(slow, grown.place)))
        first = [n for n in outer if n.name.startswith("import ") and not is_the_users(n)][-1:]
        caller = node.users_line if node.users_line != node.called_at else None
        statement = next((each.name for each in first), None)
        return replace(call, name=node.name, where=node.called_at, caller=caller, text=statement)
    call = replace(call, text=node.name if node.name != name else None)
    return call if is_the_users(node) else replace(call, where=defined, caller=node.users_line)


def grown_calls(good: Tree, slow: Tree, lost: float, least: float) -> list[Call]:
    """`least` is the growth, in seconds, below which none is named."""
    growth = growth_by_node(good, slow)
    sure = (
        grown
        for places in _outermost(slow).values()
        for grown, total in [(sum(growth[n] for n in places), sum(slow[n].total for n in places))]
        if total >= _SURELY_GREW * (total - grown)
    )
    if (whole := max(sure, default=0.0)) < least:
        return []
    part = max(_A_PART * whole, least)
    found = _picked(slow, list(growth), max(_MOST_OF_IT * whole, least), part)
    if found and is_the_users(slow[found[0].place]):  # which may only hold several others together
        parts = _picked(slow, list(growth), part, part)
        found = parts if sum(each.growth for each in parts) > _MOST_OF_IT * whole else found
    return [_as_a_call(slow, each, lost) for each in found]
