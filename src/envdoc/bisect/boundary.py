"""Find where an axis turns from passing to failing."""

import contextlib
import logging
import threading
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from envdoc.bisect import hangs, tracing
from envdoc.bisect.axes import Candidate
from envdoc.bisect.bisection import Bisection
from envdoc.bisect.ends import first_testable
from envdoc.bisect.repeats import check_it_still_passes
from envdoc.bisect.result import Effect, NoCulprit
from envdoc.bisect.side_by_side import run_both_sides
from envdoc.bisect.tester import Step
from envdoc.errors import EnvdocError
from envdoc.search.noisy import NoisySearch, Status
from envdoc.search.ordered import Bracket, bracket, next_probes
from envdoc.search.verdict import Verdict
from envdoc.trial.outcome import Trial
from envdoc.trial.setup import Setup
from envdoc.units import format_duration

_log = logging.getLogger(__name__)

_WORTH_A_TRACE = 16  # suspects; it costs one run, and may save two or three
_LEAST_WAIT = 2  # seconds for a guess; beyond that it is waited for only as long as one run takes
_FEWEST_LOOKS, _MOST_LOOKS, _LOOK_SECONDS = 3, 12, 10  # for a later break


@dataclass(frozen=True)
class Boundary:
    """A candidate that passed and one that failed. Any between them could not be judged."""

    bisection: Bisection
    before: int
    after: int
    confidence: float = 1  # of a flaky search; any other is yet to be put to the test

    @property
    def last_good(self) -> Candidate:
        return self.bisection.candidates[self.before]

    @property
    def first_bad(self) -> Candidate:
        return self.bisection.candidates[self.after]

    @property
    def passing(self) -> Trial:
        return self._showing(self.before, Verdict.PASS)

    @property
    def failing(self) -> Trial:
        return self._showing(self.after, Verdict.FAIL)

    @property
    def suspects(self) -> list[str]:
        """From the passing side to the failing one."""
        return [each.label for each in self.bisection.candidates[self.before + 1 : self.after]]

    def _showing(self, index: int, verdict: Verdict) -> Trial:
        trial, question = self.bisection.trial(index), self.bisection.question
        runs = self.bisection.tester.history.repeats(trial)
        shown = next(run for run in runs if question.verdict(run) is verdict)
        return Trial(trial.label, trial.setup, trial.environment, shown.outcome)


class NothingPasses(NoCulprit):
    """Every candidate that could be judged has the failure."""

    def __init__(self, bisection: Bisection) -> None:
        first = bisection.trial(bracket(bisection.verdicts()).after or 0)
        super().__init__("inconclusive", f"{first.label} fails too.")


def find_boundary(bisection: Bisection) -> Boundary:
    """Raises NoCulprit. Unless the Question is flaky, each verdict rests on one run."""
    if bisection.question.flaky:
        return _by_rates(bisection)
    if Verdict.FAIL not in bisection.verdicts().values():
        _check_failing_end(bisection)
    before, after = _by_order(bisection)
    while _retry_hung(bisection, range(0 if before is None else before, after or 0)):
        before, after = _by_order(bisection)
    if before is None or after is None:
        raise NothingPasses(bisection)
    return Boundary(bisection, before, after)


