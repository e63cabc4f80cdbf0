"""One possible owner's releases: where the name came and went, and on which side the user is."""

import logging
from datetime import timedelta

from msgspec.structs import replace
from packaging.version import Version

from envdoc.explain.history import End, History, Sighting
from envdoc.explain.lookup import advice
from envdoc.explain.lookup.model import Answer, Inquiry, Verdict
from envdoc.explain.lookup.owners import Owner, files_in, is_evident, package_of, well_known
from envdoc.explain.lookup.published import Published
from envdoc.explain.lookup.sighting import HAS, LACKS, NO_OWNER, TOLERATES, UNREAD, Probe, Seen
from envdoc.explain.metadata import refuses_python
from envdoc.explain.presence import ABSENT, PRESENT, Presence, is_lazy
from envdoc.trial.requirements import parse_version

_log = logging.getLogger(__name__)

# How many wheels are read before giving up on finding the name.
_MOST_WHEELS = {"named": 30, "namesake": 15, "base": 6}
# Nobody is taken to run a release this much older than their Python, or else than the newest.
_YEARS_BEFORE_PYTHON, _YEARS_BEFORE_NEWEST = 3, 7
_LONG_LIFE = timedelta(days=730)
_LONG_ABSENCE = timedelta(days=1100)  # after which a name that comes again is a new one
_AGES = timedelta(days=5 * 365)
_INFANCY = 3  # a package's first few releases, which nobody runs


def oldest_in_use(package: Published, python: str | None) -> int:
    """A name that came before this release is no sign that the user's is too old."""
    if not (newest := package.releases[-1].date):
        return 0
    year = (newest - timedelta(365 * _YEARS_BEFORE_NEWEST)).year
    if python:  # 3.9 is of 2020, and one has come each year
        year = min(2011 + int(python.partition(".")[2]) - _YEARS_BEFORE_PYTHON, newest.year - 3)
    dates = (each.date or newest for each in package.releases)
    return max(next(i for i, date in enumerate(dates) if date.year >= year) - 1, 0)


