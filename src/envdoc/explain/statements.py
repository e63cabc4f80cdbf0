"""A file's changes, name by name, for those that swapping a function or a value does not undo.

These are imports, base classes, conditions, calls at import, and whatever only one side defines.
"""

import ast
import copy
import difflib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from envdoc.explain.clue import Clue, listed, short_diff, short_path
from envdoc.explain.definitions import essence, names_read
from envdoc.explain.module import Function, Import, Module, bound_within

_HOST, _DONOR = 0, 1


@dataclass(eq=False)
class _Statement:
    node: ast.stmt
    side: int
    scope: str  # `A.` in the class `A`
    twin: "_Statement | None" = None  # the donor's, where the two are alike or one class
    members: "list[_Statement]" = field(default_factory=list)  # of a class with a twin

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(bound_within(self.node))

    @cached_property
    def outline(self) -> str:
        """What two statements share if they are twins."""
        if isinstance(self.node, ast.ClassDef):
            return f"class {self.node.name}"
        return essence(ast.Module([self.node], [])) or f"{min(self.names, default='')}: ..."


@dataclass(eq=False)
class Change:
    """The statements of one scope, from both sides, that differ and bind the same names."""

    statements: list[_Statement]
    is_heading: bool = False  # of a class: its bases, keywords and decorators

    @property
    def names(self) -> list[str]:
        return sorted({each.scope + name for each in self.statements for name in each.names})

    @property
    def is_function(self) -> bool:
        """One that the host has, and that therefore does nothing unless it runs."""
        are_functions = all(isinstance(each.node, Function) for each in self.statements)
        return are_functions and any(each.side == _HOST for each in self.statements)

    def lines(self, side: int) -> list[str]:
        if self.is_heading:
            (own,) = self.statements
            return _heading(own.twin.node if side and own.twin else own.node).splitlines()
        nodes = [each.node for each in self.statements if each.side == side]
        bare = ast.Module(nodes, [])
        return (essence(bare) or ast.unparse(bare)).splitlines()


class Statements:
    """Both files must parse."""

    def __init__(self, host: Module, donor: Module) -> None:
        self._sides = host, donor
        self.changes: list[Change] = []
        self._merged = self._merge(host.body, donor.body, "")
        self._reads = [names_read(ast.Module(each.body, [])) for each in self._sides]

    def mixed(self, chosen: Collection[Change]) -> str:
        """The host's file with the donor's side of these changes, and what either still needs."""
        swapped = {each: change for change in chosen for each in change.statements}
        kept = {each for each in _walk(self._merged) if (each.side == _DONOR) == (each in swapped)}
        kept |= {each for each in swapped if each.twin}
        while needed := self._needed(kept, swapped):
            kept |= needed
        futures = {ast.unparse(s) for each in self._sides for s in each.body if _is_future(s)}
        body = [*_assembled(self._merged, kept, swapped)]
        docstring = self._sides[_HOST].body[:1] if _has_docstring(self._sides[_HOST].body) else []
        return "\n".join([*map(ast.unparse, docstring), *sorted(futures), *map(ast.unparse, body)])

    def clue(self, change: Change, *, host_is_newer: bool) -> Clue:
        old, new = [change.lines(_DONOR), change.lines(_HOST)][:: 1 if host_is_newer else -1]
        path, names = self._sides[_HOST].path, change.names
        public = [name for name in names if not name.startswith("_")] or names
        what = listed(public) if names else "a statement that runs at import"
        how = "changed in" if old and new else "was added to" if new else "was removed from"
        return Clue(f"{what} {how} {short_path(path)}", path, short_diff(old, new))

    def _merge(
        self, own: Sequence[ast.stmt], other: Sequence[ast.stmt], scope: str
    ) -> list[_Statement]:
        """Both sides' statements in one order, with those that are alike listed once."""
        ours, theirs = (
            [_Statement(node, side, scope) for node in _simplified(body)]
            for side, body in enumerate((own, other))
        )
        outlines = [[each.outline for each in side] for side in (ours, theirs)]
        matcher = difflib.SequenceMatcher(None, outlines[0], outlines[1], autojunk=False)
        merged, changed = [], []
        for tag, a, b, c, d in matcher.get_opcodes():
            if tag == "equal":
                for each, twin in zip(ours[a:b], theirs[c:d], strict=True):
                    self._pair(each, twin)
                merged += ours[a:b]
            else:
                merged += ours[a:b] + theirs[c:d]
                changed.append(ours[a:b] + theirs[c:d])
        self.changes += _grouped(changed)
        return merged

    def _pair(self, own: _Statement, twin: _Statement) -> None:
        own.twin = twin
        if isinstance(own.node, ast.ClassDef) and isinstance(twin.node, ast.ClassDef):
            if _heading(own.node) != _heading(twin.node):
                self.changes.append(Change([own], is_heading=True))
            own.members = self._merge(own.node.body, twin.node.body, f"{own.scope}{own.node.name}.")

    def _needed(self, kept: set[_Statement], swapped: Collection[_Statement]) -> set[_Statement]:
        """What was left out, though a statement of its side reads it and nothing else binds it.

        A name that the other side reads without binding it is a builtin, or inherited.
        """
        reads: list[set[str]] = [set(), set()]
        for each in kept:
            shown = each.twin if each.twin and each in swapped else each
            node = _without_body(shown.node) if each.members else shown.node
            reads[shown.side] |= names_read(node)
        bound = {each.scope + name for each in kept for name in each.names}
        return {
            each
            for each in _walk(self._merged)
            if each not in kept
            for name in each.names & reads[each.side] - self._reads[1 - each.side]
            if each.scope + name not in bound
        }


