"""Verdicts on a process that the others wait for, and that itself waits for no one."""

from collections.abc import Sequence

from envdoc.stall.blame import Kind, Verdict, alike, departure_in, have_waited, out_of_step
from envdoc.stall.model import Call, Process, Stall
from envdoc.stall.stacks import awaits_batch, makes_batch, spot
from envdoc.stall.waits import Waits
from envdoc.stall.wording import duration, named, sentence, subject, trail, where, who

_URGENCY: tuple[Kind, ...] = (
    "stopped", "gone", "gil", "io", "data-loader", "python", "absent", "busy",
)  # fmt: skip


def held_up(stall: Stall, waits: Waits) -> Verdict | None:
    if not (heads := waits.heads()):
        return None
    found = _state_of(heads)
    blamed = set(map(id, found.at_fault))
    direct = [party for party in waits.parties if blamed.intersection(map(id, party.awaited))]
    them = "it" if len(found.at_fault) == 1 else "them"
    found.headline += f" {have_waited(direct, stall, f'for {them}')}"
    if found.kind == "absent":  # dumps of a healthy job differ in their counts too
        found.sure = any(each.wait for party in direct for each in party.processes)
    behind = [each for party in waits.parties if party not in direct for each in party.processes]
    if behind:
        found.headline += f" {sentence(subject(behind, 'waits', 'wait') + ' in turn')}"
    if found.kind not in ("stopped", "gil", "io", "data-loader"):
        # A rank that left a collective out finishes early, and is then waited for.
        for party in direct[:1]:
            change = departure_in(party.processes + party.awaited, party)
            if change and change.how != "swapped":
                return out_of_step(change, f"Now {found.headline}")
    return found


def no_one_waits(stall: Stall) -> Verdict | None:
    """A job of one process, or one whose collectives cannot be seen."""
    living = [each for each in stall.processes if each.state not in ("exited", "dead", "unknown")]
    if not living:
        return None
    *odd, usual = alike(living, lambda each: (_kind_of(each), spot(each.stack)))
    suspects = [each for same in odd for each in same] if odd and len(usual) > 1 else living
    found = _state_of(suspects)
    if stall.seconds:
        found.headline += f" The job has not advanced for {duration(stall.seconds)}."
    found.sure = len(living) == 1 or found.kind != "python"
    return found


def _state_of(heads: Sequence[Process]) -> Verdict:
    """The most telling kind among them, and the largest set that shares a place."""
    kind = min(map(_kind_of, heads), key=_URGENCY.index)
    heads = [each for each in heads if _kind_of(each) == kind]
    same = alike(heads, lambda each: spot(each.stack))[-1]
    first, stack = same[0], same[0].stack
    evidence = [f"another thread: {trail(each)}" for each in first.threads[:2]]
    headline = {
        "python": f"{subject(same)} {where(stack)}",
        "busy": f"{subject(same)} still working {where(stack)}",
        "io": f"{subject(same)} blocked {first.blocked_on}, {where(stack)}",
        "gil": f"{subject(same, 'holds', 'hold')} the GIL {where(stack)}",
        "stopped": f"{subject(same)} stopped {where(stack)}",
        "gone": f"{subject(same, 'has', 'have')} {'died' if first.state == 'dead' else 'exited'}",
        "absent": f"{who(same)} did not reach the collective",
        "data-loader": f"{subject(same, 'waits', 'wait')} for a batch {where(stack)}",
    }[kind]
    if kind == "data-loader" and (worker := _stuck_worker(first)):
        stack = worker.stack
        how = f"blocked {worker.blocked_on}, " if worker.blocked_on else ""
        how = "stopped " if worker.state == "stopped" else how
        headline = f"a DataLoader worker of {who([first])} is {how}{where(stack)}"
        evidence.append(f"its worker (pid {worker.pid}): {trail(stack)}")
    elif kind in ("gone", "absent") and (last := _last_call(first)):
        headline += f", after {named(last)}"
        stack = last.stack
    elif kind == "python":
        children = (each for each in first.children if each.stack)
        evidence += [f"its child (pid {each.pid}): {trail(each.stack)}" for each in children][:2]
    return Verdict(kind, f"{headline}.", heads, stack, evidence)


def _kind_of(process: Process) -> Kind:
    by_state: dict[str, Kind] = {
        "stopped": "stopped", "gil": "gil", "dead": "gone", "exited": "gone",
        "unknown": "absent", "working": "busy",
    }  # fmt: skip
    if process.state in by_state:
        return by_state[process.state]
    if awaits_batch(process.stack):
        return "data-loader"
    return "io" if process.blocked_on else "python"


def _stuck_worker(process: Process) -> Process | None:
    workers = (p for p in process.children if p.state == "stopped" or makes_batch(p.stack))
    return next(workers, None)


def _last_call(process: Process) -> Call | None:
    """Only with one group is it known which came last."""
    histories = list(filter(None, map(process.history, process.groups)))
    return histories[0][max(histories[0])] if len(histories) == 1 else None
