"""A release may only put a failure off, so a pass that an answer rests on goes much further.

    1.2   |1 2 3 x
    1.1   |1 2 3 4 5 6 7 8|9 10 11 12 x      a pass to the search, which stops at 8
    1.0   |1 2 3 4 5 6 7 8|9 10 11 12 13 ... 39 40

That is one run for a culprit and one for a fix. It is left out where the files explain the error,
where the job failed before it had made any progress, and where the failure is flaky.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from envdoc.bisect import distance
from envdoc.bisect.cause import Cause
from envdoc.bisect.criteria import Question
from envdoc.bisect.tester import PassedTooSoon, Step, Tester
from envdoc.errors import EnvdocError
from envdoc.process.standalone.passing import Goal
from envdoc.search.verdict import Verdict
from envdoc.trial.outcome import Trial

_MOST_TIMES = 15  # as long as the pass took; it needs five, unless its gauges have stopped moving


def rule_out_delay(tester: Tester, cause: Cause) -> None:
    """Raises PassedTooSoon."""
    if late := _late_failure(tester, cause, cause.passing):
        tester.reporter.say(f"{late.label} only fails later. Searching again, with longer runs.")
        tester.history.start_over(without=lambda run: tester.falls_short(run, cause.question))
        tester.history.add_note(_only_later(late))
        raise PassedTooSoon


def mends(tester: Tester, causes: Sequence[Cause], trial: Trial) -> bool:
    """Whether a trial is rid of all these failures, and has not just put one off."""
    if any(cause.question.verdict(trial) is not Verdict.PASS for cause in causes):
        return False
    for cause in causes:
        if trial.conditions == cause.passing.conditions:
            continue
        if late := _late_failure(tester, cause, trial):
            tester.history.add_note(_only_later(late))
            return False
    return True


def _only_later(late: Trial) -> str:
    return f"The failure only comes later with this: {late.label}."


def _late_failure(tester: Tester, cause: Cause, passed: Trial) -> Trial | None:
    """One that is found takes the place of the trial's passes in the History."""
    question, history = cause.question, tester.history
    if cause.is_explained or question.flaky or not tester.goal(question).get("milestones"):
        return None
    runs = history.repeats(passed)
    if late := next((run for run in runs if question.verdict(run) is Verdict.FAIL), None):
        return late
    goal = distance.far_goal([run.outcome for run in history.repeats(cause.failing)])
    if not all(distance.falls_short(run.outcome, goal) for run in runs):
        return None
    left = (tester.budget or math.inf) - tester.seconds
    goal["at_most"] = min(_MOST_TIMES * passed.outcome.seconds, left)
    unsure = f"A longer run of {passed.label} did not show whether the failure only comes later"
    if left < 2 * passed.outcome.seconds:
        history.add_note(f"No budget was left to see if {passed.label} only puts the failure off.")
        return None
    try:
        again = _Further(tester.runner, tester.reporter, None, history, far=goal).run(
            passed, Step(question)
        )
    except EnvdocError as error:  # as when it gets to an upload
        history.add_note(f"{unsure}: {error}.")
        return None
    verdict = question.verdict(again)
    if verdict is Verdict.SKIP:
        history.put_aside(again)  # the pass stands, and this need not be run again
        history.add_note(f"{unsure}: {question.entry(again).detail}")
        return None
    if verdict is Verdict.FAIL:
        history.retract(passed)
    tester.record(again, Step(question), passed)
    return again if verdict is Verdict.FAIL else None


@dataclass(frozen=True, kw_only=True)
class _Further(Tester):
    far: Goal

    def goal(self, question: Question) -> Goal:
        usual = super().goal(question)
        milestones = [*usual["milestones"], *self.far["milestones"]]
        return {**usual, "milestones": milestones, "at_most": self.far["at_most"]}

    def run(self, passed: Trial, step: Step) -> Trial:
        """No record is kept of it."""
        label, setup = passed.label, passed.setup
        if recalled := self._recall(label, setup, passed.conditions, step):
            return recalled
        self.reporter.say(f"Running {label} further, in case it only puts the failure off.")
        self._announce(label, step)
        return self._run(label, setup, step)
