"""A comparison of environments as text, Markdown or JSON."""

from functools import partial

import msgspec

from envdoc.fingerprint.diff import NOTABLE, Group, Variation
from envdoc.render.escape import Quote, markdown_code, markdown_prose, printable_line
from envdoc.units import plural, some

_ALWAYS_SHOWN = 8
_MOST_SHOWN = 30
_WIDEST_COLUMN = 36

_some = partial(some, most=4)


class Comparison(msgspec.Struct):
    sources: list[str]
    variations: list[Variation]
    odd: list[int]
    notes: list[str]

    @property
    def is_pair(self) -> bool:
        return len(self.sources) == 2


def as_json(comparison: Comparison) -> str:
    def entry(variation: Variation) -> dict[str, object]:
        groups = variation.groups
        values = [
            {"value": group.value, "sources": [comparison.sources[n] for n in group.members]}
            for group in groups
        ]
        sides = {"before": groups[0].value, "after": groups[1].value}
        about = {"kind": variation.kind, "name": variation.name, "weight": variation.weight}
        return {**about, **(sides if comparison.is_pair else {"values": values})}

    document = {
        "schema": 1,
        "sources": comparison.sources,
        "odd": [comparison.sources[number] for number in comparison.odd],
        "differences": list(map(entry, comparison.variations)),
        "notes": comparison.notes,
    }
    return msgspec.json.format(msgspec.json.encode(document)).decode()


def as_text(comparison: Comparison, *, everything: bool = False) -> str:
    quote = printable_line
    shown, folded = (comparison.variations, []) if everything else _split(comparison.variations)
    blocks = [_headline(comparison, quote)]
    if shown:
        rows = _rows(comparison, shown, quote)
        if comparison.is_pair and max(map(len, rows[0])) > _WIDEST_COLUMN:
            blocks.append(f"A: {rows[0][1]}\nB: {rows[0][2]}")
            rows[0] = ["", "A", "B"]
        widths = [
            max(len(row[column]) for row in rows if len(row[column]) <= _WIDEST_COLUMN)
            for column in range(2)
        ]
        blocks.append("\n".join(_line(row, widths) for row in rows))
    if folded:
        names = _some([quote(variation.name) for variation in folded])
        blocks.append(f"{len(folded)} less likely to matter ({names}): see them with `--all`.")
    blocks += (f"Note: {quote(note)}." for note in comparison.notes)
    return "\n\n".join(blocks)


def _line(row: list[str], widths: list[int]) -> str:
    label, first, second = row
    if len(first) > widths[1]:  # such as two values of PATH, best read one above the other
        return f"{label:{widths[0]}}  {first}\n{'':{widths[0]}}  {second}"
    return f"{label:{widths[0]}}  {first:{widths[1]}}  {second}".rstrip()


def as_markdown(comparison: Comparison) -> str:
    def table(variations: list[Variation]) -> str:
        rows = _rows(comparison, variations, lambda text: markdown_code(text, in_table=True))
        rows.insert(1, ["---"] * 3)
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    shown, folded = _split(comparison.variations)
    blocks = [_headline(comparison, markdown_code)]
    if shown:
        blocks.append(table(shown))
    if folded:
        summary = f"<summary>{len(folded)} less likely to matter</summary>"
        blocks += [f"<details>{summary}", table(folded), "</details>"]
    blocks += (f"Note: {markdown_prose(note)}." for note in comparison.notes)
    return "\n\n".join(blocks)


def _split(variations: list[Variation]) -> tuple[list[Variation], list[Variation]]:
    notable = sum(variation.weight >= NOTABLE for variation in variations)
    count = max(_ALWAYS_SHOWN, min(notable, _MOST_SHOWN))
    return variations[:count], variations[count:]


def _headline(comparison: Comparison, quote: Quote) -> str:
    count = len(comparison.sources)
    if not comparison.variations:
        return f"No difference in what {'both' if count == 2 else f'all {count}'} sources tell."
    found = plural(len(comparison.variations), "difference")
    if len(comparison.variations) > 1:
        found += ", likeliest to matter first"
    if comparison.is_pair:
        return f"{found}."
    if not comparison.odd:
        return f"None of the {count} stands out from the rest. {found}."
    names = _some([quote(comparison.sources[number]) for number in comparison.odd])
    verb = "is the odd one" if len(comparison.odd) == 1 else "are the odd ones"
    return f"{names} {verb} out of {count}. {found}."


def _rows(comparison: Comparison, variations: list[Variation], quote: Quote) -> list[list[str]]:
    """A heading, then three cells for each variation."""

    def value(variation: Variation, group: Group) -> str:
        if group.value is None:
            return "(unset)" if variation.kind == "variable" else "(absent)"
        return quote(group.value) if group.value else "(empty)"

    def held(variation: Variation, group: Group) -> str:
        names = _some([quote(comparison.sources[number]) for number in group.members])
        return f"{value(variation, group)} on {names}"

    pair, count = comparison.is_pair, len(comparison.sources)
    rows = [["", *(map(quote, comparison.sources) if pair else ("most common", "others"))]]
    for variation in variations:
        first, *others = variation.groups
        label = quote(variation.name)
        if variation.kind in ("commit", "conda", "system", "import", "torch", "limit"):
            label = f"{variation.kind} {label}"
        if pair:
            rows.append([label, value(variation, first), value(variation, others[0])])
        else:
            rest = _some([held(variation, group) for group in others], separator="; ")
            rows.append(
                [label, f"{value(variation, first)} ({len(first.members)} of {count})", rest]
            )
    return rows
