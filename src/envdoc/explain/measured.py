"""What changed in the functions in which a rise in time or memory was measured."""

import re
from collections.abc import Iterator

from envdoc.explain.clue import Clue
from envdoc.explain.definitions import Definition, essence
from envdoc.explain.release import ReleaseCode
from envdoc.explain.suspects import definition_clue
from envdoc.failure.model import Failure


def measured_clues(old: ReleaseCode, new: ReleaseCode, failure: Failure) -> list[Clue]:
    """None for a function that is as it was: the cause may be in any of its callers."""
    return list(map(definition_clue, _changed(old, new, failure)))


def _changed(old: ReleaseCode, new: ReleaseCode, failure: Failure) -> Iterator[Definition]:
    for name in dict.fromkeys(re.findall(r"more in `([\w.]+?)(?:\.<[^`]*)?`", failure.message)):
        was, now = old.place(name), new.place(name)
        if not (was and now and was.function and now.function):
            continue
        if essence(was.function) != essence(now.function):
            yield Definition(
                now.name, "function", now.module, was.module, now.function, was.function
            )
