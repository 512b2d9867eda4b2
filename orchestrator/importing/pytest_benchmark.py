"""pytest-benchmark's JSON as a table. One file is one process, however many rounds it took."""

import json
from collections import Counter

from ..model.errors import UsageError
from .tables import Table

_FIGURES = ("median", "mean", "min")


def table_of(text: str, file: str, figure: str | None) -> Table:
    if figure not in (None, *_FIGURES):
        raise UsageError(f"{file}: --value must be median, mean or min for pytest-benchmark's JSON")
    try:
        tests = json.loads(text)["benchmarks"]
        count = Counter(test["name"] for test in tests)
        rows = [
            [
                test["name"] if count[test["name"]] == 1 else test["fullname"],
                f"{test['stats'][figure or _FIGURES[0]]:e}",
            ]
            for test in tests
        ]
    except json.JSONDecodeError as error:
        raise UsageError(f"{file}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (KeyError, TypeError, ValueError):
        raise UsageError(
            f"{file}: this JSON is not pytest-benchmark's; write it with `pytest --benchmark-json "
            "FILE`, or save the timings as CSV"
        ) from None
    return Table(file, ",", ["benchmark", "seconds"], 1, [(1, row) for row in rows])
