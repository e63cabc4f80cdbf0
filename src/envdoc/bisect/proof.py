"""Prove which change in a release is to blame, by undoing it.

    1. Run the failing side once more, and note what it executes.
    2. Of that, keep the definitions that the passing release has otherwise.
    3. Put the passing release's into the failing one, and halve until the fewest mend it.
    4. Put the failing release's into the passing one, which must then fail. Where they do not fit
       there, repeat the mended run in turns with an unmended one, until luck is ruled out.

A function with a long diff is then searched in the same way, hunk by hunk.
If no definitions mend it, all the Python files are put back. Either that fails too, and no Python
is to blame, or steps 3 and 4 are done with whole files and then with one file's statements, which
covers imports, base classes, and what only one side defines.
"""

import contextlib
import logging
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from envdoc.bisect.cause import Cause
from envdoc.bisect.clients import clients_of
from envdoc.bisect.mixtures import Edits, Mixtures, OutOfTime
from envdoc.bisect.repeats import Disagreement, tally
from envdoc.bisect.result import Entry
from envdoc.bisect.tester import Stale, Tester
from envdoc.errors import EnvdocError
from envdoc.explain.clue import Clue
from envdoc.explain.definitions import Call, Definition, changed_definitions
from envdoc.explain.graft import graft
from envdoc.explain.hunks import Hunks
from envdoc.explain.module import Module, without_gc
from envdoc.explain.release import ReleaseCode
from envdoc.explain.statements import Change, Statements
from envdoc.explain.suspects import change_weights, definition_clue, file_clue, raised, weights
from envdoc.failure.model import Failure
from envdoc.search.fragile import minimal_cure
from envdoc.search.verdict import Verdict
from envdoc.trial.outcome import Trial
from envdoc.trial.owners import project_sources
from envdoc.units import plural

T = TypeVar("T", bound=Hashable)

_log = logging.getLogger(__name__)

_UNASKED_SECONDS = 300  # for the whole command
_USUAL_RUNS = 8
_CONFIRMING_RUNS = 6
_MOST_MIXTURES = 60  # of one kind of piece; by then the releases are too unlike to be mixed
_MOST_MISFITS = 20  # of those, that fail in some other way before any passes, unless `--why` asks
_MOST_BLAMED = 3
_OFFER = "`--why` finds the change by experiment, which takes about ten more runs."
_CUT_SHORT = "An experiment ran out of time. `--why` lets it go on, within any `--budget`."
_NOT_PYTHON = "compiled code, data, metadata or a dependency"


@dataclass(frozen=True)
class Proof:
    note: str  # what was shown, or why nothing was
    clues: list[Clue] = field(default_factory=list)  # only what is proved
    clears_python: bool = False
    trials: list[Entry] = field(default_factory=list)


def prove(tester: Tester, cause: Cause, *, is_asked: bool) -> Proof | None:
    """None where there is nothing to experiment on, or no need to."""
    name, sides = cause.change.name, (cause.failing, cause.passing)
    has_both = all(side.environment and name in side.environment.packages for side in sides)
    if not has_both or (cause.is_explained and not is_asked):
        return None
    failing, passing = (ReleaseCode(tester.runner.installed_files(s.setup, name)) for s in sides)
    if not any(path.endswith(".py") for path in failing.paths & passing.paths):
        return None
    if tally(tester, cause.question, cause.passing).fails:
        return Proof("Both sides fail at times, so no experiment could tell which change it is.")
    seconds = min(tester.budget or math.inf, math.inf if is_asked else _UNASKED_SECONDS)
    mixtures = Mixtures(tester, cause, seconds)
    if not is_asked and not mixtures.can_afford(_USUAL_RUNS):
        return Proof(_OFFER)
    tester.reporter.say(f"Undoing changes in {name}, to find the one that is to blame.")
    try:
        proof = _Experiment(tester, cause, mixtures, failing, passing, is_asked).proof()
    except OutOfTime:
        proof = Proof("The budget ran out before the change was found." if is_asked else _CUT_SHORT)
    except (Disagreement, Stale):
        proof = Proof("Repeats of an experiment disagreed, so it proves nothing.")
    except EnvdocError as error:  # the culprit is sure whatever comes of this
        proof = Proof(f"The experiment could not go on: {error}")
    return replace(proof, trials=mixtures.entries)


@dataclass(frozen=True)
class _Pieces(Generic[T]):
    """One way to cut up the difference between two releases."""

    noun: str
    weights: Mapping[T, float]
    undone: Callable[[Collection[T]], Edits]  # to the failing release
    done: Callable[[Collection[T]], Edits]  # to the passing release
    clue: Callable[[T], Clue]
    finer: Callable[[T], "_Pieces[Any] | None"] = lambda _: None
    raised: Callable[[T, Failure], bool] = lambda *_: False
    all_mend: bool = False  # so that needs no run

    def label(self, chosen: Collection[T]) -> str:
        return f"{plural(len(chosen), self.noun)} swapped"


