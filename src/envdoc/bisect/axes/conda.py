"""When a search is of conda's packages, and a conda environment as a Setup.

A trial on wheels costs seconds, where a conda prefix may cost gigabytes. So the builds of conda
come first only where nothing else could be the answer, and otherwise once wheels have not given it.
"""

import dataclasses
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from envdoc.bisect.axes import live
from envdoc.bisect.axes.interface import Axis, Pair, Start
from envdoc.fingerprint.diff import differences
from envdoc.fingerprint.inventory import Inventory, take_inventory
from envdoc.fingerprint.model import CondaPackage
from envdoc.fingerprint.readers.packages import from_conda, normalised
from envdoc.fingerprint.source import Source, pip_could_install
from envdoc.trial.build.base import pin_of
from envdoc.trial.build.copies import ANOTHER_BUILD
from envdoc.trial.conda import installed, solver
from envdoc.trial.requirements import name_of
from envdoc.trial.runner import Runner
from envdoc.trial.setup import CondaBuild, CondaBuilds, Copy, Setup

if TYPE_CHECKING:
    from envdoc.trial.conda.channels import Channels

_CARRIED = ("package", "commit", "variable", "limit", "python")  # by a trial on wheels


def own_builds(base: Setup, runner: Runner) -> CondaBuilds:
    """The user's, if trials start from a conda environment."""
    is_users = base.base == "own" and not (base.image or base.python)
    return base.conda or (installed.installed_builds(runner.user.python) if is_users else {})


def first_axis(start: Start) -> Axis | None:
    """An axis of conda's builds, if no wheel has the name, or only builds part the two sides."""
    name, user = start.request.name, start.runner.user
    if name:
        build = named(name, start.base, start.runner)
        is_a_wheels_name = name == "python" or any(each.name == name for each in user.packages)
        is_in_venv = user.python.prefix != user.python.base_prefix
        if not build or is_a_wheels_name or (is_in_venv and distribution_of(build)):
            return None
        return axis(start)
    if not (start.sources and _differ_in_conda(start, *start.sources)):
        return None
    from envdoc.bisect.axes import environments

    on_wheels = environments.axis(start)
    good, bad = (side.make_setup() for side in on_wheels.candidates)
    listed = differences(*(source.fingerprint for source in start.sources))
    remarks = {copy.remark for side in (good, bad) for copy in side.copies.values()}
    is_edited = good.loose != bad.loose or remarks - {None, ANOTHER_BUILD}
    if is_edited or any(each.kind in _CARRIED for each in listed):
        return on_wheels
    return axis(start, on_wheels)


def axis(start: Start, on_wheels: Axis | None = None) -> Axis | None:
    """What was asked for, in conda's builds. None if conda has no part in it.

    Two environments take their variables and wheels from the axis `on_wheels`.
    """
    request, own = start.request, own_builds(start.base, start.runner)
    if start.sources and on_wheels and not request.name:
        differ = _differ_in_conda(start, *start.sources)
        return _pair(start, *start.sources, on_wheels) if differ else None
    name = request.name if request.repo is None else None
    build = named(name, start.base, start.runner) if name else None
    if not (build or (own and request.dates)):
        return None
    channels = channels_for(start.runner)
    from envdoc.bisect.axes import conda_builds

    base = as_installed(start.base, start.runner.user)
    if build:
        return conda_builds.in_range(build, request.span, base, channels)
    return conda_builds.by_date(request.dates or "", base, channels)


def named(name: str, base: Setup, runner: Runner) -> CondaBuild | None:
    """The user's conda package of this name, whether conda's or PyPI's."""
    builds = own_builds(base, runner).values()
    by_conda = {each.name for each in runner.user.packages if each.installer == "conda"}
    found = [b for b in builds if name in by_conda and distribution_of(b) == name]
    if not found and all(each.name != name for each in runner.user.packages):
        found = [build for build in builds if normalised(build.name) == name]
    return found[0] if found else None


def distribution_of(build: CondaBuild) -> str | None:
    """What pip calls it, if it is a Python package."""
    package = from_conda(CondaPackage(name=build.name, version=build.version, build=build.build))
    return package.name if pip_could_install(package) else None


