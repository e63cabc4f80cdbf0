"""Whether one release has what an error misses.

The error shows that some release lacks the name, so "no trace of it" counts as lacking here, which
it does not for a bisect's proof. The danger is a release that has the name in a way that cannot be
read, as after a package turns lazy. So a Probe learns where other releases keep it, to look there.
"""

import ast
import builtins
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from envdoc.explain.history import Sighting
from envdoc.explain.lookup.owners import Owner
from envdoc.explain.module import Function, Import, Module, dotted, last_name, string
from envdoc.explain.presence import ABSENT, LIKELY, PRESENT, by_star_import, is_dynamic
from envdoc.explain.release import Callee, Place, ReleaseCode
from envdoc.failure.messages import Mismatch
from envdoc.failure.model import Frame

HAS, TOLERATES, LACKS, NO_OWNER, UNREAD = Sighting
_MOST_NAMESAKES = 6  # files read in search of a class
_MOST_SUBPACKAGES = 50
_SUBPACKAGE = r"\w+/[a-z]\w*/__init__\.py"


class Seen(NamedTuple):
    sighting: Sighting
    owner: str | None = None  # the module that defines the class or function
    place: Place | None = None  # of the name itself, or of the function that takes the keyword


@dataclass(frozen=True)
class Probe:
    mismatch: Mismatch
    owner: Owner
    frames: tuple[Frame, ...] = ()  # those of the traceback that are in the owner's package
    homes: tuple[str, ...] = ()  # modules in which other releases define the owner
    definition: tuple[str, str] | None = None  # the path and name at which another has the name

    def having_seen(self, seen: Seen) -> "Probe":
        homes = tuple(dict.fromkeys(filter(None, (*self.homes, seen.owner))))
        place = seen.place if seen.sighting is HAS and not self.definition else None
        definition = (place.module.path, place.name) if place else self.definition
        return replace(self, homes=homes, definition=definition)

    def look(self, release: ReleaseCode) -> Seen:
        if self.mismatch.kind == "module":
            return Seen(self._module(release))
        if self.mismatch.kind in ("import", "global"):
            seen = self._global(release)
        elif not (found := self.locate(release)):
            return Seen(NO_OWNER)
        elif self.mismatch.kind == "member":
            seen = self._member(release, found)
        else:
            seen = self._call(release, found)
        # Compiled code shows only in its stub, which early releases lack.
        path = self.definition[0] if self.definition else ""
        if seen.sighting is LACKS and path.endswith(".pyi") and not release.file(path):
            return seen._replace(sighting=UNREAD)
        return seen

    def _module(self, release: ReleaseCode) -> Sighting:
        name, parent = self.mismatch.name, self.mismatch.name.rpartition(".")[0]
        if release.presence(f"{name}:") is PRESENT:
            return HAS
        if parent and release.presence(f"{parent}:") is not PRESENT:
            return NO_OWNER
        # A package with no modules of its own may stand for one under another name.
        module, folder = release.module(parent), parent.replace(".", "/") + "/"
        is_shell = sum(path.startswith(folder) for path in release.paths) == 1
        return UNREAD if parent and module and is_shell and is_dynamic(module) else LACKS

    def _global(self, release: ReleaseCode) -> Seen:
        kind, owner, name, _ = self.mismatch
        if not (module := release.module(owner)) or not (place := release.place(f"{owner}:{name}")):
            return Seen(UNREAD if release.presence(f"{owner}:") is PRESENT else NO_OWNER)
        if place.presence is not PRESENT and _is_refused(release, module, name):
            return Seen(LACKS, place=Place(module, name, ABSENT))
        if place.presence is PRESENT or (place.presence is LIKELY and place.statement):
            return Seen(HAS, place=release.origin(place))
        if release.module(f"{owner}.{name}"):
            return Seen(HAS, place=Place(module, name, PRESENT if kind == "import" else LIKELY))
        if place.presence is ABSENT:
            return Seen(LACKS, place=place)
        return Seen(self._unseen(release, module, place), place=place)

    def _unseen(self, release: ReleaseCode, module: Module, place: Place) -> Sighting:
        """Of a global that no statement binds, in a module that may get it some other way."""
        name = self.mismatch.name
        is_quoted = "__getattr__" in module.text and re.search(f"[\"']{name}[\"']", module.text)
        if place.presence is LIKELY or is_quoted:
            return TOLERATES
        stars = module.star_imports if "import *" in module.text else []
        home = release.file(self.definition[0]) if self.definition else None
        if home and any(f"{home.name}.".startswith(f"{source}.") for source in stars):
            is_defined = name in home.text and name in home.definitions
            if is_defined and by_star_import(home, name) is not ABSENT:
                return HAS
        is_foreign = any(not release.module(source.partition(".")[0]) for source in stars)
        return UNREAD if is_foreign or (name in module.text and not module.tree) else LACKS

    def locate(self, release: ReleaseCode) -> Place | None:
        """The class or function that the error names without its module."""
        head = self.owner.name.partition(".")[0]
        for module in self._places_to_look(release, head):
            if module and (head in module.text or "import *" in module.text):
                place = release.place(f"{module.name}:{head}")
                found = place and _unaliased(release, release.origin(place))
                if found and isinstance(found.statement, Function | ast.ClassDef):
                    return found
        return None

    def _places_to_look(self, release: ReleaseCode, head: str) -> Iterator[Module | None]:
        yield from map(release.module, (*self.homes, self.owner.module))
        yield from (release.file(frame.site_path) for frame in reversed(self.frames))
        word = head.lower().replace("_", "")

        def likeness(path: str) -> int:
            parts = (part.replace("_", "") for part in path[:-3].split("/")[1:])
            return max((len(part) for part in parts if len(part) > 1 and part in word), default=0)

        sources = (path for path in release.paths if path.endswith(".py") and likeness(path))
        ranked = sorted(sources, key=lambda path: (-likeness(path), "/modeling_" not in path, path))
        yield from release.defining(head, among=ranked[:_MOST_NAMESAKES])
        # A function's name seldom hints at its file, but a subpackage will export it.
        if head.islower() and self.frames and not self.homes:
            exports = sorted(p for p in release.paths if re.fullmatch(_SUBPACKAGE, p))
            yield from map(release.file, exports[:_MOST_SUBPACKAGES])

    def _member(self, release: ReleaseCode, owner: Place) -> Seen:
        name, home = self.mismatch.name, owner.module.name
        if not (place := release.place(f"{home}:{owner.name}.{name}")):
            return Seen(NO_OWNER)
        if place.presence >= LIKELY:
            return Seen(HAS if place.statement else TOLERATES, home, place)
        lineage = list(release.lineage(owner))
        if registered := next((each for each in lineage if _registers(each, name)), None):
            return Seen(HAS, home, Place(registered.module, f"{registered.name}.{name}", LIKELY))
        if any(_sets_by_name(each, name) for each in lineage):
            return Seen(TOLERATES, home, place)
        definer = self.definition[1].partition(".")[0] if self.definition else owner.name
        may_be_hidden = all(each.name != definer for each in lineage)
        return Seen(UNREAD if may_be_hidden and any(map(_is_lost, lineage)) else LACKS, home, place)

    def callee(self, release: ReleaseCode, owner: Place) -> Callee | None:
        dot, rest = self.owner.name.partition(".")[1:]
        return release.callee(f"{owner.module.name}:{owner.name}{dot}{rest}")

    def _call(self, release: ReleaseCode, owner: Place) -> Seen:
        kind, _, name, given = self.mismatch
        if not (callee := self.callee(release, owner)):
            return Seen(NO_OWNER, owner.module.name)
        signature, place = callee.signature, callee.place
        if kind == "required":
            fits = name not in signature.required
        elif kind == "arguments":
            is_open = any(re.match(r"\*\w", each) for each in signature.parameters)
            fits = is_open or given <= len(signature.positional)
        elif name in signature.parameters or name in (signature.wrapped_by or ()):
            fits = True
        elif taker := next(self._takers(release, owner, callee), None):
            fits, place = True, taker
        else:
            return Seen(TOLERATES if signature.catch_all else LACKS, owner.module.name, place)
        return Seen(HAS if fits else LACKS, owner.module.name, place)

    def _takers(self, release: ReleaseCode, owner: Place, callee: Callee) -> Iterator[Place]:
        """Functions that take the keyword out of `**kwargs`, before or after the callee."""
        name, function = self.mismatch.name, callee.place.function
        takes = re.compile(rf"kw\w*\.(?:pop|get)\(\s*[\"']{name}[\"']|[\"']{name}[\"'] in \w*kw")
        on_the_way = [callee.place]
        if callee.signature.catch_all:
            method = callee.place.name.rpartition(".")[2]
            on_the_way += [Place(x.module, f"{x.name}.{method}") for x in release.lineage(owner)]
        if callee.place.name.endswith(".__init__"):
            on_the_way += _other_constructors(release, owner, name)
        for frame in self.frames:
            if (module := release.file(frame.site_path)) and name in module.text:
                named = (x for x in module.definitions if x.rpartition(".")[2] == frame.function)
                on_the_way += [Place(module, each) for each in named]
        for place in (each for each in on_the_way if each.function):
            assert place.function
            spec = place.function.args
            is_named = spec.kwarg and name in (each.arg for each in (*spec.args, *spec.kwonlyargs))
            if is_named or takes.search("\n".join(place.module.code(place.function))):
                yield place
        for decorator in function.decorator_list if function else ():
            source = release.place(callee.place.module.imports.get(last_name(decorator), ""))
            if source and takes.search(release.origin(source).module.text):
                yield callee.place


