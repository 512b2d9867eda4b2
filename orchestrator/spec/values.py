"""Which axes exist, which values they take, and what those values mean."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal

from packaging.utils import canonicalize_name

from ..model.axes import FAMILIES, PLAIN, Axes, kind_of, members
from ..model.axis_kinds import (
    AXIS_KINDS,
    BUNDLED,
    DEFAULT,
    DOCKERFILE,
    LISTED,
    NONE,
    UNSET,
    AxisKind,
)
from ..model.errors import suggest
from ..worker.settings import AXIS_SETTINGS, ON_OR_OFF

_SWITCH_WORDS = {"on": "on", "true": "on", "off": "off", "false": "off"}
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PACKAGE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?")
_RELEASE = re.compile(r"v?(\d+\.\d+(?:\.\d+)?)(?:\+(cpu|cu\d{3}))?")
_COUNT = r"default|[1-9]\d{0,3}"

TorchKind = Literal["release", "latest", "nightly", "wheel", "ref", "none", "listed"]
_TORCH_WORDS: dict[str, TorchKind] = {
    "latest": "latest",
    "nightly": "nightly",
    NONE: "none",
    LISTED: "listed",
}


@dataclass(frozen=True)
class TorchValue:
    kind: TorchKind
    text: str = ""  # the version, the date as YYYYMMDD, the wheel's place, or the ref
    variant: str | None = None  # from 2.7.0+cu128


def parse_torch(value: str) -> TorchValue:
    """It also takes a nightly's or a source build's version, as torch prints it."""
    if value in _TORCH_WORDS:
        return TorchValue(_TORCH_WORDS[value])
    if nightly := re.fullmatch(r"[\d.]+\.dev(\d{8})(?:\+(cpu|cu\d{3}))?", value):
        return TorchValue("nightly", nightly[1], nightly[2] and cuda_version(nightly[2]))
    if built := re.fullmatch(r"[\d.]+a0\+(?:git)?([0-9a-f]{7,40})", value):
        return TorchValue("ref", built[1])
    if value.startswith("nightly:"):
        return TorchValue("nightly", value.removeprefix("nightly:").replace("-", ""))
    if is_wheel(value):
        return TorchValue("wheel", value)
    if release := _RELEASE.fullmatch(value):
        return TorchValue("release", release[1], release[2] and cuda_version(release[2]))
    return TorchValue("ref", value)


def is_wheel(value: str) -> bool:
    return bool(re.search(r"\.whl([#?]|$)", value))


def is_url(value: str) -> bool:
    return bool(re.match(r"[a-z][a-z0-9+]*://|[\w.-]+@[\w.-]+:", value))


def is_path(value: str) -> bool:
    return "/" in value and not is_url(value) and not image_in(value)


def image_in(value: str) -> tuple[str, str] | None:
    """The image and the folder of image:NAME#FOLDER, which may follow a version and an @."""
    match = re.fullmatch(r"(?:\d[\w.+!-]*@)?image:([^#]+)#?(.*)", value)
    return (match[1], match[2]) if match else None


def is_a_dockerfile(base: str | None) -> bool:
    return bool(re.fullmatch(DOCKERFILE, base or ""))


def is_nvcr(base: str | None) -> bool:
    return bool(base) and str(base).startswith(("nvcr:", "nvcr.io/nvidia/pytorch"))


def nvcr_release(base: str | None) -> str | None:
    match = re.search(r":(\d\d\.\d\d)", base or "")
    return match[1] if match and is_nvcr(base) else None


def cuda_version(value: str) -> str:
    """cu126 and 12.6.3 are both 12.6. `cpu` and `default` stay as they are."""
    if re.fullmatch(r"cu\d{3}", value):
        return f"{value[2:4]}.{value[4]}"
    return ".".join(value.split(".")[:2])