class _TooUnlike(Exception):
    pass


@dataclass(frozen=True)
class _Experiment:
    tester: Tester
    cause: Cause
    mixtures: Mixtures
    failing: ReleaseCode
    passing: ReleaseCode
    is_asked: bool

    @property
    def _is_fix(self) -> bool:
        return self.cause.question.direction == "fixes"

    def proof(self) -> Proof:
        cause = self.cause
        traced = self.mixtures.traced()
        calls = [call for call in traced.outcome.calls if call[0] in self.failing.paths]
        if cause.question.verdict(traced) is Verdict.PASS and not cause.question.flaky:
            return Proof("It passed when its calls were traced, so no experiment was made.")
        if not calls:
            return Proof(f"None of the installed Python of {cause.change.name} was seen to run.")
        definitions, files = self._definitions(calls), self._files(calls)
        # Whole files fit where definitions may not, and the fewer they are the sooner they tell.
        if proof := self._blame(definitions, patience=len(files.weights)):
            return proof
        everything = self._files_of(self.passing, self.failing, self.failing.paths)
        _, verdict = self.mixtures.run(cause.failing, "all Python files swapped", everything)
        if verdict is Verdict.FAIL:
            said = "it still fails with all the Python files of the passing side."
            return Proof(f"The change is in {_NOT_PYTHON}: {said}", clears_python=True)
        if verdict is Verdict.PASS:
            unproved = Proof("The change is in its Python files, but was not narrowed down.")
            return self._blame(files) or self._blame(definitions) or unproved
        if proof := self._blame(definitions):
            return proof
        if self._try(definitions, definitions.weights)[0] is Verdict.FAIL:
            said = "it still fails with the passing side's version of each definition that ran."
            return Proof(f"The change may be in {_NOT_PYTHON}: {said}", clears_python=True)
        return Proof("No mix of the two sides' code mended it, so nothing is proved.")

    def _definitions(self, calls: Sequence[Call]) -> _Pieces[Definition]:
        clients = project_sources(self.cause.failing, self.tester.runner).values()
        failure = self.cause.failing.outcome.failure or self.cause.question.failure
        with without_gc():
            found = changed_definitions(self.failing, self.passing, calls, clients)
        _log.debug("%d pieces of code ran, and %d definitions changed", len(calls), len(found))
        return _Pieces(
            "definition",
            dict(zip(found, weights(found, failure, clients), strict=True)),
            lambda chosen: graft(self.failing, self.passing, chosen),
            lambda chosen: graft(self.passing, self.failing, (each.reversed for each in chosen)),
            lambda each: definition_clue(each.reversed if self._is_fix else each),
            self._hunks,
            raised,
        )

    def _hunks(self, definition: Definition) -> _Pieces[int] | None:
        if definition.kind != "function" or not (hunks := Hunks(definition)).is_long:
            return None
        return _Pieces(
            "hunk",
            dict.fromkeys(hunks.all, 1),
            lambda chosen: graft(self.failing, self.passing, [hunks.undone(chosen)]),
            lambda chosen: graft(self.passing, self.failing, [hunks.done(chosen)]),
            lambda hunk: hunks.clue(hunk, host_is_newer=not self._is_fix),
        )

    def _files(self, calls: Sequence[Call]) -> _Pieces[str]:
        pairs = {path: (self.passing.file(path), self.failing.file(path)) for path, _, _ in calls}
        changed = {p: (a, b) for p, (a, b) in pairs.items() if a and b and a.text != b.text}
        return _Pieces(
            "file",
            dict.fromkeys(changed, 1),
            lambda chosen: self._files_of(self.passing, self.failing, chosen),
            lambda chosen: self._files_of(self.failing, self.passing, chosen),
            lambda path: file_clue(*changed[path][:: -1 if self._is_fix else 1]),
            lambda path: self._statements(*changed[path], calls),
        )

    def _statements(
        self, passing: Module, failing: Module, calls: Sequence[Call]
    ) -> _Pieces[Change] | None:
        if not (passing.tree and failing.tree):
            return None
        path, statements = failing.path, Statements(failing, passing)
        ran = {name for where, _, name in calls if where == path}
        clients = clients_of(self.cause, self.tester.runner).values()
        changes = statements.changes
        lost = self._files_of(self.passing, self.failing, ())
        gained = self._files_of(self.failing, self.passing, ())
        return _Pieces(
            "statement",
            dict(zip(changes, change_weights(changes, ran, clients), strict=True)),
            lambda chosen: {**lost, path: statements.mixed(chosen)},
            lambda chosen: {**gained, path: statements.mixed(set(changes) - set(chosen))},
            lambda change: statements.clue(change, host_is_newer=not self._is_fix),
            all_mend=True,
        )

    @staticmethod
    def _files_of(donor: ReleaseCode, host: ReleaseCode, paths: Collection[str]) -> Edits:
        """These as the donor has or lacks them, and the modules that only the donor has."""
        wanted = (p for p in {*paths, *(donor.paths - host.paths)} if p.endswith(".py"))
        texts = {path: donor.files.read(path) for path in sorted(wanted) if ".." not in path}
        return {path: text for path, text in texts.items() if text != host.files.read(path)}

    def _try(self, pieces: _Pieces[T], chosen: Collection[T]) -> tuple[Verdict, Failure | None]:
        ordered = [each for each in pieces.weights if each in chosen]
        return self._swap(self.cause.failing, pieces, pieces.undone, ordered)

    def _swap(
        self, side: Trial, pieces: _Pieces[T], edits: Callable[[list[T]], Edits], chosen: list[T]
    ) -> tuple[Verdict, Failure | None]:
        try:
            trial, verdict = self.mixtures.run(side, pieces.label(chosen), edits(chosen))
        except SyntaxError:  # as with an `else` whose `if` is in another hunk
            return Verdict.SKIP, None
        return verdict, trial.outcome.failure

    def _cure(self, pieces: _Pieces[T], patience: int) -> list[T]:
        """Gives up if none of the first `patience` mixtures has passed."""
        tried: dict[frozenset[T], Failure | None] = {}
        has_passed, misfits = pieces.all_mend, 0

        def test(chosen: frozenset[T]) -> Verdict:
            nonlocal has_passed, misfits
            if pieces.all_mend and len(chosen) == len(pieces.weights):
                return Verdict.PASS
            if len(tried) >= (_MOST_MIXTURES if has_passed else min(patience, _MOST_MIXTURES)):
                raise _TooUnlike
            if misfits >= _MOST_MISFITS and not (has_passed or self.is_asked):
                raise _TooUnlike
            verdict, tried[chosen] = self._try(pieces, chosen)
            misfits += verdict is Verdict.SKIP
            has_passed |= verdict is Verdict.PASS
            return verdict

        def spoilers(chosen: frozenset[T]) -> list[T]:
            failure = tried[chosen]
            return [each for each in chosen if failure and pieces.raised(each, failure)]

        try:
            cure = minimal_cure(pieces.weights, test, spoilers)
        except _TooUnlike:
            return []
        return [each for each in pieces.weights if cure and each in cure.items]

    def _blame(self, pieces: _Pieces[T], patience: int = _MOST_MIXTURES) -> Proof | None:
        blamed = self._cure(pieces, patience)
        if not 0 < len(blamed) <= _MOST_BLAMED:
            return None
        finer = pieces.finer(blamed[0]) if len(blamed) == 1 else None
        # Short of time, it is better to be sure of the whole than to start on its parts.
        can_wait = finer and self.mixtures.can_afford(_USUAL_RUNS + _CONFIRMING_RUNS)
        proof = None if can_wait else self._confirm(pieces, blamed)
        if finer and (not proof or proof.clues):
            with contextlib.suppress(OutOfTime):
                if (narrower := self._blame(finer)) and narrower.clues:
                    return narrower
        return proof or self._confirm(pieces, blamed)

    def _confirm(self, pieces: _Pieces[T], blamed: list[T]) -> Proof:
        cause, run, undone = self.cause, self.mixtures.run, pieces.undone(blamed)
        clues = list(map(pieces.clue, blamed))
        unconfirmed = Proof("A change seemed to mend it, but that was not confirmed.")
        mended, verdict = run(cause.failing, pieces.label(blamed), undone)
        if verdict is not Verdict.PASS:
            return unconfirmed
        self.mixtures.see_through(mended)
        this = "this" if len(blamed) == 1 else "these together"
        verbs = ("Making", "undoing") if self._is_fix else ("Undoing", "making")
        said = f"{verbs[0]} just {this} on the failing side mends it"
        if self._swap(cause.passing, pieces, pieces.done, blamed)[0] is Verdict.FAIL:
            return Proof(
                f"{said}, and {verbs[1]} just {this} on the passing side breaks it.", clues
            )
        # The same files written anew, in case that alone is what mends it.
        unchanged = {path: self.failing.files.read(path) for path in undone}
        control, verdict = run(cause.failing, "nothing swapped", unchanged)
        if verdict is Verdict.FAIL and self.mixtures.is_beyond_luck(mended, control):
            return Proof(f"{said}, time after time. Other changes may have a part in it.", clues)
        return unconfirmed
