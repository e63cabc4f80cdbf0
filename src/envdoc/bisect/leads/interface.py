"""A guess at when the job last worked."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from envdoc.bisect.axes import Pair, Start
from envdoc.bisect.criteria import Question
from envdoc.errors import EnvdocError
from envdoc.search.verdict import Verdict
from envdoc.trial.outcome import Trial, Untestable
from envdoc.trial.setup import Setup


@dataclass(frozen=True, eq=False)
class Lead:
    label: str  # names its run, as "the packages of 2026-01-01"
    setup: Callable[[], Setup]  # may raise Untestable
    reason: str  # a sentence that says what is assumed
    since: datetime | None = None  # when that was the user's environment, if it ever was
    is_ahead: bool = False  # newer than what is installed, so the answer is what fixed it
    varies: str | None = None  # if it cannot be built, this is listed as not varied
    pair: Callable[[], Pair] | None = None  # both sides, where more than packages may differ

    @classmethod
    def of_pair(
        cls, label: str, make: Callable[[], Pair], reason: str, since: datetime | None, varies: str
    ) -> "Lead":
        """An error in making it, such as a channel that is out of reach, ends only this lead."""

        @functools.cache
        def pair() -> Pair:
            try:
                return make()
            except EnvdocError as error:
                raise Untestable("; ".join(filter(None, (str(error), error.hint)))) from None

        def setup() -> Setup:
            return pair().candidates[0].make_setup()

        return cls(label, setup, reason, since, varies=varies, pair=pair)


class Case(NamedTuple):
    """What leads are drawn from. They are drawn one by one, so each can learn from the last."""

    start: Start
    now: Trial  # the job as it is
    question: Question
    tried: Mapping[Lead, Trial]
    remark: Callable[[str, datetime], None]  # tells the user a fact, and when the job last worked

    def verdict(self, lead: Lead) -> Verdict:
        return self.question.verdict(self.tried[lead])
