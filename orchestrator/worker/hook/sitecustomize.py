"""First on a script's PYTHONPATH: applies `set.*` as torch is imported, and reports at exit.

It imports as little as it can at start-up, since some scripts are timed whole.
"""

from __future__ import annotations

import atexit
import importlib
import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent


def _worker_module(name: str) -> Any:
    sys.path.append(str(_HERE.parents[1]))
    try:
        return importlib.import_module(f"{_HERE.parent.name}.{name}")
    finally:
        sys.path.pop()


class _TorchHook:
    def __init__(self, request: dict[str, Any]) -> None:
        self._request = request
        self._searching = False
        self._profile: dict[str, Any] = {}
        self._problem: dict[str, str] | None = None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_then_apply(torch: Any) -> None:
                execute(torch)
                self._apply(torch)

            spec.loader.exec_module = execute_then_apply
        return spec

    def _apply(self, torch: Any) -> None:
        _worker_module("profilers").watch(torch)
        settings = _worker_module("settings")
        settings.skip_cudnn_check_if_asked(torch)
        try:
            settings.write(torch, self._request["settings"])
        except (settings.Unsupported, RuntimeError) as error:
            status = "skipped" if isinstance(error, settings.Unsupported) else "failed"
            self._problem = {"status": status, "reason": str(error)}
            raise SystemExit(str(error)) from None
        if self._request["profile"]:
            self._recording = _worker_module("kernels").Recording(torch)
            # Before torch's own exit handlers take its state apart.
            atexit.register(lambda: self._profile.update(profile=self._recording.stop(1)))

    def report(self) -> None:
        if "torch" not in sys.modules and not self._problem:
            return
        facts = {**_worker_module("fingerprint").of_process(), **self._profile}
        if self._problem:
            facts["problem"] = self._problem
        draft = Path(self._request["reports"], str(os.getpid()))
        draft.write_text(json.dumps(facts))
        draft.rename(draft.with_suffix(".json"))


def _run_the_shadowed_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if Path(entry) != _HERE]
    ours = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
    else:
        sys.modules["sitecustomize"] = ours


if __name__ == "sitecustomize":
    _hook = _TorchHook(json.loads(os.environ["MATRIX_HOOK"]))
    sys.meta_path.insert(0, _hook)
    atexit.register(_hook.report)
    _run_the_shadowed_sitecustomize()
