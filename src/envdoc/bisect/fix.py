"""What to install so that the job works again. Nothing is offered that has not been run.

Forwards comes first, since a pin on an old release is a debt:

    1. a newer release of the culprit
    2. a newer release of a package that calls it, or that it calls
    3. the culprit's last good release, with the packages that must move for it
    4. all that the passing run had

Only an environment that has the fault is experimented on. For any other, as with a range that the
user has not installed, the passing run is the fix.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace
from packaging.version import Version

from envdoc.bisect.axes import conda
from envdoc.bisect.bisection import Bisection
from envdoc.bisect.cause import Cause
from envdoc.bisect.delays import mends
from envdoc.bisect.differences import Differences, on_top
from envdoc.bisect.tester import OutOfBudget, Step, Tester
from envdoc.errors import EnvdocError
from envdoc.fingerprint.inventory import Inventory
from envdoc.search.verdict import Verdict
from envdoc.trial.build.base import pin_of
from envdoc.trial.build.torch_builds import is_irreplaceable
from envdoc.trial.index.releases import Release
from envdoc.trial.newer import last_of_each_series, newer_releases
from envdoc.trial.outcome import Trial, Untestable
from envdoc.trial.owners import imported_by_project, imported_packages, packages_in
from envdoc.trial.requirements import name_of, needs, parse_version
from envdoc.trial.setup import CondaBuild, Setup, as_requirement, is_url

_MOST_NEIGHBOURS = 2
_MOST_ADDITIONS = 3  # rounds of putting back a package that does not suit the old culprit

Wishes = Mapping[str, str | None]  # the version of each package, or None for its absence


@dataclass(frozen=True)
class Remedy:
    """A trial that passed, and the one with the fault that it is to be compared with."""

    passing: Trial
    broken: Trial

    def changes(self) -> tuple[list[str], list[str]]:
        """What to install, and what to uninstall."""
        good, bad = self.passing.environment, self.broken.environment
        assert good and bad
        moved = {name for name, pin in good.pins.items() if bad.pins.get(name) != pin}
        if self.broken.setup.as_of:  # which no one has installed
            moved |= good.installed.keys()
        # Nothing need go that the failing side merely brought along.
        gone = set(self.passing.setup.removed) & bad.pins.keys()
        return [as_requirement(name, good.pins[name]) for name in sorted(moved)], sorted(gone)

    def lacked_by(self, user: Inventory) -> list[str]:
        """What was installed for the passing run, and is not in the user's environment."""
        assert self.passing.environment
        own, had = {p.name: pin_of(p) for p in user.packages}, self.passing.environment.installed
        return [as_requirement(name, pin) for name, pin in had.items() if own.get(name) != pin]

    def conda_changes(self) -> tuple[list[CondaBuild], list[str]]:
        """The same of conda's builds, where the trials were made of them."""
        good, bad = self.passing.setup.conda, self.broken.setup.conda
        if not (good and bad):
            return [], []
        moved = [n for n in sorted(good) if n not in bad or bad[n].edition != good[n].edition]
        return [good[name] for name in moved], sorted(bad.keys() - good.keys())

    def wheels(self, requirements: Sequence[str]) -> list[str]:
        """Of its changes, those that conda's builds do not make."""
        if not (self.passing.setup.conda and self.broken.setup.conda):
            return list(requirements)
        names = on_top(self.passing).keys() | on_top(self.broken).keys()
        return [text for text in requirements if name_of(text) in names]


def find_remedy(main: Bisection, causes: Sequence[Cause], base: Setup) -> Remedy | None:
    tester, causes = main.tester, [cause for cause in causes if cause.change.kind != "commit"]
    if not causes or any(c.change.kind not in ("package", "python", "conda") for c in causes):
        return None
    first, found = causes[0], None
    is_condas = any(map(_is_condas, causes))
    broken = main.standing(main.candidates[-1]) if main.axis.is_pair else None
    with contextlib.suppress(OutOfBudget, Untestable):
        if own := _own_side(tester, causes, base):
            if (remedy := _by_conda(tester, causes, base)) or is_condas:
                return remedy
            broken = own
            found = None if first.question.flaky else _Search(tester, causes, own).remedy()
    if broken and broken.environment and not is_condas:
        passing = found or _nearest_pass(tester, causes, broken)
        return Remedy(passing, broken) if passing else None
    is_one_package = len(causes) == 1 and (first.change.kind == "package" or is_condas)
    return Remedy(first.passing, first.failing) if is_one_package else None


