"""Input that is far too large is refused, and no crash passes for a regression."""

import pytest

from orchestrator import cli


@pytest.mark.parametrize("command", ["import {}", "why {} torch=2.7.0", "plan -f {}"])
def test_a_huge_file_is_refused_unread(project, command):
    with (project.folder / "model.pt").open("wb") as file:
        file.truncate(3 << 30)
    assert "too large" in project.run(*command.format("model.pt").split(), code=2).stderr


def test_an_endless_file_is_refused(project):
    assert "too large" in project.run("plan", "-f", "/dev/zero", code=2).stderr


def test_too_many_parameters_are_refused(project):
    params = ", ".join(f"{name}: {list(range(10))}" for name in "abcdefgh")
    project.matrix(rest=f"benchmarks: [{{file: bench.py, params: {{{params}}}}}]")
    assert "100,000,000 combinations" in project.run("plan", code=2).stderr


@pytest.mark.parametrize("crash", [MemoryError, ZeroDivisionError])
def test_a_crash_does_not_exit_as_a_regression_does(crash, monkeypatch):
    def app(prog_name):
        raise crash

    monkeypatch.setattr(cli, "app", app)
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit, match="3"):
        cli.main()
