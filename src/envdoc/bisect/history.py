"""What a search has seen. Nothing here judges it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from statistics import fmean
from typing import NamedTuple

from envdoc.trial.outcome import Trial


class Attempt(NamedTuple):
    """A trial made for a candidate."""

    trial: Trial
    is_fallback: bool = False


class History:
    """Whether a run shows the failure depends on the Question, so no verdict is kept.

    A Trial that was `other failure` to the first Question may be the very failure of the second.
    """

    def __init__(self) -> None:
        self._set_aside: defaultdict[str, list[Trial]] = defaultdict(list)
        self._overheads: list[float] = []
        self._clear()

    def _clear(self) -> None:
        self._runs: list[Trial] = []
        self._notes: list[str] = []
        self._checks: set[str] = set()
        self._by_conditions: defaultdict[str, list[Trial]] = defaultdict(list)
        self._by_candidate: defaultdict[Hashable, list[Attempt]] = defaultdict(list)

    @property
    def runs(self) -> Sequence[Trial]:
        """Each run of the repro, in the order in which they ended."""
        return self._runs

    @property
    def first_runs(self) -> list[Trial]:
        """One run of each Setup, in the order in which they were first run."""
        return [run for run in self._runs if self.repeats(run)[0] is run]

    @property
    def notes(self) -> Sequence[str]:
        return self._notes

    @property
    def seconds_a_run(self) -> float:
        """Of those that ended, since one hang would spoil every forecast."""
        ended = [run.outcome.seconds for run in self._runs if not run.outcome.hung]
        return sum(ended) / max(len(ended), 1)

    def seconds_for(self, new: float, repeats: float) -> float | None:
        """For so many runs, half of which pass. None until it is known how long a pass takes."""
        ended = [run.outcome for run in self._runs if not run.outcome.hung]
        passes = [run.seconds for run in ended if run.verdict == "pass"]
        if not passes:
            return None
        a_run = (fmean(passes) + fmean([run.seconds for run in ended if run.failure] or passes)) / 2
        return (new + repeats) * a_run + new * fmean(self._overheads or [0])

    def take_notes(self) -> list[str]:
        """They are of a search that another has overtaken."""
        notes, self._notes = self._notes, []
        return notes

    def add_overhead(self, seconds: float) -> None:
        """What a new Setup took besides its run, which is mostly its build."""
        self._overheads.append(seconds)

    def start_over(self, without: Callable[[Trial], bool]) -> None:
        """Forget all that was concluded. The other runs can be had from `take_back`."""
        for run in self._runs:
            if not without(run):
                self.put_aside(run)
        self._clear()

    def retract(self, trial: Trial) -> None:
        """Forget the runs of a Setup, which were stopped too soon to count."""
        void = self._by_conditions.pop(trial.conditions, [])
        self._runs = [run for run in self._runs if not any(run is each for each in void)]

    def put_aside(self, run: Trial) -> None:
        """Keep a run that counts for nothing until a search asks for its Setup."""
        self._set_aside[run.conditions].append(run)

    @property
    def set_aside(self) -> list[Trial]:
        return [run for runs in list(self._set_aside.values()) for run in runs]

    def take_back(self, key: str) -> Trial | None:
        return self._set_aside[key].pop(0) if self._set_aside[key] else None

    def under(self, key: str) -> Sequence[Trial]:
        """The trials made under the same `conditions`."""
        return self._by_conditions[key]

    def repeats(self, trial: Trial) -> Sequence[Trial]:
        """This trial, and every other that came to the same thing."""
        return self.under(trial.conditions) or [trial]

    def place(self, trial: Trial) -> int:
        """How many runs had been made when its Setup was first run."""
        return [run.conditions for run in self._runs].index(trial.conditions)

    def was_check(self, trial: Trial) -> bool:
        """Whether it was run to check an answer that was already in hand."""
        return trial.conditions in self._checks

    def attempts(self, candidate: Hashable) -> Sequence[Attempt]:
        return self._by_candidate.get(candidate, ())

    def add(self, trial: Trial, repeat_of: Trial | None = None, *, is_check: bool = False) -> None:
        if trial.outcome.ran:
            self._runs.append(trial)
        # A repeat counts for the trial that it repeats, even if its environment was rebuilt.
        self._by_conditions[(repeat_of or trial).conditions].append(trial)
        if is_check:
            self._checks.add(trial.conditions)

    def add_attempt(self, candidate: Hashable, attempt: Attempt) -> None:
        self._by_candidate[candidate].append(attempt)

    def add_note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)
