"""A package's commits, each built from source unless the project publishes a wheel of it."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from envdoc.bisect.axes.interface import Axis, Candidate, Start
from envdoc.bisect.differences import Item
from envdoc.bisect.repository import Repository, RepositoryError
from envdoc.errors import EnvdocError
from envdoc.explain import project_links
from envdoc.failure.model import Failure
from envdoc.fingerprint.flavour import Flavour
from envdoc.trial.as_of import rolled_back
from envdoc.trial.index.prebuilt import PrebuiltIndex, layouts, with_url_from
from envdoc.trial.index.version_range import VersionRange
from envdoc.trial.outcome import Trial, Untestable
from envdoc.trial.requirements import name_of, parse_version
from envdoc.trial.runner import Runner
from envdoc.trial.setup import Setup
from envdoc.trial.unreleased import flavour_for, with_wheels

_UNTOUCHED = 0.02  # it may yet change data, compiled code or a requirement


@dataclass(frozen=True, kw_only=True)
class Commits(Axis):
    runner: Runner
    repository: Repository
    base: Setup
    version: str  # what a commit calls itself if its build asks git, which it is built without
    with_wheel: Callable[[str], Setup] | None = None  # of a commit; then nothing is built

    def between(self, old: str, new: str) -> "Commits":
        candidates = [
            Candidate(
                commit,
                functools.partial(self._setup, commit),
                date=datetime.fromisoformat(when.replace("Z", "+00:00")),
                title=subject,
            )
            for commit, when, subject in self.repository.stretch(old, new)
        ]
        return dataclasses.replace(self, candidates=candidates)

    def fallback(self, candidate: Candidate, like: Sequence[Trial]) -> Setup | None:
        """A commit that does not build today may do so with the tools of its day.

        One that fails in another way gets that day's packages too, unless a release has set them.
        """
        last = like[-1].outcome
        may_be_outdated = not last.ran or (self.varies and last.verdict != "untestable")
        if not (candidate.date and may_be_outdated) or last.slow_build:
            return None
        with contextlib.suppress(Untestable):  # it has no wheel
            return rolled_back(candidate.make_setup(), candidate.date, like, self.runner)
        return None

    @property
    def weighs_by_calls(self) -> bool:
        return True

    def weigh(
        self, failure: Failure, failing: Trial, suspects: Sequence[Candidate]
    ) -> Sequence[float] | None:
        """Most commits touch nothing that the failing run executed."""
        ran: dict[str, set[str]] = {}
        for path, _, name in failing.outcome.calls:
            ran.setdefault(path, set()).add(name)  # a class's body has its name
        if not ran:
            return None
        ends = sorted((suspects[0], suspects[-1]), key=self.candidates.index)
        touched = self.repository.touched(ends[0].label, ends[1].label, ran)
        hot = {commit for commit, path, name in touched if not name or name in ran[path]}
        if not hot:
            return None
        weights = [1 if each.label in hot else _UNTOUCHED for each in suspects]
        # Where it is a fix that is sought, the newer of two neighbours comes first.
        return weights if ends[0] is suspects[0] else [_UNTOUCHED, *weights[:-1]]

    def _setup(self, commit: str) -> Setup:
        if self.with_wheel:
            return self.with_wheel(commit)
        archive = self.repository.export(commit, self.name, self.version)
        return replace(self.base, pins=self.base.pins | {self.name: archive})


def published_wheels(
    name: str, setup: Setup, runner: Runner, repository: Repository, new: str
) -> Callable[[str], Setup] | None:
    """From a commit to `setup` with its wheel of that flavour, if the project publishes such.

    `new` is the newer end of the search.
    """
    if not (layout := layouts("commit").get(name)):
        return None
    wanted = setup.requirements
    if name not in setup.pins:  # no release of it need be installed first
        setup = replace(setup, requirements=tuple(t for t in wanted if name_of(t) != name))

    @functools.cache
    def opened() -> tuple[PrebuiltIndex, Flavour | None]:
        latest = [tag for _, tag in sorted(repository.tags(name).items())[-1:]]
        texts = (repository.read(revision, layout.url_file) for revision in (*latest, new))
        index = PrebuiltIndex(
            name, with_url_from(layout, texts), runner.index, runner.build(setup).markers
        )
        return index, flavour_for(name, setup, runner)

    def with_wheel(commit: str) -> Setup:
        index, flavour = opened()
        wheels = {name: index.at_commit(commit, flavour)}
        return replace(with_wheels(setup, wheels, runner), requirements=wanted)

    return with_wheel


def axis(start: Start) -> Axis:
    """For a range such as `4.57..main`."""
    request, runner = start.request, start.runner
    assert request.package and request.name and request.span
    name = request.name
    base = replace(start.base, requirements=(*start.base.requirements, request.package))
    address = request.repo or repository_of(name, base, runner)
    repository = Repository(address, offline=runner.index.offline, say=start.reporter.say)
    left, _, right = request.span.partition("..")
    installed = next((p.version for p in runner.user.packages if p.name == name), None)
    tags = repository.tags(name)
    if not left:
        own = parse_version(installed or "")
        released = [v for v in tags if not v.is_prerelease and not (own and v > own)]
        if not released:
            raise EnvdocError(f"{repository.shown} has no release to start from; give a left end")
        left = str(max(released))
    old, new = _end(left, 0, name, repository), _end(right or "HEAD", -1, name, repository)
    base = replace(base, published=(*base.published, name))  # so that no checkout hides it
    whole = Commits(
        name=name,
        candidates=(),
        varies=Item("package", name),
        runner=runner,
        repository=repository,
        base=base,
        version=str(max(tags, default=None) or installed or "0"),
        with_wheel=published_wheels(name, base, runner, repository, new),
    ).between(old, new)
    if len(whole.candidates) < 2:
        raise EnvdocError(
            f"`{right or 'HEAD'}` has no commit that `{left}` lacks",
            hint="the older end comes first; envdoc works out which end fails",
        )
    if (first := whole.candidates[0].label) != old:
        start.reporter.say(f"{left} is on a branch, so the range starts at its root, {first[:10]}.")
    return whole


def repository_of(name: str, setup: Setup, runner: Runner) -> str:
    """The one that the package was installed from, or else the one that its metadata names."""
    own = next((each for each in runner.user.packages if each.name == name), None)
    if own and name not in setup.pins:
        if own.editable:
            return own.editable
        if own.url and own.url.startswith("git+"):
            return own.url.removeprefix("git+").partition("#")[0]
    try:
        address = project_links(runner.installed_files(setup, name)).repository
    except Untestable:
        address = None
    if not address:
        raise RepositoryError(f"no metadata of {name} names its repository; give `--repo` one")
    return address


def _end(text: str, side: int, name: str, repository: Repository) -> str:
    """A series such as `4.57` is its first release on the left, and its last on the right."""
    revision = text
    if parse_version(text):
        series, tags = VersionRange.parse(f"{text}..{text}"), repository.tags(name)
        inside = sorted(version for version in tags if series.contains(str(version)))
        revision = tags[inside[side]] if inside else text
    if not (commit := repository.commit(revision)):
        raise RepositoryError(
            f"there is no release, branch, tag or commit `{text}` "
            f"in {repository.shown}{repository.caveat}"
        )
    return commit
