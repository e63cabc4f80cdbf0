"""How far a run must go to have passed, and how far it went.

A run has passed once it has made twice the progress of each failing run, and is still making
progress 5 s after it went by that run's point of failure. The clock alone never passes a run:

    failing   |--start--|1 2 3 x
    healthy   |------slow start------|1 2 3 4 5 6 7 8   stopped: twice as far, and 5 s beyond step 3

Where the failing run had no steps to show, weaker signs serve: steps that only this run shows,
other lines that recur, checkpoints, and how often the failing line gets done. Then the run must
also go on for as long as that whole run took.
"""

from collections.abc import Iterator, Sequence

from envdoc.bisect.failing_line import failing_statement
from envdoc.process.standalone.passing import (
    CHECKPOINTS,
    FAILING_LINE,
    GRACE_SECONDS,
    TRAINING,
    Goal,
    Milestone,
    Statement,
    gauges_for,
)
from envdoc.process.standalone.progress import BAR, STEP_LINE, STEPS, Gauge
from envdoc.trial.outcome import Outcome
from envdoc.trial.repro import Repro
from envdoc.units import format_duration, plural

_STRETCH = 5
_FAR = 10  # times the progress of a failing run
_STALLED_GAPS = 5  # a run that timed out had hung, if it missed this many of its usual steps


def goal(repro: Repro, failed: Sequence[Outcome], runs: Sequence[Outcome]) -> Goal:
    """For the next run. `failed` are those of the `runs` that show the failure sought."""
    if not (repro.pass_after or repro.pass_match):
        crashed = [run for run in failed if run.failure and not repro.metric]
        found: Goal = {"milestones": [list(_milestones(run)) for run in crashed]}
        if statement := _line_to_count(repro, crashed, runs):
            found["failing_line"] = statement
        return found
    for first in (run for run in runs if run.verdict == "pass" and run.metric is not None):
        return {"metric_at": first.metrics, "metric_is_fixed": first.stopped_early}
    return {}


def far_goal(failed: Sequence[Outcome]) -> Goal:
    """Far beyond those of the runs that were under way when they failed."""
    under_way = (run for run in failed if run.failure and _was_under_way(run))
    return {
        "milestones": [
            [{**each, "count": _FAR * (each["failed_at"] + 1)} for each in _milestones(run)]
            for run in under_way
        ]
    }


def falls_short(run: Outcome, goal: Goal) -> bool:
    """Whether it was stopped as a pass at a point that is no longer enough."""
    if not (run.stopped_early and run.verdict == "pass"):
        return False
    if "metric_at" in goal:
        return run.metrics != goal["metric_at"]
    return not all(
        any(g["count"] >= each["count"] for each in ways for g in gauges_for(each, run.progress))
        for ways in goal.get("milestones", ())
    )


def rests_on_a_guess(passed: Outcome, failed: Sequence[Outcome]) -> bool:
    """Whether it passed by the failing line, which no failing run has counted.

    The first failing run cannot, as it is the one that shows which line that is.
    """
    return _passed_by_line(passed) and not any(FAILING_LINE in run.progress for run in failed)


def stretched(goal: Goal) -> Goal:
    """For the run that counts the failing line, which slows it. It must not pass for being late."""
    ways = goal.get("milestones", ())
    longer = [[Milestone({**m, "seconds": _STRETCH * m["seconds"]}) for m in each] for each in ways]
    return {**goal, "milestones": longer}


def furthest(failed: Sequence[Outcome]) -> Outcome:
    return max(failed, key=lambda run: [each["failed_at"] for each in _milestones(run)])


def how_far(passed: Outcome, failed: Outcome) -> str:
    """Such as "it ran to step 12, past step 3, where it had failed", or "it ran to its end"."""
    if passed.stopped_at:
        return f"it ran as far as its first change to {passed.stopped_at[0]}"
    if not passed.stopped_early:
        return "it ran to its end"
    if passed.pass_match is not None:
        return f"it ran until it printed `{passed.pass_match}`"
    names = [each["gauge"] for each in _milestones(failed) if failed.failure]
    for name in (name for name in names if name not in (FAILING_LINE, CHECKPOINTS)):
        here, there = passed.progress.get(name), failed.progress.get(name)
        if here and there and here["count"] > there["count"] > 0:
            return f"it ran to {_place(here)}, past {_place(there)}, where it had failed"
    steps = [gauge for gauge in passed.progress.values() if gauge["is_training"] and gauge["count"]]
    took = f"it ran for {format_duration(passed.seconds)}"
    if steps:
        is_past = failed.failure and not _has_trained(failed)
        return f"it ran to {_place(steps[-1])}" + (
            ", and had failed at its start" if is_past else ""
        )
    if times := _count(passed, FAILING_LINE):
        often = f" {times} times" if times > 1 else ""
        return f"{took}, and got past the line where it had failed{often}"
    if written := _count(passed, CHECKPOINTS):
        before = _count(failed, CHECKPOINTS)
        return (
            f"{took}, and wrote {plural(written, 'checkpoint file')}; it had failed after {before}"
        )
    return took


