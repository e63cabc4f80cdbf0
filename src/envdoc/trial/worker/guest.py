"""Settle into a container."""

from __future__ import annotations

import base64
import contextlib
import os
import pwd
import sys
from pathlib import Path

from envdoc.process.standalone.supervise import supervise
from envdoc.trial.worker.files import draft_beside


def become(image_user: str, uid: int, gid: int, groups: list[int], store: str) -> None:
    """Go from root to the host's user, so that files written to a mount are that user's.

    The home stays the image's, where `pip install --user` and conda put their packages.
    """
    users = pwd.getpwall()
    home = next((u.pw_dir for u in users if image_user in (u.pw_name, str(u.pw_uid))), "/tmp")
    os.environ["HOME"] = home
    os.makedirs(store, exist_ok=True)
    if uid == 0:
        return
    for folder in (store, os.path.dirname(store)):
        os.chown(folder, uid, gid)
    for folder in (home, f"{home}/.cache", f"{home}/.local"):
        with contextlib.suppress(OSError):
            if Path(folder).stat().st_dev == os.stat("/").st_dev:  # never a mount
                os.chown(folder, uid, gid)
    for parent in Path(sys.executable).resolve().parents:
        if not parent.stat().st_mode & 1:
            parent.chmod(parent.stat().st_mode | 1)
    if all(user.pw_uid != uid for user in users):  # torch asks for the user's name
        with open("/etc/passwd", "a") as passwd:
            passwd.write(f"envdoc:x:{uid}:{gid}::{home}:/bin/sh\n")
    os.setgroups(groups)
    os.setgid(gid)
    os.setuid(uid)


def make_folder(path: str) -> None:
    os.makedirs(path, exist_ok=True)


def receive(path: str, encoded: str) -> None:
    """Write a program, or any other file, so that no other search sees half of it."""
    with draft_beside(path) as draft:
        Path(draft, "file").write_bytes(base64.b64decode(encoded))
        Path(draft, "file").chmod(0o755)
        Path(draft, "file").replace(path)


def output_of(argv: list[str]) -> str:
    return supervise(argv, dict(os.environ), "/", timeout=90)["output"]


def missing(paths: list[str]) -> list[str]:
    return [path for path in paths if not os.path.exists(path)]
