"""Has Inductor write, before each kernel that it calls, which lines that came from.

They are comments, so the code is the same. Every process writes them, since any may fill the cache.
"""

from __future__ import annotations

import contextlib
import json
import re
from typing import Any, Iterator

from .script.imports import around_import

MARK = "# origins "
_FRAME = re.compile(r'File "(.+)", line (\d+), in .*\n(?!\s*File ")\s*(.*)')
_WRITE_PYTHON = ("PythonWrapperCodegen", "SubgraphPythonWrapperCodegen", "WrapperCodeGen")


def _origins_of(node: Any, places: Any) -> Iterator[list[Any]]:
    """The fields of each `Origin`."""
    from .inspecting.stack import LIBRARY, TORCH, USER

    nodes = {each for part in node.get_nodes() if part.node for each in part.node.origins}
    if node.is_extern() and getattr(node.node, "origin_node", None) is not None:
        nodes = {node.node.origin_node}  # the others only make views of its arguments
    for each in sorted(nodes, key=lambda each: each.name):
        operator = each.meta.get("original_aten", each.target)
        if each.op != "call_function" or (getattr(operator, "is_view", False) and len(nodes) > 1):
            continue
        frames = _FRAME.findall(each.meta.get("stack_trace") or "")[::-1]
        owned = [(*places.of_file(file), int(line), text) for file, line, text in frames]
        inner = [f for f in owned if f[0] in (USER, LIBRARY)] or [f for f in owned if f[0] == TORCH]
        users = [frame for frame in owned if frame[0] == USER]
        name = getattr(operator, "__name__", str(operator)).partition(".")[0]
        dtype = str(getattr(each.meta.get("val"), "dtype", "")).rpartition(".")[2]
        yield [name, dtype, *(list(own[0][1:]) if own else None for own in (users, inner))]


def mark_generated_code(files: str, folder: str) -> None:
    @contextlib.contextmanager
    def importing(module: Any) -> Iterator[None]:
        yield
        from .inspecting.stack import Places

        places, enter = Places(files, folder), getattr(module.Scheduler, "enter_context", None)

        def enter_context(scheduler: Any, node: Any) -> Any:
            # These are torch's internals. Where they have changed, kernels only lack their lines.
            with contextlib.suppress(Exception):
                wrapper = module.V.graph.wrapper_code
                if type(wrapper).__name__ in _WRITE_PYTHON and "Nop" not in type(node).__name__:
                    mark = [node.is_extern(), list(_origins_of(node, places))]
                    wrapper.writeline(MARK + json.dumps(mark))
            return enter and enter(scheduler, node)

        module.Scheduler.enter_context = enter_context

    around_import("torch._inductor.scheduler", importing)
