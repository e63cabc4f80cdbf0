"""Put definitions of one release into another, with the imports and helpers that they need."""

import ast
import copy
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator

from envdoc.explain.definitions import Definition, first_line
from envdoc.explain.module import (
    Function,
    Import,
    Module,
    blocks,
    bound_by,
    bound_within,
    dotted,
    span,
)
from envdoc.explain.presence import LIKELY
from envdoc.explain.release import Place, ReleaseCode


def graft(host: ReleaseCode, donor: ReleaseCode, chosen: Iterable[Definition]) -> dict[str, str]:
    """The new text of each file of `host` that changes."""
    files = _Graft(host, donor)
    # From the top, so that a helper goes before the first that needs it. A function that is put
    # back whole brings its defaults along.
    for definition in sorted(chosen, key=lambda d: (d.own.lineno, d.kind == "function")):
        files.replace(definition)
    return files.texts()


class _Graft:
    def __init__(self, host: ReleaseCode, donor: ReleaseCode) -> None:
        self._host, self._donor = host, donor
        self._replaced: defaultdict[Module, dict[ast.stmt, str]] = defaultdict(dict)
        self._inserted: defaultdict[Module, list[tuple[int, str]]] = defaultdict(list)
        self._brought: set[tuple[str, str]] = set()
        self._lines: dict[tuple[Module, str], int] = {}  # where each global was brought to
        self._imported: list[tuple[str, Module, Module]] = []  # needed by other files
        self._whole: dict[str, str] = {}

    def replace(self, definition: Definition) -> None:
        host, donor, statement = definition.host, definition.donor, definition.replacement
        self._replaced[host][definition.own] = _text(statement, donor)
        top = next(each for each in host.body if definition.own.lineno in span(each))
        self._supply(statement, host, donor, first_line(top), definition.name.rpartition(".")[0])

    def texts(self) -> dict[str, str]:
        for name, home, source in self._imported:  # which may grow meanwhile
            self._bring_global(name, home, source, len(home.lines) + 1)
        edited = {
            module.path: self._edited(module) for module in {*self._replaced, *self._inserted}
        }
        return dict(sorted((self._whole | edited).items()))

    def _edited(self, module: Module) -> str:
        lines = [f"{line}\n" for line in module.lines] + [""]
        for statement, text in self._replaced[module].items():
            first, last = first_line(statement) - 1, span(statement)[-1]
            # What shares its lines stays, as in `if fast: SIZE = 1`. Offsets count bytes.
            before = lines[first].encode()[: statement.col_offset].decode(errors="ignore")
            after = lines[last - 1].encode()[statement.end_col_offset :].decode(errors="ignore")
            text = before + text.replace("\n", f"\n{before}") + after
            lines[first:last] = [text, *[""] * (last - first - 1)]
        for line, text in reversed(self._inserted[module]):
            lines[line - 1] = f"{text}\n{lines[line - 1]}"
        return "".join(lines)

    def _supply(self, code: ast.stmt, host: Module, donor: Module, line: int, owner: str) -> None:
        """Add what `code` reads and the host lacks: globals before `line`, members to `owner`."""
        for node in ast.walk(code):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                self._bring_global(node.id, host, donor, line)
            elif isinstance(node, ast.Attribute) and dotted(node.value) in ("self", "cls", owner):
                self._bring_member(f"{owner}.{node.attr}", host, donor, line)
            elif isinstance(node, ast.Attribute) and (module := donor.absolute(node.value)):
                self._bring_into(module, node.attr)

    def _bring_into(self, module: str, name: str) -> None:
        """For code that reads `module.name`."""
        home, source = self._host.module(module), self._donor.module(module)
        if home and source and self._host.presence(f"{module}:{name}") < LIKELY:
            self._imported.append((name, home, source))

    def _lacks(self, name: str, host: Module, donor: Module) -> bool:
        is_new = (host.path, name) not in self._brought
        self._brought.add((host.path, name))
        return is_new and name in donor.definitions and name not in host.definitions

    def _bring_global(self, name: str, host: Module, donor: Module, line: int) -> None:
        if not self._lacks(name, host, donor):
            return
        statement = donor.definitions[name]
        if isinstance(statement, Import):
            # It may be optional, or only for type checkers.
            text = (
                f"try:\n    {self._import(name, statement, donor)}\nexcept ImportError:\n    pass"
            )
        else:
            top = next(each for each in donor.body if statement.lineno in span(each))
            statement = statement if top is statement else _only_binding(name, top)
            self._supply(statement, host, donor, line, "")
            text = _text(statement, donor)
            line = max([line, *(self._bound_from(each, host) for each in _read_at_once(statement))])
        self._inserted[host].append((line, text))
        self._lines[host, name] = line

    def _bound_from(self, name: str, host: Module) -> int:
        """The first line at which a global has a value."""
        ends = (span(each).stop for each in host.body if name in bound_within(each))
        return self._lines.get((host, name)) or next(ends, 0)

    def _bring_member(self, name: str, host: Module, donor: Module, line: int) -> None:
        owner = name.rpartition(".")[0]
        into, source = host.definitions.get(owner), donor.definitions.get(owner)
        if not (isinstance(into, ast.ClassDef) and isinstance(source, ast.ClassDef)):
            return
        if self._lacks(name, host, donor) and (member := donor.definitions[name]) in source.body:
            self._supply(member, host, donor, line, owner)
            text = textwrap.indent(_text(member, donor), _margin(host, into.body[-1]))
            self._inserted[host].insert(0, (span(into)[-1] + 1, text))

    def _import(self, name: str, statement: Import, donor: Module) -> str:
        """A statement that imports just this name, from where the donor defines it."""
        origin = self._donor.origin(Place(donor, name))
        if origin.statement and not isinstance(origin.statement, Import):
            if home := self._host.file(origin.module.path):
                self._imported.append((origin.name, home, origin.module))
            else:
                self._whole[origin.module.path] = origin.module.text
            return f"from {origin.module.name} import {origin.name} as {name}"
        single = copy.copy(statement)
        single.names = [statement.names[bound_by(statement).index(name)]]
        for module in filter(None, map(self._donor.module, donor.targets(single))):
            if not self._host.file(module.path):
                self._whole[module.path] = module.text
        return ast.unparse(single)


def _read_at_once(node: ast.AST) -> Iterator[str]:
    """The names that a statement reads as it runs, unlike those in its functions' bodies."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        yield node.id
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, Function) and isinstance(child, ast.stmt)):
            yield from _read_at_once(child)


def _only_binding(name: str, compound: ast.stmt) -> ast.stmt:
    """An `if` or a `try` with its conditions, and of its statements those that bind the name."""

    class Pruner(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            if not isinstance(node, ast.stmt) or name in bound_by(node):
                return node if isinstance(node, ast.stmt) else self.generic_visit(node)
            is_simple = bound_by(node) or not any(blocks(node))
            return ast.Pass() if is_simple else self.generic_visit(node)

    pruned = Pruner().visit(copy.deepcopy(compound))
    assert isinstance(pruned, ast.stmt)
    return pruned


def _margin(module: Module, statement: ast.stmt) -> str:
    return module.lines[statement.lineno - 1][: statement.col_offset]


def _text(statement: ast.stmt, source: Module) -> str:
    """Annotations that their own file never evaluated become strings."""
    if source.imports.get("annotations") == "__future__.annotations":
        statement = copy.deepcopy(statement)
        for node in ast.walk(statement):
            field = "returns" if isinstance(node, Function) else "annotation"
            if annotation := getattr(node, field, None):
                setattr(node, field, ast.Constant(ast.unparse(annotation)))
    return ast.unparse(statement)
