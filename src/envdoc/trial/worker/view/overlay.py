"""A view at the same paths: a mount namespace, with an overlay on each writable file system.

An overlay reads from the real folder and puts writes in an empty upper one, so its cost does not
depend on what the folder holds. Root can lay one over a whole file system. An ordinary user needs a
user namespace, where the kernel refuses it for a folder with a mount below. Such a folder is
covered piece by piece:

    /               not writable: left as it is, and each entry is covered
    /usr, /tmp      an overlay each
    /home/al        writable, with a mount below: a private stand-in, with the same entries
    /home/al/code   an overlay
    /home/al/data   the mount: an overlay

All this is built beside the real tree, and then becomes the root.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import stat
import tempfile
from typing import Any, Iterator

from envdoc.cache.standalone.disk import delete_tree, names_in
from envdoc.trial.worker import files
from envdoc.trial.worker.view import kernel
from envdoc.trial.worker.view.interface import (
    SHARED_MEMORY,
    Unprepared,
    View,
    is_pseudo_file,
    is_within,
)
from envdoc.trial.worker.view.moves import move_across
from envdoc.trial.worker.view.writes import Write, link_at, resolve

_NO_FILES = {"autofs", "binfmt_misc", "cgroup", "cgroup2", "devpts", "hugetlbfs", "mqueue", "nsfs"}
_NO_FILES |= {"proc", "rpc_pipefs", "sysfs"}
_SMALL_FILE = 1 << 20
_LOOK_AHEAD = 2000  # entries, in search of folders that the kernel could not copy


class Overlay(View):
    """`shared` gives the real folder behind each path where writes do last.

    `hints` are folders that the run may write in. `prepared` are paths that an earlier run did.
    """

    kind = "overlay"

    def __init__(
        self, place: str, cwd: str, shared: dict[str, str], hints: list[str], prepared: list[str]
    ) -> None:
        self.place = place
        self._cwd, self._shared, self._hints, self._prepared = cwd, shared, hints, prepared
        self._root = f"{place}/root"
        # Shared memory stays memory, and keeps its size.
        self._in_memory = f"{SHARED_MEMORY}/{os.path.basename(place)}"
        self._mounts: dict[str, kernel.Mount] = {}
        self._is_mapped = False  # only this user and group exist in the namespace
        self._options = ""
        self._numbers = itertools.count()
        # For each path, down to the next that is listed: the folder that takes its writes,
        # or "shared", or "real" for what the run must not write to.
        self._layers: dict[str, str] = {}

    def enter(self) -> object:
        self._unshare()
        self._mounts = kernel.mounts()
        if "/" in self._mounts and not self._mounts["/"].is_bindable:  # as under Apptainer
            kernel.mount("", "/", kernel.PRIVATE)
        os.mkdir(self._root)
        kernel.mount(self._root, self._root, kernel.BIND)
        kernel.mount("", self._root, kernel.UNBINDABLE)  # or it would turn up inside itself
        self._bind("/", "/")
        self._cover("/")
        if self._layer_of(self._cwd)[1] == "real" and os.access(self._cwd, os.W_OK):
            raise OSError(f"no overlay can be laid over `{self._cwd}`")
        self._share()
        os.chdir(self._root)
        kernel.mount(".", "/", kernel.MOVE)
        os.chroot(".")
        os.chdir(self._cwd)
        self.needs_watching |= self._is_mapped
        return self._layers, self._is_mapped

    def entered(self, report: Any) -> None:
        self._layers, self._is_mapped = report

    def before_write(self, write: Write) -> int | None:
        root = f"/proc/{write.pid}/root"
        paths = [resolve(write, path, lambda link: link_at(root + link)) for path in write.paths]
        for index, path in enumerate(paths):
            if not is_pseudo_file(path) and self._is_unprepared(write, index, root, path):
                raise Unprepared(path)
        if write.action in ("rename", "link") and len(paths) == 2 and not write.flags:
            return move_across(write.action, root, *paths)
        return None

    def outputs(self) -> Iterator[tuple[str, str]]:
        for path, upper in self._layers.items():
            for entry in files.walk([upper] if os.path.isabs(upper) else []):
                seen = path.rstrip("/") + entry.path[len(upper) :]
                if entry.is_file(follow_symlinks=False) and not files.is_copy(entry.path, seen):
                    yield seen, entry.path

    def discard(self) -> None:
        delete_tree(self._in_memory)

    def _unshare(self) -> None:
        user, group = os.getuid(), os.getgid()
        try:
            kernel.call("unshare", kernel.NEW_MOUNTS)
        except OSError:
            kernel.prctl(kernel.SET_DUMPABLE, 1)  # lost on changing user, and needed for /proc
            kernel.call("unshare", kernel.NEW_MOUNTS | kernel.NEW_USER)
            maps = {"uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
            files.fill("/proc/self", {"setgroups": "deny", **maps})
        # Nothing mounted here is seen outside, but what an automounter adds there is seen here.
        kernel.mount("", "/", kernel.RECURSIVE | kernel.SLAVE)
        with open("/proc/self/uid_map") as file:
            self._is_mapped = file.read().split() != ["0", "0", "4294967295"]
        self._options = self._working_options()

    def _working_options(self) -> str:
        """Without `volatile`, which came with Linux 5.10, unmounting syncs the whole disk."""
        needed = "index=off," + ("userxattr" if self._is_mapped else "redirect_dir=on")
        trial = tempfile.mkdtemp(dir=self.place)
        with contextlib.suppress(OSError):
            _lay(trial, self._new_layer(self.place), trial, f"{needed},volatile")
            return f"{needed},volatile"
        _lay(trial, self._new_layer(self.place), trial, needed)
        return needed

    def _cover(self, path: str) -> None:
        """The new tree shows the real `path`. Make that, and all below it, safe to write to."""
        mount = self._mounts[max((m for m in self._mounts if is_within(path, [m])), key=len)]
        below = _outermost([m for m in self._mounts if m != path and is_within(m, [path])])
        self._layers[path] = "real"
        if is_pseudo_file(path) or mount.type in _NO_FILES or not mount.is_writable:
            self.needs_watching |= mount.type == "autofs" and not is_pseudo_file(path)
        elif not os.path.isdir(path):
            self._cover_file(path)
        elif self._overlay(path):
            for point in below:
                self._bind(point, point)
        elif below:
            below = self._cover_entries(path) or below
        else:
            self._make_read_only(path)
        for point in below:
            # It may have just been unmounted, or be closed to this user.
            with contextlib.suppress(FileNotFoundError, PermissionError):
                self._cover(point)

    def _overlay(self, path: str) -> bool:
        layer = self._new_layer(self._in_memory if path == SHARED_MEMORY else self.place)
        try:
            self._prepare(path, f"{layer}/upper")
            _lay(path, layer, self._root + path, self._options)
        except OSError:
            return False
        self._layers[path] = f"{layer}/upper"
        return True

    def _new_layer(self, place: str) -> str:
        layer = f"{place}/{next(self._numbers)}"
        for folder in (place, layer, f"{layer}/upper", f"{layer}/work"):
            with contextlib.suppress(FileExistsError):
                os.mkdir(folder, 0o700)
        return layer

    def _prepare(self, top: str, upper: str) -> None:
        """Copy up what the kernel cannot: anything whose owner or group the namespace lacks."""
        wanted = [*self._hints, *self._prepared] if self._is_mapped else []
        wanted = [path for path in wanted if is_within(path, [top])]
        foreign = [path for path in wanted if _is_foreign(path) and os.access(path, os.W_OK)]
        nearby = itertools.islice(files.walk(_deepest(foreign)), _LOOK_AHEAD)
        wanted += [entry.path for entry in nearby if entry.is_dir(follow_symlinks=False)]
        made = {top: upper}
        for path in sorted({parent for each in wanted for parent in _down_to(top, each)}):
            if os.path.isdir(path) and not os.path.islink(path):
                made[path] = os.path.join(upper, os.path.relpath(path, top))
                os.mkdir(made[path])
            elif path in self._prepared and os.path.lexists(path):
                shutil.copy2(path, f"{upper}/{os.path.relpath(path, top)}", follow_symlinks=False)
        for path, copy in reversed(list(made.items())):
            _copy_mode(path, copy)

    def _cover_entries(self, folder: str) -> list[str]:
        """Returns the entries that still show the real thing."""
        entries = [os.path.join(folder, name) for name in names_in(folder)]
        real = [path for path in entries if not os.path.islink(path)]
        if not os.access(folder, os.W_OK):
            return real
        stand_in = self._layers[folder] = f"{self._new_layer(self.place)}/upper"
        mounted = []
        for path in entries:
            copy = os.path.join(stand_in, os.path.basename(path))
            if os.path.islink(path) or self._is_to_copy(path):
                shutil.copy2(path, copy, follow_symlinks=False)
            else:
                _make_mount_point(copy, os.path.isdir(path))
                mounted.append(path)
        _copy_mode(folder, stand_in)
        kernel.mount(stand_in, self._root + folder, kernel.BIND)
        for path in mounted:
            self._bind(path, path)
        return mounted

    def _cover_file(self, path: str) -> None:
        """A file that is a mount, or lies beside one."""
        if not (os.path.isfile(path) and os.access(path, os.W_OK)):
            return
        if self._is_to_copy(path):
            self._layers[path] = shutil.copy2(path, f"{self.place}/{next(self._numbers)}")
            self._bind(self._layers[path], path)
        else:
            self._make_read_only(path)

    def _is_to_copy(self, path: str) -> bool:
        is_file = os.path.isfile(path) and os.access(path, os.R_OK)
        return is_file and (path in self._prepared or os.path.getsize(path) <= _SMALL_FILE)

    def _make_read_only(self, path: str) -> None:
        if os.access(path, os.W_OK) or os.access(path, os.X_OK):
            self.needs_watching = True  # so that a write is reported, and is no failure of the job
            self._bind(path, path)
            locked = os.statvfs(path).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
            flags = kernel.REMOUNT | kernel.BIND | kernel.READ_ONLY | locked
            kernel.mount("", self._root + path, flags)

    def _share(self) -> None:
        # A socket cannot be reached through an overlay, and an overlay cannot show its own layers.
        for path in map(os.path.realpath, kernel.sockets()):
            self._bind(path, path)
        empty = tempfile.mkdtemp(dir=self.place)
        for path in (self.place, self._in_memory):
            self._bind(empty, path)
        for path, real in sorted(self._shared.items()):
            if os.path.isabs(self._layer_of(path)[1]):  # a missing folder is made only in the view
                with contextlib.suppress(OSError):
                    os.makedirs(self._root + path, exist_ok=True)
            self._bind(real, path)
            self._layers = {p: to for p, to in self._layers.items() if not is_within(p, [path])}
            self._layers[path] = "shared"

    def _bind(self, source: str, path: str) -> None:
        with contextlib.suppress(FileNotFoundError, PermissionError, NotADirectoryError):
            kernel.mount(source, self._root + path, kernel.BIND | kernel.RECURSIVE)

    def _layer_of(self, path: str) -> tuple[str, str]:
        while path not in self._layers:
            path = os.path.dirname(path)
        return path, self._layers[path]

    def _is_unprepared(self, write: Write, index: int, root: str, path: str) -> bool:
        top, layer = self._layer_of(path)
        if not os.path.isabs(layer):
            return layer == "real" and write.changes(index, path)
        copied = path if write.action != "remove" and not index else os.path.dirname(path)
        is_stuck = any(_is_foreign(root + part) for part in _down_to(top, copied))
        return self._is_mapped and is_stuck and write.changes(index, root + path)


def _lay(lower: str, layer: str, target: str, options: str) -> None:
    # Neither path is spelled out, since a comma or a colon in it would end the option.
    folder = os.open(lower, os.O_PATH)
    try:
        os.chdir(layer)
        options = f"lowerdir=/proc/self/fd/{folder},upperdir=upper,workdir=work,{options}"
        kernel.mount("overlay", target, 0, "overlay", options)
    finally:
        os.close(folder)


def _is_foreign(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return (status.st_uid, status.st_gid) != (os.getuid(), os.getgid())


def _copy_mode(real: str, copy: str) -> None:
    """The copy is this user's own, so its owner's rights must be what this user really has."""
    status = os.stat(real)
    rights = sum(bit for bit in (os.R_OK, os.W_OK, os.X_OK) if os.access(real, bit))
    os.chmod(copy, stat.S_IMODE(status.st_mode) & ~0o700 | rights << 6)
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))


def _make_mount_point(path: str, is_folder: bool) -> None:
    if is_folder:
        os.mkdir(path)
    else:
        os.close(os.open(path, os.O_CREAT))


def _down_to(top: str, path: str) -> list[str]:
    """`path` and its parents, as far as they lie below `top`."""
    found = []
    while len(path) > len(top):
        found.append(path)
        path = os.path.dirname(path)
    return found


def _outermost(paths: list[str]) -> list[str]:
    known = set(paths)
    return [path for path in paths if known.isdisjoint(_down_to("/", os.path.dirname(path)))]


def _deepest(paths: list[str]) -> list[str]:
    return sorted(set(paths), key=len, reverse=True)
