"""Verdicts where every rank that is waited for waits too."""

from collections import Counter
from collections.abc import Hashable

from envdoc.stall.blame import Kind, Verdict, alike, departure_in, have_waited, out_of_step
from envdoc.stall.model import RENDEZVOUS, SOME_COLLECTIVE, Process, Stack, Stall, Wait
from envdoc.stall.stacks import spot
from envdoc.stall.waits import Party, Waits
from envdoc.stall.wording import named, subject, who
from envdoc.units import rank_list

# In the rest, such as all_to_all, the ranks' tensors may differ.
_ONE_SHAPE = ("all_reduce", "broadcast", "reduce", "all_gather_base", "reduce_scatter_base")


def deadlock(stall: Stall, waits: Waits) -> Verdict | None:
    ends = [party for party in waits.parties if not party.awaited]
    for party in ends:
        if found := _disagreement(party, stall):
            return found
    if ring := waits.ring():
        return _ring(ring, stall, waits)
    if not ends:
        return None
    party = max(ends, key=lambda each: (bool(each.unseen), len(each.waiting)))
    wait = party.waiting[0][1]
    waited = have_waited([party], stall)
    if lost := [rank for rank in stall.lost if rank in party.unseen]:
        return Verdict("gone", f"NCCL cannot reach {rank_list(lost)}. {waited}", missing=lost)
    if wait.call.operation == RENDEZVOUS:
        return _rendezvous(party, waited)
    only_dumps = all(each.state == "unknown" for each in party.processes)
    if only_dumps and 0 < len(party.unseen) < len(party.waiting):  # a dead rank writes none
        headline = f"There is no dump of {rank_list(party.unseen)}. {waited}"
        return Verdict("absent", headline, stack=wait.call.stack, sure=False, missing=party.unseen)
    if party.unseen:
        headline = f"{waited} Nothing is known here of {rank_list(party.unseen)}."
        return Verdict("elsewhere", headline, stack=wait.call.stack, sure=False)
    everyone = "Every rank" if len(party.waiting) == stall.world_size else "Every rank involved"
    headline = f"{everyone} has started the same operation, and it does not finish. {waited}"
    return Verdict("network", headline, stack=wait.call.stack, sure=bool(wait.number))


def _rendezvous(party: Party, waited: str) -> Verdict:
    stack = party.waiting[0][1].call.stack
    if not party.unseen:
        return Verdict("rendezvous", f"The rendezvous does not complete. {waited}", stack=stack)
    # A node sees only its own ranks. Where most are unseen, most of those may well have come.
    sure = len(party.unseen) <= len(party.waiting)
    headline = f"No sign here of {rank_list(party.unseen)}. {waited}"
    return Verdict("rendezvous", headline, (), stack, sure=False, missing=party.unseen * sure)


def _disagreement(party: Party, stall: Stall) -> Verdict | None:
    """Ranks that are in one group's collective, but not in the same one."""
    waited = have_waited([party], stall)
    if change := departure_in(party.processes, party):
        return out_of_step(change, waited)
    number = min(wait.number or 0 for _, wait in party.waiting)
    calls = {
        id(process): wait
        for process, wait in party.waiting
        if (wait.number or 0) == number and wait.call.operation != SOME_COLLECTIVE and wait.group
    }
    compared = [each for each in party.processes if id(each) in calls]
    *odd, usual = alike(compared, lambda each: _signature(calls[id(each)])) or [[]]
    if not odd:
        return None
    theirs, expected = calls[id(odd[0][0])], calls[id(usual[0])]
    same_kind = theirs.call.operation == expected.call.operation
    shapes = [f" with {wait.shape}" if same_kind else "" for wait in (theirs, expected)]
    headline = (
        f"{who(odd[0])} called {named(theirs.call)}{shapes[0]}, "
        f"where {who(usual)} called {named(expected.call)}{shapes[1]}."
    )
    return _blaming("mismatched", headline, [*odd, usual], theirs.call.stack)


def _signature(wait: Wait) -> Hashable:
    return wait.call.operation, wait.shape if wait.call.operation in _ONE_SHAPE else None


def _ring(ring: list[Party], stall: Stall, waits: Waits) -> Verdict:
    calls = {id(process): wait.call for party in waits.parties for process, wait in party.waiting}

    def site(process: Process) -> Hashable:
        return calls[id(process)].operation, spot(calls[id(process)].stack)

    # The odd ones out are those at the line that the fewest ranks of the whole job are at.
    crowd = Counter(site(each) for each in stall.processes if id(each) in calls)
    awaited = {id(each) for party in ring for each in party.awaited}
    inside = [each for party in ring for each in party.processes if id(each) in awaited]
    sets = sorted(alike(inside, site), key=lambda same: crowd[site(same[0])])
    odd, *others = sets
    call = calls[id(odd[0])]
    if not others:
        headline = f"{subject(odd, 'waits', 'wait')} for each other in {named(call)}."
        return Verdict("reordered", headline, odd, call.stack)
    theirs = calls[id(others[-1][0])]
    headline = (
        f"{subject(odd)} in {named(call)}, while {subject(others[-1])} in {named(theirs)}. "
        "Each side waits for the other."
    )
    sure = crowd[site(odd[0])] < crowd[site(others[0][0])]
    return Verdict("reordered", headline, odd if sure else inside, call.stack, sure=sure)


def _blaming(kind: Kind, headline: str, sets: list[list[Process]], stack: Stack) -> Verdict:
    """All but the largest set are at fault. With no largest, any of them may be."""
    sure = len(sets[-2]) < len(sets[-1])
    at_fault = [each for same in (sets[:-1] if sure else sets) for each in same]
    return Verdict(kind, headline, at_fault, stack, sure=sure)
