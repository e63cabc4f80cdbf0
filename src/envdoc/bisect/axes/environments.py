"""Two SOURCEs to two Setups, with the differences that no Setup can carry."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from envdoc.bisect.axes import live
from envdoc.bisect.axes.interface import Pair, Start
from envdoc.bisect.progress import Reporter
from envdoc.bisect.request import Request
from envdoc.errors import EnvdocError
from envdoc.fingerprint.diff import differences
from envdoc.fingerprint.interpreter import find_interpreter
from envdoc.fingerprint.inventory import take_inventory
from envdoc.fingerprint.model import CONDA_ONLY, Fingerprint
from envdoc.fingerprint.readers.packages import UNLISTED, from_conda
from envdoc.fingerprint.source import Source, merge, python_among
from envdoc.fingerprint.variables import is_ml_variable
from envdoc.trial import trust
from envdoc.trial.build.base import pin_of
from envdoc.trial.build.pythons import minor_of
from envdoc.trial.options import TrialOptions
from envdoc.trial.outcome import Environment, Untestable
from envdoc.trial.requirements import parse_version, satisfies_pin, with_needs
from envdoc.trial.runner import Runner
from envdoc.trial.setup import Pin, Setup
from envdoc.trial.sources import read_source

_VARIED = ("package", "commit", "import", "variable", "limit", "python")
_SHELL_MARKS = {"HOME", "PWD", "SHLVL"}  # only a dump of everything has these


def read_sources(
    request: Request, options: TrialOptions, reporter: Reporter, report: Source | None = None
) -> tuple[tuple[Source, Source], TrialOptions]:
    """Both sides, and the options that they imply: a bad side on this machine is the base.

    The `report` of an issue that is the repro stands for the bad side, unless another is given.
    """

    def read(argument: str) -> Source:
        python = python_among(request.bad) or options.python
        source = read_source(argument, python=python, runtime=options.runtime)
        if source.is_empty:
            raise EnvdocError(f"`{argument}` names no packages, variables or limits")
        for note in source.notes:
            reporter.say(note)
        return source

    def read_all(arguments: Sequence[str]) -> Source:
        return merge(list(map(read, arguments or [find_interpreter(options.python)])))

    good = read_all(request.good)
    bad = report if report and not request.bad else read_all(request.bad)
    python = bad.fingerprint.python.executable if bad.live else options.python
    # The user is asked about these before they are used.
    indexes = [pair for source in (good, bad) for pair in trust.index_options(source)[0]]
    return (good, bad), dataclasses.replace(options, python=python, index_options=indexes)


def axis(start: Start) -> Pair:
    assert start.sources
    sides = _Sides(start.runner, start.base, *start.sources)
    good, bad = sides.setups(start.reporter)
    original = None
    if sides.good.live and not (good.image or good.base == "none"):
        python = sides.good.fingerprint.python.executable
        original = replace(start.base, python=python, base="own")
        original = replace(original, variables=good.variables, limits=good.limits)
        if sides.bad.live and bad.base == "own":
            good, bad = sides.with_their_files(good, bad)
    pair = Pair.of(good, bad).rebuilt_from(original, None)
    return dataclasses.replace(pair, not_varied=sides.not_varied, with_python=sides.native)


def as_reported(start: Start) -> Start:
    """The search starts from the bad side, as if that were the user's own environment."""
    assert start.sources
    sides, request = _Sides(start.runner, start.base, *start.sources), start.request
    base = sides.setups(start.reporter)[1]
    package = sides.bad.fingerprint.package(request.name or "")
    if package and not request.span and (version := parse_version(package.version)):
        request = dataclasses.replace(request, span=f"..{version.public}")
    for name, difference in sides.not_varied.items():
        start.reporter.say(f"Not as reported: {name} ({difference})")
    return start._replace(request=request, base=base, sources=None)


