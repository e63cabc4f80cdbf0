"""What the searches share about priors: they order the trials, and never rule anything out."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import log2

# This much of a prior is spread evenly, so a misleading one wastes at most log2(1 / DOUBT) runs.
DOUBT = 0.15


def hedged(weights: Sequence[float]) -> list[float]:
    """The weights as probabilities, none of them zero."""
    total = sum(weights)
    if not total:
        return [1 / len(weights) for _ in weights]
    return [(1 - DOUBT) * weight / total + DOUBT / len(weights) for weight in weights]


def cuts(masses: Sequence[float], count: int = 1) -> list[int]:
    """Where to cut `masses` into `count` + 1 parts of like weight. Cut `i` follows `masses[i]`."""
    sums = list(accumulate(masses))
    free = list(range(len(masses) - 1))
    chosen = []
    for part in range(1, min(count, len(free)) + 1):
        target = sums[-1] * part / (count + 1)
        above = bisect_left(free, target, key=sums.__getitem__)
        best = min(free[max(above - 1, 0) : above + 1], key=lambda cut: abs(sums[cut] - target))
        free.remove(best)
        chosen.append(best)
    return sorted(chosen)


def entropy(masses: Iterable[float]) -> float:
    """In bits. The masses need not add up to one."""
    positive = [mass for mass in masses if mass > 0]
    total = sum(positive)
    return -sum(mass / total * (log2(mass) - log2(total)) for mass in positive)