def cudnn_version(value: str) -> str:
    """torch prints 9.1.0 as 90100, and 8.9.2 as 8902."""
    if not re.fullmatch(r"\d{4,6}", value):
        return value
    major, rest = divmod(int(value), 10000 if len(value) > 4 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def variant_tag(cuda: str) -> str:
    return cuda if cuda == "cpu" else f"cu{cuda.replace('.', '')}"


def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers of a version: 2.7.0a0+7c8e is (2, 7, 0)."""
    match = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, match[0].split("."))) if match else ()


def package_of(library: str, cuda: str | None, version: str = "") -> str:
    """Of an axis such as `nccl`. Where CUDA's major version isn't known yet, it has {cuda}."""
    if library == "triton":
        return library
    major = next(iter(numbers(version if library == "cublas" and version else cuda or "")), None)
    has_no_suffix = library == "cublas" and major and major >= 13
    return f"nvidia-{library}" + ("" if has_no_suffix else f"-cu{major or '{cuda}'}")


def has_prefix(version: str, prefix: str) -> bool:
    wanted = numbers(prefix)
    return numbers(version)[: len(wanted)] == wanted


def settings_of(axes: Axes) -> dict[str, str]:
    """A cell's `set.*`, in the words that the worker takes."""
    return {
        name: _SWITCH_WORDS.get(value.lower(), value)
        for name, value in members(axes, "set").items()
        if value.lower() != DEFAULT
    }


def variables_of(axes: Axes) -> dict[str, str | None]:
    return {name: None if v == UNSET else v for name, v in members(axes, "env").items()}


def process_axes(axes: Axes) -> dict[str, Mapping[str, str | None]]:
    """What the worker is told, by kind and then by the name after the dot, if there is one."""
    kinds = (name for name, kind in AXIS_KINDS.items() if kind.changes == "process")
    as_written = {name: members(axes, name) for name in kinds}
    return {**as_written, "set": settings_of(axes), "env": variables_of(axes)}


def axis_problem(axis: str) -> str | None:
    kind, _, name = axis.partition(".")
    named = kind_of(axis).named
    if axis in PLAIN:
        return None
    if axis in FAMILIES:
        example = kind_of(axis).example
        return f'"{axis}" needs a name; write one axis for each, like {axis}.NAME: {example}'
    if not named or (named == "setting" and name not in AXIS_SETTINGS):
        known = [*PLAIN, *(f"set.{setting}" for setting in AXIS_SETTINGS)]
        known += [f"{other}.{name or 'NAME'}" for other in FAMILIES if other not in ("set", kind)]
        if axis.isupper() and _VARIABLE.fullmatch(axis):
            return f'unknown axis "{axis}"; did you mean "env.{axis}" or "build.{axis}"?'
        return f'unknown axis "{axis}"; {suggest(axis, known)}'
    if named == "variable" and not _VARIABLE.fullmatch(name):
        return f'"{name}" is not a variable name; use letters, digits and _'
    if named == "library" and not re.fullmatch(r"(?!.*\.so\b)[\w+-][\w+.-]*", name):
        return f'"{name}" is not a library\'s name; for libNAME.so.1, write lib.NAME'
    if named == "package" and not (kind == "conda" and name.startswith("_")):
        if not _PACKAGE.fullmatch(name):
            return f'"{name}" is not a package name; use letters, digits, ., _ and -'
        if canonicalize_name(name) == "torch":
            return f'torch has an axis of its own; write "torch" in place of "{axis}"'
        if re.fullmatch(r"nvidia-cudnn-cu\d+", canonicalize_name(name)):
            return f'cuDNN has an axis of its own; write "cudnn" in place of "{axis}"'
    return None


def _is_date(text: str) -> bool:
    try:
        return len(text) == 8 and bool(date(int(text[:4]), int(text[4:6]), int(text[6:])))
    except ValueError:
        return False


def _rules_for(axis: str) -> AxisKind:
    """Its kind, with a setting's own values."""
    kind = kind_of(axis)
    if kind.named != "setting":
        return kind
    if choices := AXIS_SETTINGS[axis.partition(".")[2]].choices:
        return replace(kind, choices=(*choices, DEFAULT))
    return replace(kind, pattern=_COUNT, expected="a whole number, or default")


def value_problem(axis: str, value: str) -> str | None:
    if "\0" in value:
        return f"{axis} holds a NUL character; remove it"
    rules = _rules_for(axis)
    is_a_switch = rules.choices == (*ON_OR_OFF, DEFAULT)
    if is_a_switch and value.lower() in (*_SWITCH_WORDS, DEFAULT):
        return None
    if rules.choices and value not in rules.choices:
        return f'{axis} can\'t be "{value}"; {suggest(value, rules.choices)}'
    if not re.fullmatch(rules.pattern, value):
        many = " To vary it, write a list: [a, b]" if "," in value else ""
        close = suggest(value, [BUNDLED]) if rules.left_out == BUNDLED and value.isalpha() else ""
        fix = close if close.startswith("did") else f"write {rules.expected}.{many}".rstrip(".")
        return f'{axis} can\'t be "{value}"; {fix}'
    if axis == "torch" and value.startswith("nightly:") and not _is_date(parse_torch(value).text):
        return f'"{value}" has no valid date; write it like nightly:2026-03-14'
    return None
