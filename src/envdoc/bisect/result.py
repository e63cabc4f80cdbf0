"""A bisect's answer. Field names are the JSON's keys."""

import json
import re
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from envdoc.diagnose.finding import Finding
from envdoc.explain.clue import Clue
from envdoc.failure.model import Failure
from envdoc.trial.outcome import Conflict

Status = Literal["found", "inconclusive", "no-change"]
Kind = Literal[
    "package",
    "python",
    "variable",
    "limit",
    "config",
    "commit",
    "image",
    "nightly",
    "file",
    "conda",
]
Effect = Literal["breaks", "fixes"]
Word = Literal["pass", "fail", "other", "untestable"]  # `other` is a different failure


class Change(Struct, frozen=True, kw_only=True):
    kind: Kind
    name: str
    before: Any  # None is absent or unset
    after: Any


class Side(Struct, kw_only=True):
    label: str
    date: datetime | None = None
    yanked: bool = False
    title: str | None = None  # a commit's subject
    log: str | None = None
    outputs: str | None = None  # a folder of the files that the run wrote
    rerun: list[str] = []


class Why(Struct, kw_only=True):
    proved: bool = False  # by runs in which just these changes were undone
    guessed: bool = False  # neither such runs nor the error itself vouch for the clues
    clues: list[Clue] = []
    note: str | None = None  # what the experiment showed, or how to ask for one
    trials: "list[Entry]" = []  # the experiment's runs, which are not among the Result's
    requirements: list[str] = []
    changelog: str | None = None
    comparison: str | None = None
    tags_guessed: bool = False  # so the comparison may not exist


class CommitRange(Struct, frozen=True):
    """What the later of two builds has and the earlier lacks: git's `before..after`."""

    before: str
    after: str
    link: str | None = None


class Culprit(Struct, kw_only=True):
    kind: Kind
    name: str
    before: Any
    after: Any
    effect: Effect
    suspects: list[str] = []  # between the two, and could not be judged
    error: str | None = None  # its own, if the failure that was searched for had hidden it
    pin: str | None = None  # a requirement that avoids the failure
    how_far: str | None = None  # the passing side went: "it ran to its end"
    stopped_early: bool = False  # that side was, as it had gone far enough
    passing: Side | None = None
    failing: Side | None = None
    why: Why | None = None
    commits: CommitRange | None = None  # between two nightlies


class Entry(Struct, kw_only=True):
    """What came of one candidate, or of one run."""

    label: str
    verdict: Word
    detail: str | None = None
    date: datetime | None = None
    dependencies_as_of: datetime | None = None
    seconds: float | None = None
    peak_memory: int | None = None
    metric: str | None = None
    log: str | None = None


class Turn(Struct, kw_only=True):
    """A place where the outcome changes."""

    name: str
    before: str
    after: str
    effect: Effect
    error: str


class Fix(Struct, kw_only=True):
    install: list[str]  # requirements
    uninstall: list[str] = []
    conda: list[str] = []  # conda's builds to install, as `name=version=build`
    verified: bool = True  # a run with these passed; no other is offered
    commands: list[list[str]] = []  # for the user's own tool
    tried: str = ""  # how far that run went
    log: str | None = None


class File(Struct):
    name: str
    text: str
    is_pins: bool = False  # envdoc wrote it: the packages that both sides have


class Steps(Struct):
    name: str  # "good" or "bad"
    commands: list[list[str]]


class Recipe(Struct, kw_only=True):
    """How to run the repro on another machine, in an empty folder."""

    command: list[str]
    files: list[File] = []
    sides: list[Steps] = []
    platform: str = ""
    notes: list[str] = []  # what else it takes


class Result(Struct, kw_only=True):
    schema: int = 1
    status: Status
    confidence: float
    summary: str
    culprits: list[Culprit] = []
    fix: Fix | None = None
    error: Failure | None = None
    findings: list[Finding] = []  # the doctor's, where nothing passes
    stacks: str = ""
    suspects: list[str] = []
    companions: list[Change] = []  # had to move along, and are not to blame
    boundaries: list[Turn] = []  # seen on the way, and not the answer
    overridden: list[Conflict] = []
    not_varied: dict[str, str] = {}
    notes: list[str] = []
    skipped: list[Entry] = []
    timeline: list[Entry] = []  # with `--all`
    trials: list[Entry] = []  # one for each run of the repro
    command: list[str] = []
    recipe: Recipe | None = None
    logs: str = ""
    seconds: float = 0

    @property
    def not_secret(self) -> set[str]:
        """At the start of a wheel's path, a commit's hash looks like an index's token."""
        commits = [each for each in self.culprits if each.kind == "commit"]
        return {str(at) for each in commits for at in (each.before, each.after, *each.suspects)}


class NoCulprit(Exception):
    """The search is over, and names nothing."""

    def __init__(
        self,
        status: Status,
        summary: str,
        *,
        confidence: float = 0,
        suspects: list[str] | None = None,
        not_varied: dict[str, str] | None = None,
        skipped: list[Entry] | None = None,
    ) -> None:
        super().__init__(summary)
        self.status: Status = status
        self.confidence = confidence
        self.suspects = suspects or []
        self.not_varied = not_varied or {}
        self.skipped = skipped or []


def short(label: str) -> str:
    """A commit's hash as people write it. Any other label is left alone."""
    return re.sub(r"\b([0-9a-f]{10})[0-9a-f]{30}\b", r"\1", label)


def shown(change: Change | Culprit, value: object) -> str:
    if value is None:
        return {"variable": "unset", "config": "unset or null"}.get(change.kind, "absent")
    if change.kind == "limit" and value == -1:
        return "unlimited"
    return json.dumps(value, ensure_ascii=False) if change.kind == "config" else short(str(value))
