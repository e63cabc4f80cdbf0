"""Where two sides' numbers part, if they do.

Only results decide that: a whole model's outputs, the gradients and weights at an optimizer's step,
and what is printed. A release may move work between modules, so what lies inside a model only says
where a difference in the results began.

Another order of summation changes the last digits, and training then makes that error grow. So a
difference is real only if it comes at a stroke: beyond rounding, beyond the noise between runs of
one side, and beyond twice the square root of the error so far: half the digits that agreed.

    step            1      2      3      4
    rounding     1e-7   3e-6   2e-4   5e-3      never real
    a change     1e-7   3e-6   4e-2             real at step 3
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from envdoc.process.standalone.readings import (
    LENGTH,
    PRINTED,
    Reading,
    Series,
    by_place,
    error,
    error_in,
    place,
    tensor_errors,
)

Run = Sequence[Reading]
_Sides = tuple[list[Series], list[Series]]

_CLEAR = 10  # times the noise
_STEADY = 1e-3  # a printed number that varies more between runs may be a time
_RANK = re.compile(r"(?i)rank[ =]?\d")
_QUALITY = re.compile(r"(?i)(?:loss|acc|accuracy|score|reward|perplexity|ppl) *$")


class Comparison(NamedTuple):
    """Of one result."""

    good: Reading
    nth: int
    error: float  # the least between any good run and any bad one
    noise: float
    tolerance: float
    in_order: bool = False  # only the order of the printed lines differs
    precedes: str | None = None  # the place of a row that now comes before it


def comparisons(good: Sequence[Run], bad: Sequence[Run]) -> Iterator[Comparison]:
    """For each result that all the runs have, in the order of the first good run."""
    sides = [by_place(run) for run in good], [by_place(run) for run in bad]
    drift = tensor_noise = 0.0
    unsteady: set[str] = set()
    for reading, nth in _results(good[0]):
        across = [_between(one, other, reading, nth) for one in sides[0] for other in sides[1]]
        pairs = (pair for side in sides for pair in combinations(side, 2))
        noise = max((_between(*pair, reading, nth) or 0 for pair in pairs), default=0)
        if reading["kind"] != PRINTED:
            noise = tensor_noise = max(noise, tensor_noise)
        elif _may_be_a_time(reading, noise):
            unsteady.add(place(reading))
        if None in across:
            continue
        least = min(each or 0 for each in across)
        tolerance = max(_rounding(reading), _CLEAR * noise, 2 * math.sqrt(drift))
        is_steady = place(reading) not in unsteady
        yield Comparison(reading, nth, least, noise, tolerance if is_steady else math.inf)
        if is_steady and least > _CLEAR * noise:
            drift = max(drift, least)


def first_difference(good: Sequence[Run], bad: Sequence[Run]) -> Comparison | None:
    real = (each for each in comparisons(good, bad) if each.error > each.tolerance)
    return next(real, None) or _first_reordering(good, bad)


def _first_reordering(good: Sequence[Run], bad: Sequence[Run]) -> Comparison | None:
    """Threads print in no order at all, so an order counts only if each side keeps to its own."""
    if any(reading["kind"] != PRINTED for reading in good[0]):
        return None
    sides = [by_place(run) for run in good], [by_place(run) for run in bad]
    rows = [reading for reading in good[0] if not _RANK.search(reading["name"])]
    bare = [reading for reading in rows if not _pattern(reading).strip("# ")]
    return _moved_values(bare, sides) or _moved_values(rows, sides) or _moved_rows(rows, sides)


def _moved_rows(rows: Run, sides: _Sides) -> Comparison | None:
    """Rows that each have words of their own, such as a name, and as many numbers."""
    firsts = {_pattern(row): row for row in reversed(rows)}
    known = {place(row): row for row in firsts.values()}
    shared = set(known).intersection(*sides[0], *sides[1])
    orders = [{tuple(name for name in run if name in shared) for run in side} for side in sides]
    if max(map(len, orders)) > 1:
        return None
    for was, now in zip(orders[0].pop(), orders[1].pop(), strict=True):
        if was != now and was.count("#") == now.count("#") and _is_moved(was, now, sides):
            return Comparison(known[was], 0, 1, 0, 0, in_order=True, precedes=now)
    return None


def _is_moved(one: str, other: str, sides: _Sides) -> bool:
    good, bad = (list(side[0]) for side in sides)
    return good.index(one) < good.index(other) and bad.index(other) < bad.index(one)


def _moved_values(rows: Run, sides: _Sides) -> Comparison | None:
    """Among rows that differ only in their numbers."""
    found = None
    for name, before in by_place(rows).items():
        orders = [{tuple(r["maker"] for r in run.get(name, [])) for run in side} for side in sides]
        if len({tuple(sorted(order)) for side in orders for order in side}) > 1:
            continue  # other numbers
        if max(map(len, orders)) > 1:
            return None
        for nth, pair in enumerate(zip(before, sides[1][0][name], strict=True)):
            if not found and (apart := error(*pair) or 0) > pair[0]["rounding"]:
                found = Comparison(pair[0], nth, apart, 0, pair[0]["rounding"], in_order=True)
    return found


def unmatched(run: Run, other: Run) -> list[Reading]:
    """The printed results of which the other run has neither the line nor the value."""
    places, texts = by_place(other), {reading["maker"] for reading in other}
    printed = (reading for reading, _ in _results(run) if reading["kind"] == PRINTED)
    return [each for each in printed if place(each) not in places and each["maker"] not in texts]


def quoted(printed: Reading) -> str:
    """With the words that lead up to it."""
    lead, item = _lead(printed)
    value = f"a list of {printed['maker']}" if item == LENGTH else printed["maker"]
    shown = f"`{(lead + value)[-80:].strip()}`"
    return f"{shown} as item {int(item) + 1}" if item.isdigit() else shown


def _pattern(printed: Reading) -> str:
    return printed["name"].partition(" ")[2]


def _lead(printed: Reading) -> tuple[str, str]:
    """The line's pattern up to a number, and which part of a list that is, if any."""
    index, _, pattern = printed["name"].partition(" ")
    field, _, item = index.partition(".")
    return "#".join(pattern.split("#")[: int(field) + 1]), item