def channels_for(runner: Runner, known: Iterable[CondaBuild] = ()) -> "Channels":
    """The user's, and those that the builds `known` came from. A report's are never asked."""
    solver.require(runner.index)
    from envdoc.trial.conda.channels import Channels

    own = installed.installed_builds(runner.user.python).values()
    prefix = runner.user.python.base_prefix
    return Channels(prefix, dict.fromkeys((*own, *known)), offline=runner.index.offline)


def as_installed(setup: Setup, environment: Inventory) -> Setup:
    """Its conda packages in a new prefix, and on them its own copies of all else."""
    if setup.conda:
        return setup
    others = [package for package in environment.packages if package.installer != "conda"]
    copies = {p.name: setup.copies.get(p.name, Copy(p.location or "")) for p in others}
    loose = setup.loose or {
        name: path for name, _, path in live.loose_files(environment, environment)
    }
    condas = _with_parents(installed.owned_files(environment.python)) if loose else set()
    sites = environment.python.site_dirs
    return replace(
        setup,
        python=None,
        base="own",
        conda=installed.installed_builds(environment.python),
        held={package.name: pin_of(package) for package in others} | _unlike(setup, environment),
        copies=copies,
        loose={
            name: path
            for name, path in loose.items()
            if path and all(f"{site}/{name}" not in condas for site in sites)
        },
        lenient=True,
    )


def _unlike(setup: Setup, environment: Inventory) -> dict[str, str]:
    """What the Setup holds otherwise than the environment has it."""
    pins = {package.name: pin_of(package) for package in environment.packages}
    return {name: pin for name, pin in setup.held.items() if pins.get(name) != pin}


def _with_parents(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while path not in found:
            found.add(path)
            path = os.path.dirname(path)
    return found


def _differ_in_conda(start: Start, good: Source, bad: Source) -> bool:
    is_here = start.base.base == "own" and not (start.base.image or good.image or bad.image)
    return bool(is_here and (old := _listed(good)) and (new := _listed(bad)) and old != new)


def _pair(start: Start, good: Source, bad: Source, on_wheels: Axis) -> Pair:
    # All that conda installed is now varied, and with it Python and the libraries that it brought.
    condas = {name for source in (good, bad) for name, *_ in _listed(source)}
    condas |= {
        p.name for s in (good, bad) for p in s.fingerprint.packages if p.installer == "conda"
    }
    not_varied = {
        name: why
        for name, why in on_wheels.not_varied.items()
        if not ({name, normalised(name)} & (condas | set(map(normalised, condas))))
        and not name.startswith("Python")
    }
    checkouts = {package.name for package in start.runner.user.packages if package.editable}
    sides = []
    for source, side in zip((good, bad), on_wheels.candidates, strict=True):
        if source.live:
            inventory = take_inventory(source.fingerprint.python.executable or "")
            setup = as_installed(side.make_setup(), inventory)
        else:
            setup, missing = as_listed(side.make_setup(), source, start.runner)
            not_varied |= missing
        original = side.original or (side.make_setup() if source.live else None)
        # A new prefix has none of the user's packages to be removed, but for their checkouts.
        setup = replace(setup, removed=tuple(sorted(checkouts.intersection(setup.removed))))
        sides.append(dataclasses.replace(side, setup=setup, original=original))
    return Pair(candidates=sides, not_varied=not_varied)


def editions(packages: Iterable[CondaBuild | CondaPackage]) -> set[tuple[str, str, str | None]]:
    """Equal for two lists of the same builds."""
    return {(each.name, each.version, each.build) for each in packages}


def _listed(source: Source) -> set[tuple[str, str, str | None]]:
    if source.live:
        return editions(installed.installed_builds(source.fingerprint.python).values())
    return editions(source.fingerprint.conda_packages)


def as_listed(setup: Setup, source: Source, runner: Runner) -> tuple[Setup, dict[str, str]]:
    """A list's conda packages from the channels, and why any of them is not as listed."""
    listed = source.fingerprint.conda_packages
    channels = channels_for(runner)
    builds, missing = channels.matching(listed)
    condas = {p.name for p in source.fingerprint.packages if p.installer == "conda"}
    return replace(
        setup,
        python=None,
        base="own",
        conda=builds,
        held={name: pin for name, pin in setup.held.items() if name not in condas},
        requirements=tuple(text for text in setup.requirements if name_of(text) not in condas),
    ), missing
