"""One conda package's builds, and days with conda's packages as they were on each."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from datetime import date
from functools import partial

from msgspec.structs import replace

from envdoc.bisect.axes.calendar import end_of
from envdoc.bisect.axes.dates import NothingToSearch, parse_days
from envdoc.bisect.axes.interface import Axis, Candidate
from envdoc.bisect.differences import Item
from envdoc.errors import EnvdocError
from envdoc.trial.conda import records
from envdoc.trial.conda.channels import Channels
from envdoc.trial.outcome import Untestable
from envdoc.trial.setup import CondaBuild, Setup

_NEW_VERSION = 4  # the odds of a change, against those of the same source built again


def in_range(own: CondaBuild, span: str | None, base: Setup, channels: Channels) -> Axis:
    """`base` has the build `own`."""
    left, _, right = (span or "..").partition("..")
    if not all(map(records.is_version, filter(None, (left, right)))):
        raise EnvdocError(f"`{span}` is not a range of conda versions")
    listed = channels.builds_like(own.name, [own])
    if not span:
        listed = listed[: listed.index(own) + 1]
    chosen = [build for build in listed if records.is_within(build, left, right)]
    if len(chosen) < 2:
        raise EnvdocError(
            f"your conda channels have {'only one' if chosen else 'no'} build of {own.name} "
            f"in `{span or f'..{own.version}'}`",
            hint=f"its builds run from {listed[0].version} to {listed[-1].version}",
        )
    axis = _axis(chosen, base, channels)
    # A range that ends in the user's version means their build, though a later one mends it.
    is_end = own in chosen[1:] and (not right or own.version == chosen[-1].version)
    installed = axis.candidates[chosen.index(own)] if is_end else None
    return dataclasses.replace(axis, open_left=not left, installed=installed)


def between(ends: Sequence[Setup], name: str, channels: Channels) -> Axis | None:
    """From the older of a passing and a failing Setup's builds to the newer.

    None for two variants, such as a CPU and a CUDA build, since those have no order.
    """
    first, last = sorted(ends, key=lambda setup: records.order(setup.conda[name]))
    low, high = first.conda[name], last.conda[name]
    is_variant = low.version == high.version and records.variant(low) != records.variant(high)
    if is_variant or records.order(low) == records.order(high):
        return None
    inside = [
        build
        for build in channels.builds_like(name, [low, high])
        if records.order(low) < records.order(build) < records.order(high)
    ]
    axis = _axis([low, *inside, high], ends[0], channels)
    old, *others, new = axis.candidates
    old, new = dataclasses.replace(old, setup=first), dataclasses.replace(new, setup=last)
    return dataclasses.replace(axis, candidates=[old, *others, new])


def with_builds(base: Setup, builds: Sequence[CondaBuild], channels: Channels) -> Setup:
    return replace(base, conda=channels.with_builds(base.conda, builds))


def _axis(builds: Sequence[CondaBuild], base: Setup, channels: Channels) -> Axis:
    counts, name = Counter(build.version for build in builds), builds[0].name
    candidates = [
        Candidate(
            build.version if counts[build.version] == 1 else f"{build.version} ({build.build})",
            partial(with_builds, base, [build], channels),
            weight=1 if previous.version == build.version else _NEW_VERSION,
            date=build.date,
        )
        for previous, build in zip([builds[0], *builds], builds, strict=False)
    ]
    return Axis(name=name, candidates=candidates, varies=Item("conda", name))


def by_date(span: str, base: Setup, channels: Channels) -> Axis:
    first, last = parse_days(span)

    def setup(day: date) -> Setup:
        return replace(base, conda=channels.as_of(base.conda, end_of(day)))

    try:
        names = setup(last).conda
    except Untestable as error:
        raise NothingToSearch(f"your conda packages do not resolve as of {last}: {error}") from None
    dates = (b.date for some in channels.builds(names).values() for b in some if b.date)
    news = Counter(when.date() for when in dates if first < when.date() <= last)
    if not news:
        raise NothingToSearch(f"none of your conda packages had a build from {first} to {last}")
    days = sorted({first, *news, last})
    return Axis(candidates=[Candidate(day.isoformat(), partial(setup, day)) for day in days])
