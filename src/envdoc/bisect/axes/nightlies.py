"""The nightly builds around two releases of a package, each with its companions."""

import contextlib
import email.parser
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from envdoc.bisect.axes.interface import Axis, Candidate
from envdoc.bisect.differences import Item
from envdoc.errors import EnvdocError
from envdoc.fingerprint.model import Package
from envdoc.trial.index.nights import Nights, Series, Wheel, days_between, series_of
from envdoc.trial.index.releases import Release
from envdoc.trial.outcome import Trial, Untestable
from envdoc.trial.owners import imported_packages
from envdoc.trial.requirements import exact_pins, needs, parse_version
from envdoc.trial.runner import Runner
from envdoc.trial.setup import Pin, Setup
from envdoc.trial.unreleased import with_wheels

_SERIES_LASTS = timedelta(240)  # at most, from its first nightly to its first release
_UNDATED = timedelta(365)  # how far back to look where no index dates the releases
_OFF_SERIES = 0.1  # the weight of a night that only a release branch's own commits would implicate


@dataclass(frozen=True, kw_only=True)
class Nightlies(Axis):
    """A release's branch is cut weeks before it ships, and main then takes the next number.

        nightlies   2.5.0.dev ... | 2.6.0.dev ................. | 2.7.0.dev ....
        releases                  cut --- 2.5.0 - 2.5.1         cut --- 2.6.0

    So what 2.6.0 has and 2.5.1 lacks is mostly in 2.6.0.dev, which starts before 2.5.0 is out. But
    it may be in 2.7.0.dev, if it was picked for the branch, or in 2.5.0.dev, if that one undid it.
    """

    cuts: Mapping[Series, int]  # about the last night of each series, by index


@dataclass(frozen=True)
class NightlyBuilds:
    """Makes a night's Setup out of the failing release's."""

    nights: Nights
    passing: Trial
    failing: Trial
    runner: Runner

    @property
    def name(self) -> str:
        return self.nights.index.name

    def axis(self) -> Nightlies | None:
        """None if the index has no two such nights."""
        old, new = sorted(self._versions(self.name), key=Version)
        found = self.nights.survey(*self._window(old, new), self._series(self.name))
        if len(found) < 2:
            return None
        first = min(found)
        cuts = {series: (day - first).days for day, series in sorted(found.items())}
        start = cuts.get(series_of(old), 0)
        end = cuts.get(series_of(new), 0) if series_of(old) < series_of(new) else math.inf
        candidates = [
            Candidate(
                day.isoformat(),
                functools.cache(functools.partial(self._setup, day)),
                weight=1 if start <= index <= end else _OFF_SERIES,
                date=datetime.combine(day, time(), timezone.utc),
            )
            for index, day in enumerate(days_between(first, max(found)))
        ]
        return Nightlies(
            name=f"{self.name} nightly",
            candidates=candidates,
            varies=Item("package", self.name),
            cuts=cuts,
        )

    def _window(self, old: str, new: str) -> tuple[date, date]:
        listed: list[Release] = []
        with contextlib.suppress(EnvdocError):
            listed = self.runner.releases(self.name)
        days = {Version(each.version): each.date.date() for each in listed if each.date}
        last = days.get(Version(Version(new).public), datetime.now(timezone.utc).date())
        begun = [day for version, day in days.items() if series_of(str(version)) == series_of(old)]
        return (min(begun) - _SERIES_LASTS if begun else last - _UNDATED), last

    def _versions(self, name: str) -> list[str]:
        sides = (trial.environment for trial in (self.failing, self.passing))
        return [side.packages[name].version for side in sides if side and name in side.packages]

    def _series(self, name: str) -> list[Series]:
        """Those that its nightlies may be of, the likeliest first."""
        own = sorted(map(series_of, filter(parse_version, self._versions(name))), reverse=True)
        return list(dict.fromkeys([*own, *((major, minor + 1) for major, minor in own)]))

    def _setup(self, day: date) -> Setup:
        """Raises Untestable."""
        layout, base = self.nights.index.layout, self.failing.setup
        if not (wheel := self.nights.of_day(self.name, day, self._series(self.name))):
            raise Untestable("the index has no wheel of that night for this Python")
        pins, gone = {self.name: wheel.pin}, set()
        for name in filter(self._versions, layout.companions):
            if companion := self._companion(name, day, wheel):
                pins[name] = companion.pin
            elif self._is_used(name):
                raise Untestable(f"the index has no {name} for that night")
            else:
                gone.add(name)
        pins |= self._unreleased_needs(wheel)
        if pins.keys() & layout.namesakes:
            gone |= set(layout.namesakes)
        removed = sorted(gone.union(base.removed) - pins.keys())
        return replace(with_wheels(base, pins, self.runner), removed=tuple(removed))

    def _companion(self, name: str, day: date, wheel: Wheel) -> Wheel | None:
        """That night's, or else the next: one that is built early requires the night before."""
        for built in (day, day + timedelta(1)):
            if companion := self.nights.of_day(name, built, self._series(name)):
                wanted = (need for need in self._needs(name, companion) if need.name == self.name)
                if all(need.specifier.contains(wheel.version, True) for need in wanted):
                    return companion
        return None

    def _unreleased_needs(self, wheel: Wheel) -> dict[str, Pin]:
        """Such as `pytorch-triton==3.2.0+git0d4682f0`, which only the nightly index has."""
        pins = {}
        wanted = (f"{need.name}{need.specifier}" for need in self._needs(self.name, wheel))
        for name, text in exact_pins(wanted).items():
            if (version := parse_version(text)) and (version.local or version.is_devrelease):
                if not (found := self.nights.of_version(name, text)):
                    raise Untestable(f"the index has no {name} {text}, which that night needs")
                pins[name] = found.pin
        return pins

    def _needs(self, name: str, wheel: Wheel) -> Sequence[Requirement]:
        from envdoc.trial.index.wheel_reader import read_from_wheel

        index, path = self.nights.index, f"{name.replace('-', '_')}-{wheel.version}.dist-info"
        text = None
        with contextlib.suppress(OSError):
            text = read_from_wheel(wheel.pin, f"{path}/METADATA", index.settings)
        if text:
            requires = email.parser.HeaderParser().parsestr(text).get_all("Requires-Dist", [])
            package = Package(name=name, version=wheel.version, requires=requires)
        else:  # the server gives no part of a file
            base = self.failing.setup
            alone = Setup(python=base.python, image=base.image, base="none", held={name: wheel.pin})
            package = self.runner.build(alone).packages[name]
        return list(needs(package, index.markers))

    def _is_used(self, name: str) -> bool:
        used = (imported_packages(trial, self.runner) for trial in (self.passing, self.failing))
        return any(names is None or name in names for names in used)
