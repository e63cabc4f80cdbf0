"""Read an axis's ends: which failure is sought, and whether it came or went."""

from collections.abc import Iterable
from dataclasses import replace

from envdoc.bisect.axes import Pair
from envdoc.bisect.bisection import Bisection
from envdoc.bisect.criteria import Alike, Criterion, Question
from envdoc.bisect.criteria.same_failure import SameFailure
from envdoc.bisect.originals import check_rebuilds, lost, original_label, run_originals
from envdoc.bisect.repeats import as_flaky, tally
from envdoc.bisect.result import Effect, NoCulprit
from envdoc.bisect.tester import Step
from envdoc.failure.model import Failure
from envdoc.search.ordered import bracket, next_probes
from envdoc.search.verdict import Verdict
from envdoc.trial.owners import imported_packages

_INWARD_RUNS = 24  # candidates that will not install cost no run, and are not counted


def read_ends(start: Bisection) -> Bisection:
    """The Bisection with its failure and direction known, and a failing candidate on the right."""
    run_originals(start)
    try:
        found = _read(_up_to_installed(start))
    except NoCulprit as end:
        check_rebuilds(start)
        if end.status == "no-change" and not start.question.criterion.is_any_error:
            _measure_rebuilds(start)
        raise
    check_rebuilds(found)
    return found


def _measure_rebuilds(start: Bisection) -> None:
    """Where no run fails outright, a rebuild may still print other numbers than its original."""
    for side in start.candidates:
        if side.original:
            labels = original_label(side), side.label
            pair = replace(start, axis=Pair.of(side.original, side.make_setup(), labels))
            both_pass = all(pair.visit(index) is Verdict.PASS for index in (0, 1))
            if both_pass and isinstance(_compare(pair, 0, 1), Criterion):
                raise lost(start, side, "gives one result", "gives another")


def _up_to_installed(start: Bisection) -> Bisection:
    """An open range ends at what is installed, if that fails."""
    if not start.axis.installed:
        return start
    here = start.candidates.index(start.axis.installed)
    shorter = _up_to_own_copy(start) or replace(
        start, axis=replace(start.axis, candidates=start.candidates[: here + 1])
    )
    return shorter if shorter.visit(shorter.last) is Verdict.FAIL else start


def _up_to_own_copy(start: Bisection) -> Bisection | None:
    """A fork or an edited install is one more step, after the release that it was made from."""
    if not start.axis.own_copy:
        return None
    own, release = start.axis.own_copy
    candidates = [*start.candidates[: start.candidates.index(release) + 1], own]
    return replace(start, axis=replace(start.axis, candidates=candidates, own_copy=None))


def _read(start: Bisection) -> Bisection:
    ahead = next_probes({start.last: Verdict.FAIL}, start.weights, 2) if start.last else []
    right = first_testable(start, range(start.last, -1, -1), ahead)
    own = _up_to_own_copy(start)
    # The user's copy may be all that can show the failure, as with a vendor's build of torch.
    if own and (right is None or right < own.last - 1) and own.visit(own.last) is Verdict.FAIL:
        return _read(own)
    if right is None:
        raise _nothing_testable(start)
    if failure := start.trial(right).outcome.failure:
        return _step_back_to_a_pass(_seeking(start, failure, "breaks"))
    left = (
        _step_back_to_a_failure(start, right)
        if start.axis.open_left
        else first_testable(start, range(right))
    )
    if left is None:
        raise NoCulprit("inconclusive", f"Only {start.name_of(right)} could be tested; it passes.")
    if start.trial(left).outcome.failure:
        return _seeking(start, _failure_of_its_day(start, left), "fixes")
    return _step_back_to_a_pass(_both_pass(start, left, right))


def _both_pass(start: Bisection, left: int, right: int) -> Bisection:
    """No release is seen to fail, so the user's own copy may be what does."""
    own = _up_to_own_copy(start)
    if own and own.visit(own.last) is Verdict.FAIL:
        return _read(own)
    try:
        return _tell_apart(start, left, [right])
    except NoCulprit:
        if not own or start.question.criterion.is_any_error or left >= own.last:
            raise
        return _tell_apart(own, left, [own.last])


def read_timeline(start: Bisection) -> Bisection:
    """Run everything. The failure sought is the right end's, else the last one to come."""
    _visit_all(start)
    verdicts = start.verdicts()
    judged = [index for index in verdicts if verdicts[index] is not Verdict.SKIP]
    if not judged:
        raise _nothing_testable(start)
    first, *others = judged
    failures = [failure for index in judged if (failure := start.trial(index).outcome.failure)]
    if failures:
        was_fixed = [verdicts[first], verdicts[judged[-1]]] == [Verdict.FAIL, Verdict.PASS]
        found = _seeking(start, _failure_of_its_day(start, first) if was_fixed else failures[-1])
    elif not others:
        raise NoCulprit("inconclusive", f"Only {start.name_of(first)} could be tested.")
    else:
        trials = list(map(start.trial, others))
        oddest = trials.index(start.question.criterion.least_like(start.trial(first), trials))
        return _tell_apart(start, first, [others[-1], others[oddest]])
    _visit_all(found)  # what fails in another way now gets its fallback
    passes = [index for index, verdict in found.verdicts().items() if verdict is Verdict.PASS]
    last_failure = max(i for i, verdict in found.verdicts().items() if verdict is Verdict.FAIL)
    is_fix = passes and min(passes) > last_failure
    return _seeking(found, found.question.failure, "fixes") if is_fix else found


def first_testable(
    bisection: Bisection, indices: Iterable[int], likely_next: Iterable[int] = ()
) -> int | None:
    runs = bisection.tester.history.runs
    allowed = len(runs) + _INWARD_RUNS
    for index in indices:
        if bisection.visit(index, likely_next) is not Verdict.SKIP:
            return index
        if len(runs) >= allowed:
            break
    return None


