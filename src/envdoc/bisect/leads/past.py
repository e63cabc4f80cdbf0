"""Leads that need no record: the environment, stepped back, or at last forwards."""

import contextlib
import itertools
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from functools import partial

from msgspec.structs import replace
from packaging.version import Version

from envdoc.bisect.axes import Pair, releases
from envdoc.bisect.axes.calendar import end_of
from envdoc.bisect.leads.interface import Case, Lead
from envdoc.errors import EnvdocError
from envdoc.explain.hint import marker_for
from envdoc.search.verdict import Verdict
from envdoc.trial.as_of import rolled_back
from envdoc.trial.build.torch_builds import is_irreplaceable
from envdoc.trial.index.releases import NotOnIndex, Release
from envdoc.trial.newer import last_of_each_series, newer_releases
from envdoc.trial.outcome import Trial
from envdoc.trial.owners import imported_packages, packages_in
from envdoc.trial.requirements import parse_version
from envdoc.trial.setup import Setup

_DAYS_BACK = (1, 45, 180, 365, 730, 1460)
_MOST_NAMED = 3  # packages whose wheels are searched for the name in the error
_MOST_RETRIES = 2  # of one day, as each run shows more of what the job imports
_MOST_HALVINGS = 3  # between a day that fails alike and one that is too old to work at all
_CLOSE = timedelta(7)
_REMOVED_IN = re.compile(r"(?i)\b(?:removed|dropped|no longer)\b[^.\d]{0,60}?\bv?(\d+(?:\.\d+)+)")


def before_the_name_changed(case: Case) -> Iterator[Lead]:
    """The releases' files, or the error itself, may say where it changed. That saves every step."""
    base = case.start.base
    for name in _involved(case)[:_MOST_NAMED]:
        shown = _where_the_name_changed(case, name)
        if turn := shown or _where_the_error_says(case, name):
            old, new = turn
            pinned = replace(base, pins=base.pins | {name: old.version})
            source = "The name in the error changed in" if shown else "The error speaks of"
            reason = f"{source} {name} {new.version}."
            yield (lead := Lead(f"{name} {old.version}", partial(replace, pinned), reason))
            if case.verdict(lead) is Verdict.SKIP and old.as_of:
                label = f"{lead.label} with dependencies of {old.as_of:%Y-%m-%d}"
                yield from _on_day(case, pinned, old.as_of.date(), label, reason)


def _where_the_name_changed(case: Case, name: str) -> tuple[Release, Release] | None:
    """Only where the files prove it, since a wrong guess may be years old and slow to build."""
    failure, runner = case.now.outcome.failure, case.start.runner
    if not failure or failure.steadiness != "certain":
        return None
    with contextlib.suppress(EnvdocError, OSError):
        marker = marker_for(failure, runner.installed_files(case.now.setup, name))
        listed = _up_to_installed(case, name) if marker and marker.is_proof else []
        turn = releases.guess(name, listed, failure, case.now, runner) if listed[1:] else None
        files = runner.published_files(listed[turn - 1]) if turn else None
        if marker and turn and files and marker.rules_out(files):
            return listed[turn - 1], listed[turn]
    return None


def _where_the_error_says(case: Case, name: str) -> tuple[Release, Release] | None:
    """As in "`x` has been removed in v2.0", where `name` has such a release."""
    failure = case.now.outcome.failure
    said = failure and _REMOVED_IN.search(failure.message)
    listed = _up_to_installed(case, name) if said else []
    pairs = itertools.pairwise(listed)
    return next((p for p in pairs if said and Version(p[1].version) == Version(said[1])), None)


def earlier_days(case: Case) -> Iterator[Lead]:
    """Ever longer steps. A day that fails in another way may be too early, so some lie between."""
    too_late = None
    for day in _days(case):
        verdict = yield from _back_to(case, day)
        if verdict is Verdict.FAIL:
            too_late = day
        elif too_late:
            yield from _between(case, day, too_late)
            too_late = None


