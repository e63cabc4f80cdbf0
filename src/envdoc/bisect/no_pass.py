"""Nothing on an axis passes: try the packages of its day, and else say what that shows."""

from dataclasses import replace
from functools import partial

from envdoc.bisect.axes import Axis, Candidate, Pair
from envdoc.bisect.axes.live import without_edits
from envdoc.bisect.bisection import Bisection
from envdoc.bisect.ends import check_it_was_used
from envdoc.bisect.originals import check_rebuilds
from envdoc.bisect.repeats import Disagreement
from envdoc.bisect.result import NoCulprit
from envdoc.search.noisy import NoisySearch
from envdoc.search.rates import CONFIDENCE
from envdoc.search.verdict import Verdict
from envdoc.trial.outcome import Trial
from envdoc.trial.setup import Setup


def look_further(bisection: Bisection, whole: Axis) -> Bisection:
    """Another bisection, on which something passes. Raises NoCulprit or Disagreement.

    `whole` is the user's own axis, which may reach past the installed release.
    """
    check_rebuilds(bisection)
    if whole.installed is bisection.axis.candidates[-1] is not whole.candidates[-1]:
        onwards = Bisection(bisection.tester, whole, replace(bisection.question, direction="fixes"))
        if onwards.visit(0) is Verdict.PASS:
            return onwards
    verdicts, history = bisection.verdicts(), bisection.tester.history
    failing = [index for index in verdicts if verdicts[index] is Verdict.FAIL]
    first, last = failing[0], failing[-1]
    today = bisection.trial(last)
    then = None if today.setup.as_of else bisection.fall_back(last, today)
    if then and bisection.question.verdict(then) is Verdict.PASS:
        history.add_note(f"Everything tried fails, but {then.label} passes.")
        pair = Pair.of(then.setup, today.setup, [then.label, today.label])
        return replace(
            bisection, axis=pair, question=replace(bisection.question, direction="breaks")
        )
    if then and (in_its_day := bisection.question.failure_of(then)):
        oldest = bisection.fall_back(first, bisection.trial(first))
        if oldest and bisection.question.verdict(oldest) is Verdict.PASS:
            history.add_note(
                "Both ends fail alike, so each release got the dependencies of its day."
            )
            criterion = replace(bisection.question.criterion, failure=in_its_day)
            dated = [
                replace(each, setup=partial(_in_its_day, bisection, each, today))
                for each in bisection.axis.candidates
            ]
            axis = replace(bisection.axis, candidates=dated)
            return Bisection(
                bisection.tester, axis, replace(bisection.question, criterion=criterion)
            )
    check_it_was_used(bisection)
    if cleaned := _cleaned(bisection, first, last):
        return cleaned
    raise _no_culprit(bisection, first, last)


def _cleaned(bisection: Bisection, first: int, last: int) -> Bisection | None:
    """If it passes without what the user changed in site-packages, the cause is among that."""
    tester, old, new = bisection.tester, bisection.trial(first), bisection.trial(last)
    if any(candidate.original for candidate in bisection.candidates) or old.setup.loose:
        return None  # the user's own good side fails, or this has been tried
    if not (sides := without_edits(old, new, tester.runner)):
        return None
    label = f"{old.label} on a clean install"
    if (
        bisection.question.verdict(tester.test(label, sides[0], bisection.step()))
        is not Verdict.PASS
    ):
        return None
    tester.history.add_note(f"Everything tried fails, but {label} passes.")
    question = replace(bisection.question, direction="breaks")
    return replace(bisection, axis=Pair.of(*sides, [label, new.label]), question=question)


def _in_its_day(bisection: Bisection, candidate: Candidate, like: Trial) -> Setup:
    return bisection.fallback(candidate, like) or candidate.make_setup()


def _confidence_of_no_change(bisection: Bisection, first: int) -> float:
    """The oldest may fail less often than the newest, and have done so by luck."""
    judged = (each for each in bisection.observations() if each[1] is not Verdict.SKIP)
    ends = [(int(index > first), verdict) for index, verdict in judged]
    while (sure := NoisySearch(ends, [0, 1]).no_change) < CONFIDENCE:
        again = bisection.tester.repeat(bisection.trial(first), bisection.step())
        if (verdict := bisection.question.verdict(again)) is Verdict.PASS:
            raise Disagreement
        if verdict is Verdict.SKIP:
            break
        ends.append((0, verdict))
    return sure


def _no_culprit(bisection: Bisection, first: int, last: int) -> NoCulprit:
    older = map(bisection.standing, bisection.candidates[:first])
    others = [trial for trial in older if trial and bisection.question.failure_of(trial)]
    if others and bisection.axis.is_pair:
        return NoCulprit("inconclusive", "The good side fails here too, in another way.")
    if others:
        summary = (
            f"Nothing passes. {others[-1].label} fails in another way, "
            f"and {bisection.name_of(first)} is the first with this failure."
        )
        return NoCulprit("inconclusive", summary, suspects=list(bisection.step().suspects))
    if first == last:
        return NoCulprit(
            "inconclusive", f"Only {bisection.name_of(last)} could be tested; it fails."
        )
    if bisection.last > 1:
        bisection.tester.history.add_note(
            "The failure may be older than this range, or lie in the repro itself."
        )
    summary = f"Both ends fail alike: {bisection.name_of(first)} and {bisection.name_of(last)}."
    return NoCulprit("no-change", summary, confidence=_confidence_of_no_change(bisection, first))
