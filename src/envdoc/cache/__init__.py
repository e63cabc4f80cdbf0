"""envdoc's own folder: where it is, how large it may grow, and what must stay for now.

Hold a path before making or reading it. It is then safe from eviction until the work ends, and if
it did not exist, it is known from then on to be envdoc's:

    with cache.in_use():  # when this ends, the cache is brought back within its bound
        clone = cache.hold(f"repositories/{key}", writing=True)
        if not clone.exists():
            ...

A new kind of entry needs one line in `standalone/parts.py`. Trial workers import this package, so
at the top it imports only the standard library.
"""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from envdoc.cache.standalone import eviction, leases
from envdoc.errors import EnvdocError
from envdoc.units import parse_size

_DEFAULT_SIZE = "10G"
_LEASE = leases.new_name()
_counting = threading.Lock()
_users = 0


def cache_folder() -> Path:
    import platformdirs

    chosen = os.environ.get("ENVDOC_CACHE_DIR")
    folder = Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("envdoc")
    if _is_writable(folder):
        return folder.resolve()
    if not chosen:  # compute nodes often mount the home folder read-only
        folder = Path(tempfile.gettempdir(), f"envdoc-{os.getuid()}")
        if _is_writable(folder) and folder.lstat().st_uid == os.getuid():
            return folder.resolve()
    raise EnvdocError(f"cannot write to `{folder}`", hint="set ENVDOC_CACHE_DIR to another folder")


def size_limit() -> int:
    """The bound, in bytes."""
    text = os.environ.get("ENVDOC_CACHE_SIZE") or _DEFAULT_SIZE
    with contextlib.suppress(EnvdocError):
        if not text.strip()[-1:].isdigit():  # as bytes, `20` would empty the cache
            return parse_size(text)
    raise EnvdocError(
        f"ENVDOC_CACHE_SIZE is `{text}`, which is not a size with a unit",
        hint="write it like `500M` or `20G`",
    )


def hold(entry: str, *, writing: bool = False) -> Path:
    """The path of an entry, such as `listings/torch.json`, whose parent folder now exists.

    Say `writing` when changing an entry that may exist, so that it is measured again. The hold
    lasts until `in_use` ends, or else the process.
    """
    root = cache_folder()
    leases.hold(str(root), _LEASE, entry, writing)
    return root / entry


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    """Work that fills the cache. These may overlap, and the last to end lets go and evicts."""
    global _users
    root, limit = str(cache_folder()), size_limit()
    with _counting:
        _users += 1
    try:
        yield
    except KeyboardInterrupt:
        limit = 0  # no one should wait for a tidy cache after Ctrl-C
        raise
    finally:
        with _counting:
            _users -= 1
            if not _users:
                leases.release(root, _LEASE)
        if limit:
            with contextlib.suppress(OSError):  # housekeeping must not cost an answer
                eviction.trim(root, limit)


def volume_marker(engine: str) -> Path:
    """Exists once that engine has been used, so that no one else waits for it."""
    return cache_folder() / ("has-volume" if engine == "docker" else f"has-{engine}-volume")


def _is_writable(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)
