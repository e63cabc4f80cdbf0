"""A project's own index of wheels that were never released: one for each night, or each commit."""

import dataclasses
import functools
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from envdoc.errors import EnvdocError
from envdoc.fingerprint.flavour import Flavour
from envdoc.process.capture import capture
from envdoc.trial.build.torch_builds import CUDAS, on_same_driver
from envdoc.trial.index.access import TIMEOUT, out_of_reach, refusal, session_for
from envdoc.trial.index.releases import File, NotOnIndex, list_releases
from envdoc.trial.index.settings import IndexSettings, as_url, local_path, without_login
from envdoc.trial.outcome import Untestable
from envdoc.trial.setup import Pin

VARIABLE = "ENVDOC_PREBUILT"  # names a file of the user's own entries


class Layout(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    each: Literal["night", "commit"]
    # Or a folder; empty turns the entry off. `{uv}` is where uv looks for PyTorch's wheels, and
    # `{source}` what `url_pattern` finds in the repository's `url_file`, so both follow a move.
    url: str
    url_file: str = ""
    url_pattern: str = "()"
    index: str = ""  # the simple index below `url`, which may hold `{commit}` and `{flavour}`
    default_index: str | None = None  # has a CUDA build, and does not say of which CUDA
    # The rest is for nightlies.
    platforms: tuple[str, ...] = ()  # tags that the wheels which are no longer listed may have
    companions: tuple[str, ...] = ()  # built each night for that night's package
    namesakes: tuple[str, ...] = ()  # packages of one module, so that only one may be installed
    commit_file: str | None = None  # in the wheel: it holds the hash that it was built from
    repository: str | None = None
    main_commit: str | None = None  # finds the main branch's hash in that commit's message


def layouts(each: str) -> dict[str, Layout]:
    """envdoc's entries of one kind, with the user's keys in place of theirs."""
    tables = _tables(Path(__file__).with_suffix(".toml"))
    own = Path(os.environ.get(VARIABLE) or os.devnull).expanduser()
    for name, table in _tables(own).items():
        tables[name] = tables.get(name, {}) | table
    found = {name: _layout(name, table, own) for name, table in tables.items()}
    return {name: layout for name, layout in found.items() if layout.url and layout.each == each}


def _tables(path: Path) -> dict[str, dict[str, Any]]:
    try:
        tables = msgspec.toml.decode(path.read_text("utf-8-sig"), type=dict[str, dict[str, Any]])
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise EnvdocError(f"cannot read `{path}`, which {VARIABLE} names: {error}") from None
    return {canonicalize_name(name): table for name, table in tables.items()}


def _layout(name: str, table: dict[str, Any], path: Path) -> Layout:
    try:
        layout = msgspec.convert(table, Layout)
        for key in ("main_commit", "url_pattern"):
            if re.compile(getattr(layout, key) or "()").groups != 1:
                raise ValueError(f"`{key}` needs one group")
        if (layout.each == "commit") != ("{commit}" in layout.index):
            raise ValueError('`index` must hold `{commit}` if `each` is "commit", and only then')
        if layout.url != without_login(layout.url):  # it would be on uv's command line
            raise ValueError("the login in `url` belongs in ~/.netrc")
    except (ValueError, re.error, msgspec.ValidationError) as error:
        raise EnvdocError(f"`[{name}]` in `{path}` is not valid: {error}") from None
    if layout.url and "://" not in layout.url and not layout.url.startswith("{"):
        folder = path.parent / os.path.expanduser(layout.url)
        return msgspec.structs.replace(layout, url=as_url(str(folder)))
    return layout


def with_url_from(layout: Layout, texts: Iterable[str]) -> Layout:
    """`texts` are versions of its `url_file`, read only if needed. Raises Untestable."""
    if "{source}" not in layout.url:
        return layout
    for found in filter(None, (re.search(layout.url_pattern, text) for text in texts)):
        return msgspec.structs.replace(layout, url=layout.url.replace("{source}", found[1]))
    raise Untestable(f"its `{layout.url_file}` names no index of wheels; {VARIABLE} can name one")


@functools.cache
def _torch_index_of_uv() -> str:
    """uv has no command that prints it, but logs the request that it would send."""
    words = ["pip", "compile", "-", "--torch-backend=cpu", "--offline", "--no-cache", "--no-config"]
    command = [find_uv_bin(), *words, "--verbose", f"--python={sys.executable}"]
    said = capture(command, timeout=60, env={}, stdin="torch").stderr
    if not (found := re.search(r"(https://\S+)/cpu/torch/", said)):
        raise EnvdocError("uv did not say where PyTorch's index is", hint=f"{VARIABLE} can name it")
    return found[1]


class PrebuiltIndex:
    """A fault of the network is an EnvdocError. Only the index's own word makes a wheel missing."""

    def __init__(
        self, name: str, layout: Layout, settings: IndexSettings, markers: Mapping[str, str]
    ) -> None:
        if "{uv}" in layout.url:
            url = layout.url.replace("{uv}", _torch_index_of_uv())
            layout = msgspec.structs.replace(layout, url=url)
        self.name, self.layout, self.markers = name, layout, markers
        hint = f"{VARIABLE} can point `[{name}]` at a mirror"
        if (folder := local_path(layout.url)) and not os.path.isdir(folder):
            raise EnvdocError(f"there is no folder `{folder}` with {name}'s wheels", hint=hint)
        if not (folder or settings.is_online):
            raise EnvdocError(
                f"{name}'s wheel of each {layout.each} is on an index, and none may be asked",
                hint=f"leave out `--offline` and `--no-index`; or {hint} in a folder",
            )
        # By pip's rule a 403 means that there is no such thing, which is how S3 says it.
        self.settings = dataclasses.replace(
            settings, extra=(), find_links=(), no_index=False, first_index_wins=False
        )
        self._session = session_for(settings, layout.url)
        self.wheels = functools.cache(self._wheels)
        self.pin = functools.cache(self._pin)

    def address(self, flavour: Flavour | None, commit: str = "", index: str | None = None) -> str:
        path = (self.layout.index if index is None else index).replace("{commit}", commit)
        path = path.replace("{flavour}", flavour.backend if flavour else "")
        return f"{self.layout.url.rstrip('/')}/{path}".rstrip("/")

    def check(self) -> None:
        """Raises EnvdocError if it is out of reach."""
        self._stamp(f"{self.address(None)}/{self.name}/")

    def at_commit(self, commit: str, flavour: Flavour | None) -> Pin:
        """In this flavour, or else one that the same driver runs. Raises Untestable."""

        def listed(build: Flavour | None, index: str | None = None) -> list[File]:
            return self.wheels(self.name, self.address(build, commit, index))

        builds = [flavour, *on_same_driver(flavour)] if flavour else [None]
        found = next(filter(None, map(listed, builds)), [])
        if not found and self.layout.default_index and (not flavour or flavour.family == "cuda"):
            found = listed(None, self.layout.default_index)
            # The default build is also listed under its CUDA, which then is not this driver's.
            others = (build for build in CUDAS if flavour and build not in builds)
            if found and any(found[-1] in listed(build) for build in others):
                found = []
        if not (pin := found and self.pin(found[-1].url)):
            kind = f"{flavour.backend} " if flavour and "{flavour}" in self.layout.index else ""
            raise Untestable(f"{self.name} published no {kind}wheel of it for this Python")
        return pin

    def _wheels(self, name: str, address: str) -> list[File]:
        """Those that an index lists for this Python, oldest version first."""
        try:
            releases = list_releases(name, dataclasses.replace(self.settings, default=address))
        except NotOnIndex:
            return []
        return [file for release in releases for file in release.wheels_for(self.markers)]

    def _pin(self, url: str) -> Pin | None:
        """None if there is no such file, listed or not.

        The store keeps what an address gave only if the address holds a hash, since its file may
        change. So the pin ends in one, of what the server says of the file.
        """
        if (stamp := self._stamp(url)) is None:
            return None
        return f"{url}#stamp={hashlib.sha256(stamp.encode()).hexdigest()[:40]}"

    def _stamp(self, url: str) -> str | None:
        import requests

        if path := local_path(url):
            return str(os.stat(path).st_mtime_ns) if os.path.isfile(path) else None
        try:
            options: dict[str, Any] = {"timeout": TIMEOUT, "verify": self._session.verify}
            reply = self._session.head(url, allow_redirects=True, **options)
            if reply.status_code in (403, 404, 410):
                return None
            if reply.status_code == 401:
                raise refusal(url, reply.status_code)
            reply.raise_for_status()
        except requests.RequestException as error:
            raise out_of_reach(url, error) from None
        return repr([reply.headers.get(key) for key in ("ETag", "Last-Modified", "Content-Length")])
