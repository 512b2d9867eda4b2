"""Looks up, with no network, what the matrix's source builds of torch would be compiled with."""

import contextlib
import os
from collections.abc import Sequence

from ..hosts.machine import Machine
from ..model.build_tools import BuildTools
from ..model.cell import Request
from ..model.errors import MatrixError
from ..model.project import Project
from ..model.runtimes import uses_images
from ..resolve import local
from ..spec.values import is_path, parse_torch

_MOST_COMMITS_READ = 20  # the others are checked when they are built


def find_build_tools(requests: Sequence[Request], project: Project, machine: Machine) -> BuildTools:
    compiled = [request for request in requests if request.compiles_torch]
    if not compiled:
        return BuildTools()
    from ..resolve.sources import pin_source  # GitPython is slow to import

    commits, pythons = {}, {}
    refs = {str(r.torch) for r in compiled if parse_torch(str(r.torch)).kind in ("ref", "nightly")}
    for ref in sorted(refs)[:_MOST_COMMITS_READ]:
        with contextlib.suppress(MatrixError):
            commits[ref] = pin_source("torch", ref, project, machine.repositories(True)).needs
    here = [request for request in compiled if not uses_images(request.runtime)]
    for path in {request.python for request in here if is_path(request.python)}:
        with contextlib.suppress(MatrixError):
            pythons[path] = str(machine.runtimes["venv"].base(str(project.path(path))).python)
    compilers = {dict(request.build).get("CXX", "") for request in here}
    found = {name: local.gcc_version(name or os.environ.get("CXX") or "c++") for name in compilers}
    gcc = {name: version for name, version in found.items() if version}
    toolkits = local.default_toolkits() if here and project.for_gpu else ()
    return BuildTools(commits, gcc, pythons, toolkits)
