"""`envdoc cache`: what is kept between commands."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from envdoc import cache
from envdoc.cache.standalone import eviction
from envdoc.cli.parameters import (
    argument,
    subcommand,
)
from envdoc.errors import EnvdocError
from envdoc.render.escape import printable
from envdoc.units import format_size, some

_MOST_NAMED = 3


@subcommand()
@argument("action", "[prune]", "Remove it all.", required=False)
def command(action: str | None) -> None:
    """Show or remove kept environments, logs and recordings.

    They are in ENVDOC_CACHE_DIR, or your user cache folder. Beyond ENVDOC_CACHE_SIZE, or 10G, the
    least recently used go by themselves. envdoc removes only what it made.

    \b
    Examples:
      envdoc cache
      envdoc cache prune
    """
    if action not in (None, "prune"):
        raise EnvdocError(f"`envdoc cache {action}` is not a command", hint="did you mean `prune`?")
    (_prune if action else _show)(cache.cache_folder())


def _show(folder: Path) -> None:
    limit = format_size(cache.size_limit())
    usage = eviction.usage(str(folder))
    click.echo(folder)
    for title, size in usage.sizes.items():
        _row(size, title)
    _row(sum(usage.sizes.values()), f"in all, of {limit} (ENVDOC_CACHE_SIZE)")
    volumes = dict(_volumes(prune=False))
    for title, size in volumes.items():
        click.echo(title)
        _row(size, f"in all, of another {limit}")
    _list("Not counted, since envdoc cannot show that it made them", usage.others)
    if usage.sizes or volumes:
        click.echo("`envdoc cache prune` frees the space.")


def _prune(folder: Path) -> None:
    try:
        pruned = eviction.prune(str(folder))
    except eviction.Busy:
        raise EnvdocError(
            "a search is using the cache", hint="prune it once that has ended"
        ) from None
    volume_size = sum(size for _, size in _volumes(prune=True))
    click.echo(f"Freed {format_size(sum(pruned.sizes.values()) + volume_size)}.")
    _list("Left, since another envdoc is using them", pruned.in_use)
    _list("Left, since they could not be removed", pruned.stuck)
    _list("Left, since envdoc cannot show that it made them", pruned.others)


def _row(size: int, title: str) -> None:
    click.echo(f"{format_size(size):>10}  {title}")


def _list(title: str, entries: Sequence[str]) -> None:
    if entries:
        click.echo(printable(f"{title}: {some(sorted(entries), _MOST_NAMED)}"))


def _volumes(*, prune: bool) -> Iterator[tuple[str, int]]:
    """The title and size of the volume that each engine has."""
    for program in ("docker", "podman"):
        marker = cache.volume_marker(program)
        if not marker.is_file():
            continue
        from envdoc.cli.shared import say
        from envdoc.trial.runtimes.docker import Docker, volume_name

        try:
            engine = Docker(program)
            if (size := engine.volume_size()) is None:
                continue
            if prune:
                engine.remove_volume()
        except EnvdocError as error:
            say(f"The {program.title()} volume is left out: {error}")
            continue
        if prune and not marker.is_symlink() and not marker.stat().st_size:  # else the user's
            marker.unlink()
        yield f"{program.title()} volume {volume_name()}", size
