"""What a conda environment on this machine holds, from its `conda-meta`."""

import functools
import os
import re
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path

import msgspec
from msgspec import Struct

from envdoc.fingerprint.collectors.packages import conda_records
from envdoc.fingerprint.model import Python
from envdoc.trial.setup import CondaBuild, CondaBuilds

_LAST_SECOND = 253402300799  # of the year 9999. A larger timestamp counts milliseconds.


class _Record(Struct):
    url: str = ""
    build_number: int = 0
    depends: tuple[str, ...] = ()
    constrains: tuple[str, ...] = ()
    sha256: str | None = None
    md5: str | None = None
    timestamp: float | None = None
    extracted_package_dir: str | None = None
    python_site_packages_path: str | None = None


class _Files(Struct):
    files: list[str] = []


def prefix_of(python: Python) -> str | None:
    """The conda environment that a Python is in, or that its venv was made from."""
    prefix = python.base_prefix or python.prefix
    return prefix if prefix and os.path.isdir(f"{prefix}/conda-meta") else None


def installed_builds(python: Python) -> CondaBuilds:
    """Empty unless conda installed this Python, and says where each package came from."""
    prefix = prefix_of(python)
    records = tuple((path, p.name, p.version, p.build or "") for path, p in conda_records(prefix))
    try:
        builds = {build.name: build for build in (_read(*record) for record in records)}
    except (OSError, msgspec.DecodeError):
        return {}
    return builds if "python" in builds and all("://" in b.url for b in builds.values()) else {}


def owned_files(python: Python) -> Iterator[str]:
    prefix = prefix_of(python)
    for path, _ in conda_records(prefix):
        listed = msgspec.json.decode(Path(path).read_bytes(), type=_Files)
        yield from (f"{prefix}/{name}" for name in listed.files)


def tool_of(prefix: str) -> str | None:
    """The program that last changed an environment."""
    history = Path(prefix, "conda-meta", "history")
    text = history.read_text("utf-8", "replace") if history.is_file() else ""
    tools = re.findall(r"(?m)^# cmd: (?:\S*/)?(micromamba|mamba|conda)\b", text)
    return str(tools[-1]) if tools else None


@functools.cache
def _read(path: str, name: str, version: str, build: str) -> CondaBuild:
    record = msgspec.json.decode(Path(path).read_bytes(), type=_Record)
    time = record.timestamp or 0
    seconds = time / 1000 if time > _LAST_SECOND else time
    folder = os.path.dirname(record.extracted_package_dir or "")
    archive = os.path.join(folder, os.path.basename(record.url))
    return CondaBuild(
        name=name,
        version=version,
        build=build,
        number=record.build_number,
        url=record.url,
        sha256=record.sha256 or None,
        md5=record.md5 or None,
        depends=record.depends,
        constrains=record.constrains,
        date=datetime.fromtimestamp(seconds, timezone.utc) if seconds else None,
        site_packages=record.python_site_packages_path,
        archive=archive if folder else None,
    )
