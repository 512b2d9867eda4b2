"""Reads job.json, and adds what only this side can know or do."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from . import overrides, variables
from .guard.choosing import Guard


def open_job(path: Path) -> tuple[dict[str, Any], Guard]:
    job, root = json.loads(path.read_text()), path.parent.resolve()
    guard = Guard(job, root, variables.of_cell(job))
    own = {"root": str(root), "files": str(guard.files), "shared": str(guard.policy.shared)}
    return {**job, **own, "modules": overrides.expected_modules(job["packages"])}, guard
