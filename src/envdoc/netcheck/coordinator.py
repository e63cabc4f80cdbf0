"""What rank 0 does with the ranks that came: compare them, search, and try remedies."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from envdoc.netcheck.model import (
    INTERFACE_VARIABLES,
    Absence,
    Fault,
    Measurement,
    Netcheck,
    Rank,
    Ranks,
)
from envdoc.netcheck.oddities import find_oddities
from envdoc.netcheck.remedies import remedies
from envdoc.netcheck.roster import Roster
from envdoc.netcheck.search import Search
from envdoc.netcheck.verdict import Baseline
from envdoc.units import plural, rank_list, some

_MOST_LOOKED_INTO = 2  # faults, since each takes rounds of its own
_GAIN = 1.4  # in bandwidth, that a remedy for slowness must show


class Coordinator:
    def __init__(self, roster: Roster, say: Callable[[str], None]) -> None:
        self._roster, self._say = roster, say
        roster.hear_descriptions()
        self._ranks = {rank: roster.record(rank) for rank in roster.members}
        self._described = {rank: each.description for rank, each in roster.members.items()}

    def check(self) -> Netcheck:
        ranks = list(self._ranks.values())
        backend = _common_backend(ranks)
        for rank in ranks:
            if rank.backend and rank.backend != backend:
                rank.error = f"its torch can use only {rank.backend}, and the others use {backend}"
        able = [rank.rank for rank in ranks if rank.backend and not rank.error]
        result = Netcheck(world_size=self._roster.size, backend=backend, ranks=ranks)
        result.oddities = find_oddities(ranks, [x.fingerprint for x in self._described.values()])
        if able:
            hosts = self._by_host(able)
            self._say(f"Testing {plural(len(able), 'rank')} on {plural(len(hosts), 'host')}")
            units = hosts if len(hosts) > 1 else [(rank,) for rank in able]
            search = Search(units, self._run, alike=len(hosts) > 1)
            result.faults = search.faults()
            result.overall = search.overall
            result.faults = self._looked_into(result.faults + self._out_of_reach(result))
        members = self._roster.members.items()
        result.absent = [Absence(ranks=[n], reason=x.link.gone) for n, x in members if x.link.gone]
        result.turned_away = sorted(set(self._roster.turned_away.copy().values()))
        result.rounds = self._roster.rounds
        return result

    def _by_host(self, ranks: list[int]) -> list[Ranks]:
        hosts: dict[str, list[int]] = {}
        for rank in ranks:
            hosts.setdefault(self._roster.host_of(rank), []).append(rank)
        return list(map(tuple, hosts.values()))

    def _run(self, groups: list[Ranks]) -> list[Measurement]:
        results = self._roster.run(groups)
        if failed := [rank_list(each.ranks) for each in results if each.failure]:
            self._say(f"Round {len(self._roster.rounds)} failed for {some(failed, 4, '; ')}")
        return results

    def _out_of_reach(self, result: Netcheck) -> list[Fault]:
        """Ranks that passed, on an odd interface at which no other host can reach them.

        Gloo has the higher address connect to the lower, so one host on `lo` or `docker0` gets by,
        until a second joins it or the job moves to NCCL.
        """
        passed = result.overall.ranks if result.overall else ()
        faults = []
        odd = [each for each in result.oddities if each.name == INTERFACE_VARIABLES["gloo"]]
        for each in odd[:_MOST_LOOKED_INTO] if result.backend == "gloo" else ():
            first = self._ranks[each.ranks[0]]
            named = self._described[first.rank].interface_of.items()
            address = next((address for address, name in named if name == each.after), None)
            apart = (n for n in passed if n not in each.ranks and self._ranks[n].host != first.host)
            partner = next(apart, None)
            if address and partner is not None and first.rank in passed:
                (run,) = self._roster.run([(first.rank, partner)], address=address)
                if run.failure:
                    units = [tuple(each.ranks)]
                    faults.append(
                        Fault(scope="unit", units=units, trouble="failed", shown_by=[run])
                    )
        return faults

    def _looked_into(self, faults: list[Fault]) -> list[Fault]:
        # A rank that fell silent is told of as absent.
        members = self._roster.members
        faults = [x for x in faults if not any(members[rank].link.gone for rank in x.ranks)]
        first = [inner for fault in faults[:_MOST_LOOKED_INTO] for inner in self._inside(fault)]
        for fault in first[:_MOST_LOOKED_INTO]:
            if not fault.transient:
                self._try_remedies(fault)
        return first + faults[_MOST_LOOKED_INTO:]

    def _inside(self, fault: Fault) -> list[Fault]:
        """A host that fails by itself has the fault among its devices, not in the network."""
        if fault.scope != "unit" or fault.trouble != "failed" or len(fault.ranks) == 1:
            return [fault]
        inner = Search([(rank,) for rank in fault.ranks], self._run, alike=False).faults()
        inner = [each for each in inner if not each.transient]
        if inner and inner[0].ranks == fault.ranks:
            return [replace(fault, shown_by=inner[0].shown_by)]
        return inner or [fault]

    def _try_remedies(self, fault: Fault) -> None:
        bad = fault.shown_by[-1]
        rounds = self._roster.rounds
        alike = (x for each in rounds for x in each if len(x.ranks) == len(bad.ranks))
        baseline = Baseline([] if fault.trouble == "failed" else alike)
        for variables in remedies(bad, self._ranks, self._described):
            (result,) = self._roster.run([bad.ranks], variables)
            fault.tried.append(result)
            gained = fault.trouble != "slow" or result.bandwidth > _GAIN * bad.bandwidth
            if gained and not baseline.trouble(result):
                fault.remedy = variables
                return


def _common_backend(ranks: list[Rank]) -> str | None:
    """A rank that sees no device falls back to Gloo, which is no reason for the others to."""
    counts = Counter(rank.backend for rank in ranks if rank.backend)
    return max(counts, key=lambda backend: (backend != "gloo", counts[backend]), default=None)
