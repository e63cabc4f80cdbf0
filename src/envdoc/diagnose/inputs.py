"""Sort the doctor's arguments into an environment, a log, training configs, findings and ranks."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from envdoc.diagnose.evidence import Evidence
from envdoc.diagnose.ranks import add_ranks, dumps_at
from envdoc.diagnose.saved import is_report, read_report
from envdoc.errors import EnvdocError
from envdoc.failure.condense import BLOCK, condense_blocks
from envdoc.failure.digest import digest_text, from_last_run, utf8_blocks
from envdoc.failure.lines import NEXT_LOG
from envdoc.fingerprint.source import (
    Source,
    is_environment,
    is_image,
    merge,
    open_text,
    python_among,
    read_source,
    read_text,
)
from envdoc.stall.model import Stall
from envdoc.trial.sources import examine_image

_WHOLE = 4 << 20  # a longer text is a log, and is read as a stream


def read_inputs(
    arguments: Sequence[str], *, quick: bool = False, runtime: str | None = None
) -> tuple[Evidence, list[str]]:
    """The evidence, and notes on choices made in reading it. This machine adds nothing to it."""
    sources, logs, configs, saved = [], [], [], []
    stalls: list[Stall] = []
    dumps: list[Path] = []
    for argument in arguments:
        if is_image(argument):
            image = examine_image(argument, runtime, quick=quick)
            sources.append(Source(name=argument, fingerprint=image))
            continue
        if found := dumps_at(argument):
            dumps += found
            continue
        if is_environment(argument):
            sources.append(read_source(argument, quick=quick))
            continue
        name = "standard input" if argument == "-" else argument
        path, choice = _without_choice(argument)
        text = _read(path, name)
        python = python_among(arguments)
        sources.append(
            read_source(argument, python=python) if choice else read_text(text, name, python=python)
        )
        if is_report(text):
            quoted, findings, seen = read_report(text)
            logs.append((name, quoted))
            saved += findings
            stalls += seen
        elif (config := _config(text, path)) is not None:
            configs.append(config)
        else:
            logs.append((name, text))
    log, notes = _joined([(name, text) for name, text in logs if text.strip()])
    source, digest = merge(sources), digest_text(log) if log else None
    evidence = Evidence(fingerprint=source.fingerprint, log=digest, configs=configs, saved=saved)
    add_ranks(evidence, stalls, dumps)
    return evidence, [*source.notes, *notes]


def _joined(logs: list[tuple[str, str]]) -> tuple[str, list[str]]:
    """One text from several that are given with their names, and notes on what it leaves out."""
    texts, notes = [], []
    for name, text in logs:
        texts.append(from_last_run(text) if len(logs) > 1 else text)
        if texts[-1] != text:
            notes.append(f"`{name}` holds several runs, and only the last was read")
    return f"\n{NEXT_LOG}\n".join(texts), notes


def _without_choice(argument: str) -> tuple[str, bool]:
    """`FILE#2` chooses among the environments in a thread."""
    match = re.fullmatch(r"(.+)#\d+", argument)
    return (match[1], True) if match and not os.path.lexists(argument) else (argument, False)


def _read(path: str, name: str) -> str:
    with open_text(path) as file:
        blocks = utf8_blocks(file.buffer)
        start = list(islice(blocks, _WHOLE // BLOCK))
        if len(start) < _WHOLE // BLOCK:
            text = b"".join(start).decode("utf-8", "replace")
        else:
            text = condense_blocks(chain(start, blocks))
    # A log that was truncated while its job wrote to it has a hole, which reads as NULs.
    text = (re.sub("\0{64,}", "", text) or text).replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise EnvdocError(f"`{name}` is empty")
    return text


def _config(text: str, path: str) -> Mapping[str, Any] | None:
    suffix = os.path.splitext(path)[1].lower()
    formats = {".json": msgspec.json, ".toml": msgspec.toml, ".yaml": msgspec.yaml}
    if not (format := formats.get(".yaml" if suffix == ".yml" else suffix)):
        return None
    try:
        value = format.decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None  # templates and custom tags: flat settings are still found in the text
    # A notebook, a pod's status or a logger's record may hold an error, and is read as a log.
    return value if isinstance(value, dict) and not re.search("Error|OOMKilled", text) else None
