"""matrix.yaml and requirements files, as editors and PowerShell's `>` save them."""

import pytest

from orchestrator.plan.requirements import read_requirements
from orchestrator.spec.parse import parse_matrix

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
MATRIX = "axes:\r\n  env.CITY: [Z\u00fcrich, Paris]\r\nrequirements: needs.txt\r\n"


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_both_are_read(encoding, tmp_path):
    (tmp_path / "needs.txt").write_bytes("timm==1.0.9  # caf\u00e9\r\nnumpy\r\n".encode(encoding))
    matrix = parse_matrix(MATRIX.encode(encoding), "matrix.yaml")
    assert matrix.axes["env.CITY"] == ("Z\u00fcrich", "Paris")
    assert read_requirements(matrix, tmp_path).lines == ("timm==1.0.9", "numpy")
