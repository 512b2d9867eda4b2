"""Files that make a timer, cron or GitHub Actions run the nightly."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import yaml

NAME = "torch-matrix-nightly"
_LONGEST_CRON_LINE = 900  # Debian's cron refuses one of 1,000 characters
_SETTINGS = ".config/torch-matrix"  # in the home folder


@dataclass(frozen=True)
class ScheduledCommand:
    program: Sequence[str]
    arguments: Sequence[str]
    variables: Mapping[str, str]
    hour: int
    minute: int


def _unit_word(word: str) -> str:
    escaped = re.sub(r'(["\\])', r"\\\1", word).replace("\n", "\\n").replace("%", "%%")
    return escaped if re.fullmatch(r"[\w./=:,@+-]+", word) else f'"{escaped}"'


def systemd(nightly: ScheduledCommand) -> dict[str, str]:
    words = (_unit_word(word).replace("$", "$$") for word in (*nightly.program, *nightly.arguments))
    variables = "".join(
        f"Environment={_unit_word(f'{n}={v}')}\n" for n, v in nightly.variables.items()
    )
    service = f"""\
[Unit]
Description=torch-matrix nightly

[Service]
Type=oneshot
{variables}# Put MATRIX_WEBHOOK=... in this file.
EnvironmentFile=-%h/{_SETTINGS}/nightly.env
ExecStart={" ".join(words)}
# A regression is a result, not a fault of the service.
SuccessExitStatus=1
"""
    timer = f"""\
[Unit]
Description=torch-matrix nightly

[Timer]
OnCalendar=*-*-* {nightly.hour:02}:{nightly.minute:02}:00
Persistent=true

[Install]
WantedBy=timers.target
"""
    return {f"{NAME}.service": service, f"{NAME}.timer": timer}


def cron(nightly: ScheduledCommand) -> dict[str, str]:
    """Variables that would make the line too long get lines of their own."""
    secrets = f'"$HOME/{_SETTINGS}/nightly.env"'

    def line(*assignments: str) -> str:
        words = shlex.join(["env", *assignments, *nightly.program, *nightly.arguments])
        command = f"set -a; [ ! -f {secrets} ] || . {secrets}; {words}".replace("%", "\\%")
        return f"{nightly.minute} {nightly.hour} * * * {command}\n"

    text = line(*(f"{name}={value}" for name, value in nightly.variables.items()))
    if len(text.encode()) > _LONGEST_CRON_LINE:
        note = "# These hold for all later lines, so keep this block at the end of the crontab.\n"
        text = note + "".join(f"{n}='{v}'\n" for n, v in nightly.variables.items()) + line()
    return {f"{NAME}.cron": text}


def github(nightly: ScheduledCommand) -> dict[str, str]:
    results = '"$HOME/torch-matrix/$GITHUB_REPOSITORY"'  # outside the checkout, which is wiped
    command = shlex.join(["matrix", *nightly.arguments])
    steps = [
        {"uses": "actions/checkout@v5"},
        {
            "run": f"{command} --results {results} --junit nightly.xml",
            "env": {"MATRIX_WEBHOOK": "${{ secrets.MATRIX_WEBHOOK }}"},
        },
        {
            "if": "always()",
            "uses": "actions/upload-artifact@v4",
            "with": {"name": "nightly", "path": "nightly.xml"},
        },
    ]
    workflow = {
        "name": NAME,
        "on": {
            "schedule": [{"cron": f"{nightly.minute} {nightly.hour} * * *"}],
            "workflow_dispatch": {},
        },
        "concurrency": NAME,
        "permissions": {"contents": "read"},
        "jobs": {
            "nightly": {"runs-on": ["self-hosted", "linux"], "timeout-minutes": 720, "steps": steps}
        },
    }
    note = (
        "# Add your GPU runner's label to runs-on. It needs `matrix` installed. The time is UTC.\n"
    )
    return {f"{NAME}.yml": note + yaml.safe_dump(workflow, sort_keys=False, width=1000)}