def last_break(boundary: Boundary, *, may_download: bool = False) -> Boundary:
    """A failure may have gone and come back since this boundary, so look between it and the end.

    Each look splits the widest stretch that is untried. Quick runs get more of them. None is
    worth a large download, unless there is a sign of such a break.
    """
    bisection, history = boundary.bisection, boundary.bisection.tester.history
    if bisection.is_reversed or bisection.question.flaky:
        return boundary
    affordable = int(_LOOK_SECONDS / (history.seconds_a_run or 1e-3))
    step = bisection.step()._replace(is_check=True)
    for _ in range(min(max(affordable, _FEWEST_LOOKS), _MOST_LOOKS)):
        tried = [index for index in bisection.verdicts() if index >= boundary.after]
        left, right = max(pairwise(tried), key=lambda gap: gap[1] - gap[0], default=(0, 0))
        if right - left < 2:
            break
        # A fix comes in a patch and a break with a new series, so the one before that is telling.
        middle, weights = range((3 * left + right) // 4 + 1, right), bisection.weights
        index = max(middle, key=lambda i: (weights[i + 1], -abs(2 * i - left - right)))
        if bisection.candidates[index].is_costly and not may_download:
            if not (cheap := _untried_at_hand(bisection, range(boundary.after, tried[-1]), index)):
                break
            index = cheap[0]
        if bisection.visit(index, step=step) is Verdict.PASS:
            return last_break(find_boundary(bisection))
    return boundary


def _check_failing_end(bisection: Bisection) -> None:
    """The failure is known from another axis, and this one's right end must show it."""
    right = first_testable(bisection, range(bisection.last, -1, -1))
    if right is None:
        last = bisection.entries()[0 if bisection.is_reversed else -1]
        raise NoCulprit("inconclusive", f"Nothing showed the failure. {last.label}: {last.detail}")
    if bisection.verdicts()[right] is not Verdict.FAIL:
        raise NoCulprit("inconclusive", f"{bisection.trial(right).label} passes.")


def _by_order(bisection: Bisection) -> Bracket:
    """Halve by weight. Where the failure comes and goes, it is the last break that is found."""
    tester, hints = bisection.tester, _start_weighing(bisection)
    while True:
        verdicts = _since_last_pass(bisection.verdicts())
        weights = hints.result() if hints.done() else bisection.weights
        if not (probes := next_probes(verdicts, weights, tester.runner.jobs)):
            return bracket(verdicts)
        step = bisection.step()._replace(is_provisional=True)
        if len(probes) == 1 and max(weights) > 0.9 * sum(weights):
            guessed, after = weights.index(max(weights)), bracket(verdicts).after or 0
            run_both_sides(bisection, guessed, bisection.trial(after), step)
            probes = [_built_first(bisection, probes[0], (guessed - 1, guessed))]
        probes = _at_hand(bisection, probes, verdicts) or probes
        _log.debug("next: %s", [bisection.candidates[probe].label for probe in probes])
        after_either = [
            probe
            for verdict in (Verdict.FAIL, Verdict.PASS)
            for probe in next_probes(verdicts | dict.fromkeys(probes, verdict), weights)
        ]
        tester.each(partial(bisection.visit, likely_next=after_either, step=step), probes)


def _at_hand(bisection: Bisection, probes: list[int], verdicts: dict[int, Verdict]) -> list[int]:
    """In place of large downloads, the nearest suspects that need none. They may spare some."""
    before, after = bracket(verdicts)
    if not any(bisection.candidates[probe].is_costly for probe in probes):
        return []
    return _untried_at_hand(bisection, range(before or 0, after or 0), probes[0])[: len(probes)]


def _untried_at_hand(bisection: Bisection, among: range, near: int) -> list[int]:
    tried = bisection.verdicts()
    found = (i for i in among if i not in tried and not bisection.candidates[i].is_costly)
    return sorted(found, key=lambda index: abs(index - near))


def _retry_hung(bisection: Bisection, suspects: range) -> bool:
    """Give its full time to one that may only have been slow. False if there is none."""
    tester, history = bisection.tester, bisection.tester.history
    runs = [run.outcome for run in history.runs]
    for candidate in (bisection.candidates[index] for index in reversed(suspects)):
        for attempt in history.attempts(candidate):
            trial = attempt.trial
            if len(history.repeats(trial)) == 1 and hangs.was_hasty(trial.outcome, runs):
                again = tester.repeat(trial, bisection.step())
                history.add_attempt(candidate, attempt._replace(trial=again))
                return True
    return False


def _since_last_pass(verdicts: dict[int, Verdict]) -> dict[int, Verdict]:
    last = max(index for index in verdicts if verdicts[index] is Verdict.FAIL)
    start = max((i for i in verdicts if i < last and verdicts[i] is Verdict.PASS), default=0)
    return {index: verdict for index, verdict in verdicts.items() if index >= start}


def _start_weighing(bisection: Bisection) -> "Future[list[float]]":
    """The axis's own idea of where the boundary is. It goes on beside the runs if it takes long."""
    hints: Future[list[float]] = Future()
    before, after = bracket(_since_last_pass(bisection.verdicts()))
    assert after is not None
    span, failing = slice(before or 0, after + 1), bisection.trial(after)
    if bisection.axis.weighs_by_calls and after - span.start >= _WORTH_A_TRACE:
        tester, step = tracing.aside(bisection.tester), Step(bisection.question)
        failing = tracing.traced(tester, failing, bisection.axis.name, step)

    def work() -> None:
        weights, suspects = bisection.weights, bisection.candidates[span]
        with contextlib.suppress(EnvdocError, OSError):
            if len(suspects) > 2:
                failure = bisection.question.failure
                weights[span] = bisection.axis.weigh(failure, failing, suspects) or weights[span]
        hints.set_result(weights)

    threading.Thread(target=work, daemon=True).start()
    wait([hints], max(_LEAST_WAIT, bisection.tester.history.seconds_a_run))
    return hints


def _built_first(bisection: Bisection, probe: int, pair: tuple[int, int]) -> int:
    """Both sides of a guessed boundary have to run, so the one that is built goes first."""
    for index in (probe, *pair) if probe in pair else ():
        candidate = bisection.candidates[index]
        is_built = isinstance(candidate.setup, Setup) and bisection.tester.runner.built(
            candidate.setup
        )
        if is_built and not bisection.standing(candidate):
            return index
    return probe


def _by_rates(bisection: Bisection) -> Boundary:
    """Run whatever tells most about where the failure rate rises, until that is sure."""
    tester, jobs = bisection.tester, bisection.tester.runner.jobs
    search = NoisySearch(bisection.observations(), bisection.weights)
    if search.status is Status.SEARCHING and search.runs_left > 1:
        took = format_duration(search.runs_left * tester.history.seconds_a_run / jobs)
        tester.reporter.say(f"Expect roughly {search.runs_left:.0f} more runs, or {took}.")
    while search.status is Status.SEARCHING:
        step = Step(bisection.question, bisection.blamed_for(search.suspects()), search.runs_left)
        tester.each(partial(bisection.run_again, step=step), [*{*search.next_probes(jobs)}])
        search = NoisySearch(bisection.observations(), bisection.weights)
    before, after = search.bracket
    if search.status is Status.FALLS:
        other_way: Effect = "breaks" if bisection.is_reversed else "fixes"
        return _by_rates(
            replace(bisection, question=replace(bisection.question, direction=other_way))
        )
    if search.status is Status.NO_CHANGE:
        check_it_still_passes(bisection)
        summary = "The repro is flaky, and as much so at both ends."
        raise NoCulprit("no-change", summary, confidence=search.no_change)
    if search.status is not Status.FOUND or before is None or after is None:
        summary = f"The repro is flaky, and {len(tester.history.runs)} runs did not place a change."
        raise NoCulprit("inconclusive", summary, suspects=bisection.blamed_for(search.suspects()))
    low, high = search.rates
    tester.history.add_note(
        f"It fails in about {low:.0%} of runs on one side, and {high:.0%} on the other."
    )
    return Boundary(bisection, before, after, search.confidence)
