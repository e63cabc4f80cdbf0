"""A verdict, and the parts that every kind of verdict is made of."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from envdoc.stall.model import Process, Stack, Stall
from envdoc.stall.order import Departure, departure
from envdoc.stall.waits import Party
from envdoc.stall.wording import duration, named, sentence, subject, trail, who

Kind = Literal[
    "python", "data-loader", "io", "gil", "stopped", "gone", "absent", "busy", "straggler",
    "skipped", "reordered", "mismatched", "rendezvous", "network", "elsewhere",
]  # fmt: skip


@dataclass
class Verdict:
    kind: Kind
    headline: str
    at_fault: Sequence[Process] = ()
    stack: Stack = ()  # the place to look
    evidence: list[str] = field(default_factory=list)
    sure: bool = True  # False where other ranks than these could be the ones at fault
    missing: Sequence[int] = ()  # ranks at fault, of which nothing else is known

    @property
    def ranks(self) -> list[int]:
        known = (each.rank for each in self.at_fault if each.rank is not None)
        return sorted({*known, *self.missing})


def alike(processes: Iterable[Process], key: Callable[[Process], Hashable]) -> list[list[Process]]:
    """Those with equal keys together, the smallest set first."""
    found: dict[Hashable, list[Process]] = defaultdict(list)
    for process in processes:
        found[key(process)].append(process)
    return sorted(found.values(), key=len)


def have_waited(parties: Iterable[Party], stall: Stall, what_for: str = "") -> str:
    waiting = [each for party in parties for each in party.waiting]
    calls = Counter(named(wait.call) for _, wait in waiting)
    call = calls.most_common(1)[0][0] + (" and elsewhere" if len(calls) > 1 else "")
    words = [
        subject([process for process, _ in waiting], "has", "have"),
        "waited",
        duration(stall.seconds) if stall.seconds else "",
        what_for,
        f"in {call}",
    ]
    return sentence(" ".join(filter(None, words)))


def departure_in(processes: Sequence[Process], party: Party) -> Departure | None:
    group = party.waiting[0][1].group
    return departure(processes, group) if group else None


def out_of_step(change: Departure, consequence: str) -> Verdict:
    odd, others = who(change.odd), who(change.others)
    call, instead = named(change.call), named(change.instead)
    what = {
        "skipped": f"{odd} skipped {call}, which {others} called, and went on to {instead}",
        "added": f"{odd} called {call}, which {others} skipped",
        "swapped": f"{odd} called {instead} before {call}, and {others} after it",
    }[change.how]
    evidence = [
        f"the calls first differ at collective {change.number}: {trail(change.call.stack)}",
        consequence[:1].lower() + consequence[1:-1],
    ]
    kind: Kind = "reordered" if change.how == "swapped" else "skipped"
    return Verdict(kind, f"{what}.", change.odd, change.call.stack, evidence)
