"""What a search may ask of an image, or of this machine when an image is compared with it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from envdoc.fingerprint.collect import collect
from envdoc.fingerprint.image import WorkerTree, collect_image
from envdoc.fingerprint.inventory import Inventory
from envdoc.fingerprint.model import Fingerprint, Package
from envdoc.trial.build.host import BuildHost
from envdoc.trial.requirements import metadata_text
from envdoc.trial.setup import Pin, digest
from envdoc.trial.worker import contents, repack


@dataclass(frozen=True)
class Place:
    host: BuildHost
    inventory: Inventory
    own_variables: dict[str, str] | None  # an image's

    @property
    def variables(self) -> dict[str, str]:
        """Those that a run has here, unless its Setup says otherwise."""
        own = dict(os.environ) if self.own_variables is None else self.own_variables
        return own | self.host.variables

    def fingerprint(self) -> Fingerprint:
        if self.own_variables is None:
            return collect(self.inventory.python.executable, quick=True)
        return collect_image(WorkerTree(self.host.call), self.host.runtime.python, self.variables)

    def contents(self, packages: Sequence[Package]) -> dict[str, contents.Contents]:
        found = self.host.call(contents.examine, [p.metadata_path or "" for p in packages], [])
        return dict(zip((package.name for package in packages), found, strict=True))

    def packed(self, package: Package) -> Pin:
        """What installs this very copy in any other image, since all share one store."""
        host, key = self.host, digest(self.host.runtime.platform, package)
        entry = f"{host.store}/packages/{package.name}-packed-{key}"
        stem = "-".join(re.sub(r"[^\w.+!]", "_", part) for part in (package.name, package.version))
        metadata = metadata_text(package.name, package.version, package.requires)
        host.lease.hold(entry)
        path = host.call(repack.repack, package.metadata_path or "", stem, metadata, entry)
        return f"file://{quote(path)}"
