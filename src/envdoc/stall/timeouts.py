"""Where a run hung, from the stacks that its processes printed when time ran out."""

import re
from itertools import dropwhile

from envdoc.hook import MOVING
from envdoc.stall.model import Process, Stack, Stall, Wait
from envdoc.stall.stacks import awaits_batch, call_in, is_launcher, read_faulthandler
from envdoc.stall.verdict import verdict

_PROCESS = re.compile(r"(?m)^--- (?:rank (\d+)|process \d+) ---$")
_JOINS = re.compile(r"/(?:subprocess|threading|multiprocessing/\w+|concurrent/futures/\w+)\.py$")


def hung_at(stacks: str) -> Stack:
    """The stack of the process that held up the rest. Empty if it was only slow, or is not known.

    The standard library's own frames are left off the end: a wait may be a sleep in one release and
    a lock in the next.
    """
    processes = _processes(stacks)
    stall = Stall(course="stalled", world_size=len(processes), processes=processes)
    found = verdict(stall)
    if not found or found.kind == "busy":
        return ()
    return tuple(dropwhile(lambda frame: frame.is_standard, reversed(found.stack)))[::-1]


def _processes(stacks: str) -> list[Process]:
    """The ranks, or what stands for them. The text has parents before their children."""
    _, *parts = _PROCESS.split(stacks)
    found = [_process(rank, text) for rank, text in zip(parts[::2], parts[1::2], strict=True)]
    found = [each for each in found if not _is_bystander(each.stack)]
    if any(each.rank is not None for each in found):
        found = [each for each in found if each.rank is not None]
    elif len(found) > 1 and _joins(found[0].stack) and not awaits_batch(found[0].stack):
        found = found[1:]  # it only waits for them, as `mp.spawn` does
    members: dict[object, Process] = {}
    for index, process in enumerate(found):
        is_worker = any(frame.function == "_worker_loop" for frame in process.stack)
        first = next(iter(members), 0)
        key = process.rank if process.rank is not None else first if is_worker else index
        if (member := members.setdefault(key, process)) is not process:
            member.children.append(process)
    # Only their places matter here, so any numbers will do.
    for number, process in enumerate(members.values()):
        process.rank = number
    return list(members.values())


def _process(rank: str | None, text: str) -> Process:
    main, *_ = read_faulthandler(text) or [()]
    call = call_in(main)
    return Process(
        rank=int(rank) if rank else None,
        state="working" if MOVING in text else "still",
        stack=main,
        wait=Wait(call, "0") if call else None,
    )


def _is_bystander(stack: Stack) -> bool:
    """A launcher, or one of multiprocessing's own helpers."""
    is_helper = any(re.search(r"/(?:resource_tracker|forkserver)\.py$", f.path) for f in stack[-2:])
    return not stack or is_helper or is_launcher(stack)


def _joins(stack: Stack) -> bool:
    return any(frame.is_standard and _JOINS.search(frame.path) for frame in stack[-3:])
