"""From two images to two trials in one image, where each difference can be varied by itself.

Packages and variables can be moved from one image to the other. If the bad image passes with the
good one's, or the good image fails with the bad one's, the cause is among them:

    24.02 | 24.03   ->   24.03 with 24.02's packages and variables | 24.03

A package moves as its installed files, so a vendor's build that no index has moves too. System
packages and Python itself do not move, and remain suspects.
"""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from envdoc.bisect.axes import Candidate, Pair
from envdoc.bisect.bisection import Bisection
from envdoc.bisect.boundary import Boundary, NothingPasses, find_boundary
from envdoc.bisect.differences import Differences, Item, edition
from envdoc.bisect.result import Change, NoCulprit, shown
from envdoc.bisect.subsets import Items
from envdoc.fingerprint.diff import differences
from envdoc.fingerprint.model import Package
from envdoc.fingerprint.variables import is_setting
from envdoc.search.verdict import Verdict
from envdoc.trial.images.place import Place
from envdoc.trial.outcome import Environment, Trial
from envdoc.trial.owners import imported_packages
from envdoc.trial.requirements import with_needs
from envdoc.trial.setup import Copy, Pin, Setup
from envdoc.trial.worker.contents import Contents

_THIS_MACHINE = "this machine"


def image_change(boundary: Boundary) -> Change:
    """Two tags of one repository, or else two whole names."""
    names = [trial.setup.image or _THIS_MACHINE for trial in (boundary.passing, boundary.failing)]
    old, new = (re.fullmatch(r"([^@]+):([^:/]+)", name) for name in names)
    if old and new and old[1] == new[1]:
        return Change(kind="image", name=old[1], before=old[2], after=new[2])
    return Change(kind="image", name="image", before=names[0], after=names[1])


@dataclass(frozen=True)
class _Side:
    name: str
    trial: Trial
    environment: Environment
    place: Place

    @functools.cached_property
    def variables(self) -> dict[str, str | None]:
        return {**self.place.variables, **self.trial.setup.variables}

    @functools.cached_property
    def contents(self) -> dict[str, Contents]:
        """Of its own packages. Any other is a checkout, or was installed for the trial."""
        packages = self.environment.packages.values()
        return self.place.contents([p for p in packages if p.location and not p.editable])

    def files(self, name: str) -> object:
        """Equal for two installs of one wheel. An image may leave out files that it never uses."""
        found = self.contents.get(name)
        return found and (found["build"], {k: v for k, v in found["changed"].items() if v})

    def is_pure(self, name: str) -> bool:
        return name not in self.contents or self.contents[name]["is_pure"]

    def is_edited(self, name: str) -> bool:
        return name in self.contents and any(self.contents[name]["changed"].values())


