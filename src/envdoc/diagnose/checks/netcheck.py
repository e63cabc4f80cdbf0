"""Checks on what `envdoc netcheck` measured. The search has placed each fault; these name it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from envdoc.diagnose.checks import Observation
from envdoc.diagnose.evidence import Evidence
from envdoc.netcheck.model import (
    FIRST_LARGE_SIZE,
    INTERFACE_VARIABLES,
    TORCH_WEIGHT,
    Fault,
    Measurement,
    Netcheck,
    Oddity,
    format_rate,
)
from envdoc.units import format_size, rank_list, some

if TYPE_CHECKING:
    from envdoc.diagnose.ranking import Suspect

_GRAVE = 75  # the weight of a difference in the GPUs, their driver or Python
# What a backend's error suggests of these, the tests have settled.
_SETTLED = ("nccl-wrong-interface", "rendezvous-timeout", "collective-timeout", "peer-lost")
_LONGEST_MESSAGE = 300
_HEAVY_LOSS, _FEW_PACKETS = 0.01, 20


def review(suspect: "Suspect", measured: set[str], evidence: Evidence, check: Netcheck) -> bool:
    """The log holds the backend's errors, in which the other rules may know a cause."""
    return not suspect.symptom and suspect.rule.id not in _SETTLED


def absent(evidence: Evidence, check: Netcheck) -> Iterator[Observation]:
    if ranks := [rank for each in check.absent for rank in each.ranks]:
        lines = [f"{rank_list(each.ranks)}: {each.reason}" for each in check.absent]
        came = {rank.rank for rank in check.ranks}
        what = "stopped answering" if came.issuperset(ranks) else "did not arrive"
        if not came:
            what = "does not answer"
        who = rank_list(ranks).capitalize()
        yield Observation(*lines, *check.turned_away, ranks=ranks, who=who, what=what)


def unable(evidence: Evidence, check: Netcheck) -> Iterator[Observation]:
    by_error: dict[str, list[int]] = {}
    for rank in (rank for rank in check.ranks if rank.error):
        by_error.setdefault(_brief(rank.error or ""), []).append(rank.rank)
    if ranks := [rank for each in by_error.values() for rank in each]:
        lines = [f"{rank_list(each)}: {error}" for error, each in by_error.items()]
        yield Observation(*lines, *_differences(check, ranks), ranks=ranks, who=rank_list(ranks))


def other_torch(evidence: Evidence, check: Netcheck) -> Iterator[Observation]:
    if ranks := _with_other_torch(check):
        faults = [fault for fault in check.faults if _nature(fault, check) == "torch"]
        lines = [line for fault in faults for line in _runs(fault)]
        yield Observation(*_differences(check, ranks), *lines, ranks=ranks, who=rank_list(ranks))


def other_differences(evidence: Evidence, check: Netcheck) -> Iterator[Observation]:
    """Those of a rank that is at fault are part of that finding."""
    told = {*_with_other_torch(check), *(rank.rank for rank in check.ranks if rank.error)}
    told.update(rank for fault in check.faults if fault.scope != "group" for rank in fault.ranks)
    if odd := [each for each in check.oddities if not told.issuperset(each.ranks)]:
        ranks = sorted({rank for each in odd for rank in each.ranks})
        yield Observation(
            *map(_difference, odd),
            severity="warning" if odd[0].weight >= _GRAVE else None,
            ranks=ranks,
            who=rank_list(ranks),
        )


def unused_devices(evidence: Evidence, check: Netcheck) -> Iterator[Observation]:
    hosts: dict[int | None, list[int]] = {}
    for rank in check.ranks:
        hosts.setdefault(rank.host, []).append(rank.rank)
    seen = {rank.rank: rank.devices for rank in check.ranks}
    for ranks in hosts.values():
        if (devices := seen[ranks[0]]) > len(ranks):
            yield Observation(
                f"the host of {rank_list(ranks)} has {devices} devices", devices=devices
            )


def loss_everywhere(evidence: Evidence, check: Netcheck) -> Iterator[Observation]:
    """With no good pair to compare with, only heavy loss is worth telling."""
    run = check.overall
    if run and not check.faults and run.loss > _HEAVY_LOSS and run.lost > _FEW_PACKETS:
        yield Observation(
            f"{rank_list(run.ranks)}: {_outcome(run)}", place="the network as a whole"
        )


def faults(evidence: Evidence, check: Netcheck, nature: str) -> Iterator[Observation]:
    if not (found := [fault for fault in check.faults if _nature(fault, check) == nature]):
        return
    lines, ranks, places = [], [], []
    for fault in found:
        blamed = _blamed(fault, check)
        ranks += blamed if len(fault.units) <= 2 or blamed != fault.ranks else []
        places.append(_place(fault, blamed, check))
        lines += [*_runs(fault), *map(_attempt, fault.tried), *_differences(check, blamed)]
    first = next((fault for fault in found if fault.remedy), found[0])
    about = next((rank for rank in check.ranks if rank.rank in first.ranks and rank.mtu), None)
    yield Observation(
        *lines,
        ranks=ranks,
        place=some(places, 3, "; "),
        remedy=_advice(first),
        interface=about and about.interface,
        mtu=about and about.mtu,
        payload=about and about.mtu and about.mtu - 28,  # less the IP and ICMP headers
    )


