"""A SOURCE on the command line: a file, standard input, or an environment on this machine."""

import codecs
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import TextIO

from msgspec import Struct

from envdoc.errors import EnvdocError
from envdoc.fingerprint.interpreter import is_named_like_python
from envdoc.fingerprint.model import CONDA_ONLY, Fingerprint, Package, partial_fingerprint
from envdoc.fingerprint.revisions import is_at_revision, read_at_revision
from envdoc.fingerprint.saved import read_saved
from envdoc.units import format_size

MAX_SIZE = 32 << 20
IMAGE_PREFIX = "docker://"

_SAMPLE = 4096


class Source(Struct, kw_only=True):
    name: str  # ends in `#2` for the second of several environments in a text
    fingerprint: Fingerprint
    live: bool = False  # on this machine: trusted, and its `python.executable` can be run
    image: str | None = None  # which it was read from, and which can be run
    index_options: list[str] = []  # such as `--extra-index-url URL`
    notes: list[str] = []  # choices made in reading it, for the user to see

    @property
    def is_empty(self) -> bool:
        return self.fingerprint == partial_fingerprint()


def pip_could_install(package: Package) -> bool:
    """False for what only conda has, such as `libgcc` and Python itself."""
    return package.installer != CONDA_ONLY


def is_environment(argument: str) -> bool:
    path = os.path.expanduser(argument)
    is_python = is_named_like_python(path) and not is_image(argument)
    return is_python or os.path.isdir(path)


def is_image(argument: str) -> bool:
    """Such a SOURCE takes a container to read: see `trial/sources.py`."""
    return argument.startswith(IMAGE_PREFIX)


def python_among(arguments: Iterable[str]) -> str | None:
    """The live environment that lock files beside it are read for."""
    return next(filter(is_environment, arguments), None)


def read_source(argument: str, *, quick: bool = True, python: str | None = None) -> Source:
    """One environment. Of several in a text it is the first, or the one that `FILE#N` names.

    A lock file is read for `python`, which is as `--python` gives it.
    """
    return _main(read_sources(argument, quick=quick, python=python))


def read_text(text: str, name: str, *, python: str | None = None) -> Source:
    return _main(_sources_in(text, name, python))


def read_sources(argument: str, *, quick: bool = True, python: str | None = None) -> list[Source]:
    """Every environment that an argument holds: at least one, though it may be empty."""
    path = os.path.expanduser(argument)
    if is_image(argument):
        raise EnvdocError(
            f"`{argument}` is an image, which cannot be used here",
            hint=f"give its report: `envdoc report {argument} -o image.json`",
        )
    if is_environment(argument):
        from envdoc.fingerprint.collect import collect

        return [Source(name=argument, fingerprint=collect(path, quick=quick), live=True)]
    if not os.path.lexists(path) and (choice := re.fullmatch(r"(.+)#([0-9]{1,6})", argument)):
        sources = read_sources(choice[1], quick=quick, python=python)
        if not 1 <= int(choice[2]) <= len(sources):
            raise EnvdocError(
                f"`{choice[1]}` has no environment {choice[2]}: it holds {len(sources)}"
            )
        return [sources[int(choice[2]) - 1]]
    name = "standard input" if argument == "-" else argument
    if os.path.isfile(path):
        _check_size(os.path.getsize(path), name)
    with open_text(argument) as file:
        text = file.read(MAX_SIZE + 1)
    if not text or text.isspace():
        raise EnvdocError(f"`{name}` is empty")
    return _sources_in(text, name, python)


@contextmanager
def open_text(argument: str | os.PathLike[str]) -> Iterator[TextIO]:
    """A user's file, `REV:FILE` or `-`, as text: UTF-8 or PowerShell's UTF-16, any line ends."""
    with _open(os.fspath(argument)) as binary:
        is_wide = binary.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        with io.TextIOWrapper(binary, "utf-16" if is_wide else "utf-8-sig", "replace") as file:
            yield file


def _open(argument: str) -> io.BufferedReader:
    if is_at_revision(argument):
        return io.BufferedReader(io.BytesIO(read_at_revision(argument)))
    try:
        target = sys.stdin.fileno() if argument == "-" else os.path.expanduser(argument)
        return open(target, "rb", closefd=argument != "-")
    except OSError as error:
        raise EnvdocError(f"cannot read `{argument}`: {error.strerror}") from None


def merge(sources: Sequence[Source]) -> Source:
    """One source from several. Later ones win, and it is live only if all of them are."""
    if len(sources) == 1:
        return sources[0]
    from envdoc.fingerprint.readers.combine import overridden

    return Source(
        name=" + ".join(source.name for source in sources),
        fingerprint=reduce(overridden, (s.fingerprint for s in sources), partial_fingerprint()),
        live=bool(sources) and all(source.live for source in sources),
        index_options=list(dict.fromkeys(x for source in sources for x in source.index_options)),
        notes=[note for source in sources for note in source.notes],
    )


def _check_size(size: int, name: str) -> None:
    if size > MAX_SIZE:
        raise EnvdocError(
            f"`{name}` is larger than {format_size(MAX_SIZE)}, the most that is read as a source",
            hint="keep only the part that describes the environment",
        )


def _sources_in(text: str, name: str, python: str | None) -> list[Source]:
    _check_size(len(text), name)
    sample = text[:_SAMPLE]
    if sample.count("\0") + sample.count("\ufffd") > len(sample) / 4:
        raise EnvdocError(f"`{name}` is not text", hint="unpack it, or save it as UTF-8")
    try:
        sources = [Source(name=name, fingerprint=saved) for saved in read_saved(text)]
    except EnvdocError as error:
        raise EnvdocError(f"`{name}`: {error}", hint=error.hint) from None
    if not sources:
        from envdoc.fingerprint.readers.paste import read_paste

        sources = [
            Source(
                name=name,
                fingerprint=piece.fingerprint,
                index_options=list(dict.fromkeys(piece.index_options)),
                notes=[f"`{name}`: {note}" for note in piece.notes],
            )
            for piece in read_paste(text, python)
        ]
    for number, source in enumerate(sources if len(sources) > 1 else (), 1):
        source.name = f"{name}#{number}"
    return sources or [Source(name=name, fingerprint=partial_fingerprint())]


def _main(sources: list[Source]) -> Source:
    """The first environment, passing over a stray version or two typed above a real listing."""
    source = next((s for s in sources if len(s.fingerprint.packages) > 2), sources[0])
    if len(sources) > 1:
        name, _, number = source.name.rpartition("#")
        source.notes.append(
            f"`{name}` holds {len(sources)} different environments, and number {number} was read; "
            f"add `#N` to a file's name to choose another"
        )
    return source
