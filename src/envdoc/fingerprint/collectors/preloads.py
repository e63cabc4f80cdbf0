"""What is forced into every process, and which conda script is behind a variable."""

import glob
import os
import re
from collections.abc import Mapping

from envdoc.fingerprint.collectors.library_kinds import kind_of, library_version
from envdoc.fingerprint.collectors.loader import Loader
from envdoc.fingerprint.collectors.tree import Tree
from envdoc.fingerprint.model import Preload

_ASSIGNMENT = re.compile(r"^[^#\n]*?(?<![\w$={])([A-Za-z_]\w*)=(.*)", re.MULTILINE)
_JSON_PAIR = re.compile(r'"(\w+)": *"(.*?)"')
_SYSTEM_LIST = "/etc/ld.so.preload"


def activation_assignments(prefixes: list[str]) -> list[tuple[str, str, str]]:
    """Each (name, value, file) that activating these conda environments sets, in order."""
    found = []
    for prefix in dict.fromkeys(prefixes):
        for script in sorted(glob.glob(f"{glob.escape(prefix)}/etc/conda/activate.d/*.sh")):
            found += [(m[1], m[2], script) for m in _ASSIGNMENT.finditer(Tree().text(script))]
        # `conda env config vars set` writes here.
        state = f"{prefix}/conda-meta/state"
        found += [(m[1], m[2], state) for m in _JSON_PAIR.finditer(Tree().text(state))]
    return found


def collect_preloads(
    tree: Tree,
    loader: Loader,
    environment: Mapping[str, str],
    assignments: list[tuple[str, str, str]],
) -> list[Preload]:
    preloads = []
    for entry in re.findall(r"[^:\s]+", environment.get("LD_PRELOAD", "")):
        preload = _preload(entry, loader)
        preload.set_by = _script_that_sets(entry, assignments)
        preloads.append(preload)
    for entry in re.findall(r"[^:\s]+", re.sub("#.*", "", tree.text(_SYSTEM_LIST))):
        preloads.append(_preload(entry, loader))
        preloads[-1].set_by = _SYSTEM_LIST
    return preloads


def _preload(entry: str, loader: Loader) -> Preload:
    path = loader.find(entry)
    kind = kind_of(entry) or (kind_of(loader.files.real_path(path)) if path else None)
    return Preload(
        entry=entry,
        # Only the loader knows what `$LIB` and `$PLATFORM` stand for.
        exists=None if re.search(r"\$\{?(LIB|PLATFORM|ORIGIN)\b", entry) else path is not None,
        path=path if path != entry else None,
        library=kind.name if kind else os.path.basename(entry),
        version=library_version(kind, path, {}, loader.files) if kind and path else None,
    )


def _script_that_sets(entry: str, assignments: list[tuple[str, str, str]]) -> str | None:
    """The script must set LD_PRELOAD and name the library, perhaps in another variable."""
    stem = os.path.basename(entry).partition(".so")[0]
    setters = {script for name, _, script in assignments if name == "LD_PRELOAD"}
    naming = [script for _, value, script in assignments if script in setters and stem in value]
    return naming[-1] if naming else None
