"""Sort a job's processes into ranks, their children, and the launchers that only wait for them."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass, field

from envdoc.stall.flight_recorder import add_collectives, read_dump
from envdoc.stall.model import RENDEZVOUS, SOME_COLLECTIVE, Group, Process, State, Wait
from envdoc.stall.stacks import call_from, call_in, is_idle_worker, is_launcher, outline, stack_of
from envdoc.stall.stragglers import Sample, shares
from envdoc.watch.stalls.inside import Answer, Arguments
from envdoc.watch.stalls.outside import blocked_on
from envdoc.watch.stalls.sightings import Sighting

_MOST_THREADS = _MOST_CHILDREN = 3


@dataclass(eq=False)
class Member:
    """A rank, or a process that does the work of a job that has none."""

    sighting: Sighting
    rank: int | None = None
    world_size: int = 0
    children: list[Sighting] = field(default_factory=list)  # and theirs

    def describe(self) -> Process:
        process = _describe(self.sighting)
        process.rank = self.rank
        process.wait = _wait(self.sighting)
        if answer := self.sighting.answer:
            _add_groups(process, answer, self.world_size, self.sighting.answered or answer.exited)
        telling = [
            each
            for each in self.children
            if (each.stack and not is_idle_worker(each.stack)) or _state(each) == "stopped"
        ]
        telling.sort(key=lambda each: not each.answer)
        process.children = list(map(_describe, telling[:_MOST_CHILDREN]))
        return process


def census(sightings: list[Sighting], *, anything: bool) -> list[Member]:
    """Without ranks, the outermost processes that use torch, or with `anything`, that run."""
    below: dict[int, list[Sighting]] = defaultdict(list)
    for sighting in reversed(sightings):
        below[sighting.parent] += [sighting, *below[sighting.pid]]
    if members := _ranks(sightings):
        # With `mp.spawn`, one that has yet to join has no rank.
        parents = {each.sighting.parent for each in members}
        taken = {each.sighting for each in members}
        if len(members) < max(each.world_size for each in members):
            hooked = (s for s in sightings if s.answer and not is_launcher(s.stack))
            members += [Member(s) for s in hooked if s.parent in parents and s not in taken]
    else:
        workers = [s for s in sightings if not is_launcher(s.stack) or call_in(s.stack)]
        candidates = [s for s in workers if s.answer]
        if anything and not candidates:
            candidates = [s for s in workers if s.is_python] or workers[:1]
        inner = {each for candidate in candidates for each in below[candidate.pid]}
        members = [Member(each) for each in candidates if each not in inner]
    # Lightning's rank 0 is the parent of the others.
    for member in members:
        others = (m.sighting for m in members if m.sighting in below[member.sighting.pid])
        theirs = {each for other in others for each in (other, *below[other.pid])}
        member.children = [each for each in below[member.sighting.pid] if each not in theirs]
    return members


def _ranks(sightings: list[Sighting]) -> list[Member]:
    """A rank's children and its launcher may have its variables too, but they never join."""
    joined = [member for each in sightings if (member := _joined(each))]
    if len({each.rank for each in joined}) < len(joined):  # several jobs side by side
        return [Member(each.sighting) for each in joined]
    members = {each.rank: each for each in joined}
    for sighting in sightings:
        if (place := rank_and_size(sighting.variables)) and not is_launcher(sighting.stack):
            members.setdefault(place[0], Member(sighting, *place))
    return sorted(members.values(), key=lambda each: each.rank or 0)


def rank_and_size(variables: dict[str, str | None]) -> tuple[int, int] | None:
    rank, size = (variables.get(name) or "" for name in ("RANK", "WORLD_SIZE"))
    return (int(rank), int(size)) if rank.isdecimal() and size.isdecimal() else None


def _joined(sighting: Sighting) -> Member | None:
    if not (answer := sighting.answer):
        return None
    if answer.rank:
        return Member(sighting, *answer.rank)
    for given in answer.arguments:
        if given and given.rank is not None and given.world_size:
            return Member(sighting, given.rank, given.world_size)
    return None


def _describe(sighting: Sighting) -> Process:
    vitals = sighting.vitals
    return Process(
        pid=sighting.pid,
        state=_state(sighting),
        stack=outline(sighting.stack),
        threads=[outline(stack, 1) for stack in sighting.threads[:_MOST_THREADS]],
        blocked_on=blocked_on(sighting.pid, sighting.stack, vitals.status) if vitals else None,
    )


def _state(sighting: Sighting) -> State:
    answer = sighting.answer
    if not sighting.vitals:
        return "exited" if answer and answer.exited and not answer.raised else "dead"
    if sighting.vitals.is_stopped:
        return "stopped"
    if answer and (sighting.answered or answer.exited):
        return "still"
    return "gil" if (sighting.spied.holds_gil if sighting.spied else answer) else "still"


def _wait(sighting: Sighting) -> Wait | None:
    answer = sighting.answer if sighting.answered else None
    for index, stack in enumerate(sighting.stacks):
        # Another thread may wait for good, as a launcher's does to keep its rendezvous alive.
        if (call := call_in(stack)) and not (index and call.operation == RENDEZVOUS):
            given = (answer and answer.arguments and answer.arguments[index]) or Arguments()
            peer = {"send": given.dst, "recv": given.src}.get(call.operation)
            return Wait(call, given.group, shape=given.shape, peer=peer)
    return Wait(call_from(SOME_COLLECTIVE, sighting.stack)) if answer and answer.pending else None


def _add_groups(process: Process, answer: Answer, world_size: int, is_current: bool) -> None:
    for name, count in answer.counts.items():
        members = answer.members.get(name, [])
        process.groups[name] = Group([] if len(members) == world_size else members, count)
    if is_current:
        with contextlib.suppress(ValueError):  # a format that is yet to come
            add_collectives(process, list(map(read_dump, answer.dumps)))
        samples = [Sample(count, pending, stack_of(s)) for count, pending, s in answer.samples]
        process.time = shares(samples)
