"""Holds a script that was started early, once it has imported the libraries that it begins with.

None of the user's own code runs before that, so no clock of theirs sees the wait.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Any

from ..inspecting.stack import Places
from .pipes import wait_for_an_order

_PREPARES = re.compile(r"(os\.environ|sys\.path|warnings\.\w+)\b")  # for the imports after it


def leading_imports(source: str) -> int:
    """How many imports come before the first statement that does anything else."""
    count = 0
    for node in ast.parse(source).body:
        is_a_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            count += len(node.names) if isinstance(node, ast.Import) else 1
        elif not (is_a_docstring or _PREPARES.match(ast.get_source_segment(source, node) or "")):
            break
    return count


class Gate:
    def __init__(self, folder: Path, files: str) -> None:
        self._folder, self._places, self._pid = folder, Places(files, files), os.getpid()
        self._left: int | None = None
        self._is_open = False
        self._original, builtins.__import__ = builtins.__import__, self._import

    def wait(self) -> None:
        if not self._is_open and os.getpid() == self._pid:
            self._is_open = True
            if builtins.__import__ == self._import:
                builtins.__import__ = self._original
            wait_for_an_order(self._folder)

    def guard_the_gpu(self, torch: Any) -> None:
        """Some libraries start CUDA as they are imported."""
        with contextlib.suppress(AttributeError):
            torch.cuda._lazy_call(self.wait)

    def _may_run_ahead(self, name: str, level: int) -> bool:
        with contextlib.suppress(AttributeError, OSError, SyntaxError, TypeError, ValueError):
            if self._left is None:
                script: Any = sys.modules["__main__"].__file__
                self._left = leading_imports(
                    importlib.util.decode_source(Path(script).read_bytes())
                )
            self._left -= 1
            return self._left >= 0 and not level and not self._places.is_a_module_of_the_users(name)
        return False

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        is_watched = not self._is_open and globals is vars(sys.modules["__main__"])
        if is_watched and not self._may_run_ahead(name, level):
            self.wait()
        module = self._original(name, globals, locals, fromlist, level)
        if is_watched and not self._left:
            self.wait()
        return module
