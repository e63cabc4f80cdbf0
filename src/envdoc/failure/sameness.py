"""Whether two failures come from the same place for the same reason.

Between releases code moves and messages are reworded, so neither has to be equal. Each vouches
for the other: the closer the places, the less of the wording must be shared.

    rope.py, forward: "rope_scaling must be a dict"          is the same failure as
    rope.py, forward: "`rope_scaling` has the wrong type"    (reworded) and
    util.py, check:   "rope_scaling must be a dict"          (moved), but not as
    head.py, forward: "mat1 and mat2 shapes cannot be multiplied"

This is no equivalence: compare each failure with the one that is sought, never along a chain.
"""

import re
from enum import IntEnum

from envdoc.failure.messages import mismatch_in
from envdoc.failure.model import Failure, Frame
from envdoc.failure.wording import detail, likeness, masked, telling_words

_SOME, _HALF, _MOST = 0.25, 0.5, 0.75  # of a message's words
_DISTINCTIVE_WORDS = 3  # a message with fewer, such as "shape mismatch", could be from anywhere
_BUILT_IN = {"NoneType", "bool", "int", "float", "str", "bytes", "list", "tuple", "dict", "set"}


class _Place(IntEnum):
    ELSEWHERE = 0
    MOVED = 1  # to another file or function, by the look of the stacks
    SAME_FUNCTION = 2
    SAME_LINE = 3


def is_same(one: Failure, other: Failure) -> bool:
    if one.kind != other.kind or _name_different_things(one, other):
        return False
    if one.kind == "hang":
        return _is_same_hang(one, other)
    if _strikes_anywhere(one) and _strikes_anywhere(other) and _say_the_same(one, other):
        return True
    if one.type != other.type:
        return one.kind == "exception" and _is_retyped(one, other)
    if one.kind == "exit":
        return _is_same_exit(one, other)
    if one.check is not None or other.check is not None:  # the user's own file does not change
        return (one.check, one.function, one.cell) == (other.check, other.function, other.cell)
    if one.kind == "exception":
        return _is_same_exception(one, other)
    if one.kind == "signal" and _place(one, other) is _Place.ELSEWHERE:
        return False
    # The other kinds are what an option such as `--match` defines them to be.
    return one.kind != "signal" or likeness(one.message, other.message) >= _HALF


def _is_same_hang(one: Failure, other: Failure) -> bool:
    """A hang has no words to vouch for code that has moved. A run that was slow has no place."""
    if not (one.stack and other.stack):
        return True
    return one.check == other.check and _end_in_one_function(one, other)


def _is_same_exit(one: Failure, other: Failure) -> bool:
    """Unless its words are telling, only the call that made it sets one exit apart."""
    if one.stack and other.stack and not _say_the_same(one, other):
        here, there = one.stack[-1], other.stack[-1]
        is_users = not (here.site_path or there.site_path) and _file(here) == _file(there)
        if not _end_in_one_function(one, other) or (is_users and here.line != there.line):
            return False
    if one.check is not None or other.check is not None:
        return one.check == other.check
    return likeness(one.message, other.message) >= _HALF


def _end_in_one_function(one: Failure, other: Failure) -> bool:
    here, there = one.stack[-1], other.stack[-1]
    return (
        _in_one_function(here, there)
        or (here.name == there.name and _have_one_caller(one, other))
        or _was_extracted(one, other)
        or _was_extracted(other, one)
    )


def _name_different_things(one: Failure, other: Failure) -> bool:
    """A missing key may be an index or an id that changes with each run. An attribute is code."""
    names = [
        [masked(name) if failure.type == "KeyError" else name for name in failure.names]
        for failure in (one, other)
    ]
    return all(names) and names[0] != names[1]


def _strikes_anywhere(failure: Failure) -> bool:
    """A GPU reports its errors at some later call, and memory or stack runs out where it may."""
    is_by_chance = failure.steadiness == "chancy" or failure.type == "RecursionError"
    return failure.kind == "exception" and is_by_chance


def _say_the_same(one: Failure, other: Failure) -> bool:
    shared = telling_words(one.message) & telling_words(other.message)
    return len(shared) >= _DISTINCTIVE_WORDS and likeness(one.message, other.message) >= _MOST


def _is_retyped(one: Failure, other: Failure) -> bool:
    """As when a library gives an error a class of its own."""
    return _place(one, other) >= _Place.SAME_FUNCTION and _say_the_same(one, other)


