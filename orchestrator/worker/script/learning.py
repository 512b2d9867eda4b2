"""Inside a script: the loss and the size of the gradients in its first steps, as its output."""

from __future__ import annotations

import math
from typing import Any

from . import step_hooks
from .compiled_calls import is_being_traced
from .timeline import OPTIMIZER
from .torch_state import is_capturing_a_graph

# Later ones would differ by rounding alone, which training makes grow.
_FIRST_STEPS = 3


class Learning:
    def __init__(self, torch: Any) -> None:
        self._torch, self._is_tracing = torch, is_being_traced(torch)
        self._losses: list[float] = []
        self._norms: list[float] = []
        self._dtypes: set[Any] = {torch.float32}
        self._original = torch.autograd.backward

        def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            if not self._is_tracing():
                self._note_the_loss(tensors)
            return self._original(tensors, *args, **kwargs)

        torch.autograd.backward = backward
        step_hooks.watch_optimizers(torch, self)

    def _may_read(self, so_far: list[float]) -> bool:
        cuda = self._torch.cuda
        return len(so_far) < _FIRST_STEPS and not (
            cuda.is_initialized() and is_capturing_a_graph(cuda)
        )

    def _note_the_loss(self, loss: Any) -> None:
        if (
            isinstance(loss, self._torch.Tensor)
            and loss.numel() == 1
            and self._may_read(self._losses)
        ):
            self._losses.append(float(loss.detach()))
            self._dtypes.add(loss.dtype)

    def note_work(self, kind: str) -> None:
        """It has no clock to start."""

    def note_optimizer(self) -> None:
        """Only its steps count."""

    def note_step(self, kind: str, source: Any, identity: object = None) -> None:
        if kind == OPTIMIZER and self._may_read(self._norms) and hasattr(source, "param_groups"):
            own = (p.grad for group in source.param_groups for p in group["params"])
            gradients = [each for each in own if each is not None]
            self._norms.append(math.hypot(*(float(each.float().norm()) for each in gradients)))
            self._dtypes |= {each.dtype for each in gradients if each.is_floating_point()}

    def result(self) -> dict[str, Any] | None:
        if not self._losses:
            return None
        pairs = [("loss", self._losses), ("norm of the gradients", self._norms)]
        named = {
            f"the {name} in step {step + 1}": own[step]
            for step in range(_FIRST_STEPS)
            for name, own in pairs
            if step < len(own)
        }
        coarsest = max(self._dtypes, key=lambda dtype: self._torch.finfo(dtype).eps)
        return {
            "dtype": str(coarsest).rpartition(".")[2],
            "names": list(named),
            "values": [value if math.isfinite(value) else None for value in named.values()],
        }
