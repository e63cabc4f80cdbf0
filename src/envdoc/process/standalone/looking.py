"""Look at a machine's files and programs. Any file may be missing or forbidden."""

from __future__ import annotations

import base64
import os
import subprocess


def text(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def size(path: str) -> int | None:
    """None for all but a file."""
    return os.path.getsize(path) if os.path.isfile(path) else None


def piece(path: str, offset: int, length: int) -> str:
    """In base64."""
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return base64.b64encode(file.read(length)).decode()
    except OSError:
        return ""


def glibc() -> str | None:
    try:
        return os.confstr("CS_GNU_LIBC_VERSION")
    except (ValueError, OSError):
        return None


def home() -> str:
    return os.path.expanduser("~")


def run(argv: list[str], timeout: float) -> tuple[int, str, str, bool]:
    """The fields of a `Captured`. For a worker, which ends whatever the command leaves behind."""
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, env=variables
        )
    except subprocess.TimeoutExpired as late:
        return -1, _decoded(late.stdout), _decoded(late.stderr), True
    except OSError as error:
        return 127, "", str(error), False
    return done.returncode, _decoded(done.stdout), _decoded(done.stderr), False


def _decoded(output: bytes | None) -> str:
    return (output or b"").decode("utf-8", "replace")
