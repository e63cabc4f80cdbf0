"""A package's releases."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace
from packaging.version import Version

from envdoc.bisect.axes.interface import Axis, Candidate, Start
from envdoc.bisect.differences import Item, edition
from envdoc.errors import EnvdocError
from envdoc.explain.hint import marker_for
from envdoc.explain.history import step_weight, turning_point
from envdoc.failure.model import Failure
from envdoc.fingerprint.flavour import backend_of
from envdoc.fingerprint.model import Package
from envdoc.search.verdict import Verdict
from envdoc.trial.as_of import rolled_back
from envdoc.trial.build.base import pin_of
from envdoc.trial.index.releases import Release, release_of
from envdoc.trial.index.version_range import VersionRange
from envdoc.trial.outcome import Trial
from envdoc.trial.requirements import parse_version
from envdoc.trial.runner import Runner
from envdoc.trial.setup import Copy, Setup

_MOST_WHEELS = 12  # read for one guess
_GUESS_ODDS = 20


@dataclass(frozen=True, kw_only=True)
class Releases(Axis):
    runner: Runner
    releases: Mapping[str, Release]  # by label

    def fallback(self, candidate: Candidate, like: Sequence[Trial]) -> Setup | None:
        """An old release may not work with today's dependencies, so it gets those of its day."""
        if candidate.label not in self.releases:  # an installed copy
            return None
        day, last = self.releases[candidate.label].as_of, like[-1]
        may_be_outdated = last.outcome.verdict != "untestable" or not last.outcome.ran
        if not (day and may_be_outdated) or last.outcome.slow_build:
            return None
        return rolled_back(candidate.make_setup(), day, like, self.runner)

    def weigh(
        self, failure: Failure, failing: Trial, suspects: Sequence[Candidate]
    ) -> Sequence[float] | None:
        # An installed copy is at an end, and takes its neighbour's place.
        known = [self.releases[s.label] for s in suspects if s.label in self.releases]
        listed = [self.releases.get(s.label, known[-1 if i else 0]) for i, s in enumerate(suspects)]
        found = guess(self.name, listed, failure, failing, self.runner)
        return favouring(found, [suspect.weight for suspect in suspects]) if found else None


def guess(
    name: str, listed: Sequence[Release], failure: Failure, failing: Trial, runner: Runner
) -> int | None:
    """The index of the first release whose files look as if they had the fault. Nothing is run.

    The last of `listed` is `failing`'s.
    """
    marker = marker_for(failure, runner.installed_files(failing.setup, name))

    def look(index: int) -> Verdict:
        setup = replace(failing.setup, pins=failing.setup.pins | {name: listed[index].version})
        files = runner.published_files(listed[index])
        if runner.built(setup):
            files = runner.installed_files(setup, name)
        if marker is None or files is None:
            return Verdict.SKIP
        return Verdict.FAIL if marker.looks_failing(files) else Verdict.PASS

    if marker is None:
        return None
    versions = [release.version for release in listed]
    before, after = turning_point(versions, lambda probes: map(look, probes), _MOST_WHEELS)
    return None if before is None else after


def favouring(guessed: int, weights: Sequence[float]) -> list[float]:
    return [w + _GUESS_ODDS * sum(weights) * (i == guessed) for i, w in enumerate(weights)]


