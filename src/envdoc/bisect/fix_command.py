"""The command that makes a change of packages with the user's own tool."""

import os
import shutil
from collections import Counter
from collections.abc import Sequence

from envdoc.fingerprint.inventory import Inventory
from envdoc.trial.conda import installed
from envdoc.trial.setup import CondaBuild


def conda_commands(
    install: Sequence[CondaBuild], remove: Sequence[str], user: Inventory
) -> list[list[str]]:
    """Exact builds, each from the channel that the trial had it from."""
    if not (install or remove):
        return []
    from envdoc.trial.conda.channels import Channels

    prefix = installed.prefix_of(user.python)
    tools = [*filter(None, [prefix and installed.tool_of(prefix)]), "conda", "mamba", "micromamba"]
    tool = next(filter(shutil.which, tools), tools[0])
    place = ["--prefix", prefix] if prefix and os.environ.get("CONDA_PREFIX") != prefix else []
    names = map(Channels(prefix).name_of, dict.fromkeys(build.channel for build in install))
    channels = [word for name in names for word in ("-c", name)]
    # Without `--force`, what depended on a package goes with it, before its successor is there.
    found = [[tool, "remove", *place, "--force", *remove]] if remove else []
    specs = [build.spec for build in install]
    return found + ([[tool, "install", *place, *channels, *specs]] if install else [])


def commands(
    install: Sequence[str], uninstall: Sequence[str], user: Inventory | None, needed: Sequence[str]
) -> list[list[str]]:
    """For wheels. With no `user` they are for an image, and must not name this machine's Python.

    `needed` is all that the passing run had and the user lacks, for a tool that is not to resolve.
    """
    adding, removing = _installer(user) if user else (["pip", "install"], ["pip", "uninstall"])
    if install and "--no-deps" in adding:
        install = sorted({*install, *needed})
    return [[*tool, *words] for tool, words in ((removing, uninstall), (adding, install)) if words]


def _installer(user: Inventory) -> tuple[list[str], list[str]]:
    """The commands that add and remove, of the tool that installed the most."""
    installers = {package.name: package.installer for package in user.packages}
    counts = Counter(installers.values())
    prefix, python = user.python.prefix or "", user.python.executable or "python"
    is_on_path = os.path.dirname(shutil.which("python") or "") == os.path.dirname(python)
    is_active = is_on_path or os.environ.get("VIRTUAL_ENV") == prefix
    if _is_uv_project(prefix):
        adding, removing = ["uv", "add"], ["uv", "pip", "uninstall"]
    elif counts["uv"] > counts["pip"] or "pip" not in installers:
        place = [] if is_active else ["--python", python]
        adding, removing = ["uv", "pip", "install", *place], ["uv", "pip", "uninstall", *place]
        adding += ["--no-deps"] if _inherits_packages(user) else []
    else:
        pip = ["pip"] if is_active else [python, "-m", "pip"]
        adding, removing = [*pip, "install"], [*pip, "uninstall"]
    return adding, removing


def _inherits_packages(user: Inventory) -> bool:
    """uv sees only the venv's own, so it would put the index's torch over a conda or vendor one."""
    prefix = os.path.join(os.path.realpath(user.python.prefix or os.sep), "")
    places = {
        os.path.dirname(p.metadata_path)
        for p in user.packages
        if p.metadata_path and not p.editable
    }
    return any(not os.path.realpath(place).startswith(prefix) for place in places)


def _is_uv_project(prefix: str) -> bool:
    """There, the next `uv run` would undo an install that the lock file lacks."""
    return os.path.isfile("uv.lock") and os.path.realpath(".venv") == os.path.realpath(prefix)
