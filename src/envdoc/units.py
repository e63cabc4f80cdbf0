"""Sizes, durations and short lists, as people type and read them."""

import re
from collections.abc import Iterable
from itertools import groupby

from envdoc.errors import EnvdocError

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MOST_RANGES = 6
_NUMBER = r"\d+(?:\.\d+)?"


def parse_size(text: str) -> int:
    """Bytes in `230M` or `1.5GiB`. Every prefix is binary, as in Docker and Slurm."""
    match = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])i?)?b?", text.strip().lower())
    if not match or not float(match[1]):
        raise EnvdocError(f"`{text}` is not a size", hint="write it like `512M` or `12G`")
    return int(float(match[1]) * (1 << 10 * " kmgt".index(match[2] or " ")))


def parse_duration(text: str) -> float:
    """Seconds in `90`, `90s` or `1h30m`."""
    compact = text.replace(" ", "").lower()
    if re.fullmatch(rf"(?:{_NUMBER}[smhd])+|{_NUMBER}", compact):
        parts = re.findall(rf"({_NUMBER})([smhd]?)", compact)
        if seconds := sum(float(number) * _SECONDS[unit] for number, unit in parts):
            return seconds
    raise EnvdocError(f"`{text}` is not a duration", hint="write it like `90s`, `10m` or `1h30m`")


def format_size(size: float) -> str:
    power = next((n for n in range(4) if abs(size) < 1024 ** (n + 1)), 4)
    size, unit = size / 1024**power, ("B", "KiB", "MiB", "GiB", "TiB")[power]
    return f"{size:.{0 if abs(size) >= 100 else 1}f}".removesuffix(".0") + f" {unit}"


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def some(items: list[str], most: int, separator: str = ", ") -> str:
    """`a, b and 3 more`."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return separator.join(items[:most]) + more


def rank_list(ranks: Iterable[int]) -> str:
    """`rank 1`, `ranks 0 and 2`, `ranks 0-6 and 8-511`."""
    ordered = sorted(ranks)
    parts: list[str] = []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [rank for _, rank in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run)
    if len(parts) > _MOST_RANGES:
        return f"{len(ordered)} ranks ({', '.join(parts[:_MOST_RANGES])}, ...)"
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
    return f"rank{'s' * (len(ordered) > 1)} {listed}"
