"""Tiny real wheels and git repositories, among them a stand-in for torch."""

import base64
import hashlib
import subprocess
import textwrap
import zipfile

TORCH = """
from . import version
__version__ = version.__version__
COST = {cost}
"""


def torch_files(version, cost=1, cuda=None, commit="0" * 40):
    return {
        "torch/__init__.py": TORCH.format(cost=cost),
        "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\n"
        f"git_version = {commit!r}\n",
    }


def write_wheel(folder, name, version, files=None, requires=()):
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    members = {
        **(files or {f"{name.replace('-', '_')}.py": f"VERSION = {version!r}\n"}),
        f"{stem}.dist-info/METADATA": metadata + "".join(f"Requires-Dist: {r}\n" for r in requires),
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    folder.mkdir(parents=True, exist_ok=True)
    path, record = folder / f"{stem}-py3-none-any.whl", [f"{stem}.dist-info/RECORD,,"]
    with zipfile.ZipFile(path, "w") as wheel:
        for member, contents in members.items():
            data = contents.encode() if isinstance(contents, str) else contents
            wheel.writestr(zipfile.ZipInfo(member), data)
            checksum = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
            record.append(f"{member},sha256={checksum.decode()},{len(data)}")
        wheel.writestr(zipfile.ZipInfo(f"{stem}.dist-info/RECORD"), "\n".join(record))
    return path


class Index:
    def __init__(self, folder):
        self.folder = folder

    def add(self, name, version, files=None, requires=()):
        return write_wheel(self.folder, name, version, files, requires)

    def add_torch(self, version, requires=(), **traits):
        return self.add("torch", version, torch_files(version, **traits), requires)


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        command = ["git", "-c", "protocol.file.allow=always", *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.folder, text=True).strip()

    def commit(self, subject, files=None):
        for name, text in (files or {}).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")


_BACKEND = """
import pathlib, zipfile

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    compile(pathlib.Path("mylib.py").read_text(), "mylib.py", "exec")
    with zipfile.ZipFile(f"{wheel_directory}/mylib-1-py3-none-any.whl", "w") as wheel:
        wheel.write("mylib.py")
        info = "mylib-1.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: mylib\\nVersion: 1\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return "mylib-1-py3-none-any.whl"
"""
# The package `mylib`, less mylib.py. It builds in a moment, with no tool to fetch.
LIBRARY = {
    "pyproject.toml": """
        [build-system]
        requires = []
        build-backend = "backend"
        backend-path = ["."]
        """,
    "backend.py": _BACKEND,
}

LIBRARY_MATRIX = """
    sources: {mylib: ../mylib}
    benchmarks:
      - {name: work, command: python -c 'import mylib; print(mylib.COST)', metric: '.+', unit: ms}
    """
TORCH_COST = """benchmarks:
  - {name: work, command: python -c 'import torch; print(torch.COST)', metric: '.+', unit: ms}
"""