def describe(found: Comparison, good: Run, bad: Run) -> str:
    """The place at which that difference began, its size, and what kind of change it is."""
    series = by_place(bad)
    if found.precedes:
        rows = quoted(series[found.precedes][0]), quoted(found.good)
        return f"it prints {rows[0]} before {rows[1]}: the lines are in another order"
    reading, nth = _origin(found, good, series)
    other = series[place(reading)][nth]
    if reading["kind"] == PRINTED:
        turn = f", in line {reading['step']} of that kind" if nth else ""
        moved = ": the lines are in another order" * found.in_order
        return f"it prints {quoted(other)} where it printed {reading['maker']}{turn}{moved}"
    rank = f" (rank {reading['rank']})" if any(each["rank"] for each in good) else ""
    apart = error_in(series, reading, nth)
    size = "in shape" if _is_reshaped(reading, other) else f"by {apart:.1e} of its size"
    change, subject = _subject(reading, other)
    if reading["kind"] == "weights" and not _rescaled(reading, other):
        size += ", but not in scale, as when random numbers are drawn in another order"
    return f"changed {change}: at step {reading['step']}{rank}, {subject} differs {size}"


def _subject(reading: Reading, other: Reading) -> tuple[str, str]:
    kind, (model, _, path) = reading["kind"], reading["name"].partition(".")
    errors = tensor_errors(reading, other)
    worst = max(errors, key=lambda name: errors[name], default="0")
    makers = dict.fromkeys((reading["maker"], other["maker"]))
    maker = f" ({', now '.join(makers)})" if path or len(makers) > 1 else ""
    if kind in ("input", "output"):
        which = "" if worst.isdigit() or _is_reshaped(reading, other) else f" `{worst}`"
        change = "data" if kind == "input" and not reading["is_part"] else "maths"
        return change, f"the {kind}{which} of `{path or model}`{maker}"
    if kind == "loss":
        return "maths or targets", "the loss"
    names = (kind == "weights" and _rescaled(reading, other)) or list(errors)
    largest = max(names, key=lambda n: errors.get(n, 1) * (reading["values"][n]["norm"] or 1))
    if kind == "weights":
        return "initial weights", f"`{model}`, most of all in `{largest}`,"
    most = f"most of all in `{largest.partition('.')[2]}`,"
    if kind == "update":
        return "optimizer step", f"the model after `{reading['maker']}.step`{maker}, {most}"
    return "gradients", f"the gradient, {most}"


