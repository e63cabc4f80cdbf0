"""A Runtime made ready to build in: one lasting worker, a hold on the store, and uv."""

import base64
import importlib.metadata
import os
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path

from uv import find_uv_bin

from envdoc.errors import EnvdocError
from envdoc.fingerprint.inventory import Inventory, inventory_command, parse_inventory
from envdoc.trial.build.lease import StoreLease, here
from envdoc.trial.build.tools import install_tool
from envdoc.trial.index.settings import IndexSettings
from envdoc.trial.runtimes.container import mirrored_variables
from envdoc.trial.runtimes.interface import Runtime
from envdoc.trial.setup import digest
from envdoc.trial.worker import guest


class BuildHost:
    """`call` runs a function of `worker/` where the store is. `close` ends any that is running."""

    def __init__(self, runtime: Runtime, index: IndexSettings) -> None:
        self.runtime, self.index, self.store = runtime, index, runtime.store
        self._worker = runtime.open()
        self.call = self._worker.call
        self.lease = StoreLease(self.store, here if runtime.is_local else self.call)
        self.inventory: Inventory | None = None  # an image's one Python
        self.variables: dict[str, str] = {}  # for the repro, beyond those that a worker has
        self.uv_config, self.uv_variables = index.uv_config()
        self.downloads: str | None = None  # uv's cache, where that is envdoc's and not the user's
        try:
            (self._use_own_uv if runtime.is_local else self._bring_uv)()
        except BaseException:
            self._worker.close()
            raise

    def close(self) -> None:
        self._worker.close()
        if self.runtime.is_local:
            self.lease.release()  # only now, when no build can still be writing

    def _use_own_uv(self) -> None:
        self.uv = find_uv_bin()
        if not self.index.uv_cache and not os.access(os.path.expanduser("~"), os.W_OK):
            self.downloads = f"{self.store}/caches/envdoc-uv"
        paths = {
            "UV_CACHE_DIR": self.downloads or self.index.uv_cache,
            "SSL_CERT_FILE": self.index.ca_bundle,
        }
        self.uv_variables |= {name: os.path.abspath(path) for name, path in paths.items() if path}

    def _bring_uv(self) -> None:
        """A container has neither uv nor the user's certificates, proxies and ML variables."""
        listing = self.call(guest.output_of, inventory_command(self.runtime.python))
        self.inventory = image = parse_inventory(listing)
        version = importlib.metadata.version("uv")
        key = digest(version, image.markers["platform_machine"], image.soabi)
        self.uv = self._copy_in(f"uv-{key}", lambda: _uv_for(image, version, self.index))
        trust = {}
        if self.index.ca_bundle:
            bundle = Path(self.index.ca_bundle).read_bytes()
            path = self._copy_in(f"ca-{digest(bundle)}.pem", lambda: bundle)
            trust = {"SSL_CERT_FILE": path, "REQUESTS_CA_BUNDLE": path}
        self.downloads = f"{self.store}/uv"
        self.uv_variables |= {"UV_CACHE_DIR": self.downloads, **trust}
        proxies = {n: v for n, v in self.index.variables.items() if not n.startswith("UV_")}
        self.variables = mirrored_variables() | proxies | trust

    def _copy_in(self, name: str, read: Callable[[], bytes]) -> str:
        path = f"{os.path.dirname(self.store)}/{name}"
        if self.call(guest.missing, [path]):
            self.call(guest.receive, path, base64.b64encode(read()).decode())
        return path


def _uv_for(image: Inventory, version: str, index: IndexSettings) -> bytes:
    """This machine's uv where that runs in the image, else the static build of its version."""
    triplet = sysconfig.get_config_var("MULTIARCH") or "none"
    if sys.platform == "linux" and (image.soabi or "").endswith(triplet):
        return Path(find_uv_bin()).read_bytes()
    with tempfile.TemporaryDirectory() as target:
        platform = f"{image.markers['platform_machine']}-unknown-linux-musl"
        done = install_tool(f"uv=={version}", target, index, f"--python-platform={platform}")
        if done.returncode:
            raise EnvdocError(f"cannot get uv for the image: {done.stderr.strip()}")
        return Path(target, "bin/uv").read_bytes()