def _reason_likeness(one: Failure, other: Failure) -> float:
    """An `assert` or `raise` with no message has only its code to say why."""
    codes = [failure.stack[-1].code for failure in (one, other) if failure.stack]
    if len(codes) == 2 and not (one.message and other.message):
        return likeness(*codes)
    return likeness(one.message, other.message)


def _is_same_exception(one: Failure, other: Failure) -> bool:
    place, alike = _place(one, other), _reason_likeness(one, other)
    details = detail(one.message), detail(other.message)
    if all(details) and likeness(*details) < _HALF:
        return False
    if one.names and other.names:
        return place > _Place.ELSEWHERE or _lack_the_same(one, other)
    if not (_is_spelled_out(one) and _is_spelled_out(other)):
        # Any line can say "index out of range", and one line can fail for many reasons.
        return place > _Place.ELSEWHERE and alike >= _HALF and _serve_the_same_call(one, other)
    if place is _Place.ELSEWHERE:
        return _say_the_same(one, other)
    # One file may hold many a `forward`, which only their callers tell apart.
    is_one_function = place is _Place.SAME_FUNCTION and _have_one_caller(one, other)
    return place is _Place.SAME_LINE or alike >= (_SOME if is_one_function else _HALF)


def _lack_the_same(one: Failure, other: Failure) -> bool:
    """A module or class that lacks a name is the place itself, whoever is first to ask for it."""
    lacking = mismatch_in(one)
    if lacking is None:
        return one.function == other.function == "<module>"  # a library or symbol, on import
    return lacking == mismatch_in(other) and lacking.owner not in _BUILT_IN


def _is_spelled_out(failure: Failure) -> bool:
    """Whether the failing statement words its own message, and does not pass on another's."""
    code = failure.stack[-1].code if failure.stack else ""
    return bool(re.search(r"""(?:^|: )(?:raise [\w.]+\(\s*(?:$|\w?["'])|assert\b.*["'(]$)""", code))


def _place(one: Failure, other: Failure) -> _Place:
    if not (one.stack and other.stack):  # nothing shows that they differ
        return _Place.MOVED
    here, there = one.stack[-1], other.stack[-1]
    if _in_one_function(here, there):
        return _Place.SAME_LINE if here.line == there.line else _Place.SAME_FUNCTION
    is_namesake = here.name == there.name
    has_moved = (
        _is_one_statement(here, there)
        or (is_namesake and "_" in here.name.strip("_"))  # `get_chat_template`, not `forward`
        or ((is_namesake or _file(here) == _file(there)) and _have_one_caller(one, other))
        or _was_extracted(one, other)
        or _was_extracted(other, one)
    )
    return _Place.MOVED if has_moved else _Place.ELSEWHERE


def _was_extracted(before: Failure, after: Failure) -> bool:
    """Whether the function that failed now fails in a helper that it calls."""
    return any(_in_one_function(before.stack[-1], frame) for frame in after.stack[-2:-1])


def _have_one_caller(one: Failure, other: Failure) -> bool:
    here, there = _caller(one), _caller(other)
    if not (here and there):
        return here is there
    return here.code == there.code if here.code and there.code else _in_one_function(here, there)


def _caller(failure: Failure) -> Frame | None:
    """Decorators and torch's `_call_impl` only hand their arguments on, for every function."""
    callers = reversed(failure.stack[:-1])
    return next((frame for frame in callers if not re.search(r"\(.*\*args", frame.code)), None)


def _serve_the_same_call(one: Failure, other: Failure) -> bool:
    """All shape errors end in torch's `linear`. Their place is the code that called into torch."""
    here, there = _client(one), _client(other)
    return not (here and there) or _in_one_function(here, there) or _is_one_statement(here, there)


def _client(failure: Failure) -> Frame | None:
    outside = (frame for frame in failure.stack if frame.package != failure.stack[-1].package)
    return next(reversed(list(outside)), None)


def _in_one_function(here: Frame, there: Frame) -> bool:
    return (_file(here), here.name) == (_file(there), there.name)


def _is_one_statement(here: Frame, there: Frame) -> bool:
    """The first line of a longer statement, such as `raise ValueError(`, says too little."""
    return here.code == there.code and not here.code.endswith("(") and here.code != ""


def _file(frame: Frame) -> str:
    """The same in every environment, checkout and temporary folder."""
    return frame.site_path or masked(re.split(r"[/\\]", frame.path)[-1])
