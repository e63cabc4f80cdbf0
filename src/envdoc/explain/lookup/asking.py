"""Ask the user's index without ever keeping the user waiting long, and keep the answer."""

import dataclasses
import functools
import logging
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from envdoc import cache
from envdoc.cache.listings import recall, remember
from envdoc.errors import EnvdocError
from envdoc.explain.lookup.model import Answer, Inquiry
from envdoc.explain.lookup.owners import owners, package_of
from envdoc.explain.lookup.standard_library import in_standard_library
from envdoc.explain.module import without_gc
from envdoc.fingerprint.collectors.jobs import Job
from envdoc.trial.index.settings import IndexSettings, local_path, read_index_settings
from envdoc.trial.setup import digest

_log = logging.getLogger(__name__)

_SECONDS_TO_CONNECT = 2
_SECONDS_OF_SILENCE = 6
_SECONDS_IN_ALL = 20
_SHELF_LIFE = 86400  # after which a new release may have changed the answer


def ask(inquiry: Inquiry, prefix: str | None, say: Callable[[str], None]) -> Answer | None:
    """`prefix` is the environment, for its pip settings. Any trouble only means no answer."""
    has_caller = package_of(inquiry.caller, inquiry)
    is_worth_it = inquiry.mismatch.kind != "module" or in_standard_library(inquiry)
    if not (owners(inquiry) or (has_caller and is_worth_it)):
        return None
    try:
        settings = read_index_settings(prefix)
        with cache.in_use():
            return _recalled_or_found(inquiry, settings, say)
    except (EnvdocError, OSError) as error:
        say(f"note: `{inquiry.mismatch.name}` was not looked up: {error}")
        return None


def _recalled_or_found(
    inquiry: Inquiry, settings: IndexSettings, say: Callable[[str], None]
) -> Answer | None:
    # Another envdoc may read the same wheels better.
    edition = max(
        path.stat().st_mtime for path in Path(__file__).parent.iterdir() if path.is_file()
    )
    sources = (settings.default, settings.extra, settings.find_links, settings.no_index)
    key = f"name-{digest(msgspec.to_builtins(inquiry), sources, edition)}"
    if saved := recall(key, list[Answer | None], _SHELF_LIFE):
        return saved[0]
    indexes = _remote_indexes(settings)
    hosts = " and ".join(dict.fromkeys(urlsplit(url).hostname or "" for url in indexes))
    where = f"on your index, {hosts}" if hosts else "at hand"
    say(f"Looking for `{inquiry.mismatch.name}` in the wheels {where}. `--offline` skips this.")
    settings = _within_reach(settings, indexes)
    answer, is_whole = _search(inquiry, settings)
    if is_whole:
        remember(key, [answer])
    elif not answer:
        say("note: the index did not give all that was asked, so the name's history is not known")
    return answer


def _remote_indexes(settings: IndexSettings) -> list[str]:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    indexes = [settings.default or PYPI_SIMPLE_ENDPOINT, *settings.extra]
    return [url for url in indexes if settings.is_online and not local_path(url)]


def _within_reach(settings: IndexSettings, indexes: list[str]) -> IndexSettings:
    """Raises OSError unless each index that pip would not pass over takes a connection."""
    jobs = {url: Job(functools.partial(_connect, url), _SECONDS_TO_CONNECT) for url in indexes}
    down = [url for url, job in jobs.items() if job.wait().status != "ok"]
    if any(url not in settings.pips_extra for url in down):
        raise OSError(f"no connection to the index within {_SECONDS_TO_CONNECT} s")
    return dataclasses.replace(settings, extra=tuple(x for x in settings.extra if x not in down))


def _connect(url: str) -> bool:
    from requests.utils import get_environ_proxies, select_proxy

    target = select_proxy(url, get_environ_proxies(url)) or url
    address = urlsplit(target if "://" in target else f"http://{target}")
    port = address.port or (443 if address.scheme == "https" else 80)
    socket.create_connection((address.hostname, port), _SECONDS_TO_CONNECT).close()
    return True


def _search(inquiry: Inquiry, settings: IndexSettings) -> tuple[Answer | None, bool]:
    """The fullest answer that came in time, and whether nothing was missing from it."""
    from envdoc.explain.lookup.published import Index
    from envdoc.explain.lookup.search import look_up

    answers: list[Answer | None] = [None]
    heard, done = threading.Event(), threading.Event()
    index = Index(settings, heard.set)

    def work() -> None:
        try:
            for answer in look_up(inquiry, index):
                answers.append(answer)
        except Exception:  # a stranger's code that is misread must not cost the other findings
            _log.debug("the lookup failed", exc_info=True)
            index.had_trouble = True
        finally:
            index.close()
            done.set()
            heard.set()

    deadline = time.monotonic() + _SECONDS_IN_ALL
    threading.Thread(target=work, daemon=True).start()
    with without_gc():
        while heard.wait(min(_SECONDS_OF_SILENCE, deadline - time.monotonic())):
            heard.clear()
            if done.is_set() or time.monotonic() > deadline:
                break
    return answers[-1], done.is_set() and not index.had_trouble
