"""Where a rise in time or memory lies: in a function, or failing that in something coarser."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from envdoc.process.standalone.costs import Cost, Place

_NAMED_SHARE = 0.25  # of the rise
_MOST_NAMED = 3
_SCRIPT = "__main__."  # calls everything, so it explains nothing

# From fine to coarse: the words for a spot, and which spot of that kind a place is in, if any.
_SCALES: dict[str, Callable[[Place], str]] = {
    "`{}`": lambda place: place.function,
    "importing `{}`": lambda place: place.imported,
    "what `{}` calls": lambda place: "" if place.caller.startswith(_SCRIPT) else place.caller,
    "the package `{}`": lambda place: place.function.partition(".")[0],
}


def hot_spots(good: Cost, bad: Cost) -> list[tuple[str, float]]:
    """In words, each with its part of the rise."""
    gains = {
        Place.of(text): bad["by_place"].get(text, 0) - good["by_place"].get(text, 0)
        for text in {**good["by_place"], **bad["by_place"]}
    }
    least = _NAMED_SHARE * (bad["amount"] - good["amount"])
    for words, spot_of in _SCALES.items():
        spots: dict[tuple[str, str], dict[Place, float]] = defaultdict(dict)
        for place, gain in gains.items():
            spots[spot_of(place), place.rank][place] = gain
        named = [
            (words.format(spot) + _called_by(spot, inside) + f" (rank {rank})" * bool(rank), gain)
            for (spot, rank), inside in spots.items()
            if spot and (gain := sum(inside.values())) > least
        ]
        if named:
            return sorted(named, key=lambda each: -each[1])[:_MOST_NAMED]
    return []


def _called_by(spot: str, gains: Mapping[Place, float]) -> str:
    """A function such as `Linear.forward` says little without the one that makes most use of it."""
    most = max(gains, key=lambda place: gains[place])
    is_chief = most.function == spot and gains[most] > sum(gains.values()) / 2
    is_told = is_chief and most.caller and not most.caller.startswith(_SCRIPT)
    return f", called by `{most.caller}`" if is_told else ""
