"""A Runner that builds nothing, for tests of the bisect's logic. mypy holds it to the interface."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any, NoReturn

from msgspec.structs import replace

from envdoc.bisect.axes import Start, axis_for
from envdoc.bisect.axes.interface import Axis
from envdoc.bisect.pipeline import search
from envdoc.bisect.progress import Reporter
from envdoc.bisect.request import Request
from envdoc.bisect.result import Result
from envdoc.bisect.tester import Tester
from envdoc.failure.model import Failure
from envdoc.fingerprint.inventory import Inventory
from envdoc.fingerprint.model import Package, Python
from envdoc.process.standalone.passing import Goal
from envdoc.process.standalone.stops import Patience
from envdoc.trial.index.release_files import ReleaseFiles
from envdoc.trial.index.releases import Release
from envdoc.trial.index.settings import IndexSettings
from envdoc.trial.outcome import Environment, Outcome, Trial, Untestable
from envdoc.trial.repro import Repro
from envdoc.trial.runner import Runner
from envdoc.trial.setup import Pin, Setup, digest
from envdoc.units import parse_duration

# From the versions and variables of a trial to what its run does.
Behaviour = Callable[[Mapping[str, Any]], Outcome]

PASS = Outcome(verdict="pass")
CRASH = Outcome(verdict="fail", failure=Failure(kind="signal", type="SIGSEGV"))
FIRST_DAY = datetime(2024, 1, 1, 12, tzinfo=timezone.utc)


class NoFiles:
    def paths(self) -> list[str]:
        return []

    def read(self, path: str) -> None:
        return None


class FakeRunner:
    """`published` gives each package's versions, which came out ten days apart.

    The newest of each is installed.
    """

    def __init__(
        self,
        behaviour: Behaviour,
        published: Mapping[str, Sequence[str]] = {},
        *,
        jobs: int = 1,
        metric: str | None = None,
    ) -> None:
        self._behaviour = behaviour
        self._published = published
        self._count = 0
        self.repro = Repro(argv=("repro",), cwd="/nowhere", metric=metric)
        packages = [Package(name=name, version=each[-1]) for name, each in published.items()]
        self.user = Inventory(python=Python(version="3.11.0"), packages=packages)
        self.index = IndexSettings()
        self.jobs = jobs
        self.logs = ""
        self.resumed = 0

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
        self._count += 1
        assert self._count < 2000, "the search does not end"
        environment = self.build(setup)
        outcome = self._behaviour({**environment.pins, **setup.variables})
        return Trial(label, setup, environment, replace(outcome, imported=[*environment.pins]))

    def has_room_for_two(self, like: Trial) -> bool:
        return False

    def replay(self, label: str, setup: Setup) -> Trial | None:
        return None

    def forget(self) -> None:
        pass

    def suspend(self) -> None:
        pass

    def build(self, setup: Setup) -> Environment:
        pins = self.resolve(setup)
        return Environment(
            folder=digest(pins),
            python_version="3.11.0",
            markers={},
            packages={name: Package(name=name, version=pin) for name, pin in pins.items()},
            pins=pins,
            installed=pins,
        )

    def built(self, setup: Setup) -> Environment | None:
        return None

    def resolve(self, setup: Setup) -> dict[str, Pin]:
        day = setup.as_of or datetime.now(timezone.utc)
        newest = {
            name: release.version
            for name in self._published
            for release in self.releases(name)
            if release.date and release.date <= day
        }
        moving = set(setup.requirements) - set(setup.kept) if setup.as_of else ()
        pins = newest | {n: p for n, p in setup.held.items() if n not in moving} | setup.pins
        return {name: pin for name, pin in pins.items() if name not in setup.removed}

    def rerun(self, trial: Trial, shown: str = "") -> list[str]:
        return []

    def keep_outputs(self, trials: Iterable[Trial]) -> list[str | None]:
        return [None for _ in trials]

    def on_python(self, setup: Setup, version: str, *, download: bool = True) -> Setup:
        raise Untestable("there is one Python")

    def on_image(self, setup: Setup, image: str) -> Setup:
        raise Untestable("there are no images")

    def engine(self, image: str) -> NoReturn:
        raise Untestable("there are no images")

    def place(self, setup: Setup) -> NoReturn:
        raise Untestable("there are no images")

    def releases(self, name: str) -> list[Release]:
        versions = enumerate(self._published[name])
        return [Release(version, FIRST_DAY + timedelta(10 * n)) for n, version in versions]

    def modules(self, setup: Setup) -> dict[str, list[str]]:
        return {name: [name] for name in self.resolve(setup)}

    def installed_files(self, setup: Setup, name: str) -> ReleaseFiles:
        return NoFiles()

    def departure(self, setup: Setup, package: Package) -> str | None:
        return None

    def published_files(self, release: Release) -> ReleaseFiles | None:
        return None


def bisect(fake: FakeRunner, axis: Axis | None = None, **options: Any) -> Result:
    """The whole search, for a Request with these options or along a given axis."""
    runner: Runner = fake
    request = Request(**options)
    axis = axis or axis_for(Start(request, Setup(), runner, Reporter()))
    budget = parse_duration(request.budget) if request.budget else None
    return search(Tester(runner, budget=budget), axis, request)


def releases(
    size: int,
    outcome_of: Callable[[int], Outcome],
    *,
    jobs: int = 1,
    metric: str | None = None,
    **options: Any,
) -> Result:
    """Bisect the releases 0, 1, 2 and so on of one package."""
    published = {"demo": [*map(str, range(size))]}
    runner = FakeRunner(
        lambda has: outcome_of(int(has["demo"])), published, jobs=jobs, metric=metric
    )
    options.setdefault("span", f"0..{size}")
    return bisect(runner, package="demo", **options)
