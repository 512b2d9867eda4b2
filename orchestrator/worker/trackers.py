"""Keeps a hundred short runs out of the user's experiment trackers."""

from __future__ import annotations

import contextlib
import functools
import os
from pathlib import Path
from typing import Any, Iterator

from .script.imports import around_import

LEFT_ON = "MATRIX_TRACKERS_ON"  # where an axis sets one of the variables, to time a tracker
_MLRUNS = "file:matrix-mlruns"  # MLflow has no switch, and its default database is slow to make
_TRACKIO = ("space_id", "server_url", "dataset_id", "bucket_id", "webhook_url")
VARIABLES: dict[str, str | None] = {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_TRACKING_URI": _MLRUNS,
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # These name things that only the user's server has.
    **dict.fromkeys(("MLFLOW_REGISTRY_URI", "MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID")),
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_ERROR_TRACKING_ENABLE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "DVC_STUDIO_OFFLINE": "true",
    "DVC_EXP_AUTO_PUSH": "false",
    **{f"TRACKIO_{name.upper()}": None for name in _TRACKIO},
}


def _local(place: Any) -> Any:
    """A store on this machine stays, since the script may read from it."""
    import tempfile

    text = str(place)
    is_remote = "://" in text or text.startswith(("databricks", "uc:", "arn:"))
    if text == _MLRUNS or (is_remote and not text.startswith(("file:", "sqlite:"))):
        return f"{tempfile.gettempdir()}/matrix-tracked-{os.getuid()}"
    return place


_STORE = "mlflow.tracking.{}.registry.{}StoreRegistry._get_store_with_resolved_uri"
_URIS = {"resolved_store_uri": _local, "trace_store_uri": _local}
# Arguments that would beat a variable, and what each becomes. A function maps the given value.
_FORCED: dict[str, dict[str, Any]] = {
    "wandb.init": {"mode": "disabled"},
    # Every way to name a server ends in these two, be it a call, a client or os.environ.
    _STORE.format("_tracking_service", "Tracking"): _URIS,
    _STORE.format("_model_registry", "ModelRegistry"): _URIS,
    "mlflow.MlflowClient.create_experiment": {"artifact_location": None},
    "comet_ml.start": {"online": False},  # even disabled, it would ask the server about a key
    "neptune.Run.__init__": {"mode": "debug", "with_id": None},
    "neptune_scale.Run.__init__": {"mode": "disabled"},
    "clearml.Task.init": {"output_uri": False},
    "swanlab.init": {"mode": "disabled"},
    "trackio.init": dict.fromkeys(_TRACKIO),
    "aim.Repo.__init__": {"path": _local, "init": True},
}
_REPLACED: dict[str, Any] = {
    **dict.fromkeys(("wandb.login", "comet_ml.login", "swanlab.login"), lambda *_, **__: True),
    # A metric that is logged in the background has an empty file at first, which would raise.
    **dict.fromkeys(
        (f"mlflow.{m}.read_file_lines" for m in ("utils.file_utils", "store.tracking.file_store")),
        lambda *parts: Path(*parts).read_text("utf-8").splitlines() or ["0 nan 0"],
    ),
    "trackio.utils.resolve_space_id_and_server_url": lambda *_, **__: (None, None),
    "clearml.Task.set_offline": lambda *_, **__: None,
    "clearml.Task._update_repository": lambda *_, **__: None,  # calls home, even when offline
    "clearml.Task._report_subprocess_enabled": False,  # or the exit waits ten seconds for it
    "clearml.OutputModel.update_weights": lambda *_, **__: "",  # these two raise when offline
    "clearml.OutputModel.update_weights_package": lambda *_, **__: "",
}


def _forcing(function: Any, forced: dict[str, Any]) -> Any:
    import inspect

    if inspect.ismethod(function):
        return classmethod(_forcing(function.__func__, forced))
    names = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def held_off(*args: Any, **kwargs: Any) -> Any:
        listed = list(args)
        for name, new in forced.items():
            if name in names[: len(args)]:
                listed[names.index(name)] = new(args[names.index(name)]) if callable(new) else new
            elif name in kwargs or (name in names and not callable(new)):
                kwargs[name] = new(kwargs[name]) if callable(new) else new
        return function(*listed, **kwargs)

    return held_off


@contextlib.contextmanager
def _patching(package: str, module: Any) -> Iterator[None]:
    yield
    for path in (path for path in (*_FORCED, *_REPLACED) if path.startswith(f"{package}.")):
        *parents, name = path.split(".")[1:]
        with contextlib.suppress(Exception):  # another release, or the user's module of that name
            owner = functools.reduce(getattr, parents, module)
            old = getattr(owner, name)
            new = _forcing(old, _FORCED[path]) if path in _FORCED else _REPLACED[path]
            setattr(owner, name, new)


def hold_off() -> None:
    """Covers what a script says in its own code, which VARIABLES can't."""
    if os.environ.get(LEFT_ON):
        return
    for package in {path.partition(".")[0] for path in (*_FORCED, *_REPLACED)}:
        around_import(package, functools.partial(_patching, package))
