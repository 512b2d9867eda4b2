"""The time of each kernel in Inductor's generated code, with the lines that it came from."""

from __future__ import annotations

import ast
import json
import re
import sys
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, Iterator

from ..origins import MARK
from ..results import Origin, Site
from .sites import RangeTimer
from .stack import Places

_CALLERS = re.compile(r"call|partition_\d+")
_GENERATED = re.compile(r"(?:cpp|triton)_\w+")
_CALLED = re.compile(
    r"(?:\w+ = )?(?:(cpp_\w+)|(\w+)\.run|((?:extern_kernels|torch\.ops|aten)\.[\w.]+))\("
)
_NO_CODE = re.compile(
    r"(?ms)^\s*#[^\n]*\n|^(?:import|from) [^\n]*\n"
    r"|^\s*(?:filename|triton_meta|inductor_meta)=[^\n]*\n|^\s*\n"
)
_LONGEST_CODE = 20_000
_RANGE = "_matrix_range"


def _generated_modules() -> list[ModuleType]:
    cache = getattr(sys.modules.get("torch._inductor.codecache"), "PyCodeCache", None)
    modules = [*getattr(cache, "modules", ()), *getattr(cache, "cache", {}).values()]
    return [module for module in dict.fromkeys(modules) if hasattr(module, "call")]


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from _codes_in(each)


class _Ranges(ast.NodeTransformer):
    """Puts each call of a kernel in a `with`, in the order of the text."""

    def __init__(self, source: str, timer: RangeTimer, places: Places) -> None:
        self._lines, self._timer, self._places = source.split("\n"), timer, places
        self._read = 0  # lines that have been searched for marks
        self._fused: list[Origin] = []
        self._of_an_extern: list[Origin] = []
        self._code: dict[str, str] = {}  # by kernel

    def _origin(self, operator: str, dtype: str, users: Any, inner: Any) -> Origin:
        where = users and self._places.line_now(*users)
        within = where if inner == users else inner and f"{inner[0]}:{inner[1]}"
        statement = f"{Path(inner[0]).name} {inner[2]}" if inner else ""
        return Origin(operator, dtype, where, within, statement)

    def _read_marks_before(self, line: int) -> None:
        for text in map(str.strip, self._lines[self._read : line]):
            if text.startswith(MARK):
                is_extern, fields = json.loads(text[len(MARK) :])
                origins = [self._origin(*each) for each in fields]
                if is_extern:
                    self._of_an_extern = origins
                else:  # on a CPU, one function holds all the loops up to the next extern call
                    self._fused += origins
        self._read = line

    def _site_of(self, called: re.Match[str], text: str) -> Site:
        name = called[1] or called[2] or called[3]
        if _GENERATED.fullmatch(name):
            origins, self._fused = self._fused, []
            text, name = (
                self._code.get(name, "").replace(name, "kernel"),
                re.sub(r"_\d+$", "", name),
            )
        else:
            origins = self._of_an_extern
            name = re.sub(r"^(extern_kernels|torch\.ops\.aten|aten)\.|\.default$", "", name)
            text = re.sub(r"\b(buf|primals_|arg)\d+(_1)?\b", "x", text)
        origins = list(dict.fromkeys(origins)) or [Origin(name, "", None, None, "")]
        return Site(name, None, origins=tuple(origins), code=text[:_LONGEST_CODE])

    def _statement(self, node: ast.stmt) -> ast.stmt:
        text = self._lines[node.lineno - 1].strip()
        if not node.col_offset:
            constants = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
            code = max((each for each in constants if isinstance(each, str)), key=len, default="")
            self._code[text.partition(" ")[0]] = _NO_CODE.sub("", code)
        elif called := _CALLED.match(text):
            self._read_marks_before(node.lineno)
            number = self._timer.number_of(self._site_of(called, text))
            block: Any = ast.parse(f"with {_RANGE}({number}): pass").body[0]
            for each in ast.walk(block):
                ast.copy_location(each, node)
            block.body = [node]
            return block  # type: ignore[no-any-return]
        return node

    visit_Assign = visit_Expr = _statement


class CompiledTimer(RangeTimer):
    """Swaps in a copy of the generated code that has ranges, so nothing is compiled again."""

    def __init__(self, torch: Any, places: Places) -> None:
        super().__init__(torch)
        for module in _generated_modules():
            source = Path(str(module.__file__)).read_text(encoding="utf-8")
            tree = _Ranges(source, self, places).visit(ast.parse(source))
            vars(module)[_RANGE] = self.range
            for code in _codes_in(compile(tree, str(module.__file__), "exec")):
                function = getattr(module, code.co_name, None)
                function = getattr(function, "__func__", function)
                if _CALLERS.fullmatch(code.co_name) and isinstance(function, FunctionType):
                    self._undoing.callback(setattr, function, "__code__", function.__code__)
                    function.__code__ = code
