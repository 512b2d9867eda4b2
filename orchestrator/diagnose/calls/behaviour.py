"""What a workload does differently in two cells, by one profile of each. Pure."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from ...model.answer import DTYPE, Behaviour
from ...report.calls import short_name
from ...worker.results import Profile, RecordedCall, Tensor

_ATTENTION = re.compile(r"_scaled_dot_product_(flash|efficient|cudnn|attention_math)")
_MORE = 1.2
_MOST_OPTIONS = 3


def _size(tensor: Tensor) -> int:
    return math.prod(tensor.shape)


def _calls(seen: Profile) -> list[RecordedCall]:
    held = (each.call for each in seen.allocations if each.call)
    return [*(seen.torch_calls or ()), *(seen.log.described if seen.log else ()), *held]


def _mostly(seen: Profile, trait: Callable[[RecordedCall, Tensor], str | None]) -> str | None:
    """By the elements of floating point that its calls take."""
    weights = Counter[str]()
    for call in _calls(seen):
        for tensor in call.all_tensors:
            if "float" in tensor.dtype and (own := trait(call, tensor)):
                weights[own] += round(call.times * _size(tensor))
    return weights.most_common(1)[0][0] if weights else None


def _dtype(seen: Profile) -> str | None:
    fused = Counter(o.dtype for site in seen.sites for o in site.origins if "float" in o.dtype)
    return fused.most_common(1)[0][0] if fused else _mostly(seen, lambda _, tensor: tensor.dtype)


def _attention(seen: Profile) -> str | None:
    names = {match[1] for name in seen.operators if (match := _ATTENTION.search(name))}
    has_its_own = any("softmax" in name for name in seen.operators)
    return "+".join(sorted(names)).removeprefix("attention_") or (
        "unfused" if has_its_own else None
    )


def _mask(seen: Profile) -> str | None:
    calls = [call for call in _calls(seen) if call.name.endswith("scaled_dot_product_attention")]
    if not (
        call := max(calls, key=lambda own: own.times * _size(own.all_tensors[0]), default=None)
    ):
        return None
    if any(re.fullmatch(r"attn_mask=\{\d\}", text) for text in call.arguments) or (
        call.arguments[3:] and call.arguments[3].startswith("{")
    ):
        return "a tensor"
    return "is_causal" if "is_causal=True" in call.arguments else "none"


def _format(_: RecordedCall, tensor: Tensor) -> str | None:
    is_telling = len(tensor.shape) == 4 and tensor.is_channels_last != tensor.is_contiguous
    return ("contiguous" if tensor.is_contiguous else "channels-last") if is_telling else None


def _subnormals(_: RecordedCall, tensor: Tensor) -> str:
    return "many" if tensor.data.kind == "subnormal" else "few"


TRAITS: Mapping[str, Callable[[Profile], str | None]] = {
    DTYPE: _dtype,
    "autocast": lambda seen: _mostly(
        seen, lambda c, _: (c.autocast or "off").removeprefix("torch.")
    ),
    "attention": _attention,
    "attention mask": _mask,
    "memory format": lambda seen: _mostly(seen, _format),
    "gradients": lambda seen: _mostly(seen, lambda c, _: "recorded" if c.grad_enabled else "off"),
    "subnormal numbers": lambda seen: _mostly(seen, _subnormals),
    "compiled": lambda seen: "yes" if seen.graphs else "no",
}
# Each with the least difference that counts, and how it is written.
_COUNTS: Mapping[str, tuple[Callable[[Profile], float], float, str]] = {
    "calls to torch": (lambda seen: sum(call.times for call in seen.torch_calls or ()), 5, ",.0f"),
    "steps with new shapes": (lambda seen: seen.new_shapes, 0.4, ".0%"),
    "graph breaks": (lambda seen: sum(seen.graph_breaks.values()), 1, ".0f"),
    "recompilations a step": (lambda seen: seen.recompiled, 0.01, ".2g"),
    "waits for the GPU": (lambda seen: sum(wait.times for wait in seen.waits), 0.5, ".3g"),
}


def _shapes(good: Profile, slow: Profile) -> Iterator[Behaviour]:
    """Of the function whose largest input has grown most."""
    largest: list[dict[str, Tensor]] = [{}, {}]
    for own, seen in zip(largest, (good, slow), strict=True):
        for call in seen.torch_calls or ():
            for tensor in call.all_tensors[:1]:
                own[call.name] = max(tensor, own.get(call.name, tensor), key=_size)
    pairs = [
        (name, largest[0][name], new) for name, new in largest[1].items() if name in largest[0]
    ]
    grown = [pair for pair in pairs if _size(pair[2]) > _MORE * _size(pair[1])]
    if grown and not (good.new_shapes or slow.new_shapes):
        name, old, new = max(grown, key=lambda pair: _size(pair[2]) - _size(pair[1]))
        yield Behaviour(f"input of {short_name(name)}", str(list(old.shape)), str(list(new.shape)))


def changed_options(good: Profile, slow: Profile) -> dict[str, object]:
    """Inductor's that both have, as the good cell has them."""
    old, new = good.inductor_options, slow.inductor_options
    return {
        name: own for name, own in old.items() if new.get(name, own) != own and "thread" not in name
    }


def differences_in_behaviour(good: Profile, slow: Profile) -> Iterator[Behaviour]:
    for what, read in TRAITS.items():
        if (old := read(good)) and (new := read(slow)) and old != new:
            yield Behaviour(what, old, new)
    yield from _shapes(good, slow)
    for name, value in slow.settings.items():
        if good.settings.get(name, value) != value and name not in ("sdpa", "grad", "dtype"):
            yield Behaviour(name, good.settings[name], value)
    has_both = good.torch_calls is not None and slow.torch_calls is not None
    for what, (count, least, form) in _COUNTS.items():
        low, high = sorted(counts := (count(good), count(slow)))
        if high >= max(_MORE * low, low + least) and (has_both or "calls" not in what):
            yield Behaviour(what, *(format(each, form) for each in counts))
    for name, own in list(changed_options(good, slow).items())[:_MOST_OPTIONS]:
        yield Behaviour(f"Inductor's {name}", str(own), str(slow.inductor_options[name]))
