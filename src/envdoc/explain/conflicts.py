"""Which installed modules probably cannot be imported, going by their files.

Importing every package would take minutes, and run code that nobody asked for. So each package's
imports are followed from its `__init__.py`, and what they take from other packages is looked for
in those. peft's `from transformers import HybridCache` makes peft a suspect if the installed
transformers shows no such name. Only a real import convicts it.
"""

import contextlib
import logging
import os
import re
from collections import deque
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from envdoc.explain import startup
from envdoc.explain.history import Sighting
from envdoc.explain.lookup.owners import Owner
from envdoc.explain.lookup.sighting import Probe
from envdoc.explain.module import Module, without_gc
from envdoc.explain.release import ReleaseCode
from envdoc.failure.messages import Mismatch
from envdoc.fingerprint.collectors.packages import record_of
from envdoc.fingerprint.inventory import Inventory
from envdoc.fingerprint.model import Package
from envdoc.trial.requirements import is_optional

_log = logging.getLogger(__name__)

# These, and the packages that require them, are read first.
_FRAMEWORKS = re.compile(
    r"(?i)(?:torch|transformers|huggingface.hub|jax|tensorflow|keras)(?![\w-])"
)
_MOST_FILES, _MOST_FOR_TRAINING, _MOST_FOR_OTHERS = 1500, 300, 12
_MAKES_NAMES_UP = re.compile(r"globals\(\)\.update|sys\.meta_path")
_PLAIN = re.compile(
    r"^[ \t]*(?:(?:def|class) \w+|(?:from \S+ )?import [^#\n]*|\w+ *[:=]|[\w ]+,?$|\"\w+\",$)", re.M
)


class Suspect(NamedTuple):
    package: str
    module: str  # dotted for a part that the package imports only on demand


@without_gc()
def suspects(
    inventory: Inventory, *, tried: Collection[str], unmet: Collection[str]
) -> list[Suspect]:
    """Whole packages first. Those that were `tried` are passed over.

    One whose requirements are `unmet` is a suspect if it is for training, since many of those
    check versions as they are imported.
    """
    site = _Site(inventory.search_path, inventory.stdlib)
    found = []
    for package in sorted(inventory.packages, key=lambda each: not _is_for_training(each)):
        if package.name in tried or not (top := _main_module(package, site)):
            continue
        if package.name in unmet and _is_for_training(package):
            found.append(Suspect(package.name, top))
        most_files = _MOST_FOR_TRAINING if _is_for_training(package) else _MOST_FOR_OTHERS
        if module := site.first_in_need(top, most_files):
            found.append(Suspect(package.name, module))
    return sorted(dict.fromkeys(found), key=lambda each: "." in each.module)


def _is_for_training(package: Package) -> bool:
    needed = (each for each in package.requires if not is_optional(each))
    return any(map(_FRAMEWORKS.match, (package.name, *needed)))


def _main_module(package: Package, site: "_Site") -> str | None:
    """The one that has the package's name, or else its only one."""
    namesake = package.name.replace("-", "_")
    if site.has(namesake):
        return namesake
    tops = set(re.findall(r"(?m)^([A-Za-z]\w*)/__init__\.py,", record_of(package)))
    only = tops.pop() if len(tops) == 1 else None
    return only if only and site.has(only) else None


class _Site:
    """The modules on an interpreter's path, without the standard library's."""

    def __init__(self, search_path: list[str], stdlib: str | None) -> None:
        self._folders = [each for each in search_path if each != stdlib]
        self._stdlib = _Installed(stdlib, "") if stdlib else None
        self._code: dict[str, ReleaseCode | None] = {}
        self._unmet: dict[Mismatch, bool] = {}
        self._files_left = _MOST_FILES

    def has(self, top: str) -> bool:
        return self._code_of(top) is not None

    def first_in_need(self, top: str, most_files: int) -> str | None:
        """The module to import, so as to reach a file that needs what another package lacks.

        That is `top` itself, or else one of its lazy parts, of which fewer files are read.
        """
        entries, seen = [top], set[str]()
        parts_left = most_files // 4
        for entry in entries:  # grows as it goes
            for module in islice(self._loaded_by(entry, seen), parts_left if seen else most_files):
                parts_left -= entry != top
                entries += startup.lazy_parts(module)
                foreign = (each for each in startup.needs(module) if _top_of(each) != top)
                if need := next(filter(self._is_unmet, foreign), None):
                    _log.debug("importing %s needs %s", entry, need)
                    return entry
        return None

    def _loaded_by(self, entry: str, seen: set[str]) -> Iterator[Module]:
        """The files of its own package that importing a module runs, the nearest first."""
        top = entry.partition(".")[0]
        code, queue = self._code_of(top), deque([entry])
        while code and queue and self._files_left:
            name = queue.popleft()
            file = None if name in seen else code.module(name)
            seen.add(name)
            if file and not file.is_stub:
                self._files_left -= 1
                yield (module := startup.outline(file.path, file.text))
                # What is imported from a package may be a module.
                own = (x for x in startup.needs(module) if _top_of(x) == top and x.kind != "global")
                queue.append(name.rpartition(".")[0] or top)
                queue.extend(f"{each.owner}.{each.name}".lstrip(".") for each in own)

    def _is_unmet(self, need: Mismatch) -> bool:
        if need not in self._unmet:
            self._unmet[need] = self._lacks(need)
        return self._unmet[need]

    def _lacks(self, need: Mismatch) -> bool:
        if not (code := self._code_of(_top_of(need))) or need.name.startswith("__"):
            return False
        module = code.module(need.owner or need.name.rpartition(".")[0])
        if not module or need.name in _plain_names(module) or _MAKES_NAMES_UP.search(module.text):
            return False
        probe = Probe(need, Owner("", need.owner, need.owner, "named"))
        return probe.look(code).sighting is Sighting.LACKS

    def _code_of(self, top: str) -> ReleaseCode | None:
        if top not in self._code:
            places = (_Installed(folder, top) for folder in self._folders)
            home = next((each for each in places if each.holds(top)), None)
            is_standard = self._stdlib and self._stdlib.holds(top)
            self._code[top] = ReleaseCode(home) if home and not is_standard else None
        return self._code[top]


def _top_of(need: Mismatch) -> str:
    return (need.owner or need.name).partition(".")[0]


@lru_cache(256)
def _plain_names(module: Module) -> set[str]:
    """Those that a line plainly defines, imports or lists, which spares parsing the file."""
    lines = re.findall(_PLAIN, module.text)
    return set(re.findall(r"\w+", " ".join(lines)))


class _Installed:
    """The ReleaseFiles of one top-level module, in a folder that it shares with others."""

    def __init__(self, folder: str, top: str) -> None:
        self._folder, self._top = folder, top

    def holds(self, top: str) -> bool:
        return any(os.path.isfile(f"{self._folder}/{top}{end}") for end in ("/__init__.py", ".py"))

    def paths(self) -> list[str]:
        start = len(self._folder) + 1
        walk = os.walk(f"{self._folder}/{self._top}")
        return [f"{at[start:]}/{x}".replace(os.sep, "/") for at, _, names in walk for x in names]

    def read(self, path: str) -> str | None:
        with contextlib.suppress(OSError), open(f"{self._folder}/{path}", "rb") as file:
            return file.read().decode("utf-8-sig", "replace").replace("\r\n", "\n")
        return None
