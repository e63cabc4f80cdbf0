"""Trials to a MatrixResult: redacted, grouped by failure, and with the pattern stated."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from envdoc.failure.digest import digest_text
from envdoc.failure.lines import TERMINAL_CODE
from envdoc.failure.model import Failure
from envdoc.failure.sameness import is_same
from envdoc.matrix.cells import Point
from envdoc.matrix.file import Value
from envdoc.matrix.pattern import describe, shortest
from envdoc.matrix.result import Cell, Dimension, FailureGroup, MatrixResult
from envdoc.matrix.run import Matrix, Tried
from envdoc.redact import Redactor, mask
from envdoc.trial.outcome import Environment, Trial
from envdoc.trial.requirements import parse_version

_LONGEST_LOG = 20_000  # characters that a result keeps whole


class Summary:
    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        for variables in matrix.variables:
            mask(variables, matrix.file.command)
        self._machine = Redactor.for_this_machine(matrix.settings.user.python.prefix)
        self._tried: dict[Point, Tried] = {}
        self._cells: dict[Point, Cell] = {}
        self.axes = list(map(self._axis, matrix.dimensions))

    def add(self, tried: Tried) -> Cell:
        outcome, environment = tried.trial.outcome, tried.trial.environment
        as_of = tried.trial.setup.as_of
        cell = Cell(
            axes={
                axis.name: axis.values[n] for axis, n in zip(self.axes, tried.point, strict=True)
            },
            verdict=outcome.verdict,
            error=self._text(_trouble(tried.trial)) if outcome.failure else None,
            reason=outcome.reason and self._text(outcome.reason),
            seconds=outcome.seconds,
            peak_memory=outcome.peak_memory,
            python=environment.python_version if environment else None,
            as_of=as_of.date().isoformat() if as_of else None,
            undated_error=self._text(_trouble(tried.undated)) if tried.undated else None,
            notes=[self._text(note) for note in _notes(tried)],
            log=self._text(_log_of(tried.trial)),
        )
        self._tried[tried.point], self._cells[tried.point] = tried, cell
        return cell

    def result(self) -> MatrixResult:
        cells = dict(sorted(self._cells.items()))
        environments = {point: self._tried[point].trial.environment for point in cells}
        shared = self._shared([built for built in environments.values() if built])
        groups: dict[Failure, list[Point]] = defaultdict(list)
        for point, cell in cells.items():
            if built := environments[point]:
                cell.packages = self._pins({n: p for n, p in built.pins.items() if n not in shared})
            if failure := self._tried[point].trial.outcome.failure:
                first = next((known for known in groups if is_same(known, failure)), failure)
                groups[first].append(point)
        judged = {point for point, cell in cells.items() if cell.verdict != "untestable"}
        failures = []
        for number, members in enumerate(sorted(groups.values(), key=len, reverse=True), 1):
            for point in members:
                cells[point].failure = str(number)
            failures.append(
                FailureGroup(
                    id=str(number),
                    error=cells[members[0]].error or "",
                    count=len(members),
                    pattern=describe(self.axes, members, judged.difference(members)),
                )
            )
        failing = {point for members in groups.values() for point in members}
        whole = describe(self.axes, failing, judged - failing)
        command = self._machine.value(list(self._matrix.file.command))
        return MatrixResult(
            name=self._text(self._matrix.file.path.stem),
            command=command,
            axes=self.axes,
            pattern=shortest(whole, [group.pattern for group in failures]),
            failures=failures,
            cells=list(cells.values()),
            shared_packages=self._pins(shared),
        )

    def _axis(self, dimension: Dimension) -> Dimension:
        values: list[Value] = []
        for place, value in enumerate(dimension.values, 1):
            if dimension.kind == "variable":
                (value,) = self._machine.value(
                    {dimension.name.removeprefix("env."): value}
                ).values()
            elif value:
                value = self._pin(value)
            # Two secrets look alike once they are redacted.
            values.append(f"{value} #{place}" if value in values else value)
        return Dimension(dimension.name, dimension.kind, values)

    def _shared(self, environments: list[Environment]) -> dict[str, str]:
        varied = {axis.name for axis in self.axes}.union(*(e.installed for e in environments))
        first, *rest = [set(environment.pins.items()) for environment in environments] or [set()]
        return {name: pin for name, pin in first.intersection(*rest) if name not in varied}

    def _pins(self, pins: dict[str, str]) -> dict[str, str]:
        return {name: self._pin(pins[name]) for name in sorted(pins)}

    def _pin(self, pin: str) -> str:
        """A version of four numbers must not be taken for an address."""
        return pin if parse_version(pin) else self._text(pin)

    def _text(self, text: str) -> str:
        return text and self._machine.text(text)


def _trouble(trial: Trial) -> str:
    """Without the environment's folder, which is long and differs from cell to cell."""
    if not (trial.outcome.failure and trial.environment):
        return trial.outcome.reason or ""
    site = re.escape(trial.environment.folder) + r"/lib/[^/]+/site-packages/"
    return re.sub(site, "", trial.outcome.failure.summary)


def _notes(tried: Tried) -> Iterable[str]:
    yield from tried.trial.outcome.stop_notes
    environment, wrote = tried.trial.environment, tried.trial.outcome.wrote
    if environment:
        yield from environment.notes
        for conflict in environment.conflicts:
            yield f"{conflict.package} requires {conflict.requirement}, which was overridden"
        for name, why in environment.unmatched.items():
            yield f"{name} could not be installed as you have it ({why})"
    if wrote:
        more = f" and {len(wrote) - 3} more" if wrote[3:] else ""
        yield f"the repro wrote {', '.join(wrote[:3])}{more}, which other cells may have seen"


def _log_of(trial: Trial) -> str:
    """Of a long one, the lines around the root error and the last ones."""
    try:
        log = Path(trial.outcome.log or os.devnull).read_text("utf-8", "replace")
    except OSError:
        return ""
    return digest_text(log).excerpt if len(log) > _LONGEST_LOG else TERMINAL_CODE.sub("", log)
