"""The numbers that a run gave, and how far apart two runs' numbers are."""

from __future__ import annotations

import math
from typing import Dict, List, Sequence, TypedDict

PRINTED = "printed"
LENGTH = "length"  # of a printed list, in the place of an item's index
OF_PARAMETERS = ("weights", "backward", "gradients", "update")

_RENAMED = 1e-3  # tensors of other names that agree this well are the same one
_NEXT_TO_NOTHING = 1e-6  # a printed residual below this is all rounding


class Digest(TypedDict):
    shape: list[int]
    norm: float
    sample: list[float]  # the values at places that depend only on the shape
    nans: int


class Reading(TypedDict):
    """The tensors at one place of a run, or one number that it printed."""

    kind: str  # "input", "output", "loss", PRINTED, or one of OF_PARAMETERS
    name: str  # the model's class and a module's path in it, or the pattern of a printed line
    rank: int
    step: int  # of the optimizer, from 1; for a printed number, which line of its pattern
    maker: str  # the class of the module or optimizer, or the number as it was printed
    is_part: bool  # so no result: of a larger model, or if printed, of a package's version
    rounding: float  # the relative error that means nothing here
    # By the tensors' names. A printed number's says how often its place has had that value.
    values: dict[str, Digest]


# The readings at each place, in the order in which they came.
Series = Dict[str, List[Reading]]


class Landmark(TypedDict):
    """Where the good and bad ends part: a run is bad if it is further than `limit` from `good`."""

    good: Reading
    nth: int  # of the readings at that place
    limit: float
    in_order: bool  # the same value at another turn is a difference too
    precedes: str | None  # the place of a row that came later; then that order is all that counts


def place(reading: Reading) -> str:
    return f"{reading['rank']} {reading['kind']} {reading['name']}"


def by_place(readings: Sequence[Reading]) -> Series:
    series: Series = {}
    for reading in readings:
        series.setdefault(place(reading), []).append(reading)
    return series


def error_at(series: Series, landmark: Landmark) -> float | None:
    good, nth = landmark["good"], landmark["nth"]
    others = series.get(place(good), [])
    if later := landmark["precedes"]:
        order = list(series)
        is_known = others and later in series
        return float(order.index(later) < order.index(place(good))) if is_known else None
    if landmark["in_order"] and nth < len(others):
        return error(good, others[nth])
    return error_in(series, good, nth)


def error_in(series: Series, good: Reading, nth: int) -> float | None:
    """How far a run is from the nth reading of a good one. None if it has nothing to compare.

    The same value at another turn is no difference: a release may add a warm-up call, and ranks
    print in any order.
    """
    others = series.get(place(good), [])
    aligned = error(good, others[nth]) if nth < len(others) else None
    if aligned is None or aligned <= good["rounding"]:
        return aligned
    if good["kind"] == PRINTED:
        return 0 if any(other["values"] == good["values"] for other in others) else aligned
    errors = (error(good, other) for other in others[max(nth - 4, 0) : 2 * nth + 5])
    enough = max(good["rounding"], aligned / 100)
    return min((each for each in errors if each is not None and each <= enough), default=aligned)


def error(good: Reading, other: Reading) -> float | None:
    """Relative. Parameters count as one vector, since a gradient near zero is all rounding."""
    if good["kind"] == PRINTED:
        (one,), (another,) = good["values"].values(), other["values"].values()
        return 0.0 if _are_no_results(good, other) else _apart(one, another, may_move=False)
    if not (errors := tensor_errors(good, other)):
        return None
    if good["kind"] not in OF_PARAMETERS:
        return max(errors.values())
    sizes = {n: max(good["values"][n]["norm"], _norm_of(other, n)) for n in errors}
    whole = math.hypot(*sizes.values())
    return math.hypot(*(errors[name] * sizes[name] for name in errors)) / whole if whole else 0.0


def tensor_errors(good: Reading, other: Reading) -> dict[str, float]:
    """For each tensor that has a counterpart: one of its name, or its like under another name."""
    errors, may_move = {}, good["kind"] in OF_PARAMETERS
    for name, digest in good["values"].items():
        named = other["values"].get(name)
        found = _apart(digest, named, may_move) if named else None
        if found is None or found > _RENAMED:
            alike = (each for each in other["values"].values() if each["shape"] == digest["shape"])
            nearest = min(alike, key=lambda each: abs(each["norm"] - digest["norm"]), default=None)
            moved = _apart(digest, nearest, may_move=False) if nearest else None
            found = moved if moved is not None and moved < (found or _RENAMED * 10) / 10 else found
        if found is not None:
            errors[name] = found
    return errors


def _norm_of(reading: Reading, name: str) -> float:
    return reading["values"][name]["norm"] if name in reading["values"] else 0.0


def proves_nothing(reading: Reading) -> bool:
    """A printed version or residual, which `error` lets differ by any amount."""
    is_zero = not any(digest["norm"] for digest in reading["values"].values())
    return reading["kind"] == PRINTED and not is_zero and _are_no_results(reading)


def _are_no_results(*printed: Reading) -> bool:
    digests = [digest for reading in printed for digest in reading["values"].values()]
    is_tiny = all(each["norm"] < _NEXT_TO_NOTHING and not each["nans"] for each in digests)
    return is_tiny or all(reading["is_part"] for reading in printed)


def _apart(one: Digest, other: Digest, may_move: bool) -> float | None:
    """If values `may_move`, as in a weight that is stored transposed, the norm alone may tell."""
    size = math.prod(one["shape"])
    if size != math.prod(other["shape"]):
        return None
    if one["nans"] != other["nans"]:
        return 1.0
    norm = max(one["norm"], other["norm"])
    if not norm:
        return 0.0
    by_norm = abs(one["norm"] - other["norm"]) / norm
    if one["shape"] != other["shape"]:
        return by_norm
    samples = one["sample"], other["sample"]
    scale = max(norm * math.sqrt(len(samples[0]) / size), *(math.hypot(*each) for each in samples))
    by_sample = math.dist(*samples) / scale
    is_moved = may_move and by_sample > 0.3 and by_norm < _RENAMED
    return by_norm if is_moved else max(by_norm, by_sample)
