"""`python WORKER_FOLDER ROLE PATH`, where the role is a module of this package."""

import importlib
import sys
from pathlib import Path

if __name__ == "__main__":
    package = Path(__file__).resolve().parent
    # Our own module names must not shadow a benchmark's.
    sys.path[0] = str(package.parent)
    role, path = sys.argv[1:]
    importlib.import_module(f"{package.name}.{role}").main(Path(path))