def _line_to_count(
    repro: Repro, failed: Sequence[Outcome], runs: Sequence[Outcome]
) -> Statement | None:
    """Counting slows a run, so it is done only while nothing else is known to do."""
    passes = [run for run in runs if run.verdict == "pass" and not run.swallowed]
    if all(map(_has_trained, failed)) or (passes and not any(map(_passed_by_line, passes))):
        return None
    assert failed[0].failure
    return failing_statement(failed[0].failure, repro.cwd, repro.argv)


def _passed_by_line(run: Outcome) -> bool:
    return run.stopped_early and _count(run, FAILING_LINE) > 0 and not _has_trained(run)


def _count(run: Outcome, gauge: str) -> int:
    return run.progress[gauge]["count"] if gauge in run.progress else 0


def _milestones(failed: Outcome) -> Iterator[Milestone]:
    """The ways in which a run can show that it is well past this one. Any of them will do."""
    gauges, seconds = failed.progress, failed.seconds
    if failed.failure and failed.failure.kind == "hang":
        if not _had_stalled(failed):  # it was only slow, and a faster run may still be too slow
            return
        seconds = failed.last_output
    # The outermost bar, since one for an evaluation says little of how long the job had trained.
    bars = [name for name, gauge in gauges.items() if gauge["is_open"] and gauge["is_training"]]
    if bars:
        yield _twice(bars[0], _count(failed, bars[0]), GRACE_SECONDS)
    if kinds := [name for name in gauges if name.startswith(STEP_LINE)]:
        usual = max(kinds, key=lambda name: gauges[name]["count"])
        steps = _twice(STEPS, _count(failed, STEPS), GRACE_SECONDS)
        yield {**steps, "after": (usual, _count(failed, usual))}
    if not kinds and not (bars and _count(failed, bars[0])):
        yield from _weaker_milestones(failed, seconds + GRACE_SECONDS)


def _weaker_milestones(failed: Outcome, seconds: float) -> Iterator[Milestone]:
    gauges = failed.progress
    counts = [gauge["count"] for gauge in gauges.values() if gauge["is_training"]]
    yield _twice(TRAINING, max(counts, default=0), seconds)
    # A bar that was full had nothing to do with it, and another release may draw it many times.
    full = {name for name in gauges if name.startswith(BAR) and not gauges[name]["is_open"]}
    if printed := gauges.keys() - {FAILING_LINE, CHECKPOINTS, *full}:
        name = max(sorted(printed), key=lambda name: gauges[name]["last"])
        yield _twice(name, _count(failed, name), seconds)
    yield _twice(CHECKPOINTS, _count(failed, CHECKPOINTS), seconds)
    done = _count(failed, FAILING_LINE)
    yield {**_twice(FAILING_LINE, done, seconds), "count": 2 * done + 1}


def _twice(gauge: str, count: int, seconds: float) -> Milestone:
    # A gauge's first reading adds nothing to it, and the step that failed was never shown.
    return Milestone(gauge=gauge, failed_at=count, count=2 * count + 2, seconds=seconds, after=None)


def _had_stalled(run: Outcome) -> bool:
    moving = (gauge for gauge in run.progress.values() if gauge["count"])
    if not (gauge := max(moving, key=lambda gauge: gauge["last"], default=None)):
        return True
    usual = (gauge["last"] - gauge["first"]) / max(gauge["count"] - 1, 1) or gauge["first"]
    return run.seconds - gauge["last"] > max(_STALLED_GAPS * usual, run.seconds / 5)


def _was_under_way(run: Outcome) -> bool:
    return _has_trained(run) or _count(run, FAILING_LINE) > 0 or _count(run, CHECKPOINTS) > 0


def _has_trained(run: Outcome) -> bool:
    return any(gauge["is_training"] and gauge["count"] for gauge in run.progress.values())


def _place(gauge: Gauge) -> str:
    return gauge["label"] or f"logged step {gauge['count'] + 1}"
