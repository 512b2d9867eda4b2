"""Plants a fault in torch or in a library, as if a release had brought it.

PLANT is one of these:

OPERATOR SECONDS             slower by so much for each element of its first argument
wrong OPERATOR FACTOR        its result is multiplied by that
lowering OPERATOR COUNT      Inductor's code for it takes so many more sines
edit MODULE FUNCTION CODE    that function, or with "-" the module, begins with this statement
"""

import ast
import importlib.machinery
import os
import sys
import time
from collections.abc import Callable
from typing import Any

KEPT = []  # an operator is restored when its library is collected, and a leak is put here


def _operator(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(sys.modules["torch"].ops.aten, packet), overload or "default")


def _around(name: str, action: Callable[[Any, Callable[[], Any]], Any]) -> None:
    torch, operator = sys.modules["torch"], _operator(name)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        rest = keys.remove(torch._C.DispatchKey.BackendSelect)
        return action(args[0], lambda: operator.redispatch(rest, *args, **kwargs))

    KEPT.append(library := torch.library.Library("aten", "IMPL"))
    library.impl(name, kernel, "BackendSelect", with_keyset=True)


def before(name: str, action: Callable[[int], object]) -> None:
    """`action` is told the size of the first argument at each call."""

    def around(first: Any, run: Callable[[], Any]) -> Any:
        action((first[0] if isinstance(first, list) else first).numel())
        return run()

    _around(name, around)


def _slow(name: str, seconds: str) -> None:
    def spin(elements: int) -> None:
        if (cuda := sys.modules["torch"].cuda).is_initialized():  # whose inputs are far larger
            cuda._sleep(int(min(elements * float(seconds), 0.01) * 1.7e9))
            return
        end = time.perf_counter() + elements * float(seconds)
        while time.perf_counter() < end:
            pass

    before(name, spin)


def _wrong(name: str, factor: str) -> None:
    def around(_: Any, run: Callable[[], Any]) -> Any:
        result = run()
        parts = result if isinstance(result, tuple) else [result]
        next(part for part in parts if part is not None).mul_(float(factor))
        return result

    _around(name, around)


def _lower(module: Any, name: str, amount: str) -> None:
    """Only while `pattern_matcher` is on, so that one of Inductor's options cures it."""
    table, operator = module.lowerings, _operator(name)
    original = table[operator]

    def lowering(*args: Any, **kwargs: Any) -> Any:
        result, ops = original(*args, **kwargs), module.ops

        def changed(value: Any) -> Any:
            waste = value
            for _ in range(int(amount)):
                waste = ops.sin(waste)
            return ops.add(value, ops.mul(waste, ops.constant(1e-30, result.get_dtype())))

        return module.make_pointwise(changed)(result) if module.config.pattern_matcher else result

    table[operator] = lowering


def _edited(source: str, function: str, code: str) -> ast.Module:
    node: Any = (tree := ast.parse(source))
    for name in function.split(".") if function != "-" else ():
        node = next(each for each in node.body if getattr(each, "name", "") == name)
    new = ast.parse(f"import plant; {code}").body
    for each in (inner for statement in new for inner in ast.walk(statement)):
        ast.copy_location(each, node if function != "-" else node.body[-1])
    place = 0 if function != "-" else len(node.body)
    node.body[place:place] = new
    return tree


class _Planter:
    def __init__(self, how: str, *words: str) -> None:
        self._how, self._words = how, words
        lowers = how == "lowering"
        self._module = (
            words[0] if how == "edit" else "torch._inductor.lowering" if lowers else "torch"
        )

    def find_spec(self, name: str, path: Any = None, *_: Any) -> Any:
        if name != self._module:
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        load, how, words = spec.loader.exec_module, self._how, self._words

        def load_and_plant(module: Any) -> None:
            if how == "edit":
                tree = _edited(spec.loader.get_source(name), *words[1:])
                return exec(compile(tree, spec.origin, "exec"), vars(module))
            load(module)
            if name != "torch":
                return _lower(module, *words)
            return _wrong(*words) if how == "wrong" else _slow(how, *words)

        spec.loader.exec_module = load_and_plant
        return spec


if "PLANT" in os.environ:
    sys.meta_path.insert(0, _Planter(*os.environ["PLANT"].split(maxsplit=3)))
