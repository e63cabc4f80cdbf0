"""Subset search where many sets cannot be judged, as with pieces of two releases mixed."""

import functools
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import TypeVar

from envdoc.search.prior import cuts, hedged
from envdoc.search.subset import MinimalSet, minimal_cause
from envdoc.search.verdict import Verdict

T = TypeVar("T", bound=Hashable)

_FEW = 16  # among more, a set has further spoilers behind the one that showed
_SPOILT = 0.2  # the share of its weight that a spoiler keeps


def minimal_cure(
    weights: Mapping[T, float],
    test: Callable[[frozenset[T]], Verdict],
    spoilers: Callable[[frozenset[T]], Collection[T]] = lambda _: (),
) -> MinimalSet[T] | None:
    """The fewest items with which a failure turns into a PASS. None if no set was seen to pass.

    With no item it fails, and nothing is known of all together. A set that cannot be judged is
    halved by weight, and its heavier items are tried first. If its run points at `spoilers`, those
    are tried alone, and later. The sets that still fail are at last tried as one, since each may
    hold part of a cure.
    """
    ordered = sorted(weights, key=weights.__getitem__, reverse=True)
    masses = dict(zip(ordered, hedged([weights[item] for item in ordered]), strict=True))
    opposite = {Verdict.PASS: Verdict.FAIL, Verdict.FAIL: Verdict.PASS}
    test = functools.cache(test)

    def halves(group: list[T]) -> list[list[T]]:
        middle = cuts([masses[item] for item in group])[0] + 1
        return [group[middle:], group[:middle]]

    def narrowed(group: list[T]) -> MinimalSet[T]:
        heft = [masses[item] for item in group]
        return minimal_cause(group, lambda items: opposite.get(test(items), Verdict.SKIP), heft)

    pending = [ordered] if ordered else []
    if len(ordered) > _FEW:  # so many seldom fit together
        pending.append(halves(ordered)[1])
    harmless: set[T] = set()
    spoilt: set[T] = set()
    while pending:
        pending.sort(key=lambda group: masses[group[0]] * (_SPOILT if group[0] in spoilt else 1))
        group = pending.pop()
        verdict = test(frozenset(group))
        if verdict is Verdict.PASS:
            return narrowed(group)
        if verdict is Verdict.FAIL:
            harmless.update(group)
        elif len(group) > 1:
            aside = spoilers(frozenset(group))
            rest = [item for item in group if item not in aside] or group
            spoilt.update(set(group) - set(rest))
            pending += [[item] for item in group if item not in rest]
            is_worth_a_run = len(rest) < len(group) and len(rest) <= _FEW
            pending += [rest] if is_worth_a_run else halves(rest)
    if harmless and test(frozenset(harmless)) is Verdict.PASS:
        return narrowed([item for item in ordered if item in harmless])
    return None
