"""What is the same for every engine: a worker is one container, and ends when its input closes."""

import abc
import os
import re

from envdoc.cache import hold
from envdoc.cache.standalone.evidence import VOLUME_STORE
from envdoc.errors import EnvdocError
from envdoc.process.channel import Channel
from envdoc.trial.runtimes.container import Mount, UnusableImage
from envdoc.trial.runtimes.gpus import Gpus, masks
from envdoc.trial.runtimes.interface import start_worker
from envdoc.trial.worker import guest

PULL_SECONDS = 4 * 3600
VOLUME = os.path.dirname(VOLUME_STORE)
_TOO_OLD = "SyntaxError: |ImportError: "
_HINTS = {
    "bind source path does not exist": "run envdoc on the engine's own host, where it sees files",
    _TOO_OLD: "the image's Python must be 3.8 or newer",
}


class ContainerRuntime(abc.ABC):
    """A Runtime, once a subclass adds `platform`, `rerun` and the two abstract methods."""

    is_local = False
    store = VOLUME_STORE
    python = "python3"
    renumbers_gpus: bool

    def __init__(self, name: str) -> None:
        self._name = name

    def open(self, gpus: str | None = None, *, for_run: bool = False) -> Channel:
        wanted, python = Gpus.parse(gpus), self.python
        try:
            worker = start_worker("the container", [*self._command(wanted, for_run), python])
        except OSError as error:  # as on a cluster's node
            raise EnvdocError(f"cannot run `{error.filename}`: {error.strerror}") from None
        try:
            self._settle(worker, wanted)
            absent = worker.call(guest.missing, wanted.nodes if wanted else [])
        except EnvdocError as error:
            worker.close()
            if not re.search(rf"{python}\W.*not found", str(error)):
                hints = (hint for sign, hint in _HINTS.items() if re.search(sign, str(error)))
                message = f"cannot work in `{self._name}`: {error}"
                fault = UnusableImage if re.search(_TOO_OLD, str(error)) else EnvdocError
                raise fault(message, hint=next(hints, None)) from None
            if python == "python":
                message = f"the image `{self._name}` has no `python3` or `python` on its PATH"
                raise UnusableImage(message) from None
            self.python = "python"
            return self.open(gpus, for_run=for_run)
        if absent:
            worker.close()
            raise EnvdocError(
                f"the container has no GPU: `{absent[0]}` is missing in it",
                hint="check that the driver is loaded, and that the engine is set up for GPUs",
            )
        return worker

    @abc.abstractmethod
    def _command(self, gpus: Gpus | None, for_run: bool) -> list[str]:
        """It starts a container, and runs the words that follow in it."""

    @abc.abstractmethod
    def _settle(self, worker: Channel, gpus: Gpus | None) -> None:
        """The first call to a new worker, which leaves it as the user and with a store."""

    def _mask_options(self, gpus: Gpus | None) -> list[str]:
        chosen = masks(gpus, renumbered=self.renumbers_gpus)
        return [f"--env={name}={value}" for name, value in chosen.items()]


def store_in_cache() -> Mount:
    """In place of a volume, which is one engine's on one machine."""
    folder = hold("caches/envdoc-containers", writing=True)
    folder.mkdir(exist_ok=True)
    return Mount(str(folder), VOLUME)
