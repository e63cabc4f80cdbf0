"""Why a release changed the outcome: what an experiment proves, or else what its files suggest."""

import re
from collections.abc import Sequence

from envdoc import explain
from envdoc.bisect.cause import Cause
from envdoc.bisect.clients import clients_of
from envdoc.bisect.proof import Proof, prove
from envdoc.bisect.result import Why
from envdoc.bisect.tester import Tester
from envdoc.explain import Clue
from envdoc.explain.measured import measured_clues
from envdoc.explain.release import ReleaseCode
from envdoc.trial.runner import Runner


def explain_all(causes: Sequence[Cause], tester: Tester, *, is_asked: bool) -> list[Why | None]:
    """One for each cause. A commit that follows its release shares that one's."""
    return [
        _why(cause, tester.runner, prove(tester, cause, is_asked=is_asked))
        if cause.change.kind == "package" or (cause is causes[0] and cause.change.kind == "commit")
        else None
        for cause in causes
    ]


def _why(cause: Cause, runner: Runner, proof: Proof | None) -> Why | None:
    name, fixed = cause.change.name, cause.question.direction == "fixes"
    sides = (cause.failing, cause.passing) if fixed else (cause.passing, cause.failing)
    packages = [side.environment and side.environment.packages.get(name) for side in sides]
    versions = [package.version.partition("+")[0] for package in packages if package]
    if len(versions) < 2:
        return None
    old, new = (runner.installed_files(side.setup, name) for side in sides)
    failure = cause.failing.outcome.failure or cause.question.failure
    links = explain.project_links(new)
    github = links.repository if "//github.com/" in (links.repository or "") else None
    prefix = "v" if links.tag_prefix is None else links.tag_prefix
    tags = f"{prefix}{versions[0]}...{prefix}{versions[1]}"
    has_tags = github and cause.change.kind == "package" and versions[0] != versions[1]
    clues = proof.clues if proof else []
    is_proved = bool(clues)
    # The Python frames above a crash are seldom where it comes from.
    is_cleared = failure.kind == "signal" or (proof and proof.clears_python)
    if runner.repro.compare in ("time", "memory"):  # what the repro calls says nothing of cost
        rise = cause.question.criterion.between(cause.passing.outcome, cause.failing.outcome)
        if rise and not (is_proved or is_cleared):
            clues = measured_clues(ReleaseCode(old), ReleaseCode(new), rise)
    elif cause.is_explained or not is_cleared:
        clients = clients_of(cause, runner)
        read = explain.explain(
            old, new, failure=failure, clients=clients, fixed=fixed, topics=_changed_words(clues)
        )
        clues = _combined(clues, read, is_explained=cause.is_explained)
    return Why(
        proved=is_proved,
        guessed=bool(clues) and not (is_proved or cause.is_explained),
        clues=clues,
        note=proof.note if proof else None,
        trials=proof.trials if proof else [],
        requirements=explain.requirement_changes(old, new),
        changelog=links.changelog or (github and f"{github}/releases"),
        comparison=f"{github}/compare/{tags}" if has_tags else None,
        tags_guessed=links.tag_prefix is None,
    )


def _combined(proved: list[Clue], read: list[Clue], *, is_explained: bool) -> list[Clue]:
    """Beside a proof, what the files say is kept only where it is about the same thing."""
    if not proved:
        return read
    near = [clue for clue in read if clue.path in {each.path for each in proved}]
    if is_explained:  # they name what the error names, where the proof may only have its file
        return near or proved
    changed = _changed_words(proved)
    return proved + [
        Clue(f"perhaps that matters because {clue.summary}", clue.path)
        for clue in near
        if _subject(clue) in changed
    ]


def _changed_words(proved: list[Clue]) -> set[str]:
    lines = (line for clue in proved for line in clue.diff.splitlines())
    changed = re.findall(r"\w+", " ".join(x for x in lines if x.startswith(("+", "-"))))
    return set(changed) - set(map(_subject, proved))


def _subject(clue: Clue) -> str:
    """`c` for a summary that starts with `a.b.c`."""
    return match[1] if (match := re.match(r"`(?:\w+\.)*(\w+)`", clue.summary)) else ""
