"""An install that fails can be the bug, as when a new setuptools refuses an old sdist.

An installer builds in an environment of its own, which no trial varies, and keeps what it once
built. So the question is put anew. The repro becomes the build itself, and the packages of its
trials are the build's requirements:

    asked      --dates 2023-01..2023-02, with gym==0.21.0, running repro.py
    searched   the same days, with setuptools and wheel, building gym-0.21.0.tar.gz

From there it is a search like any other, and ends at setuptools 67.0.0. If no build requirement is
to blame, the package's own releases are built in turn.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from envdoc.bisect.axes import Axis, Start, axis_for, builds, dates
from envdoc.bisect.axes.calendar import end_of
from envdoc.bisect.criteria import Question, first_criterion
from envdoc.bisect.history import History
from envdoc.bisect.request import Request
from envdoc.bisect.result import Result
from envdoc.bisect.tester import OutOfBudget, Step, Tester
from envdoc.errors import EnvdocError
from envdoc.trial.build.source_tree import SourceTree, build_command, source_of
from envdoc.trial.index.releases import File
from envdoc.trial.index.settings import local_path
from envdoc.trial.install_command import installed_by, shows_failed_build
from envdoc.trial.outcome import Untestable
from envdoc.trial.real_runner import RealRunner
from envdoc.trial.repro import Repro
from envdoc.trial.requirements import parse_version, satisfies_pin
from envdoc.trial.setup import Pin, Setup, is_url

Search = Callable[[Tester, Axis, Request], Result]


def search_or_blame_build(start: Start, tester: Tester, search: Search) -> Result:
    """The search that was asked for, unless it is a source build that fails.

    Builds come first if the repro installs something and fails in a build. Otherwise they are
    looked at only if the repro never failed, since they would not explain a failure that it had.
    """
    request, runner = start.request, start.runner
    assert isinstance(runner, RealRunner)
    if not (request.dates or request.name) or request.name == "python" or request.is_of_commits:
        return search(tester, axis_for(start), request)
    blame, command = _Blame(start, runner, tester, search), installed_by(runner.repro)
    installs = Setup(requirements=(*command.requirements,), constraints=(*command.constraints,))
    if command.requirements and _fails_in_a_build(start):
        return blame.among(installs, is_seen=True) or search(tester, axis_for(start), request)
    try:
        axis = axis_for(start)
    except dates.NothingToSearch:
        if found := blame.among(installs if command.requirements else dates.wanted(start.base)):
            return found
        raise
    result = search(tester, axis, request)
    has_failed = any(run.outcome.failure for run in tester.history.runs)
    if result.culprits or has_failed or not first_criterion(runner.repro).is_any_error:
        return result
    last = installs if command.requirements else axis.candidates[-1].make_setup()
    return blame.among(last) or result


def _fails_in_a_build(start: Start) -> bool:
    start.reporter.say("The repro installs packages, so it is first run as it is.")
    outcome = start.runner.run("as it is", start.base).outcome
    return bool(outcome.failure and outcome.log and shows_failed_build(Path(outcome.log)))


@dataclass(frozen=True)
class _Blame:
    start: Start
    runner: RealRunner
    tester: Tester
    search: Search

    def among(self, wanted: Setup, *, is_seen: bool = False) -> Result | None:
        """The answer for the first source that these requirements need, whose build was broken.

        If a build `is_seen` to be what fails, the user need not have named the right package.
        """
        request, base = self.start.request, self.start.base
        own_failed = request.name in self.runner.failed_builds(base)
        wanted = replace(wanted, image=base.image, base="none")
        days = map(end_of, dates.parse_days(request.dates)) if request.dates else (None, None)
        first, last = (replace(wanted, as_of=day) for day in days)
        for source in self._sources(last):
            is_named = own_failed and source.name == request.name
            axis = partial(builds.of_requirements, source=source, may_widen=is_seen or is_named)
            if found := self._searched(source, axis):
                return _as_build_constraints(found, source)
            since = self._first_release(source, first) if request.dates or is_named else None
            axis_of_own = partial(builds.of_releases, source=source, since=since or "")
            if since and (found := self._searched(source, axis_of_own)):
                note = f"What fails is the source build of {source.name}, and not the repro."
                return replace(found, notes=[note, *found.notes])
        return None

    def _first_release(self, source: SourceTree, first: Setup) -> str | None:
        """The package's version at the left end of what was asked, if that is an older one."""
        if self.start.request.dates:
            pin = self._resolved(first).get(source.name, "")
        else:
            pin = axis_for(self.start).candidates[0].label
        old, new = parse_version(pin), parse_version(source.file.version)
        return pin if old and new and old < new else None

    def _resolved(self, setup: Setup) -> dict[str, Pin]:
        with contextlib.suppress(Untestable):
            return self.runner.resolve(setup)
        return {}

    def _sources(self, wanted: Setup) -> Iterator[SourceTree]:
        """The sources that installing these would build, even if a cache holds their wheels."""
        for text in wanted.requirements:
            url = text.rpartition(" ")[2].partition("[")[0]
            if is_url(url) and (path := local_path(url)) and not path.endswith(".whl"):
                yield SourceTree(Path(path).name, File("", url, is_wheel=False))
        pins, failed = self._resolved(wanted), self.runner.failed_builds(wanted)

        def source(name: str) -> SourceTree | None:
            pin = failed.get(name) or pins[name]
            markers = None if name in failed else self.runner.user.markers
            with contextlib.suppress(EnvdocError):
                for release in [] if is_url(pin) else self.runner.releases(name):
                    if satisfies_pin(pin, release.version):
                        return source_of(name, release, markers)
            return None

        with ThreadPoolExecutor(8) as pool:
            sources = list(pool.map(source, failed | pins))
        yield from filter(None, sources)

    def _searched(self, source: SourceTree, make_axis: Callable[[Start], Axis]) -> Result | None:
        own, request = self.runner.repro, dataclasses.replace(self.start.request, repo=None)
        repro = Repro(argv=build_command(source.name), cwd=own.cwd, in_place=own.in_place)
        base = replace(self.start.base, base="none", requirements=(), constraints=())
        key = repr(dataclasses.replace(request, budget=None)), base, source.file.url
        with (
            self.runner.for_repro(repro, key) as runner,
            contextlib.suppress(dates.NothingToSearch, Untestable, OutOfBudget),
        ):
            tester = dataclasses.replace(self.tester, runner=runner, history=History())
            axis = make_axis(self.start._replace(base=base, runner=runner))
            if _may_fail(tester, axis, request, source):
                result = self.search(tester, axis, request)
                return result if result.culprits else None
        return None


def _as_build_constraints(found: Result, source: SourceTree) -> Result:
    """To install a pin would mend nothing: installers build in an environment of their own."""
    pins = " and ".join(f"`{culprit.pin}`" for culprit in found.culprits if culprit.pin)
    note = f"What fails is the source build of {source.label}."
    if pins:
        note += (
            f" To avoid that, put {pins} in a file, and give it to the installer as "
            "`--build-constraint` (before pip 25.3, in PIP_CONSTRAINT)."
        )
    culprits = [replace(culprit, pin=None) for culprit in found.culprits]
    return replace(found, culprits=culprits, notes=[note, *found.notes])


def _may_fail(tester: Tester, axis: Axis, request: Request, source: SourceTree) -> bool:
    """One run clears a source that still builds, where a search would repeat it many times."""
    tester.reporter.say(f"{source.label} is built from source, so the test is now to build it.")
    last, step = axis.candidates[-1], Step(Question(first_criterion(tester.runner.repro)))
    label = f"{axis.name} {last.label}".strip()
    return request.every or bool(tester.test(label, last.make_setup(), step).outcome.failure)