def earlier_releases(case: Case) -> Iterator[Lead]:
    """For packages that no day has moved, as on an index that gives no upload times."""
    runs = [
        trial.environment
        for lead, trial in case.tried.items()
        if trial.environment and not lead.since
    ]
    assert case.now.environment
    pins = case.now.environment.pins
    still = [n for n in _movable(case) if all(run.pins.get(n) in (None, pins[n]) for run in runs)]
    older = {n: some for n, some in _histories(case, still).items() if len(some) > 1}
    older = {n: some for n, some in older.items() if not (runs and some[-1].date)} or {
        n: some for n, some in older.items() if n in _involved(case)
    }
    most = max(map(len, older.values()), default=1) - 1

    def lead(steps: int) -> Lead:
        chosen = {n: some[max(len(some) - 1 - steps, 0)].version for n, some in older.items()}
        wanted = (*case.start.base.requirements, *(f"{n}<={chosen[n]}" for n in sorted(chosen)))
        label = ", ".join(f"{n} {chosen[n]}" for n in sorted(chosen))
        label = label if len(chosen) < 3 else f"{len(chosen)} packages, {steps} releases back"
        reason = "With no date to go by, what the run imports is stepped back release by release."
        return Lead(label, partial(replace, case.start.base, requirements=wanted), reason)

    near, far = 0, None  # steps back: the most that still failed, the fewest that were too old
    while (steps := (near + far) // 2 if far else min(2 * near or 1, most)) != near:
        yield (tried := lead(steps))
        near, far = (steps, far) if case.verdict(tried) is Verdict.FAIL else (near, steps)


def later_releases(case: Case) -> Iterator[Lead]:
    """It may never have worked here, as when the code was written for a newer release."""
    assert case.now.environment
    base, environment = case.start.base, case.now.environment
    for name in (_involved(case) or _movable(case))[:_MOST_NAMED]:
        newer = newer_releases(environment.packages[name], environment.markers, case.start.runner)
        reason = "Nothing earlier passes, so newer releases are tried."
        # A near one first, since the newest may fail in other ways.
        series = last_of_each_series(newer)
        for version in dict.fromkeys(series[1:2] + series[-1:]):
            setup = partial(replace, base, pins=base.pins | {name: version})
            yield Lead(f"{name} {version}", setup, reason, is_ahead=True)


def earlier_pythons(case: Case) -> Iterator[Lead]:
    """Only for an error about a name, since all the packages must be installed again."""
    failure, base, runner = case.now.outcome.failure, case.start.base, case.start.runner
    version = parse_version(runner.user.python.version or "")
    if not (failure and failure.steadiness == "certain" and version) or base.image:
        return
    bad = case.now  # the oldest that is seen to fail, so that the first such Python is named
    for minor in range(version.minor - 1, max(version.minor - 4, 7), -1):
        series = f"{version.major}.{minor}"
        setup = partial(runner.on_python, base, series, download=False)
        reason = "It may have worked on an older Python."
        yield (lead := Lead(f"Python {series}", setup, reason, pair=partial(_pair, setup, bad)))
        bad = case.tried[lead] if case.verdict(lead) is Verdict.FAIL else bad


def _pair(good: Callable[[], Setup], bad: Trial) -> Pair:
    return Pair.of(good(), bad.setup, ["good", bad.label])


def earlier_torch(case: Case) -> Iterator[Lead]:
    """The last resort, since each is gigabytes. A trial keeps its flavour, or is untestable."""
    base = case.start.base
    if "torch" not in (imported_packages(case.now, case.start.runner) or ()):
        return
    listed = _up_to_installed(case, "torch")
    series = last_of_each_series(listed)
    reason = "Nothing else helped, so torch is stepped back too, in the same flavour."
    for version in (series[-1 - steps] for steps in (1, 3) if steps < len(series)):
        setup = partial(replace, base, pins=base.pins | {"torch": version})
        yield (lead := Lead(f"torch {version}", setup, reason, varies="torch"))
        if not case.tried[lead].outcome.ran:
            return


def _days(case: Case) -> list[date]:
    """Counted back from the newest release in use, and from that of each package in the error."""
    histories = _histories(case, _movable(case))
    dated = {name: h[-1].date.date() for name, h in histories.items() if h and h[-1].date}
    if not dated:
        return []
    earliest = min(each.date.date() for h in histories.values() for each in h if each.date)
    anchors = [dated[name] for name in _involved(case) if name in dated]
    wanted = {max(dated.values()) - timedelta(back) for back in _DAYS_BACK}
    wanted |= {day - timedelta(1) for day in anchors}
    wanted |= {min(anchors) - timedelta(back) for back in _DAYS_BACK[3:5] if anchors}
    days: list[date] = []
    for day in sorted({max(day, earliest) for day in wanted}, reverse=True):
        # The further back, the less a few days add.
        if not days or days[-1] - day > max(_CLOSE, (days[0] - day) / 4) or day == min(wanted):
            days.append(day)
    return days if earliest in days or earliest < min(wanted) else [*days, earliest]


def _between(case: Case, too_early: date, too_late: date) -> Iterator[Lead]:
    for _ in range(_MOST_HALVINGS):
        if too_late - too_early > _CLOSE:
            day = too_early + (too_late - too_early) / 2
            is_late = (yield from _back_to(case, day)) is Verdict.FAIL
            too_early, too_late = (too_early, day) if is_late else (day, too_late)


def _back_to(case: Case, day: date) -> Generator[Lead, None, Verdict]:
    reason = "With no record of when it worked, the packages are stepped back through the calendar."
    return _on_day(case, case.start.base, day, f"the packages of {day}", reason)


def _on_day(
    case: Case, setup: Setup, day: date, label: str, reason: str
) -> Generator[Lead, None, Verdict]:
    assert case.now.environment
    packages = case.now.environment.packages.values()
    versions = {p.name: parse_version(p.version) for p in packages if not is_irreplaceable(p)}
    limits = (f"{name}<={version}" for name, version in sorted(versions.items()) if version)
    setup = replace(setup, constraints=(*setup.constraints, *limits))
    like: list[Trial] = [case.now]
    for _ in range(1 + _MOST_RETRIES):
        then = partial(rolled_back, setup, end_of(day), [*like], case.start.runner)
        yield (lead := Lead(label, then, reason))
        trial = case.tried[lead]
        if case.verdict(lead) is not Verdict.SKIP or not trial.outcome.failure:
            break
        like.append(trial)
    return case.verdict(lead)


def _movable(case: Case) -> list[str]:
    assert case.now.environment
    packages, pins = case.now.environment.packages, case.start.base.pins
    used = imported_packages(case.now, case.start.runner) or ()
    return [name for name in used if not is_irreplaceable(packages[name]) and name not in pins]


def _involved(case: Case) -> list[str]:
    """The packages in the error, the innermost first."""
    if not (failure := case.now.outcome.failure):
        return []
    runner, movable = case.start.runner, _movable(case)
    parts = [replace(failure, frames=()), *(replace(failure, frames=(f,)) for f in failure.frames)]
    found = [packages_in(part, case.now, runner, or_named=not part.frames) for part in parts]
    ordered = [name for names in (found[0], *found[:0:-1]) for name in names]
    return [name for name in dict.fromkeys(ordered) if name in movable]


def _histories(case: Case, names: Sequence[str]) -> dict[str, list[Release]]:
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(names, pool.map(partial(_up_to_installed, case), names), strict=True))


def _up_to_installed(case: Case, name: str) -> list[Release]:
    assert case.now.environment
    installed = parse_version(case.now.environment.packages[name].version)
    try:
        listed = case.start.runner.releases(name) if installed else []
    except NotOnIndex:
        return []
    last = Version(installed.public) if installed else None
    versions = ((Version(each.version), each) for each in listed)
    return [
        each for v, each in versions if last and (v == last or (v < last and not v.is_prerelease))
    ]
