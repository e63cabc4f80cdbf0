"""Wait for rattler's downloads. Its only timeout is for a whole request, which may be gigabytes."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from rattler.install import InstallerReporter

from envdoc.errors import EnvdocError
from envdoc.units import format_duration, format_size

T = TypeVar("T")

_log = logging.getLogger(__name__)

STALL_SECONDS = 60.0
_LOOK_SECONDS = 2.0
_TELL_SECONDS = 15.0


def download(
    work: Coroutine[Any, Any, T],
    what: str,
    received: Callable[[], int | None],
    *,
    thinking: float = 0,
) -> T:
    """Say how far a long one is, and give up on one that stands still.

    `received` counts bytes, or is None while none are awaited. `thinking` is how many seconds the
    work may take besides, where `received` cannot tell.
    """

    async def watch() -> T:
        task = asyncio.ensure_future(work)
        count, moved, told = None, time.monotonic(), time.monotonic()
        while not (await asyncio.wait([task], timeout=_LOOK_SECONDS))[0]:
            before, count, now = count, received(), time.monotonic()
            if count is None or count != before:
                moved = now
            if now - moved > STALL_SECONDS + thinking:
                raise EnvdocError(
                    f"the download of {what} has stood still for {format_duration(now - moved)}",
                    hint="check the network and any proxy, and run the same command again",
                )
            if count and count != before and now - told > _TELL_SECONDS:
                told = now
                # The lowest level that `logging` shows unasked.
                _log.warning("Still downloading %s: %s so far", what, format_size(count))
        return task.result()

    return asyncio.run(watch())


class Received(InstallerReporter):
    """Counts the bytes of an installation. rattler calls it from threads of its own."""

    def __init__(self) -> None:
        self._sizes: dict[int, int] = {}
        self._open: set[int] = set()

    def count(self) -> int | None:
        return sum(self._sizes.copy().values()) if self._open else None

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation  # which the calls below then get

    def on_download_start(self, cache_entry: int) -> int:
        self._open.add(cache_entry)
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._sizes[download_idx] = progress

    def on_populate_cache_complete(self, cache_entry: int) -> None:
        self._open.discard(cache_entry)
