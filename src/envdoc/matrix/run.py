"""Cells to Setups to Trials, with further tries for cells that today's dependencies break."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from envdoc.failure.model import Frame
from envdoc.matrix.cells import Point, expand, points
from envdoc.matrix.file import MatrixFile, Value, mistake
from envdoc.matrix.result import Dimension
from envdoc.trial.as_of import rolled_back
from envdoc.trial.index.releases import day_of, list_releases
from envdoc.trial.options import TrialOptions
from envdoc.trial.outcome import Outcome, Trial, Untestable
from envdoc.trial.real_runner import RealRunner
from envdoc.trial.requirements import exact_pins, parse_version
from envdoc.trial.runner import Runner
from envdoc.trial.setup import Setup


@dataclass
class Tried:
    point: Point
    trial: Trial
    undated: Trial | None = None  # the first try, where `trial` has dependencies of its own day


class Matrix:
    """Making one checks the file against the options and the index, and builds nothing."""

    def __init__(self, file: MatrixFile, options: TrialOptions, say: Callable[[str], None]) -> None:
        _check_axes(file, options)
        self.file = file
        self.settings, base = _merged(file, options).plan(file.command, str(file.folder), say)
        self._base = replace(
            base, strict=not file.force, variables={**file.variables, **base.variables}
        )
        self._releases = functools.cache(lambda name: list_releases(name, self.settings.index))
        self.dimensions = expand(file, self._releases, pre=options.pre)
        self.points = points(file, self.dimensions)

    @property
    def variables(self) -> list[dict[str, Value]]:
        """Every variable that some cell is given."""
        varied = (d for d in self.dimensions if d.kind == "variable")
        named = ({d.name.removeprefix("env."): value} for d in varied for value in d.values)
        return [self._base.variables, *named]

    def open_runner(self) -> AbstractContextManager[Runner]:
        values = [(dimension.name, dimension.values) for dimension in self.dimensions]
        return RealRunner(self.settings, ("matrix", values, self._base, self.file.dependencies))

    def run(self, runner: Runner) -> Iterator[Tried]:
        """Each cell once, as its verdict is settled."""
        starts: dict[tuple[Value, ...], Setup | Untestable] = {}
        wanted: dict[Point, Setup] = {}
        for point in self.points:
            chosen = self._chosen(point)
            key = tuple(value for d, value in chosen if d.kind in ("python", "image"))
            if key not in starts:
                starts[key] = self._start(chosen, runner)
            if isinstance(start := starts[key], Untestable):
                yield Tried(point, start.trial("", self._base))
            else:
                wanted[point] = self._first_setup(_varied(start, chosen), runner)
        pool, setups = ThreadPoolExecutor(runner.jobs), list(wanted.values())
        upcoming = (setups[n + 1 : n + runner.jobs + 3] for n in range(len(setups)))
        try:
            cells = [pool.submit(self._try, p, wanted[p], next(upcoming), runner) for p in wanted]
            yield from (cell.result() for cell in as_completed(cells))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _first_setup(self, setup: Setup, runner: Runner) -> Setup:
        if self.file.dependencies == "dated" and (days := self._days(setup)):
            not_run = Trial("", setup, None, Outcome(verdict="untestable", ran=False))
            return rolled_back(setup, days[0], [not_run], runner)
        return setup

    def _try(self, point: Point, setup: Setup, upcoming: list[Setup], runner: Runner) -> Tried:
        """The first trial stands, unless the packages of an earlier day get further."""
        label = self._label(point)
        first = _run(label, setup, upcoming, runner)
        may_retry = self.file.dependencies == "auto" and self._may_be_outdated(first, runner)
        for day in self._days(setup) if may_retry else ():
            trial = _run(label, rolled_back(setup, day, [first], runner), upcoming, runner)
            # The same packages with another outcome are a flaky repro, not a cure.
            is_new = trial.outcome.verdict != "untestable" and _packages(trial) != _packages(first)
            if is_new and not self._may_be_outdated(trial, runner):
                return Tried(point, trial, first)
        return Tried(point, first)

    def _may_be_outdated(self, trial: Trial, runner: Runner) -> bool:
        """Whether an axis's release did not even build or import, so that nothing was tested."""
        outcome, environment = trial.outcome, trial.environment
        if environment is None:
            return not outcome.slow_build
        if not outcome.failure:
            return False
        modules, importing = runner.modules(trial.setup), map(_imported_by, outcome.failure.frames)
        varied = {top for d in self.dimensions if d.kind == "package" for top in modules[d.name]}
        return not varied.isdisjoint(importing)

    def _chosen(self, point: Point) -> list[tuple[Dimension, Value]]:
        return [(d, d.values[place]) for d, place in zip(self.dimensions, point, strict=True)]

    def _start(self, chosen: list[tuple[Dimension, Value]], runner: Runner) -> Setup | Untestable:
        """The base Setup on the cell's interpreter or image."""
        try:
            for dimension, value in chosen:
                if value and dimension.kind in ("image", "python"):
                    move = runner.on_image if dimension.kind == "image" else runner.on_python
                    return move(self._base, value)
        except Untestable as error:
            return error
        return self._base

    def _label(self, point: Point) -> str:
        """It names the log's file, so it holds no variable's value and no URL."""
        words = []
        for (dimension, value), place in zip(self._chosen(point), point, strict=True):
            is_version = dimension.kind != "variable" and value and parse_version(value)
            words.append(f"{dimension.name} {value if is_version else place + 1}")
        return " ".join(words)

    def _days(self, setup: Setup) -> list[datetime]:
        """That of the newest release that the cell pins, then that of the oldest."""
        pins = exact_pins(setup.requirements) | setup.pins
        days = [day for name in pins if (day := day_of(name, pins[name], self._releases))]
        is_dated = setup.pins and len(days) == len(pins)
        return sorted({max(days), min(days)}, reverse=True) if is_dated else []


