"""The documented commands, matrices and links, and the examples."""

import re
import shlex

import jsonschema
import pytest
import typer
import yaml

from orchestrator.cli import app
from orchestrator.hosts.machine import Machine
from orchestrator.plan.planning import Selection, make_plan
from orchestrator.spec.expand import expand
from orchestrator.spec.json_schema import json_schema
from orchestrator.spec.parse import parse_matrix
from orchestrator.spec.schema import EntrySchema, MatrixSchema, SlurmSchema

from ..support.project import ROOT
from .test_golden import report_named
from .test_reports import report_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MATRICES = [ROOT / "matrix.yaml", *sorted(ROOT.glob("examples/**/*.yaml"))]
COMMANDS = typer.main.get_command(app).commands


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [block for page in PAGES for block in pattern.findall(page.read_text())]


def test_documented_commands_parse():
    lines = re.findall(r"(?:^|&& )matrix ([^#&\n]+)", "".join(blocks("sh")), re.MULTILINE)
    assert len(lines) > 25
    for name, *arguments in map(shlex.split, lines):
        COMMANDS[name].make_context(name, arguments)


def test_documented_matrices_expand():
    assert len(blocks("yaml")) > 5
    for block in blocks("yaml"):
        assert expand(parse_matrix(block.encode(), "docs"), "docker")
        jsonschema.validate(yaml.safe_load(block), json_schema())


@pytest.mark.parametrize("file", MATRICES, ids=lambda file: str(file.relative_to(ROOT)))
def test_examples_plan_with_no_cell_skipped(file):
    plan = make_plan(Selection(file), Machine())
    assert len(plan.cells) > 1
    assert ([cell.reason for cell in plan.cells if cell.reason], plan.warnings) == ([], [])
    jsonschema.validate(yaml.safe_load(file.read_text()), json_schema())


def test_the_reference_names_everything():
    reference = (ROOT / "docs/commands.md").read_text()
    for name, command in COMMANDS.items():
        assert f"`{name}`" in reference
        for option in (p for p in command.params if p.opts[0].startswith("-")):
            words = "|".join((*option.opts, *option.secondary_opts))
            assert re.search(rf"`({words})(?![\w-])", reference), words
    keys = (ROOT / "docs/matrix.md").read_text() + (ROOT / "docs/hosts.md").read_text()
    for schema in (MatrixSchema, EntrySchema, SlurmSchema):
        assert [key for key in schema.model_fields if not re.search(rf"[`{{]{key}\b", keys)] == []


def anchors_of(page):
    """GitHub drops a heading's punctuation, and joins its words with hyphens."""
    headings = re.findall(r"^#+ (.+)", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), target
            if anchor:
                assert anchor in anchors_of(page.parent / target), (page.name, target)


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert len(named) > 20
    assert [
        n for n in named if not any((r / n).exists() for r in (ROOT, ROOT / "orchestrator"))
    ] == []


def test_the_readme_shows_a_real_why():
    lines = report_named("why-first-answer").verdict[:9]
    assert blocks("text")[1].splitlines() == [line.replace("/tmp/", "") for line in lines]


def test_the_readme_shows_a_real_verdict():
    assert blocks("text")[0].splitlines() == report_of("bench-h100").verdict[:4]
