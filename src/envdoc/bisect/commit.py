"""Carry on from two releases to the commit."""

from dataclasses import replace

from packaging.version import Version

from envdoc.bisect.axes import commits
from envdoc.bisect.boundary import Boundary, find_boundary
from envdoc.bisect.cause import Cause, find_causes
from envdoc.bisect.repository import Repository, RepositoryError
from envdoc.bisect.result import Change, NoCulprit
from envdoc.trial.requirements import parse_version


def find_commit(release: Boundary, source: str) -> Cause:
    """An empty `source` means the repository in the package's metadata. Raises NoCulprit."""
    name = release.bisection.axis.name
    if not all(parse_version(side.label) for side in (release.last_good, release.first_bad)):
        raise NoCulprit("inconclusive", "One side is an installed copy, and not a release.")
    try:
        found = _search(release, name, source)
    except RepositoryError as error:
        raise NoCulprit("inconclusive", str(error)) from None
    question, change = found.bisection.question, _change(found)
    return Cause(question, change, found.passing, found.failing, found, confidence=found.confidence)


def causes_at(boundary: Boundary) -> list[Cause]:
    """For a search that was of commits from the start. A dependency may yet be to blame."""
    causes = find_causes(_into_merges(boundary))
    return [
        replace(cause, change=_change(cause.boundary))
        if cause.boundary and isinstance(cause.boundary.bisection.axis, commits.Commits)
        else cause
        for cause in causes
    ]


def _change(boundary: Boundary) -> Change:
    name, good, bad = boundary.bisection.axis.name, boundary.last_good, boundary.first_bad
    return Change(kind="commit", name=name, before=good.label, after=bad.label)


def _search(release: Boundary, name: str, source: str) -> Boundary:
    tester, base = release.bisection.tester, release.failing.setup
    address = source or commits.repository_of(name, base, tester.runner)
    repository = Repository(address, offline=tester.runner.index.offline, say=tester.reporter.say)
    versions = sorted((release.last_good.label, release.first_bad.label), key=Version)
    known = repository.tags(name)
    tags = [known.get(Version(version.partition("+")[0])) for version in versions]
    if tags[0] is None or tags[1] is None:
        missing = versions[tags.index(None)]
        raise RepositoryError(f"{missing} has no tag in {repository.shown}{repository.caveat}.")
    whole = commits.Commits(
        name=name,
        candidates=(),
        runner=tester.runner,
        repository=repository,
        base=base,
        version=versions[1],
        with_wheel=commits.published_wheels(name, base, tester.runner, repository, tags[1]),
    )
    axis = whole.between(tags[0], tags[1])
    return _into_merges(find_boundary(replace(release.bisection, axis=axis)))


def _into_merges(found: Boundary) -> Boundary:
    """Wheels are published of the main line alone."""
    while isinstance(axis := found.bisection.axis, commits.Commits) and not axis.with_wheel:
        newer = found.last_good if found.bisection.is_reversed else found.first_bad
        if len(parents := axis.repository.parents(newer.label)) != 2:
            break
        try:
            found = find_boundary(replace(found.bisection, axis=axis.between(*parents)))
        except (NoCulprit, RepositoryError) as end:
            note = f"The commit is a merge, and was not traced into its branch. {end}"
            found.bisection.tester.history.add_note(note.strip())
            break
    return found
