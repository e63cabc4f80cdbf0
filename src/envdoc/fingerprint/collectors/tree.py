"""Read /proc, /sys and the like, where any file may be missing or forbidden."""

import glob
import os
import re
import shutil
from collections.abc import Callable
from typing import BinaryIO, ParamSpec, TypeVar

from envdoc.fingerprint.model import DeviceFile
from envdoc.process.standalone import looking

P = ParamSpec("P")
T = TypeVar("T")


class Tree:
    """A file system from `root` down, so that a copy of another machine's can stand in."""

    def __init__(self, root: str = "") -> None:
        self._root = root

    def text(self, path: str) -> str:
        return self.call(looking.text, self._root + path)

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call it where the files are. An image's are reached through a worker."""
        return function(*args, **kwargs)

    def open(self, path: str) -> BinaryIO:
        return open(self._root + path, "rb")

    def names(self, folder: str) -> list[str]:
        return self.call(looking.names, self._root + folder)

    def size(self, path: str) -> int | None:
        return self.call(looking.size, self._root + path)

    def is_file(self, path: str) -> bool:
        return self.size(path) is not None

    def real_path(self, path: str) -> str:
        real: str = self.call(os.path.realpath, self._root + path)
        return real.removeprefix(self._root)

    def which(self, program: str, folders: str) -> str | None:
        return self.call(shutil.which, program, path=folders)

    def number(self, path: str) -> int | None:
        text = self.text(path)
        return int(text) if text.isdecimal() else None

    def counters(self, path: str) -> dict[str, int]:
        """The numbers in a file of `name value` or `name: value` lines."""
        pairs = re.findall(r"^(\w+):?\s+(\d+)", self.text(path), re.MULTILINE)
        return {name: int(value) for name, value in pairs}

    def find(self, path: str, pattern: str) -> str | None:
        """The first group of the first match in a file."""
        match = re.search(pattern, self.text(path), re.MULTILINE)
        return match[1] if match else None

    def exists(self, path: str) -> bool:
        return self.call(os.path.exists, self._root + path)

    def glob(self, pattern: str) -> list[str]:
        found: list[str] = self.call(glob.glob, glob.escape(self._root) + pattern)
        return sorted((path[len(self._root) :] for path in found), key=lambda p: (len(p), p))

    def real_name(self, path: str) -> str | None:
        """The name of what a link leads to."""
        return os.path.basename(self.real_path(path)) if self.exists(path) else None

    def device_file(self, path: str) -> DeviceFile:
        import grp

        if not self.exists(path):
            return DeviceFile(path=path, exists=False)
        here = self._root + path
        group_id = os.stat(here).st_gid
        try:
            group = grp.getgrgid(group_id).gr_name
        except KeyError:  # a container often has no name for the host's group
            group = str(group_id)
        needed = os.R_OK if os.path.isdir(here) else os.R_OK | os.W_OK
        return DeviceFile(path=path, exists=True, accessible=os.access(here, needed), group=group)


HERE = Tree()
