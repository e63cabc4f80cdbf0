"""What trials need of whatever decides when and where a run takes place."""

from typing import Protocol

from envdoc.trial.runtimes.interface import Runtime
from envdoc.trial.worker.run import RunRecord, RunSpec


class Scheduler(Protocol):
    """Gets one run made, in any Runtime. Environments are always built on this machine.

    Each does no more than this, here at once or on a cluster's node when its turn comes:

        with closing(runtime.open(gpus)) as worker:
            return worker.call(run, spec)

    It knows nothing of images, and a Runtime nothing of queues, so any two work together.
    """

    is_remote: bool  # runs go to other machines, so the store must be in a folder that they share
    gpus: str | None  # what a run is given, in the words of `--gpus`

    def slots(self, jobs: int) -> list[dict[str, str]]:
        """Variables that keep runs apart, for each of at most `jobs` that may go at once."""

    def is_on_own_cpus(self) -> bool:
        """Whether runs take place on this machine, and see no GPU."""

    def warm_up(self, runtime: Runtime) -> None:
        """A run in this runtime is likely to follow."""

    def run(self, runtime: Runtime, spec: RunSpec) -> RunRecord:
        """Called from many threads. A run that the scheduler disturbed is never returned."""

    def close(self) -> None:
        """End every run."""
