"""What one Python file defines, calls and raises."""

import ast
import contextlib
import gc
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property

Function = ast.FunctionDef | ast.AsyncFunctionDef
Import = ast.Import | ast.ImportFrom


@contextlib.contextmanager
def without_gc() -> Iterator[None]:
    """For parsing many files. Syntax trees have no cycles, and looking for some adds a third."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:  # a training script that calls the API may have turned it off
            gc.enable()


class Module:
    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.text = text
        self.name = re.sub(r"(?:/__init__)?\.pyi?$", "", path).replace("/", ".")
        self.is_stub = path.endswith(".pyi")

    @cached_property
    def lines(self) -> list[str]:
        return re.split(r"\r\n?|\n", self.text)

    @cached_property
    def tree(self) -> ast.Module | None:
        """None for a file that this interpreter cannot parse, about which nothing is claimed."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                return ast.parse(self.text)
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                return None

    @property
    def body(self) -> list[ast.stmt]:
        return self.tree.body if self.tree else []

    @cached_property
    def definitions(self) -> dict[str, ast.stmt]:
        """The statement that binds each name, by qualified name."""
        found: dict[str, ast.stmt] = {}
        for name, statement in self._bindings:
            # The last `def` wins, which passes over `@overload` stubs.
            if name not in found or isinstance(statement, Function | ast.ClassDef):
                found[name] = statement
        return found

    @cached_property
    def rebound(self) -> set[str]:
        """The names that several statements bind, so that `definitions` may have the wrong one."""
        counts = Counter(name for name, statement in self._bindings if not _is_overload(statement))
        return {name for name, count in counts.items() if count > 1}

    @cached_property
    def _bindings(self) -> list[tuple[str, ast.stmt]]:
        return list(_bindings(self.body, ""))

    @cached_property
    def imports(self) -> dict[str, str]:
        """The dotted name behind each imported name, imports inside functions included."""
        # One at the top of the file comes last, and so wins.
        statements = [*_statements(self.body), *self.definitions.values()]
        return {name: target for each in statements for name, target in self._imported(each)}

    @cached_property
    def star_imports(self) -> list[str]:
        return [source for each in _statements(self.body) if (source := self.star_source(each))]

    @cached_property
    def fallbacks(self) -> set[ast.stmt]:
        """The statements under `except`."""
        attempts = (each for each in _statements(self.body) if isinstance(each, ast.Try))
        return {line for each in attempts for handler in each.handlers for line in handler.body}

    def star_source(self, statement: ast.stmt) -> str:
        return dict(self._imported(statement)).get("*", "").removesuffix(".*")

    def targets(self, statement: Import) -> Iterator[str]:
        """`a.b` for both `import a.b` and `from a import b`."""
        source = []
        if isinstance(statement, ast.ImportFrom):
            parents = self.path.split("/")[: -statement.level] if statement.level else []
            source = [*parents, *filter(None, [statement.module])]
        return (".".join([*source, alias.name]) for alias in statement.names)

    def _imported(self, statement: ast.stmt) -> Iterator[tuple[str, str]]:
        if isinstance(statement, Import):
            for alias, target in zip(statement.names, self.targets(statement), strict=True):
                top = alias.name.partition(".")[0]
                is_whole = alias.asname or isinstance(statement, ast.ImportFrom)
                yield alias.asname or top, target if is_whole else top

    def absolute(self, node: ast.expr) -> str | None:
        """The dotted name that an expression stands for, through import aliases."""
        first, dot, rest = (dotted(node) or "").partition(".")
        return self.imports[first] + dot + rest if first in self.imports else None

    def is_abstract(self, name: str) -> bool:
        code = "\n".join(self.code(self.definitions.get(name)))
        return bool(re.match(r"class .*\bABC", code) and "abstractmethod" in code)

    def function(self, name: str) -> Function | None:
        statement = self.definitions.get(name)
        return statement if isinstance(statement, Function) else None

    def function_at(self, line: int) -> str | None:
        """The outermost function or method around a line."""
        return next(
            (
                name
                for name, statement in self.definitions.items()
                if isinstance(statement, Function) and line in span(statement)
            ),
            None,
        )

    def code(self, node: ast.stmt | ast.expr | None) -> list[str]:
        """A node's lines, without its docstring."""
        if node is None:
            return []
        docstring = range(0)
        if isinstance(node, Function | ast.ClassDef) and ast.get_docstring(node, clean=False):
            docstring = span(node.body[0])
        return [self.lines[line - 1] for line in span(node) if line not in docstring]

    def uses(self, name: str) -> list[ast.expr]:
        """Where the module itself reads a global, or a member if the name is qualified."""
        scope, _, member = name.rpartition(".")
        return [
            node
            for node in (ast.walk(self.tree) if self.tree and member in self.text else ())
            if isinstance(node, ast.Attribute if scope else ast.Name)
            and last_name(node) == member
            and isinstance(getattr(node, "ctx", None), ast.Load)
        ]


