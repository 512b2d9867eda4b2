"""Some logged calls as one function on random data, with nothing of the user's in it. Pure."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence

from ...report.snippets import setting_line
from ...worker.results import CallLog, LoggedCall, Tensor
from . import programs

_OPERATORS = {
    "__getitem__": "{}[{}]",
    "__setitem__": "{}[{}] = {}",
    "__rsub__": "{1} - {0}",
    "__rdiv__": "{1} / {0}",
    "__rtruediv__": "{1} / {0}",
    "__rpow__": "{1} ** {0}",
}
_LONGEST_STRETCH, _FEWEST_CALLS, _MOST_CALLS = 40, 3, 1500

_TIMING = """
inputs = make_inputs()
wanted = [x for x in inputs if x.requires_grad]
gradients = [torch.randn_like(y) for y in run(*inputs) if y.requires_grad]

def step():
    outputs = [y for y in run(*inputs) if y.requires_grad]
    if outputs:
        torch.autograd.grad(outputs, wanted, gradients, allow_unused=True)
"""
_RESULTS = """
def weighted_sum(y):
    weights = torch.arange(y.numel(), dtype=torch.float64, device=y.device).cos()
    return (y.double() * weights.view(y.shape)).sum()

def results(function, convert=lambda x: x):
    inputs = [
        convert(x.detach()).requires_grad_(x.requires_grad) if x.is_floating_point() else x
        for x in make_inputs()
    ]
    found = {f"output {n}": y for n, y in enumerate(function(*inputs))}
    if losses := [weighted_sum(y) for y in found.values() if y.requires_grad]:
        sum(losses).backward()
    found.update({f"gradient of x{n}": x.grad for n, x in enumerate(inputs) if x.grad is not None})
    return {name: y.detach().double() for name, y in found.items()}
"""
_NUMBERS = """
def report():
    try:
        name, exact = "float64", results(function, lambda x: x.double())
    except RuntimeError:  # it names its own dtypes
        name, exact = "eager mode", results(function)
    for key, y in results(run).items():
        size = y.norm().item() or 1
        error = (y - exact[key]).norm().item() / (exact[key].norm().item() or 1)
        digest = f"norm {size:.8g}, checksum {weighted_sum(y) / size:.8f}"
        yield error, f"{key}: {digest}, off {name} by {error:.1e}"
"""


def can_be_written(call: LoggedCall) -> bool:
    """Random ones are left out, since compiled code draws other numbers than eager mode does."""
    are_reachable = len(call.outputs) == 1 or all(call.picks)
    return (
        call.described is not None and bool(call.outputs) and are_reachable and not call.is_random
    )


class _Function:
    def __init__(self, log: CallLog, calls: Sequence[LoggedCall]) -> None:
        self._log, self._names = log, dict[int, str]()
        self.inputs: list[str] = []
        self._unused: dict[int, None] = {}
        self._fresh = itertools.count()
        self.body = [line for call in calls for line in self._lines(call)]
        self.outputs = [self._names[number] for number in self._unused]

    def _name(self, number: int, tensor: Tensor, grad_enabled: bool) -> str:
        self._unused.pop(number, None)
        if number not in self._names:
            self._names[number] = f"x{len(self.inputs)}"
            self.inputs.append(programs.expression(tensor, grad_enabled))
        return self._names[number]

    def _lines(self, call: LoggedCall) -> Iterator[str]:
        assert call.described is not None
        own, numbers, names = self._log.described[call.described], iter(call.inputs), []
        for entry in own.tensors:
            tensors = [entry] if isinstance(entry, Tensor) else entry
            inner = ", ".join(self._name(next(numbers), t, own.grad_enabled) for t in tensors)
            names.append(inner if isinstance(entry, Tensor) else f"[{inner}]")
        short = own.name.rpartition(".")[2]
        changes_it = (
            own.changes_its_input or short == "__setitem__" or "inplace=True" in own.arguments
        )
        if changes_it and names[:1] and names[0].startswith("x"):
            yield f"{names[0]} = {names[0]}.clone()"
        text = programs.written(own, names)
        if short in _OPERATORS:
            text = _OPERATORS[short].format(*(each.format(*names) for each in own.arguments))
        if short == "__setitem__":
            yield text
            text = names[0]
        result = f"y{next(self._fresh)}" if call.outputs else "_"
        yield f"{result} = {text}"
        for number, pick in zip(call.outputs, call.picks, strict=True):
            self._names[number], self._unused[number] = result + pick, None


def function_for(log: CallLog, calls: Sequence[LoggedCall], options: str | None = None) -> str:
    """It defines `make_inputs`, `function`, and `run`: that, compiled if there are `options`."""
    made, own = _Function(log, calls), [log.described[call.described or 0] for call in calls]
    device = next((t.device for call in own for t in call.all_tensors if t.device != "cpu"), "cpu")
    body = "\n".join(made.body)
    if cast := next((call.autocast for call in own if call.autocast), None):
        body = f'with torch.autocast("{device}", dtype={cast}):\n{textwrap.indent(body, "    ")}'
    lines = [
        "import torch",
        *(["import torch.nn.functional as F"] if "F." in body else []),
        *(setting_line(name, value) for name, value in own[0].settings.items()),
        "\ndef make_inputs():\n    torch.manual_seed(0)\n    return [",
        *(f"        {text}," for text in made.inputs),
        f"    ]\n\ndef function({', '.join(f'x{n}' for n in range(len(made.inputs)))}):",
        textwrap.indent(f"{body}\nreturn [{', '.join(made.outputs)}]", "    "),
        f"\nrun = {'function' if options is None else f'torch.compile(function{options})'}",
    ]
    return "\n".join(lines) + "\n"


def timed(function: str) -> str:
    return function + _TIMING


def checked(function: str) -> str:
    """It prints each result and each gradient in a line, with its error."""
    return f"{function}{_RESULTS}{_NUMBERS}\nfor _, line in report():\n    print(line)\n"


def with_its_error(function: str) -> str:
    """For worker/inspecting/trials.py."""
    return (
        f"{function}{_RESULTS}{_NUMBERS}\ndef symptom():\n    return sum(e for e, _ in report())\n"
    )


def called(function: str) -> str:
    return f'{function}\nrun(*make_inputs())\nprint("It works.")\n'


def in_region(log: CallLog, region: int) -> list[LoggedCall]:
    own = (call for call in log.calls if call.region == region and call.forward is None)
    return list(filter(can_be_written, own))[:_MOST_CALLS]


def first_stretch(log: CallLog, lines: Sequence[str]) -> list[LoggedCall]:
    """From the first call on one of those lines to the last, before they come round again."""
    first = next((call for call in log.calls if call.region and call.within in lines), None)
    calls = in_region(log, first.region) if first else []
    places = [place for place, call in enumerate(calls) if call.within in lines]
    kept, left = places[:1], set[str | None]()
    for before, place in itertools.pairwise(places):
        if place > before + 1 or calls[place].within != calls[before].within:
            left.add(calls[before].within)
        if (calls[place].within in left and place > before + 2) or place > places[
            0
        ] + _LONGEST_STRETCH:
            break
        kept.append(place)
    return calls[kept[0] : kept[-1] + 1] if kept else []


def windows(count: int) -> list[tuple[int, int]]:
    """All calls, then halves, quarters and so on, which overlap by half."""
    found, size = [(0, count)], count
    while size > _FEWEST_CALLS:
        size = (size + 1) // 2
        starts = {*range(0, count - size, max(size // 2, 1)), count - size}
        found += [(start, start + size) for start in sorted(starts)]
    return found