@dataclass
class _Sides:
    runner: Runner
    base: Setup
    good: Source
    bad: Source
    not_varied: dict[str, str] = field(default_factory=dict)
    native: list[str] = field(default_factory=list)  # conda's packages that are not Python's

    def setups(self, reporter: Reporter) -> tuple[Setup, Setup]:
        for difference in differences(self.good.fingerprint, self.bad.fingerprint):
            if difference.kind not in _VARIED:
                self.not_varied[difference.name] = f"{difference.before} -> {difference.after}"
            if difference.kind == "conda":
                self.native.append(difference.name)
        for name, builds in _other_conda_builds(self.good.fingerprint, self.bad.fingerprint):
            self.not_varied[name] = builds
            self.native.append(name)
        if self.good.live and not self.base.image:
            self.base = replace(self.base, lender=self.good.fingerprint.python.executable)
        variables = self._variables()
        limits = self._limits()
        pins = self._pins(self.good), self._pins(self.bad)
        for side, source in enumerate((self.good, self.bad)):
            changed = [n for n, value in variables[side].items() if value != os.environ.get(n)]
            risks = trust.risks(source, variables=changed)
            if risks:
                reporter.allow(source.name, risks)
        bad = self._setup(self.bad, self.good, pins[1], pins[0])
        good = self._setup(self.good, self.bad, pins[0], pins[1])
        return (
            replace(good, variables=variables[0] | self.base.variables, limits=limits[0]),
            replace(bad, variables=variables[1] | self.base.variables, limits=limits[1]),
        )

    def with_their_files(self, good: Setup, bad: Setup) -> tuple[Setup, Setup]:
        """For two live environments: other copies of one version, and files of no package."""
        own, user = take_inventory(self.good.fingerprint.python.executable or ""), self.runner.user
        copies = live.distinct_copies(own, user)
        loose = list(live.loose_files(own, user))
        homes = [os.path.realpath(side.python.base_prefix or "") for side in (own, user)]
        if good.python is None and homes[0] != homes[1]:
            self.not_varied["Python's build"] = " -> ".join(homes)
        return (
            replace(good, copies=copies[0], loose={name: old for name, old, _ in loose}),
            replace(bad, copies=copies[1], loose={name: new for name, _, new in loose}),
        )

    def _setup(
        self, source: Source, other: Source, pins: dict[str, Pin], other_pins: dict[str, Pin]
    ) -> Setup:
        setup = self._on_its_python(source)
        if source.live and source is self.bad and not (setup.base == "none" or setup.image):
            return setup
        listed = source.fingerprint.packages
        if not listed:
            return setup
        # What a list leaves out is filled in. A live environment has left nothing out.
        wanted = (*setup.requirements, *(() if source.live else pins))
        setup = replace(setup, held=pins, lenient=True, requirements=wanted)
        if not source.fingerprint.packages_complete:
            return self._filled(setup, other_pins)
        kept = {package.name for package in listed} | (set() if source.live else UNLISTED)
        # A good side worked, so it had whatever its packages need, even if its list omits it.
        if source is self.good and not source.live:
            kept |= self._needed(setup, kept)
        absent = {package.name for package in other.fingerprint.packages} - kept
        return replace(setup, removed=tuple(sorted(absent)))

    def _filled(self, setup: Setup, other_pins: dict[str, Pin]) -> Setup:
        """A partial list does not show that a package was absent, so it gets the other side's."""
        environment = self._built(setup)
        lacking = other_pins.keys() - environment.packages.keys() if environment else ()
        return replace(setup, held={name: other_pins[name] for name in lacking} | setup.held)

    def _needed(self, setup: Setup, names: set[str]) -> set[str]:
        if not (environment := self._built(setup)):
            return set()
        packages = environment.packages
        return with_needs(names, packages, environment.markers) & packages.keys()

    def _built(self, setup: Setup) -> Environment | None:
        try:
            return self.runner.build(setup)
        except Untestable:
            return None

    def _on_its_python(self, source: Source) -> Setup:
        version, own = source.fingerprint.python.version, self.runner.user.python.version or ""
        if not version or own == version or own.startswith(f"{version}."):
            return self.base
        series = minor_of(version)
        lent = source.fingerprint.python.executable if source.live and not self.base.image else None
        for choice in filter(None, (lent, version, series)):
            try:
                setup = self.runner.on_python(self.base, choice, download=choice == series)
            except Untestable:
                continue
            if choice == series != version:
                self.not_varied[f"Python {version}"] = f"not installed; another {choice} stands in"
            return setup
        self.not_varied[f"Python {version}"] = "not available here"
        return self.base

    def _pins(self, source: Source) -> dict[str, Pin]:
        pins, reasons = trust.source_pins(source)
        user = self.runner.user
        if source.live and not self.base.image:
            # Its own files serve, so conda builds and checkouts count too.
            pins = {package.name: pin_of(package) for package in source.fingerprint.packages}
        here = {package.name: package.version for package in user.packages}
        for name, reason in reasons.items():
            versions = {self._version(side.fingerprint, name) for side in (self.good, self.bad)}
            is_here = name in here and satisfies_pin(
                here[name], self._version(source.fingerprint, name) or ""
            )
            if name not in pins and name != "python" and len(versions) > 1 and not is_here:
                self.not_varied[name] = reason
        return pins

    @staticmethod
    def _version(fingerprint: Fingerprint, name: str) -> str | None:
        package = fingerprint.package(name)
        return package.version if package else None

    def _variables(self) -> tuple[dict[str, str | None], dict[str, str | None]]:
        prefix = self.runner.user.python.prefix or ""
        ambient = Source(
            name="", fingerprint=replace(self.bad.fingerprint, variables=dict(os.environ))
        )
        read = [
            trust.source_variables(ambient if source.live else source, prefix)
            for source in (self.good, self.bad)
        ]
        unknown = read[0][1] | read[1][1]
        self.not_varied |= unknown
        names = sorted((read[0][0].keys() | read[1][0].keys()) - unknown.keys())
        sides = (self.good, self.bad, read[0][0]), (self.bad, self.good, read[1][0])
        pairs = {name: [_variable(name, *side) for side in sides] for name in names}
        # What both share matters too, unless it is simply what is here already.
        pairs = {n: pair for n, pair in pairs.items() if pair != [os.environ.get(n)] * 2}
        return {n: pair[0] for n, pair in pairs.items()}, {n: pair[1] for n, pair in pairs.items()}

    def _limits(self) -> tuple[dict[str, int], dict[str, int]]:
        here = self.runner.user.limits
        sides: tuple[dict[str, int], dict[str, int]] = {}, {}
        for name, own in here.items():
            values = [
                source.fingerprint.limits.get(name, own).soft for source in (self.good, self.bad)
            ]
            if set(values) == {own.soft}:
                continue
            ceiling = -1 if own.hard is None else own.hard  # below zero is unlimited
            if ceiling >= 0 and any(not 0 <= n <= ceiling for n in values):
                self.not_varied[name] = f"held to this user's hard limit, {ceiling}"
                values = [n if 0 <= n <= ceiling else ceiling for n in values]
            sides[0][name], sides[1][name] = values
        return sides


def _other_conda_builds(good: Fingerprint, bad: Fingerprint) -> Iterator[tuple[str, str]]:
    """Native libraries of one version, as conda builds them again with other options."""
    builds = {(each.name, each.version): each.build for each in good.conda_packages}
    for each in bad.conda_packages:
        was = builds.get((each.name, each.version))
        if was and each.build and was != each.build and from_conda(each).installer == CONDA_ONLY:
            yield each.name, f"{each.version}, build {was} -> {each.build}"


def _variable(name: str, source: Source, other: Source, usable: dict[str, str]) -> str | None:
    """A variable's value on one side. What a source is silent on stays as it is here."""
    listed = source.fingerprint.variables
    if source.live:
        return os.environ.get(name)
    if name in listed:
        return usable[name]
    proves_unset = source.fingerprint.variables_complete and (
        is_ml_variable(name) or bool(_SHELL_MARKS & listed.keys())
    )
    return None if proves_unset or (listed and not other.live) else os.environ.get(name)
