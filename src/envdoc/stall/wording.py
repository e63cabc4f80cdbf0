"""Ranks and places in a few words, so that 512 ranks fit on a screen."""

import re
from collections import defaultdict
from collections.abc import Sequence

from envdoc.failure.model import Frame
from envdoc.stall.model import RENDEZVOUS, Call, Process, Stack
from envdoc.stall.stacks import is_own, place, spot
from envdoc.stall.waits import Waits
from envdoc.units import format_duration, rank_list, some

_MOST_PIDS, _MOST_ROWS, _MOST_FRAMES = 6, 6, 5
_STATES = {
    "working": "working",
    "gil": "holding the GIL",
    "stopped": "stopped",
    "exited": "exited",
    "dead": "dead",
    "unknown": "in no collective",
}


def who(processes: Sequence[Process]) -> str:
    if ranks := [each.rank for each in processes if each.rank is not None]:
        return rank_list(ranks)
    pids = some([str(each.pid) for each in processes], _MOST_PIDS)
    return f"process{'es' * (len(processes) > 1)} {pids}"


def subject(processes: Sequence[Process], singular: str = "is", plural: str = "are") -> str:
    """`rank 1 is`, `ranks 0 and 2 are`."""
    return f"{who(processes)} {singular if len(processes) == 1 else plural}"


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def duration(seconds: float) -> str:
    return format_duration(seconds).replace(".0 s", " s")


def line_of(frame: Frame) -> str:
    name = re.sub(r".*/(?!__init__\.py)", "", frame.path)
    return f"{frame.site_path or name}:{frame.line}"


def at_frame(frame: Frame) -> str:
    if frame.function == "<module>":
        return f"at {line_of(frame)}"
    return f"in `{frame.function}` ({line_of(frame)})"


def where(stack: Stack) -> str:
    """`in `load_batch` (train.py:7)`, and the library's function if it is inside one."""
    if not (frame := place(stack)):
        return "at a place that could not be read"
    inner = next((each for each in reversed(stack) if not each.is_standard), frame)
    inside = f", inside `{inner.function}` ({line_of(inner)})" if inner.site_path else ""
    return at_frame(frame) + (inside if inner != frame else "")


def named(call: Call) -> str:
    """`all_reduce (train.py:16)`."""
    frame = place(call.stack)
    name = "the rendezvous" if call.operation == RENDEZVOUS else call.operation
    return f"{name} ({line_of(frame)})" if frame else name


def trail(stack: Stack) -> str:
    """The job's own frames, and the innermost."""
    shown = [frame for frame in stack[:-1] if is_own(frame)] + list(stack[-1:])
    return " > ".join(f"{each.function} ({line_of(each)})" for each in shown[-_MOST_FRAMES:])


def overview(processes: Sequence[Process], waits: Waits) -> list[str]:
    """A line for each set of ranks that are alike, the rarest first."""
    alike: dict[tuple[str, object], list[Process]] = defaultdict(list)
    for process in processes:
        wait = waits.of(process)
        doing = f"waiting in {named(wait.call)}" if wait else _STATES.get(process.state, "still")
        alike[doing, spot(process.stack)].append(process)
    rows = []
    for (doing, _), same in sorted(alike.items(), key=lambda item: len(item[1])):
        stack = trail(same[0].stack)
        pid = f" (pid {same[0].pid})" if len(same) == 1 and same[0].rank is not None else ""
        rows.append(f"{who(same)}{pid if same[0].pid else ''}: {doing}{stack and f': {stack}'}")
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS - 2 : -1] = [f"and {len(rows) - _MOST_ROWS + 1} more sets of ranks"]
    return rows