def _is_condas(cause: Cause) -> bool:
    is_in_prefixes = cause.passing.setup.conda and cause.failing.setup.conda
    return bool(is_in_prefixes) and cause.change.kind != "package"


def _by_conda(tester: Tester, causes: Sequence[Cause], base: Setup) -> Remedy | None:
    """What conda installed is mended with conda, so it is conda's builds that are tried."""
    runner = tester.runner
    if not conda.own_builds(base, runner):
        return None
    names = []
    for cause in causes:
        name, is_wheel = cause.change.name, cause.change.kind == "package"
        own = conda.named(name, base, runner) if is_wheel else None
        if not (own or _is_condas(cause)):
            return None
        names.append(own.name if own else name)
    try:
        channels = conda.channels_for(runner, causes[0].passing.setup.conda.values())
        from envdoc.bisect.conda_fix import mended

        return mended(tester, causes, names, base, channels)
    except EnvdocError as error:
        tester.history.add_note(f"No fix was tried with conda's builds: {error}.")
        return None


def _own_side(tester: Tester, causes: Sequence[Cause], base: Setup) -> Trial | None:
    """The user's environment, if it holds a culprit and is seen to fail."""
    environment = tester.runner.build(base)

    def is_held(cause: Cause) -> bool:
        name, good, bad = cause.change.name, cause.change.before, cause.change.after
        present = environment.python_version if name == "python" else environment.pins.get(name)
        if good is None or bad is None or present is None:
            return (present is None) == (bad is None)
        own, old, new = (parse_version(str(each)) for each in (present, good, bad))
        return bool(own and old and new and (own >= new if new > old else own <= new))

    has_conda = conda.own_builds(base, tester.runner)
    if not any(has_conda if _is_condas(cause) else is_held(cause) for cause in causes):
        return None
    own = tester.test("as it is", base, Step(causes[0].question))
    runs = tester.history.repeats(own)
    return own if Verdict.FAIL in map(causes[0].question.verdict, runs) else None


def _nearest_pass(tester: Tester, causes: Sequence[Cause], own: Trial) -> Trial | None:
    def distance(trial: Trial) -> int:
        return len(Differences(trial, own).changes)

    def always_passes(trial: Trial) -> bool:
        runs = tester.history.repeats(trial)
        return all(causes[0].question.verdict(run) is Verdict.PASS for run in runs)

    sure = [cause.passing for cause in causes]
    found = filter(always_passes, sure if causes[0].question.flaky else tester.history.first_runs)
    by_packages = sorted((t for t in found if _differs_only_in_packages(t, own)), key=distance)
    return next((trial for trial in by_packages if mends(tester, causes[:1], trial)), None)


def _differs_only_in_packages(trial: Trial, own: Trial) -> bool:
    return all(item.kind == "package" for item in Differences(trial, own).changes)


