"""Whether an installed copy of a package is the release whose number it bears."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterable

from envdoc.errors import EnvdocError
from envdoc.fingerprint.model import Package
from envdoc.trial.build.installer import Installer
from envdoc.trial.index.releases import File, list_releases
from envdoc.trial.outcome import Untestable
from envdoc.trial.requirements import satisfies_pin
from envdoc.trial.setup import exactly
from envdoc.trial.worker import contents
from envdoc.trial.worker.contents import Contents

_log = logging.getLogger(__name__)

ANOTHER_BUILD = "another build"
_WORTH_DOWNLOADING = 50 << 20  # only to compare it, from an index that serves no parts of files


def alteration(package: Package, found: Contents, neighbours: Iterable[Package]) -> str | None:
    """What sets a copy apart, as far as it shows without asking an index."""
    if names := {p.name for p in neighbours if p.metadata_path in found["overwritten_by"]}:
        return f"overwritten by {', '.join(sorted(names))}"
    if changed := sorted(found["changed"]):
        more = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
        return f"{changed[0]}{more} {'edited' if any(found['changed'].values()) else 'deleted'}"
    return package.editable or package.commit or (package.url and f"from {package.url}")


class Copies:
    """Looks at each copy once. `neighbours` are the packages that were installed among them."""

    def __init__(self, installer: Installer, neighbours: Iterable[Package]) -> None:
        self._installer, self._host = installer, installer.host
        self._neighbours = list(neighbours)
        self._examine = functools.cache(self._examine_now)
        self._matches: dict[str | None, bool] = {}

    def contents(self, package: Package) -> Contents:
        return self._examine(package.metadata_path or "")

    def alteration(self, package: Package) -> str | None:
        return alteration(package, self.contents(package), self._neighbours)

    def departure(self, package: Package) -> str | None:
        """How a copy differs from what the index has. None if it is not seen to."""
        if altered := self.alteration(package):
            return altered
        if package.installer == "conda":
            return "conda's build"
        if package.metadata_path not in self._matches:
            self._matches[package.metadata_path] = self._is_published(package)
        return None if self._matches[package.metadata_path] else ANOTHER_BUILD

    def _examine_now(self, path: str) -> Contents:
        neighbours = [package.metadata_path or "" for package in self._neighbours]
        with self._host.lease.using([path]):
            return self._host.call(contents.examine, [path], neighbours)[0]

    def _is_published(self, package: Package) -> bool:
        """A build from source has nothing to be compared with, so it is taken at its word."""
        own = self.contents(package)
        if not own["build"] or not (wheels := self._wheels(package)):
            return True
        name = os.path.basename(package.metadata_path or "")
        try:
            builds = (self._build_of(wheel, name) for wheel in wheels)
            return any(build in (None, own["build"]) for build in builds)
        except OSError as error:
            _log.debug("cannot read the RECORD of %s's wheel: %s", package.name, error)
        with contextlib.suppress(Untestable), self._host.lease.using([]):
            if own["size"] < _WORTH_DOWNLOADING and not self._host.index.offline:
                fetched = self._installer.install(package.name, exactly(package.version), None, 30)
                return self.contents(fetched)["build"] in (None, own["build"])
        return True

    def _wheels(self, package: Package) -> list[File]:
        try:
            listed = list_releases(package.name, self._host.index)
        except EnvdocError:
            return []
        markers, version = self._installer.markers, package.version
        wheels = (wheel for release in listed for wheel in release.wheels_for(markers))
        return [wheel for wheel in wheels if satisfies_pin(wheel.version, version)]

    def _build_of(self, wheel: File, dist_info: str) -> str | None:
        from envdoc.trial.index.wheel_reader import read_from_wheel

        record = read_from_wheel(wheel.url, f"{dist_info}/RECORD", self._host.index)
        # Another local version's wheel has its metadata under another name.
        return contents.build_of(contents.parse_record(record)) if record else ""
