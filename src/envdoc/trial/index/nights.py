"""The wheels of each night on a nightly index, whether it still lists them or not."""

import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta
from typing import NamedTuple
from urllib.parse import quote

from packaging.version import Version

from envdoc.fingerprint.flavour import Flavour, flavour_in
from envdoc.trial.index.prebuilt import PrebuiltIndex
from envdoc.trial.index.releases import File
from envdoc.trial.setup import Pin

Series = tuple[int, int]

_STRIDE = 7  # days between looks for nightlies that are not listed


class Wheel(NamedTuple):
    version: str
    pin: Pin


class Nights:
    """Of one flavour. A nightly is `X.Y.0.devYYYYMMDD`, after the release that it leads up to.

    The index lists only the newest and a few strays, and keeps the files for longer. So any
    other is asked for by the address that it would have, in each series that it may be of.
    """

    def __init__(self, index: PrebuiltIndex, flavour: Flavour | None) -> None:
        self.index, self.flavour = index, flavour
        self.address = index.address(flavour)

    def of_day(self, name: str, day: date, series: Sequence[Series]) -> Wheel | None:
        listed = self._listed(name)
        if own := [file for file in listed[::-1] if night_of(file.version) == day]:
            return self._first_present(own)
        has_local = not listed or any("+" in file.version for file in listed)
        local = f"+{self.flavour.backend}" if self.flavour and has_local else ""
        versions = [f"{major}.{minor}.0.dev{day:%Y%m%d}{local}" for major, minor in series]
        return self._first_present(file for each in versions for file in self._guesses(name, each))

    def of_version(self, name: str, version: str) -> Wheel | None:
        listed = [file for file in self._listed(name) if Version(file.version) == Version(version)]
        return self._first_present(listed or self._guesses(name, version))

    def survey(self, first: date, last: date, series: Sequence[Series]) -> dict[date, Series]:
        """Some nights of these series and all between them, the first and the last among them."""
        name, found = self.index.name, dict[date, Series]()
        listed = {d: f.version for f in self._listed(name) if (d := night_of(f.version))}

        def note(day: date, version: str) -> None:
            if day <= last and min(series) <= series_of(version) <= max(series):
                found[day] = series_of(version)

        def look(days: Iterable[date]) -> None:
            hidden = [day for day in days if day >= first and day not in listed]
            with ThreadPoolExecutor(8) as pool:
                wheels = pool.map(lambda day: self.of_day(name, day, series), hidden)
                for day, wheel in zip(hidden, wheels, strict=True):
                    if wheel:
                        note(day, wheel.version)

        for day, version in listed.items():
            note(day, version)
        look(days_between(first, last)[::-_STRIDE])
        for end in (min(found), max(found)) if found else ():
            reach = timedelta(2 * _STRIDE)
            look(days_between(end - reach, min(end + reach, last)))
        return found

    def _listed(self, name: str) -> list[File]:
        wheels = self.index.wheels(name, self.address)
        return [file for file in wheels if flavour_in(file.version) in (None, self.flavour)]

    def _guesses(self, name: str, version: str) -> list[File]:
        """Beside the wheels that are listed, with their tags or those of earlier times."""
        listed, markers = self._listed(name), self.index.markers
        folder = listed[-1].url.rpartition("/")[0] if listed else self.address
        python = f"cp{markers['python_version'].replace('.', '')}"
        endings = ["-".join(file.name.split("-")[-3:]) for file in listed]
        endings += [
            f"{python}-{python}-{platform}_{markers['platform_machine']}.whl"
            for platform in self.index.layout.platforms
        ]
        stem = quote(f"{name.replace('-', '_')}-{version}")
        return [File(version, f"{folder}/{stem}-{end}", True) for end in dict.fromkeys(endings)]

    def _first_present(self, files: Iterable[File]) -> Wheel | None:
        return next((Wheel(f.version, pin) for f in files if (pin := self.index.pin(f.url))), None)


def series_of(version: str) -> Series:
    return Version(version).major, Version(version).minor


def night_of(version: str) -> date | None:
    found = re.search(r"\.dev(\d{8})\b", version)
    try:
        return datetime.strptime(found[1], "%Y%m%d").date() if found else None
    except ValueError:
        return None


def days_between(first: date, last: date) -> list[date]:
    return [first + timedelta(step) for step in range((last - first).days + 1)]
