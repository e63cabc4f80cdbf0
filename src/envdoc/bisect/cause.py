"""From a boundary to what is to blame for it.

The two sides of a boundary may differ in many things. Mixing them finds the few that matter, each
of those is then searched on a finer axis, and so on until two runs differ in one change:

    good env | bad env  ->  {transformers, hub}  ->  2026-01-25 | 2026-01-26  ->  4.57.6 | 5.0.0
                  subsets                calendar                       releases

Every verdict here rests on one run, unless the Question is flaky. Repeats come afterwards.
"""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from msgspec import structs
from packaging.version import Version

from envdoc.bisect.axes import Pair, calendar, conda, releases
from envdoc.bisect.bisection import Bisection
from envdoc.bisect.boundary import Boundary, find_boundary, last_break
from envdoc.bisect.criteria import Question
from envdoc.bisect.differences import Differences, Item
from envdoc.bisect.result import Change, NoCulprit
from envdoc.bisect.subsets import Items, Misfit, Subset, SubsetSearch
from envdoc.bisect.tester import OutOfBudget, Tester
from envdoc.errors import EnvdocError
from envdoc.explain.hint import marker_for
from envdoc.search.verdict import Verdict
from envdoc.trial.outcome import Trial
from envdoc.trial.owners import packages_in
from envdoc.trial.requirements import parse_version
from envdoc.trial.setup import Setup
from envdoc.units import plural

if TYPE_CHECKING:
    from envdoc.bisect.inside_image import Inside

_log = logging.getLogger(__name__)

_MOST_MIXED = 12  # of more packages that came out over time, few mixes would fit
_CALENDAR = Item("package", "")  # in `_Blame.searched`, which otherwise holds packages


@dataclass(frozen=True)
class Cause:
    """One culprit, with a passing and a failing trial that differ in it and its companions."""

    question: Question
    change: Change  # from the passing side to the failing one
    passing: Trial
    failing: Trial
    boundary: Boundary | None = None  # on the culprit's own axis, if it has one
    companions: Sequence[Change] = ()  # had to move along, and are not to blame
    is_joint: bool = False  # it fails only together with another cause
    is_explained: bool = False  # its own files show the change that the error names
    confidence: float = 1  # so far only of the flaky searches that led to it
    unvaried: Mapping[str, str] = field(default_factory=dict)  # what in an image may be to blame

    @property
    def suspects(self) -> list[str]:
        """The candidates between the two sides, which could not be judged."""
        order = 1 if self.question.direction == "breaks" else -1
        return self.boundary.suspects[::order] if self.boundary else []

    def told(self, change: Change) -> Change:
        """Changes are found from passing to failing, and a fix is told the other way."""
        if self.question.direction == "breaks":
            return change
        return structs.replace(change, before=change.after, after=change.before)


def find_causes(boundary: Boundary) -> list[Cause]:
    """Raises NoCulprit."""
    return _Blame(boundary.bisection.tester, boundary.bisection.question).causes(boundary)


