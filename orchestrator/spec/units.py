"""Durations, percentages and sizes as people type them. Each raises ValueError with the fix."""

import math
import re

_DURATION = re.compile(r"(\d+(?:\.\d+)?|\.\d+)\s*(ms|min|sec|h|m|s|d|w)?\s*")
_SECONDS = {"ms": 0.001, "": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_SECONDS |= {"d": 86_400, "w": 604_800}


def parse_duration(text: str) -> float:
    lowered = text.strip().lower()
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION.findall(lowered))
    if _DURATION.sub("", lowered) or seconds <= 0:
        raise ValueError(f'"{text}" is not a duration; write it like 90s, 5m or 1h30m')
    return seconds


def parse_percentage(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?|\.\d+)\s*(%?)", text.strip())
    # A bare 3 could be 3% or 300%, while a bare 0.03 can only be a fraction.
    if not match or float(match[1]) <= 0 or (not match[2] and float(match[1]) >= 1):
        raise ValueError(f'"{text}" is not a percentage above zero; write it like 3%')
    return float(match[1]) / (100 if match[2] else 1)


def parse_size(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt])(i?)b?|0", text.strip().lower())
    if not match:
        raise ValueError(f'"{text}" is not a size; write it like 500M or 40G')
    if match[0] == "0":
        return 0.0
    return float(match[1]) * math.pow(1024 if match[3] else 1000, "kmgt".index(match[2]) + 1)
