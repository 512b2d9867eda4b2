"""Says which GPUs this container can see, for a host that the orchestrator is not on."""

import json
from pathlib import Path

from .nvml import every_gpu
from .signals import announce


def main(_: Path) -> None:
    announce(f"gpus {json.dumps(every_gpu())}")
