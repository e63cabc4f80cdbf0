"""What uv is asked besides a Setup's own requirements, and how that gives way when it refuses."""

import contextlib
import re
from collections.abc import Collection
from datetime import datetime, timedelta

from packaging.version import Version

from envdoc.trial.build.installer import Installer
from envdoc.trial.build.uv import dated
from envdoc.trial.outcome import Untestable
from envdoc.trial.requirements import name_of

_NO_WHEEL = re.compile(r"Wheels are required for `([\w.-]+)`")
_YANKED = re.compile(r"([\w.-]+==[\w.!+]+) was yanked")
_SOME_YANKED = re.compile(r"([\w.-]+)(?:[<>=!]\S*)?\s+(?:was|were) yanked")


class Concessions:
    """For one resolution. A package whose source build is avoided goes through three steps:

        only releases that had a wheel for this Python on the Setup's day
        only releases with a wheel, up to the first to come after that day
        any release, so that it is built after all

    And a yanked release is let in where another requires exactly it, as pip would, or where it was
    the newest on the Setup's day and was yanked since. uv takes one only if it is named.
    """

    def __init__(self, installer: Installer, as_of: datetime | None, pins: Collection[str]) -> None:
        self._installer, self._builds = installer, installer.builds
        self._as_of, self._pins = as_of, pins
        self._wheels_only = self._builds.avoided.difference(pins)
        # Asked for a wheel that it never had, uv would go back to before anything needed it.
        self._later = set(filter(self._had_no_wheel, self._wheels_only))
        self.constraints: list[str] = []

    def arguments(self) -> list[str]:
        days: dict[str, datetime] = {}
        for name in sorted(self._later & self._wheels_only):
            for each, day in self._with_first_wheel(name).items():
                days[each] = max(day, days.get(each, day))
        wheels = (f"--only-binary={name}" for name in sorted(self._wheels_only))
        return [*wheels, *dated(self._as_of, self._pins, days)]

    def give_way(self, refusal: Untestable) -> bool:
        """False if nothing here would help. Raises Untestable for a hopeless build."""
        exact = (pin for pin in _YANKED.findall(refusal.log) if f"depends on {pin}" in refusal.log)
        if yanked := sorted(set(exact).difference(self.constraints)) or self._yanked_since(refusal):
            self.constraints += yanked
            return True
        lacking = self._wheels_only.intersection(_NO_WHEEL.findall(refusal.log))
        if self._as_of and lacking - self._later:
            self._later |= lacking
        else:
            self._builds.refuse_hopeless(lacking)
            self._wheels_only -= lacking
        return bool(lacking)

    def _yanked_since(self, refusal: Untestable) -> list[str]:
        if not (day := self._as_of):
            return []
        named = {*self._pins, *map(name_of, self.constraints)}
        pins = []
        for name in sorted(set(_SOME_YANKED.findall(refusal.log)) - named):
            then = [each for each in self._builds.releases(name) if each.date and each.date <= day]
            final = [each for each in then if not Version(each.version).is_prerelease]
            pins += [f"{name}=={each.version}" for each in final[-1:] if each.yanked]
        return pins

    def _had_no_wheel(self, name: str) -> bool:
        if self._as_of is None:
            return False
        return all(file.date and file.date > self._as_of for file in self._builds.wheels_of(name))

    def _with_first_wheel(self, name: str) -> dict[str, datetime]:
        """The day on which its next wheel came, for it and for all that this requires."""
        assert self._as_of
        for wheel in self._builds.wheels_of(name):
            if wheel.date and wheel.date > self._as_of:
                names = [name]
                with contextlib.suppress(Untestable):
                    words = ["--no-build", f"{name}=={wheel.version}"]
                    names += self._installer.resolve(words, {}, 30)
                return dict.fromkeys(names, wheel.date + timedelta(days=1))
        return {}
