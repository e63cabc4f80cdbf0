"""The ranks that came, as rank 0 knows them, and the rounds of tests that it has them run."""

import contextlib
import logging
import socket
import threading
import time
from collections.abc import Callable, Generator, Mapping
from typing import get_args, get_type_hints

from msgspec import Struct, field

from envdoc.errors import EnvdocError
from envdoc.netcheck.control import SILENCE, Link, arrivals, as_they_come, gather
from envdoc.netcheck.messages import Cancel, Description, Dismiss, Examine, Hello, Result, Sweep
from envdoc.netcheck.model import Failure, Measurement, Rank, Ranks, Timing
from envdoc.netcheck.placement import LOOPBACK
from envdoc.units import rank_list

logger = logging.getLogger(__name__)

_FAILURES = get_args(get_type_hints(Failure)["kind"])
_IMPATIENT_AFTER = 5  # seconds


class Member(Struct):
    link: Link
    hello: Hello
    description: Description = field(default_factory=Description)


class Roster:
    def __init__(self, size: int) -> None:
        self.size = size
        self.members: dict[int, Member] = {}
        self.turned_away: dict[Link, str] = {}  # with the reason
        self.rounds: list[list[Measurement]] = []
        self._hosts: dict[str, list[int]] = {}
        self._over = threading.Event()

    @property
    def missing(self) -> list[int]:
        return [rank for rank in range(self.size) if rank not in self.members]

    def admit(self, server: socket.socket, wait: float, say: Callable[[str], None]) -> None:
        """Until all are here, or none has come for `wait` seconds."""
        latest, told = time.monotonic(), False
        batches = arrivals(server, Hello)
        for batch in batches:
            if [link for link, hello in batch.items() if self._admit(link, hello)]:
                latest = time.monotonic()
            waited = time.monotonic() - latest
            if len(self.members) == self.size or waited > wait + SILENCE * (0 not in self.members):
                break
            if waited > _IMPATIENT_AFTER and not told:
                say(f"Waiting up to {wait:g} s for {rank_list(self.missing)}")
                told = True
        if 0 not in self.members:
            raise EnvdocError("rank 0 cannot connect to itself", hint="is the `lo` interface up?")
        self.members = dict(sorted(self.members.items()))
        self._doorman = threading.Thread(target=self._turn_away, args=(batches,), daemon=True)
        self._doorman.start()

    def _admit(self, link: Link, hello: Hello) -> bool:
        if hello.size != self.size or not 0 <= hello.rank < self.size:
            reason = f"rank {hello.rank} expects {hello.size} ranks, and rank 0 {self.size}"
        elif hello.rank in self.members:
            reason = f"more than one process says that it is rank {hello.rank}"
        else:
            logger.debug("rank %d is on %s", hello.rank, hello.hostname)
            self.members[hello.rank] = Member(link, hello)
            link.send(Examine())  # while the others arrive
            return True
        self.turned_away[link] = reason
        return False

    def _turn_away(self, batches: Generator[dict[Link, Hello], None, None]) -> None:
        """One that came late and found the port closed would take rank 0 for missing."""
        with contextlib.closing(batches):
            while not self._over.is_set():
                for link, hello in next(batches).items():
                    self.turned_away[link] = f"rank {hello.rank} came after the test had begun"

    def hear_descriptions(self) -> None:
        described = gather([member.link for member in self.members.values()], Description)
        for member in self.members.values():
            member.description = described.get(member.link, member.description)
        for rank, member in self.members.items():
            self._hosts.setdefault(member.hello.host, []).append(rank)

    def host_of(self, rank: int) -> str:
        return self.members[rank].hello.host

    def address_of(self, rank: int) -> str:
        """Rank 0's host may know itself as localhost, so take the address that others reached."""
        if self.host_of(rank) != self.host_of(0):
            return self.members[rank].link.peer_address
        others = (each for each in self.members.values() if each.hello.host != self.host_of(0))
        return next((each.link.own_address for each in others), LOOPBACK)

    def record(self, rank: int) -> Rank:
        about = self.members[rank].description
        interface = about.interface_of.get(self.address_of(rank).partition("%")[0])
        mtus = {each.name: each.mtu for each in about.network.interfaces}
        return Rank(
            rank=rank,
            hostname=self.members[rank].hello.hostname,
            host=self._hosts[self.host_of(rank)][0],
            interface=interface,
            mtu=mtus.get(interface or ""),
            torch=about.version,
            backend=about.backend,
            devices=about.devices,
            error=about.error,
        )

    def run(
        self, groups: list[Ranks], variables: Mapping[int, dict[str, str]] = {}, address: str = ""
    ) -> list[Measurement]:
        """One round. Each group has a store of its own, so that no host's fault reaches all.

        It is on the group's first rank, which is sought at `address` if one is given.
        """
        links = {rank: self.members[rank].link for group in groups for rank in group}

        def order(group: Ranks, rank: int, port: int) -> None:
            local = [each for each in self._hosts[self.host_of(rank)] if each in group]
            sweep = Sweep(
                rank=group.index(rank),
                size=len(group),
                local_rank=local.index(rank),
                local_size=len(local),
                device=self._device_of(rank),
                host=LOOPBACK if group[0] in local else address or self.address_of(group[0]),
                port=port,
                variables=variables.get(rank, {}),
            )
            links[rank].send(sweep)
            busy.append(links[rank])

        busy: list[Link] = []
        whole = [group for group in groups if not any(links[rank].gone for rank in group)]
        for group in whole:
            order(group, group[0], 0)
        ports = gather(busy, int)
        for group in whole:
            for rank in group[1:] if (port := ports.get(links[group[0]], 0)) else ():
                order(group, rank, port)
        results = _results(busy, [[links[rank] for rank in group] for group in whole])
        self.rounds.append([_combined(group, links, results, variables) for group in groups])
        for each in self.rounds[-1]:
            logger.debug("round %d: %s", len(self.rounds), each)
        return self.rounds[-1]

    def dismiss(self, exit_code: int) -> None:
        self._over.set()
        self._doorman.join()
        links = [*(member.link for member in self.members.values()), *self.turned_away]
        for link in links:
            link.send(Dismiss(exit_code, self.turned_away.get(link)))
        gather(links, int)  # each closes its end; closing first could discard the order

    def _device_of(self, rank: int) -> str:
        hello, about = self.members[rank].hello, self.members[rank].description
        if not about.devices:
            return "cpu"
        local = (
            self._hosts[hello.host].index(rank) if hello.local_rank is None else hello.local_rank
        )
        # Slurm may show each rank only its own device.
        return f"{about.device}:{local % about.devices}"


