"""JUnit XML, for a CI's test view: one case for each cell and benchmark."""

import re
from xml.etree import ElementTree

from ..analysis.cells import Measured
from ..model.axes import describe
from ..model.benchmark import benchmark_names
from ..model.metrics import counts
from ..model.nightly import is_reference
from ..model.text import redact
from .model import Report
from .statements import statement

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_ELEMENTS = {"failed": "error", "skipped": "skipped"}


def _text(text: object) -> str:
    return _NOT_XML.sub(" ", redact(str(text)))


def render(report: Report, width: int | None = None) -> str:
    header = report.run.header
    slower = {
        (new, finding.benchmark): finding
        for finding in reversed(report.analysis.findings)
        if finding.kind == "slower" and counts(finding.metric, header.options.check)
        for _, new in finding.pairs
    }
    omissions = report.analysis.not_compared
    missing = {
        (cell, omission.benchmark): omission.reason
        for omission in omissions
        for cell in omission.cells
    }
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        suites, "testsuite", name="torch-matrix", timestamp=header.created[:19]
    )
    names = list(dict.fromkeys([*benchmark_names(header.tasks), *(name for _, name in slower)]))
    for summary in (
        s for s in report.cells if header.kind != "nightly" or not is_reference(s.cell)
    ):
        for name in names:
            measured = summary.benchmarks.get(name) or Measured(summary.status, summary.reason)
            where = _text(describe(summary.cell.axes))
            case = ElementTree.SubElement(
                suite,
                "testcase",
                classname=where,
                name=_text(name),
                time=f"{measured.seconds or 0:.6f}",
            )
            if finding := slower.get((summary.cell.id, name)):
                ElementTree.SubElement(
                    case, "failure", message=_text(next(statement([finding], False)))
                )
            elif measured.status in _ELEMENTS:
                ElementTree.SubElement(
                    case, _ELEMENTS[measured.status], message=_text(measured.reason)
                )
            elif reason := missing.get((summary.cell.id, name)):
                ElementTree.SubElement(case, "skipped", message=_text(f"Not compared: {reason}"))
    suite.set("tests", str(len(suite)))
    for count, element in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(count, str(len(suite.findall(f"*/{element}"))))
    ElementTree.indent(suites)
    return ElementTree.tostring(suites, encoding="unicode") + "\n"
