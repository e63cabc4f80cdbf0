"""A package's releases, from the same places that uv will install them from."""

import contextlib
import functools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from msgspec import Struct
from packaging.tags import Tag, compatible_tags, cpython_tags, parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from envdoc.cache.listings import recall, remember
from envdoc.errors import EnvdocError
from envdoc.trial.index.access import TIMEOUT, out_of_reach, refusal, session_for
from envdoc.trial.index.settings import IndexSettings, local_path, without_login
from envdoc.trial.requirements import parse_version, satisfies_pin
from envdoc.trial.setup import digest

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage


class File(Struct, array_like=True, frozen=True):
    version: str
    url: str
    is_wheel: bool
    yanked: bool = False
    date: datetime | None = None
    size: int | None = None

    @property
    def name(self) -> str:
        return unquote(urlsplit(self.url).path).rpartition("/")[2]


class Release(Struct, frozen=True):
    version: str
    date: datetime | None = None
    yanked: bool = False
    wheel: str | None = None  # the URL of its smallest wheel
    files: tuple[File, ...] = ()

    @property
    def as_of(self) -> datetime | None:
        """A day later, since a release and those it needs are seldom uploaded in order."""
        return self.date and self.date + timedelta(days=1)

    def wheels_for(self, markers: Mapping[str, str]) -> list[File]:
        """Those for this Python, system and processor. The C library is not looked at."""
        return [file for file in self.files if file.is_wheel and _suits(file.name, markers)]


class NotOnIndex(EnvdocError):
    pass


def list_releases(name: str, settings: IndexSettings) -> list[Release]:
    """Oldest version first. Yanked ones are kept: they are often the culprit."""
    files = [file for source in settings.find_links for file in _listed(name, source, settings)]
    for index in [] if settings.no_index else [*settings.extra, settings.default]:
        found = _listed(name, index, settings, is_index=index not in settings.flat)
        files += found
        if found and settings.first_index_wins:
            break
    by_version = defaultdict(list)
    for file in files:
        if version := parse_version(file.version):
            by_version[Version(version.public)].append(file)
    if not by_version:
        raise NotOnIndex(
            f"no package `{name}` was found"
            + (" among the saved listings" if settings.offline else ""),
            hint="check its spelling; it is the name given to pip, which may not be the import's",
        )
    return [release_of(version, by_version[version]) for version in sorted(by_version)]


def day_of(name: str, pin: str, listed: Callable[[str], list[Release]]) -> datetime | None:
    """The day whose packages suit a pinned release, if an index dates it."""
    with contextlib.suppress(EnvdocError):
        return next((r.as_of for r in listed(name) if satisfies_pin(pin, r.version)), None)
    return None


def release_of(version: Version, files: list[File]) -> Release:
    wheel = min((f for f in files if f.is_wheel), key=lambda file: file.size or 0, default=None)
    return Release(
        version=str(version),
        date=min((file.date for file in files if file.date), default=None),
        yanked=all(file.yanked for file in files),
        wheel=wheel.url if wheel else None,
        files=tuple(files),
    )


def _suits(wheel: str, markers: Mapping[str, str]) -> bool:
    pythons, abis, platform = wheel.removesuffix(".whl").split("-")[-3:]
    system = {"darwin": "macosx"}.get(markers["sys_platform"], markers["sys_platform"])
    is_native = system in platform and platform.endswith(
        (markers["platform_machine"], "universal2")
    )
    supported = _python_tags(markers["python_version"])
    try:
        tags = parse_tag(f"{pythons}-{abis}-any")
    except ValueError:  # old releases have such tags as `py36+`, which no installer takes
        return False
    return (is_native or platform == "any") and not supported.isdisjoint(tags)


@functools.cache
def _python_tags(version: str) -> frozenset[Tag]:
    numbers = major, minor = Version(version).release
    name = f"cp{major}{minor}"
    compiled = cpython_tags(numbers, [name], ["any"])
    return frozenset((*compiled, *compatible_tags(numbers, name, ["any"])))


def _listed(
    name: str, source: str | None, settings: IndexSettings, *, is_index: bool = False
) -> list[File]:
    if source and (path := local_path(source)):
        return _on_disk(name, Path(path, name) if is_index else Path(path))
    key = f"{name}-{digest(source)}"
    saved = recall(key, list[File], math.inf if settings.offline else settings.shelf_life)
    if saved or settings.offline:
        return saved or []
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    lacking = settings.lacking_codes(source) if is_index else set()
    source = source or PYPI_SIMPLE_ENDPOINT
    page = f"{source.rstrip('/')}/{name}/" if is_index else source
    files = _fetched(name, page, settings, lacking)
    remember(key, files)
    return files


def _fetched(name: str, url: str, settings: IndexSettings, lacking: set[int]) -> list[File]:
    import pypi_simple
    import requests

    try:
        with session_for(settings, url) as session:
            headers = {"Accept": pypi_simple.ACCEPT_JSON_PREFERRED}
            reply = session.get(url, headers=headers, timeout=TIMEOUT, verify=session.verify)
        if reply.status_code in (404, *lacking):
            return []
        if reply.status_code in (401, 403):
            raise refusal(url, reply.status_code)
        reply.raise_for_status()
        return _files_of(name, pypi_simple.ProjectPage.from_response(reply, name).packages)
    except requests.RequestException as error:
        raise out_of_reach(url, error) from None
    except (ValueError, pypi_simple.UnsupportedRepoVersionError):
        shown = without_login(url)
        raise EnvdocError(f"the reply from {shown} is not a package index's") from None


def _on_disk(name: str, path: Path) -> list[File]:
    page = path if path.is_file() else path / "index.html"
    names = os.listdir(path) if path.is_dir() else []
    names = [file for file in names if canonicalize_name(file).startswith(f"{name}-")]
    if not (names or page.is_file()):
        return []
    import pypi_simple  # which takes a tenth of a second

    if page.is_file():
        listed = pypi_simple.ProjectPage.from_html(name, page.read_bytes(), page.as_uri())
        return _files_of(name, listed.packages)
    links = (pypi_simple.Link(file, (path / file).as_uri(), {}) for file in names)
    return _files_of(name, [pypi_simple.DistributionPackage.from_link(at, name) for at in links])


def _files_of(name: str, packages: "list[DistributionPackage]") -> list[File]:
    return [
        File(
            version=file.version,
            url=without_login(file.url),
            is_wheel=file.package_type == "wheel",
            yanked=file.is_yanked,
            date=file.upload_time and datetime.fromisoformat(file.upload_time.isoformat()),
            size=file.size,
        )
        for file in packages
        if file.version
        and file.package_type in ("wheel", "sdist")
        and canonicalize_name(file.project or "") == name
    ]
