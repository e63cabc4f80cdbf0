"""Look at a job again and again, and keep what one look cannot show: who ended, or stood still."""

import threading
import time
from dataclasses import dataclass

import psutil

from envdoc.stall.model import RENDEZVOUS, SOME_COLLECTIVE, Process, Stall
from envdoc.stall.stacks import read_faulthandler
from envdoc.stall.waits import Waits
from envdoc.watch.stalls.census import Member, census, rank_and_size
from envdoc.watch.stalls.inside import Detail, Inside
from envdoc.watch.stalls.progress import Trace
from envdoc.watch.stalls.sightings import Sighting, hear, living, read_variables


@dataclass
class Look:
    stall: Stall
    time: float
    counts: dict[int, int]  # of the operations that each process has started
    waiting: set[tuple[int | None, str]]  # the pid and operation of each process that waits
    raised: dict[int, str]  # the processes that an exception ended, and the file that raised it
    changed: float  # when a process that the job depends on last showed progress
    worked: float  # when one last showed progress or used the CPU


class Observer:
    """`thorough` takes in processes that do not use torch, and allows a signal."""

    def __init__(
        self, root: int, inside: Inside | None, ended: threading.Event, *, thorough: bool
    ) -> None:
        self._root, self._inside, self._ended, self._thorough = root, inside, ended, thorough
        self._traces: dict[int, Trace] = {}
        self._ranks: dict[int, Member] = {}  # the latest process that had each
        # Killed before they were seen to join. A rank's own children look the same, so these count
        # only for a rank of which nothing else is known.
        self._killed: dict[int, Member] = {}

    def look(self, detail: Detail = "", *, quiet: bool) -> Look | None:
        """Unless the job is `quiet`, only what its processes say themselves is taken."""
        if not (quiet or (self._inside and self._inside.pids())):
            return None
        sightings = living(self._root)
        if self._inside:
            hear(sightings, self._inside, detail, self._ended)
        self._from_outside(sightings, detail, quiet)
        members = census(sightings, anything=self._thorough)
        dead = self._dead(members, {each.pid for each in sightings})
        if any(each.rank is not None for each in members):  # if not, the script has moved on
            members = sorted([*members, *dead], key=lambda each: each.rank or 0)
        if not members:
            return None
        stall, now = _stall_of(members), time.monotonic()
        waits = Waits(stall)
        needed = waits.heads() or [each for each in stall.processes if not waits.of(each)]
        waiting = {
            (p.pid, wait.call.operation) for party in waits.parties for p, wait in party.waiting
        }
        if not (needed or any(p.groups for p in stall.processes) or _is_rendezvous(waiting)):
            needed = stall.processes  # with no counts, it may be another collective at each look
        # A wait that is only inferred may be no wait. A real one can use the CPU, but leaves the
        # stack and variables as they are, so a change in those counts as progress.
        unsure = {pid for pid, operation in waiting if operation == SOME_COLLECTIVE}
        traces = self._follow(members, stall.processes, needed, now, quiet)
        moved = [trace.changed for pid, trace in self._traces.items() if pid in unsure]
        return Look(
            stall,
            now,
            {m.sighting.pid: sum(a.counts.values()) for m in members if (a := m.sighting.answer)},
            waiting,
            {m.sighting.pid: a.raised_in for m in dead if (a := m.sighting.answer) and a.raised},
            max([*moved, *(each.changed for each in traces)], default=0.0),
            max([*moved, *(each.worked for each in traces)], default=0.0),
        )

    def last_words(self) -> Stall | None:
        """What the ranks said as they exited."""
        members = sorted(self._dead([], set()), key=lambda each: each.rank or 0)
        return _stall_of(members) if members else None

    def _from_outside(self, sightings: list[Sighting], detail: Detail, quiet: bool) -> None:
        if quiet:
            read_variables(sightings)
        for each in (each for each in sightings if not each.answered):
            if each.answer or (quiet and (each.variables.get("RANK") or self._thorough)):
                each.spy()
                if self._inside and detail == "calls" and each.is_python and not each.stacks:
                    each.stacks = read_faulthandler(self._inside.stack_by_signal(each.pid))

    def _dead(self, members: list[Member], alive: set[int]) -> list[Member]:
        """The ranks of this attempt that have ended."""
        known = {each.sighting.pid for each in self._ranks.values()}
        for member in [*self._take_answers_of_the_dead(alive), *members]:
            if member.rank is None:
                continue
            before = self._ranks.get(member.rank)
            if before and before.sighting.pid != member.sighting.pid:
                # A restart, or the script's next job. The old ranks are no part of it.
                self._ranks = {r: m for r, m in self._ranks.items() if m.sighting.pid not in known}
                known, self._killed = set(), {}
            self._ranks[member.rank] = member
        sizes = {each.world_size for each in members}
        killed = {rank: each for rank, each in self._killed.items() if each.world_size in sizes}
        return [
            Member(Sighting(m.sighting.pid, answer=m.sighting.answer), m.rank, m.world_size)
            for m in (killed | self._ranks).values()
            if m.sighting.pid not in alive
        ]

    def _take_answers_of_the_dead(self, alive: set[int]) -> list[Member]:
        if not self._inside:
            return []
        found = []
        for pid in self._inside.pids():
            # It may have started since the processes were listed.
            if pid not in alive and not (alive and psutil.pid_exists(pid)):
                if (answer := self._inside.answer(pid)) and answer.rank:
                    found.append(Member(Sighting(pid, answer=answer), *answer.rank))
                elif answer and not answer.exited and (place := rank_and_size(answer.variables)):
                    self._killed[place[0]] = Member(Sighting(pid, answer=answer), *place)
                self._inside.forget(pid)
        return found

    def _follow(
        self,
        members: list[Member],
        processes: list[Process],
        needed: list[Process],
        now: float,
        quiet: bool,
    ) -> list[Trace]:
        """Returns the traces of those that are `needed`, and of their children."""
        traces, found = {}, []
        for member, process in zip(members, processes, strict=True):
            is_needed = any(process is each for each in needed)
            for sighting in (member.sighting, *member.children):
                if not sighting.vitals:
                    continue
                # A child that a monitor starts now and then is no sign of progress by itself.
                since = now if sighting is member.sighting else 0.0
                trace = self._traces.get(sighting.pid) or Trace(sighting.vitals, now, since, since)
                trace.follow(sighting, now, closely=quiet and is_needed and trace.seen < now)
                traces[sighting.pid] = trace
                found += [trace] * is_needed
        self._traces = traces
        return found


def _is_rendezvous(waiting: set[tuple[int | None, str]]) -> bool:
    return any(operation == RENDEZVOUS for _, operation in waiting)


def _stall_of(members: list[Member]) -> Stall:
    size = max(each.world_size for each in members)
    return Stall(course="none", world_size=size, processes=[each.describe() for each in members])
