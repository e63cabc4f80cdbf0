"""A Setup among the packages of an earlier day."""

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from msgspec.structs import replace

from envdoc.errors import EnvdocError
from envdoc.fingerprint.model import Package
from envdoc.trial.build.torch_builds import is_irreplaceable
from envdoc.trial.outcome import Trial, Untestable
from envdoc.trial.owners import imported_by_project, imported_packages, packages_in
from envdoc.trial.requirements import exact_pins, is_met, name_of, needs, with_needs
from envdoc.trial.runner import Runner
from envdoc.trial.setup import Setup

# Every venv once had setuptools, so old releases use these without saying so.
_FROM_SETUPTOOLS = {"pkg_resources", "setuptools", "distutils"}


def rolled_back(setup: Setup, day: datetime, like: Sequence[Trial], runner: Runner) -> Setup:
    """Roll back all that the runs `like` it used, but torch, vendors' builds and checkouts.

    The result is what the user would have got by installing on that day. So only what they chose
    is named: what the project imports, and what nothing else requires. Say that is `trl`, which
    today requires `datasets` and `kernels`. The `trl` of that day brings its own `datasets`. It
    never asked for `kernels`, so that is left out, since other packages use it if they find it.
    """
    pins, wanted = exact_pins(setup.requirements) | setup.pins, _wanted(like, runner)
    # A run that died early never reached the project's later imports.
    first = like[0].environment.packages if like[0].environment else {}
    used = {name: first[name] for name in wanted if name in first} | _used(like, runner)
    movable = {name for name in used if name not in pins and not is_irreplaceable(used[name])}
    asked = {name for name in map(name_of, setup.requirements) if name and name not in pins}
    chosen = (movable - _needs(used.values(), runner)) | (movable & wanted)
    if like[-1].outcome.failure and _FROM_SETUPTOOLS & set(like[-1].outcome.failure.names):
        chosen.add("setuptools")
    named = (chosen | asked) - set(setup.removed)
    young = _too_young(named, day, runner) & used.keys()
    texts = [text for text in setup.requirements if name_of(text) not in young]
    then = replace(
        setup,
        as_of=day,
        pins=pins,
        held=setup.held | {name: used[name].version for name in young & asked},
        requirements=(*texts, *sorted(named - young - asked)),
    )
    with contextlib.suppress(Untestable):
        present = {
            n: p for t in like[::-1] if t.environment for n, p in t.environment.packages.items()
        }
        staying = young | {name for name in used if is_irreplaceable(used[name])}
        gone = _left_over(present, movable, staying, runner.resolve(then), runner)
        return replace(then, removed=(*then.removed, *sorted(gone - pins.keys() - named)))
    return then


def _left_over(
    present: Mapping[str, Package],
    used: set[str],
    staying: set[str],
    moved: Mapping[str, str],
    runner: Runner,
) -> set[str]:
    """The packages to remove: those no longer asked for, and those that the rollback breaks."""
    unmoved = {name: present[name] for name in present if name in staying or name not in moved}
    needed = with_needs(staying, unmoved, runner.user.markers) & unmoved.keys()
    then = {name: present[name] for name in present.keys() - (used - needed)}
    then |= {name: Package(name=name, version=pin) for name, pin in moved.items()}

    def is_broken(name: str) -> bool:
        wanted = needs(then[name], runner.user.markers)
        return any(is_met(need, present) and not is_met(need, then) for need in wanted)

    while broken := {
        n for n in then if n not in needed and not is_irreplaceable(then[n]) and is_broken(n)
    }:
        then = {name: then[name] for name in then.keys() - broken}
    return present.keys() - then.keys()


def _used(trials: Iterable[Trial], runner: Runner) -> dict[str, Package]:
    """Each as the first trial to import it had it."""
    used: dict[str, Package] = {}
    for trial in trials:
        if trial.environment:
            names = imported_packages(trial, runner) or ()
            used = {name: trial.environment.packages[name] for name in names} | used
    return used


def _too_young(names: Collection[str], day: datetime, runner: Runner) -> set[str]:
    def existed(name: str) -> bool:
        with contextlib.suppress(EnvdocError):
            return any(release.date and release.date <= day for release in runner.releases(name))
        return False

    with ThreadPoolExecutor(8) as pool:
        return {name for name, was in zip(names, pool.map(existed, names), strict=True) if not was}


def _needs(packages: Iterable[Package], runner: Runner) -> set[str]:
    return {need.name for package in packages for need in needs(package, runner.user.markers)}


def _wanted(like: Sequence[Trial], runner: Runner) -> set[str]:
    """What the project's own code imports, and what the last run missed."""
    first, last = like[0], like[-1]
    missed = set()
    if last.environment and last.outcome.failure:
        named = packages_in(replace(last.outcome.failure, frames=()), first, runner, or_named=True)
        missed = set(named) - last.environment.packages.keys()
    return missed.union(imported_by_project(first, runner))
