"""What a run cost in time or memory, and in which functions, from the hook's samples."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple, TypedDict

_MOST_PLACES = 1000


class Place(NamedTuple):
    """Written with spaces between its parts, any of which may be empty."""

    function: str = ""  # the innermost outside the standard library, as `package.module.function`
    caller: str = ""  # the innermost in any other package
    imported: str = ""  # the package whose import is under way
    rank: str = ""  # if there are several

    @classmethod
    def of(cls, text: str) -> Place:
        return cls(*text.split(" ", 3))


class Cost(TypedDict):
    amount: float  # seconds or bytes
    by_place: dict[str, float]


class Ledger:
    """Adds up the records of the hook's `costs`."""

    def __init__(self, what: str) -> None:
        self._is_time = what == "time"
        self._places: dict[int, dict[str, float]] = {}  # for each process
        self._parents: dict[int, int] = {}
        self._ranks: dict[int, str] = {}
        self.steps = 0  # of an optimizer

    def add(self, records: list[Any]) -> None:
        for pid, parent, rank, steps, costs in records:
            places = self._places.setdefault(pid, {})
            for place, amount in costs.items():
                places[place] = places.get(place, 0) + amount
            self._parents.setdefault(pid, parent)
            self.steps = max(self.steps, steps)
            if rank is not None:
                self._ranks[pid] = rank

    def cost(self) -> Cost:
        """Ranks run side by side, so the costliest counts. Their launcher only waits."""
        ranks: dict[str, list[int]] = {}
        for pid in self._ranks or self._places:
            ranks.setdefault(self._ranks.get(pid, ""), []).append(pid)
        amounts = []
        places: Counter[str] = Counter()
        for rank, every in ranks.items():
            pids = every if self._is_time else [max(every, key=self._total)]
            # A parent's time holds its child's.
            amounts.append(sum(self._total(p) for p in pids if self._parents[p] not in pids))
            on = rank if len(ranks) > 1 else ""
            for pid in pids:
                places.update({f"{place} {on}": cost for place, cost in self._places[pid].items()})
        return {
            "amount": max(amounts, default=0),
            "by_place": dict(places.most_common(_MOST_PLACES)),
        }

    def _total(self, pid: int) -> float:
        return sum(self._places[pid].values())


def per_step(first: Cost, last: Cost, steps: int) -> Cost:
    places = {
        p: (cost - first["by_place"].get(p, 0)) / steps for p, cost in last["by_place"].items()
    }
    return {"amount": (last["amount"] - first["amount"]) / steps, "by_place": places}
