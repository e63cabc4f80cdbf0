"""The Scheduler that runs each trial on this machine, at once."""

import glob
import itertools
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor

from envdoc.process.channel import Channel
from envdoc.trial.runtimes.gpus import MASK_OF, Gpus, nvidia_count, render_nodes
from envdoc.trial.runtimes.interface import Runtime
from envdoc.trial.worker.run import RunRecord, RunSpec, blank, run

# WSL's GPUs, TPUs and Gaudi, and Trainium.
_OTHER_ACCELERATORS = ("/dev/dxg", "/dev/accel*", "/dev/vfio/[0-9]*", "/dev/neuron*")


class Direct:
    """Each run gets a new worker, which is started while the run before it is going."""

    is_remote = False

    def __init__(self, gpus: str | None = None) -> None:
        self.gpus = gpus
        self._background = ThreadPoolExecutor(4)
        self._spares: dict[Runtime, Future[Channel]] = {}
        self._workers: set[Channel] = set()
        self._lock = threading.RLock()

    def slots(self, jobs: int) -> list[dict[str, str]]:
        """Where there are GPUs, each run gets one of its own."""
        wanted = Gpus.parse(self.gpus)
        chosen = [(MASK_OF[wanted.vendor], wanted.chosen)] if wanted and wanted.chosen else []
        for variable, devices in (chosen or _devices()) if jobs > 1 else ():
            if devices:
                return [{variable: device} for device in devices[:jobs]]
        return [{}] * jobs

    def is_on_own_cpus(self) -> bool:
        has_other = any(map(glob.glob, _OTHER_ACCELERATORS))
        return not (self.gpus or has_other or any(devices for _, devices in _devices()))

    def warm_up(self, runtime: Runtime) -> None:
        with self._lock:
            if runtime not in self._spares:
                self._spares[runtime] = self._background.submit(self._open, runtime)

    def run(self, runtime: Runtime, spec: RunSpec) -> RunRecord:
        with self._lock:
            self.warm_up(runtime)
            starting = self._spares.pop(runtime)
            self.warm_up(runtime)
        worker = starting.result()
        ran = worker.call(run, spec)
        self._background.submit(self._retire, worker)
        return ran

    def close(self) -> None:
        self._background.shutdown(cancel_futures=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._retire, list(self._workers)))

    def _open(self, runtime: Runtime) -> Channel:
        self._workers.add(worker := runtime.open(self.gpus, for_run=True))
        worker.call(blank)  # so that its imports are done before the run
        return worker

    def _retire(self, worker: Channel) -> None:
        worker.close()
        self._workers.discard(worker)


def _devices() -> list[tuple[str, list[str]]]:
    found = []
    for variable, count in (
        ("CUDA_VISIBLE_DEVICES", nvidia_count),
        ("HIP_VISIBLE_DEVICES", lambda: 0),  # if set, it indexes what the next one leaves visible
        ("ROCR_VISIBLE_DEVICES", lambda: render_nodes("0x1002") * os.path.exists("/dev/kfd")),
        ("ZE_AFFINITY_MASK", lambda: _several(render_nodes("0x8086"))),
    ):
        chosen = os.environ.get(variable)
        names = list(map(str, range(count()))) if chosen is None else chosen.split(",")
        # A runtime reads the list only as far as the first entry that names no device.
        visible = itertools.takewhile(lambda name: name not in ("", "-1"), map(str.strip, names))
        found.append((variable, list(visible)))
    return found


def _several(count: int) -> int:
    """A lone Intel GPU is most likely the one that draws the screen."""
    return count if count > 1 else 0