class Inside:
    """`search` first. What it could not clear is then in `suspects`."""

    def __init__(self, boundary: Boundary) -> None:
        self._turn = boundary
        self._bisection, change = boundary.bisection, image_change(boundary)
        self._good = self._side(change.before, boundary.passing)
        self._bad = self._side(change.after, boundary.failing)
        self._changes = {
            Item(each.kind, each.name): each for each in (*self._packages(), *self._variables())
        }
        self._cleared = Items()  # the bad image fails even with the good one's

    @property
    def has_another_cause(self) -> bool:
        return bool(self._cleared)

    def search(self) -> Boundary | None:
        """A passing and a failing trial in one image."""
        for moved in dict.fromkeys(self._sets_to_move()):
            if moved <= self._cleared:
                continue
            for ground in (self._bad, self._good):
                if found := self._boundary(ground, moved):
                    return found
        return None

    def is_gone_by_the_end(self, changes: Sequence[Change]) -> bool:
        """Whether the last image fails without these, and so for a reason that came later."""
        at_end = self._changes_by_the_end()
        return not any(Item(change.kind, change.name) in at_end for change in changes)

    def lasts_to_the_end(self, changes: Sequence[Change]) -> bool:
        """Whether the last image has these just as the first bad one has them."""
        at_end, items = self._changes_by_the_end(), [Item(c.kind, c.name) for c in changes]
        return all(item in at_end and at_end[item] == self._changes.get(item) for item in items)

    def _changes_by_the_end(self) -> Mapping[Item, Change]:
        verdicts = self._bisection.verdicts()
        last = max(index for index in verdicts if verdicts[index] is Verdict.FAIL)
        return Inside(replace(self._turn, after=last))._changes

    def told(self, change: Change) -> Change:
        """With what tells two copies apart, where their versions do not."""
        known = self._changes.get(Item(change.kind, change.name))
        return (
            known if known and change.kind == "package" and self._is_unlike(known.name) else change
        )

    def suspects(self) -> dict[str, tuple[str, str]]:
        """By name, what each is in the good image and in the bad. The likeliest come first."""
        found: dict[str, tuple[str, str]] = {}
        for each in differences(self._good.place.fingerprint(), self._bad.place.fingerprint()):
            if each.kind not in ("package", "commit", "variable"):
                name = f"{each.name} ({each.kind})" if each.name in found else each.name
                found[name] = each.before or "absent", each.after or "absent"
        left = (change for item, change in self._changes.items() if item not in self._cleared)
        # Under its own name, a variable's value is redacted if that name gives it away.
        found = {c.name: (shown(c, c.before), shown(c, c.after)) for c in left} | found
        said = self._bisection.question.failure.message.lower()
        return dict(sorted(found.items(), key=lambda pair: not _is_named(pair[0], said)))

    def notes(self, *, is_found: bool) -> Iterator[str]:
        good, bad = self._good.name, self._bad.name
        if self._cleared:
            part = "the" if len(self._cleared) == len(self._changes) else "some of the"
            yield f"{bad} fails even with {part} Python packages and variables of {good}."
        if self._cleared or not is_found:
            yield (
                f"{'Another cause' if is_found else 'The change'} is among the suspects, which "
                "could not be moved between the images, or in files of no package."
            )
        bisection = self._bisection
        if pulled := [
            c.label for c in bisection.axis.candidates if c.is_costly and _ran(c, bisection)
        ]:
            yield f"These tags were pulled, and are kept: {', '.join(pulled)}."

    def _side(self, name: str, trial: Trial) -> _Side:
        assert trial.environment
        return _Side(
            name, trial, trial.environment, self._bisection.tester.runner.place(trial.setup)
        )

    def _packages(self) -> Iterator[Change]:
        listed = Differences(self._good.trial, self._bad.trial).changes
        for name in sorted({*self._good.environment.packages, *self._bad.environment.packages}):
            if self._is_unlike(name):
                old, new = (
                    edition(side.environment.packages[name].version, f"as in {side.name}")
                    for side in (self._good, self._bad)
                )
                yield Change(kind="package", name=name, before=old, after=new)
            elif change := listed.get(Item("package", name)):
                yield change

    def _is_unlike(self, name: str) -> bool:
        """Whether its two copies differ in more than their versions say."""
        sides = self._good, self._bad
        if not all(name in side.contents for side in sides):
            return False
        if len({side.environment.packages[name].version for side in sides}) > 1:
            return any(side.is_edited(name) for side in sides)
        return self._good.files(name) != self._bad.files(name)

    def _variables(self) -> Iterator[Change]:
        """Of a shell's variables only its settings count, since the rest name its own folders."""
        old, new = self._good.variables, self._bad.variables
        for name in sorted((old.keys() | new.keys()) - {"HOME"}):
            if old.get(name) != new.get(name) and (self._are_images or is_setting(name)):
                yield Change(kind="variable", name=name, before=old.get(name), after=new.get(name))

    @property
    def _are_images(self) -> bool:
        return bool(self._good.trial.setup.image and self._bad.trial.setup.image)

    def _sets_to_move(self) -> Iterator[Items]:
        """In the order to try them: what the runs used, everything, and then only what is portable.

        Compiled code, and variables that hold paths, may not suit the other image.
        """
        sides = self._good, self._bad
        variables = Items(item for item in self._changes if item.kind == "variable")
        packages = Items(i for i in self._changes if i.kind == "package" and self._moves(i.key))
        used_names = {name for side in sides for name in self._used(side)}
        used = Items(item for item in packages if item.key in used_names)
        yield used | variables
        yield packages | variables
        pure = (i for i in used if all(s.is_pure(i.key) for s in sides))
        plain = Items(
            i for i in variables if not any("/" in (s.variables.get(i.key) or "") for s in sides)
        )
        yield plain.union(pure)
        yield plain

    def _moves(self, name: str) -> bool:
        copies = (side.environment.packages.get(name) for side in (self._good, self._bad))
        return not any(copy and copy.editable for copy in copies)

    def _used(self, side: _Side) -> set[str]:
        """What its run imported, and what that requires, as torch does its libraries."""
        packages, markers = side.environment.packages, side.environment.markers
        imported = imported_packages(side.trial, self._bisection.tester.runner) or []
        return with_needs(imported, packages, markers)

    def _boundary(self, ground: _Side, moved: Items) -> Boundary | None:
        is_in_bad = ground is self._bad
        other = self._good if is_in_bad else self._bad
        own, mixed = self._as_it_is(ground), self._mixed(ground, other, moved)
        kinds = " and ".join(sorted({f"{item.kind}s" for item in moved}))
        some, label = "some " * (len(moved) < len(self._changes)), f"inside {ground.name}"
        labels = [f"{label} with {some}{kinds} of {other.name}", label]
        pair = Pair.of(mixed, own, labels) if is_in_bad else Pair.of(own, mixed, labels[::-1])
        question = replace(self._bisection.question, direction="breaks")
        bisection = Bisection(self._bisection.tester, pair, question)
        try:
            found = find_boundary(bisection)
        except NoCulprit as end:
            is_alike = isinstance(end, NothingPasses) or end.status == "no-change"
            tried = bisection.standing(pair.candidates[0])
            if is_in_bad and is_alike and tried and tried.environment:
                is_seen = question.flaky or question.word(tried) == "fail"
                lost = {Item("package", name) for name in tried.environment.unmatched}
                self._cleared |= moved - lost if is_seen else Items()
            return None
        return None if found.bisection.is_reversed else found

    def _as_it_is(self, side: _Side) -> Setup:
        """With all that may move spelled out, so that the trials show it as a difference."""
        setup, names = side.trial.setup, [item.key for item in self._changes]
        variables = {
            i.key: side.variables.get(i.key) for i in self._changes if i.kind == "variable"
        }
        copies = {
            name: Copy(side.environment.packages[name].location or "", f"as in {side.name}")
            for name in filter(self._is_unlike, names)
        }
        return structs.replace(setup, variables=setup.variables | variables, copies=copies)

    def _mixed(self, ground: _Side, other: _Side, moved: Items) -> Setup:
        setup, theirs = self._as_it_is(ground), other.environment.packages
        names = {item.key for item in moved if item.kind == "package"}
        pins = {name: self._pin(theirs[name], other, ground) for name in names & theirs.keys()}
        variables = {i.key: other.variables.get(i.key) for i in moved if i.kind == "variable"}
        return structs.replace(
            setup,
            held={n: pin for n, pin in ground.environment.installed.items() if n not in names}
            | pins,
            removed=tuple(sorted(names - theirs.keys())),
            requirements=(),
            copies={name: copy for name, copy in setup.copies.items() if name not in names},
            lenient=True,
            variables=setup.variables | variables,
        )

    def _pin(self, package: Package, origin: _Side, ground: _Side) -> Pin:
        """Its own files where they can run, and else its release."""
        found = origin.contents.get(package.name)
        is_one_abi = origin.place.inventory.soabi == ground.place.inventory.soabi
        if found and self._are_images and (found["is_pure"] or is_one_abi):
            return origin.place.packed(package)
        return origin.environment.pins[package.name]


def _ran(candidate: Candidate, bisection: Bisection) -> bool:
    trial = bisection.standing(candidate)
    return bool(trial and trial.environment)


def _is_named(name: str, said: str) -> bool:
    """`libfoo2` is named by `libfoo.so.2`."""
    stem = re.split(r"[\d (]", name.lower())[0].rstrip("-_.")
    return len(stem) > 3 and bool(re.search(rf"(?<![a-z]){re.escape(stem)}(?![a-z])", said))
