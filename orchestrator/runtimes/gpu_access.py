"""How a container asks its engine for GPUs."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from docker.types import DeviceRequest

from ..model.device import Gpu

_CDI_KIND = "nvidia.com/gpu"


def offers_cdi_gpus(info: Mapping[str, Any], is_here: bool = True) -> bool:
    if any(d.get("ID", "").startswith(_CDI_KIND) for d in info.get("DiscoveredDevices") or ()):
        return True
    # Engines before 28.2 only name the folders that they read.
    folders = (info.get("CDISpecDirs") or ()) if is_here else ()
    for spec in (spec for folder in folders for spec in Path(folder).glob("*")):
        with contextlib.suppress(OSError):
            if _CDI_KIND in spec.read_text(errors="replace"):
                return True
    return False


def gpu_settings(gpus: Sequence[Gpu] | None, way: str) -> dict[str, Any]:
    """What `run` sends for --gpus (the hook), or for --device nvidia.com/gpu=N. None is all."""
    if gpus is not None and not gpus:
        return {}
    names = [f"{_CDI_KIND}={name}" for name in ([g.index for g in gpus] if gpus else ["all"])]
    if way == "podman":
        return {"devices": names, "security_opt": ["label=disable"]}
    if way == "cdi":
        return {"device_requests": [DeviceRequest(driver="cdi", device_ids=names)]}
    which: dict[str, Any] = {"device_ids": [gpu.uuid for gpu in gpus]} if gpus else {"count": -1}
    return {"device_requests": [DeviceRequest(**which, capabilities=[["gpu"]])]}
