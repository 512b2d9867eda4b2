from typing import Annotated

from typer import Argument

from ..model.errors import UsageError
from .options import DEFAULT_FILE, File


def init(
    command: Annotated[
        list[str] | None,
        Argument(metavar="[-- COMMAND...]", help="What to measure.  [default: the built-in suite]"),
    ] = None,
    file: File = DEFAULT_FILE,
) -> None:
    """Write a starter matrix.yaml."""
    from ..diagnose.why.draft import command_line
    from ..plan.starter import starter_for

    text, said = starter_for(file.parent, command_line(command or ()))
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("x", encoding="utf-8") as new:
            new.write(text)
    except FileExistsError:
        raise UsageError(f"{file} exists and was left as it is; name another with -f") from None
    print(f"Wrote {file}.", *said, "Edit its axes, then see `matrix plan` and `matrix run`.")