def _results(busy: list[Link], groups: list[list[Link]]) -> dict[Link, Result]:
    group_of = {link: group for group in groups for link in group}
    results = {}
    for link, result in as_they_come(busy, Result):
        if result:
            results[link] = result
        while (not result or result.failure) and group_of[link]:
            group_of[link].pop().send(Cancel())
    return results


def _combined(
    group: Ranks,
    links: Mapping[int, Link],
    results: Mapping[Link, Result],
    variables: Mapping[int, dict[str, str]],
) -> Measurement:
    parts = [results[links[rank]] for rank in group if links[rank] in results]
    failures = [part.failure for part in parts if part.failure]
    failures += [
        Failure(kind="silent", rank=rank, message=gone)
        for rank in group
        if (gone := links[rank].gone)
    ]
    failure = min(failures, key=lambda each: _FAILURES.index(each.kind), default=None)
    share = 2 * (len(group) - 1) / len(group)  # of the data, that crosses each link of a ring
    return Measurement(
        ranks=group,
        timings=[
            Timing(size=size, seconds=seconds, bandwidth=round(size * share / seconds))
            for size, seconds in (parts[0].seconds.items() if parts else ())
        ],
        failure=failure,
        packets=sum(part.packets for part in parts),
        lost=sum(part.lost for part in parts),
        starved=round(min(sum(part.starved for part in parts), 1), 3),
        variables={rank: variables[rank] for rank in group if rank in variables},
    )