def _grouped(runs: list[list[_Statement]]) -> list[Change]:
    """Statements that bind no name belong together only if they stand in the same place."""
    groups: list[list[_Statement]] = []
    for run in runs:
        if nameless := [each for each in run if not each.names]:
            groups.append(nameless)
        for statement in (each for each in run if each.names):
            joined = [g for g in groups if any(each.names & statement.names for each in g)]
            groups = [group for group in groups if group not in joined]
            groups.append([*(each for group in joined for each in group), statement])
    return [Change(sorted(group, key=lambda each: each.node.lineno)) for group in groups]


def _assembled(
    merged: list[_Statement], kept: set[_Statement], swapped: Collection[_Statement]
) -> Iterator[ast.stmt]:
    for each in (each for each in merged if each in kept):
        node = copy.copy(each.twin.node if each.twin and each in swapped else each.node)
        if each.members and isinstance(node, ast.ClassDef):
            docstring = node.body[:1] if _has_docstring(node.body) else []
            node.body = [*docstring, *_assembled(each.members, kept, swapped)] or [ast.Pass()]
        yield node


def _walk(merged: list[_Statement]) -> Iterator[_Statement]:
    for each in merged:
        yield each
        yield from _walk(each.members)


def _simplified(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """One import a name, and nothing that does nothing."""
    for statement in body:
        if isinstance(statement, Import) and not _is_future(statement):
            for alias in statement.names:
                single = copy.copy(statement)
                single.names = [alias]
                yield single
        elif not (isinstance(statement, ast.Pass | ast.ImportFrom) or _has_docstring([statement])):
            yield statement


def _without_body(node: ast.stmt) -> ast.stmt:
    bare = copy.copy(node)
    if isinstance(bare, ast.ClassDef):
        bare.body = [ast.Pass()]
    return bare


def _heading(node: ast.stmt) -> str:
    return ast.unparse(_without_body(node)).rpartition("\n")[0].strip()


def _is_future(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.module == "__future__"


def _has_docstring(body: Sequence[ast.stmt]) -> bool:
    return any(isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant) for s in body[:1])
