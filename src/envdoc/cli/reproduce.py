"""`envdoc reproduce`: someone else's environment, as a venv, a conda prefix or a Dockerfile."""

import dataclasses
import platform
import signal
from collections.abc import Sequence
from pathlib import Path

from envdoc.cli.parameters import (
    PATH,
    argument,
    flag,
    format_option,
    option,
    output_option,
    subcommand,
    yes_option,
)
from envdoc.cli.shared import Destination, agree, say
from envdoc.errors import EnvdocError, refuse_on_windows
from envdoc.redact import Redactor


@subcommand()
@argument("source", "SOURCE", "A report, a pasted issue, a freeze or lock file, or `-`.")
@option("--venv", "DIR", "Build a venv in DIR.", type=PATH)
@option("--conda", "DIR", "Build a conda environment in DIR.", type=PATH)
@option("--dockerfile", "DIR", "Write a Dockerfile and pins to DIR.", type=PATH)
@option("--image", "IMAGE", "The base image. Default: one that fits.")
@option("--python", "PATH", "The venv's interpreter. Default: the same version.")
@option("--index-url", "URL", "Default: your uv or pip setting.")
@option("--find-links", "DIR", "Take packages from this folder too.", multiple=True)
@flag("--offline", "Use only what is cached and --find-links.")
@yes_option
@format_option
@output_option
def command(
    source: str,
    venv: Path | None,
    conda: Path | None,
    dockerfile: Path | None,
    image: str | None,
    python: str | None,
    index_url: str | None,
    find_links: Sequence[str],
    offline: bool,
    yes: bool,
    format: str | None,
    output: Path | None,
) -> None:
    """Rebuild the environment in a report or an issue.

    It ends with a list of what could not be matched.

    \b
    Examples:
      envdoc reproduce issue.md --venv theirs
      envdoc reproduce conda-list.txt --conda theirs
      envdoc reproduce report.json --dockerfile repro
      gh issue view 123 | envdoc reproduce - --dockerfile repro --image python:3.11
    """
    refuse_on_windows("`envdoc reproduce`")

    from envdoc.fingerprint.source import read_source
    from envdoc.render import reproduce as render
    from envdoc.reproduce.conda import build_conda, other_channels, plan_on_conda
    from envdoc.reproduce.dockerfile import write_dockerfile
    from envdoc.reproduce.folder import check_unused
    from envdoc.reproduce.plan import make_plan
    from envdoc.reproduce.venv import build_venv
    from envdoc.trial.index.access import within_reach
    from envdoc.trial.index.settings import read_index_settings

    folder = venv or conda or dockerfile
    if not folder or sum(map(bool, (venv, conda, dockerfile))) > 1:
        raise EnvdocError("give one of `--venv DIR`, `--conda DIR` or `--dockerfile DIR`")
    if image and not dockerfile:
        raise EnvdocError("`--image` goes with `--dockerfile`")
    if conda and python:
        raise EnvdocError("`--python` goes with `--venv`: conda brings the source's own")
    if dockerfile and python:
        raise EnvdocError("`--python` goes with `--venv`", hint="choose a base with `--image`")
    destination = Destination(format, output, inputs=[source])
    check_unused(folder)
    read = read_source(source, python=python)
    system = platform.system() if venv else "Linux"
    plan = plan_on_conda(read) if conda else make_plan(read, system=system)
    channels = other_channels(read) if conda else []
    own = [("--find-links", link) for link in find_links]
    own += [("--index-url", index_url)] if index_url else []
    index = read_index_settings().with_options([*plan.index_options, *own])
    index = dataclasses.replace(index, offline=index.offline or offline)
    if risks := [*plan.risks, *(f"uses the conda channel {name}" for name in channels)]:
        say("\n  ".join([f"`{plan.source.name}` could run its author's code, since it:", *risks]))
        agree("Use these?", yes=yes)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that half a venv is removed
    if venv:
        result = build_venv(plan, folder, within_reach(index, say), python=python, say=say)
    elif conda:
        result = build_conda(plan, folder, within_reach(index, say), say=say)
    else:
        result = write_dockerfile(plan, folder, index, image=image)
    # Text is for this terminal, where its commands must work as shown.
    is_private = destination.format == "text" and not output
    redactor = Redactor.secrets_only() if is_private else Redactor.for_this_machine()
    usable = () if destination.format == "markdown" else ("folder", "commands")
    shown = redactor.value(result, usable=usable)
    destination.write(
        {
            "text": lambda: render.as_text(shown),
            "markdown": lambda: render.as_markdown(shown),
            "json": lambda: render.as_json(shown),
        }
    )
