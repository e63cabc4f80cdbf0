"""The kinds of entry that a cache holds, and which of them the bound spares."""

from __future__ import annotations

import os
import re
from typing import Callable, Iterable, NamedTuple

DRAFT = ".envdoc-draft-"  # begins the name of a folder that is being filled or emptied
SEAL = ".envdoc-seal"  # a file in each finished release and environment
UNFINISHED = "unfinished-"  # begins the name of a file in the folder of a search with no answer
JOURNAL = "runs.jsonl"


def _none(paths: list[str]) -> Iterable[str]:
    return ()


def _all(paths: list[str]) -> Iterable[str]:
    return paths


def _resumable_and_last_answer(searches: list[str]) -> Iterable[str]:
    answered = []
    for search in filter(os.path.isdir, searches):
        names = os.listdir(search)
        if any(name.startswith(UNFINISHED) for name in names):
            if JOURNAL in names:
                yield search
        elif names:
            answered.append(search)
    yield from answered[-1:]


class Part(NamedTuple):
    """`spared` is given the part's paths, least recently used first, and picks those to stay.

    One part's entries may lie in another's, as with `searches/*/outputs`. Each is then measured
    and spared on its own.
    """

    pattern: str  # `*` stands for one name, or a piece of one
    title: str
    spared: Callable[[list[str]], Iterable[str]] = _none
    goes_first: bool = False
    private: bool = False  # only the user may look into its folder


DRAFTS = Part(f"{DRAFT}*", "scratch folders")
PARTS = (
    Part("packages/*", "installed releases"),
    Part("environments/*", "trial environments"),
    Part("bytecode/*", "bytecode"),
    # These repeat the installed releases, and every install uses them, so they would never age.
    Part("caches/envdoc-uv", "downloads", goes_first=True),
    Part("uv", "downloads", goes_first=True),  # in the Docker volume
    Part("caches/envdoc-conda*", "downloads", goes_first=True),
    Part("caches/envdoc-apptainer", "downloads", goes_first=True),
    Part("caches/envdoc-conda/*", "downloads"),  # unpacked packages
    Part("caches/envdoc-downloads", "downloads"),
    Part("caches/envdoc-containers", "releases and environments for containers"),
    Part("caches/*", "compile caches"),
    Part("images/*", "images for Apptainer"),
    Part("pythons/*", "downloaded interpreters"),
    Part("repositories/*", "clones and their commits"),
    Part("repositories/commits/*/*", "clones and their commits"),
    Part("repros/*", "code taken from notebooks and issues", private=True),
    Part("listings/*", "answers from indexes"),
    Part("runs/*", "scratch folders"),
    Part("searches/*", "logs of searches", _resumable_and_last_answer),
    Part("searches/*/outputs", "output files of deciding runs"),
    # These are small, and nothing could make them again.
    Part("recordings/*", "recordings of `envdoc run`, not redacted", _all, private=True),
    Part("snapshots/*", "records of healthy jobs", _all, private=True),
)
UNKNOWN = Part("", "kept by a newer envdoc", _all)
FOLDERS = tuple(dict.fromkeys(p.pattern.partition("/")[0] for p in PARTS if "/" in p.pattern))

_PATTERNS = re.compile("|".join(f"({part.pattern.replace('*', '[^/]*')})" for part in PARTS))


def part_of(entry: str) -> Part:
    if entry.rpartition("/")[2].startswith((DRAFT, ".draft-")):
        return DRAFTS
    found = _PATTERNS.fullmatch(entry)
    return PARTS[found.lastindex - 1] if found and found.lastindex else UNKNOWN
