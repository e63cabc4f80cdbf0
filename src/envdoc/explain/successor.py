"""What took the place of a name, keyword or module that a release dropped.

The last release that has it often says so in a deprecation notice. Otherwise the two releases are
compared, for a definition that was renamed or moved. The bisect and the doctor both ask here.
"""

import ast
import difflib
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from posixpath import basename, dirname
from typing import NamedTuple

from envdoc.explain.module import Function, Import, Module, last_name, string, strings
from envdoc.explain.release import Callee, Place, ReleaseCode

_ALIKE = 0.8  # the share of lines that a renamed definition or module keeps
_STILL_ALIKE = 0.5  # and the share of words that a moved one keeps
_LONGEST_NOTICE = 300
_KINDS = "class|function|method|implementation"
_DIRECTIVE = r"(?m)^\.\. deprecated::.*(?:\n+ +\S.*)+"  # Sphinx's
_DEPRECATES = re.compile(r"(?i)deprecat|will be removed|was removed|renamed|no longer")
_RECOMMENDS = re.compile(
    r"(?i:\buse|\bpass|replaced (?:by|with)|renamed(?: to)?|moved to|in favou?r of|switch to"
    r"|\bimport(?: [\w-]+){0,4}? from)"
    r"(?: [\w-]+){0,4}? (?::\w+:)?(?:[`'\"\[~-]+(?P<quoted>[A-Za-z_][\w.]*\w)"
    r"|(?P<bare>[A-Za-z]\w*(?:[._][A-Za-z]\w*)+|[A-Z]\w*[A-Z][a-z]+(?= )))"
)


class Notice(NamedTuple):
    text: str
    recommends: str | None


def notice_in(texts: Iterable[str], name: str) -> Notice | None:
    """The best of the texts that deprecate a name: "`a` is deprecated. Use `b` instead" gives b."""
    notices = []
    for text in (" ".join(each.split()) for each in texts):
        if _DEPRECATES.search(text) or text.startswith("Use "):
            advised = (match["quoted"] or match["bare"] for match in _RECOMMENDS.finditer(text))
            notices.append(Notice(text, next((each for each in advised if each != name), None)))
    short = (each for each in notices if len(each.text) <= 2 * _LONGEST_NOTICE)
    return min(short, key=lambda each: not each.recommends, default=None)


def notice_for_name(old: ReleaseCode, was: Place) -> Notice | None:
    """From a definition's decorators, its opening warnings and its docstring."""
    origin = old.origin(was)
    opener = origin.module.function(f"{origin.name}.__init__")
    word = was.name.rpartition(".")[2]
    texts: list[str] = []
    for node in (origin.statement, opener):
        if isinstance(node, Function | ast.ClassDef):
            own = (x for x in node.decorator_list if not re.search("arg|param", last_name(x)))
            subject = (
                f"{word}|This (?:{_KINDS})" if isinstance(node, Function) else f"class `{word}"
            )
            texts += map(_said_by, own)
            texts += [text for text in _warnings(ast.walk(node)) if _is_about(text, subject)]
            texts += re.findall(_DIRECTIVE, ast.get_docstring(node) or "")
    return notice_in(texts, word)


def notice_for_module(module: Module) -> Notice | None:
    """From the warnings that importing it gives."""
    return notice_in(
        _warnings(x.value for x in module.body if isinstance(x, ast.Expr)), module.name
    )


def notice_for_keyword(function: Place, keyword: str) -> Notice | None:
    """From whatever names the keyword in a function or, for `__init__`, in its class."""
    owner = function.module.definitions.get(function.name.removesuffix(".__init__"))
    nodes = list(ast.walk(owner)) if owner else []
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    for call in (each for each in calls if "deprecat" in last_name(each).lower()):
        said = {each.arg: string(each.value) for each in call.keywords}
        new_name = said.get("new_name") or said.get("new_arg_name") or said.get("new")
        if new_name and new_name.isidentifier() and keyword in strings(call):
            return Notice("", new_name) if new_name != keyword else None
    listing = (x for x in calls if "deprecat" in last_name(x).lower() and keyword in strings(x))
    texts = [text for text in _warnings(calls) if _is_about(text, keyword)]
    return notice_in([*texts, *map(_said_by, listing)], keyword)


def _warnings(nodes: Iterable[ast.AST]) -> Iterator[str]:
    calls = (node for node in nodes if isinstance(node, ast.Call))
    return (_said_by(call) for call in calls if re.search("warn|deprecat", last_name(call)))


