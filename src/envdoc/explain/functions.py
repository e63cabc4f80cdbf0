"""How a function that both releases have differs: its signature, calls, raises and body."""

import ast
from collections.abc import Collection, Iterable, Iterator

from envdoc.explain.clue import Clue, listed, short_diff, short_path
from envdoc.explain.definitions import essence
from envdoc.explain.module import Module, calls, has_raise, last_name, raise_at, raise_words, span
from envdoc.explain.release import Callee, Place
from envdoc.explain.successor import notice_for_keyword


def signature_change(was: Callee, now: Callee, about: Collection[str] | None = None) -> Clue | None:
    """Changed parameters and defaults: all of them, or those that the failure is `about`."""
    old, new = was.signature.parameters, now.signature.parameters
    changes = list(_parameter_changes(old, new, about))
    if about is None and not changes and was.signature.positional != now.signature.positional:
        changes = ["changed which arguments it takes by position"]
    if not changes:
        return None
    focus = next((name for name in about or () if old.get(name, 0) != new.get(name, 0)), "")
    diff = short_diff(_heading(was.place), _heading(now.place), focus)
    if _is_annotated_anew(was.place, now.place):
        diff = short_diff(_bare_heading(was), _bare_heading(now), focus)
    summary = f"`{now.place.name}` {' and '.join(changes[:3])}"
    notice = notice_for_keyword(was.place, focus) if focus and focus not in new else None
    if notice and notice.recommends:
        summary += f", in favour of `{notice.recommends}`"
    return Clue(summary, now.place.module.path, diff)


def _parameter_changes(
    old: dict[str, str | None], new: dict[str, str | None], about: Collection[str] | None
) -> Iterator[str]:
    names = [name for name in old | new if about is None or name in about]
    if lost := [name for name in names if name not in new]:
        yield f"no longer takes {listed(lost)}"
    if gained := [name for name in names if name not in old]:
        required = [name for name in gained if new[name] is None]
        yield f"now requires {listed(required)}" if required else f"now takes {listed(gained)}"
    for name in names:
        if name in old and name in new and old[name] != new[name]:
            if new[name] is None or old[name] is None:
                yield f"{'no longer' if new[name] else 'now'} requires `{name}`"
            else:
                yield f"changed the default of `{name}` from `{old[name]}` to `{new[name]}`"


def _heading(place: Place) -> list[str]:
    if not (function := place.function):  # a dataclass, whose fields are its parameters
        return place.module.code(place.module.definitions[place.name.rpartition(".")[0]])
    end = max(function.body[0].lineno - 1, function.lineno)
    return place.module.lines[function.lineno - 1 : end]


def _is_annotated_anew(was: Place, now: Place) -> bool:
    def annotations(place: Place) -> dict[str, str]:
        function = place.function
        nodes = ast.walk(function.args) if function else ()
        found = {each.arg: each.annotation for each in nodes if isinstance(each, ast.arg)}
        found["return"] = function.returns if function else None
        return {name: ast.dump(node) if node else "" for name, node in found.items()}

    old, new = annotations(was), annotations(now)
    return any(old[name] != new[name] for name in old.keys() & new.keys())


def _bare_heading(callee: Callee) -> list[str]:
    parameters = callee.signature.parameters.items()
    lines = (
        f"    {name}={default}," if default else f"    {name}," for name, default in parameters
    )
    return [f"def {callee.place.name.rpartition('.')[2]}(", *lines, "):"]


def call_change(was: Place, now: Place, callee: str) -> Clue | None:
    """Arguments that a function's call to `callee` gained or lost."""
    old, new = calls(was.function, callee), calls(now.function, callee)
    if not old or not new:
        return None
    old_keywords, new_keywords = (
        {
            keyword.arg or "**" + last_name(keyword.value)
            for call in side
            for keyword in call.keywords
        }
        for side in (old, new)
    )
    gained, lost = sorted(new_keywords - old_keywords), sorted(old_keywords - new_keywords)
    changes = [
        f"{verb} {listed(names)}" for verb, names in (("gained", gained), ("lost", lost)) if names
    ]
    if not changes and {len(call.args) for call in old} != {len(call.args) for call in new}:
        changes = ["passes another number of arguments"]
    if not changes:
        return None
    diff = short_diff(
        [line for call in old for line in was.module.code(call)],
        [line for call in new for line in now.module.code(call)],
    )
    summary = f"the call to `{callee}` {' and '.join(changes)}, in `{now.name}`"
    return Clue(summary, now.module.path, diff)


def raise_change(
    failing: Place, passing: Place, line: int, homes: Iterable[Module], *, fixed: bool
) -> Clue | None:
    """The `raise` that ended the run, if the passing release has none like it.

    It is sought in the same file, and in the `homes` from which its function may have moved.
    """
    statement = raise_at(failing.module, line)
    if not statement or not statement.exc:
        return None
    files = [passing.module, *(homes if failing.name and not passing.function else ())]
    if any(not each.tree or has_raise(each.tree, raise_words(statement)) for each in files):
        return None
    sides = [passing.module.code(passing.function)]
    sides.insert(0 if fixed else 1, failing.module.code(failing.function or statement))
    verb = "no longer raises" if fixed else "now raises"
    where = f"`{failing.name}` in " if failing.name else ""
    summary = f"{where}{short_path(failing.module.path)} {verb} this `{last_name(statement.exc)}`"
    # Its first line may be no more than `raise ValueError(`, as its neighbours' are.
    focus = min(map(str.strip, failing.module.code(statement)), key=failing.module.text.count)
    return Clue(summary, failing.module.path, short_diff(sides[0], sides[1], focus))


def line_change(failing: Place, passing: Place, line: int, *, fixed: bool) -> Clue | None:
    """The statement in which the error arose, if the passing release's function has none such."""
    if not failing.function or not passing.function:
        return None
    around = [s for s in ast.walk(failing.function) if isinstance(s, ast.stmt) and line in span(s)]
    if isinstance(around[-1], ast.Raise):  # it may be only reworded
        return None
    focus = essence(ast.Module(around[-1:], [])).partition("\n")[0]
    sides = [essence(each).splitlines() for each in (passing.function, failing.function)]
    if not focus or any(focus in each for each in sides[0]):
        return None
    old, new = sides[:: -1 if fixed else 1]
    summary = f"the line of `{failing.name}` in which the error arose changed"
    return Clue(summary, failing.module.path, short_diff(old, new, focus))
