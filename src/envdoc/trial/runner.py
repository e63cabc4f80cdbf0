"""All that a bisect or a matrix knows of trials."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

from envdoc.fingerprint.inventory import Inventory
from envdoc.fingerprint.model import Package
from envdoc.process.standalone.passing import Goal
from envdoc.process.standalone.stops import Patience
from envdoc.trial.index.release_files import ReleaseFiles
from envdoc.trial.index.releases import Release
from envdoc.trial.index.settings import IndexSettings
from envdoc.trial.outcome import Environment, Trial
from envdoc.trial.repro import Repro
from envdoc.trial.setup import Pin, Setup

if TYPE_CHECKING:
    from envdoc.trial.images.place import Place
    from envdoc.trial.runtimes.interface import Engine


class Runner(Protocol):
    """Takes a Setup, and gives back what came of running the repro in it.

        trial = runner.run("numpy 2.0.0", Setup(pins={"numpy": "2.0.0"}))
        trial.outcome.verdict                           # "pass", "fail" or "untestable"
        runner.installed_files(trial.setup, "numpy")    # to see why

    Where the trial is built and run is the Runner's affair. Methods may be called from many
    threads. A fault of the network or the disk is an EnvdocError, and never a verdict.
    """

    repro: Repro
    user: Inventory  # the environment that trials start from
    index: IndexSettings
    jobs: int  # how many runs may go at once
    logs: str  # the folder that holds each run's output
    resumed: int  # how many runs an interrupted search has left to this one

    def run(
        self,
        label: str,
        setup: Setup,
        likely_next: Iterable[Setup] = (),
        patience: Patience | None = None,
        goal: Goal | None = None,
        *,
        is_beside: bool = False,
    ) -> Trial:
        """One run of the repro. `likely_next` are built meanwhile.

        Past `patience` it has hung, and at `goal` it has passed. One that `is_beside` another
        does not count against `jobs`, and is not kept for resuming.
        """

    def has_room_for_two(self, like: Trial) -> bool:
        """Whether two runs such as this one may go at once, with no `--jobs` given."""

    def replay(self, label: str, setup: Setup) -> Trial | None:
        """The next run of this Setup that an interrupted search left, if there is one."""

    def forget(self) -> None:
        """Drop what that search left, since it no longer holds."""

    def suspend(self) -> None:
        """Leave this search's runs for the same command to resume from, though it ends well."""

    def build(self, setup: Setup) -> Environment:
        """What `run` would run in. Raises Untestable."""

    def built(self, setup: Setup) -> Environment | None:
        """The same, but only if it is ready."""

    def resolve(self, setup: Setup) -> dict[str, Pin]:
        """What `build` would change, without installing it. Raises Untestable."""

    def rerun(self, trial: Trial, shown: str = "") -> list[str]:
        """A command that repeats a trial by hand. It spells out no variable but `shown`."""

    def keep_outputs(self, trials: Iterable[Trial]) -> list[str | None]:
        """The folder of files that each wrote, if any. Those of all other runs are deleted."""

    def on_python(self, setup: Setup, version: str, *, download: bool = True) -> Setup:
        """`setup` on another Python, named by version or path. Raises Untestable."""

    def on_image(self, setup: Setup, image: str) -> Setup:
        """`setup` in a container of this image. Raises Untestable."""

    def engine(self, image: str) -> "Engine":
        """The one that runs all of this search's containers, chosen for the first image named."""

    def place(self, setup: Setup) -> "Place":
        """The image that a Setup starts from, or this machine."""

    def releases(self, name: str) -> list[Release]:
        """What the user's indexes have of a package, oldest version first."""

    def modules(self, setup: Setup) -> dict[str, list[str]]:
        """The top-level modules of each package in a Setup's environment."""

    def installed_files(self, setup: Setup, name: str) -> ReleaseFiles:
        """A package as a Setup's environment has it."""

    def departure(self, setup: Setup, package: Package) -> str | None:
        """How a copy that `setup` has differs from its release, as "toy/core.py edited"."""

    def published_files(self, release: Release) -> ReleaseFiles | None:
        """A release's wheel, read where it lies. None if it has none."""
