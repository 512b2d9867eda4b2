"""Options that several subcommands take."""

from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..model.errors import UsageError
from ..model.runtimes import RUNTIME_CHOICES


class Format(str, Enum):
    text = "text"
    markdown = "markdown"
    md = "md"
    csv = "csv"
    json = "json"
    html = "html"


if TYPE_CHECKING:
    RuntimeName = Enum
else:
    RuntimeName = Enum("RuntimeName", {name: name for name in RUNTIME_CHOICES}, type=str)

DEFAULT_FILE = Path("matrix.yaml")
File = Annotated[Path, Option("--file", "-f", metavar="FILE", help="The matrix file to read.")]
ResultsFolder = Annotated[
    Path | None,
    Option(
        "--results",
        metavar="DIR",
        help="The folder that holds the runs.  [default: results/ beside the matrix]",
    ),
]
OutputFormat = Annotated[
    Format, Option("--format", help="The format of what is printed on stdout.")
]
Only = Annotated[
    list[str] | None,
    Option(metavar="AXIS=VALUE", help="Keep only the cells with this value. Can be repeated."),
]
Benchmark = Annotated[
    list[str] | None,
    Option(metavar="GLOB", help="Keep only the benchmarks that match. Can be repeated."),
]
DeviceName = Annotated[
    str | None,
    Option(
        "--device",
        metavar="NAME",
        help="Run on auto, cpu, cuda or cuda:N, whatever the matrix says.",
    ),
]
Runtime = Annotated[RuntimeName | None, Option(help="Use this runtime, whatever the matrix says.")]
Jobs = Annotated[
    int, Option("--jobs", "-j", min=1, metavar="N", help="Build this many environments at once.")
]
Pull = Annotated[bool, Option("--pull", help="Look for newer base images.")]
Threshold = Annotated[
    str | None, Option(metavar="PERCENT", help="The smallest change worth reporting, such as 3%.")
]
Rounds = Annotated[
    int | None,
    Option(
        min=1,
        metavar="N",
        help="Measure each cell exactly N times.  [default: until the answer is clear]",
    ),
]
Resume = Annotated[
    bool,
    Option(
        "--resume", help="Continue the latest run of this command, with the options that it had."
    ),
]
MaxRounds = Annotated[
    int | None, Option(min=3, metavar="N", help="Measure each cell at most N times.  [default: 15]")
]
Budget = Annotated[
    str | None, Option(metavar="TIME", help="Stop measuring after about this long, such as 10m.")
]
Subject = Annotated[
    str | None,
    Argument(
        metavar="[BENCHMARK]",
        help="The benchmark to look at.  [default: the one that changed most]",
    ),
]
OfRun = Annotated[
    str | None,
    Option("--run", metavar="RUN", help="The run that found the change.  [default: the latest]"),
]
Rows = Annotated[
    list[str] | None,
    Option(metavar="AXIS", help="Give the table a row for each value of this axis."),
]
Cols = Annotated[
    list[str] | None,
    Option(metavar="AXIS", help="Give the table a column for each value of this axis."),
]
Check = Annotated[
    bool, Option("--check", help="Exit 1 on a regression, and 3 if nothing was compared.")
]
Strict = Annotated[
    bool, Option("--strict", help="Like --check, but also exit 3 if the verdict is unclear.")
]


def converted(option: str, text: str | None, convert: Callable[[str], float]) -> float | None:
    try:
        return None if text is None else convert(text)
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None


WithMyFiles = Annotated[
    bool,
    Option(
        "--with-my-files",
        help="Let the repro hold the files that the benchmark reads, if no one call shows it.",
    ),
]
