"""Carry on from two releases to two nightly builds, and the commits between those."""

import re
from dataclasses import dataclass, replace

from packaging.version import Version

from envdoc.bisect.axes.nightlies import Nightlies, NightlyBuilds
from envdoc.bisect.bisection import Bisection
from envdoc.bisect.boundary import Boundary, NothingPasses, find_boundary, last_break
from envdoc.bisect.cause import Cause
from envdoc.bisect.ends import first_testable
from envdoc.bisect.repository import RepositoryError, message_of
from envdoc.bisect.request import Request
from envdoc.bisect.result import Change, CommitRange, NoCulprit
from envdoc.bisect.tester import Tester
from envdoc.errors import EnvdocError
from envdoc.search.verdict import Verdict
from envdoc.trial.index.nights import Nights, Series, series_of
from envdoc.trial.index.prebuilt import VARIABLE, Layout, PrebuiltIndex, layouts
from envdoc.trial.outcome import Trial
from envdoc.trial.requirements import parse_version
from envdoc.trial.runner import Runner
from envdoc.trial.unreleased import flavour_for

_GITHUB = re.compile(r"(https://github\.com/[\w.-]+/[\w.-]+?)(\.git)?")
_RENUMBERED_WITHIN = 7  # days after a branch is cut, main takes the next number


@dataclass(frozen=True)
class NightlyCause(Cause):
    commits: CommitRange | None = None


def check_indexes(request: Request, runner: Runner) -> None:
    """Before the search of releases, so that no one waits for it to hear of this."""
    known = layouts("night")
    if request.name and request.name not in known:
        raise EnvdocError(
            f"no index of {request.name}'s nightlies is known",
            hint=f"`--repo` goes on to the commit; {VARIABLE} can describe such an index",
        )
    installed = (package.name for package in runner.user.packages)
    for name in [request.name] if request.name else filter(known.__contains__, installed):
        PrebuiltIndex(name, known[name], runner.index, runner.user.markers).check()


def find_nightly(release: Cause, tester: Tester, repo: str | None) -> NightlyCause:
    """Raises NoCulprit."""
    name, runner, sides = release.change.name, tester.runner, (release.failing, release.passing)
    if not (layout := layouts("night").get(name)):
        raise NoCulprit("inconclusive", "No index of its nightlies is known.")
    bad, good = (parse_version(_versions(side).get(name, "")) for side in sides)
    if not (good and bad) or good.public == bad.public:
        raise NoCulprit("inconclusive", "The two sides are not two releases of it.")
    assert release.failing.environment
    index = PrebuiltIndex(name, layout, runner.index, release.failing.environment.markers)
    question = replace(release.question, direction="breaks" if good < bad else "fixes")
    # Each release has the user's flavour, if it comes in that. One search keeps to one flavour.
    has_flavours, reasons = "{flavour}" in layout.index, []
    flavours = [flavour_for(name, side.setup, runner) if has_flavours else None for side in sides]
    for flavour in dict.fromkeys(flavours):
        nights = Nights(index, flavour)
        if not (axis := NightlyBuilds(nights, release.passing, release.failing, runner).axis()):
            reasons.append(f"{nights.address} has none from the time of these releases.")
            continue
        try:
            found = _search(Bisection(tester, axis, question), bad)
        except NoCulprit as end:
            reasons.append(str(end))
        else:
            return _as_cause(found, name, layout, repo)
    raise NoCulprit("inconclusive", " ".join(reasons))


def _search(whole: Bisection, bad: Version) -> Boundary:
    try:
        return last_break(find_boundary(_up_to_a_failure(whole, series_of(str(bad)))))
    except NothingPasses as end:
        side = "newer" if whole.is_reversed else "older"
        raise NoCulprit("inconclusive", f"{end} No {side} one could be tested.") from None


def _up_to_a_failure(whole: Bisection, series: Series) -> Bisection:
    """The night nearest to the failing release is where its branch was cut, and not its own day."""
    axis = whole.axis
    assert isinstance(axis, Nightlies)
    if whole.question.flaky:
        return whole
    cut = [axis.cuts[series] - days for days in (0, _RENUMBERED_WITHIN) if series in axis.cuts]
    starts = [whole.last - night if whole.is_reversed else night for night in cut if night >= 0]
    for start in (*starts, whole.last):
        index = first_testable(whole, range(start, -1, -1))
        if index is not None and whole.verdicts()[index] is Verdict.FAIL:
            kept = whole.candidates[: index + 1][:: -1 if whole.is_reversed else 1]
            return replace(whole, axis=replace(axis, candidates=kept))
    entries = whole.entries()
    if not (passed := [entry.label for entry in entries if entry.verdict == "pass"]):
        last = entries[-1]
        raise NoCulprit("inconclusive", f"None could be judged. {last.label}: {last.detail}.")
    raise NoCulprit(
        "inconclusive",
        f"None that was tried has the failure, from {passed[0]} to {passed[-1]}. The change may be "
        "on the release's branch alone, or in a night that could not be tested.",
    )


def _as_cause(found: Boundary, name: str, layout: Layout, repo: str | None) -> NightlyCause:
    good, bad = _versions(found.passing), _versions(found.failing)
    changes = {
        each: Change(kind="package", name=each, before=good.get(each), after=bad.get(each))
        for each in sorted(good | bad)
        if good.get(each) != bad.get(each)
    }
    changes.pop(name, None)
    return NightlyCause(
        found.bisection.question,
        Change(kind="nightly", name=name, before=good[name], after=bad[name]),
        found.passing,
        found.failing,
        found,
        companions=list(changes.values()),
        confidence=found.confidence,
        commits=_commits(found, name, layout, repo or layout.repository),
    )


def _commits(found: Boundary, name: str, layout: Layout, repo: str | None) -> CommitRange | None:
    """A nightly is built from a commit on a branch of nightlies, whose message names main's."""
    tester, hashes = found.bisection.tester, []
    for side in (found.passing, found.failing)[:: -1 if found.bisection.is_reversed else 1]:
        files = tester.runner.installed_files(side.setup, name)
        text = layout.commit_file and files.read(layout.commit_file)
        hashes += re.findall(r"\b[0-9a-f]{40}\b", text or "")[:1]
    if len(hashes) < 2:
        tester.history.add_note(f"The nightlies of {name} do not say which commit they are of.")
        return None
    is_offline = tester.runner.index.offline
    try:
        old, new = (_on_main(each, layout, repo, offline=is_offline) for each in hashes)
    except RepositoryError as error:
        tester.history.add_note(f"The commits are the nightly branch's, and not main's: {error}")
        old, new = hashes
    if old == new:
        tester.history.add_note(
            f"Both nightlies are of {name} commit {old[:10]}, so the change is not in its source. "
            "It is in how they were built, or in what moved along."
        )
        return None
    github = _GITHUB.fullmatch(layout.repository or "")
    return CommitRange(old, new, f"{github[1]}/compare/{old}...{new}" if github else None)


def _on_main(commit: str, layout: Layout, repo: str | None, *, offline: bool) -> str:
    if not layout.main_commit:
        return commit
    if not repo:
        raise RepositoryError("no repository is known; give `--repo` one")
    if not (named := re.search(layout.main_commit, message_of(commit, repo, offline=offline))):
        raise RepositoryError(f"the message of {commit[:10]} names no commit")
    return named[1]


def _versions(trial: Trial) -> dict[str, str]:
    assert trial.environment
    return {name: package.version for name, package in trial.environment.packages.items()}