class Timeline:
    def __init__(self, inquiry: Inquiry, owner: Owner, package: Published) -> None:
        self._inquiry, self._owner, self._package = inquiry, owner, package
        self._files = [x for x in files_in(inquiry) if package_of(x, inquiry) == package.name]
        self.probe = Probe(inquiry.mismatch, owner, tuple(self._files))
        self._version = inquiry.versions.get(package.name) or None
        self._installed = package.number_of(self._version)
        self._start = package.newest if self._installed is None else self._installed
        self._history = History(package.versions, self._look)
        self._presence: dict[int, Presence | None] = {}
        self._went: End | None = None

    def answer(self, *, is_long_shot: bool) -> Answer | None:
        """None where the files cannot tell, or the name is not this owner's."""
        if self._version and self._installed is None and self._package.name not in well_known():
            return None  # The index has another package by that name.
        if self._installed is not None and self._history.at(self._start)[0] in (
            NO_OWNER,
            TOLERATES,
        ):
            return None
        found = self._history.find(
            self._start, _MOST_WHEELS["base" if is_long_shot else self._owner.basis]
        )
        if found is None:
            return self._unknown()
        # Now that the probe knows where to look, it may see the name where it did not before.
        doubted = [number for number, seen in self._history.seen.items() if seen is not HAS]
        self._history.seen |= zip(doubted, self._look(doubted), strict=True)
        if self._installed is None:
            return self._from_either_side(found)
        if self._history.seen[self._installed] in (HAS, TOLERATES):
            return self._present(self._installed)
        if found < self._installed:
            return self._changed(None, self._history.end(found, self._installed))
        came = self._history.end(found, self._installed)
        return self._changed(came, self._history.end(found, self._package.newest), "added")

    def with_successor(self, answer: Answer) -> Answer:
        if self._went and answer.verdict in ("removed", "window"):
            with self._package.reading():
                if notice := advice.replacement(self.probe, *map(self._package.code, self._went)):
                    return replace(answer, successor=notice.recommends, notice=notice.text or None)
        return answer

    def release_with_owner(self) -> int | None:
        """The first release seen, from the installed one, in which the owner was found."""
        seen = self._history.seen
        return next((n for n in (self._start, *seen) if seen.get(n) in (LACKS, TOLERATES)), None)

    def _look(self, numbers: list[int]) -> list[Sighting]:
        results = [each or Seen(UNREAD) for each in self._package.each(numbers, self.probe.look)]
        for number, seen in zip(numbers, results, strict=True):
            self.probe = self.probe.having_seen(seen)
            self._presence[number] = seen.place and seen.place.presence
            version = self._package.versions[number]
            _log.debug("%s %s: %s", self._package.name, version, seen.sighting.name.lower())
        return [each.sighting for each in results]

    def _from_either_side(self, found: int) -> Answer | None:
        history, newest = self._history, self._package.newest
        went = history.end(found, newest)
        oldest = self._oldest_to_suspect(went)
        found = went.inside if went else found
        came = history.end(found, min(oldest, found))
        if not (came or went):  # It may have gone for a while, and come back.
            history.sample(range(oldest, newest + 1))
            came = history.end(newest, oldest) if history.seen[newest] is HAS else None
        if (
            not went
            and history.seen[newest] is not HAS
            and self._inquiry.mismatch.kind != "keyword"
        ):
            return None  # The newest may be refusing it in a way that was not read.
        if not (came or went):
            return self._present(newest)
        if came and not went:
            return self._only_came(came)
        return self._changed(came, went, self._side(came, went) if came and went else None)

    def _only_came(self, came: End) -> Answer | None:
        """For a name that came and never went. If that was years ago, the release is not too old.

        A lazy import, as of transformers' `Trainer`, has more likely failed, and an attribute has
        more likely not been set yet.
        """
        present = self._present(self._package.newest)
        is_ancient = self._package.age(came.inside, self._package.newest) > _AGES
        if is_ancient and (
            self._inquiry.mismatch.kind == "member" or (present and present.lazy_home)
        ):
            return present
        return self._changed(came, None) or present

    def _oldest_to_suspect(self, went: End | None) -> int:
        """How far back to look for its coming. A name that lived for years is missed as gone."""
        releases = self._package.releases
        oldest = oldest_in_use(self._package, self._inquiry.python)
        gone = releases[went.outside].date if went else None
        if not (went and gone and self._may_have_failed(went.outside)):
            return oldest
        recent = (i for i, each in enumerate(releases) if gone - (each.date or gone) < _LONG_LIFE)
        return max(oldest, next(recent) - 1)

    def _side(self, came: End, went: End) -> Verdict | None:
        """Which of the two releases around a window can be like the one that failed."""
        if version := parse_version(self._version or ""):
            is_old = version < Version(self._package.versions[came.inside])
            return "added" if is_old else "removed"
        old, new = (self._may_have_failed(end.outside) for end in (came, went))
        if new and came.outside < _INFANCY <= went.inside - came.inside:
            return "removed"
        return "window" if old == new else "added" if old else "removed"

    def _may_have_failed(self, number: int) -> bool:
        if self._history.seen[number] is NO_OWNER:
            return False
        with self._package.reading():
            release, python = self._package.code(number), self._inquiry.python
            has_files = all(each.site_path in release.paths for each in self._files)
            return has_files and not (python and refuses_python(release.files, python))
        return True

    def _changed(
        self, came: End | None, went: End | None, side: Verdict | None = None
    ) -> Answer | None:
        verdict = side or ("added" if came else "removed")
        deciding = came if verdict == "added" else went
        if not deciding or self._history.seen[deciding.outside] is NO_OWNER:
            # The class or module went too, unless a release further on has it without the name.
            beyond = (n for n, seen in self._history.seen.items() if seen is LACKS)
            if not deciding or not any(
                (n < deciding.inside) == (verdict == "added") for n in beyond
            ):
                return None
        if verdict == "added" and (earlier := self._earlier_life(deciding)):
            return self._changed(None, earlier)
        self._went = went
        answer = self._answer(verdict)
        if self._is_proved(deciding):
            answer = replace(answer, confidence="certain")
        if verdict == "removed" and (back := self._comeback(deciding)):
            answer = replace(answer, returned=self._package.change(back))
        if came and verdict == "added" and (python := self._inquiry.python):
            with self._package.reading():
                needs = refuses_python(self._package.code(came.inside).files, python)
                answer = replace(answer, needs_python=needs)
        came = None if verdict == "removed" else came
        change = self._package.change
        return replace(answer, came=came and change(came), went=went and change(went))

    def _is_proved(self, end: End) -> bool:
        """Whether the published release is what failed, and another surely has the name."""
        inquiry = self._inquiry
        is_published = self._installed is not None and self._package.name not in inquiry.unpublished
        is_elsewhere = "(unknown location)" in inquiry.failure.message or any(
            not each.site_path for each in files_in(inquiry)[len(inquiry.failure.frames) :]
        )
        is_plain = inquiry.mismatch.kind in ("import", "global")
        return (
            is_published and is_plain and not is_elsewhere and self._presence[end.inside] is PRESENT
        )

    def _earlier_life(self, came: End) -> End | None:
        """Where the name went, if `came` is its return. The user's release is then too new."""
        seen = self._history.seen
        last = came.outside if self._installed is None else self._installed
        if seen[last] is not LACKS or (self._inquiry.is_in_method and self._owner.basis == "base"):
            return None
        old = (number for number in range(last) if self._package.age(number, last) > _LONG_ABSENCE)
        ownerless = (number for number in range(last) if seen.get(number) is NO_OWNER)
        way = range(max([0, *old, *ownerless]), last + 1)
        self._history.sample(way)
        had = [number for number in way if seen.get(number) is HAS]
        return self._history.end(had[-1], last) if had else None

    def _comeback(self, went: End) -> End | None:
        newest = self._package.newest
        is_name = self._inquiry.mismatch.kind not in ("required", "arguments")
        is_back = is_name and self._history.seen.get(newest) is HAS
        return (
            self._history.end(newest, max(went.outside, self._installed or 0)) if is_back else None
        )

    def _present(self, number: int) -> Answer | None:
        kind, owner, _, _ = self._inquiry.mismatch
        if kind not in ("module", "import") or self._history.seen[number] is not HAS:
            return None
        home = None
        with self._package.reading():
            release = self._package.code(number)
            place, module = self.probe.look(release).place, release.module(owner)
            if place and module and is_lazy(module) and place.module.path != module.path:
                home = place.module.name
        if not (home or kind == "module" or self._presence[number] is PRESENT):
            return None
        return replace(self._answer("present", HAS), confidence="possible", lazy_home=home)

    def _unknown(self) -> Answer | None:
        """A slip is named only where a near miss, or a file with no tricks, bears it out."""
        seen, kind = self._history.seen, self._inquiry.mismatch.kind
        is_vouched_for = self._installed is not None or self._package.name in well_known()
        lacking = [number for number in sorted(seen) if seen[number] is LACKS]
        # A keyword that `**kwargs` now swallows was refused before, and may never have been known.
        is_swallowed = kind == "keyword" and seen[self._start] is TOLERATES and lacking
        start = lacking[-1] if is_swallowed else self._start
        if seen[start] is not LACKS or self._owner.basis == "base" or not is_vouched_for:
            return None
        if kind in ("required", "arguments") or list(seen.values()).count(UNREAD) > len(seen) / 4:
            return None
        meant = None
        with self._package.reading():
            meant = advice.probably_meant(self.probe, self._package.code(start))
        is_plain = {
            "module": True,
            "keyword": not any(seen[n] is TOLERATES for n in seen if n < start),
            "member": False,
        }.get(kind, self._presence[start] is ABSENT)
        if not (meant or is_plain):
            return None
        answer = replace(self._answer("unknown", LACKS), successor=meant)
        return answer if meant else replace(answer, confidence="possible")

    def _answer(self, verdict: Verdict, read: Sighting | None = None) -> Answer:
        owner, mismatch = self._owner, self._inquiry.mismatch
        is_guess = owner.basis == "base" and not is_evident(owner.package, self._inquiry)
        numbers = sorted(number for number, seen in self._history.seen.items() if seen is read)
        return Answer(
            verdict=verdict,
            mismatch=mismatch._replace(owner=owner.name),
            package=self._package.name,
            confidence="possible" if is_guess else "likely",
            installed=self._version,
            read=tuple(self._package.versions[number] for number in numbers),
            is_inherited=owner.basis == "base",
        )
