"""The source of a release or a project, and the repro that builds it."""

import inspect
import json
import os
import tarfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from envdoc.cache import hold
from envdoc.files import replace_file
from envdoc.trial.index.access import TIMEOUT, out_of_reach, session_for, with_its_login
from envdoc.trial.index.releases import File, Release
from envdoc.trial.index.settings import IndexSettings, local_path
from envdoc.trial.outcome import Untestable
from envdoc.trial.setup import Setup, digest
from envdoc.trial.worker import build_wheel


class BuildSystem(msgspec.Struct, rename="kebab"):
    """The defaults are those of pip and uv, for a project that has only a setup.py."""

    requires: list[str] = msgspec.field(default_factory=lambda: ["setuptools>=40.8.0"])
    build_backend: str = "setuptools.build_meta:__legacy__"
    backend_path: list[str] = []


class _Pyproject(msgspec.Struct, rename="kebab"):
    build_system: BuildSystem = msgspec.field(default_factory=BuildSystem)


@dataclass(frozen=True)
class SourceTree:
    name: str
    file: File  # an sdist, or a folder on this machine

    @property
    def label(self) -> str:
        return f"{self.name} {self.file.version}".strip()

    def setup(self, base: Setup, index: IndexSettings) -> Setup:
        """In which `build_command` builds it, with the requirements that it declares.

        Raises Untestable.
        """
        url = self.file.url
        saved = _folder(self.name) / f"{digest(url)}-{os.path.basename(self.file.name)}"
        source = Path(local_path(url) or saved)
        if not source.exists():
            if index.offline or local_path(url):
                raise Untestable(f"the source of {self.label} is not at hand")
            _write_once(source, _download(url, index))
        try:
            system = msgspec.toml.decode(_pyproject(source), type=_Pyproject).build_system
        except (msgspec.DecodeError, tarfile.TarError, zipfile.BadZipFile, EOFError, UnicodeError):
            raise Untestable(f"the source of {self.label} is damaged") from None
        what = json.dumps([str(source), system.build_backend, *system.backend_path])
        variables = base.variables | {build_wheel.SOURCE: what}
        return replace(base, requirements=(*system.requires,), variables=variables)


def source_of(name: str, release: Release, markers: Mapping[str, str] | None) -> SourceTree | None:
    """None if it has no sdist, or has a wheel for the Python of these `markers`."""
    sdist = next((file for file in release.files if not file.is_wheel), None)
    has_wheel = markers and release.wheels_for(markers)
    return SourceTree(name, sdist) if sdist and not has_wheel else None


def build_command(name: str) -> tuple[str, ...]:
    """Its script lies beside the package's sdists, so a container that sees one sees the others."""
    script = _folder(name) / "build_wheel.py"
    _write_once(script, inspect.getsource(build_wheel).encode())
    return "python", str(script), "{scratch}"


def _folder(name: str) -> Path:
    key = digest(name, inspect.getsource(build_wheel))
    folder = hold(f"repositories/sources-{key}", writing=True)
    folder.mkdir(exist_ok=True)
    return folder


def _write_once(path: Path, content: bytes) -> None:
    """A search does not resume if a file of its repro is newer than it."""
    if not path.exists():
        replace_file(path, content)


def _download(url: str, index: IndexSettings) -> bytes:
    import requests

    try:
        with session_for(index, url) as session:
            reply = session.get(with_its_login(url, index), timeout=TIMEOUT, verify=session.verify)
            reply.raise_for_status()
            return reply.content
    except requests.RequestException as error:
        raise out_of_reach(url, error) from None


def _pyproject(source: Path) -> bytes:
    """Empty if there is none."""

    def is_it(name: str) -> bool:
        return Path(name).parts[1:] == ("pyproject.toml",)

    if source.is_dir():
        path = source / "pyproject.toml"
        return path.read_bytes() if path.is_file() else b""
    if source.suffix == ".zip":
        with zipfile.ZipFile(source) as zipped:
            return next(map(zipped.read, filter(is_it, zipped.namelist())), b"")
    with tarfile.open(source) as archive:
        member = next((each for each in archive if each.isfile() and is_it(each.name)), None)
        content = member and archive.extractfile(member)
        return content.read() if content else b""