def _nature(fault: Fault, check: Netcheck) -> str:
    if fault.trouble != "failed":
        return fault.trouble
    failures = [run.failure for run in fault.shown_by if run.failure]
    if any(each.kind == "wrong" for each in failures):
        return "wrong"
    if fault.transient:
        return "transient"
    if set(fault.ranks) & set(_with_other_torch(check)) and not fault.remedy:
        return "torch"
    sizes = {each.size for each in failures}
    if sizes == {None} and _changes_interface(fault):
        return "interface"
    if _within_one_host(fault, check) or any(each.kind == "crashed" for each in failures):
        return "other"
    return "blocked" if sizes == {None} else "mtu" if sizes == {FIRST_LARGE_SIZE} else "other"


def _changes_interface(fault: Fault) -> bool:
    return any(name in INTERFACE_VARIABLES.values() for x in fault.remedy.values() for name in x)


def _within_one_host(fault: Fault, check: Netcheck) -> bool:
    tested = set(fault.shown_by[-1].ranks)
    hosts = {rank.host for rank in check.ranks if rank.rank in tested}
    return len(hosts) == 1


def _with_other_torch(check: Netcheck) -> list[int]:
    return sorted(rank for x in check.oddities if x.weight == TORCH_WEIGHT for rank in x.ranks)


def _blamed(fault: Fault, check: Netcheck) -> list[int]:
    """Of two that fail together, the one whose setting had to change is at fault."""
    if fault.scope != "unit" and 0 < len(fault.remedy) < len(fault.shown_by[-1].ranks):
        return sorted(fault.remedy)
    return fault.ranks


def _place(fault: Fault, blamed: list[int], check: Netcheck) -> str:
    if len(blamed) == check.world_size > 2:
        return "all ranks"
    if len(fault.units) == 2 and blamed == fault.ranks:
        return f"the link between {rank_list(fault.units[0])} and {rank_list(fault.units[1])}"
    is_host = not _within_one_host(fault, check) and (
        fault.scope == "unit" or blamed != fault.ranks
    )
    return f"{'the host of ' if is_host else ''}{rank_list(blamed)}"


def _runs(fault: Fault) -> list[str]:
    """The last run of each group that showed it, and of the first few only."""
    runs = list({run.ranks: run for run in fault.shown_by}.values())
    lines = [f"{rank_list(run.ranks)}: {_outcome(run)}" for run in runs[:3]]
    if fault.usual_bandwidth and fault.trouble != "failed":
        lines.append(f"good pairs reach {format_rate(fault.usual_bandwidth)}")
    return lines


def _outcome(run: Measurement) -> str:
    if not (failure := run.failure):
        loss = f", and {run.loss:.1%} of {run.packets} packets were lost" if run.lost else ""
        return f"{format_rate(run.bandwidth)}{loss}"
    stage = f"{format_size(failure.size)} failed" if failure.size else "could not connect"
    passed = [timing.size for timing in run.timings if timing.size != failure.size]
    before = f"{format_size(passed[-1])} passed, " if passed else ""
    return f"{before}{stage} (rank {failure.rank}: {_brief(failure.message)})"


def _attempt(run: Measurement) -> str:
    outcome = "still failed" if run.failure else f"passed at {format_rate(run.bandwidth)}"
    return f"{rank_list(run.ranks)} with {_settings(run.variables)}: {outcome}"


def _advice(fault: Fault) -> str:
    """What helped the one pair that was tried should help the rest of a group that fails alike."""
    alike = {tuple(own.items()) for own in fault.remedy.values()}
    if len(fault.units) > 2 and len(alike) == 1 and len(fault.remedy) > 1:
        return " ".join(f"`{name}={value}`" for name, value in alike.pop()) + " on every rank"
    return _settings(fault.remedy)


def _settings(variables: dict[int, dict[str, str]]) -> str:
    by_setting: dict[str, list[int]] = {}
    for rank, own in variables.items():
        for name, value in own.items():
            by_setting.setdefault(f"{name}={value}", []).append(rank)
    return " and ".join(
        f"`{setting}` on {rank_list(ranks)}" for setting, ranks in by_setting.items()
    )


def _differences(check: Netcheck, ranks: list[int]) -> list[str]:
    return [_difference(each) for each in check.oddities if set(each.ranks) <= set(ranks)][:4]


def _difference(odd: Oddity) -> str:
    theirs, usual = odd.after or "absent", odd.before or "absent"
    return f"{odd.name} is {theirs} on {rank_list(odd.ranks)}, and {usual} on the rest"


def _brief(message: str) -> str:
    line = " ".join(message.split())
    return line if len(line) <= _LONGEST_MESSAGE else f"{line[:_LONGEST_MESSAGE]}..."
