"""Which tags of a repository make one series, and in what order.

A repository holds many series, and the ends of a range show which is meant. Between `24.01-py3`
and `24.12-py3` lie `24.02-py3` and `24.10-py3`, but not `24.02-py2`, `24.02-py3-igpu` or `latest`.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from envdoc.errors import EnvdocError

_TAG = r"\w[\w.-]{0,127}?"
_RANGE = re.compile(
    rf"(?P<repository>[A-Za-z0-9\[][\w.:/\[\]-]*?):({_TAG})?\.\.(?:(?P=repository):)?({_TAG})?",
    re.ASCII,
)
# A commit's hash, which has no order. An eight-digit date has no letter.
_HASH = r"(?<![0-9a-z])(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{7,40}(?![0-9a-z])"
_PARTS = re.compile(rf"({_HASH})|(\d+(?:[._-](?!{_HASH})\d+)*)|(.)")
_STEPS = re.compile(r"\d+|(?<![a-z])(?:dev|a|alpha|b|beta|pre|rc)(?=\.?\d)")
_BEFORE_RELEASE = {"dev": -5, "a": -4, "alpha": -4, "b": -3, "beta": -3, "pre": -2, "rc": -2}


class TagRange(NamedTuple):
    repository: str
    left: str | None
    right: str | None

    @classmethod
    def parse(cls, text: str) -> "TagRange":
        found = _RANGE.fullmatch(text.removeprefix("docker://"))
        if not found or not (found[2] or found[3]):
            raise EnvdocError(
                f"`{text}` is not a range of images",
                hint="write `REPO:TAG..TAG`, as in `envdoc bisect image trainer:24.01..24.12`",
            )
        span = cls(*found.groups())
        unordered = [end for end in span.ends if len(natural_order(end)) < 2]
        if unordered:
            raise EnvdocError(
                f"the tag `{unordered[0]}` has no number or date to be ordered by",
                hint="compare two images with `--good docker://IMAGE --bad docker://IMAGE`",
            )
        if span.left and span.right and natural_order(span.left) >= natural_order(span.right):
            raise EnvdocError(
                f"`{span.left}` does not come before `{span.right}`",
                hint="put the older tag first, even if it is the one that fails",
            )
        return span

    @property
    def ends(self) -> list[str]:
        return [end for end in (self.left, self.right) if end]

    def series(self, tags: Iterable[str]) -> list[str]:
        """Those in the range, oldest first."""
        ends = self.ends
        shape = re.compile("|".join(map(_shape, ends, ends[::-1])))
        low, high = (natural_order(end) if end else None for end in (self.left, self.right))
        between = [
            tag
            for tag in set(filter(shape.fullmatch, tags)).difference(ends)
            if (not low or low <= natural_order(tag)) and (not high or natural_order(tag) <= high)
        ]
        between.sort(key=lambda tag: (natural_order(tag), tag))
        return list(filter(None, (self.left, *between, self.right)))


def natural_order(tag: str) -> list[int]:
    """By its numbers, so that 1.9 < 1.10rc1 < 1.10 < 1.10.1."""
    steps = _STEPS.findall(re.sub(_HASH, "", tag))
    return [*(_BEFORE_RELEASE.get(step) or int(step) for step in steps), -1]


def _shape(end: str, other: str) -> str:
    """A pattern for tags like `end`. A number that the `other` end has too, as in `py3`, stays."""
    # In an open range `other` is `end` itself, and only its first number is taken to vary.
    shared = _numbers(other)[1:] if end == other else _numbers(other)
    pattern, numbers = "", iter(_numbers(end))
    for commit, number, character in _PARTS.findall(end):
        if number and next(numbers) not in shared:
            pattern += re.sub(r"\d+", r"\\d+", re.escape(number))
        else:
            pattern += "[0-9a-f]{7,40}" if commit else re.escape(number or character)
    return pattern


def _numbers(tag: str) -> list[tuple[str, str]]:
    """Each, with the word that leads it: `("cuda", "12.1")`."""
    found, word = [], ""
    for _, number, character in _PARTS.findall(tag):
        found += [(word, number)] if number else []
        word = word + character if character.isalpha() else ""
    return found
