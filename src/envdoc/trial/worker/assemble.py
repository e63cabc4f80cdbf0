"""Make a trial environment: a venv of links to store entries and to the base's packages."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
import shlex
import sys
import zipfile
from pathlib import Path
from typing import TypedDict

from envdoc.process.standalone.supervise import Ended
from envdoc.trial.worker import files, links
from envdoc.trial.worker.distributions import owned_paths, removed_paths
from envdoc.trial.worker.store import UvCommand, run_uv, site_of

_DATA_FOLDERS = ("lib", "include", "share", "etc")
# The trial's own Python may be what is broken, so it serves only if the worker's has gone.
_INSIDE = """#!/bin/sh
python={python}
[ -x "$python" ] || python="${{0%/*}}/python"
exec "$python" -I -S "${{0%/*}}/../inside.zip" "$@"
"""
_NATIVE = re.compile(r"\.so(\.\d+)*$")
_SHEBANG = re.compile(
    rb"""#!/bin/sh\n'''exec' ['"]?(.*/python[\d.]*)['"]? .*\n' ?'''\n"""
    rb"|#!(.*/python[\d.]*)(?: .*)?\n"
)


class Layout(TypedDict):
    python: str
    entries: list[str]  # metadata paths of the store's distributions
    site_dirs: list[str]
    prefix: str | None  # where the base keeps data files, unless that is the system's
    script_dirs: list[str]
    replaced: list[str]  # metadata paths of the base's distributions that must not be seen
    unseen: list[str]  # other paths that must not be seen
    spared: list[str]  # files of those replaced that another distribution owns too
    loose: dict[str, str | None]  # by path in site-packages, a path to link, or None to hide
    edits: dict[str, str | None]  # by path in site-packages, a text, or None for no file
    dependents: dict[str, list[str]]  # for an entry, the base's distributions that require it


def assemble(
    uv_venv: UvCommand, folder: str, layout: Layout, texts: dict[str, str], inside: dict[str, str]
) -> Ended:
    """`texts` are more files for site-packages, and `inside` those of `bin/inside`'s program."""
    with files.draft_beside(folder) as draft:
        made = run_uv(uv_venv, {}, draft)
        if made["returncode"]:
            raise OSError(made["output"])
        site = site_of(draft)
        files.fill(site, texts)
        gone = {*layout["unseen"], *(p for old in layout["replaced"] for p in removed_paths(old))}
        gone.difference_update(layout["spared"])
        gone.update(f"{path}/{name}" for path in layout["site_dirs"] for name in layout["loose"])
        entry_sites = [os.path.dirname(entry) for entry in layout["entries"]]
        beside = (f"{path}/{name}" for path in entry_sites for name in layout["loose"])
        sites = (*entry_sites, *layout["site_dirs"])
        edited = (f"{path}/{name}" for path in sites for name in layout["edits"])
        hidden, opened = links.trie(gone), links.trie([*_native_files(layout), *beside, *edited])
        layers = [links.layer(path, {}, opened) for path in entry_sites]
        for index, path in enumerate(layout["site_dirs"]):
            layers.append(links.layer(path, hidden, opened, shadowable=index > 0))
        links.merge(site, layers)
        _link_loose(Path(site).resolve(), layout["loose"])
        _write_edits(Path(site).resolve(), layout["edits"])
        prefixes = [str(Path(path).parents[2]) for path in entry_sites]
        _link_data(draft, [*prefixes, *filter(None, [layout["prefix"]])], hidden)
        _link_scripts(draft, f"{folder}/bin/python", layout, prefixes, gone)
        _write_inside(draft, inside)
        files.publish(draft, folder)
    return made


def _write_inside(draft: str, program: dict[str, str]) -> None:
    with zipfile.ZipFile(f"{draft}/inside.zip", "w") as archive:
        for name, text in program.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    script = Path(draft, "bin", "inside")
    script.unlink(missing_ok=True)  # a link to a package's script of that name
    python = shlex.quote(os.path.realpath(sys.executable))
    script.write_bytes(os.fsencode(_INSIDE.format(python=python)))
    script.chmod(0o755)


