"""Builds as py-rattler has them, their order, and what they ask of each other."""

import functools
import re
from collections.abc import Iterator

from rattler import BuildString, MatchSpec, PackageRecord, RepoDataRecord, Version
from rattler.exceptions import InvalidVersionError

from envdoc.fingerprint.model import CondaPackage
from envdoc.trial.setup import CondaBuild, CondaBuilds

_PYTHON_TAG = re.compile(r"py(\d{2,3})(?!\d)")
# What a build string has beside its variant: a hash, Python's and NumPy's tags, and the system.
_NOT_A_VARIANT = re.compile(r"h[0-9a-f]{7}|(?:py|np|pl)\d*|linux|osx|cp\d+")


@functools.lru_cache(maxsize=4096)
def as_record(build: CondaBuild) -> RepoDataRecord:
    record = PackageRecord(
        build.name,
        build.version,
        BuildString.new_unchecked(build.build),
        build.number,
        build.url.split("/")[-2],
        depends=list(build.depends),
        constrains=list(build.constrains),
        sha256=bytes.fromhex(build.sha256) if build.sha256 else None,
        md5=bytes.fromhex(build.md5) if build.md5 else None,
        python_site_packages_path=build.site_packages,
        timestamp=build.date,
    )
    return RepoDataRecord(record, build.url.rpartition("/")[2], build.url, build.channel)


def as_build(record: RepoDataRecord) -> CondaBuild:
    return CondaBuild(
        name=record.name.normalized,
        version=str(record.version),
        build=str(record.build),
        number=record.build_number,
        url=record.url,
        sha256=record.sha256.hex() if record.sha256 else None,
        md5=record.md5.hex() if record.md5 else None,
        depends=tuple(record.depends),
        constrains=tuple(record.constrains),
        date=record.timestamp,
        site_packages=record.python_site_packages_path,
    )


def order(build: CondaBuild) -> tuple[Version, int]:
    return Version(build.version), build.number


def is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersionError:
        return False
    return True


def is_valid(listed: CondaPackage) -> bool:
    """A list is anyone's text, and a spec made from it could name a channel or an address."""
    is_name = bool(re.fullmatch(r"[a-z0-9_][a-z0-9_.-]*", listed.name))
    return is_name and (not listed.version or is_version(listed.version))


def is_within(build: CondaBuild, left: str, right: str) -> bool:
    """From the first release of the left series to the last of the right one."""
    version = Version(build.version)

    def in_series(end: str) -> bool:
        return bool(version.starts_with(Version(end)))

    is_from = not left or version >= Version(left) or in_series(left)
    return bool(is_from and (not right or version <= Version(right) or in_series(right)))


def variant(build: CondaBuild) -> frozenset[str]:
    """The words of a build string: `cpu_mkl_py311h0a1b2c3_100` has `cpu` and `mkl`."""
    return frozenset(re.findall(r"[a-z]{3,}", _NOT_A_VARIANT.sub("_", build.build)))


def python_tag(build: CondaBuild) -> str | None:
    """`311`, if it was built for Python 3.11 alone."""
    found = _PYTHON_TAG.search(build.build.replace("py3.", "py3"))
    return found[1] if found else None


def demands(build: CondaBuild) -> Iterator[tuple[str, str, bool]]:
    """The name and spec of each package that it bounds, and whether that must be present."""
    for specs, is_needed in ((build.depends, True), (build.constrains, False)):
        for spec in specs:
            name = re.split(r"[\s<>=!~\[]", spec.rpartition("::")[2])[0]
            if not name.startswith("__"):  # those are facts of the machine
                yield name, spec, is_needed


def is_met(demand: tuple[str, str, bool], builds: CondaBuilds) -> bool:
    name, spec, is_needed = demand
    return _matches(spec, builds[name]) if name in builds else not is_needed


def unmet(builds: CondaBuilds) -> set[tuple[str, str]]:
    return {
        (build.name, demand[1])
        for build in builds.values()
        for demand in demands(build)
        if not is_met(demand, builds)
    }


@functools.lru_cache(maxsize=65536)
def _matches(spec: str, build: CondaBuild) -> bool:
    return bool(MatchSpec(spec).matches(as_record(build)))
