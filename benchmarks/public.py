"""`why` on regressions that people have reported: is its answer right, and how soon does it come?

python -m benchmarks.public FOLDER [NAME ...]

Each side is a venv as the index stood on some day, so that many packages differ. It needs PyPI.
"""

import json
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

from uv import find_uv_bin

TIMED = ("--metric", r"took (\S+ s)")


class Case(NamedTuple):
    report: str
    wanted: str  # what both sides install
    days: tuple[str, str]  # on which they did
    answer: tuple[str, str]  # the package, and its first bad release
    script: str
    options: tuple[str, ...] = ()
    python: str = sys.executable


def timed(set_up, work):
    clock = 'print(f"took {time.perf_counter() - began:.4f} s")'
    return f"import time\n{textwrap.dedent(set_up)}\nbegan = time.perf_counter()\n{work}\n{clock}"


CASES = {
    "pillow": Case(
        "python-pillow/Pillow#8084",
        "pillow numpy",
        ("2023-05-01", "2024-05-01"),
        ("pillow", "10.1.0"),
        """
        import numpy
        from PIL import Image, ImageDraw
        ImageDraw.Draw(image := Image.new("L", (99, 20))).text((0, 0), "Hello", 255)
        print("ink", numpy.asarray(image).sum())
        """,
        ("--symptom", "output"),
    ),
    "fsspec": Case(
        "huggingface/datasets#6737",
        "datasets==2.14.4 pyarrow<13 numpy<2 huggingface-hub<0.17",
        ("2023-08-15", "2024-03-15"),
        ("fsspec", "2023.12.0"),  # 2023.10.0 fails in another way
        """
        import datasets, pathlib
        pathlib.Path("data").mkdir()
        pathlib.Path("data/train.csv").write_text("a\\n1\\n")
        datasets.load_dataset("data")
        """,
    ),
    "columns": Case(
        "huggingface/lerobot#3523",
        "datasets pillow",
        ("2025-10-01", "2025-12-01"),
        ("datasets", "4.4.0"),
        timed(
            """
            import datasets
            from PIL import Image
            rows = {"image": [Image.effect_noise((200, 200), 9)] * 100, "step": range(100)}
            table = datasets.Dataset.from_dict(rows).with_transform(lambda batch: batch)
            """,
            "[table['step'][i] for i in range(100)]",
        ),
        TIMED,
    ),
    "einops": Case(
        "pytorch/pytorch#153476",
        "torch numpy einops",
        ("2025-03-01", "2025-05-15"),
        ("torch", "2.7.0"),
        """
        import einops, torch
        def flattened(x):
            return einops.rearrange(x, "b c h -> b (c h)")
        torch.compile(flattened, fullgraph=True, backend="eager")(torch.ones(2, 3, 8))
        """,
    ),
    "neighbours": Case(
        "scikit-learn/scikit-learn#23427",
        "scikit-learn",
        ("2020-09-01", "2022-06-01"),
        ("scikit-learn", "0.24.0"),
        timed(
            """
            import numpy
            from sklearn.neighbors import NearestNeighbors
            draw = numpy.random.default_rng(0).normal
            points = draw(size=(8000, 2)) @ draw(size=(2, 20))
            """,
            "NearestNeighbors().fit(points).kneighbors(points)",
        ),
        TIMED,
        "3.8",
    ),
    "markupsafe": Case(
        "pallets/markupsafe#288",
        "jinja2==2.11.3 click",
        ("2021-11-01", "2024-03-01"),
        ("markupsafe", "2.1.0"),
        "import click, jinja2",
    ),
    "werkzeug": Case(
        "pallets/werkzeug#2789",
        "flask==2.2.2",
        ("2022-11-01", "2024-06-01"),
        ("werkzeug", "3.0.0"),
        "import flask",
    ),
    "hub": Case(
        "navervision/lincir#22",
        "huggingface-hub",
        ("2024-03-01", "2025-03-01"),
        ("huggingface-hub", "0.26.0"),
        "from huggingface_hub import cached_download",
    ),
    "jsonschema": Case(
        "python-jsonschema/jsonschema#853",
        "jsonschema setuptools",
        ("2021-06-01", "2021-11-15"),
        ("jsonschema", "4.0.1"),  # 4.0.0 was withdrawn
        timed(
            """
            import jsonschema
            kinds = {f"k{n}": {"type": "integer"} for n in range(200)}
            fields = {name: {"$ref": f"#/definitions/{name}"} for name in kinds}
            validator = jsonschema.Draft4Validator({"definitions": kinds, "properties": fields})
            """,
            "validator.validate(dict.fromkeys(kinds, 1))",
        ),
        TIMED,
    ),
    "pandas": Case(
        "pandas-dev/pandas#55256",
        "pandas",
        ("2023-07-15", "2023-10-01"),
        ("pandas", "2.1.1"),
        timed(
            "import pandas\nindex = pandas.Index([0.5, 1.5])",
            "views = [index.view() for _ in range(5000)]",
        ),
        TIMED,
    ),
}


def ask(case, folder):
    (job := folder / "job").mkdir(parents=True, exist_ok=True)
    (job / "job.py").write_text(textwrap.dedent(case.script))
    for side, day in zip(("old", "new"), case.days, strict=True):
        uv, venv = [find_uv_bin(), "--quiet"], folder / side
        subprocess.run([*uv, "venv", "--clear", "--python", case.python, venv], check=True)
        install = ["pip", "install", "--compile-bytecode", "--python", venv]
        subprocess.run([*uv, *install, "--exclude-newer", day, *case.wanted.split()], check=True)
    why = [sys.executable, "-m", "orchestrator", "why", "../old", "../new", *case.options]
    with (folder / "progress.log").open("w") as log:
        command = [*why, "--format", "json", "--", "python", "job.py"]
        printed = subprocess.run(command, cwd=job, stdout=subprocess.PIPE, stderr=log).stdout
    return json.loads(printed) if printed else None


def main(folder, *names):
    for name in names or CASES:
        case = CASES[name]
        if not (report := ask(case, Path(folder, name).absolute())):
            print(f"{name}: no answer; see {Path(folder, name, 'progress.log')}")
            continue
        # Where some releases could not be measured, any of them may be the first bad one.
        found = [
            (c["axis"].removeprefix("pip."), *c["between"], c["first_bad"])
            for c in report["causes"]
        ]
        is_right = [each[0] for each in found] == [case.answer[0]] and case.answer[1] in found[0]
        likely = [each["axis"].removeprefix("pip.") for each in report["likely"][:1]]
        times = ", ".join(f"{what} {at:.0f} s" for what, at in report["timeline"].items() if at)
        verdict = "right" if is_right else f"WRONG, not {case.answer}"
        print(f"{name} ({case.report}): {found} is {verdict}; likely {likely}; {times}")
        places = (f"{c['name']} at {c['where']}, {c['share']:.0%}" for c in report["calls"])
        print(f"    {'; '.join(places) or 'no place'}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