def _native_files(layout: Layout) -> list[str]:
    """Libraries that find others by `$ORIGIN/../..`, which a linked folder would lead astray."""
    found = []
    for entry in layout["entries"]:
        if Path(entry, "INSTALLER").is_file() and "conda" in Path(entry, "INSTALLER").read_text():
            continue  # a borrowed conda build finds its libraries in its own prefix
        native = list(filter(_NATIVE.search, owned_paths(entry)))
        found += native
        if any(os.path.basename(path).startswith("lib") and ".libs" not in path for path in native):
            for dependent in layout["dependents"].get(entry, ()):
                found += filter(_NATIVE.search, owned_paths(dependent))
    return found


def _link_loose(site: Path, loose: dict[str, str | None]) -> None:
    for name, source in loose.items():
        path = site / name
        is_ours = path.parent.resolve() == path.parent  # and not a link into the user's files
        if source and is_ours and not os.path.lexists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(source)


def _write_edits(site: Path, edits: dict[str, str | None]) -> None:
    """Each takes the place of a link, so the file that was linked stays as it is."""
    for name, text in edits.items():
        path = site / name
        if path.parent.resolve() != path.parent:
            raise OSError(f"{name} lies in a linked folder, and cannot be edited")
        path.unlink(missing_ok=True)
        if text is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.write(text.encode("utf-8", "surrogateescape"))


def _link_data(draft: str, prefixes: list[str], hidden: links.Trie) -> None:
    for name in _DATA_FOLDERS:
        layers = []
        for prefix in prefixes:
            source = links.layer(f"{prefix}/{name}", hidden, {})
            pythons = glob.glob(f"{glob.escape(source.path)}/python[23]*")
            unseen = {**source.hidden, **dict.fromkeys(map(os.path.basename, pythons))}
            layers.append(source._replace(hidden=unseen))
        links.merge(f"{draft}/{name}", layers)


def _link_scripts(
    draft: str, python: str, layout: Layout, prefixes: list[str], gone: set[str]
) -> None:
    """Console scripts name their interpreter, so each gets a copy that names this one."""
    if len(python) < 120 and not re.search(r"\s", python):
        shebang = f"#!{python}\n"
    else:
        shebang = f"#!/bin/sh\n'''exec' {shlex.quote(python)} \"$0\" \"$@\"\n' '''\n"
    scripts = [
        (path, _read_script(path)[1])
        for prefix in prefixes
        for path in glob.glob(f"{glob.escape(prefix)}/bin/*")
    ]
    for folder in layout["script_dirs"]:
        own = _own_scripts(folder, tuple(layout["script_dirs"]))
        scripts += [(path, body) for path, body in own if path not in gone]
    for path, body in scripts:
        destination = Path(draft, "bin", os.path.basename(path))
        if os.path.lexists(destination):
            continue
        if body is None:
            destination.symlink_to(path)
        else:
            destination.write_bytes(os.fsencode(shebang) + body)
            destination.chmod(0o755)


@functools.lru_cache(maxsize=None)
def _own_scripts(folder: str, homes: tuple[str, ...]) -> list[tuple[str, bytes | None]]:
    """The scripts in `folder` that an interpreter in one of `homes` runs."""
    real_homes = set(map(os.path.realpath, homes))
    scripts = ((path, *_read_script(path)) for path in glob.glob(f"{glob.escape(folder)}/*"))
    return [
        (path, body)
        for path, python, body in scripts
        if body is not None and os.path.realpath(os.path.dirname(python)) in real_homes
    ]


def _read_script(path: str) -> tuple[str, bytes | None]:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        start = file.read(1024)
        if shebang := _SHEBANG.match(start):
            return os.fsdecode(shebang[1] or shebang[2]), start[shebang.end() :] + file.read()
    return "", None