def _rescaled(weights: Reading, other: Reading) -> list[str]:
    """Those whose norms are further apart than four times those of two random draws."""
    names = []
    for name, digest in weights["values"].items():
        norms = digest["norm"], other["values"].get(name, digest)["norm"]
        by_chance = min(4 / math.sqrt(math.prod(digest["shape"])), 0.9)
        if max(norms) - min(norms) > by_chance * max(norms):
            names.append(name)
    return names


def _numbered(run: Run) -> Iterator[tuple[Reading, int]]:
    seen: Counter[str] = Counter()
    for reading in run:
        yield reading, seen[place(reading)]
        seen[place(reading)] += 1


def _results(run: Run) -> list[tuple[Reading, int]]:
    kinds = {reading["kind"] for reading in run}
    has_fractions = any(reading["rounding"] and not reading["is_part"] for reading in run)

    def is_result(reading: Reading) -> bool:
        if reading["maker"].startswith("'"):  # a list of words is mostly of names or settings
            return not has_fractions
        if reading["kind"] == PRINTED:  # beside a model, whole numbers are mostly settings
            return kinds == {PRINTED} or bool(reading["rounding"])
        if reading["kind"] == "backward":  # a release may scale it now, or at the step
            return "gradients" not in kinds
        is_whole = reading["kind"] == "output" and not reading["is_part"]
        return is_whole or reading["kind"] in ("gradients", "update")

    numbered = list(_numbered(run))
    outermost = [(r, n) for r, n in numbered if r["kind"] == "output" and "." not in r["name"]]
    return [(r, n) for r, n in numbered if is_result(r)] or outermost[-1:]


def _between(one: Series, other: Series, reading: Reading, nth: int) -> float | None:
    own = one.get(place(reading), [])
    return error_in(other, own[nth], nth) if nth < len(own) else None


def _may_be_a_time(printed: Reading, noise: float) -> bool:
    """Or a process id, or anything else that varies for no reason of the job's."""
    if _QUALITY.search(_lead(printed)[0]):
        return False
    return noise > (max(_STEADY, printed["rounding"]) if printed["rounding"] else 0)


def _rounding(reading: Reading) -> float:
    """A lone number may be a sum whose terms cancel."""
    sizes = (len(digest["sample"]) for digest in reading["values"].values())
    is_lone = reading["kind"] == "output" and max(sizes) == 1
    return reading["rounding"] * (3 if is_lone else 1)


def _origin(found: Comparison, good: Run, bad: Series) -> tuple[Reading, int]:
    """The first reading that differs, and that no module around it has made up for."""
    suspects: list[tuple[Reading, int]] = []
    least = max(found.noise * _CLEAR, min(found.tolerance, found.error / 10))
    for reading, nth in _numbered(good if found.good["kind"] != PRINTED else []):
        if reading is found.good:
            break
        others = bad.get(place(reading), [])
        if reading["rank"] != found.good["rank"] or nth >= len(others):
            continue
        apart = error_in(bad, reading, nth)
        is_data = reading["kind"] == "input" and not reading["is_part"]
        # Data is not computed by the model, so it has none of its rounding.
        if (apart or 0) > (min(least, 1e-6) if is_data and not found.noise else least) or (
            is_data and _is_reshaped(reading, others[nth])
        ):
            suspects.append((reading, nth))
        elif apart is not None and reading["kind"] == "output":
            inside = f"{reading['name']}."
            suspects = [s for s in suspects if not f"{s[0]['name']}.".startswith(inside)]
    return suspects[0] if suspects else (found.good, found.nth)


def _is_reshaped(reading: Reading, other: Reading) -> bool:
    shared = reading["values"].keys() & other["values"].keys()
    is_data = reading["kind"] == "input" and not reading["is_part"]
    return is_data and any(
        reading["values"][name]["shape"] != other["values"][name]["shape"] for name in shared
    )
