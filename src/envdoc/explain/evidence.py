"""Pick the few changes between two releases that bear on a failure."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice, starmap

from msgspec.structs import replace

from envdoc.explain.clients import Reference, uses_in
from envdoc.explain.clue import Clue
from envdoc.explain.functions import call_change, line_change, raise_change, signature_change
from envdoc.explain.names import module_change, name_change, use_change
from envdoc.explain.presence import ABSENT
from envdoc.explain.release import Callee, Place, ReleaseCode
from envdoc.failure.messages import Mismatch, mismatch_in
from envdoc.failure.model import Failure, Frame
from envdoc.trial.index.release_files import ReleaseFiles

_MOST_CLUES = 3
_MOST_NAMESAKES = 8
_AS_CODE = r"""['"`](?:\w+\.)*(\w+)['"`]|\b(\w+)\(|\b(\w*_\w*)"""

Clues = Iterator[Clue | None]


def explain(
    before: ReleaseFiles,
    after: ReleaseFiles,
    *,
    failure: Failure,
    clients: Mapping[str, str],
    fixed: bool = False,
    topics: Collection[str] = (),
) -> list[Clue]:
    """The changes that are tied to the error itself, best first.

    The failure is `before`'s if `fixed`. `clients` holds the source of the repro, and of
    other code that may import or patch the package, by the name to show. For "cannot import
    name 'unpad'", a clue may say "`unpad` left models/llama.py and is now in utils.py".

    Between two big releases, something changes in most frames of a traceback and in much of what
    clients use. So the former is no clue, and the latter only if the error or `topics` name it.
    """
    releases = _Releases(ReleaseCode(before), ReleaseCode(after), failure, fixed)
    if named := _best(releases.named_by_error()):
        return named
    uses = [(client, use) for client, source in clients.items() for use in uses_in(source)]
    topics = {*topics, *releases.topics()}

    def on_topic(clues: Clues) -> list[Clue]:
        return [clue for clue in clues if clue and not _names_in(clue).isdisjoint(topics)]

    return (
        _best([*releases.raised(), *on_topic(releases.patched(uses))])
        or _best(on_topic(releases.used(uses)))
        or _best(releases.failing_line())
    )


def _names_in(clue: Clue) -> set[str]:
    """What changed, and its parameters. Their values do not count."""
    return set(re.findall(r"(?<!from )(?<!to )`(?:\w+\.)*(\w+)`", clue.summary))


def _best(clues: Iterable[Clue | None]) -> list[Clue]:
    distinct: dict[tuple[str, str], Clue] = {}
    for clue in filter(None, clues):
        distinct.setdefault((clue.path, clue.diff), clue)
    return list(distinct.values())[:_MOST_CLUES]


def _credited(clue: Clue | None, client: str, use: Reference) -> Clue | None:
    return clue and replace(clue, summary=f"{clue.summary}; {client} {use.verb} it")


class _Releases:
    def __init__(self, old: ReleaseCode, new: ReleaseCode, failure: Failure, fixed: bool) -> None:
        self.old = old
        self.new = new
        self.failure = failure
        self.fixed = fixed
        self.failing, self.passing = (old, new) if self.fixed else (new, old)
        self.tops = {path.partition("/")[0].removesuffix(".py") for path in old.paths | new.paths}

    def _at(self, frame: Frame) -> tuple[Place | None, Place | None]:
        """A frame's function in the failing release, and in the passing one."""
        failing, passing = self.failing.file(frame.site_path), self.passing.file(frame.site_path)
        name = (failing and failing.function_at(frame.line)) or ""
        return Place(failing, name) if failing else None, Place(passing, name) if passing else None

    def _in_order(self, frame: Frame) -> tuple[Place, Place] | None:
        failing, passing = self._at(frame)
        if not failing or not passing:
            return None
        return (failing, passing) if self.fixed else (passing, failing)

    def _namesakes(self, name: str) -> Iterator[tuple[str, str]]:
        """Pair the full names for one that comes without its module: alike, else in order."""
        old, new = (list(islice(r.full_names(name), _MOST_NAMESAKES)) for r in (self.old, self.new))
        yield from ((each, each) for each in old if each in new)
        yield from zip(
            (each for each in old if each not in new),
            (each for each in new if each not in old),
            strict=False,
        )

    def named_by_error(self) -> Clues:
        if not (mismatch := mismatch_in(self.failure)):
            return
        kind, owner, name, _ = mismatch
        if kind == "module":
            yield module_change(self.old, self.new, name)
        elif kind in ("import", "global"):
            full = f"{owner}.{name}"
            yield module_change(self.old, self.new, full) or self._came_or_went(full, full)
        elif kind == "member":
            yield from starmap(self._came_or_went, self._namesakes(f"{owner}.{name}"))
        else:
            yield from self._call_changes(mismatch)

    def _came_or_went(self, was: str, now: str) -> Clue | None:
        return name_change(self.old, self.new, self.old.place(was), self.new.place(now))

    def _callees(self, was: str, now: str) -> tuple[Callee, Callee] | None:
        old, new = self.old.callee(was), self.new.callee(now)
        return (old, new) if old and new else None

    def _call_changes(self, mismatch: Mismatch) -> Clues:
        about = None if mismatch.kind == "arguments" else [mismatch.name]
        owner, _, callee = mismatch.owner.rpartition(".")
        if self.failure.frames and (caller := self._in_order(self.failure.frames[-1])):
            yield call_change(*caller, callee)
            if callee == "__init__":
                yield call_change(*caller, owner)
        for was, now in filter(None, starmap(self._callees, self._namesakes(mismatch.owner))):
            starred = was.signature.catch_all + now.signature.catch_all
            lost_or_gained = starred if len(starred) == 1 else []
            yield signature_change(was, now, about) or signature_change(was, now, lost_or_gained)

    def raised(self) -> Clues:
        for frame in self.failure.frames[-1:]:
            failing, passing = self._at(frame)
            if failing and passing:
                homes = self.passing.defining(failing.name.partition(".")[0])
                yield raise_change(failing, passing, frame.line, homes, fixed=self.fixed)

    def _ours(
        self, uses: list[tuple[str, Reference]], *verbs: str
    ) -> Iterator[tuple[str, Reference]]:
        seen = set()
        for client, use in uses:
            if use.verb in verbs and use.name not in seen and use.name.split(".")[0] in self.tops:
                seen.add(use.name)
                yield client, use

    def patched(self, uses: list[tuple[str, Reference]]) -> Clues:
        """Patches and overrides that stopped applying, which no error names."""
        for client, use in self._ours(uses, "patches", "overrides"):
            was, now = self.old.place(use.name), self.new.place(use.name)
            if was and now:
                clue = name_change(self.old, self.new, was, now) or use_change(self.new, was, now)
                yield _credited(clue, client, use)

    def used(self, uses: list[tuple[str, Reference]]) -> Clues:
        """Signatures that clients rely on, and names whose loss a client may have swallowed."""
        for client, use in self._ours(uses, "patches", "overrides", "calls"):
            if pair := self._callees(use.name, use.name):
                about = _relied_on(use.call, *pair) if use.call else None
                yield _credited(signature_change(*pair, about), client, use)
        for client, use in self._ours(uses, "uses"):
            was, now = self.old.place(use.name), self.new.place(use.name)
            if was and now and ABSENT in (was.presence, now.presence):
                yield _credited(name_change(self.old, self.new, was, now), client, use)

    def failing_line(self) -> Clues:
        for frame in self.failure.frames[-1:]:
            failing, passing = self._at(frame)
            if failing and passing:
                yield line_change(failing, passing, frame.line, fixed=self.fixed)

    def topics(self) -> Iterator[str]:
        """What the message writes as code, and what a client calls on the line that failed."""
        yield from self.failure.names
        for quoted, called, joined in re.findall(_AS_CODE, self.failure.message[:1000]):
            yield quoted or called or joined
        for frame in self.failure.frames[-1:]:
            if not self.failing.file(frame.site_path):
                yield from re.findall(r"(\w+)\(", frame.code)


def _relied_on(call: ast.Call, was: Callee, now: Callee) -> list[str]:
    """The parameters that a call passes by name, and the defaults that it leaves alone."""
    old, new = was.signature.parameters, now.signature.parameters
    passed = [keyword.arg for keyword in call.keywords if keyword.arg]
    by_position = [name for name in old if name not in ("self", "cls")][: len(call.args)]
    left = [name for name in old if name in new and name not in passed + by_position]
    return left + [name for name in passed if (name in old) != (name in new)]
