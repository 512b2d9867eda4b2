"""The reports that people paste: collect_env's, a library's own, and `pip list`.

They may be quoted, on one line, or within a log.
Its "CUDA runtime" and "cuDNN" lines describe the system and not what torch loads.
"""

import re
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from ...model.text import listed
from ..values import parse_torch
from . import Declared

_TORCH = re.compile(
    r"(?im)(?:PyTorch version(?: \(\w+\?\))?|^\W*[-*] +`?torch`?(?: version)?)\s*: *`?([\w.+]+|N/A)"
)
_ITEM = re.compile(r"(?m)^[>\s]*[-*] +(.+?): *(.*)$|^(vLLM Version)\s*: *(\S+)")
_NAME = re.compile(r"(?i)[`*]*([\w.-]+|PyTorch Lightning)[`*]*(?: version)?(?: \([\w/]+\?\))?")
_NO_PACKAGE = re.compile(
    r"python|(py)?torch|platform|os|system|cuda|cudnn|nccl|rocm|hip|gcc|clang|cmake|libc|driver"
    r"|version|release|kernel|ubuntu|gpu|cpu|processor|architecture|java|node|docker|pip|conda"
)
_PACKAGE = re.compile(
    r"\[(?:pip3?\\?\]\s+([\w.-]+)==|conda\\?\] +([\w.-]+) +(?=\S+ +py))(\d[\w.+!]*)"
)
# It lists these for the sake of torch's developers, or they are conda's wrappers of MKL.
_NO_PART_OF_A_RUN = re.compile(
    r"mypy.*|flake8.*|mkl.*|intel-.*|pytorch(-cuda)?|torchtriton|numpy-base"
)
_NEXT_LINE = r"(?=\s*(?:\n|GPU \d|Nvidia driver|(?:GCC|cuDNN) version|$))"
_OF_THE_MACHINE = {
    "the GPU": rf"GPU 0: (.+?){_NEXT_LINE}",
    "the driver": r"Nvidia driver version\s*: ([\d.]+)",
    "the system": rf"\bOS\s*: (.+?)(?= \(x86|{_NEXT_LINE})",
    "the CPU": r"Model name: +(.+?)(?=\s*(?:\n|CPU family|BIOS|Stepping|$))",
}


@dataclass(frozen=True)
class Pasted:
    torch: str
    cuda: str | None
    python: str | None
    packages: dict[str, str]
    machine: dict[str, str]
    notes: tuple[str, ...] = ()

    @property
    def declared(self) -> Declared:
        pins = {"torch": self.torch, **self.packages}.items()
        return Declared(
            tuple(f"{name}=={v}" for name, v in pins), self.python, self.cuda, self.notes
        )


def is_pasted(text: str) -> bool:
    return bool(_TORCH.search(text))


def is_a_pip_list(text: str) -> bool:
    return bool(re.search(r"(?m)^Package +Version.*\n[- ]+\r?$", text))


def from_pip_list(text: str) -> Declared:
    rows = re.findall(r"(?m)^([A-Za-z0-9][\w.-]*) +(\d\S*) *(\S*)", text)
    own = [name for name, _, place in rows if "/" in place]
    notes = (f"these are installed from a folder, and were left out: {listed(own)}",) if own else ()
    return Declared(tuple(f"{n}=={version}" for n, version, _ in rows if n not in own), notes=notes)


def _listed_packages(text: str) -> tuple[dict[str, str], list[str]]:
    """Of "- name version: value" lines. Also the lines that name none."""
    packages, unused = {}, []
    for match in _ITEM.finditer(text.replace("\r", "")):
        label, value = match[1] or match[3], (match[2] or match[4] or "").strip("` ")
        named, version = (
            _NAME.fullmatch(label.lstrip("\N{HUGGING FACE} ")),
            re.match(r"\d+\.\d[\w.+!]*", value),
        )
        name = canonicalize_name(named[1].replace(" ", "-")) if named else ""
        if name and version and not _NO_PACKAGE.fullmatch(name):
            packages[name] = version[0]
        elif value and name not in ("python", "torch", "pytorch") and "not installed" not in value:
            unused.append(label)
    return packages, unused


def from_collect_env(text: str) -> Pasted:
    """Raises ValueError with the cause."""
    if len(torches := list(dict.fromkeys(_TORCH.findall(text)))) > 1:
        raise ValueError(
            f"it holds the reports of torch {' and '.join(torches)}; save each in a file"
        )
    if torches == ["N/A"]:
        raise ValueError("collect_env ran where torch was not installed; ask for it again")
    text = re.sub(r"\\(?=[\[_])", "", text)
    stated = re.search(r"CUDA used to build PyTorch\s*: *(\d+\.\d+)?", text)
    cuda = (stated[1] or "cpu") if stated else parse_torch(torches[0]).variant
    python = re.search(r"(?i)Python(?: version)?\s*: *(3\.\d+)", text)
    packages, unused = _listed_packages(text)
    notes = (f"these lines were not used: {listed(unused, most=12)}",) if unused else ()
    for by_pip, by_conda, version in _PACKAGE.findall(text):
        name = canonicalize_name(by_pip or by_conda)
        if name != "torch" and not _NO_PART_OF_A_RUN.fullmatch(name):
            packages.setdefault(name, version)
    facts = {name: re.search(pattern, text) for name, pattern in _OF_THE_MACHINE.items()}
    machine = {name: match[1].strip() for name, match in facts.items() if match}
    return Pasted(torches[0], cuda, python and python[1], packages, machine, notes)
