"""A value stays a value wherever it goes, and a secret goes nowhere."""

import csv
import io
import json
from xml.etree import ElementTree

from ..support.packages import LIBRARY

VALUE = "=1+1 $(touch pwned) `touch pwned`; \"' <img src=x> | [a](b) *b* \\\nRUN false ${HOME} 名"
BACKEND = LIBRARY["backend.py"].replace(
    "    compile(",
    "    import os\n"
    '    print("token:", os.environ["PIP_TOKEN"])\n'
    '    assert os.environ["PIP_TOKEN"].endswith("4u")\n'
    '    pathlib.Path("mylib.py").write_text("FLAG = " + ascii(os.environ["FLAG"]))\n'
    "    compile(",
)


def test_a_value_arrives_whole_and_secrets_stay_out(
    project, runtime, library, tmp_path, request, monkeypatch
):
    if "docker" in runtime:
        runtime = (
            f"runtime: docker\naxes:\n  base: {request.getfixturevalue('make_compiler_base')()}\n"
        )
    library.commit("Keep the flag", {"backend.py": BACKEND})
    monkeypatch.setenv("TORCH_HUB_TOKEN", "s3cr3t-shell")
    project.write("value.json", json.dumps(VALUE))
    project.write(
        "work.py",
        """
        import json, os, mylib
        assert mylib.FLAG == json.load(open("value.json"))
        assert os.environ["HF_TOKEN"].endswith("4u")
        print(dict(os.environ))
        print("took", 20 if os.environ["A"] == mylib.FLAG else 10)
        """,
    )
    axes = {
        "install": "preinstalled",
        "source.mylib": "main",
        "build.FLAG": VALUE,
        "build.PIP_TOKEN": "s3cr3t-build-4u",
        "env.A": ["plain", VALUE],
        "env.HF_TOKEN": "s3cr3t-axis-4u",
        "env.TORCH_URL": "https://me:s3cr3t-url@example.invalid/?token=s3cr3t-query",
    }
    lines = "".join(f"  {axis}: {json.dumps(value)}\n" for axis, value in axes.items())
    entry = r"{name: '<b>=w', command: python work.py, metric: '^took (\S+)'}"
    rest = f"sources: {{mylib: ../mylib}}\nfiles: [value.json]\nbenchmarks: [{entry}]"
    matrix = project.write("matrix.yaml", f"{runtime}{lines}{rest}")

    report = project.json("run", "--rounds", 3)
    assert report["findings"][0]["cause"] == {"env.A": VALUE}
    project.run("repro", "--with-my-files")
    project.run("plan", "--write", "contexts")
    project.run("nightly", "--rounds", 1, "--junit", "junit.xml")
    printed = {
        name: project.run("report", report["run"], "--format", name).stdout
        for name in ("text", "csv", "markdown", "html", "json")
    }
    assert list(csv.DictReader(io.StringIO(printed["csv"])))[1]["env.A"] == f"'{VALUE}"
    assert r"\<img src=x\> \| \[a\](b) \*b\*" in printed["markdown"]
    assert "<img" not in printed["html"]
    assert ElementTree.parse(project.folder / "junit.xml").find("*/*").get("name") == "<b>=w"
    assert "RUN false" not in (project.folder / "contexts/1/Dockerfile").read_text()
    assert not list(tmp_path.rglob("pwned"))

    written = [*project.folder.rglob("*"), *(tmp_path / "cache").rglob("*")]
    assert [p for p in written if p.is_file() and b"s3cr3t" in p.read_bytes()] == [matrix]
    assert "s3cr3t" not in "".join(printed.values())
    if "docker" in runtime:
        image = request.getfixturevalue("engine").images.get(report["cells"][0]["environment"])
        assert "s3cr3t" not in json.dumps([image.attrs, image.history()])
