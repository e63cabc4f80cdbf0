"""Read single files out of a wheel on an index, with range requests."""

import contextlib
import zipfile
from collections.abc import Iterator
from typing import cast

from remotezip import RemoteZip, RemoteZipError
from urllib3.exceptions import HTTPError

from envdoc.cache.listings import recall, remember
from envdoc.trial.index.access import session_for, with_its_login
from envdoc.trial.index.settings import IndexSettings, local_path
from envdoc.trial.setup import digest

_BLOCK = 1 << 18  # holds most wheels' table of contents


class WheelReader:
    """Raises OSError if the wheel cannot be read. What was read once is kept."""

    def __init__(self, url: str, settings: IndexSettings) -> None:
        self._url = url
        self._settings = settings
        self._zip: zipfile.ZipFile | None = None
        self._held = contextlib.ExitStack()

    def paths(self) -> list[str]:
        key = f"paths-{digest(self._url)}"
        if (paths := recall(key, list[str])) is None:
            with self._archive() as archive:
                paths = archive.namelist()
            self._keep(key, paths)
        return paths

    def read(self, path: str) -> str | None:
        key = f"file-{digest(self._url, path)}"
        if saved := recall(key, list[str | None]):
            return saved[0]
        with self._archive() as archive:
            text = (
                archive.read(path).decode(errors="replace") if path in archive.NameToInfo else None
            )
        self._keep(key, [text])
        return text

    def close(self) -> None:
        self._held.close()

    def _keep(self, key: str, value: object) -> None:
        if not local_path(self._url):  # a local file may be rebuilt under its name
            remember(key, value)

    @contextlib.contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        try:
            self._zip = self._zip or self._held.enter_context(self._open())
            yield self._zip
        except (zipfile.BadZipFile, EOFError, RemoteZipError, HTTPError) as error:
            raise OSError(str(error)) from None

    def _open(self) -> zipfile.ZipFile:
        if path := local_path(self._url):
            return zipfile.ZipFile(path)
        if self._settings.offline:
            raise OSError("offline")
        url = with_its_login(self._url, self._settings)
        session = self._held.enter_context(session_for(self._settings, url))
        session.headers["Accept-Encoding"] = "identity"
        options = {"verify": session.verify, "timeout": 10, "allow_redirects": True}
        try:
            return cast(zipfile.ZipFile, RemoteZip(url, _BLOCK, session, **options))
        except RemoteZipError:  # some hosts refuse a range that is counted from the end
            options["support_suffix_range"] = False
            return cast(zipfile.ZipFile, RemoteZip(url, _BLOCK, session, **options))


def read_from_wheel(url: str, path: str, settings: IndexSettings) -> str | None:
    """For one file. Raises OSError."""
    with contextlib.closing(WheelReader(url, settings)) as reader:
        return reader.read(path)
