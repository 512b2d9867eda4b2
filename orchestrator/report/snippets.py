"""An axis value as a line to paste into a program or a shell."""

import shlex

from ..model.axes import family
from ..model.axis_kinds import DEFAULT, INHERITED, LIBRARIES, UNSET
from ..spec.values import is_path, numbers, package_of
from ..worker.settings import SETTINGS


def setting_line(name: str, value: str) -> str:
    statement = SETTINGS[name].statement
    assert statement, f"set.{name} is no axis"
    return statement(value)


def line_for(axis: str, value: str, cuda: str | None) -> str | None:
    kind, name = family(axis), axis.partition(".")[2]
    if kind == "env" and value != INHERITED:
        return f"unset {name}" if value == UNSET else f"export {name}={shlex.quote(value)}"
    if name == "sdpa" and value != DEFAULT:
        back_end = "MATH" if value == "math" else f"{value.upper()}_ATTENTION"
        return f"with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.{back_end}): ..."
    if kind == "set" and value != DEFAULT:
        return setting_line(name, value)
    if axis in LIBRARIES and cuda and numbers(value) and not is_path(value):
        exact = value if value.count(".") == 3 else f"{value}.*"
        return f"pip install --no-deps '{package_of(axis, cuda, value)}=={exact}'"
    return None
