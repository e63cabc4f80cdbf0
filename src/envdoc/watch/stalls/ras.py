"""Ask NCCL's RAS, whose threads know of the ranks on every node. NCCL has had it since 2.24."""

import contextlib
import logging
import re
import socket
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import psutil
from msgspec import Struct

from envdoc.units import rank_list

logger = logging.getLogger(__name__)

_PORT = 28028
_SECONDS = 12  # it waits for the ranks that do not answer
_LONGEST_REPLY = 64 << 20
_MOST_LINES = 6
_TELLING = re.compile(r"(?m)^ *(Rank \d+ .*|Process \d+ on node .*|.*considered dead.*)")


class Status(NamedTuple):
    lines: list[str]
    lost: list[int]


class _Rank(Struct):
    rank: int
    collective_counts: dict[str, int] = {}


class _Health(Struct):
    unresponsive: bool = False
    considered_dead: bool = False


class _Missing(Struct):
    rank: int
    status: _Health


class _Communicator(Struct):
    size: int
    ranks: list[_Rank] = []
    missing_ranks: list[_Missing] = []


class _Report(Struct):
    communicators: list[_Communicator]


def status(pids: Iterable[int], world_size: int) -> Status:
    """Only a port of the job's own processes is asked, since another job may hold the usual one."""
    if address := next(filter(None, map(_listening_at, pids)), None):
        try:
            return _read(_ask(address), world_size)
        except (OSError, msgspec.DecodeError) as error:
            logger.debug("NCCL's RAS gave no answer: %s", error)
    return Status([], [])


def _listening_at(pid: int) -> tuple[str, int] | None:
    with contextlib.suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        port = process.environ().get("NCCL_RAS_ADDR", "").rpartition(":")[2] or str(_PORT)
        for each in process.net_connections("tcp"):
            if each.status == psutil.CONN_LISTEN and each.laddr and str(each.laddr[1]) == port:
                host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(each.laddr[0], each.laddr[0])
                return host, each.laddr[1]
    return None


def _ask(address: tuple[str, int]) -> str:
    with socket.create_connection(address, _SECONDS) as link, link.makefile("rb") as replies:
        link.sendall(b"SET FORMAT json\n")
        replies.readline(1 << 10)  # before 2.28.7 it refuses, and goes on in text
        link.sendall(b"VERBOSE STATUS\n")
        return replies.read(_LONGEST_REPLY).decode(errors="replace")


def _read(reply: str, world_size: int) -> Status:
    if not reply.lstrip().startswith("{"):
        # The text numbers ranks within each communicator, so it is only quoted.
        quoted = list(dict.fromkeys(_TELLING.findall(reply)))[:_MOST_LINES]
        return Status([f"NCCL: {line[:200]}" for line in quoted], [])
    # Only in a communicator of all ranks are its numbers the job's.
    found = msgspec.json.decode(reply, type=_Report).communicators
    whole = [each for each in found if each.size == world_size]
    missing = [rank for each in whole for rank in each.missing_ranks]
    lost = {m.rank for m in missing if m.status.unresponsive or m.status.considered_dead}
    lines = [f"NCCL: no answer from {rank_list(lost)}"] if lost else []
    for communicator in whole:
        counts = {each.rank: sum(each.collective_counts.values()) for each in communicator.ranks}
        most = max(counts.values(), default=0)
        if behind := [rank for rank, count in counts.items() if count < most]:
            lines.append(f"NCCL: {rank_list(behind)} started fewer than {most} collectives")
    return Status(lines[:_MOST_LINES], sorted(lost))
