"""The environments in a text. Pieces are joined only when nothing tells them apart."""

import logging
import re
from bisect import bisect_right
from collections.abc import Iterator

from envdoc.failure.condense import without_floods
from envdoc.fingerprint.flavour import Flavour, flavour_in
from envdoc.fingerprint.model import Fingerprint, Preload, Torch, partial_fingerprint
from envdoc.fingerprint.readers import freezes, reports, tables
from envdoc.fingerprint.readers.combine import contradict, joined
from envdoc.fingerprint.readers.devices import read_devices
from envdoc.fingerprint.readers.installs import read_installs
from envdoc.fingerprint.readers.locks import read_lock, read_lock_excerpts
from envdoc.fingerprint.readers.markers import Target, examined
from envdoc.fingerprint.readers.page import Piece, ci_jobs, line_pattern, unwrapped
from envdoc.fingerprint.readers.shell import read_limits, read_variables, split_settings

log = logging.getLogger(__name__)

# Who speaks, in the output of `gh issue view --comments`, a copied web page, or a transcript.
_SPEAKER = line_pattern(
    r"author:\t([\w-]{1,39})"
    r"|@?([\w-]{1,39}) (?:commented (?:on )?(?:\w{3} \d|\d)|· (?:comment|description) ·)[^\n]{0,60}"
    r"|\[((?:reporter|maintainer|(?:an)?other|user|commenter|contributor)[\w -]{0,20})\]"
)
_PYTHON_IN_PATH = re.compile(r"ython(3)\.?(\d{1,2})[/\\](?:site-packages|dist-packages|[Ll]ib\\)")
_LARGEST_MIXED_FILE = 1 << 17
_MOST_PIECES = 2000  # Joining costs as much as the list so far, so a flood of pieces is cut off.


def read_paste(text: str, python: str | None = None) -> list[Piece]:
    """One piece for each environment, in the order of their first mention."""
    jobs, target = ci_jobs(text), examined(python)
    text = "" if jobs else unwrapped(text)
    if jobs:
        environments = _of_jobs(jobs, target)
    elif lock := read_lock(text, target):
        environments = [lock]
    else:
        environments = _environments(_repaired(text), target)
    for environment in environments:
        _infer(environment.fingerprint)
    return environments


def _repaired(text: str) -> str:
    """Without Markdown's escapes, and with the line breaks that it lost."""
    text = without_floods(text)  # a log's `step 7 loss 0.3` would each be tried as a package
    if "\\_" in text:
        text = re.sub(r"(?m)^(?![^\n]*[A-Z]=)[^\n]*", lambda x: x[0].replace("\\_", "_"), text)
    return tables.unflattened(freezes.unflattened(reports.relabelled(text)))


def _pieces(text: str, turns: list[int], target: Target) -> Iterator[Piece]:
    yield from reports.read_reports(text, turns)
    yield from read_installs(text, turns)
    settings, requirements = _unmixed(text)
    yield from freezes.read_freezes(requirements, target)
    for reader in (tables.read_tables, read_lock_excerpts, read_devices):
        yield from reader(text)
    yield from read_variables(settings)
    yield from read_limits(settings)


def _unmixed(text: str) -> tuple[str, str]:
    """A file of nothing but settings and requirements reads as a file of each would."""
    if len(text) < _LARGEST_MIXED_FILE:
        settings, others = split_settings(text)
        if settings.strip() and freezes.is_requirements_file(others):
            return settings, others
    return text, text


def _environments(text: str, target: Target) -> list[Piece]:
    """Join each piece to its speaker's latest environment, unless the two contradict.

    A `pip list` and an `nvidia-smi` make one. A second list with another torch starts a second.
    """
    turns = list(_SPEAKER.finditer(text))
    starts = [turn.start() for turn in turns]
    speakers = ["", *("".join(turn.groups("")) for turn in turns)]
    nothing = partial_fingerprint()
    found = _pieces(text, starts, target)
    pieces = [p for p in found if p.fingerprint != nothing or p.index_options]
    environments: list[Piece] = []
    latest: dict[str, Piece] = {}
    for piece in sorted(pieces, key=lambda piece: piece.position)[:_MOST_PIECES]:
        speaker = speakers[bisect_right(starts, piece.position)]
        current = latest.get(speaker)
        if current is None or contradict(current.fingerprint, piece.fingerprint):
            latest[speaker] = piece
            environments.append(piece)
        else:
            current.fingerprint = joined(current.fingerprint, piece.fingerprint)
            current.index_options += piece.index_options
            current.notes += piece.notes
        log.debug(
            "%d packages at character %d %s",
            len(piece.fingerprint.packages),
            piece.position,
            "start an environment" if latest[speaker] is piece else "join the one before",
        )
    if len(pieces) > _MOST_PIECES:
        environments[0].notes.append(f"only its first {_MOST_PIECES} listings were read")
    return _with_python(environments, text)


def _of_jobs(logs: dict[str, str], target: Target) -> list[Piece]:
    """A CI job has one environment, which its steps change. What counts is how they left it.

    Installs and whole lists outrank stray versions, such as those in a step's own script.
    """
    environments = []
    for title, raw in logs.items():
        text = _repaired(unwrapped(raw))
        pieces = sorted(
            _pieces(text, [], target),
            key=lambda x: (x.is_install or x.fingerprint.packages_complete, x.position),
        )
        job = Piece(0, partial_fingerprint())
        for piece in pieces[-_MOST_PIECES:]:
            job.fingerprint = joined(job.fingerprint, piece.fingerprint)
        if job.fingerprint != partial_fingerprint():
            job.notes.append(f"what was read is {title}")
            environments += _with_python([job], text)
    if len(environments) == 1:
        environments[0].notes.clear()
    return environments


def _with_python(environments: list[Piece], text: str) -> list[Piece]:
    """Paths tell Python's minor version, if they all tell the same."""
    if len(environments) > 1:
        return environments
    versions = set(_PYTHON_IN_PATH.findall(text))
    if len(versions) == 1:
        environments = environments or [Piece(0, partial_fingerprint())]
        python = environments[0].fingerprint.python
        python.version = python.version or ".".join(versions.pop())
    return environments


def _infer(fingerprint: Fingerprint) -> None:
    """Fill in what follows from the rest, as a collector would have."""
    entries = re.split(r"[:\s]+", fingerprint.variables.get("LD_PRELOAD", ""))
    fingerprint.preloads = [Preload(entry=entry) for entry in entries if entry]
    package = fingerprint.package("torch")
    if package is None or not package.version:
        return
    torch = fingerprint.torch = fingerprint.torch or Torch()
    torch.version = package.version
    conda = next((p for p in fingerprint.conda_packages if p.name == "pytorch"), None)
    build = conda.build if conda and package.installer == "conda" else None
    if flavour := flavour_in(package.version if "+" in package.version else build or ""):
        _set_flavour(torch, flavour)


def _set_flavour(torch: Torch, flavour: Flavour) -> None:
    if flavour.family == "cuda":
        torch.build, torch.cuda = "cuda", torch.cuda or flavour.release
    elif flavour.family == "rocm":
        torch.build, torch.hip = "rocm", torch.hip or flavour.release or None
    else:
        torch.build = torch.build or flavour.family
