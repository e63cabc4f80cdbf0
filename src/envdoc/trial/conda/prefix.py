"""Install exact builds, touching neither the user's environments nor their package cache."""

import json
import logging
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import rattler
from msgspec.structs import replace
from rattler.exceptions import InstallerError

from envdoc.cache.standalone.disk import delete_tree
from envdoc.errors import EnvdocError
from envdoc.process.capture import capture
from envdoc.trial.build.host import BuildHost
from envdoc.trial.conda.channels import Channels, brief
from envdoc.trial.conda.downloads import Received, download
from envdoc.trial.conda.records import as_record
from envdoc.trial.outcome import Untestable
from envdoc.trial.setup import CondaBuild, CondaBuilds, conda_key
from envdoc.trial.worker import files

_log = logging.getLogger(__name__)

UNPACKED = "caches/envdoc-conda"


def provide(builds: CondaBuilds, host: BuildHost, users_prefix: str | None) -> str:
    """A sealed prefix in the store. Its files are hard links to envdoc's own unpacked packages."""
    folder = f"{host.store}/packages/conda-prefix-{conda_key(builds)}"
    unpacked = f"{host.store}/{UNPACKED}"

    def make() -> None:
        if files.is_intact(folder):
            return
        if os.path.exists(folder):  # a run wrote to it, and so through its hard links to these
            delete_tree(unpacked)
        host.lease.hold(unpacked, writing=True)
        for build in builds.values():  # each is evicted alone, since most serve the next prefix too
            path = f"{unpacked}/{_full_name(build)}"
            host.lease.scratch(path, writing=not os.path.isdir(path))
        channels = Channels(users_prefix, builds.values(), offline=host.index.offline)
        with files.draft_beside(folder) as draft:
            install(builds, channels, draft, unpacked, final=folder)
            # Python keeps the bytecode of its first imports, which later would break the seal.
            variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
            started = capture([f"{draft}/bin/python", "-Ic", ""], timeout=120, env=variables)
            if started.returncode:
                said = started.stderr.strip().replace(draft, folder)
                raise Untestable(f"its Python does not start: {said[-200:]}", log=said)
            files.publish(draft, folder)

    if "python" not in builds:
        raise Untestable("these conda packages hold no Python")
    host.lease.provide(folder, make)
    return folder


def install(
    builds: CondaBuilds, channels: Channels, folder: str, unpacked: str, final: str | None = None
) -> None:
    """`final` is where the folder will be moved to. No package's link script is run."""
    _log.debug("installing %s conda packages in %s", len(builds), final or folder)
    sources = [replace(build, url=_source(build, channels)) for build in builds.values()]
    for source in sources:
        _check_at_hand(source, channels, unpacked)
    received = Received()  # type: ignore[abstract]  # the other methods do nothing
    installing = rattler.install(
        list(map(as_record, sources)),
        folder,
        Path(unpacked),
        installed_packages=[],
        execute_link_scripts=False,
        reporter=received,
        client=channels.client,
        alternative_target_prefix=final,
    )
    try:
        download(installing, "conda's packages", received.count)
    except InstallerError as error:
        if not channels.offline and re.search(r"\b(404|410)\b", str(error)):
            raise _gone(channels, brief(error)) from None
        raise EnvdocError(f"cannot install conda's packages: {brief(error)}") from None
    for build, source in zip(builds.values(), sources, strict=True):
        if source.url != build.url:
            _record_origin(build, folder)


def _full_name(build: CondaBuild) -> str:
    return f"{build.name}-{build.version}-{build.build}"


def _record_origin(build: CondaBuild, folder: str) -> None:
    """In place of an address with a login, or of the archive that stood in for it."""
    path = Path(folder, "conda-meta", f"{_full_name(build)}.json")
    record = json.loads(path.read_bytes()) | {"url": build.url, "channel": build.channel}
    path.write_text(json.dumps(record | {"subdir": build.url.split("/")[-2]}, indent=2))


def _source(build: CondaBuild, channels: Channels) -> str:
    """An archive that the user's conda has kept is read in place of a download."""
    is_kept = build.archive and os.path.isfile(build.archive)
    return Path(build.archive).as_uri() if build.archive and is_kept else channels.address_of(build)


def _check_at_hand(build: CondaBuild, channels: Channels, unpacked: str) -> None:
    name = _full_name(build)
    if not build.url.startswith("file:"):
        if channels.offline and not os.path.isdir(f"{unpacked}/{name}"):
            raise EnvdocError(f"conda's `{name}` is not cached, and envdoc is offline")
    elif not os.path.exists(unquote(urlsplit(build.url).path)):
        raise _gone(channels, name)


def _gone(channels: Channels, what: str) -> Untestable:
    channels.builds(["python"])  # a channel that is gone altogether is an error, and no verdict
    return Untestable(f"a channel no longer has a build: {what}")
