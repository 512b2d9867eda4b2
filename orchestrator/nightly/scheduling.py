"""What a scheduled command needs of this shell and this matrix, and where its files go."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..hosts.machine import Machine
from ..model.errors import MatrixError, UsageError
from ..model.text import redact
from ..plan.planning import Selection, make_plan, read_matrix
from ..resolve.project import working_tree
from ..worker.secrets import is_secret

# A timer's shell has none of these, and would then find no engine, index or cluster.
_NEEDED = re.compile(
    r"PATH|CUDA_VISIBLE_DEVICES|SLURM_CONF|XDG_(RUNTIME_DIR|C(ACHE|ONFIG)_HOME)|CONTAINER_HOST"
    r"|DOCKER_(HOST|CONTEXT|CONFIG|TLS_VERIFY|CERT_PATH)|(?i:(https?|all|no)_proxy)|(PIP|UV)_\w+"
    r"|MATRIX_(CACHE_DIR|LOCK_DIR|REGISTRY_MIRROR|TORCH_INDEX)|SSL_CERT_FILE|REQUESTS_CA_BUNDLE"
    r"|HF_\w+|(TRANSFORMERS|HUGGINGFACE_HUB)_(CACHE|OFFLINE)|(TORCH|SENTENCE_TRANSFORMERS|CUDA|KERAS)_HOME"
    r"|NLTK_DATA|TIKTOKEN_CACHE_DIR|MODELSCOPE_CACHE|VLLM_CACHE_ROOT|LD_LIBRARY_PATH"
)


def needed_variables() -> tuple[dict[str, str], list[str]]:
    """Those to write down, and the names of those that hold a secret."""
    needed = {name: value for name, value in sorted(os.environ.items()) if _NEEDED.fullmatch(name)}
    folders = dict.fromkeys(filter(os.path.isdir, os.get_exec_path()))  # cron's lines are short
    needed["PATH"] = os.pathsep.join(folders)
    secret = [
        name
        for name, value in needed.items()
        if is_secret(name, value) or redact(value) != value or re.match(r"[^/@]+:[^/@]+@", value)
    ]
    return {name: value for name, value in needed.items() if name not in secret}, secret


def fixed_runtime(file: Path) -> list[str]:
    """As options, so that a night with no engine fails, and doesn't measure venvs instead."""
    with contextlib.suppress(MatrixError):  # the nightly will tell of a broken matrix
        plan = make_plan(Selection(file), Machine())
        if (plan.matrix.runtime, plan.runtime) == ("auto", "docker"):
            return ["--runtime", "docker"]
    return []


def cached_runtime(file: Path) -> list[str]:
    """As options. A hosted runner's cache can hold venvs, but not its engine's images."""
    matrix = read_matrix(file)
    needs_images = matrix.hosts or any(axis == "base" for _, axis, _ in matrix.mentions())
    return ["--runtime", "venv"] if matrix.runtime == "auto" and not needs_images else []


def in_the_repository(file: Path) -> str:
    """A workflow starts at its top."""
    with contextlib.suppress(UsageError):
        return os.path.relpath(file.resolve(), working_tree(file.resolve().parent).root)
    return os.path.relpath(file)


def write_files(files: Mapping[str, str], folder: Path) -> Iterator[Path]:
    for name, text in files.items():
        if (folder / name).exists() and (folder / name).read_text() != text:
            raise UsageError(f"{folder / name} exists and was left as it is; remove it first")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
        yield folder / name
