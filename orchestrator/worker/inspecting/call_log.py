"""Logs each torch call in order: which results it takes and, if asked, a digest of their numbers.

A call of compiled code is logged as one, unless the program is to run eagerly.
"""

from __future__ import annotations

import contextlib
import functools
import random
import re
import sys
import time
import weakref
from typing import Any, Callable, Iterator, Mapping, Sequence

from ..protocol import Profiled
from ..results import COMPILED, CallLog, LoggedCall, Profile, RecordedCall, Value
from ..script.compiled_calls import Compiled, around_compiled_calls
from ..script.imports import around_import
from ..script.torch_state import is_capturing_a_graph
from .arguments import Arguments, Unwritable, is_plain_tensor, public_name, without_defaults
from .recorder import described
from .stack import LIBRARY, USER, Places
from .sums import value_of
from .survey import survey
from .torch_calls import TorchCalls, autocast_type, can_be_watched, is_left_out, tensors_in

_MOST_CALLS, _MOST_SECONDS = 20_000, 45.0  # spent on the log itself
_UNINITIALIZED = re.compile(r"(new_)?empty(_like|_strided)?")
_PLAIN_OPTIONS = ("fullgraph", "dynamic", "backend", "mode", "options")
_SEEN = "logged by matrix"


def seed(torch: Any) -> None:
    """So that a program that doesn't do it draws the same numbers in every process."""

    @contextlib.contextmanager
    def seeding(module: Any) -> Iterator[None]:
        yield
        module.seed(0)

    random.seed(0)
    getattr(torch, "manual_seed", int)(0)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(0)
    else:
        around_import("numpy.random", seeding)


def _node_of(tensor: Any) -> Any:
    """torch refuses to tell that of a view that was made without gradients, and then changed."""
    with contextlib.suppress(RuntimeError):
        return tensor.grad_fn


def _options_text(options: Mapping[str, Any]) -> str:
    plain = (bool, str, dict)
    kept = ((key, own) for key, own in options.items() if key in _PLAIN_OPTIONS)
    return "".join(f", {key}={own!r}" for key, own in kept if isinstance(own, plain))


