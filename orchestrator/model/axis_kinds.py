"""The table of axis kinds. `torch` is a kind by itself, and `env.TZ` is of the kind `env`."""

from dataclasses import dataclass
from typing import Literal

from .hosts import LOCAL
from .runtimes import AUTO, RUNTIME_CHOICES

UNSET = "unset"
DEFAULT = "default"
BUNDLED = "bundled"
NONE = "none"  # of a package that the cell must not have
LISTED = "listed"  # of torch, where the `requirements` axis decides
WORKING_TREE = "."
REWRITE = "rewrite"  # the axis that changes a call in the user's program
INHERITED = "(inherited)"  # an env.* axis that one setup names and another leaves out

_REF = r"(.+#)?(?!.*\.\.)[\w][\w./+@~^-]*"
_IMAGE = r"[a-z0-9][a-zA-Z0-9._:/-]*(@sha256:[0-9a-f]{64})?"
DOCKERFILE = r"[./~][^:#]*|[^:#]*(?:Dockerfile|Containerfile|\.dockerfile)[^:/#]*"
_FROM_AN_IMAGE = rf"image:({_IMAGE}|{DOCKERFILE})(#/.*)?"
# The libraries that have an axis of their own, as people write them.
LIBRARIES = {"cudnn": "cuDNN", "cublas": "cuBLAS", "nccl": "NCCL", "triton": "Triton"}


@dataclass(frozen=True)
class AxisKind:
    # An environment must be built. A process gets the value in its job, and a machine is chosen.
    changes: Literal["environment", "process", "machine"]
    left_out: str  # its value in a cell that doesn't name it
    example: str  # another value
    named: Literal["variable", "package", "setting", "library"] | None = (
        None  # what follows the dot
    )
    choices: tuple[str, ...] = ()
    pattern: str = "(?s).*"
    expected: str = ""  # the pattern, in words
    in_fingerprint: bool = False  # so that equal fingerprints prove that it changed nothing
    is_version: bool = False
    case_matters: bool = False  # in its values, as -g is not -G
    unknown_if_absent: bool = False  # what a run without this axis had can't be told


def _library(example: str, in_fingerprint: bool = True) -> AxisKind:
    return AxisKind(
        "environment",
        BUNDLED,
        example,
        pattern=rf"bundled|\d+(\.\d+){{0,3}}|{_FROM_AN_IMAGE}|(?!image:).*/.*",
        expected=f"bundled, a version such as {example}, ./a/folder, or image:NAME",
        in_fingerprint=in_fingerprint,
        is_version=True,
    )


# The cheapest to change comes first, and `isolate` tries them in this order. Build flags come last,
# since they mean nothing until something is compiled.
AXIS_KINDS = {
    "set": AxisKind("process", DEFAULT, "on", named="setting", in_fingerprint=True),
    "env": AxisKind("process", INHERITED, "1", named="variable", case_matters=True),
    REWRITE: AxisKind(
        "process",
        NONE,
        "contiguous torch.matmul",
        pattern=r"none|(contiguous|channels_last) torch(\.\w+)+|variable \w+(=.*)?"
        r"|dtype \w*float\d+ \w*float\d+|inductor [\w.]+=(True|False|-?\d+)",
        expected="contiguous FUNCTION, channels_last FUNCTION, variable NAME=VALUE, "
        "dtype OLD NEW, or inductor OPTION=VALUE",
        case_matters=True,
    ),
    "host": AxisKind("machine", LOCAL, "cluster"),
    "project": AxisKind(
        "environment",
        WORKING_TREE,
        "main",
        pattern=r"\.|(?!.*\.\.)\w[\w./+@~^{}-]*",
        expected="a commit, tag or branch, or . for the working tree",
        case_matters=True,
    ),
    "pip": AxisKind(
        "environment",
        DEFAULT,
        "1.26.4",
        named="package",
        pattern=rf"default|latest|none|\d[\w.+!-]*(@.*/.*|@{_FROM_AN_IMAGE})?|.+\.whl",
        expected="a version such as 1.26.4, latest, none, or a wheel",
        in_fingerprint=True,
        is_version=True,
    ),
    "cudnn": _library("9.10"),
    "cublas": _library("12.8.4"),
    "nccl": _library("2.27"),
    "triton": _library("3.4.0", in_fingerprint=False),  # a folder of it may have no version
    "lib": AxisKind(
        "environment",
        BUNDLED,
        "image:ubuntu:24.04",
        named="library",
        pattern=rf"bundled|{_FROM_AN_IMAGE}|(?!image:).*/.*",
        expected="bundled, ./a/folder, or image:NAME",
        in_fingerprint=True,
        case_matters=True,
    ),
    "conda": AxisKind(
        "environment",
        DEFAULT,
        "2024.2",
        named="package",
        pattern=r"default|\d[\w.+!]*(=[\w.*+]+)?",
        expected="a version such as 2024.2, or VERSION=BUILD",
        in_fingerprint=True,
        is_version=True,
    ),
    "python": AxisKind(
        "environment",
        DEFAULT,
        "3.11",
        pattern=r"default|3\.\d+(\.\d+)?|.*/.*",
        expected="a version such as 3.11, or an interpreter's path",
        is_version=True,
    ),
    "cuda": AxisKind(
        "environment",
        DEFAULT,
        "12.6",
        pattern=r"default|cpu|\d{2}\.\d(\.\d+)?|cu\d{3}",
        expected="a version such as 12.6, cpu or default",
        in_fingerprint=True,
        is_version=True,
    ),
    "torch": AxisKind(
        "environment",
        "latest",
        "2.7.0",
        pattern=rf"nightly:.+|.+\.whl([#?].*)?|\d[\w.+]*@(.*/.*|{_FROM_AN_IMAGE})|{_REF}",
        expected="a release, latest, nightly, a wheel or a ref",
        in_fingerprint=True,
        is_version=True,
        unknown_if_absent=True,
    ),
    "requirements": AxisKind("environment", UNSET, "uv.lock", case_matters=True),
    "runtime": AxisKind("environment", AUTO, "venv", choices=RUNTIME_CHOICES),
    "base": AxisKind(
        "environment",
        "cuda",
        "nvcr:25.03",
        pattern=rf"nvcr:(\d\d\.\d\d|latest)|(?!nvcr:){_IMAGE}|{DOCKERFILE}",
        expected="cuda, nvcr:25.03, an image, or a Dockerfile's path",
        unknown_if_absent=True,
    ),
    "source": AxisKind(
        "environment",
        UNSET,
        "main",
        named="package",
        pattern=_REF,
        expected="a commit, tag or branch",
        in_fingerprint=True,
        case_matters=True,
    ),
    "install": AxisKind(
        "environment",
        "wheel",
        "source",
        choices=("wheel", "source", "preinstalled", "overlay"),
        in_fingerprint=True,
    ),
    "build": AxisKind(
        "environment",
        UNSET,
        "1",
        named="variable",
        in_fingerprint=True,
        case_matters=True,
        unknown_if_absent=True,
    ),
}
# A column of an imported table, or a nightly's `night`.
FOREIGN = AxisKind("machine", UNSET, "", case_matters=True)
