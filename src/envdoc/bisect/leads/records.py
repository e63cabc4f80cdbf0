"""From a record of an earlier environment to the leads that it gives.

A record is first tried modestly: with the installed torch, on this Python, and without anything
that the user would have to agree to. That is usually enough, costs no large download and asks no
question. Only if it does not pass is the record tried whole.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from envdoc.bisect.axes import environments
from envdoc.bisect.axes.interface import Pair
from envdoc.bisect.leads.interface import Case, Lead
from envdoc.fingerprint.diff import differences
from envdoc.fingerprint.model import Fingerprint, Package, Python, partial_fingerprint
from envdoc.fingerprint.source import Source
from envdoc.fingerprint.variables import ml_variables
from envdoc.trial import trust
from envdoc.trial.build.torch_builds import is_vendors

_MOST_RUNS = 4  # on records that turn out to be stale
_MOST_LARGE = 1  # records whose torch is fetched


@dataclass(frozen=True)
class Record:
    label: str  # names its run
    fingerprint: Fingerprint
    reason: str  # what is assumed
    since: datetime


class Records:
    """Follows records, each environment once, until too many have proved stale."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._here = present(case)
        self._seen = [_changes(self._here, self._here)]
        self._large: list[Lead] = []
        self._runs = 0

    def leads(self, records: Iterable[Record]) -> Iterator[Lead]:
        for record in records:
            whole = _with_checkouts(record.fingerprint, self._here)
            modest = _modest(whole, self._here)
            if lead := self._lead(record, modest, record.label):
                yield from self._counted(lead)
            if lead := self._lead(record, whole, f"all of {record.label}"):
                if _is_large(whole, self._here):
                    self._large.append(lead)
                else:
                    yield from self._counted(lead)
            if self._runs >= _MOST_RUNS:
                return

    def with_their_torch(self) -> Iterator[Lead]:
        """The records that were put off, since each is gigabytes."""
        yield from self._large[:_MOST_LARGE]

    def _counted(self, lead: Lead) -> Iterator[Lead]:
        yield lead
        self._runs += 1

    def _lead(self, record: Record, then: Fingerprint, label: str) -> Lead | None:
        if (changes := _changes(then, self._here)) in self._seen:
            return None
        self._seen.append(changes)

        def pair() -> Pair:
            good = Source(name=record.label, fingerprint=then)
            bad = Source(name="", fingerprint=self._here, live=True)
            return environments.axis(self._case.start._replace(sources=(good, bad)))

        return Lead.of_pair(label, pair, record.reason, record.since, varies=label)


def present(case: Case) -> Fingerprint:
    user = case.start.runner.user
    return Fingerprint(
        python=user.python,
        packages=user.packages,
        packages_complete=True,
        limits=user.limits,
        variables=ml_variables(os.environ),
        variables_complete=True,
    )


def with_versions(case: Case, versions: dict[str, Package | None]) -> Fingerprint:
    """The installed packages, but for these. None is one that was absent."""
    packages = {package.name: package for package in case.start.runner.user.packages} | versions
    return partial_fingerprint(packages=[*filter(None, packages.values())], packages_complete=True)


def is_as_now(then: Fingerprint, case: Case) -> bool:
    return not _changes(then, present(case))


def parse_time(text: str) -> datetime:
    """As a Fingerprint has it."""
    return datetime.strptime(text, "%Y-%m-%dT%H:%M:%S%z")


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def _changes(then: Fingerprint, here: Fingerprint) -> set[tuple[str, str, str | None]]:
    return {(each.kind, each.name, each.before) for each in differences(then, here)}


def _as_installed(package: Package) -> Package:
    """With no address, so that nothing is fetched and no one is asked."""
    return Package(name=package.name, version=package.version)


def _with_checkouts(then: Fingerprint, here: Fingerprint) -> Fingerprint:
    """A checkout is the project's own code, and stays. So does a direct install that is as then."""
    packages = {package.name: package for package in then.packages}
    for own in here.packages:
        old = packages.get(own.name)
        is_same = old and (old.version, old.commit) == (own.version, own.commit)
        if own.editable or (old and old.editable) or is_same:
            packages[own.name] = _as_installed(own)
    return replace(then, packages=list(packages.values()), conda_packages=[])


def _modest(then: Fingerprint, here: Fingerprint) -> Fingerprint:
    own = {package.name: package for package in here.packages}
    kept = {p.name for p in (*then.packages, *here.packages) if is_vendors(p.name)}
    kept |= {package.name for package in then.packages if package.url}
    packages = [package for package in then.packages if package.name not in kept]
    packages += [_as_installed(own[name]) for name in sorted(kept & own.keys())]
    source = Source(name="", fingerprint=replace(then, packages=[]))
    risky = {name for name in then.variables if trust.risks(source, variables=[name])}
    variables = {name: value for name, value in then.variables.items() if name not in risky}
    variables |= {name: here.variables[name] for name in risky & here.variables.keys()}
    return replace(then, python=Python(version=None), packages=packages, variables=variables)


def _is_large(then: Fingerprint, here: Fingerprint) -> bool:
    """On another Python, torch is installed anew too."""
    changes = _changes(then, here)
    if any(kind == "python" for kind, _, _ in changes):
        return any(is_vendors(package.name) for package in then.packages)
    return any(kind != "variable" and is_vendors(name) and old for kind, name, old in changes)