def _is_about(text: str, subject: str) -> bool:
    """Whether its first few words hold the subject."""
    return bool(re.match(rf"\W*(?:\w+\W+){{0,5}}?(?:{subject})\b", text))


def renamed_keyword(was: Callee, now: Callee, keyword: str) -> str | None:
    """A new parameter that is spelt much like the lost one."""
    old, new = was.signature.parameters, now.signature.parameters
    gained = [name for name in new if name not in old and name.isidentifier()]
    return next(iter(difflib.get_close_matches(keyword, gained, 1, _ALIKE)), None)


def _said_by(call: ast.expr) -> str:
    """The text in a call, with `...` for what an f-string fills in."""

    def pieces(node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.FormattedValue):
            yield "..."
        elif isinstance(node, ast.JoinedStr):
            yield "".join(piece for child in node.values for piece in pieces(child))
        elif text := string(node):
            yield text
        else:
            for child in ast.iter_child_nodes(node):
                yield from pieces(child)

    return " ".join(piece for piece in pieces(call) if " " in piece)  # not versions and names


def moved_module(
    module: Module, old: ReleaseCode, new: ReleaseCode, most_files: int | None = None
) -> Module | None:
    def stem(path: str) -> str:
        return basename(path.removesuffix("/__init__.py").removesuffix(".py")).strip("_")

    lines = {line.strip() for line in module.lines} - {""}
    added = sorted(new.paths - old.paths, key=lambda path: (stem(path) != stem(module.path), path))
    best, successor = 0.0, None
    for candidate in filter(None, map(new.file, added[:most_files])):
        other = {line.strip() for line in candidate.lines} - {""}
        likeness = len(lines & other) / max(len(lines), len(other), 1)
        likeness += 0.4 * (stem(candidate.path) == stem(module.path))
        if likeness >= _ALIKE and likeness > best:
            best, successor = likeness, candidate
    return successor


def new_home(
    old: ReleaseCode, new: ReleaseCode, was: Place, most_files: int | None = None
) -> Module | None:
    """The file that now has a global's definition. A mere namesake, as in vendored code, is not.

    With `most_files`, only that many are read, from among those that are new or lie close by.
    """
    origin = old.origin(was)
    if "." in was.name or not origin.statement or isinstance(origin.statement, Import):
        return None  # It was imported from another package, so it did not move within this one.
    words = _words(origin)

    def is_it(module: Module) -> bool:
        other = _words(Place(module, origin.name))
        return len(words & other) >= _STILL_ALIKE * len(words | other)

    def had_it(path: str) -> bool:
        module = old.file(path)
        statement = module and origin.name in module.text and module.definitions.get(origin.name)
        return bool(statement) and not isinstance(statement, Import)

    among = _close_by(origin, old, new)[:most_files] if most_files else None
    # A stub may go on listing what its compiled module has lost.
    same = [] if origin.module.is_stub else [origin.module.path]
    stayed = new.defining(origin.name, variables=True, among=same)
    homes = islice(new.defining(origin.name, variables=True, among=among), 50)
    moved = (module for module in homes if not had_it(module.path) and is_it(module))
    home = next(stayed, None) or next(moved, None)
    return home if home and home.path != was.module.path else None


def _words(place: Place) -> set[str]:
    return set(re.findall(r"\w+", " ".join(place.module.code(place.statement))))


def _close_by(origin: Place, old: ReleaseCode, new: ReleaseCode) -> list[str]:
    here = origin.module.path

    def distance(path: str) -> tuple[bool, int, bool]:
        shared = len(set(dirname(path).split("/")) & set(here.removesuffix(".py").split("/")))
        return path != here, -shared - (path not in old.paths), "util" not in path

    return sorted(sorted(path for path in new.paths if path.endswith(".py")), key=distance)


def renamed(was: Place, new: ReleaseCode) -> Place | None:
    module = new.file(was.module.path)
    if not module or was.name in module.definitions:
        return None
    if not isinstance(was.statement, Function | ast.ClassDef):
        return None
    body = was.module.code(was.statement)[1:]
    for name, statement in module.definitions.items():
        if (
            name not in was.module.definitions
            and name.rpartition(".")[0] == was.name.rpartition(".")[0]
            and type(statement) is type(was.statement)
            and len("".join(body).split()) > 1  # else any two stubs would match
            and difflib.SequenceMatcher(None, body, module.code(statement)[1:]).ratio() >= _ALIKE
        ):
            return Place(module, name)
    return None
