"""What a container gets of the host: folders and variables."""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from envdoc.cache import cache_folder
from envdoc.errors import EnvdocError
from envdoc.fingerprint.variables import ml_variables
from envdoc.trial.runtimes.gpus import MASKS

# These describe the host's own installation, and an image has its own.
_HOST_ONLY = re.compile(r"PYTHON(?!HASHSEED|WARNINGS)|LD_|CONDA_|NVIDIA_|LANG|LC_|.*_VERSION$")


class UnusableImage(EnvdocError):
    """The fault is the image's own, so another tag may do."""


class NoSuchImage(UnusableImage):
    pass


class Mount(NamedTuple):
    source: str
    target: str
    read_only: bool = False
    only_for_runs: bool = False  # neither builds nor a rerun by hand have it

    @classmethod
    def parse(cls, text: str) -> "Mount":
        parts = text.split(":")
        mode = parts.pop() if parts[-1] in ("ro", "rw") and len(parts) > 1 else "rw"
        source = os.path.abspath(os.path.expanduser(parts[0]))
        if len(parts) > 2 or not os.path.isabs(target := [source, *parts[1:]][-1]):
            raise EnvdocError(f"`{text}` is not a mount", hint="write `HOST[:/CONTAINER][:ro]`")
        if not os.path.exists(source):
            raise EnvdocError(f"cannot mount `{parts[0]}`: it does not exist")
        return cls(source, target, mode == "ro")

    @property
    def option(self) -> str:
        """`--volume` cannot name a path with a colon. Every engine reads this as a row of CSV."""
        fields = ["type=bind", f"src={self.source}", f"dst={self.target}", *["ro"] * self.read_only]
        quoted = ('"{}"'.format(x.replace('"', '""')) if {*x} & {*',"\n'} else x for x in fields)
        return f"--mount={','.join(quoted)}"


def hugging_face_folders() -> dict[str, str]:
    """Model downloads are shared with the host."""
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folders = {"HF_HOME": os.environ.get("HF_HOME") or f"{caches}/huggingface"}
    folders |= {name: os.environ[name] for name in ("HF_HUB_CACHE",) if os.environ.get(name)}
    usable = {}
    for name, folder in folders.items():
        path = Path(folder).expanduser().absolute()
        try:
            path.mkdir(parents=True, exist_ok=True)  # or the engine would, as root
        except OSError:
            continue
        usable[name] = str(path)
    with contextlib.suppress(KeyError, OSError):  # a view shares only what is there
        Path(usable["HF_HOME"], "hub").mkdir(exist_ok=True)
    return usable


def mounts_for(
    projects: Sequence[str], prefix: str, sources: Iterable[str], chosen: Iterable[Mount]
) -> list[Mount]:
    """Folders appear at their own paths, so that editable installs and tracebacks hold.

    `sources` of packages are read-only. So is the user's environment, if `prefix` is in a project.
    """
    commits = cache_folder() / "repositories" / "commits"
    commits.mkdir(parents=True, exist_ok=True)
    inside = any(prefix.startswith(project + os.sep) for project in projects)
    read_only = [*sources, str(commits), *([prefix] if inside else [])]
    writable = [*projects, *hugging_face_folders().values()]
    if "/" in writable:
        raise EnvdocError("cannot mount `/` in a container", hint="run envdoc in a project folder")
    mounts = [Mount(path, path, True) for path in read_only if os.path.exists(path)]
    mounts += [*(Mount(path, path) for path in writable), *chosen]
    return list({mount.target: mount for mount in mounts}.values())


def mirrored_variables() -> dict[str, str]:
    """Less the GPUs' masks, which depend on the machine where a run takes place."""
    settings = {
        name: value
        for name, value in ml_variables(os.environ).items()
        if os.sep not in value.replace("://", "")
        and not _HOST_ONLY.match(name)
        and name not in MASKS
    }
    return settings | hugging_face_folders()
