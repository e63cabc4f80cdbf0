"""Which changed definitions to try first, and how to tell of the one that is to blame."""

import ast
import re
from collections.abc import Collection, Iterable, Sequence

from envdoc.explain.clients import uses_in
from envdoc.explain.clue import Clue, short_diff, short_path
from envdoc.explain.definitions import Definition, defaults, essence, first_line
from envdoc.explain.module import Function, Module, span, strings
from envdoc.explain.statements import Change
from envdoc.failure.messages import mismatch_in
from envdoc.failure.model import Failure

_RECENT = 0.1  # the share of functions that count as having first run just before the end
_TELLING = 20  # characters of a message, which few other strings share


def weights(
    definitions: Sequence[Definition], failure: Failure, clients: Iterable[str]
) -> list[float]:
    """They only order the runs. `definitions` are in the order in which they first ran."""
    named = {word for text in clients for word in re.findall(r"\w+", text)}
    frames = {(frame.site_path, frame.name) for frame in failure.frames}

    def is_in_error(text: str) -> bool:
        if failure.kind == "match":  # whose message is only the part that matched
            return failure.message in text
        return text in failure.names or (len(text) >= _TELLING and text in failure.message)

    def weight(index: int, each: Definition) -> float:
        name = each.name.removesuffix(".__init__").rpartition(".")[2]
        signs = (
            (30, any(map(is_in_error, {*strings(each.own)} ^ {*strings(each.replacement)}))),
            (
                30,
                failure.kind == "metric" and f".{each.name}`" in failure.message,
            ),  # measured there
            (8, name in named),
            (8, each.kind == "defaults"),
            (4, (each.host.path, each.name.rpartition(".")[2]) in frames),
            (3, index >= (1 - _RECENT) * len(definitions)),
        )
        product = 1 + index / len(definitions)
        for factor, is_seen in signs:
            product *= factor if is_seen else 1
        return product

    return [weight(*pair) for pair in enumerate(definitions)]


def change_weights(
    changes: Sequence[Change], ran: Collection[str], clients: Iterable[str]
) -> list[float]:
    """For one file, of which the functions named in `ran` did. They only order the runs."""
    used = {use.name.rpartition(".")[2] for text in clients for use in uses_in(text)}

    def weight(change: Change) -> float:
        if change.is_function and change.names[0].rpartition(".")[2] not in ran:
            return 0.1
        return 8 if any(name.partition(".")[0] in used for name in change.names) else 1

    return list(map(weight, changes))


def raised(definition: Definition, failure: Failure) -> bool:
    """Whether the error came from this function, from what it called, or from a call to it."""
    mismatch = mismatch_in(failure)
    is_refusal = mismatch and mismatch.kind in ("keyword", "required", "arguments")
    if mismatch and is_refusal and f".{definition.name}".endswith(f".{mismatch.owner}"):
        return True
    place = definition.host.path, definition.name.rpartition(".")[2]
    frames = failure.frames[-1 if is_refusal else -2 :]
    return any((frame.site_path, frame.name) == place for frame in frames)


def definition_clue(change: Definition) -> Clue:
    """`change` has the newer release as its host."""
    old, new, where = change.other, change.own, short_path(change.host.path)
    before, after = _lines(change.donor, old), _lines(change.host, new)
    summary = f"`{change.name}` in {where} changed"
    if change.kind == "defaults" and isinstance(old, Function) and isinstance(new, Function):
        was, now = ({n: essence(value) for n, value in defaults(f).items()} for f in (old, new))
        moved = [name for name in now if was.get(name, now[name]) != now[name]]
        told = (f"of `{name}` from `{was[name]}` to `{now[name]}`" for name in moved)
        summary = f"`{change.name}` changed the default {', and '.join(told)}"
        before, after = _defaults(change.donor, old, moved), _defaults(change.host, new, moved)
    diff = short_diff(before, after)
    if _is_cut_short(diff):  # so comments and layout make way for what counts
        diff = short_diff(essence(old).splitlines(), essence(new).splitlines())
    return Clue(summary, change.host.path, diff)


def file_clue(old: Module, new: Module) -> Clue:
    """The whole file was swapped, so here an annotation or a docstring may be what matters."""
    before, after = (ast.unparse(m.tree).splitlines() if m.tree else m.lines for m in (old, new))
    if before == after:
        before, after = old.lines, new.lines
    diff = short_diff(before, after)
    if _is_cut_short(diff):  # the part that is left may well be harmless
        return Clue(f"something in {new.path} changed; the lines were not found", new.path)
    return Clue(f"{new.path} changed", new.path, diff)


def _is_cut_short(diff: str) -> bool:
    return diff.endswith("\n ...")


def _lines(module: Module, statement: ast.stmt) -> list[str]:
    return module.lines[first_line(statement) - 1 : statement.lineno - 1] + module.code(statement)


def _defaults(module: Module, function: Function, names: list[str]) -> list[str]:
    lines = {function.lineno, *(line for name in names for line in span(defaults(function)[name]))}
    return [module.lines[line - 1] for line in sorted(lines)]
