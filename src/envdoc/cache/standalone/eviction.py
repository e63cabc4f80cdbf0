"""Remove entries: to keep a cache within its bound, or because the user asked."""

from __future__ import annotations

import contextlib
import math
import os
from collections import defaultdict
from typing import Callable, Iterable, Iterator, NamedTuple, Sequence

from envdoc.cache.standalone import disk, leases
from envdoc.cache.standalone.leases import Lease
from envdoc.cache.standalone.ledger import BYTECODE, Ledger, opened
from envdoc.cache.standalone.parts import DRAFT, DRAFTS, PARTS, Part, part_of

_PATIENCE = 20  # seconds to wait for another process that has the ledger
_LOW_WATER = 0.9  # of the bound: a full cache should not have to evict after every run
_CLOCK_SKEW = 3600  # between a file server's clock and this machine's


class Usage(NamedTuple):
    sizes: dict[str, int]  # by the title of each part
    others: list[str]  # what lies in the parts' folders and cannot be shown to be envdoc's
    in_use: Sequence[str] = ()  # what a prune left to running jobs
    stuck: Sequence[str] = ()  # and what it failed to remove


class Busy(Exception):
    """A search is running."""


def trim(root: str, limit: int) -> None:
    """Evict, least recently used first, if the cache is over `limit` bytes."""
    with opened(root, wait=_PATIENCE) as ledger:
        ledger.measure()
        _evict(ledger, limit, _held)


def make_room(root: str, limit: int, lease: str, spare: list[str], hurried: bool) -> list[str]:
    """`trim` during a search, whose `lease` can do without the entries `spare`. Returns what went.

    No other process would take those, since only the search knows when it can make them again.
    """
    dispensable = set(spare)

    def held(among: Iterable[Lease]) -> set[str]:
        uses = ((each.name, use.entry) for each in among for use in each.uses)
        return {entry for name, entry in uses if name != lease or entry not in dispensable}

    with contextlib.suppress(OSError), opened(root, wait=0 if hurried else _PATIENCE) as ledger:
        ledger.measure(hurried=hurried)
        return [entry for entry in _evict(ledger, limit, held) if entry in dispensable]
    return []


def keep_newest(root: str, folder: str, count: int) -> None:
    """Leave a folder `count` entries, beside those in use. It measures and waits for nothing."""
    with contextlib.suppress(OSError), opened(root, wait=0, folders=[folder]) as ledger:
        running = _running(ledger.leases)
        idle = [e for e in ledger.notes if e.startswith(f"{folder}/") and e not in running]
        idle.sort(key=lambda entry: os.lstat(f"{root}/{entry}").st_mtime)
        _remove(ledger, [[entry] for entry in idle[:-count]], _running)


def usage(root: str) -> Usage:
    with opened(root, wait=_PATIENCE) as ledger:
        ledger.measure()
        return Usage(_by_title({e: n.size for e, n in ledger.notes.items()}), ledger.others)


def prune(root: str) -> Usage:
    """Remove all that is envdoc's and not in use, and say what that was. Raises Busy."""
    with opened(root, wait=_PATIENCE) as ledger:
        if any(x.running and x.is_a_search for x in ledger.leases):
            raise Busy
        ledger.measure()
        ledger.itemise_bytecode()
        sizes = {entry: note.size for entry, note in ledger.notes.items() if entry != BYTECODE}
        group_of = _grouping(ledger)
        gone = _remove(ledger, list(map(group_of, sizes)), _running)
        left, in_use = sizes.keys() - gone, leases.running(root)
        freed = _by_title({entry: sizes[entry] for entry in gone})
        return Usage(freed, ledger.others, sorted(left & in_use), sorted(left - in_use))


def _evict(ledger: Ledger, limit: int, held: Callable[[Iterable[Lease]], set[str]]) -> list[str]:
    live = [lease for lease in ledger.leases if not lease.over]
    # No lease names drafts or bytecode, so those that a running search may have used are spared.
    began = min((x.uses[0].time for x in live if x.is_a_search), default=math.inf) - _CLOCK_SKEW
    notes = ledger.notes
    groups = [[e] for e, note in notes.items() if part_of(e) is DRAFTS and note.used < began]
    size = ledger.size - sum(notes[entry].size for [entry] in groups)
    if size > limit:
        ledger.itemise_bytecode()
        spared = {BYTECODE, *held(live), *_spared(ledger)}
        spared.update(e for e in notes if part_of(e) is DRAFTS)
        spared.update(e for e in notes if e.startswith("bytecode/") and notes[e].used >= began)
        groups += _victims(ledger, spared, size - int(limit * _LOW_WATER))
    return _remove(ledger, groups, held)