def check_it_was_used(bisection: Bisection) -> None:
    """Runs that never touched what is varied are no evidence that it is innocent."""
    runs, varied = bisection.tester.history.first_runs, bisection.axis.varies
    used = [imported_packages(run, bisection.tester.runner) for run in runs]
    moves_packages = len({run.environment.folder for run in runs if run.environment}) > 1
    if moves_packages and all(names is None for names in used):
        raise NoCulprit(
            "inconclusive",
            "The command never started a trial's Python, so nothing was tested. "
            "If it chooses an environment of its own, name that one with `--python`.",
        )
    for path in (path for run in runs for path in run.outcome.overruled):
        raise NoCulprit(
            "inconclusive",
            f"No release changes the outcome, but your own runs import `{path}` in place of the "
            "installed package. Look for the cause there.",
        )
    if varied and varied.kind == "package" and all(varied.key not in (n or ()) for n in used):
        is_importable = any(
            bisection.tester.runner.modules(run.setup).get(varied.key) for run in runs
        )
        if is_importable:
            raise NoCulprit("inconclusive", f"No run imported {varied.key}, so it was not tested.")


def _seeking(start: Bisection, failure: Failure, direction: Effect = "breaks") -> Bisection:
    criterion = replace(start.question.criterion, failure=failure)
    return replace(start, question=Question(criterion, direction, start.question.flaky))


def _visit_all(bisection: Bisection) -> None:
    def visit(index: int) -> None:
        step = Step(bisection.question, runs_left=index + 1)
        bisection.visit(index, range(max(index - 2, 0), index)[::-1], step)

    bisection.tester.each(visit, range(bisection.last, -1, -1))


def _step_back_to_a_pass(bisection: Bisection) -> Bisection:
    """An open left end: step back twice as far each time, until something passes."""
    if bisection.axis.open_left and not bisection.is_reversed:
        for index in _steps_back(bracket(bisection.verdicts()).after or 0):
            if bisection.visit(index) is Verdict.PASS:
                break
    return bisection


def _step_back_to_a_failure(bisection: Bisection, right: int) -> int | None:
    """From an end that passes, in doubling steps. If none fails, the oldest that passes."""
    found = None
    for index in _steps_back(right):
        verdict = bisection.visit(index)
        found = found if verdict is Verdict.SKIP else index
        if verdict is Verdict.FAIL:
            break
    return found


def _steps_back(start: int) -> list[int]:
    steps = (max(start - 2**power, 0) for power in range(start.bit_length() + 1))
    return [index for index in dict.fromkeys(steps) if index < start]


def _nothing_testable(start: Bisection) -> NoCulprit:
    errors = any(run.outcome.failure for run in start.tester.history.runs)
    if errors and not start.question.criterion.is_any_error:
        return NoCulprit(
            "inconclusive", "Every run fails, and none in the way that was asked about."
        )
    return NoCulprit("inconclusive", "Nothing could be tested.")


def _failure_of_its_day(start: Bisection, left: int) -> Failure:
    """The left end's failure. If that is an import error, it is sought among older dependencies.

    An old release often cannot be imported beside today's, which hides the failure that was fixed.
    """
    trial = start.trial(left)
    failure = trial.outcome.failure
    assert failure
    is_import = failure.function == "<module>" or "import" in failure.summary.lower()
    if trial.setup.as_of or len(failure.frames) < 2 or not is_import:
        return failure
    then = start.fall_back(left, trial)
    if then and then.outcome.verdict == "pass":
        start.tester.history.add_note(f"{trial.label} passes with the dependencies of its own day.")
    return (then and then.outcome.failure) or failure


def _tell_apart(start: Bisection, left: int, rights: list[int]) -> Bisection:
    """Nothing has failed outright: repeat two ends until the criterion finds how they differ."""
    check_it_was_used(start)
    for right in rights:
        if isinstance(found := _compare(start, left, right), Criterion):
            break
    if isinstance(found, Alike):
        raise _no_change(start, found, left, rights[0])
    question = replace(start.question, criterion=found)
    if isinstance(found, SameFailure) and found.despite_exit_0:
        start.tester.history.add_note(
            "The command exits with 0 even after an error, so runs were judged by their output. "
            "In a shell script, `set -eo pipefail` passes an error on."
        )
    right_fails = Verdict.FAIL in map(
        question.verdict, start.tester.history.repeats(start.trial(right))
    )
    result = replace(
        start, question=replace(question, direction="breaks" if right_fails else "fixes")
    )
    is_flaky = any(all(tally(start.tester, question, start.trial(end))) for end in (left, right))
    return as_flaky(result) if is_flaky else result


def _compare(start: Bisection, *ends: int) -> Criterion | Alike:
    history, question = start.tester.history, start.question
    while True:
        runs = ([run.outcome for run in history.repeats(start.trial(end))] for end in ends)
        found = question.criterion.tell_apart(*runs, rare=question.flaky)
        if isinstance(found, Criterion | Alike):
            return found
        start.run_again(ends[found])


def _no_change(start: Bisection, alike: Alike, left: int, right: int) -> NoCulprit:
    summary = alike.summary.format(left=start.name_of(left), right=start.name_of(right))
    if len(start.verdicts()) <= start.last:
        start.tester.history.add_note(
            "If the failure came and went in between, `--all` will find it."
        )
    elif start.last > 1 and start.question.criterion.is_any_error:
        summary = "Every candidate that could be tested passes."
    if alike.note:
        start.tester.history.add_note(alike.note)
    return NoCulprit("no-change", summary, confidence=alike.confidence)
