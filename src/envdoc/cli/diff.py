"""`envdoc diff`: what differs between environments."""

import os
from collections.abc import Sequence
from pathlib import Path

from envdoc.cli.parameters import (
    argument,
    flag,
    format_option,
    output_option,
    runtime_option,
    subcommand,
)
from envdoc.cli.shared import Destination
from envdoc.errors import EnvdocError
from envdoc.fingerprint.source import Source, is_image, python_among, read_sources
from envdoc.redact import Redactor, with_placeholders


@subcommand()
@argument(
    "arguments",
    "SOURCE...",
    "Reports, pastes, freeze or lock files, `env` dumps, environments, `docker://IMAGE`, or `-`.",
    nargs=-1,
    required=True,
)
@flag("--all everything", "Also show what is unlikely to matter.")
@runtime_option
@format_option
@output_option
def command(
    arguments: Sequence[str],
    everything: bool,
    runtime: str | None,
    format: str | None,
    output: Path | None,
) -> None:
    """Show what differs, likeliest cause first. Given many sources, name the odd one out.

    \b
    Examples:
      envdoc diff works.txt fails.txt
      envdoc diff .venv issue.md
      envdoc diff docker://trainer:24.01 docker://trainer:24.12
      envdoc diff reports/node*.json
      gh issue view 123 --comments | envdoc diff -
    """
    from envdoc.fingerprint.diff import compare, odd_ones
    from envdoc.render import diff as render

    destination = Destination(format, output, inputs=arguments)
    sources = _read(arguments, runtime)
    variations = compare([_comparable(source).fingerprint for source in sources])
    # A variable's name is what tells that its value is a secret.
    values = [
        {each.name if each.kind == "variable" else "value": group.value}
        for each in variations
        for group in each.groups
    ]
    # Two environments may differ in name by one folder, which only Markdown, for posting, hides.
    names, notes, values = Redactor.for_this_machine().value(
        ({"sources": [source.name for source in sources]}, _notes(sources), values),
        usable=() if destination.format == "markdown" else ("sources",),
    )
    groups = (group for variation in variations for group in variation.groups)
    for group, named in zip(groups, values, strict=True):
        (group.value,) = named.values()
    comparison = render.Comparison(
        sources=names["sources"],
        variations=variations,
        odd=odd_ones(variations, len(sources)),
        notes=notes,
    )
    destination.write(
        {
            "text": lambda: render.as_text(comparison, everything=everything),
            "markdown": lambda: render.as_markdown(comparison),
            "json": lambda: render.as_json(comparison),
        }
    )


def _read(arguments: Sequence[str], runtime: str | None) -> list[Source]:
    from envdoc.trial.sources import read_source

    if arguments.count("-") > 1:
        raise EnvdocError("standard input can be read only once")
    if len(arguments) == 1 and not is_image(arguments[0]):
        sources = read_sources(arguments[0])
    else:
        python = python_among(arguments)
        sources = [read_source(each, python=python, runtime=runtime) for each in arguments]
    for source in sources:
        if source.is_empty:
            raise EnvdocError(
                f"`{source.name}` says nothing about an environment",
                hint="give the output of `envdoc report`, `pip freeze`, `conda list` or `env`",
            )
    if len(sources) < 2:
        raise EnvdocError(
            f"`{sources[0].name}` holds one environment", hint="give another to compare it with"
        )
    return sources


def _comparable(source: Source) -> Source:
    """A live environment's variables, with the placeholders that its report would have."""
    if source.live:
        fingerprint = source.fingerprint
        folders = {fingerprint.python.prefix: "$PREFIX", os.path.expanduser("~"): "$HOME"}
        for name, value in fingerprint.variables.items():
            fingerprint.variables[name] = with_placeholders(value, folders)
    return source


def _notes(sources: list[Source]) -> list[str]:
    notes = [note for source in sources for note in source.notes]
    everything = {package.name for source in sources for package in source.fingerprint.packages}
    partial = [
        source.name
        for source in sources
        if not source.fingerprint.packages_complete
        and 0 < len(source.fingerprint.packages) < len(everything)
    ]
    if partial:
        who = f"`{partial[0]}` lists" if len(partial) == 1 else f"{len(partial)} sources list"
        notes.append(f"{who} only some packages, so those left out were not compared")
    return notes
