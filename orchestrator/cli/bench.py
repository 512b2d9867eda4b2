import inspect
from collections.abc import Callable
from typing import Annotated

from typer import Option

from . import options as o


def command(builds: bool) -> Callable[..., None]:
    """`run` is `bench` with a build first."""

    def measure(
        file: o.File = o.DEFAULT_FILE,
        results: o.ResultsFolder = None,
        only: o.Only = None,
        benchmark: o.Benchmark = None,
        device: o.DeviceName = None,
        runtime: o.Runtime = None,
        rounds: o.Rounds = None,
        max_rounds: o.MaxRounds = None,
        budget: o.Budget = None,
        resume: o.Resume = False,
        against: Annotated[
            str | None,
            Option(metavar="REF", help="Compare the working tree with this commit of the project."),
        ] = None,
        threshold: o.Threshold = None,
        seed: Annotated[
            int | None, Option(metavar="N", help="The seed that shuffles the order of the cells.")
        ] = None,
        pin: Annotated[
            bool | None, Option("--pin/--no-pin", help="Pin each benchmark to fixed CPU cores.")
        ] = None,
        overlap: Annotated[
            bool | None,
            Option(
                "--overlap/--no-overlap",
                help="Keep several cells' processes alive, to take turns and to import ahead.",
            ),
        ] = None,
        spread: Annotated[
            int | None,
            Option(min=1, metavar="N", help="Share the work between N GPUs of the same model."),
        ] = None,
        jobs: o.Jobs = 2,
        pull: o.Pull = False,
        rows: o.Rows = None,
        cols: o.Cols = None,
        check: o.Check = False,
        strict: o.Strict = False,
        output: o.OutputFormat = o.Format.text,
    ) -> None:
        from ..build.builder import BuildOptions
        from ..measure.bench import run_matrix
        from ..measure.run_setup import Overrides
        from ..plan.planning import Selection
        from ..report.publishing import publish
        from ..spec.units import parse_duration, parse_percentage
        from ..store.runs import Results
        from .console import add_to_the_jobs_summary, print_report_and_exit, progress_on_stderr

        selection = Selection(
            file,
            results,
            only or (),
            benchmark or (),
            device,
            runtime.value if runtime else None,
            against=against,
        )
        seconds = o.converted("--budget", budget, parse_duration)
        fraction = o.converted("--threshold", threshold, parse_percentage)
        overrides = Overrides(rounds, max_rounds, seconds, fraction, seed, pin, overlap, spread)
        with progress_on_stderr() as progress:
            run = run_matrix(
                selection, overrides, BuildOptions(jobs, pull) if builds else None, resume, progress
            )
        folder = Results(selection.results_folder).folder(run.header.id)
        report = publish(run, folder, rows or (), cols or ())
        if run.header.options.against:
            add_to_the_jobs_summary(report)
        print_report_and_exit(report, output, check, strict)

    if not builds:
        whole = inspect.signature(measure)
        kept = [p for p in whole.parameters.values() if p.name not in ("jobs", "pull")]
        vars(measure)["__signature__"] = whole.replace(parameters=kept)
    return measure
