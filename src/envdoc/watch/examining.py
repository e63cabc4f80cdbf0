"""Take the fingerprint of a watched command's environment."""

import contextlib
import os
from collections.abc import Iterator

from envdoc.errors import EnvdocError
from envdoc.fingerprint.variables import ml_variables
from envdoc.watch.record import Recording


def examine(recording: Recording) -> None:
    """Add it to the recording, if the command has a Python."""
    from envdoc.fingerprint.collect import collect

    with contextlib.suppress(EnvdocError, OSError), _variables_set(recording.variables):
        # Importing torch beside a running job, or after its OOM kill, would do more harm than good.
        recording.fingerprint = collect(recording.python, quick=True)


@contextlib.contextmanager
def _variables_set(seen: dict[str, str] | None) -> Iterator[None]:
    """The command's own paths and preloads decide what its Python finds, not those of envdoc."""
    own = ml_variables(os.environ)
    seen = own if seen is None else seen
    _exchange(own, seen)
    try:
        yield
    finally:
        _exchange(seen, own)


def _exchange(old: dict[str, str], new: dict[str, str]) -> None:
    os.environ.update(new)
    for name in old.keys() - new.keys():
        os.environ.pop(name, None)