def _other_constructors(release: ReleaseCode, owner: Place, keyword: str) -> Iterator[Place]:
    """Such as `from_pretrained`, which passes the keywords that it does not know to `__init__`."""
    for each in release.lineage(owner):
        defined = each.module.definitions if keyword in each.module.text else ()
        yield from (Place(each.module, x) for x in defined if x.startswith(f"{each.name}.from_"))


def _is_refused(release: ReleaseCode, module: Module, name: str) -> bool:
    if "__getattr__" not in module.text:
        return False
    # JAX keeps a dropped name in its table of deprecations, with None for a value.
    row = re.search(rf"(?ms)^( *)[\"']{name}[\"']: \(\n.*?^\1\)", module.text)
    is_emptied = row and re.search(r"\bNone,?\s*\)$", row[0])
    return bool(is_emptied) or release.refusal(module, name) is not None


def _unaliased(release: ReleaseCode, place: Place) -> Place:
    """After `Old = New`, the class is `New`."""
    if isinstance(place.statement, ast.Assign) and isinstance(place.statement.value, ast.Name):
        return release.origin(Place(place.module, place.statement.value.id))
    return place


def _registers(owner: Place, name: str) -> bool:
    """As in `self.register_buffer("cos_cached", ...)`."""
    nodes = ast.walk(owner.statement) if owner.statement and name in owner.module.text else ()
    calls = (node for node in nodes if isinstance(node, ast.Call) and node.args)
    return any(
        (dotted(call.func) or "").startswith("self.register_") and string(call.args[0]) == name
        for call in calls
    )


def _sets_by_name(owner: Place, name: str) -> bool:
    """As in `for key, value in {"top_k": 50}.items(): setattr(self, key, value)`."""
    code = "\n".join(owner.module.code(owner.statement)) if name in owner.module.text else ""
    return "setattr(self" in code and bool(re.search(rf"[\"']{name}[\"']:", code))


def _is_lost(base: Place) -> bool:
    """Whether a base class is in this package, and yet was not found."""
    is_found = isinstance(base.statement, ast.ClassDef | Import)
    return bool(base.name) and not is_found and not hasattr(builtins, base.name)
