"""The failure is an error, a crash, a hang or a line of output, and the same one each time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from envdoc.bisect.criteria.interface import Alike, Criterion, End
from envdoc.failure.model import Failure
from envdoc.failure.sameness import is_same
from envdoc.search.rates import RUNS_TO_SEE
from envdoc.search.verdict import Verdict
from envdoc.trial.outcome import Outcome

# For a failure that comes in this share of runs, how many runs of the right end will show it.
_COMMON, _OCCASIONAL, _RARE = (0.5, 6), (0.2, RUNS_TO_SEE), (0.05, 77)
_CHEAP_SECONDS = 30  # for all the runs that an occasional failure takes


@dataclass(frozen=True, kw_only=True)
class SameFailure(Criterion):
    only_matches: bool = False  # `--match` names the failure, so no error is it
    despite_exit_0: bool = False  # no run's exit code told of a failure, and its output did
    harmless: Sequence[Failure] = ()  # of those in the output, what both ends print

    def failure_of(self, run: Outcome) -> Failure | None:
        swallowed = _without(run.swallowed, self.harmless) if self.despite_exit_0 else []
        return run.failure or next(iter(swallowed), None)

    def verdict(self, run: Outcome) -> Verdict:
        if (failure := self.failure_of(run)) is None:
            died = run.swallowed if run.stopped_early else []
            if self.failure and any(is_same(each, self.failure) for each in died):
                return Verdict.SKIP  # one rank died of it, and the others were still going
            return Verdict.PASS if run.verdict == "pass" else Verdict.SKIP
        if self.failure:
            is_sought = is_same(failure, self.failure)
        else:
            is_sought = failure.kind == "match" or not self.only_matches
        return Verdict.FAIL if is_sought else Verdict.SKIP

    def tell_apart(
        self, left: Sequence[Outcome], right: Sequence[Outcome], *, rare: bool
    ) -> Criterion | End | Alike:
        for run in (*right, *left):
            if self.verdict(run) is Verdict.FAIL:
                return replace(self, failure=run.failure)
        if self.is_any_error and (behind := self._behind_exit_0(left[-1], right[-1])):
            return behind
        is_cheap = min(run.seconds for run in right) * RUNS_TO_SEE < _CHEAP_SECONDS
        rate, runs = _RARE if rare else _OCCASIONAL if is_cheap else _COMMON
        if len(right) < runs:
            return End.LEFT if rare and len(left) < len(right) else End.RIGHT
        # Both ends exit with 0 after the same error, so that is the failure. An error in a
        # `python -c` does not count: launch scripts use those to look for optional packages.
        for failure in right[-1].swallowed if self.is_any_error else ():
            if not (failure.frames and failure.frames[0].path == "<string>"):
                others = _without(right[-1].swallowed, [failure])
                return replace(self, failure=failure, despite_exit_0=True, harmless=others)
        return Alike(
            f"Both ends pass: {{left}} and, {len(right)} times over, {{right}}.",
            1 - (1 - rate) ** len(right),
            f"A failure in fewer than {rate:.0%} of runs could have been missed"
            + ("." if rare else "; `--flaky` looks for one in twenty."),
        )

    def _behind_exit_0(self, left: Outcome, right: Outcome) -> Criterion | None:
        """An error that only one end prints."""
        own = _without(right.swallowed, left.swallowed) or _without(left.swallowed, right.swallowed)
        shared = _without(right.swallowed, own)
        return replace(self, failure=own[0], despite_exit_0=True, harmless=shared) if own else None

    @property
    def is_any_error(self) -> bool:
        return not self.only_matches


def _without(failures: Sequence[Failure], others: Sequence[Failure]) -> list[Failure]:
    return [failure for failure in failures if not any(is_same(failure, o) for o in others)]
