"""Axes: the things that vary. Values are text as typed, or None where an axis doesn't apply."""

from collections.abc import Collection, Mapping

from .text import redact

Axes = Mapping[str, str | None]

UNSET = "unset"
DEFAULT = "default"
BUNDLED = "bundled"
INHERITED = "(inherited)"  # an env.* axis that one setup names and another leaves out

_LEFT_OUT = {
    "torch": "latest",
    "install": "wheel",
    "cuda": DEFAULT,
    "cudnn": BUNDLED,
    "base": "cuda",
    "python": DEFAULT,
    "runtime": "auto",
    "host": "local",
    "build": UNSET,
    "pip": DEFAULT,
    "source": UNSET,
    "env": INHERITED,
    "set": DEFAULT,
}
FAMILIES = ("build", "pip", "source", "env", "set")
PLAIN = tuple(name for name in _LEFT_OUT if name not in FAMILIES)


def family(axis: str) -> str:
    return axis.partition(".")[0]


def left_out_value(axis: str) -> str:
    return _LEFT_OUT[family(axis)]


def needs_environment(axis: str) -> bool:
    return family(axis) not in ("env", "set", "host")


def members(axes: Axes, name: str) -> dict[str, str]:
    """The values that a cell gives to one family, such as `env`, by the name after the dot."""
    return {
        axis.partition(".")[2]: value
        for axis, value in axes.items()
        if family(axis) == name and value is not None and value != _LEFT_OUT[name]
    }


def describe(axes: Axes, only: Collection[str] | None = None) -> str:
    shown = (
        f"{axis}={value}"
        for axis, value in axes.items()
        if value is not None and (only is None or axis in only)
    )
    return redact(" ".join(shown))
