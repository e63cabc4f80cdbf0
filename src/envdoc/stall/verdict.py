"""From where the ranks stand, to what kind of stall it is and who is at fault."""

from collections import defaultdict

from envdoc.stall.blame import Verdict, out_of_step
from envdoc.stall.deadlocks import deadlock
from envdoc.stall.held_up import held_up, no_one_waits
from envdoc.stall.model import Process, Stall
from envdoc.stall.order import departure
from envdoc.stall.stragglers import straggler
from envdoc.stall.waits import Waits
from envdoc.stall.wording import at_frame, overview, sentence, who


def verdict(stall: Stall) -> Verdict | None:
    if stall.course == "none":
        return _early_exit(stall) or _straggler(stall)
    if not stall.processes:
        return None
    waits = Waits(stall)
    found = held_up(stall, waits) or deadlock(stall, waits) or no_one_waits(stall)
    if found:
        found.evidence = [*overview(stall.processes, waits), *found.evidence, *stall.nccl]
    return found


def _early_exit(stall: Stall) -> Verdict | None:
    """Gloo does not hang when a rank leaves: the others fail, and it looks like their fault."""
    members: dict[tuple[str, int], list[Process]] = defaultdict(list)
    for process in stall.processes:
        for name, group in process.groups.items():
            members[name, min(group.members, default=0)].append(process)
    for (name, _), processes in members.items():
        change = departure(processes, name)
        if not change or change.how != "skipped":
            continue
        theirs, others = (side[0].groups[name].count for side in (change.odd, change.others))
        if theirs < others and all(each.state == "exited" for each in change.odd):
            return out_of_step(change, f"{who(change.odd)} then exited, and the rest failed.")
    return None


def _straggler(stall: Stall) -> Verdict | None:
    if not (late := straggler(stall.processes)):
        return None
    headline = (
        f"{who([late.process])} spends {late.share:.0%} of its time {at_frame(late.place)}. "
        + sentence(f"{who(late.others)} wait{'s' * (len(late.others) == 1)} for it")
    )
    evidence = [f"the others are in collectives for {late.waiting:.0%} of their time"]
    return Verdict("straggler", headline, [late.process], (late.place,), evidence)