class CallLogger:
    def __init__(
        self, places: Places, device: str, how: Profiled, stop: Callable[[], None]
    ) -> None:
        self._places, self._device, self._how, self._stop = places, device, how, stop
        self._has_sums = how.subject == "numbers"
        self._log: list[LoggedCall] = []
        self._values: list[Value] = []
        self._numbers: dict[int, tuple[Any, int, int]] = {}  # by id: the tensor, version and place
        self._described: list[RecordedCall] = []
        self._kinds: dict[object, int | None] = {}
        self._backward: dict[int, int] = {}  # by a call's place: that of its backward pass
        self._gradients: dict[int, dict[str, dict[int, Value]]] = {}  # by that
        self._options: list[str] = []
        self._raised: LoggedCall | None = None
        self._calls: TorchCalls | None = None
        self._region, self._seconds, self.is_cut = 0, 0.0, False

    def meet(self, torch: Any, given: Mapping[str, str]) -> None:
        self._torch, self._given = torch, given
        if can_be_watched(torch):
            seed(torch)
            self._calls = TorchCalls(torch, self._call)
            around_compiled_calls(torch, self._compiled_call)
            self._calls.start()

    def _number_of(self, tensor: Any, is_new: bool = False) -> int:
        version = 0 if tensor.is_inference() else tensor._version
        known = self._numbers.get(id(tensor))
        if is_new or not known or known[0]() is not tensor or known[1] != version:
            known = self._numbers[id(tensor)] = weakref.ref(tensor), version, len(self._values)
            self._values.append(value_of(self._torch, tensor, self._has_sums))
        return known[2]

    def _plain(self, value: Any) -> list[Any]:
        return [t for t in tensors_in(self._torch, value) if is_plain_tensor(self._torch, t)]

    def _describe(self, name: str, args: Any, kwargs: Any) -> tuple[int | None, list[Any]]:
        """Its place among the described, and its tensors in that description's order."""
        torch, arguments = self._torch, Arguments(self._torch, reads_data=False)
        try:
            texts = arguments.texts(args, kwargs)
        except (Unwritable, RuntimeError, TypeError):
            return None, self._plain((args, kwargs))
        state = torch.is_grad_enabled(), autocast_type(torch, self._device)
        if (key := (name, *texts, *arguments.tensors, state)) not in self._kinds:
            call = described(torch, name, args, kwargs, self._device, self._given)
            self._kinds[key] = len(self._described) if call else None
            self._described += [call] if call else []
        return self._kinds[key], arguments.objects

    def _generators(self) -> list[Any]:
        cuda = self._torch.cuda
        return [
            self._torch.get_rng_state(),
            *([cuda.get_rng_state()] if cuda.is_initialized() else []),
        ]

    def _entry(self, name: str, tensors: Sequence[Any], kind: int | None = None) -> LoggedCall:
        frame, inputs = sys._getframe(), tuple(map(self._number_of, tensors))
        lines = self._places.line_in(frame, USER), self._places.line_in(frame, USER, LIBRARY)
        return LoggedCall(name, inputs, (), *lines, kind, region=self._region)

    def _note_gradients(self, call: int, taken: Any, given: Any, results: Any, own: Any) -> None:
        """A hook of one node. `taken` and `given` map its slots to the call's tensors."""
        if self.is_cut:
            return
        if call not in self._backward:
            self._backward[call] = len(self._log)
            self._log.append(self._log[call]._replace(forward=call, is_random=False))
        noted = self._gradients.setdefault(self._backward[call], {"inputs": {}, "outputs": {}})
        for kind, slots, gradients in (("inputs", taken, own), ("outputs", given, results)):
            for slot, place in slots:
                for gradient in self._plain(gradients[slot : slot + 1]):
                    value, before = value_of(self._torch, gradient), noted[kind].get(place)
                    if before and kind == "outputs":  # several nodes add to one input's
                        value = value._replace(sums=tuple(map(sum, zip(before.sums, value.sums))))
                    noted[kind][place] = value

    def _await_gradients(self, edges: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Hooks the nodes that the latest call made. `edges` led to its inputs before it ran."""
        places = {edge: place for place, edge in enumerate(edges)}
        older = {node for node, _ in edges}
        waiting = list(filter(None, map(_node_of, outputs)))
        while waiting:
            if (node := waiting.pop()) in older or _SEEN in node.metadata:
                continue
            node.metadata[_SEEN], given = True, []
            for slot, (child, number) in enumerate(node.next_functions):
                leaf = getattr(child, "variable", None)
                if leaf is not None or child in older or (child and _SEEN in child.metadata):
                    edge = (child, number) if leaf is None else (id(leaf), 0)
                    given.append((slot, places.setdefault(edge, len(places) + len(edges))))
                elif child:
                    waiting.append(child)
            taken = [(t.output_nr, place) for place, t in enumerate(outputs) if _node_of(t) is node]
            if taken or given:
                hook = functools.partial(self._note_gradients, len(self._log) - 1, taken, given)
                node.register_hook(hook)

    def _logged(self, entry: LoggedCall, tensors: Sequence[Any], run: Callable[[], Any]) -> Any:
        edges = [(_node_of(t), t.output_nr) if _node_of(t) else (id(t), 0) for t in tensors]
        before = self._generators()
        self._seconds += time.perf_counter()
        try:
            returned = run()
        except Exception:
            self._raised = entry
            raise
        finally:
            self._seconds -= time.perf_counter()
        is_in_place = entry.name.endswith("__setitem__")
        outputs = tensors[:1] if is_in_place else self._plain(returned)
        if _UNINITIALIZED.fullmatch(entry.name.rpartition(".")[2]) and self._has_sums:
            for output in outputs:
                output.detach().zero_()
        parts = returned if isinstance(returned, (list, tuple)) else ()
        picks = [next((f"[{n}]" for n, p in enumerate(parts) if p is t), "") for t in outputs]
        self._log.append(
            entry._replace(
                outputs=tuple(self._number_of(output, is_new=True) for output in outputs),
                picks=tuple(picks),
                is_random=not all(map(self._torch.equal, before, self._generators())),
            )
        )
        if self._has_sums:
            self._await_gradients(edges, outputs)
        return returned

    @contextlib.contextmanager
    def _within_limits(self) -> Iterator[None]:
        self._seconds -= time.perf_counter()
        try:
            yield
        finally:
            self._seconds += time.perf_counter()
        if len(self._log) > _MOST_CALLS or self._seconds > _MOST_SECONDS:
            self.end()

    def end(self) -> None:
        self.is_cut = True
        self._stop()

    def _call(self, function: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        torch, run = self._torch, functools.partial(function, *args, **kwargs)
        if (
            self.is_cut
            or is_left_out(function)
            or (self._how.subject == "calls" and not self._region)
        ):
            return run()
        if torch.cuda.is_initialized() and is_capturing_a_graph(torch.cuda):
            return run()
        name, own = (
            public_name(torch, function) or str(function),
            without_defaults(function, kwargs),
        )
        if self._how.subject == "crash":
            try:
                return run()
            except Exception:
                with contextlib.suppress(RuntimeError):  # after a CUDA error
                    kind, tensors = self._describe(name, args, own)
                    self._raised = self._entry(name, tensors, kind)
                raise
        with self._within_limits():
            kind, tensors = self._describe(name, args, own)
            return self._logged(self._entry(name, tensors, kind), tensors, run)

    def _compiled_call(self, compiled: Compiled, args: Any, kwargs: Any) -> Any:
        assert self._calls
        if self._how.eager and (self._region or self.is_cut):
            return compiled.source(*args, **kwargs)
        if not self._calls.is_watching or self.is_cut:
            with self._calls.paused():
                return compiled.function(*args, **kwargs)
        self._options.append(_options_text(compiled.options))
        self._region = len(self._options)
        try:
            if self._how.eager:
                return compiled.source(*args, **kwargs)
            with self._calls.paused(), self._within_limits():
                owner = getattr(compiled.source, "__self__", compiled.source)
                weights = (
                    list(owner.parameters()) if isinstance(owner, self._torch.nn.Module) else []
                )
                tensors = [*self._plain((args, kwargs)), *self._plain(weights)]
                run = functools.partial(compiled.function, *args, **kwargs)
                return self._logged(self._entry(COMPILED, tensors), tensors, run)
        finally:
            self._region = 0

    def _with_its_gradients(self, place: int) -> LoggedCall:
        numbers = {}
        for kind, values in self._gradients[place].items():
            numbers[kind] = tuple(range(len(self._values), len(self._values) + len(values)))
            self._values += [values[key] for key in sorted(values)]
        call = self._log[place]
        return call._replace(inputs=(*numbers["inputs"], *call.inputs), outputs=numbers["outputs"])

    def result(self) -> Profile:
        if self._calls:
            self._calls.stop()
        places = range(len(self._log))
        calls = [
            self._with_its_gradients(n) if n in self._gradients else self._log[n] for n in places
        ]
        values, kinds, options = tuple(self._values), tuple(self._described), tuple(self._options)
        log = CallLog(tuple(calls), values, kinds, options, self._raised, self.is_cut)
        return survey(self._places)._replace(log=log if self._calls else None)
