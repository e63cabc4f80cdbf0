"""`envdoc bisect`: name the change that broke a repro."""

import contextlib
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from envdoc.cli.parameters import (
    PATH,
    argument,
    flag,
    format_option,
    group,
    option,
    output_option,
    subcommand,
    yes_option,
)
from envdoc.cli.shared import Destination, say
from envdoc.cli.trial_options import FAILURE, takes_trial_options
from envdoc.errors import EnvdocError, refuse_on_windows
from envdoc.files import replace_file
from envdoc.trial.options import TrialOptions

if TYPE_CHECKING:
    from envdoc.bisect.result import Result

_COMMAND_STARTS = "\0"  # no real argument can hold it


def prepare(arguments: list[str]) -> list[str]:
    """The parser drops `--`, and has no options whose value may be left out."""
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    own = arguments[:cut]
    for index, (word, following) in enumerate(zip(own, [*own[1:], ""], strict=True)):
        if word == "--repo" and (
            following[:1] in "-" or os.path.isfile(following) or _is_subject(own, index)
        ):
            own[index] = "--repo="
    return [*own, *(["--", _COMMAND_STARTS, *arguments[cut + 1 :]] if arguments[cut:] else [])]


def _is_subject(words: list[str], index: int) -> bool:
    """Whether `--repo` comes just before the package and its range."""
    return any(
        re.fullmatch(r"(?!\.\./)[\w./~^-]*\.\.[\w./~^-]*", word)
        for word in words[index + 2 : index + 3]
    )


@subcommand()
@argument("words", "[PACKAGE [A..B]] [SCRIPT | -- COMMAND]", nargs=-1)
@group(
    "What to search",
    option("--dates", "A..B", "Resolve the requirements day by day."),
    option(
        "--good", "SOURCE", "What works: a report, freeze, environment or image.", multiple=True
    ),
    option("--bad", "SOURCE", "Default: this environment.", multiple=True),
    option("--good-config", "FILE", "A YAML, JSON or TOML file that works.", type=PATH),
    option("--bad-config", "FILE", "One that fails.", type=PATH),
)
@group(
    "How far to go",
    option("--repo", "[PATH|URL]", "Go on from the release to the commit."),
    flag("--nightly", "Go on from the release to the nightly build."),
    flag("--why", "Prove which change is to blame, however long it takes."),
    flag("--all every", "Run every candidate, and print the timeline."),
    option("--budget", "TIME", "Stop by then, with the suspects left."),
    flag("--dry-run", "List the candidates."),
)
@group(
    FAILURE,
    flag("--flaky", "It fails only now and then."),
    option("--compare", "numbers|time|memory", "The failure is a difference from the good side."),
    option("--metric", "REGEX", "The failure is a change in this number."),
)
@format_option
@output_option
@yes_option
@takes_trial_options
def command(
    options: TrialOptions,
    words: Sequence[str],
    dates: str | None,
    good: Sequence[str],
    bad: Sequence[str],
    good_config: Path | None,
    bad_config: Path | None,
    repo: str | None,
    nightly: bool,
    every: bool,
    flaky: bool,
    why: bool,
    budget: str | None,
    dry_run: bool,
    format: str | None,
    output: Path | None,
    yes: bool,
) -> None:
    """Run a repro across versions, and name the change that broke it.

    \b
    Examples:
      envdoc bisect -- python train.py
      envdoc bisect transformers repro.py
      envdoc bisect transformers 4.42..4.46 repro.py
      envdoc bisect torch 2.3.. -- torchrun --nproc-per-node 2 train.py
      envdoc bisect transformers 4.57..main repro.py
      envdoc bisect python 3.9..3.13 repro.py
      envdoc bisect image trainer:24.01..24.12 repro.py
      envdoc bisect --dates 2024-08..2024-11 -r requirements.txt repro.py
      envdoc bisect --good their-report.md repro.py
      envdoc bisect --good-config a.yml --bad-config b.yml -- ./train {config}
    """
    refuse_on_windows("`envdoc bisect`")

    from envdoc.bisect import pipeline
    from envdoc.bisect.request import Request
    from envdoc.cli.bisect_progress import Progress
    from envdoc.render.bisect import candidates_output

    own, argv = _split(list(words))
    files = [*own, *argv, *good, *bad, good_config, bad_config, "repro.py"]
    destination = Destination(format, output, inputs=[*files, *options.requirement_files])
    takes_range = not (dates or good or bad or good_config or bad_config)
    subject = list(
        itertools.takewhile(lambda word: not _is_script(word, own), own[:2] * takes_range)
    )
    scripts = own[len(subject) :]
    if len(scripts) > 1:
        raise EnvdocError(
            f"`{' '.join(scripts)}` is more than one script",
            hint="a command with arguments goes after `--`, as in `-- python train.py --fast`",
        )
    package, span, *_ = [*subject, None, None]
    request = Request(
        package=package,
        span=span,
        dates=dates,
        good=good,
        bad=bad,
        good_config=good_config,
        bad_config=bad_config,
        script=scripts[0] if scripts else None,
        command=argv,
        every=every,
        flaky=flaky,
        why=why,
        budget=budget,
        repo=repo,
        nightly=nightly,
    )
    with contextlib.closing(Progress(yes=yes)) as progress:
        if dry_run:
            destination.write(candidates_output(pipeline.candidates(request, options, progress)))
            return
        result = pipeline.bisect(request, options, progress)
    _give(result, destination)
    raise SystemExit(result.status != "found")


def _give(result: "Result", destination: Destination) -> None:
    from envdoc.cache import cache_folder
    from envdoc.redact import Redactor
    from envdoc.render.bisect import bisect_json, bisect_text
    from envdoc.render.bisect_markdown import bisect_markdown, for_posting

    def markdown() -> str:
        return bisect_markdown(for_posting(result, os.getcwd(), str(cache_folder())))

    usable = ("rerun", "log", "logs", "outputs", "commands")  # these must work on this machine
    own = Redactor.for_this_machine().value(result, usable=usable)
    if destination.path:
        say(own.summary)
    destination.write(
        {
            "text": lambda: bisect_text(own),
            "markdown": markdown,
            "json": lambda: bisect_json(own),
        }
    )
    # A finished search is never reused, so posting its answer would take all its runs again.
    if result.logs and result.status == "found" and destination.format == "text":
        with contextlib.suppress(OSError):
            replace_file(path := Path(result.logs, "answer.md"), markdown().encode())
            say(f"Ready to post: {path}")


def _is_script(word: str, words: list[str]) -> bool:
    """A package may share its name with a file, as `pytest` might, but then a range follows."""
    if words[0] == word and re.fullmatch(r"(?!\.\./).*\.\..*", "".join(words[1:2])):
        return False
    is_file = word == "-" or os.path.isfile(word)
    return is_file or word.endswith((".py", ".sh", ".bash", ".ipynb", ".md"))


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    if _COMMAND_STARTS not in words:
        return words, []
    cut = words.index(_COMMAND_STARTS)
    return words[:cut], words[cut + 1 :]