def _check_axes(file: MatrixFile, options: TrialOptions) -> None:
    names = [axis.name for axis in file.axes]
    clashes: dict[str, dict[str, object]] = {
        "image": {"--image": options.image, "--docker": options.docker},
        "python": {"--image": options.image, "axes.image": "image" in names},
    }
    for name in clashes.keys() & names:
        for other, is_given in clashes[name].items():
            if is_given:
                raise mistake(file.path, f"axes.{name}", f"it cannot be used with `{other}`")


def _merged(file: MatrixFile, options: TrialOptions) -> TrialOptions:
    return dataclasses.replace(
        options,
        with_=[*file.requirements, *options.with_],
        fresh=options.fresh or file.fresh,
        timeout=options.timeout or file.timeout,
        max_memory=options.max_memory or file.max_memory,
        match=options.match or file.match,
    )


def _varied(setup: Setup, chosen: list[tuple[Dimension, Value]]) -> Setup:
    pins = {d.name: value for d, value in chosen if value and d.kind == "package"}
    variables = {d.name.removeprefix("env."): v for d, v in chosen if d.kind == "variable"}
    return replace(setup, pins=setup.pins | pins, variables=setup.variables | variables)


def _imported_by(frame: Frame) -> str | None:
    """The installed top-level module that this frame is importing, if any."""
    is_top = frame.site_path in (f"{frame.package}.py", f"{frame.package}/__init__.py")
    return frame.package if is_top and frame.function == "<module>" else None


def _packages(trial: Trial) -> dict[str, str] | None:
    return trial.environment.pins if trial.environment else None


def _run(label: str, setup: Setup, upcoming: list[Setup], runner: Runner) -> Trial:
    """A cell whose LD_PRELOAD did not load is untestable, even if it failed."""
    trial = runner.replay(label, setup) or runner.run(label, setup, upcoming)
    if reason := trial.outcome.not_preloaded:
        trial.outcome = trial.outcome.untestable(reason)
    return trial
