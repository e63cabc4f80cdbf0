"""Which Python to examine."""

import os
import re
import shutil

from envdoc.errors import EnvdocError

_IN_ENVIRONMENT = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
_HINT = "give `--python` an interpreter or an environment's folder"


def find_interpreter(choice: str | None) -> str:
    """The absolute path of `choice`, else of the active environment, ./.venv or PATH's Python.

    Links are never followed: a venv's interpreter is a link, and its target knows no venv.
    """
    if choice is not None:
        return _chosen(os.path.expanduser(choice))
    # A venv comes first because it can be activated on top of conda, but not under it.
    if active := os.environ.get("VIRTUAL_ENV"):
        return _in_folder(active, "the active environment ")
    conda = os.environ.get("CONDA_PREFIX")
    if conda and _candidates(conda):  # a conda environment may hold only tools
        return _in_folder(conda, "the active environment ")
    if _candidates(".venv"):
        return _in_folder(".venv")
    if found := shutil.which("python") or shutil.which("python3"):
        return os.path.abspath(found)
    raise EnvdocError("no environment is active, and there is no `python` on PATH", hint=_HINT)


def is_named_like_python(path: str) -> bool:
    return bool(re.fullmatch(r"(?i)(?:python|pypy)[\d.]*t?(?:\.exe)?", os.path.basename(path)))


def _chosen(choice: str) -> str:
    is_folder = os.path.isdir(choice)
    if not (is_folder and _candidates(choice)) and (found := shutil.which(choice)):
        return os.path.abspath(found)
    if is_folder:
        return _in_folder(choice)
    if os.path.lexists(choice):
        return _runnable(choice)
    raise EnvdocError(f"there is no interpreter or environment `{choice}`", hint=_HINT)


def _candidates(folder: str) -> list[str]:
    paths = (os.path.join(folder, name) for name in _IN_ENVIRONMENT)
    return [path for path in paths if os.path.lexists(path)]


def _in_folder(folder: str, role: str = "") -> str:
    if candidates := _candidates(folder):
        return _runnable(candidates[0])
    raise EnvdocError(f"{role}`{folder}` holds no Python", hint=_HINT)


def _runnable(path: str) -> str:
    if not os.path.exists(path):
        raise EnvdocError(
            f"`{path}` links to `{os.path.realpath(path)}`, which is gone",
            hint="the Python that this environment was made from was removed; make it again",
        )
    if not os.access(path, os.X_OK):
        raise EnvdocError(f"`{path}` is not an executable", hint=_HINT)
    return os.path.abspath(path)