def _victims(ledger: Ledger, spared: set[str], excess: int) -> Iterator[list[str]]:
    """Groups of entries that free `excess` bytes, or as many as may go.

    An environment is links into releases. So using it counts as using them, sparing it spares
    them, and it goes before any of them does: none is left standing with a link to nothing.
    """
    notes = ledger.notes
    taken: set[str] = set()

    def turn(group: list[str]) -> tuple[bool, float, int]:
        last_use = max(notes[entry].used for entry in group)
        return not part_of(group[-1]).goes_first, last_use, len(group)

    for group in sorted(map(_grouping(ledger), notes), key=turn):
        if excess <= 0:
            break
        if spared.isdisjoint(group):
            yield group
            excess -= sum(notes[entry].size for entry in group if entry not in taken)
            taken.update(group)


def _grouping(ledger: Ledger) -> Callable[[str], list[str]]:
    """A function from an entry to all that needs it, and last the entry itself."""
    dependents = defaultdict(list)
    for entry, note in ledger.notes.items():
        for needed in note.needs:
            dependents[needed].append(entry)

    def group_of(entry: str, seen: set[str] | None = None) -> list[str]:
        seen = seen or {entry}
        group = []
        for dependent in dependents.get(entry, ()):
            if dependent not in seen:
                seen.add(dependent)
                group += group_of(dependent, seen)
        return [*group, entry]

    return group_of


def _spared(ledger: Ledger) -> Iterator[str]:
    paths: defaultdict[Part, list[str]] = defaultdict(list)
    for entry in sorted(ledger.notes, key=lambda entry: ledger.notes[entry].used):
        paths[part_of(entry)].append(f"{ledger.root}/{entry}")
    for part, own in paths.items():
        yield from (path[len(ledger.root) + 1 :] for path in part.spared(own))


def _remove(
    ledger: Ledger, groups: list[list[str]], held: Callable[[Iterable[Lease]], set[str]]
) -> list[str]:
    """Each entry vanishes at once, by a rename. The slow deleting waits until the gate is open."""
    gone: list[str] = []
    drafts = []
    if not groups:
        return gone
    with leases.gate(ledger.root) as shut:
        over = {lease.path for lease in ledger.leases if lease.over}
        in_use = held(x for x in leases.read_all(ledger.root) if x.path not in over)
        for group in filter(in_use.isdisjoint, groups if shut else ()):
            with contextlib.suppress(OSError):  # what an entry needs stays if the entry does
                for entry in filter(ledger.notes.__contains__, group):
                    drafts += _take_away(ledger.root, entry)
                    del ledger.notes[entry]
                    gone.append(entry)
    for folder in drafts:
        disk.delete_tree(folder)
    return gone


def _take_away(root: str, entry: str) -> list[str]:
    """Remove a file, or turn a folder into a draft. Returns what is then left to delete."""
    path = f"{root}/{entry}"
    if os.path.islink(path):  # envdoc makes none here, so the user has put it in an entry's place
        return []
    if os.path.isfile(path):
        os.unlink(path)
        return []
    # Within the part's folder, which may be a link to another disk.
    top = f"{root}/{entry.partition('/')[0]}" if "/" in entry else root
    draft = f"{top}/{DRAFT}{os.urandom(4).hex()}"
    os.rename(path, draft)
    return [draft]


def _held(among: Iterable[Lease]) -> set[str]:
    return {use.entry for lease in among for use in lease.uses}


def _running(among: Iterable[Lease]) -> set[str]:
    return _held(lease for lease in among if lease.running)


def _by_title(sizes: dict[str, int]) -> dict[str, int]:
    totals = dict.fromkeys((part.title for part in PARTS), 0)
    for entry, size in sizes.items():
        title = part_of(entry).title
        totals[title] = totals.get(title, 0) + size
    return {title: size for title, size in totals.items() if size}