@dataclass(frozen=True)
class _Search:
    tester: Tester
    causes: Sequence[Cause]
    own: Trial

    def remedy(self) -> Trial | None:
        for wishes in self._forwards():
            newest = self._try(wishes)
            if newest and self.causes[0].question.verdict(newest) is Verdict.FAIL:
                continue
            # The newest may be a major release away, so a near one is better if it will do.
            for trial in itertools.chain(map(self._try, self._nearer(wishes)), [newest]):
                if trial and self._passes(trial):
                    return trial
        wishes = {
            cause.change.name: _version(cause.passing, cause.change.name) for cause in self.causes
        }
        reasons: list[str] = []
        for _ in range(0 if "python" in wishes else 1 + _MOST_ADDITIONS):
            if not (trial := self._try(wishes)):
                break
            if self._passes(trial):
                for reason in reasons:
                    self.tester.history.add_note(reason)
                return trial
            if not (misfits := self._misfits(trial, wishes)):
                break
            wishes = {**wishes, **misfits}
            error = self.causes[0].question.entry(trial).detail
            reasons.append(f"The fix also takes back {', '.join(misfits)}, to get past {error}")
        return None

    def _forwards(self) -> Iterator[Wishes]:
        culprits = [cause.change.name for cause in self.causes]
        if newest := self._newest(culprits):
            yield newest
        upgrades = filter(None, (self._newest([name]) for name in self._neighbours(culprits)))
        yield from itertools.islice(upgrades, _MOST_NEIGHBOURS)

    def _neighbours(self, culprits: list[str]) -> list[str]:
        """The packages in the traceback, or where there is none, those that require a culprit."""
        assert self.own.environment
        runner, failure = self.tester.runner, self.own.outcome.failure
        packages, markers = self.own.environment.packages, self.own.environment.markers
        involved = packages_in(failure, self.own, runner, or_named=True) if failure else []
        dependents = [
            name
            for name in imported_packages(self.own, runner) or ()
            if any(need.name in culprits for need in needs(packages[name], markers))
        ]
        related = sorted(involved, key=lambda name: name not in dependents)
        related += dependents if not failure or not failure.frames else []
        return [name for name in dict.fromkeys(related) if name not in culprits]

    def _newest(self, names: list[str]) -> Wishes:
        """Of those that have a newer release."""
        return {name: newer[-1].version for name in names if (newer := self._newer(name))}

    def _nearer(self, newest: Wishes) -> Iterator[Wishes]:
        """The last release of the next series, and then of the installed major version."""
        assert self.own.environment
        for name in newest if len(newest) == 1 else ():
            series = last_of_each_series(self._newer(name))
            major = Version(self.own.environment.packages[name].version).major
            near = [series[0], *[each for each in series if Version(each).major == major][-1:]]
            yield from ({name: each} for each in dict.fromkeys(near) if each != newest[name])

    def _newer(self, name: str) -> list[Release]:
        assert self.own.environment
        package, markers = self.own.environment.packages.get(name), self.own.environment.markers
        return newer_releases(package, markers, self.tester.runner) if package else []

    def _misfits(self, trial: Trial, wishes: Wishes) -> Wishes:
        """The packages in this run's error, as the passing run had them.

        A call that no longer fits leaves no frame in its package. So where the error points to
        none, they are those that the project imports.
        """
        failure, good, runner = trial.outcome.failure, self.causes[0].passing, self.tester.runner
        if not (failure and trial.environment):
            return {}

        def put_back(names: list[str]) -> Wishes:
            versions = {name: _version(good, name) for name in names if name not in wishes}
            return {name: old for name, old in versions.items() if old != _version(trial, name)}

        packages = trial.environment.packages
        return put_back(packages_in(failure, trial, runner, or_named=True)) or put_back(
            [n for n in imported_by_project(trial, runner) if not is_irreplaceable(packages[n])]
        )

    def _try(self, wishes: Wishes) -> Trial | None:
        label = ", ".join(f"{name} {version or 'absent'}" for name, version in wishes.items())
        with contextlib.suppress(Untestable):
            step = Step(self.causes[0].question, is_provisional=True)
            return self.tester.test(f"as it is, but {label}", self._resolved(wishes), step)
        return None

    def _resolved(self, wishes: Wishes) -> Setup:
        """A package that objects to a wish is named too, so that the resolver moves it.

        A checkout or a fork has the last word: the index may have a stranger's under its name.
        """
        base = self.own.setup
        removed = (*base.removed, *(name for name in wishes if wishes[name] is None))
        named = [as_requirement(name, pin) for name, pin in wishes.items() if pin]
        while True:
            setup = replace(base, removed=removed, requirements=(*base.requirements, *named))
            conflicts = self.tester.runner.build(setup).conflicts
            if not (objecting := {each.package for each in conflicts}.difference(named, wishes)):
                return setup
            if any(is_url(_version(self.own, name) or "") for name in objecting):
                raise Untestable("a package that is not from the index forbids it")
            named += sorted(objecting)

    def _passes(self, trial: Trial) -> bool:
        return mends(self.tester, self.causes, trial)


def _version(trial: Trial, name: str) -> str | None:
    return trial.environment.pins.get(name) if trial.environment else None
