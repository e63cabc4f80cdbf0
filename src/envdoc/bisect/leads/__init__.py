"""Where to look for a good side, best evidence first. A new kind is a function and a line here."""

from collections.abc import Iterator
from itertools import islice

from envdoc.bisect.leads import conda, healthy_runs, installs, lock_history, past, trackers
from envdoc.bisect.leads.interface import Case, Lead
from envdoc.bisect.leads.records import Record, Records

__all__ = ["Case", "Lead", "leads"]


def leads(case: Case) -> Iterator[Lead]:
    recorded = Records(case)
    yield from recorded.leads(_records(case))
    yield from past.before_the_name_changed(case)
    # A conda prefix may be gigabytes, so it waits unless conda made the last change.
    is_conda_first = conda.changed_last(case)
    yield from conda.as_recorded(case) if is_conda_first else ()
    yield from past.earlier_days(case)
    yield from past.earlier_releases(case)
    yield from () if is_conda_first else conda.as_recorded(case)
    yield from conda.earlier_days(case)
    last = [past.earlier_pythons, past.later_releases]
    # Another Python needs every package again, which with torch is gigabytes.
    for kind in last[::-1] if "torch" in (case.now.outcome.imported or ()) else last:
        yield from kind(case)
    yield from recorded.with_their_torch()
    yield from past.earlier_torch(case)


def _records(case: Case) -> Iterator[Record]:
    """Few are tried, so each kind has a turn before any has a second. Healthy runs get one more."""
    base = case.start.base
    if base.base == "none" or (base.image and base.base == "own"):
        return  # the job runs without the packages that these are records of
    kinds = [kind.records(case) for kind in (healthy_runs, installs, lock_history, trackers)]
    yield from islice(kinds[0], 1)
    while kinds:
        for kind in list(kinds):
            if record := next(kind, None):
                yield record
            else:
                kinds.remove(kind)
