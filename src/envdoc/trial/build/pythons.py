"""Other Pythons: those installed here, those uv can download, and the official images.

`uv python list` sees neither conda's environments nor the versions that pyenv has not selected.
Told where they are, it asks each in turn, which takes several times as long as `installed_pythons`.
"""

import contextlib
import functools
import glob
import logging
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version
from uv import find_uv_bin

from envdoc.cache import cache_folder, hold
from envdoc.fingerprint.interpreter import find_interpreter
from envdoc.process.capture import capture
from envdoc.trial.outcome import Untestable
from envdoc.trial.setup import Setup

_log = logging.getLogger(__name__)

OLDEST = Version("3.8")
_ASK = (
    "import sys,platform,sysconfig; print(sys.implementation.name, platform.python_version(),"
    "not sysconfig.get_config_var('Py_GIL_DISABLED'))"
)
_CONDA_ROOTS = ("~/*conda*", "~/*forge*", "~/*mamba*", "~/.conda", "/opt/conda")


def official_image(version: str) -> str:
    return "python:" + minor_of(version)


def minor_of(version: str) -> str:
    return ".".join(version.split(".")[:2])


def on_python(setup: Setup, version: str, *, download: bool) -> Setup:
    """`setup` on another Python here, by version or path, with the user's packages rebuilt."""
    path = (
        find_python(version, download=download)
        if is_version(version)
        else find_interpreter(version)
    )
    if path is None:
        raise Untestable(f"Python {version} is not installed, and uv could not download it")
    return replace(setup, python=path, conda={}, base="none" if setup.base == "none" else "rebuilt")


def is_version(text: str) -> bool:
    return bool(re.fullmatch(r"\d+\.\d+(\.\w+)?", text))


def is_in(full: str, version: str) -> bool:
    return full == version or full.startswith(version + ".")


def find_python(version: str, *, download: bool = True) -> str | None:
    """The newest installed CPython of `3.11`, or exactly `3.11.7`; else uv's, in the cache."""
    matching = [path for found, path in installed_pythons().items() if is_in(found, version)]
    if matching and not _stays(Path(matching[-1])):
        installed_pythons.cache_clear()
        return find_python(version, download=download)
    if matching or not download:
        return matching[-1] if matching else None
    folder = hold(f"pythons/envdoc-{version}", writing=True)
    install = ["python", "install", "--no-config", "--no-bin", f"--install-dir={folder}", version]
    _log.debug("uv %s", " ".join(install))
    if capture([find_uv_bin(), *install], timeout=600).returncode:
        return None
    installed_pythons.cache_clear()
    return find_python(version, download=False)


@functools.cache
def installed_pythons() -> dict[str, str]:
    """Paths by version, oldest first. conda's fill only the series that nothing else has."""
    home = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    managed = (
        os.environ.get("UV_PYTHON_INSTALL_DIR") or f"{home}/uv/python",
        f"{cache_folder()}/pythons",
        f"{cache_folder()}/pythons/envdoc-*",
    )
    pyenv = os.environ.get("PYENV_ROOT") or "~/.pyenv"
    # pyenv's shims are passed over: most of them fail until their version is selected.
    folders = [folder for folder in os.get_exec_path() if not folder.endswith("shims")]
    plain = _versions([*(f"{root}/*/bin" for root in (f"{pyenv}/versions", *managed)), *folders])
    prefixes = [f"{root}{below}" for root in _CONDA_ROOTS for below in ("", "/envs/*")]
    with contextlib.suppress(OSError):
        prefixes += Path("~/.conda/environments.txt").expanduser().read_text().splitlines()
    covered = set(map(minor_of, plain))
    conda = _versions([f"{prefix}/bin" for prefix in prefixes if prefix])
    found = {v: path for v, path in conda.items() if minor_of(v) not in covered} | plain
    return {version: found[version] for version in sorted(found, key=Version)}


def _stays(python: Path) -> bool:
    """Keep a downloaded interpreter from eviction. False if that came too late."""
    if python.is_relative_to(folder := cache_folder() / "pythons"):
        hold(f"pythons/{python.relative_to(folder).parts[0]}")
    return python.exists()


def _versions(patterns: list[str]) -> dict[str, str]:
    paths = dict.fromkeys(
        os.path.realpath(path)
        for pattern in patterns
        for path in sorted(glob.glob(os.path.expanduser(f"{pattern}/python3.*")))
        if re.search(r"/python3\.\d+$", path)
    )
    with ThreadPoolExecutor() as pool:
        answers = list(zip(pool.map(_version_of, paths), paths, strict=True))
    return {version: path for version, path in reversed(answers) if version}


def _version_of(path: str) -> str | None:
    with contextlib.suppress(OSError):
        said = capture([path, "-I", "-S", "-B", "-c", _ASK], timeout=20).stdout
        found = re.fullmatch(r"cpython (\w+\.\w+\.\w+) True\n", said)
        return found[1] if found and Version(found[1]) >= OLDEST else None
    return None
