"""Where the dynamic loader looks for a library."""

import os
import re
from collections.abc import Mapping

from envdoc.fingerprint.collectors.tree import HERE, Tree

_DEFAULT_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
_OTHER_ARCHITECTURE = re.compile(r"/(?:i[36]86-|libx?32)")


class Loader:
    def __init__(self, tree: Tree, environment: Mapping[str, str], files: Tree = HERE) -> None:
        """`tree` has its settings, and `files` the libraries."""
        self.files = files
        self.library_path = [f for f in environment.get("LD_LIBRARY_PATH", "").split(":") if f]
        # The cache ends in a table of C strings, whose paths are all that is needed here.
        cached = re.findall(r"(?<=\0)(/[^\0]+)/[^/\0]+\.so", tree.text("/etc/ld.so.cache"))
        self.system_folders = [
            folder
            for folder in dict.fromkeys([*cached, *_DEFAULT_FOLDERS])
            if not _OTHER_ARCHITECTURE.search(folder)
        ]

    def find(self, name: str) -> str | None:
        """The file that a name in LD_PRELOAD or `dlopen` stands for."""
        folders = [""] if "/" in name else [*self.library_path, *self.system_folders]
        paths = (os.path.join(folder, name) for folder in folders)
        return next(filter(self.files.is_file, paths), None)
