"""The Axis interface: what a search varies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from envdoc.bisect.differences import Item
from envdoc.bisect.progress import Reporter
from envdoc.bisect.request import Request
from envdoc.failure.model import Failure
from envdoc.fingerprint.source import Source
from envdoc.trial.outcome import Trial
from envdoc.trial.runner import Runner
from envdoc.trial.setup import Setup


class Start(NamedTuple):
    """What the axis of a request is made from."""

    request: Request
    base: Setup  # the user's environment, with what the options add
    runner: Runner
    reporter: Reporter
    sources: tuple[Source, Source] | None = None  # `--good` and `--bad`


@dataclass(frozen=True, eq=False)
class Candidate:
    label: str
    setup: Setup | Callable[[], Setup]  # a function where making it is work; may raise Untestable
    weight: float = 1  # the prior that the change came with this one
    date: datetime | None = None
    yanked: bool = False
    title: str | None = None
    is_costly: bool = False  # it is a large download, so any that is at hand is tried first
    original: Setup | None = None  # the user's own end, where `setup` is a rebuild of it

    def make_setup(self) -> Setup:
        return self.setup() if callable(self.setup) else self.setup


@dataclass(frozen=True, kw_only=True)
class Axis:
    """Candidates in order, oldest first, each of which is a Setup.

        Axis(name="python", varies=Item("python", "python"), candidates=[
            Candidate("3.11", Setup(python="/usr/bin/python3.11")),
            Candidate("3.12", Setup(python="/usr/bin/python3.12"), weight=8),
        ])

    That is all that a search needs. A subclass may also offer a Setup to fall back on, and hints.
    """

    name: str = ""  # goes before each label
    candidates: Sequence[Candidate]
    varies: Item | None = None  # the one thing that differs along it, if there is one
    is_beyond_setups: bool = False  # `varies` is no installed thing, so it is the cause itself
    open_left: bool = False  # the left end is no promise, so the search steps back towards it
    installed: Candidate | None = None  # if the right end is open, and this fails, it is that end
    # The user's copy, if it is not as published, and the last candidate that is no newer.
    own_copy: tuple[Candidate, Candidate] | None = None
    not_varied: Mapping[str, str] = field(default_factory=dict)  # what no Setup can carry, and why

    @property
    def is_pair(self) -> bool:
        return isinstance(self, Pair)

    @property
    def weighs_by_calls(self) -> bool:
        """Whether `weigh` needs a failing run that was traced in the package of this `name`."""
        return False

    def fallback(self, candidate: Candidate, like: Sequence[Trial]) -> Setup | None:
        """What to try for a candidate that cannot be judged as it is.

        `like` are runs that show what the repro uses. The last is the one that went wrong.
        """
        return None

    def weigh(
        self, failure: Failure, failing: Trial, suspects: Sequence[Candidate]
    ) -> Sequence[float] | None:
        """Better weights for `suspects`, now that the last of them is known to fail like this."""
        return None


@dataclass(frozen=True, kw_only=True)
class Pair(Axis):
    """A good and a bad side, with no order between them."""

    config_files: Sequence[str] = ()  # what `{config}` stands for on each side
    with_python: Sequence[str] = ()  # of `not_varied`, what comes and goes with the interpreter

    def rebuilt_from(self, *originals: Setup | None) -> "Pair":
        sides = zip(self.candidates, originals, strict=True)
        return replace(self, candidates=[replace(side, original=own) for side, own in sides])

    @classmethod
    def of(cls, good: Setup, bad: Setup, labels: Sequence[str] = ("good", "bad")) -> "Pair":
        return cls(candidates=[Candidate(labels[0], good), Candidate(labels[1], bad)])
