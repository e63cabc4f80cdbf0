"""What came of a Setup."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from envdoc.failure.model import Failure
from envdoc.fingerprint.model import Package
from envdoc.process.standalone.costs import Cost
from envdoc.process.standalone.progress import Gauge
from envdoc.process.standalone.readings import Reading
from envdoc.trial.setup import Pin, Setup, digest


class Untestable(Exception):
    """The environment cannot be built, and trying again would not help. The message says why."""

    def __init__(
        self, reason: str, *, log: str = "", slow: bool = False, builds: Mapping[str, str] = {}
    ) -> None:
        super().__init__(reason)
        self.log = log
        self.slow = slow  # a source build ran out of time, or would
        self.builds = builds  # the releases whose source builds failed or were stopped

    def trial(self, label: str, setup: Setup | None = None, log: str | None = None) -> "Trial":
        """The Trial that never ran. With no `setup`, not even that could be made."""
        outcome = Outcome(
            verdict="untestable", reason=str(self), ran=False, slow_build=self.slow, log=log
        )
        return Trial(label, setup or Setup(), None, outcome)


class Conflict(Struct, frozen=True):
    """A requirement that the trial overrode."""

    package: str
    requirement: str
    name: str  # of the package required


class Environment(Struct, kw_only=True):
    folder: str  # on the trial's machine, as are the packages' paths
    python_version: str
    markers: dict[str, str]
    packages: dict[str, Package]
    pins: dict[str, Pin]  # what would hold each package where it is
    installed: dict[str, Pin]  # those that are not the base's own
    conflicts: list[Conflict] = []
    unmatched: dict[str, str] = {}  # packages that could not be had as asked, and why
    notes: list[str] = []  # what else is not quite as asked, for the answer to say


class Outcome(Struct, kw_only=True):
    verdict: Literal["pass", "fail", "untestable"]
    failure: Failure | None = None
    swallowed: list[Failure] = []  # it passed, but processes died of these; the last comes first
    reason: str | None = None  # why it is untestable
    not_preloaded: str | None = None  # why the LD_PRELOAD of its Setup had no effect
    ran: bool = True
    slow_build: bool = False
    hung: bool = False  # it was stopped for that, with no `--timeout` to make it a failure
    seconds: float = 0
    peak_memory: int | None = None
    cores: float = 0  # busy, on average
    largest_process: int = 0  # bytes
    metric: str | None = None  # as printed, since JSON has no NaN
    metrics: int = 0  # which match of `--metric` that was
    readings: list[Reading] = []  # for `--compare numbers`
    costs: dict[str, Cost] = {}  # for `--compare time` or `memory`: "whole", and of its "steps"
    stopped_early: bool = False  # it had gone far enough to pass
    pass_match: str | None = None  # what `--pass-match` matched
    progress: dict[str, Gauge] = {}
    last_output: float = 0  # seconds into the run
    replayed: bool = False  # from the journal of an interrupted search
    stacks: str = ""  # of every Python process, at a hang
    imported: list[str] | None = None  # top-level modules; None if no Python of the trial started
    calls: list[tuple[str, int, str]] = []  # file, first line and name of `traced` code that ran
    overruled: list[str] = []  # files that would have been imported in place of the release
    wrote: list[str] = []  # real files, as with `--in-place`
    stopped_at: list[str] = []  # the services, if `--pass-at` ended it
    log: str | None = None

    @property
    def stop_notes(self) -> list[str]:
        """For whoever reads the answer, who may not know what its passes rest on."""
        return [
            f"A run passed by getting as far as its first change to {service}. It was stopped "
            "there, so a failure after that step would not be seen. Nothing stops a run by hand."
            for service in self.stopped_at
            if self.verdict == "pass"
        ]

    def untestable(self, reason: str) -> "Outcome":
        return replace(self, verdict="untestable", failure=None, reason=reason)


class Trial(Struct):
    label: str
    setup: Setup
    environment: Environment | None
    outcome: Outcome

    @property
    def conditions(self) -> str:
        return conditions(self.setup, self.environment)


def conditions(setup: Setup, environment: Environment | None) -> str:
    """Equal for Setups that come to the same thing, however they were asked for."""
    if environment is None:
        return setup.build_key
    return digest(environment.folder, setup.variables, setup.limits, setup.config, setup.traced)
