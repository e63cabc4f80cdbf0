"""From a request to its answer: axis, ends, boundary, cause, commit, and why."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from functools import partial

from envdoc.bisect.answer import answer
from envdoc.bisect.axes import Axis, Candidate, Start, axis_for
from envdoc.bisect.bisection import Bisection
from envdoc.bisect.conclusion import Conclusion, conclude
from envdoc.bisect.conda_turn import reconsidered
from envdoc.bisect.criteria import Question, first_criterion
from envdoc.bisect.differences import Differences
from envdoc.bisect.failed_install import search_or_blame_build
from envdoc.bisect.fix import find_remedy
from envdoc.bisect.history import History
from envdoc.bisect.nightly import check_indexes
from envdoc.bisect.progress import Reporter
from envdoc.bisect.repro_file import open_repro, with_installs
from envdoc.bisect.request import Request
from envdoc.bisect.result import Result
from envdoc.bisect.tester import Stale, Tester
from envdoc.bisect.why import explain_all
from envdoc.errors import EnvdocError
from envdoc.trial.options import TrialOptions
from envdoc.trial.outcome import Outcome, Trial, Untestable
from envdoc.trial.real_runner import RealRunner
from envdoc.units import parse_duration


def bisect(request: Request, options: TrialOptions, reporter: Reporter) -> Result:
    with _prepared(request, options, reporter) as (tester, start):
        return search_or_blame_build(start, tester, partial(search, start=start))


def search(tester: Tester, axis: Axis, request: Request, start: Start | None = None) -> Result:
    """With a `start`, a fix is sought for the user's environment."""
    question = Question(first_criterion(tester.runner.repro), flaky=request.flaky)
    is_users = start is not None and tester.runner is start.runner  # not a search of builds

    def concluded(axis: Axis) -> Conclusion:
        return conclude(Bisection(tester, axis, question), request)

    try:
        conclusion = concluded(axis)
        if start and is_users:
            conclusion = reconsidered(conclusion, start, concluded)
    except Stale:
        tester.reporter.say("That went otherwise before the interruption: starting anew.")
        tester.runner.forget()
        return search(dataclasses.replace(tester, history=History()), axis, request, start)
    released = [cause for cause in conclusion.causes if cause.change.kind != "nightly"]
    remedy = find_remedy(conclusion.main, released, start.base) if start and is_users else None
    reasons = explain_all(conclusion.causes, tester, is_asked=request.why)
    return answer(conclusion, request, remedy, reasons)


def candidates(request: Request, options: TrialOptions, reporter: Reporter) -> list[Candidate]:
    """What would be searched. No repro is run."""
    with _prepared(request, options, reporter) as (tester, start):
        axis = axis_for(start)
        if not axis.is_pair:
            return list(axis.candidates)
        setups = [side.make_setup() for side in axis.candidates]
        try:
            sides = [Trial("", s, tester.runner.build(s), Outcome(verdict="pass")) for s in setups]
        except Untestable as error:
            raise EnvdocError(f"one side cannot be built: {error}") from None
        changes = Differences(*sides).changes.values()
        return [Candidate(f"{change.kind} {change.name}", setups[0]) for change in changes]


@contextlib.contextmanager
def _prepared(
    request: Request, options: TrialOptions, reporter: Reporter
) -> Iterator[tuple[Tester, Start]]:
    request.check()
    budget = parse_duration(request.budget) if request.budget else None
    argv, installs, report = open_repro(request, options, reporter)
    sources = None
    if request.good or report:
        from envdoc.bisect.axes.environments import read_sources

        sources, options = read_sources(request, options, reporter, report)
    settings, base = options.plan(argv, os.getcwd(), reporter.say)
    with RealRunner(
        settings, (repr(dataclasses.replace(request, budget=None, why=False)), base)
    ) as runner:
        if runner.resumed:
            reporter.say(f"Resuming: {runner.resumed} runs are kept from before.")
        if request.nightly:
            check_indexes(request, runner)
        tester = Tester(runner, reporter, budget)
        start = Start(request, base, runner, reporter, sources)
        if report and not request.good:
            from envdoc.bisect.axes.environments import as_reported

            start = as_reported(start)
        yield tester, start._replace(base=with_installs(start.base, installs, runner, reporter))
