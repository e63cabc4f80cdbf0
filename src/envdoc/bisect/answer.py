"""The Result, built once from the history and from what was concluded."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from msgspec import structs
from packaging.version import Version

from envdoc.bisect.axes import Candidate, Pair
from envdoc.bisect.bisection import Bisection
from envdoc.bisect.cause import Cause
from envdoc.bisect.conclusion import Conclusion
from envdoc.bisect.criteria import Question
from envdoc.bisect.distance import furthest, how_far
from envdoc.bisect.fix import Remedy
from envdoc.bisect.fix_command import commands, conda_commands
from envdoc.bisect.good_side import NeverPasses
from envdoc.bisect.headline import headline
from envdoc.bisect.nightly import NightlyCause
from envdoc.bisect.recipe import recipe_for
from envdoc.bisect.request import Request
from envdoc.bisect.result import (
    Culprit,
    Fix,
    NoCulprit,
    Result,
    Side,
    Turn,
    Why,
)
from envdoc.diagnose.finding import Finding
from envdoc.errors import EnvdocError
from envdoc.trial.judging import CANNOT_START
from envdoc.trial.outcome import Outcome, Trial
from envdoc.trial.requirements import parse_version
from envdoc.trial.runner import Runner
from envdoc.units import some

_MOST_LISTED = 5
_IN_STORE = re.compile(r".*/(?:packages|environments)/[^/]*[0-9a-f]{16}/(?:lib/[^/]+/)?")


def answer(
    conclusion: Conclusion, request: Request, remedy: Remedy | None, reasons: Sequence[Why | None]
) -> Result:
    main, question, found = conclusion.main, conclusion.question, conclusion.found
    tester, history, causes = main.tester, main.tester.history, conclusion.causes
    if question.criterion.failure and question.failure.type == CANNOT_START:
        raise EnvdocError(f"cannot start the repro: {question.failure.message}")
    own_axes = [cause.boundary.bisection for cause in causes if cause.boundary]
    searched = [main, *(each for each in own_axes if each.axis is not main.axis)]
    failing = [run for run in history.runs if question.word(run) == "fail"]
    result = _no_culprit(found, main) if isinstance(found, NoCulprit) else _found(found, main)
    for culprit, reason in zip(result.culprits, reasons, strict=True):
        culprit.why = reason
    not_varied = {**main.axis.not_varied, **result.not_varied}
    for trial in filter(None, map(main.standing, main.candidates)):
        not_varied |= trial.environment.unmatched if trial.environment else {}
    imported = {name for run in history.runs for name in run.outcome.imported or ()}
    return structs.replace(
        result,
        confidence=math.floor(result.confidence * 1000) / 1000,
        stacks=next(filter(None, (run.outcome.stacks for run in reversed(failing))), ""),
        not_varied=not_varied,
        fix=_fix(remedy, tester.runner, tester.failed(question)) if remedy else None,
        notes=[*history.notes, *question.criterion.notes, *_observations(main, causes, request)],
        skipped=result.skipped
        or [e for b in searched for e in b.entries() if e.verdict in ("other", "untestable")],
        timeline=main.entries() if request.every else [],
        trials=list(map(question.entry, history.runs)),
        command=list(tester.runner.repro.argv),
        recipe=recipe_for(_finest(causes), tester.runner, imported),
        logs=tester.runner.logs,
        seconds=round(tester.seconds, 1),
    )


def _finest(causes: Sequence[Cause]) -> Cause | None:
    """The last that is of the failure which was sought, and not of one behind it."""
    own = [cause for cause in causes if cause.question.criterion == causes[0].question.criterion]
    return own[-1] if own else None


def _no_culprit(end: NoCulprit, last: Bisection) -> Result:
    own = last.trial(0) if isinstance(end, NeverPasses) else None
    return Result(
        status=end.status,
        summary=str(end),
        confidence=end.confidence,
        suspects=end.suspects,
        not_varied=end.not_varied,
        skipped=end.skipped,
        error=last.question.criterion.failure or (own.outcome.failure if own else None),
        findings=_diagnosis(own, last.tester.runner) if own else [],
    )


def _diagnosis(trial: Trial, runner: Runner) -> list[Finding]:
    from envdoc.diagnose.engine import diagnose
    from envdoc.diagnose.evidence import Evidence
    from envdoc.failure.digest import digest_file
    from envdoc.fingerprint.collect import collect

    evidence = Evidence(log=digest_file(Path(trial.outcome.log or os.devnull)))
    if not trial.setup.image:
        evidence.fingerprint = collect(runner.user.python.executable, quick=True)
    return [finding for finding in diagnose(evidence) if finding.severity != "info"]


def _fix(remedy: Remedy, runner: Runner, failed: Sequence[Outcome]) -> Fix | None:
    install, uninstall = remedy.changes()
    builds, dropped = remedy.conda_changes()
    if not (install or uninstall or builds or dropped):  # two copies of one version
        return None
    setup = remedy.passing.setup
    owner = None if setup.image and setup.base == "own" else runner.user
    needed = remedy.wheels(remedy.lacked_by(runner.user))
    tried = how_far(remedy.passing.outcome, furthest([remedy.broken.outcome, *failed]))
    return Fix(
        install=install,
        uninstall=uninstall,
        conda=[build.spec for build in builds],
        commands=[
            *conda_commands(builds, dropped, runner.user),
            *commands(remedy.wheels(install), remedy.wheels(uninstall), owner, needed),
        ],
        tried=tried if owner else f"{tried}; make this change in the image",
        log=remedy.passing.outcome.log,
    )


def _found(causes: Sequence[Cause], main: Bisection) -> Result:
    culprits = [_culprit(cause, causes[0], main) for cause in causes]
    _add_outputs(culprits, causes, main)
    packages = [cause for cause in causes if cause.change.kind == "package"]
    sides = [t.environment for c in packages for t in (c.passing, c.failing) if t.environment]
    first = causes[0]
    unvaried = {name: sides for cause in causes for name, sides in cause.unvaried.items()}
    return Result(
        status="found",
        summary=headline(causes),
        confidence=math.prod(cause.confidence for cause in causes),
        culprits=culprits,
        error=first.question.criterion.between(first.passing.outcome, first.failing.outcome),
        suspects=[*(f"{c.name} {label}" for c in culprits for label in c.suspects), *unvaried],
        not_varied=unvaried,
        companions=[c.told(e) for c in causes for e in c.companions],
        boundaries=[] if first.question.flaky else list(_other_turns(main, causes)),
        overridden=list(dict.fromkeys(each for side in sides for each in side.conflicts)),
    )


def _add_outputs(culprits: list[Culprit], causes: Sequence[Cause], main: Bisection) -> None:
    sides = (side for culprit in culprits for side in (culprit.passing, culprit.failing))
    trials = (trial for cause in causes for trial in (cause.passing, cause.failing))
    for side, folder in zip(sides, main.tester.runner.keep_outputs(trials), strict=True):
        if side:
            side.outputs = folder


def _culprit(cause: Cause, first: Cause, main: Bisection) -> Culprit:
    runner, own, effect = main.tester.runner, cause.boundary, cause.question.direction
    change, order = cause.told(cause.change), 1 if effect == "breaks" else -1
    files = main.axis.config_files[::order] if isinstance(main.axis, Pair) else ()
    reruns = [runner.rerun(trial, change.name) for trial in (cause.passing, cause.failing)]
    for rerun, path in zip(reruns, files, strict=False):
        rerun[:] = [word.replace("{config}", path) for word in rerun]
    is_hidden = cause.question.criterion != first.question.criterion
    is_package = change.kind == "package"
    repeats = main.tester.history.repeats(cause.passing)
    passed = [
        run.outcome for run in (cause.passing, *repeats) if cause.question.word(run) == "pass"
    ][-1]
    return Culprit(
        kind=change.kind,
        name=change.name,
        before=change.before,
        after=change.after,
        effect=effect,
        suspects=cause.suspects,
        error=cause.question.failure.summary if is_hidden else None,
        pin=_avoiding_pin(cause, main.tester.history.runs) if is_package else None,
        how_far=how_far(
            passed, furthest([cause.failing.outcome, *main.tester.failed(cause.question)])
        ),
        stopped_early=passed.stopped_early,
        passing=_side(cause.passing, own.last_good if own else None, reruns[0]),
        failing=_side(cause.failing, own.first_bad if own else None, reruns[1]),
        commits=cause.commits if isinstance(cause, NightlyCause) else None,
    )


def _side(trial: Trial, candidate: Candidate | None, rerun: list[str]) -> Side:
    side = Side(label=trial.label, log=trial.outcome.log, rerun=rerun)
    if candidate is None:
        return side
    return structs.replace(
        side, date=candidate.date, yanked=candidate.yanked, title=candidate.title
    )


def _avoiding_pin(cause: Cause, runs: Sequence[Trial]) -> str | None:
    """It admits no release that was seen to fail. None where a side is absent, or a checkout."""
    name, passing, failing = cause.change.name, cause.change.before, cause.change.after
    versions = parse_version(str(passing)), parse_version(str(failing))
    if versions[0] is None or versions[1] is None:
        return None
    good, bad = Version(versions[0].public), Version(versions[1].public)
    if versions[0].local != versions[1].local:
        is_outranked = good == bad and not versions[0].local  # `==` would take the local build
        return f"{name}{'===' if is_outranked else '=='}{passing}"
    failed = _seen_to_fail(name, runs, cause.question)
    if good > bad:
        later = min((version for version in failed if version > good), default=None)
        return f"{name}>={good}" + (f",<{later}" if later else "")
    earlier = max((version for version in failed if version < good), default=None)
    upper = f"<{bad}" if cause.boundary and not cause.boundary.suspects else f"<={good}"
    return name + (f">{earlier}," if earlier else "") + upper


def _seen_to_fail(name: str, runs: Sequence[Trial], question: Question) -> set[Version]:
    failed = (run for run in runs if question.word(run) in ("fail", "other"))
    pins = (run.environment.pins.get(name, "") for run in failed if run.environment)
    return set(filter(None, map(parse_version, pins)))


def _other_turns(main: Bisection, causes: Sequence[Cause]) -> Iterator[Turn]:
    """Where else passing stops or starts, in any way, between neighbours that were both tried."""
    answered = [{c.boundary.last_good, c.boundary.first_bad} for c in causes if c.boundary]
    words = {c: main.question.entry(t) for c in main.axis.candidates if (t := main.standing(c))}
    tried = [c for c in main.axis.candidates if c not in words or words[c].verdict != "untestable"]
    # The answer may lie inside a merge, which is then no other place.
    is_inside = any(c.boundary and c.boundary.first_bad not in words for c in causes[:1])
    is_merged = is_inside and causes[0].change.kind == "commit"
    for old, new in pairwise(tried if main.axis.varies and not is_merged else ()):
        if old in words and new in words and {old, new} not in answered:
            passed, passes = (words[candidate].verdict == "pass" for candidate in (old, new))
            if passed != passes:
                yield Turn(
                    name=main.axis.name,
                    before=old.label,
                    after=new.label,
                    effect="breaks" if passed else "fixes",
                    error=words[new if passed else old].detail or "",
                )


def _observations(main: Bisection, causes: Sequence[Cause], request: Request) -> Iterator[str]:
    axis, runner, runs = main.axis, main.tester.runner, main.tester.history.runs
    if (request.good or request.good_config) and main.is_reversed and causes:
        yield "The good side fails and the bad side passes. Were they given the wrong way round?"
    if axis.not_varied and not causes:
        yield "The cause may be among the differences that could not be varied."
    yield from dict.fromkeys(note for run in runs for note in run.outcome.stop_notes)
    yield from dict.fromkeys(n for run in runs if run.environment for n in run.environment.notes)
    if overruled := sorted({path for run in runs for path in run.outcome.overruled}):
        yield (
            f"Your own runs import {some(overruled, _MOST_LISTED)} in place of the installed "
            "package. Trials imported each release instead."
        )
    if runner.resumed:
        yield f"Resumed an interrupted search, with {runner.resumed} runs from before."
    if old := [candidate.label for candidate in main.fell_back()]:
        yield (
            f"{axis.name} {some(old, _MOST_LISTED)} needed the dependencies of "
            f"{'its' if len(old) == 1 else 'their'} own day, as today's fail in another way."
        )
    if wrote := {_IN_STORE.sub("the trial's ", path) for run in runs for path in run.outcome.wrote}:
        yield (
            f"The repro wrote to {some(sorted(wrote), _MOST_LISTED)}. What one run leaves can "
            "decide the next, unless it is isolated, as it is without `--in-place`."
        )
