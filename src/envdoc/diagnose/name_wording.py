"""An Answer of the lookup, in the words of a finding."""

from collections.abc import Iterator
from typing import NamedTuple

from envdoc.explain.lookup.model import Answer, Change
from envdoc.explain.lookup.standard_library import PYTHON
from envdoc.failure.messages import Mismatch


class Told(NamedTuple):
    headline: str
    history: str
    cure: str  # one step a line


def told(answer: Answer) -> Told:
    """ "`AdamW` was removed from `transformers` in transformers 4.50.0", and so on."""
    wording = _Wording(answer)
    headline, *history = getattr(wording, answer.verdict)()
    return Told(headline, " ".join(filter(None, history)), "\n".join(wording.cures()))


def subject_of(mismatch: Mismatch) -> str:
    kind, owner, name, given = mismatch
    owner = owner.removesuffix(".__init__")
    return {
        "module": f"`{name}`",
        "keyword": f"`{owner}({name}=...)`",
        "required": f"`{owner}` without `{name}`",
        "arguments": f"`{owner}` with {given} positional arguments",
    }.get(kind, f"`{owner}.{name}`")


class _Wording:
    """Each verdict's method gives the headline, and then the sentences that explain it."""

    def __init__(self, answer: Answer) -> None:
        self.answer, self.package = answer, answer.package
        self.subject = subject_of(answer.mismatch)
        self.yours = f"{self.package} {answer.installed}" if answer.installed else self.package

    def removed(self) -> Iterator[str]:
        assert self.answer.went
        yield self._happened(self.answer.went, came=False)
        yield f"The installed {self.yours} is too new for the code that uses it."
        if back := self.answer.returned:
            yield f"It came back {self._when(back)}."
        yield from self._ways_forward()

    def added(self) -> Iterator[str]:
        assert self.answer.came
        yield self._happened(self.answer.came, came=True)
        yield f"The installed {self.yours} is too old for the code that uses it."
        if went := self.answer.went:
            yield f"It went again {self._when(went)}."
        if self.answer.needs_python:
            yield f"That release needs Python {self.answer.needs_python}, which yours is not."

    def window(self) -> Iterator[str]:
        yield f"{self.subject} works only with {self._span()}"
        yield f"The installed {self.package} is newer than that, or older. The log does not say."
        yield from self._ways_forward()

    def unknown(self) -> Iterator[str]:
        first, *_, last = self.answer.read * 2
        meant = f"; did you mean `{self.answer.successor}`?" if self.answer.successor else ""
        yield f"No {self.subject} was found in any release of {self.package}{meant}"
        yield f"None of the {len(self.answer.read)} releases read, from {first} to {last}, has it."
        yield "So it is a slip in the code, unless that was written for a fork or unreleased work."
        kind, owner, name, _ = self.answer.mismatch
        if kind in ("module", "import") and not meant:
            top = (owner or name).partition(".")[0]
            yield f"If your project has a `{top}` of its own, the installed package is hiding it."

    def present(self) -> Iterator[str]:
        yield f"The {self.package} that was imported lacks {self.subject}, which its releases have"
        if home := self.answer.lazy_home:
            yield f"It is loaded on demand from `{home}`, which can hide an error in that import."
        lead = "Otherwise" if home else "So"
        if self.answer.installed:
            yield f"The published {self.yours} has it."
            yield f"{lead} that copy is damaged, or another hides it."
        else:
            yield f"Each release read since {self.answer.read[0]} has it."
            yield f"{lead} that copy is older still, or it is damaged, or another hides it."

    def mixed(self) -> Iterator[str]:
        yield f"The installed {self.package} has files of two releases"
        yield f"Its own code needs {self.subject}, which is in {self._span()}."
        yield "Another of its files is from a release without it. That happens when one is"
        yield "installed over another, or while a process that has imported it is still running."

    def expected(self) -> Iterator[str]:
        assert self.answer.came
        kind, owner, name, _ = self.answer.mismatch
        when = self._when(self.answer.came)
        if kind != "member":
            yield f"`{owner}` does not take {self._wanted()}, as it must since a change {when}"
            yield f"So it was written for an earlier release of {self.package}, or is in a package"
            yield "that is too old for this one."
        else:
            yield f"This object lacks `{name}`, which `{owner}` gained {when}"
            yield f"{self.package}'s own code reads it. So the object's class was probably written"
            yield "for an earlier release, or the object was saved by one."

    def cures(self) -> Iterator[str]:
        answer, verdict = self.answer, self.answer.verdict
        if verdict in ("mixed", "present"):
            if answer.lazy_home:
                yield f'See whether it hides an error: `python -c "import {answer.lazy_home}"`.'
            yield f"Reinstall it: repeat `pip uninstall {self.package}` until no copy is left."
            yield "Then install one version, and restart any notebook's kernel."
        elif verdict == "unknown":
            yield f"Write `{answer.successor}`." if answer.successor else "Check its spelling."
        elif verdict == "expected":
            assert answer.came
            verb = "set" if answer.mismatch.kind == "member" else "take"
            yield f"Upgrade the code that defines it, or make it {verb} {self._wanted()}."
            yield f'Or go back: `pip install "{self.package}<{answer.came.after}"`.'
        elif verdict == "added":
            yield f"Upgrade {self.package}: {self._pin()}."
        else:
            yield from self._cures_for_removal()

    def _cures_for_removal(self) -> Iterator[str]:
        answer, caller = self.answer, self.answer.caller
        if answer.verdict == "window":
            yield f"Install a release that has it: {self._pin()}."
        lead = "Or, if yours is newer, " if answer.verdict == "window" else ""
        if caller and caller.copes:
            step = (
                f'upgrade {caller.package}: `pip install "{caller.package}>={caller.copes.after}"`.'
            )
        elif caller and caller.newest:
            step = ""
        elif caller:
            step = f"upgrade {caller.package}, if a later release of it copes."
        else:
            step = f"change the code to use `{answer.successor}`." if answer.successor else ""
        if step:
            yield lead + step if lead else step[0].upper() + step[1:]
        if answer.verdict == "removed":
            yield f"{'Or go' if step else 'Go'} back: {self._pin()}."
        if answer.returned:
            yield f'Or go forward: `pip install "{self.package}>={answer.returned.after}"`.'

    def _wanted(self) -> str:
        _, _, name, given = self.answer.mismatch
        return f"`{name}`" if name else f"{given} positional arguments"

    def _pin(self) -> str:
        came, went = self.answer.came, self.answer.went
        if self.package == PYTHON:
            ends = (
                f"{came.after} or later" if came else "",
                f"{went.before} or earlier" if went else "",
            )
            return f"use Python {', and '.join(filter(None, ends))}"
        upper = (f"<{went.after}" if went.is_exact else f"<={went.before}") if went else ""
        bounds = ",".join(filter(None, (f">={came.after}" if came else "", upper)))
        return f'`pip install "{self.package}{bounds}"`'

    def _ways_forward(self) -> Iterator[str]:
        answer, caller = self.answer, self.answer.caller
        if answer.is_inherited:
            base = answer.mismatch.owner.partition(".")[0]
            yield f"This takes the class in the error to inherit from `{base}`."
        if answer.successor:
            yield f"Its place is taken by `{answer.successor}`."
        if caller and caller.copes:
            first = "first" if caller.copes.is_exact else "first readable"
            yield f"{caller.package} uses it in {caller.path}, and {caller.copes.after} is its"
            yield f"{first} release that does not need it there."
        elif caller and caller.newest:
            yield f"Even the newest {caller.package}, {caller.newest}, uses it in {caller.path}."

    def _happened(self, change: Change, *, came: bool) -> str:
        kind, owner, name, given = self.answer.mismatch
        owner, when = owner.removesuffix(".__init__"), self._when(change)
        if kind == "required":
            return f"`{owner}` {'ceased' if came else 'began'} to require `{name}` {when}"
        if kind == "arguments":
            verb = "began" if came else "ceased"
            return f"`{owner}` {verb} to take {given} positional arguments {when}"
        if kind in ("keyword", "member"):
            return f"`{name}` was {'added to' if came else 'removed from'} `{owner}` {when}"
        return f"{self.subject} was {'added' if came else 'removed'} {when}"

    def _when(self, change: Change) -> str:
        if change.is_exact:
            return f"in {self.package} {change.after}"
        return f"between {self.package} {change.before} and {change.after}"

    def _span(self) -> str:
        came, went = self.answer.came, self.answer.went
        if came and went:
            return f"{self.package} {' to '.join(dict.fromkeys([came.after, went.before]))}"
        end = came or went
        assert end
        return f"{self.package} " + (f"{end.after} and later" if came else f"up to {end.before}")
