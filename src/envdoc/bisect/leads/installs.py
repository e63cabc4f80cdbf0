"""The environment before its last installs, undone one batch at a time.

conda's history says what each transaction replaced. pip and uv leave only the time of each install,
so what they replaced is a guess: the release that the index had at the batch before, when the
environment was last brought up to date.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from envdoc.bisect.leads.interface import Case
from envdoc.bisect.leads.records import Record, local_time, parse_time, with_versions
from envdoc.errors import EnvdocError
from envdoc.fingerprint.collectors.conda_history import recent_changes
from envdoc.fingerprint.model import CondaChange, Package
from envdoc.fingerprint.readers.packages import UNLISTED, from_conda
from envdoc.fingerprint.source import pip_could_install
from envdoc.trial.build.torch_builds import is_irreplaceable
from envdoc.trial.outcome import Untestable
from envdoc.trial.owners import imported_packages
from envdoc.trial.requirements import parse_version
from envdoc.units import some

_PAUSE = timedelta(minutes=2)  # between two batches. One large wheel can take a minute to unpack.
_MOST_BATCHES = 2
_FEW = 3  # in a batch this small, each package was likely asked for by name

Versions = dict[str, Package | None]  # None is absent


class _Batch(NamedTuple):
    time: datetime
    undo: Callable[[], Versions]
    reason: str


def records(case: Case) -> Iterator[Record]:
    changes = recent_changes(case.start.runner.user.python.prefix)
    batches = [*_by_time(case), *filter(None, (_by_conda(case, each) for each in changes))]
    undone: Versions = {}
    for batch in sorted(batches, key=lambda each: each.time)[::-1][:_MOST_BATCHES]:
        if versions := batch.undo():
            undone |= versions
            label = f"the packages before {local_time(batch.time)}"
            yield Record(label, with_versions(case, undone), batch.reason, batch.time)


def _used(case: Case) -> set[str]:
    return set(imported_packages(case.now, case.start.runner) or ()) - case.start.base.pins.keys()


def _by_conda(case: Case, change: CondaChange) -> _Batch | None:
    """None if it cannot matter to the job. `conda.py` puts native libraries back."""
    added, removed = (
        {package.name: package for package in map(from_conda, side) if pip_could_install(package)}
        for side in (change.added, change.removed)
    )
    versions: Versions = {
        name: removed.get(name)
        for name in sorted(added | removed)
        if added.get(name) != removed.get(name)  # and not merely another build
    }
    telling = [name for name in versions if name in _used(case) or name not in added]
    time = parse_time(change.time)
    reason = (
        f"On {local_time(time)} conda changed {some(telling, 4)}. "
        "The job is assumed to have worked before that."
    )
    return _Batch(time, versions.copy, reason) if telling else None


def _by_time(case: Case) -> Iterator[_Batch]:
    """The first batch made the environment, so there is nothing before it to go back to."""
    own = case.start.runner.user.packages
    times = {p.name: parse_time(p.installed) for p in own if p.installed and p.name not in UNLISTED}
    ordered = sorted(times.values())
    pauses = [(end, start) for end, start in itertools.pairwise(ordered) if start - end > _PAUSE]
    used = _used(case) if pauses else set()
    movable = [p for p in own if p.name in used and p.installer != "conda" and p.name in times]
    for (before, start), (end, _) in itertools.pairwise(
        [*pauses, (ordered[-1],) * 2] if pauses else []
    ):
        batch = [p for p in movable if start <= times[p.name] <= end and not is_irreplaceable(p)]
        if batch:
            reason = (
                f"The install of {local_time(start)} brought {some([p.name for p in batch], 4)}. "
                "The job is assumed to have worked before that, with earlier releases."
            )
            yield _Batch(start, partial(_as_before, case, batch, before), reason)


def _as_before(case: Case, batch: list[Package], before: datetime) -> Versions:
    """Upper bounds for the resolver, so that the releases suit each other."""
    choose = partial(_earlier_release, case, before, is_named=len(batch) <= _FEW)
    with ThreadPoolExecutor(8) as pool:
        chosen = zip(batch, pool.map(choose, batch), strict=True)
    wanted = [f"{package.name}<={version}" for package, version in chosen if version]
    base = case.start.base
    with contextlib.suppress(Untestable):
        setup = replace(base, requirements=(*base.requirements, *wanted))
        moved = case.start.runner.resolve(setup) if wanted else {}
        return {name: Package(name=name, version=pin) for name, pin in moved.items()}
    return {}


def _earlier_release(
    case: Case, before: datetime, package: Package, *, is_named: bool
) -> str | None:
    """If the index had the installed release by then, a named package goes back by one anyway."""
    installed, listed = parse_version(package.version), []
    with contextlib.suppress(EnvdocError):
        listed = case.start.runner.releases(package.name)
    older, was_there = [], False
    for release in listed:
        version = parse_version(release.version)
        if (release.date and release.date > before) or not (version and installed):
            continue
        was_there |= version == installed
        if version < installed and not (version.is_prerelease or release.yanked):
            older.append(release.version)
    return older[-1] if older and (is_named or not was_there) else None