def span(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def dotted(node: ast.expr) -> str | None:
    if isinstance(node, ast.Attribute) and (owner := dotted(node.value)):
        return f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def last_name(node: ast.AST | None) -> str:
    """`c` for `a.b.c` and for `a.b.c()`."""
    if isinstance(node, ast.Call):
        return last_name(node.func)
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def strings(node: ast.AST | None) -> list[str]:
    return [text for child in (ast.walk(node) if node else ()) if (text := string(child))]


def string(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def calls(node: ast.AST | None, callee: str) -> list[ast.Call]:
    children = ast.walk(node) if node else ()
    return [call for call in children if isinstance(call, ast.Call) and last_name(call) == callee]


def raise_words(statement: ast.Raise) -> frozenset[str]:
    """What a `raise` says: its exception and the words of its message."""
    words = re.findall(r"\w+", " ".join(strings(statement)) or ast.unparse(statement))
    return frozenset([last_name(statement.exc), *words])


def has_raise(node: ast.AST | None, words: frozenset[str]) -> bool:
    """Whether a `raise` says much the same, since messages get reworded."""
    raises = (child for child in (ast.walk(node) if node else ()) if isinstance(child, ast.Raise))
    return any(len(words & other) >= 0.6 * len(words | other) for other in map(raise_words, raises))


def raise_at(module: Module, line: int) -> ast.Raise | None:
    statements = _statements(module.body)
    return next((s for s in statements if isinstance(s, ast.Raise) and line in span(s)), None)


def blocks(statement: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from child.body


def _statements(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        yield statement
        yield from _statements(blocks(statement))


def _targets(statement: ast.stmt) -> Iterator[ast.expr]:
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        for target in (
            statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        ):
            yield from target.elts if isinstance(target, ast.Tuple) else [target]


def bound_by(statement: ast.stmt) -> list[str]:
    """The names to which a statement itself gives a value."""
    if isinstance(statement, Function | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, Import):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    targets = _targets(statement) if getattr(statement, "value", None) else ()
    return [target.id for target in targets if isinstance(target, ast.Name)]


def bound_within(statement: ast.stmt) -> Iterator[str]:
    """The names that a statement binds in its own scope, under any `if` or `try` too."""
    if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
        yield statement.target.id  # as with a dataclass's field
    elif names := bound_by(statement):
        yield from names
    else:
        for inner in blocks(statement):
            yield from bound_within(inner)


def _bindings(body: Iterable[ast.stmt], scope: str) -> Iterator[tuple[str, ast.stmt]]:
    for statement in body:
        declared = (target.id for target in _targets(statement) if isinstance(target, ast.Name))
        yield from ((scope + name, statement) for name in bound_by(statement) or declared)
        if isinstance(statement, ast.ClassDef):
            yield from _bindings(statement.body, f"{scope}{statement.name}.")
        elif not isinstance(statement, Function):
            yield from _bindings(blocks(statement), scope)
        elif scope:
            for inner in _statements(statement.body):
                for target in _targets(inner):
                    if isinstance(target, ast.Attribute) and dotted(target.value) == "self":
                        yield scope + target.attr, inner


def _is_overload(statement: ast.stmt) -> bool:
    return "overload" in map(last_name, getattr(statement, "decorator_list", ()))
