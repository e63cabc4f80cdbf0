"""The environments in which `envdoc run` saw this job make progress."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from envdoc.bisect.leads.interface import Case
from envdoc.bisect.leads.records import Record, is_as_now, local_time
from envdoc.fingerprint.model import Fingerprint
from envdoc.fingerprint.variables import is_setting, ml_variables
from envdoc.redact import is_redacted
from envdoc.units import format_duration
from envdoc.watch import snapshots
from envdoc.watch.snapshots import Snapshot


def records(case: Case) -> Iterator[Record]:
    """Newest first, but a run that got no further than the failing one may have been broken too."""
    repro, failing = case.start.runner.repro, case.now.outcome
    steps = snapshots.steps_of(failing.progress)

    def went_further(snapshot: Snapshot) -> bool:
        if snapshot.ended_well and snapshot.command == snapshots.digest(*repro.argv):
            return True
        if snapshot.steps or steps:
            return snapshot.steps > 2 * steps
        return snapshot.seconds > 2 * failing.seconds and not snapshot.ended_well

    saved = snapshots.of_job(snapshots.job_of(repro.argv, repro.cwd))
    saved.sort(key=lambda each: 0 if went_further(each) else 1 if each.ended_well else 2)
    for snapshot in saved:
        then, day = _here_and_now(snapshot.fingerprint), local_time(snapshot.started)
        seen = f"Under `envdoc run` on {day} the job {_deed(snapshot)}"
        if not is_as_now(then, case):
            reason = f"{seen}, so that environment is assumed to be good."
            yield Record(f"the environment of {day}", then, reason, snapshot.started)
        elif snapshot is saved[0] and went_further(snapshot) and failing.failure:
            said = f"{seen}, with the same packages and variables as now."
            case.remark(said, snapshot.started)


def _deed(snapshot: Snapshot) -> str:
    if snapshot.ended_well:
        return "ended well"
    if snapshot.steps > 1:
        return f"made {snapshot.steps} steps"
    return f"ran for {format_duration(snapshot.seconds)}"


def _here_and_now(then: Fingerprint) -> Fingerprint:
    """What a snapshot leaves out stays as it is, where it would otherwise be unset."""
    hidden = {name for name, value in then.variables.items() if is_redacted(value)}
    variables = {name: value for name, value in then.variables.items() if name not in hidden}
    variables |= {
        n: v for n, v in ml_variables(os.environ).items() if n in hidden or not is_setting(n)
    }
    return replace(then, variables=variables)
