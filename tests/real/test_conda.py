"""Real conda environments, from conda-forge."""

import json

SCRIPT = """
import sqlite3
try:
    print("result", *sqlite3.connect(":memory:").execute("select iif(1, 2)").fetchone())
except sqlite3.OperationalError:
    print("result", 0)
"""


def test_why_names_a_library_that_is_not_pythons_and_its_first_bad_release(project):
    """SQLite's iif takes two arguments from 3.48 on. This build of Python has no os.O_PATH."""
    for name, version in (("old", "3.47.0"), ("new", "3.48.0")):
        needs = f"[python=3.11.8, libsqlite={version}]"
        project.write(f"{name}.yml", f"channels: [conda-forge]\ndependencies: {needs}")
    project.write("ask.py", SCRIPT)
    options = ["--format", "json", "--symptom", "output"]
    done = project.run("why", "old.yml", "new.yml", *options, "--", "python", "ask.py")
    (cause,) = json.loads(done.stdout)["causes"]
    assert (cause["axis"], cause["last_good"]) == ("conda.libsqlite", "3.47.2")
