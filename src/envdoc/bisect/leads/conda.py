"""A conda environment as it was: before its last transactions, or on earlier days."""

import functools
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from envdoc.bisect.axes import Pair, conda
from envdoc.bisect.axes.calendar import end_of
from envdoc.bisect.leads.interface import Case, Lead
from envdoc.bisect.leads.records import local_time, parse_time
from envdoc.fingerprint.collectors.conda_history import recent_changes
from envdoc.fingerprint.model import CondaPackage
from envdoc.search.verdict import Verdict
from envdoc.trial.owners import is_named_in
from envdoc.trial.setup import CondaBuilds
from envdoc.units import some
from envdoc.watch import snapshots

_MOST_TRANSACTIONS = 3
_DAYS_BACK = (45, 180, 365, 730, 1095, 1460)


def changed_last(case: Case) -> bool:
    """Whether conda's last transaction came after pip's last install."""
    user = case.start.runner.user
    by_pip = (p.installed or "" for p in user.packages if p.installer != "conda")
    by_conda = (change.time for change in recent_changes(user.python.base_prefix))
    return max(by_conda, default="") >= max(by_pip, default="")


def as_recorded(case: Case) -> Iterator[Lead]:
    """By conda's history, and then by the last run that `envdoc run` saw end well."""
    runner, own = case.start.runner, conda.own_builds(case.start.base, case.start.runner)
    if not own:
        return
    then = {n: CondaPackage(name=n, version=b.version, build=b.build) for n, b in own.items()}
    seen = [conda.editions(own.values())]
    states = []
    for change in recent_changes(runner.user.python.base_prefix)[::-1][:_MOST_TRANSACTIONS]:
        added = {package.name for package in change.added}
        then = {name: package for name, package in then.items() if name not in added}
        then |= {package.name: package for package in change.removed}
        time = parse_time(change.time)
        names = [*dict.fromkeys(package.name for package in (*change.removed, *change.added))]
        day = local_time(time)
        reason = f"On {day} conda changed {some(names, 4)}, so its earlier builds are put back."
        states.append((f"conda's packages before {day}", [*then.values()], reason, time))
    saved = snapshots.of_job(snapshots.job_of(runner.repro.argv, runner.repro.cwd))
    for snapshot in [each for each in saved if each.ended_well or each.steps][:1]:
        day, listed = local_time(snapshot.started), snapshot.fingerprint.conda_packages
        reason = f"Under `envdoc run` on {day} the job had other conda packages."
        states.append((f"conda's packages of {day}", listed, reason, snapshot.started))
    for label, listed, reason, time in states:
        if listed and conda.editions(listed) not in seen:
            seen.append(conda.editions(listed))
            yield _lead(case, label, functools.partial(_matching, case, listed), reason, time)


def earlier_days(case: Case) -> Iterator[Lead]:
    """Counted back from the newest build, and from that of each package that the error names."""
    own = conda.own_builds(case.start.base, case.start.runner)
    dated = {name: build.date.date() for name, build in own.items() if build.date}
    if not dated:
        return
    failure = case.now.outcome.failure
    named = [day for name, day in dated.items() if failure and is_named_in(name, failure)]
    days = {max(dated.values()) - timedelta(back) for back in _DAYS_BACK}
    days |= {day - timedelta(1) for day in (*named, dated.get("python")) if day}
    reason = "Wheels do not help, so conda's packages are stepped back through the calendar."

    def as_of(day: datetime) -> CondaBuilds:
        return conda.channels_for(case.start.runner).as_of(own, day, is_capped=True)

    too_old = 0
    for day in sorted(days, reverse=True):
        label = f"conda's packages of {day}"
        yield (lead := _lead(case, label, functools.partial(as_of, end_of(day)), reason))
        if (too_old := too_old + (case.verdict(lead) is Verdict.SKIP)) > 1:
            return


def _matching(case: Case, listed: Sequence[CondaPackage]) -> CondaBuilds:
    return conda.channels_for(case.start.runner).matching(listed)[0]


def _lead(
    case: Case,
    label: str,
    builds: Callable[[], CondaBuilds],
    reason: str,
    since: datetime | None = None,
) -> Lead:
    base, runner = case.start.base, case.start.runner

    def pair() -> Pair:
        now = conda.as_installed(base, runner.user)
        runner.build(then := replace(now, conda=builds()))
        return Pair.of(then, now, ["good", "installed"]).rebuilt_from(None, base)

    return Lead.of_pair(label, pair, reason, since, varies="conda's packages")