def axis(start: Start) -> Axis:
    request, base, runner = start.request, start.base, start.runner
    assert request.package and request.name
    name, span, listed = request.name, request.span or "..", runner.releases(request.name)
    package = next((each for each in runner.user.packages if each.name == name), None)
    version = parse_version(package.version) if package else None
    wanted = VersionRange.parse(span)
    if version and not request.span:
        span = f"..{version.public}"
        listed = [each for each in listed if Version(each.version) <= version] or listed
    chosen = [each for each in listed if wanted.contains(each.version, pre=runner.index.pre)]
    chosen = [build for release in chosen for build in _builds(release)]
    if len(chosen) < 2:
        found = f"only one release in `{span}`, {chosen[0].version}" if chosen else None
        raise EnvdocError(
            f"{name} has {found or f'no release in `{span}`'}",
            hint=f"its releases run from {listed[0].version} to {listed[-1].version}",
        )
    base = replace(base, requirements=(*base.requirements, request.package))
    whole = _axis(name, chosen, base, runner)
    whole = dataclasses.replace(whole, open_left=not wanted.left)
    if not (package and version and wanted.contains(version.public, pre=True)):
        return whole
    older = [each for each in whole.candidates if Version(each.label) <= version]
    own = _own_copy(package, base, runner) if base.base == "own" and not base.image else None
    is_listed = len(older) > 1 and Version(older[-1].label).public == version.public
    return dataclasses.replace(
        whole,
        installed=older[-1] if older and (own or is_listed) and not wanted.right else None,
        own_copy=(own, older[-1]) if own and older else None,
    )


def ending_in(axis: Axis, end: int, trial: Trial, runner: Runner, *, is_failing: bool) -> Axis:
    """Tie an end of the axis (0 or -1) to a trial that is known to have that version.

    A copy that is not as published goes beyond its release, so that either may be the culprit.
    """
    assert trial.environment
    candidates = list(axis.candidates)
    if own := _own_copy(trial.environment.packages[axis.name], trial.setup, runner):
        candidates.insert(len(candidates) if end else 0, own)
    elif is_failing:
        candidates[end] = dataclasses.replace(candidates[end], setup=trial.setup)
    return dataclasses.replace(axis, candidates=candidates)


def _own_copy(package: Package, setup: Setup, runner: Runner) -> Candidate | None:
    if not (remark := runner.departure(setup, package)):
        return None
    copies = setup.copies | {package.name: Copy(package.location or "", remark)}
    held = setup.held | {package.name: pin_of(package)}
    return Candidate(edition(package.version, remark), replace(setup, held=held, copies=copies))


def _builds(release: Release) -> list[Release]:
    """`1.5` and `1.5+corp` are two releases. torch's flavours are one, as a trial keeps its own."""
    versions = sorted({Version(file.version) for file in release.files})
    if len(versions) < 2 or any(backend_of(str(version)) for version in versions):
        return [release]
    return [
        release_of(version, [file for file in release.files if Version(file.version) == version])
        for version in versions
    ]


def _pinned(name: str, release: Release, listed: Sequence[Release], base: Setup) -> Setup:
    rivals = [each.version for each in listed if each.version.startswith(f"{release.version}+")]
    return replace(
        base,
        pins=base.pins | {name: release.version},
        published=(*base.published, name),
        constraints=(*base.constraints, *(f"{name}!={version}" for version in rivals)),
    )


def between(
    name: str, ends: Sequence[Version], until: datetime | None, base: Setup, runner: Runner
) -> Axis:
    """From one version to the other, less any backport that came after `until`."""
    low, high = sorted(ends)
    listed = {Version(release.version): release for release in runner.releases(name)}
    if missing := [str(end) for end in (low, high) if end not in listed]:
        raise EnvdocError(f"the index lacks {' and '.join(missing)}")
    inside = [
        release
        for version, release in listed.items()
        if low < version < high
        and (runner.index.pre or not version.is_prerelease)
        and not (until and release.date and release.date > until)
    ]
    return _axis(name, [listed[low], *inside, listed[high]], base, runner)


def _axis(name: str, releases: Sequence[Release], base: Setup, runner: Runner) -> Releases:
    candidates = [
        Candidate(
            release.version,
            _pinned(name, release, releases, base),
            weight=step_weight(previous.version, release.version),
            date=release.date,
            yanked=release.yanked,
        )
        for previous, release in zip([releases[0], *releases], releases, strict=False)
    ]
    return Releases(
        name=name,
        candidates=candidates,
        varies=Item("package", name),
        runner=runner,
        releases={release.version: release for release in releases},
    )
