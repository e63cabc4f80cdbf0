"""With nothing named, run the job as it is, and then follow leads until one passes."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial

from envdoc.bisect.axes import Pair
from envdoc.bisect.axes.now import Now
from envdoc.bisect.bisection import Bisection
from envdoc.bisect.criteria import Alike, Criterion, Question
from envdoc.bisect.criteria.same_failure import SameFailure
from envdoc.bisect.ends import check_it_was_used, read_ends
from envdoc.bisect.leads import Case, Lead, leads, own_code
from envdoc.bisect.originals import check_rebuilds
from envdoc.bisect.result import NoCulprit
from envdoc.bisect.tester import OutOfBudget, Step, Tester
from envdoc.errors import EnvdocError
from envdoc.search.rates import RUNS_TO_SEE
from envdoc.search.verdict import Verdict
from envdoc.trial.judging import CANNOT_START
from envdoc.trial.outcome import Trial, Untestable
from envdoc.units import some

_RUNS_LEFT = 16  # a guess, until there is a range to halve


class NeverPasses(NoCulprit):
    """No change of packages helps, so the doctor is worth asking."""


def find_good_side(start: Bisection) -> Bisection:
    """A good side and the user's own, with the Question that they put. Raises NoCulprit."""
    tried: dict[Lead, Trial] = {}
    try:
        return _follow_leads(start, tried)
    except (OutOfBudget, NeverPasses) as end:
        if isinstance(end, OutOfBudget) and tried:
            start.tester.history.add_note(str(_never_passes(start.question, tried)))
        unbuilt = [t for lead, t in tried.items() if not (t.outcome.ran or lead.varies)]
        if unbuilt:
            labels = some([trial.label for trial in unbuilt], 4, "; ")
            start.tester.history.add_note(
                f"Not ruled out, for want of an install: {labels}. "
                f"For the first: {unbuilt[0].outcome.reason}"
            )
        raise


def _follow_leads(start: Bisection, tried: dict[Lead, Trial]) -> Bisection:
    assert isinstance(start.axis, Now)
    tester, question = start.tester, start.question
    case = Case(start.axis.start, start.trial(0), question, tried, partial(_remark, start))
    for lead in leads(case):
        if all(lead.reason != earlier.reason for earlier in tried):
            tester.reporter.say(lead.reason)
        tried[lead] = trial = _follow(tester, lead, Step(question, runs_left=_RUNS_LEFT))
        if found := _against(start, question, trial, lead):
            _remark(start, f"The good side was {lead.label}. {lead.reason}", lead.since)
            return found
        if lead.since and len(tried) == 1 and question.verdict(trial) is Verdict.FAIL:
            _remark(start, f"It fails with {lead.label} too.", lead.since)
    check_it_was_used(start)
    raise _never_passes(question, tried)


def _remark(start: Bisection, fact: str, since: datetime | None) -> None:
    code = since and own_code.changes_since(since, start.trial(0), start.tester.runner)
    start.tester.history.add_note(f"{fact} {code}" if code else fact)


def learn_the_failure(start: Bisection) -> Question:
    """If the failure is a difference from the good side, it is not known until there is one."""
    tester, question = start.tester, start.question
    if start.visit(0, step=Step(question, runs_left=_RUNS_LEFT)) is Verdict.SKIP:
        said = question.entry(start.trial(0)).detail
        raise NoCulprit("inconclusive", f"The job cannot be judged as it is: {said}")
    while isinstance(question.criterion, SameFailure):
        runs = [run.outcome for run in tester.history.repeats(start.trial(0))]
        found = question.criterion.tell_apart(runs, runs, rare=question.flaky)
        if isinstance(found, Alike):
            raise _does_not_fail(tester, found, len(runs))
        if isinstance(found, Criterion):
            learnt = replace(question, criterion=found, flaky=question.flaky or len(runs) > 1)
            if learnt.failure.type == CANNOT_START:
                raise EnvdocError(f"cannot start the repro: {learnt.failure.message}")
            return learnt
        start.run_again(0)
    return question


def _does_not_fail(tester: Tester, alike: Alike, runs: int) -> NoCulprit:
    tester.history.add_note(alike.note)
    tester.history.add_note(
        "If its results, speed or size are what changed, add `--compare numbers`, `time` or "
        "`memory`. To say exactly how, use `--metric`, `--match` or `--max-memory`."
    )
    summary = f"The job does not fail here: it passed {runs} times."
    return NoCulprit("no-change", summary, confidence=alike.confidence)


def _follow(tester: Tester, lead: Lead, step: Step) -> Trial:
    try:
        return tester.test(lead.label, lead.setup(), step)
    except Untestable as error:
        return error.trial(lead.label)


def _against(start: Bisection, question: Question, trial: Trial, lead: Lead) -> Bisection | None:
    """The search between this trial and the user's own side, if it is a good one."""
    tester, now = start.tester, start.trial(0)
    if question.verdict(trial) is not Verdict.PASS or trial.conditions == now.conditions:
        return None
    sides = lead.pair() if lead.pair else Pair.of(trial.setup, now.setup)
    labels = {"good": trial.label, "bad": now.label}
    named = [replace(side, label=labels.get(side.label, side.label)) for side in sides.candidates]
    sides = replace(sides, candidates=named)
    pair = Bisection(tester, sides, question)
    if lead.is_ahead:
        sides = replace(sides, candidates=sides.candidates[::-1])
        pair = Bisection(tester, sides, replace(question, direction="fixes"))
    if not question.criterion.failure:
        with contextlib.suppress(NoCulprit):
            return read_ends(pair)
        return None
    for _ in range(RUNS_TO_SEE * question.flaky):
        if question.verdict(tester.repeat(trial, Step(question))) is Verdict.FAIL:
            return None
    pair.visit(1)
    pair.visit(0)
    try:
        check_rebuilds(pair)
    except NoCulprit as lost:  # so this lead's pass shows nothing, and another's may
        tester.history.add_note(str(lost))
        return None
    return pair


def _never_passes(question: Question, tried: Mapping[Lead, Trial]) -> NoCulprit:
    ran = {trial.label: trial for trial in tried.values() if trial.outcome.ran}
    wanted = Verdict.FAIL if question.criterion.failure else Verdict.PASS
    alike = [label for label, trial in ran.items() if question.verdict(trial) is wanted]
    unbuilt = ((lead, trial) for lead, trial in tried.items() if not trial.outcome.ran)
    same = "fails in the same way" if question.criterion.failure else "gives the same result"
    summary = "No earlier packages were found with which it works."
    if alike:
        summary = f"No good side was found. It {same} with {some(alike, 8, '; ')}."
    return NeverPasses(
        "inconclusive",
        summary,
        not_varied={lead.varies: t.outcome.reason or "" for lead, t in unbuilt if lead.varies},
        skipped=[question.entry(t) for label, t in ran.items() if label not in alike],
    )
