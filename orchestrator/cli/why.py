from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import options as o
from . import search


def why(
    good: Annotated[
        str | None,
        Argument(
            metavar="GOOD",
            help="The side that is fine: a venv or conda folder, an interpreter, nvcr:25.03, "
            "image:REF, git:REF, a setup, axis values, a lock or requirements file, or a file "
            "with the output of collect_env.",
        ),
    ] = None,
    bad: Annotated[
        str | None, Argument(metavar="BAD", help="The other side, in any of those forms.")
    ] = None,
    command: Annotated[
        list[str] | None,
        Argument(
            metavar="[-- COMMAND...]", help="What to run.  [default: the matrix's benchmarks]"
        ),
    ] = None,
    symptom: search.Followed = None,
    metric: Annotated[
        str | None, Option(metavar="REGEX", help="Take the time from what the command prints.")
    ] = None,
    printed: Annotated[
        str | None,
        Option(
            "--output", metavar="REGEX", help="The printed values that --symptom output compares."
        ),
    ] = None,
    steps: Annotated[
        str | None,
        Option(metavar="N", help="Time N steps, or with `none` the whole script.  [default: auto]"),
    ] = None,
    requests: Annotated[
        str | None,
        Option(metavar="FILE", help="The requests for a server: a command that has {port} in it."),
    ] = None,
    ready: Annotated[
        str | None, Option(metavar="PATH", help="Where that server answers 200 once it is ready.")
    ] = None,
    concurrency: Annotated[
        int | None, Option(metavar="N", min=1, help="Requests at a time.  [default: 1]")
    ] = None,
    timeout: Annotated[
        str | None,
        Option(metavar="TIME", help="The limit on one run of the command.  [default: 5m]"),
    ] = None,
    compile_: Annotated[
        bool,
        Option("--compile", help="Compile torch where needed, and bisect it down to a commit."),
    ] = False,
    writable: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="A place that the command may really change. Repeatable."),
    ] = None,
    with_my_files: o.WithMyFiles = False,
    file: o.File = o.DEFAULT_FILE,
    results: o.ResultsFolder = None,
    benchmark: o.Benchmark = None,
    device: o.DeviceName = None,
    runtime: o.Runtime = None,
    rounds: search.Rounds = None,
    max_rounds: o.MaxRounds = None,
    budget: o.Budget = None,
    threshold: o.Threshold = None,
    disk: search.Disk = None,
    resume: o.Resume = False,
    check: o.Check = False,
    strict: o.Strict = False,
    output: o.OutputFormat = o.Format.text,
) -> None:
    """Find why a script is slower in one environment than in another."""
    from functools import partial

    from ..diagnose.why import run_why
    from ..diagnose.why.draft import command_line
    from ..model.question import WhyQuestion
    from ..plan.planning import Selection

    line, followed = command_line(command or ()), symptom.value if symptom else None
    places = tuple(str(path.expanduser().absolute()) for path in writable or ())
    question = WhyQuestion(
        good,
        bad,
        line,
        followed,
        metric,
        printed,
        steps,
        timeout,
        compile_,
        places,
        with_my_files,
        requests,
        ready,
        concurrency,
    )
    search.run_and_report(
        partial(run_why, question),
        Selection(file, results, (), benchmark or (), device, runtime.value if runtime else None),
        rounds=rounds,
        max_rounds=max_rounds,
        budget=budget,
        threshold=threshold,
        disk=disk,
        resume=resume,
        check=check,
        strict=strict,
        output=output,
    )
