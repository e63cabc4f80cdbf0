"""Run both sides of a boundary at once, where the releases' files say how each will go.

Load, or a port that both want, may change a verdict. So a run that does not go as the files say is
dropped unseen, and the search then makes it alone. Only one side is expected to pass, and the other
to stop early, so the two never hold a whole job's memory each.
"""

import logging

from envdoc.bisect.bisection import Bisection
from envdoc.bisect.tester import Step
from envdoc.explain.hint import marker_for
from envdoc.search.verdict import Verdict
from envdoc.trial.outcome import Trial
from envdoc.trial.setup import Setup

_log = logging.getLogger(__name__)


def run_both_sides(bisection: Bisection, first_bad: int, failing: Trial, step: Step) -> None:
    """The search finds the runs in the History when it comes to them."""
    expected = {first_bad: Verdict.FAIL, first_bad - 1: Verdict.PASS}
    tester, tried = bisection.tester, bisection.verdicts()
    setups = {index: bisection.candidates[index].setup for index in expected if index >= 0}
    untried = {i: s for i, s in setups.items() if isinstance(s, Setup) and i not in tried}
    if len(untried) < 2 or tester.history.set_aside or not _is_in_files(bisection, failing):
        return
    if not tester.runner.has_room_for_two(failing):
        return

    def run(index: int) -> None:
        label = bisection.label(bisection.candidates[index], untried[index])
        trial = tester.run_beside(label, untried[index], bisection.with_strip(step, index))
        if trial and bisection.question.verdict(trial) is expected[index]:
            tester.history.put_aside(trial)
        elif trial:
            _log.debug("%s did not go as its files say, and is to be run alone", label)

    tester.each(run, list(untried), at_once=2)


def _is_in_files(bisection: Bisection, failing: Trial) -> bool:
    name, failure = bisection.axis.name, bisection.question.failure
    has_package = failing.environment and name in failing.environment.packages
    if failure.steadiness != "certain" or not has_package:
        return False
    marker = marker_for(failure, bisection.tester.runner.installed_files(failing.setup, name))
    return bool(marker and marker.is_proof)
