"""Search one axis to its end: ends, boundary, causes, repeats, and perhaps a finer build."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from envdoc.bisect.axes import Pair
from envdoc.bisect.axes.commits import Commits
from envdoc.bisect.axes.now import Now
from envdoc.bisect.bisection import Bisection
from envdoc.bisect.boundary import NothingPasses, find_boundary
from envdoc.bisect.cause import Cause, find_causes
from envdoc.bisect.commit import causes_at, find_commit
from envdoc.bisect.criteria import Question
from envdoc.bisect.delays import rule_out_delay
from envdoc.bisect.ends import read_ends, read_timeline
from envdoc.bisect.good_side import find_good_side, learn_the_failure
from envdoc.bisect.headline import headline, subject
from envdoc.bisect.nightly import find_nightly
from envdoc.bisect.no_pass import look_further
from envdoc.bisect.originals import check_blame, check_rebuilds
from envdoc.bisect.repeats import Disagreement, as_flaky, confidence, confirm
from envdoc.bisect.request import Request
from envdoc.bisect.result import NoCulprit
from envdoc.bisect.tester import OutOfBudget, PassedTooSoon, Stale, Step, Tester
from envdoc.search.rates import CONFIDENCE, RUNS_TO_SEE
from envdoc.trial.index.prebuilt import layouts
from envdoc.trial.outcome import Trial

_log = logging.getLogger(__name__)


class Unfinished(NoCulprit):
    """The budget ran out, so nothing else is to be started."""


@dataclass(frozen=True)
class Conclusion:
    asked: Sequence[Bisection]  # from the one given to the one that settled it
    found: Sequence[Cause] | NoCulprit

    @property
    def causes(self) -> Sequence[Cause]:
        return () if isinstance(self.found, NoCulprit) else self.found

    @property
    def question(self) -> Question:
        return self.asked[-1].question

    @property
    def main(self) -> Bisection:
        """The axis that was given, as the last Question reads it."""
        last = self.asked[-1]
        return replace(self.asked[0], question=last.question) if last.axis.is_pair else last


def conclude(start: Bisection, request: Request) -> Conclusion:
    """Each step that learns something new about the failure gives a new Bisection. Raises Stale."""
    while True:
        with contextlib.suppress(PassedTooSoon):
            return _conclude(start, request)


def _conclude(start: Bisection, request: Request) -> Conclusion:
    asked, found = [start], list[Cause]()
    try:
        try:
            if isinstance(start.axis, Now):
                asked = [replace(start, question=learn_the_failure(start))]
                asked = [start := find_good_side(asked[0])]
            else:
                asked.append((read_timeline if request.every else read_ends)(start))
            while isinstance(step := _causes_or_else(asked[-1], start), Bisection):
                asked.append(step)
            found = step
        except NoCulprit as end:
            _run_afresh(start.tester, asked[-1].question, start.tester.history.runs[:1])
            return Conclusion(asked, end)
        for cause in found:
            _run_afresh(start.tester, cause.question, (cause.failing, cause.passing))
    except OutOfBudget as stop:
        return Conclusion(asked, Unfinished("inconclusive", str(stop), suspects=stop.suspects))
    found = [c for cause in found for c in (cause, *_beyond_release(cause, start.tester, request))]
    return Conclusion(asked, found)


def _causes_or_else(bisection: Bisection, start: Bisection) -> list[Cause] | Bisection:
    """The causes, or what to ask instead."""
    _log.debug(
        "asking where it %s, flaky: %s, of %s",
        bisection.question.direction,
        bisection.question.flaky,
        bisection.question.failure.identity,
    )
    try:
        try:
            boundary = find_boundary(bisection)
        except NothingPasses:
            return look_further(bisection, start.axis)
        check_rebuilds(bisection)
        causes = (causes_at if isinstance(bisection.axis, Commits) else find_causes)(boundary)
        for cause in causes:
            bisection.tester.see_through(cause.passing, cause.failing, cause.question)
            check_blame(cause.change, cause.question.failure, start.axis)
        causes = _confirmed(bisection.tester, causes)
        for cause in causes:  # a repeat may have failed later than any run before it
            bisection.tester.see_through(cause.passing, cause.failing, cause.question)
        return causes
    except Disagreement:
        return as_flaky(bisection)


def _confirmed(tester: Tester, causes: list[Cause], share: float = 1) -> list[Cause]:
    """Repeat their trials until they are sure together. `share` is of the doubt allowed."""
    wanted = 1 - (1 - CONFIDENCE) * share / len(causes)

    def confirmed(cause: Cause) -> Cause:
        pair, explained = (cause.passing, cause.failing), cause.is_explained
        if cause.question.flaky:
            return cause
        so_far = confidence(tester, cause.question, pair, explained=explained)
        if so_far < wanted and cause is causes[0] and share == 1:
            tester.reporter.say(f"Likely: {headline(causes)} Repeating both sides to be sure.")
        step = Step(cause.question, list(map(subject, causes)))
        return replace(cause, confidence=confirm(tester, step, pair, wanted, explained=explained))

    try:
        sure = list(map(confirmed, causes))
    except OutOfBudget:
        tester.history.add_note(f"Likely, but not yet confirmed by repeats: {headline(causes)}")
        raise
    for cause in sure:
        rule_out_delay(tester, cause)
    return sure


def _beyond_release(cause: Cause, tester: Tester, request: Request) -> list[Cause]:
    """Its nightly or commit, if asked for. The release is sure whatever comes of this."""
    name, repo = cause.change.name, request.repo
    if cause.change.kind != "package" or request.is_of_commits:
        return []
    is_nightly = request.nightly and (repo is None or name in layouts("night"))
    if not (is_nightly or (repo is not None and cause.boundary)):
        return []

    def find(release: Cause) -> Cause:
        if is_nightly:
            return find_nightly(release, tester, repo)
        assert release.boundary
        return find_commit(release.boundary, repo or "")

    try:
        try:
            return _confirmed(tester, [find(cause)], share=0.25)
        except Disagreement:
            return [find(_as_flaky(cause, tester))]
    except (NoCulprit, OutOfBudget) as end:
        kind = "nightly" if is_nightly else "commit"
        tester.history.add_note(f"No {kind} of {name} was found: {end}")
        return []


def _as_flaky(cause: Cause, tester: Tester) -> Cause:
    own, pair = cause.boundary, Pair.of(cause.passing.setup, cause.failing.setup)
    flaky = as_flaky(own.bisection if own else Bisection(tester, pair, cause.question))
    return replace(cause, question=flaky.question, boundary=own and replace(own, bisection=flaky))


def _run_afresh(tester: Tester, question: Question, deciding: Sequence[Trial]) -> None:
    """The user may have mended anything meanwhile, so no answer rests on replayed runs alone."""
    for trial in deciding:
        if all(run.outcome.replayed for run in tester.history.repeats(trial)):
            tries = RUNS_TO_SEE if question.flaky else 1
            again = (tester.repeat(trial, Step(question), fresh=True) for _ in range(tries))
            if question.word(trial) not in map(question.word, again):
                raise Stale
