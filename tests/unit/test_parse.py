import codecs

import jsonschema
import pytest
import yaml

from orchestrator.model.errors import UsageError
from orchestrator.spec.expand import expand
from orchestrator.spec.json_schema import json_schema
from orchestrator.spec.parse import parse_matrix
from orchestrator.spec.units import parse_duration, parse_percentage, parse_size

CLEAN = """\
threshold: 5%
axes:
  torch: [2.6.0, 2.10]
  cudnn: [bundled, 9.10]
  env.MODE: [ON, 0123456, naïve 名]
"""


def cells_of(data):
    return [cell.axes for cell in expand(parse_matrix(data, "matrix.yaml"), "venv")]


def test_values_stay_text_as_typed():
    matrix = parse_matrix(CLEAN.encode(), "matrix.yaml")
    assert matrix.axes == {
        "torch": ("2.6.0", "2.10"),
        "cudnn": ("bundled", "9.10"),
        "env.MODE": ("ON", "0123456", "naïve 名"),
    }
    assert matrix.threshold == 0.05


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        f"---\n{CLEAN}...\n".encode(),
        CLEAN.replace("\n", "  \t\n").encode(),
        CLEAN.replace(": ", ":\t").replace(", ", ",\t").encode(),
        CLEAN.replace("axes:", "x-common: &common").encode() + b"axes: {<<: *common}",
    ],
)
def test_a_file_as_people_save_it(saved):
    assert cells_of(saved) == cells_of(CLEAN.encode())


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("axes:\n  cudn: [9]", 2, 'unknown axis "cudn"; did you mean "cudnn"?'),
        ("axis:\n  torch: 2.6.0", 1, 'did you mean "axes"?'),
        ("torch: [2.6.0]", 1, 'indent it under "axes:"'),
        ("axes:\n  torch: 2.6.0\n  torch: 2.7.0", 3, "repeated (first on line 2)"),
        ("axes:\n  torch: []", 2, "is empty"),
        ("axes:\n  torch:", 2, "is empty"),
        ("axes:\n  torch: [2.6.0, 2.6.0]", 2, "twice"),
        ("axes:\n  torch: 2.6.0, 2.7.0", 2, "write a list"),
        ("axes:\n\ttorch: 2.6.0", 2, "spaces, not tabs"),
        ("axes:\n  torch: [2.6.0\n", 2, "close the bracket"),
        ("axes:\n  torch: main", 2, 'add "install: source"'),
        ("axes:\n  torch: nightly:2026-02-30", 2, "no valid date"),
        ("axes:\n  set.tf32: [maybe]", 2, "on, off, default"),
        ("axes:\n  OMP_NUM_THREADS: [1]", 2, '"env.OMP_NUM_THREADS"'),
        ("axes:\n  source.x: main", 2, "has no repository"),
        ("axes:\n  host: pc2", 2, 'not under "hosts:"'),
        ("axes: {torch: 2.6.0}\nexclude:\n  - {torch: 2.6.1}", 3, "never has the value"),
        ("threshold: 3", 1, "like 3%"),
        ("device: gpu", 1, "auto, cpu, cuda"),
        ("benchmarks:\n  - {command: x, metric: '('}", 2, "not a valid regular expression"),
        ("benchmarks:\n  - {file: a.py, metrc: x}", 2, 'did you mean "metric"?'),
        ("benchmarks:\n  - {file: a.py, timeout: soon}", 2, "not a duration"),
        ("axes: !!python/object:os.system {}", 1, "YAML tag"),
        ("", 1, "the file is empty"),
        # What could become an option or a second line of some other program's input.
        ("axes:\n  pip.x: --index-url=http://x", 2, "a version"),
        ('axes:\n  base: "a\\nRUN b"', 2, "an image"),
        ("axes:\n  install: source\n  torch: --upload-pack=x", 3, "a ref"),
        ("axes:\n  env.A;B: 1", 2, "not a variable name"),
        ("data: {../up: .}", 1, "can't name a folder"),
    ],
)
def test_a_mistake_gets_its_line_and_fix(text, line, words):
    with pytest.raises(UsageError) as error:
        parse_matrix(text.encode(), "matrix.yaml")
    assert str(error.value).startswith(f"matrix.yaml:{line}: ")
    assert words in str(error.value)


def _aliases(levels):
    rows = (f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, levels))
    return "x-0: &a0 [x]\n" + "".join(rows)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#" * (3 << 20), "over 2 MiB"),
        (_aliases(12), "200,000 values"),
        ("axes: &a {<<: *a}", "another mapping"),
        ("x-a: " + "[" * 5000 + "]" * 5000, "nests too deeply"),
        ("axes:\n" + "".join(f"  env.V{n}: [a, b]\n" for n in range(60)), "limit is 100,000"),
    ],
    ids=["size", "aliases", "loop", "depth", "cells"],
)
def test_limits(text, words):
    with pytest.raises(UsageError, match=words):
        cells_of(text.encode())


def test_secret_values_become_placeholders():
    text = "axes: {env.HF_TOKEN: [hf_aaaaaa, hf_bbbbbb], env.MAX_TOKENS: 100000, env.USE_AUTH: 1}"
    matrix = parse_matrix(text.encode(), "matrix.yaml")
    assert list(matrix.axes.values()) == [("***1", "***2"), ("100000",), ("1",)]
    assert matrix.secrets == {"***1": "hf_aaaaaa", "***2": "hf_bbbbbb"}


@pytest.mark.parametrize(
    "text",
    [
        "axes: {env.PASS: [forward, backward, fwd_bwd]}",
        "benchmarks: [{command: sh t.sh --pass forward+backward}]",
        "benchmarks: [{command: 'sh t.sh --max-token {length}', params: {length: [128]}}]",
        "benchmarks: [{file: b.py, params: {pad_token: <padding>, max_token: 1000000}}]",
    ],
)
def test_a_models_words_are_no_secrets(text):
    assert parse_matrix(text.encode(), "matrix.yaml").secrets == {}


@pytest.mark.parametrize("name", ["PGPASSWORD", "DB_PASS"])
def test_a_password_that_is_one_of_those_words_is_still_a_secret(name):
    matrix = parse_matrix(f"axes: {{env.{name}: training}}".encode(), "matrix.yaml")
    assert matrix.secrets == {"***1": "training"}


def test_a_secret_that_begins_another_leaves_no_part_of_it():
    text = "benchmarks: [{command: A_TOKEN=abcdef sh t.sh --api-key abcdefghi}]"
    (entry,) = parse_matrix(text.encode(), "matrix.yaml").entries
    assert entry.command == "A_TOKEN=***1 sh t.sh --api-key ***2"


def test_units():
    assert (parse_duration("1h30m"), parse_duration("90"), parse_duration("2d")) == (
        5400,
        90,
        172800,
    )
    assert (parse_percentage("2.5 %"), parse_percentage("0.03")) == (0.025, 0.03)
    assert (parse_size("1.5G"), parse_size("1KiB")) == (1.5e9, 1024)


@pytest.mark.parametrize(
    "text", ["axis: {}", "axes: {cudn: 9}", "runtime: x", "benchmarks: [{a: b}]"]
)
def test_the_schema_refuses_what_the_parser_refuses(text):
    jsonschema.validate(yaml.safe_load(CLEAN), json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(text), json_schema())