@dataclass(frozen=True)
class _Blame:
    tester: Tester
    question: Question
    searched: Items = frozenset()  # the finer axes on the way here, so that none comes twice

    def causes(self, boundary: Boundary) -> list[Cause]:
        if (varied := boundary.bisection.axis.varies) and varied.kind == "image":
            return self._of_image(last_break(boundary))
        differences = Differences(boundary.passing, boundary.failing)
        _log.debug(
            "%s and %s differ in %s",
            boundary.passing.label,
            boundary.failing.label,
            [item.name for item in differences.changes],
        )
        if not self._explained(differences) and (later := last_break(boundary)) != boundary:
            return self.causes(later)
        found = self._of_varied(varied, boundary) if varied else list(self._among_all(differences))
        first, *others = found
        return [replace(first, confidence=first.confidence * boundary.confidence), *others]

    def _of_varied(self, varied: Item, boundary: Boundary) -> list[Cause]:
        """The axis varied one thing, but others may have moved along."""
        if boundary.bisection.axis.is_beyond_setups:
            before, after = boundary.last_good.label, boundary.first_bad.label
            change = Change(kind=varied.kind, name=varied.name, before=before, after=after)
            return [Cause(self.question, change, boundary.passing, boundary.failing, boundary)]
        differences = Differences(boundary.passing, boundary.failing)
        if varied in self._explained(differences) and self._points_only_at(varied, differences):
            search = SubsetSearch(self.tester, self.question, differences)
            return list(self._in_subset(Subset([varied], search.all), search, boundary))
        if not self.searched and (today := self._since_its_day(boundary)):
            return self._noting_if_innocent(varied, boundary, list(self._among_all(today)))
        search = SubsetSearch(self.tester, self.question, differences)
        found = list(self._in_subset(search.starting_with(varied), search, boundary))
        return self._noting_if_innocent(varied, boundary, found)

    def _of_image(self, boundary: Boundary) -> list[Cause]:
        """The image, and then what inside it is to blame. The first is sure whatever comes next."""
        from envdoc.bisect.inside_image import Inside, image_change

        change, within = image_change(boundary), list[Cause]()
        turn = f"It passes in {change.before} and fails in {change.after}."
        self.tester.reporter.say(f"{turn} Looking inside.")
        inside = Inside(boundary)
        try:
            within = self.causes(finer) if (finer := inside.search()) else []
        except OutOfBudget:
            self._note(turn)
            raise
        except (EnvdocError, NoCulprit) as end:
            self._note(f"The search inside the images ended: {str(end).rstrip('.')}.")
        if not (self.question.flaky or boundary.bisection.is_reversed or _holds(within, inside)):
            if (later := last_break(boundary, may_download=True)) != boundary:
                return self._of_image(later)
            tried = boundary.bisection.verdicts()
            if left_out := set(range(boundary.after, max(tried))) - tried.keys():
                self._note(
                    f"{plural(len(left_out), 'later tag')} did not run, so the failure may have "
                    "gone and come back. `--all` runs every tag."
                )
        for note in inside.notes(is_found=bool(within)):
            self._note(note)
        image = Cause(self.question, change, boundary.passing, boundary.failing, boundary)
        left = inside.suspects() if inside.has_another_cause or not within else {}
        order = 1 if self.question.direction == "breaks" else -1
        image = replace(
            image,
            is_explained=bool(within) and not left and all(c.is_explained for c in within),
            confidence=boundary.confidence,
            unvaried={name: " -> ".join(sides[::order]) for name, sides in left.items()},
        )
        return [image, *(replace(cause, change=inside.told(cause.change)) for cause in within)]

    def _since_its_day(self, boundary: Boundary) -> Differences | None:
        """The differences from the failing release among its own day's packages, if that passes.

        The release is then innocent: a dependency that came out later broke it.
        """
        bisection, failing = boundary.bisection, boundary.failing
        if bisection.is_reversed or failing.setup.as_of or self.question.flaky:
            return None
        then = bisection.fall_back(boundary.after, failing)
        is_mended = then and self.question.verdict(then) is Verdict.PASS
        return Differences(then, failing) if then and is_mended else None

    def _noting_if_innocent(
        self, varied: Item, boundary: Boundary, found: list[Cause]
    ) -> list[Cause]:
        if all(cause.change.name != varied.name for cause in found):
            self._note(
                f"The outcome turns between {boundary.passing.label} and "
                f"{boundary.failing.label}, but not through {varied.name}'s own code."
            )
        return found

    def _among_all(self, differences: Differences) -> Iterator[Cause]:
        """Find one cause, undo it on the failing side, and go on while that still fails."""
        search = SubsetSearch(self.tester, self.question, differences)
        rest = search.all
        while search.test(rest) is Verdict.FAIL:
            if rest != search.all:
                self._note("There is more than one cause: each breaks it without the others.")
            yield from (found := self._one_cause(search, rest))
            undone = {item for item in rest if any(item.name == c.change.name for c in found)}
            if not undone:
                return
            rest = Items(item for item in rest if not differences.closure([item]) & undone)
        if search.test(rest) is Verdict.SKIP:
            yield from self._hidden_causes(
                differences.trials[0], search.trials[rest], search.all - rest
            )

    def _one_cause(self, search: SubsetSearch, among: Items) -> list[Cause]:
        """Packages that do not fit when mixed are walked along the calendar, where they do."""
        may_walk, passing = _CALENDAR not in self.searched, search.differences.trials[0]
        is_broad = passing.setup.as_of and len(among) > _MOST_MIXED
        if may_walk and is_broad and (found := self._by_date(search, among, "Much has changed")):
            return found
        try:
            subset = search.minimal(among, fitting=may_walk)
        except Misfit:
            if found := self._by_date(search, among, "These packages only move together"):
                return found
            subset = search.minimal(among)
        return list(self._in_subset(subset, search))

    def _by_date(self, search: SubsetSearch, among: Items, why: str) -> list[Cause]:
        sides = Differences(search.differences.trials[0], search.trials[among])
        if not (axis := calendar.between(sides, self.tester.runner)):
            return []
        self.tester.reporter.say(f"{why}: going by date.")
        question = replace(self.question, direction="breaks")
        return self._having_searched(_CALENDAR).causes(
            find_boundary(Bisection(self.tester, axis, question))
        )

    def _hidden_causes(self, passing: Trial, left: Trial, undone: Items) -> list[Cause]:
        """With the culprits undone it may fail in a new way, which the first failure had hidden."""
        if not (failure := self.question.failure_of(left)):
            self._note("Undoing the culprits alone could not be tested.")
            return []
        self._note(f"With only that undone, it fails in another way: {failure.summary}")
        # A package that was put back may simply not suit its newer neighbours.
        involved = packages_in(failure, left, self.tester.runner, or_named=True)
        is_misfit = any(Item("package", name) in undone for name in involved)
        if is_misfit or self.question.flaky or not self.question.criterion.is_any_error:
            return []
        pair = Pair.of(passing.setup, left.setup, [passing.label, left.label])
        second = Question(replace(self.question.criterion, failure=failure))
        try:
            return find_causes(find_boundary(Bisection(self.tester, pair, second)))
        except NoCulprit:
            self._note("The cause of that other failure was not found.")
            return []

    def _in_subset(
        self, subset: Subset, search: SubsetSearch, boundary: Boundary | None = None
    ) -> Iterator[Cause]:
        """`boundary` is that of the axis on which the two sides lie."""
        changes, is_joint = search.differences.changes, len(subset.culprits) > 1
        sure = math.prod(1 - doubt for doubt in search.doubts)
        for item in filter(subset.culprits.__contains__, changes):
            own = boundary if boundary and item == boundary.bisection.axis.varies else None
            if not own and (finer := self._narrowed(item, subset, search)):
                for cause in self._having_searched(item).causes(finer):
                    yield replace(cause, is_joint=is_joint, confidence=cause.confidence * sure)
                continue
            sides, change = search.sides(item, subset), changes[item]
            if own and item.kind == "package":
                labels = own.last_good.label, own.first_bad.label
                change = structs.replace(change, before=labels[0], after=labels[1])
            along = [changes[i] for i in changes if i in subset.items and i not in subset.culprits]
            is_explained = item in self._explained(Differences(*sides))
            yield Cause(self.question, change, *sides, own, along, is_joint, is_explained, sure)

    def _narrowed(self, item: Item, subset: Subset, search: SubsetSearch) -> Boundary | None:
        """From a package that is to blame to the release with which it went wrong."""
        change = search.differences.changes[item]
        if item.kind == "conda" and item not in self.searched:
            return self._among_builds(item, subset, search)
        good, bad = (parse_version(str(end)) for end in (change.before, change.after))
        if item.kind != "package" or item in self.searched or good is None or bad is None:
            return None
        if good.public == bad.public:
            return None
        days = [trial.setup.as_of for trial in search.differences.trials]
        until = max(filter(None, days)) if all(days) else None  # a side with no day is today's
        ends, base = [Version(good.public), Version(bad.public)], _base(item, subset, search)
        question = replace(self.question, direction="fixes" if good > bad else "breaks")
        runner = self.tester.runner
        try:
            axis = releases.between(item.key, ends, until, base, runner)
            # Where the builds differ, as +cpu and +cu121 do, that may be the cause.
            if good.local == bad.local:
                end, (passing, failing) = 0 if good > bad else -1, search.sides(item, subset)
                axis = releases.ending_in(axis, end, failing, runner, is_failing=True)
                axis = releases.ending_in(axis, -1 - end, passing, runner, is_failing=False)
            return find_boundary(Bisection(self.tester, axis, question))
        except (EnvdocError, NoCulprit) as end:
            self._note(f"{item.name} was not narrowed to one release: {str(end).rstrip('.')}.")
            return None

    def _among_builds(self, item: Item, subset: Subset, search: SubsetSearch) -> Boundary | None:
        """The same for a conda package."""
        ends = [trial.setup for trial in search.sides(item, subset)]
        builds = [end.conda[item.key] for end in ends if item.key in end.conda]
        if len(builds) < 2:
            return None
        try:
            channels = conda.channels_for(self.tester.runner, builds)
            from envdoc.bisect.axes import conda_builds

            if not (axis := conda_builds.between(ends, item.key, channels)):
                return None
            is_upgrade = axis.candidates[0].setup is ends[0]
            question = replace(self.question, direction="breaks" if is_upgrade else "fixes")
            return find_boundary(Bisection(self.tester, axis, question))
        except (EnvdocError, NoCulprit) as end:
            self._note(f"{item.name} was not narrowed to one build: {str(end).rstrip('.')}.")
            return None

    def _explained(self, differences: Differences) -> set[Item]:
        """The packages whose files differ in the very name or signature that the error names."""
        runner, (passing, failing) = self.tester.runner, differences.trials
        failure = self.question.failure_of(failing)
        if failure is None or failure.steadiness != "certain":
            return set()
        packages = [item for item in differences.changes if item.kind == "package"]
        involved = packages_in(failure, failing, runner, or_named=True)

        def shows(item: Item) -> bool:
            change = differences.changes[item]
            if change.before is None or change.after is None:
                gone = runner.modules(passing.setup).get(item.key, ())
                return failure.type == "ModuleNotFoundError" and any(
                    n in gone for n in failure.names
                )
            marker = marker_for(failure, runner.installed_files(failing.setup, item.key))
            old = runner.installed_files(passing.setup, item.key)
            return bool(marker and marker.rules_out(old))

        return {i for i in packages if (len(packages) < 4 or i.key in involved) and shows(i)}

    def _points_only_at(self, varied: Item, differences: Differences) -> bool:
        failing = differences.trials[1]
        involved = packages_in(self.question.failure, failing, self.tester.runner, or_named=True)
        return not any(item.key in involved for item in differences.changes if item != varied)

    def _having_searched(self, axis: Item) -> "_Blame":
        return replace(self, searched=self.searched | {axis})

    def _note(self, text: str) -> None:
        self.tester.history.add_note(text)


def _holds(within: Sequence[Cause], inside: "Inside") -> bool:
    """Whether what was found in an image accounts for the last one too, which spares pulls."""
    changes = [cause.change for cause in within]
    if not changes or inside.is_gone_by_the_end(changes):
        return False
    return all(cause.is_explained for cause in within) or inside.lasts_to_the_end(changes)


def _base(item: Item, subset: Subset, search: SubsetSearch) -> Setup:
    """What only came along with the failing version is left for each release to ask for."""
    others = set(subset.culprits) - {item}
    along = search.differences.closure([item]) - others
    base = search.differences.setup(subset.items - along)
    held = (other.key for other in others if other.kind == "package")
    return structs.replace(
        base,
        pins={name: base.held[name] for name in held if name in base.held},
        removed=tuple(name for name in base.removed if Item("package", name) not in along),
    )
