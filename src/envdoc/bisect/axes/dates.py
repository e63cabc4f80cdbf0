"""`--dates`: a set of requirements, resolved as of each day in a range."""

import contextlib
import functools
from collections.abc import Callable
from datetime import date, datetime, timedelta, timezone
from pathlib import Path

from msgspec.structs import replace

from envdoc.bisect.axes import conda
from envdoc.bisect.axes.calendar import calendar, end_of, upgrades_between
from envdoc.bisect.axes.interface import Axis, Candidate, Start
from envdoc.errors import EnvdocError
from envdoc.trial.as_of import rolled_back
from envdoc.trial.outcome import Untestable
from envdoc.trial.owners import imported_packages
from envdoc.trial.requirements import Wanted
from envdoc.trial.setup import Pin, Setup


class NothingToSearch(EnvdocError):
    """There are no requirements, they do not resolve, or the range does not change them."""


def axis(start: Start) -> Axis:
    """Of wheels, unless only conda's packages are there to move."""
    try:
        return _of_wheels(start)
    except NothingToSearch:
        if start.base.requirements or not (of_conda := conda.axis(start)):
            raise
        return of_conda


def _of_wheels(start: Start) -> Axis:
    first, last = parse_days(start.request.dates or "")
    runner, setup = start.runner, _setups(start)
    try:
        new = runner.resolve(setup(last))
    except Untestable as error:
        raise NothingToSearch(
            f"the requirements do not resolve as of {last}: {error}",
            hint=None if error.builds else "`--dates` needs an index that gives upload times",
        ) from None
    old: dict[str, Pin] = {}
    with contextlib.suppress(Untestable):
        old = runner.resolve(setup(first))
    if old == new:
        raise NothingToSearch(f"the requirements resolve the same on {first} and on {last}")
    upgrades = [each for each in upgrades_between(old, new, runner) if first < each.day <= last]
    ends = Candidate(first.isoformat(), setup(first)), Candidate(last.isoformat(), setup(last))
    return calendar(ends, upgrades, setup, runner)


def _setups(start: Start) -> Callable[[date], Setup]:
    """With no requirements anywhere, it is what the repro imports that moves."""
    try:
        base = wanted(start.base)
    except NothingToSearch:
        start.reporter.say("There are no requirements, so a first run shows what is in use.")
        now = start.runner.run("as it is", start.base)
        if not imported_packages(now, start.runner):
            raise
        return functools.cache(
            lambda day: rolled_back(start.base, end_of(day), [now], start.runner)
        )
    return lambda day: replace(base, as_of=end_of(day))


def wanted(base: Setup) -> Setup:
    """If the user named no requirements, they are those of the project in this folder."""
    if base.requirements:
        return base
    project = Wanted()
    project.add_project(Path())
    if not project.requirements:
        raise NothingToSearch(
            "`--dates` found no requirements to resolve",
            hint="give `--with` or `-r`, or run it beside a pyproject.toml or requirements.txt",
        )
    return replace(base, requirements=(*project.requirements,), constraints=(*project.constraints,))


def parse_days(text: str) -> tuple[date, date]:
    """A month is its first day on the left and its last on the right. An open right is today."""
    today = datetime.now(timezone.utc).date()
    left, dots, right = text.partition("..")
    with contextlib.suppress(ValueError):
        first = date.fromisoformat(left + "-01" * (left.count("-") == 1))
        last = date.fromisoformat(right + "-01" * (right.count("-") == 1)) if right else today
        if right.count("-") == 1:
            last = (last + timedelta(31)).replace(day=1) - timedelta(1)
        if dots and first < min(last, today):
            return first, min(last, today)
    raise EnvdocError(
        f"`{text}` is not a range of past dates", hint="write it like `2024-08-01..2024-11-15`"
    )
