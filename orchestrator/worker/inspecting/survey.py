"""What any process can tell of itself as it ends: its packages, its compiling and its exception."""

from __future__ import annotations

import ast
import contextlib
import linecache
import re
import sys
import traceback
from typing import Any

from .. import settings
from ..results import Profile, Raised
from ..script.torch_state import compiler_counters, graphs_compiled
from .packages import packages_in_use, variables_asked_for
from .stack import LIBRARY, TORCH, USER, Places, name_of

# Each is the sum of some of torch's own timers, less others that lie within those.
_PHASES = {
    "Dynamo's tracing": (r".*\.compile_inner", r"OutputGraph\.call_user_compiler"),
    "AOTAutograd": (
        r"create_aot_dispatcher_function",
        r".*\.fw_compiler_base|_recursive_joint_graph_passes",
    ),
    "Inductor's graph passes": (r"_recursive_(pre_grad|joint_graph|post_grad)_passes", ""),
    "Inductor's lowering": (r"GraphLowering\.run", ""),
    "Inductor's scheduling": (r"Scheduler\.__init__", ""),
    "Inductor's code generation": (r"Scheduler\.codegen", ""),
    "compiling the kernels": (
        r"GraphLowering\.compile_to_module",
        r"Scheduler\.(__init__|codegen)",
    ),
    "autotuning": (r"CachingAutotuner\.(benchmark_all_configs|coordinate_descent_tuning)", ""),
}


def _compile_phases() -> dict[str, float]:
    timers = getattr(sys.modules.get("torch._dynamo.utils"), "compilation_time_metrics", {})

    def seconds(pattern: str) -> float:
        return sum(sum(own) for name, own in timers.items() if re.fullmatch(pattern, name))

    phases = {name: seconds(whole) - seconds(less) for name, (whole, less) in _PHASES.items()}
    return {name: own for name, own in phases.items() if own > 0}


def inductor_options() -> dict[str, Any]:
    """Its switches and small numbers, if the program has compiled anything."""
    config = sys.modules.get("torch._inductor.config")
    if "torch._inductor.compile_fx" not in sys.modules or not hasattr(config, "get_config_copy"):
        return {}
    values = ((name, getattr(config, name, None)) for name in vars(config).get("_config", ()))
    return {name: value for name, value in values if isinstance(value, (bool, int))}


def _only_an_import(file: str, line: int, places: Places) -> str | None:
    """The statement, if it names no module of the user's."""
    text = linecache.getline(file, line).strip()
    with contextlib.suppress(SyntaxError, ValueError):
        (node,) = ast.parse(text).body
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        names += [node.module or ""] if isinstance(node, ast.ImportFrom) and not node.level else []
        if names and not any(map(places.is_a_module_of_the_users, names)):
            return text.partition("#")[0].strip()
    return None


def raised(error: BaseException | None, places: Places) -> Raised | None:
    if error is None:
        return None
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]
    owned = [(*places.of_file(frame.f_code.co_filename), frame.f_code, n) for frame, n in frames]
    users = [each for each in owned if each[0] == USER]
    inner = [each for each in owned if each[0] in (USER, LIBRARY, TORCH)]
    if not inner:
        return None
    _, file, code, line = inner[0]
    # What lacks a name is more often the one that changed than what asks for it.
    lacking = getattr(error, "name", None) if isinstance(error, ImportError) else None
    if (holder := getattr(error, "obj", None)) is not None:
        lacking = holder.__name__ if isinstance(holder, type(sys)) else type(holder).__module__
    modules = [lacking, *(own for owner, own, *_ in inner if owner != USER)]
    return Raised(
        name=f"import {file.rpartition('.')[0].replace('/', '.').replace('.__init__', '')}"
        if code.co_name == "<module>" and inner[0] not in users
        else name_of(code),
        where=f"{users[0][1]}:{users[0][3]}" if users else None,
        within=f"{file}:{line}",
        packages=tuple(dict.fromkeys(re.split(r"[./]", name)[0] for name in modules if name)),
        statement=_only_an_import(users[0][2].co_filename, users[0][3], places) if users else None,
    )


def survey(places: Places) -> Profile:
    # A break within a loop makes it give up on the function, and is counted apart.
    counters = compiler_counters()
    breaks = {**counters.get("unimplemented", {}), **counters.get("graph_break", {})}
    read, unset = variables_asked_for()
    return packages_in_use()._replace(
        settings=settings.read(torch) if (torch := sys.modules.get("torch")) else {},
        variables_read=read,
        unset_switches={name: places.of_file(file)[1] for name, file in unset.items()},
        graphs=graphs_compiled(),
        graph_breaks={why.strip().splitlines()[0][:120]: n for why, n in breaks.items()},
        compile_phases=_compile_phases(),
        inductor_options=inductor_options(),
        raised=raised(getattr(sys, "last_value", None), places),  # which nothing caught
    )
