"""Environments for Setups, in whichever runtime and on whichever base, built ahead if possible."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from envdoc.errors import EnvdocError
from envdoc.fingerprint.inventory import Inventory
from envdoc.trial.build.base import Base
from envdoc.trial.build.builder import Builder
from envdoc.trial.build.host import BuildHost
from envdoc.trial.outcome import Environment, Untestable
from envdoc.trial.setup import Pin, Setup, conda_key

_log = logging.getLogger(__name__)

# Limits on a source build, which might take an hour. A Setup built ahead may never be run.
_BUILD_SECONDS = 120
_SPECULATIVE_SECONDS = 1


class Environments:
    def __init__(self, user: Inventory, open_host: Callable[[str | None], BuildHost]) -> None:
        """`open_host` takes an image, or None for this machine."""
        self._user = user
        self._open_host = open_host
        self._hosts: dict[str | None, BuildHost] = {}
        self._builders: dict[tuple[object, ...], Builder] = {}
        self._built: dict[str, Environment | Untestable] = {}
        self._ahead: dict[str, Future[None]] = {}
        self._background = ThreadPoolExecutor(2)
        self._lock = threading.RLock()
        self._closed = False

    def build(self, setup: Setup) -> Environment:
        """Raises Untestable."""
        key = setup.build_key
        ahead = self._ahead.pop(key, None)
        if ahead and not ahead.cancel():
            ahead.result()
        built = self._built.get(key)
        if built is None:
            try:
                built = self.builder(setup).build(setup, _BUILD_SECONDS)
            except Untestable as error:
                _log.debug("cannot build %s: %s", setup.pins or setup.requirements, error)
                built = error
            self._built[key] = built
        if isinstance(built, Untestable):
            raise built
        return built

    def ready(self, setup: Setup) -> Environment | None:
        built = self._built.get(setup.build_key)
        return built if isinstance(built, Environment) else None

    def resolve(self, setup: Setup) -> dict[str, Pin]:
        """What `build` would change, without installing it. Raises Untestable."""
        return self.builder(setup).resolve(setup, _BUILD_SECONDS)

    def prepare(self, setups: Iterable[Setup]) -> None:
        """Build these in the background, in place of any asked for earlier and not yet begun."""
        with self._lock:
            for key, future in list(self._ahead.items()):
                if future.cancel():
                    self._ahead.pop(key, None)
            for setup in setups:
                if setup.conda:  # making its prefix holds the lock, which would stall every run
                    continue
                if (key := setup.build_key) not in self._built and key not in self._ahead:
                    self._ahead[key] = self._background.submit(self._speculate, setup)

    def settle(self) -> None:
        """Wait until nothing is being built."""
        self.prepare([])
        for future in list(self._ahead.values()):
            future.result()

    def forget(self) -> None:
        self.settle()
        self._built.clear()
        self._ahead.clear()

    def builder(self, setup: Setup) -> Builder:
        key = (setup.image, setup.python, setup.base, setup.lender, conda_key(setup.conda))
        with self._lock:
            if key not in self._builders:
                host = self.host(setup.image)
                with host.lease.using([]):
                    self._builders[key] = Builder(host, Base(setup, self._user, host))
            return self._builders[key]

    def host(self, image: str | None) -> BuildHost:
        with self._lock:
            if self._closed:
                raise EnvdocError("the search has ended")
            if image not in self._hosts:
                self._hosts[image] = self._open_host(image)
            return self._hosts[image]

    def make_room(self, wanted: Sequence[str]) -> None:
        """Keep each cache within its bound, sparing the environments `wanted`."""
        for host in list(self._hosts.values()):
            # Offline, what is evicted might not be had again.
            host.lease.make_room(None if host.index.offline else wanted)

    def close(self, *, finished: bool) -> None:
        with self._lock:
            self._closed = True
        self._background.shutdown(wait=False, cancel_futures=True)
        for host in self._hosts.values():
            with contextlib.closing(host):
                if finished and not host.runtime.is_local:  # its store is out of reach afterwards
                    host.lease.settle()
        self._background.shutdown()

    def _speculate(self, setup: Setup) -> None:
        # Whatever goes wrong here goes wrong again, and is reported, if the Setup is needed.
        with contextlib.suppress(Untestable, EnvdocError):
            self._built[setup.build_key] = self.builder(setup).build(setup, _SPECULATIVE_SECONDS)
