"""Repeat runs until luck is ruled out."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from envdoc.bisect.bisection import Bisection
from envdoc.bisect.criteria import Question
from envdoc.bisect.result import NoCulprit
from envdoc.bisect.tester import Step, Tester
from envdoc.search import luck
from envdoc.search.rates import RUNS_TO_SEE, Tally
from envdoc.search.verdict import Verdict
from envdoc.trial.outcome import Trial

_log = logging.getLogger(__name__)

_MOST_REPEATS = 40  # only runs that keep failing in some other way take this many


class Disagreement(Exception):
    """A repeat went the other way, so every verdict so far is in doubt."""


def tally(tester: Tester, question: Question, trial: Trial) -> Tally:
    return Tally.of(map(question.verdict, tester.history.repeats(trial)))


def confidence(
    tester: Tester,
    question: Question,
    pair: Sequence[Trial],
    *,
    explained: bool,
    and_then: Sequence[Trial] = (),
) -> float:
    """That a passing and a failing trial truly differ, by all the runs. Raises Disagreement.

    `and_then` are supposed to have been run once more, and to have gone as before.
    """
    history, probes, foreseen = tester.history, {}, Tally()
    checks = [trial for trial in history.first_runs if history.was_check(trial)]
    # Runs that only checked an answer count as evidence for it, unless one of them overturned it.
    held = all(question.verdict(trial) is not Verdict.PASS for trial in checks)
    foreseeable = {t.conditions for t in checks if held} - {trial.conditions for trial in pair}
    for trial in history.first_runs:
        runs = [*history.repeats(trial), *(t for t in and_then if t.conditions == trial.conditions)]
        seen = Tally.of(map(question.verdict, runs))
        if all(seen):
            raise Disagreement
        if trial.conditions in foreseeable:
            foreseen += seen
        elif any(seen):
            probes[trial.conditions] = seen
    passing, failing = (list(probes).index(trial.conditions) for trial in pair)
    return luck.confidence([*probes.values()], (passing, failing), foreseen, explained=explained)


def confirm(
    tester: Tester, step: Step, pair: Sequence[Trial], wanted: float, *, explained: bool
) -> float:
    """Repeat a passing and a failing trial until the confidence is as wanted, and return it.

    They go in turns at first, so that a fault from outside, which comes and goes with the time of
    day, shows on both. After that, the one whose repeat would tell more goes next.
    """
    sure = partial(confidence, tester, step.question, pair, explained=explained)
    for _ in range(_MOST_REPEATS):
        planned: list[Trial] = []
        if not explained:
            once = [trial for trial in pair if len(tester.history.repeats(trial)) == 1]
            planned = sorted(once, key=tester.history.place)
        while len(planned) < _MOST_REPEATS and sure(and_then=planned) < wanted:
            planned.append(max(pair, key=lambda trial: sure(and_then=[*planned, trial])))
        _log.debug(
            "%.3f sure, explained by files: %s; %d more runs", sure(), explained, len(planned)
        )
        if not planned:
            break
        again = partial(tester.repeat, step=step._replace(runs_left=len(planned)))
        tester.each(again, planned[: tester.runner.jobs])
    return sure()


def as_flaky(bisection: Bisection) -> Bisection:
    """The same Question, for a search that goes by failure rates. Raises NoCulprit."""
    tester = bisection.tester
    if not bisection.question.flaky:
        _see_it_again(bisection)
        tester.history.add_note(
            "Repeats of one trial disagreed, so the repro was treated as flaky."
        )
        tester.reporter.say("Repeats disagree: the repro is flaky. Switching to a Bayesian search.")
    return replace(bisection, question=replace(bisection.question, flaky=True))


def _see_it_again(bisection: Bisection) -> None:
    """A failure that came from outside, as with a server that was down, never comes back."""
    tester, question = bisection.tester, bisection.question
    verdicts = list(map(question.verdict, tester.history.runs))
    if Verdict.FAIL in verdicts[verdicts.index(Verdict.PASS) :]:
        return
    failed = tester.history.runs[verdicts.index(Verdict.FAIL)]
    if _comes_again(bisection, failed, Verdict.FAIL):
        return
    tester.history.add_note("If it fails less often than one run in five, use `--flaky`.")
    raise NoCulprit(
        "inconclusive",
        f"The failure went away by itself: {failed.label} has since passed {RUNS_TO_SEE} times. "
        "Look for a cause outside, such as a server that was down.",
    )


def check_it_still_passes(bisection: Bisection) -> None:
    """A fault from outside that sets in and stays, as a spent quota does, is not flakiness."""
    tester, question = bisection.tester, bisection.question
    passed = [run for run in tester.history.runs if question.verdict(run) is Verdict.PASS]
    if not passed or passed[-1] is tester.history.runs[-1]:
        return
    if not _comes_again(bisection, passed[-1], Verdict.PASS):
        raise NoCulprit(
            "inconclusive",
            f"It began to fail during the search: {passed[-1].label} passed, and then did not in "
            f"{RUNS_TO_SEE} runs. Look for a cause outside, such as a server's quota.",
        )


def _comes_again(bisection: Bisection, trial: Trial, verdict: Verdict) -> bool:
    tester, question = bisection.tester, bisection.question
    steps = (Step(question, runs_left=left) for left in range(RUNS_TO_SEE, 0, -1))
    return any(question.verdict(tester.repeat(trial, step)) is verdict for step in steps)
