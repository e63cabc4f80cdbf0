"""A view where there are no namespaces: a private tree, which is copied only as it is written to.

The run gets its current folder, its home and each path in its command and variables under a prefix.
That tree begins as little more than links to the real files:

    MIRROR/home/al/code/train.py     a copy, since Python follows a script's link
    MIRROR/home/al/code/data.bin  -> /./home/al/code/data.bin
    MIRROR/home/al/.cache         -> /./home/al/.cache

`/./` marks a stand-in. Each write is held until the stand-ins on its way have been replaced: a
file by its copy, and a folder by a folder of stand-ins. A write that names a real path outright
cannot be led elsewhere, so the run is stopped before it. It may have had that path from a script or
config, or by resolving a stand-in. So it is started again with the mirror's path in its copies of
those files, and with a folder of its own in the stand-in's place. Or it made the path from TMPDIR,
as pytest does, and as a last resort that leads into the mirror too.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
from typing import Callable, Iterator

from envdoc.cache.standalone.disk import delete_tree, names_in
from envdoc.trial.worker import files
from envdoc.trial.worker.view import spelled
from envdoc.trial.worker.view.interface import (
    PSEUDO_FOLDERS,
    Forbidden,
    Unprepared,
    View,
    is_pseudo_file,
    is_within,
)
from envdoc.trial.worker.view.writes import Write, link_at, resolve

_MARK = "/."
_SYSTEM = ("/bin", "/etc", "/lib", "/lib64", "/run", "/sbin", "/usr/bin", "/usr/lib")
_NOT_OPENED = {".git", "__pycache__", "node_modules", "site-packages", "conda-meta"}
_SEARCHED = re.compile(r"(?!PYTHON).*PATH$|LD_|_$")  # for programs and libraries
_OPENED_ENTRIES = 1000  # for each folder that the run is given
_SMALL_FILE = 1 << 17


class Mirror(View):
    """`shared` is as for an Overlay. In `temporary` folders, what is new is allowed and removed.

    The first of those is TMPDIR. `prepared` are the real paths that earlier runs were stopped at.
    """

    kind = "mirror"
    needs_watching = True

    def __init__(
        self,
        place: str,
        cwd: str,
        shared: dict[str, str],
        temporary: list[str],
        prepared: list[str],
    ) -> None:
        self.place = place
        self._root = f"{place}/root"
        self._writable = [*shared.values(), self._root]
        self._temporary = temporary
        self._prepared = prepared
        self._made: set[str] = set()  # in those
        self._opened: set[str] = set()
        self._copies: list[str] = []  # of the small files that the run may read paths from
        self._configs: list[str] = []
        self._respelled: dict[str, str] = {}  # a copy's text, which is no output of the run
        private = {
            path: self._root + os.path.realpath(path) for path in prepared if path not in temporary
        }
        self._new_paths = {path: new for path, new in private.items() if spelled.is_plain(new)}
        os.symlink(_MARK + "/", self._root)
        for path, real in shared.items():
            if path != real:
                os.makedirs(self._reach(os.path.dirname(path)), exist_ok=True)
                os.symlink(real, self._root + path)
        self._cwd = self._reach(cwd)
        self._open_below(self._cwd)
        for path in prepared:
            self._given(path, self._open_below)
        self._redirected = {"TMPDIR": self._own_temporary()} if temporary[0] in prepared else {}

    def arguments(self, argv: list[str]) -> list[str]:
        return [self._renamed(word, self._open_below) for word in argv]

    def variables(self, variables: dict[str, str]) -> dict[str, str]:
        renamed = {
            name: value if _SEARCHED.match(name) else self._renamed(value, self._replace_folder)
            for name, value in variables.items()
        }
        return {**renamed, **self._redirected}

    def config(self, text: str) -> str:
        self._configs.append(text)
        return spelled.respelled(text, self._new_paths)

    def enter(self) -> None:
        os.chdir(self._cwd)

    def output(self, output: str) -> str:
        return output.replace(self._root + "/", "/")

    def before_write(self, write: Write) -> int | None:
        for index, path in enumerate(write.paths):
            # A stand-in that is itself written to, moved or linked is the file that it stands for.
            real = resolve(write, path, link_at)
            real = _behind(real) or real
            if is_within(real, self._writable) or not _is_to_guard(write, index, real):
                continue
            if is_within(private := self._replace_stand_ins(write, index, path), [self._root]):
                continue
            if is_within(private, self._made) or write.action == "enter":
                continue
            if os.path.dirname(private) in self._temporary and not os.path.lexists(private):
                self._made.add(private)
            elif write.action == "link" or "__pycache__" in private.split("/"):
                return errno.EXDEV if write.action == "link" else errno.EROFS  # callers cope
            else:
                raise self._stop(private)
        return None

    def outputs(self) -> Iterator[tuple[str, str]]:
        for entry in files.walk([self._root] if not _behind(self._root) else []):
            seen = entry.path[len(self._root) :]
            if not entry.is_file(follow_symlinks=False) or files.is_copy(entry.path, seen):
                continue
            given = self._respelled.get(entry.path)
            if given is None or given != spelled.text_of(entry.path):
                yield seen, entry.path

    def discard(self) -> None:
        for path in self._made:
            delete_tree(path)
            with contextlib.suppress(OSError):
                os.unlink(path)

    def _stop(self, real: str) -> Forbidden:
        originals = (copy[len(self._root) :] for copy in self._copies)
        path = spelled.nearest(real, [*self._configs, *map(spelled.text_of, originals)])
        ways = filter(None, (path, os.path.dirname(real)))
        untried = [way for way in ways if way not in self._prepared and self._can_lead(way)]
        if is_within(real, self._temporary[:1]) and not self._redirected:
            untried.append(self._temporary[0])
        return Unprepared(real, untried[0]) if untried else Forbidden(real)

    def _own_temporary(self) -> str:
        """A short link to the mirror's TMPDIR, since a socket's path may not be long."""
        link = f"{self._temporary[0]}/envdoc-{os.urandom(4).hex()}"
        os.symlink(self._reach(self._temporary[0]), link)
        self._made.add(link)
        return link

    def _can_lead(self, path: str) -> bool:
        real = os.path.realpath(path)
        as_they_are = [*PSEUDO_FOLDERS, *_SYSTEM, *self._writable]
        return not (is_within(real, as_they_are) or real in self._temporary)

    def _respell(self, copy: str) -> None:
        self._copies.append(copy)
        text = spelled.text_of(copy) if self._new_paths else ""
        if (new := spelled.respelled(text, self._new_paths)) != text:
            with open(draft := f"{self.place}/draft", "wb") as file:
                file.write(new.encode())
            shutil.copystat(copy, draft)
            os.rename(draft, copy)
            self._respelled[copy] = new

    def _renamed(self, word: str, prepare: Callable[[str], None]) -> str:
        return re.sub(r"(?:^|(?<=[=:,]))/[^=:,]+", lambda path: self._given(path[0], prepare), word)

    def _given(self, path: str, prepare: Callable[[str], None]) -> str:
        top = "/" + path.split("/")[1]
        if path.startswith("//") or not os.path.isdir(top):  # part of an address, or a pattern
            return path
        real = os.path.realpath(path)
        if not self._can_lead(path):
            return path
        if os.path.exists(real) and not (os.path.isdir(real) or os.path.isfile(real)):
            return path  # a socket, whose path may not be long
        self._reach(os.path.dirname(real))
        prepare(self._root + real)
        return self._root + real + "/" * path.endswith("/")

    def _reach(self, folder: str) -> str:
        """Make the folders down to this one the run's own."""
        private = self._root
        for name in folder.split("/"):
            private = os.path.join(private, name).rstrip("/")
            self._replace_folder(private)
        return private

    def _replace_folder(self, path: str) -> None:
        if os.path.isdir(path):
            self._replace(path)

    def _open_below(self, top: str) -> None:
        """Programs tell a link from a folder, as `rmtree` does, so those nearest are made real."""
        waiting = [] if top in self._opened else [top]
        self._opened.add(top)
        for path in waiting:
            real = _behind(path)
            if real and _is_worth_copying(real) and not is_within(real, self._writable):
                self._replace(path)
                if os.path.isfile(real):
                    self._respell(path)
            if len(waiting) < _OPENED_ENTRIES and not os.path.islink(path):
                waiting += [f"{path}/{name}" for name in names_in(path)][:_OPENED_ENTRIES]

    def _replace_stand_ins(self, write: Write, index: int, path: str) -> str:
        def read_link(link: str) -> str | None:
            self._replace(link, empty=write.action == "open" and bool(write.flags & os.O_TRUNC))
            return link_at(link)

        private = resolve(write, path, read_link)
        if os.path.isdir(private) or (write.action != "remove" and not index):
            self._replace(private)
        return private

    def _replace(self, link: str, *, empty: bool = False) -> None:
        """If this is a stand-in, put a private file or folder in its place."""
        real = _behind(link) if link.startswith(self._root) else None
        draft = f"{self.place}/draft"
        if real and os.path.isdir(real):
            os.mkdir(draft)
            for name in names_in(real):
                os.symlink(self._link_to(os.path.join(real, name)), f"{draft}/{name}")
            os.unlink(link)
        elif real and os.path.isfile(real):
            (_make_empty if empty else shutil.copy2)(real, draft)
        else:
            return
        os.rename(draft, link)

    def _link_to(self, real: str) -> str:
        """The user's own links stay links, and lead to the mirror's side of their targets."""
        target = link_at(real)
        if target is None:
            return _MARK + real
        return self._root + target if target.startswith("/") else target


def _behind(link: str) -> str | None:
    """What a stand-in stands for."""
    target = link_at(link) or ""
    return target[len(_MARK) :] if target.startswith(_MARK + "/") else None


def _is_to_guard(write: Write, index: int, real: str) -> bool:
    if is_pseudo_file(real):
        return False
    return write.action == "enter" or write.changes(index, real)


def _is_worth_copying(real: str) -> bool:
    if os.path.isdir(real):
        return os.path.basename(real) not in _NOT_OPENED and os.access(real, os.W_OK)
    return os.access(real, os.R_OK) and os.path.getsize(real) <= _SMALL_FILE


def _make_empty(real: str, copy: str) -> None:
    os.close(os.open(copy, os.O_CREAT))
    shutil.copymode(real, copy)
