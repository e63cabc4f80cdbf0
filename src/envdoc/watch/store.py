"""Recordings on disk, which outlive the process that made them."""

import contextlib
import os
from pathlib import Path

import msgspec
from msgspec.structs import replace

from envdoc.cache import cache_folder, hold
from envdoc.cache.standalone import eviction, evidence, leases
from envdoc.errors import EnvdocError
from envdoc.files import replace_file
from envdoc.redact import without_masked
from envdoc.watch.record import Recording

_FOLDER = "recordings"
_KEPT = 20


def new_path() -> Path:
    """A place for one more recording. The oldest make room for it."""
    root, entry = cache_folder(), f"{_FOLDER}/run-{os.urandom(4).hex()}.json"
    eviction.keep_newest(str(root), _FOLDER, _KEPT - 1)
    with contextlib.suppress(OSError):  # a full disk must not keep the job from starting
        hold(entry, writing=True).touch(0o600)
    return root / entry


def latest_path() -> Path:
    """Of the job that ended last, or if none has, of one that is running."""
    if recordings := _recordings():
        running = running_paths()
        return ([path for path in recordings if path not in running] or recordings)[-1]
    raise EnvdocError(
        f"there is no recording in `{cache_folder() / _FOLDER}`",
        hint="`envdoc run -- CMD` keeps one if the command fails or envdoc is killed",
    )


def running_paths() -> list[Path]:
    """The recordings of jobs that an envdoc is still watching, oldest first."""
    watched = leases.running(str(cache_folder()))
    paths = []
    for path in _recordings():
        with contextlib.suppress(EnvdocError):  # its job has just ended well
            if f"{_FOLDER}/{path.name}" in watched and load(path).run.returncode is None:
                paths.append(path)
    return paths


def save(recording: Recording, path: Path) -> None:
    """The job's secrets are hidden now, since the shell that reports on it may not have them."""
    run = replace(recording.run, command=list(map(without_masked, recording.run.command)))
    saved = replace(recording, run=run, output=without_masked(recording.output))
    replace_file(path, msgspec.json.encode(saved), mode=0o600)


def load(path: Path) -> Recording:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Recording)
    except OSError as error:
        raise EnvdocError(f"cannot read `{path}`: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise EnvdocError(
            f"`{path}` is not a recording of `envdoc run`: {error}",
            hint="to read a report or a log, use `envdoc doctor`",
        ) from error


def _recordings() -> list[Path]:
    """Oldest first. The folder may hold the user's own files too."""
    root, times = cache_folder(), {}
    for path in root.glob(f"{_FOLDER}/run-*.json"):
        with contextlib.suppress(FileNotFoundError):  # another run has just removed it
            if evidence.is_envdocs(str(root), f"{_FOLDER}/{path.name}"):
                times[path] = path.stat().st_mtime
    return sorted(times, key=times.__getitem__)
