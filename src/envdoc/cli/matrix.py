"""`envdoc matrix`: every combination, as a grid."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from envdoc.cli.parameters import (
    PATH,
    argument,
    flag,
    option,
    subcommand,
)
from envdoc.cli.shared import Destination, say
from envdoc.cli.trial_options import takes_trial_options
from envdoc.errors import EnvdocError, refuse_on_windows
from envdoc.fingerprint.source import open_text
from envdoc.trial.options import TrialOptions
from envdoc.units import format_size, plural

if TYPE_CHECKING:
    from envdoc.matrix.result import MatrixResult
    from envdoc.matrix.run import Matrix

_FORMATS = ("text", "markdown", "json", "junit", "html")
_LARGEST_FILE = 64 << 20  # a saved result holds a log for each cell


@subcommand()
@argument("file", "FILE", "A matrix file, or a result saved as JSON.", type=PATH)
@option("--format", "FORMAT", "text, markdown, json, junit or html.")
@option(
    "--output -o outputs",
    "FILE",
    "Write to FILE; .md, .json, .xml or .html picks the format. May repeat.",
    type=PATH,
    multiple=True,
)
@flag("--dry-run", "Show the cells, and build nothing.")
# A matrix asks nothing, but scripts give this to every command that runs trials.
@flag("--yes -y", "", hidden=True, expose_value=False)
@takes_trial_options
def command(
    file: Path, options: TrialOptions, format: str | None, outputs: Sequence[Path], dry_run: bool
) -> None:
    """Run a repro over every combination, as a grid.

    The axes are packages, Pythons, images and variables.

    \b
    A matrix file:
      command = ["python", "repro.py"]
      with = ["jinja2"]
      [axes]
      transformers = { range = "4.42..4.46", each = "minor" }
      numpy = ["1.26.4", "2.0.2"]
      env.OMP_NUM_THREADS = [false, "1"]

    \b
    Examples:
      envdoc matrix matrix.toml
      envdoc matrix matrix.toml --jobs 4 -o grid.html -o junit.xml
      envdoc matrix matrix.toml --slurm --slurm-gpus 1 --jobs 8
      envdoc matrix result.json -o grid.html
    """
    from envdoc.matrix.file import parse_matrix
    from envdoc.matrix.result import read_result

    destinations = _destinations(format, outputs, file)
    with open_text(str(file)) as source:
        text = source.read(_LARGEST_FILE + 1)
    if len(text) > _LARGEST_FILE:
        raise EnvdocError(f"{file} is larger than {format_size(_LARGEST_FILE)}")
    if text.lstrip().startswith("{"):
        result = read_result(text, str(file))
    else:
        refuse_on_windows("a matrix")

        from envdoc.matrix.run import Matrix

        matrix = Matrix(parse_matrix(text, file), options, say)
        if dry_run:
            return _show_plan(matrix)
        result = _run(matrix)
    _write(result, destinations)
    counts = result.counts
    raise SystemExit(1 if counts["fail"] else 0 if counts["pass"] else 2)


def _destinations(format: str | None, outputs: Sequence[Path], file: Path) -> list[Destination]:
    if not outputs:
        return [Destination(format, None, _FORMATS)]
    if format and outputs[1:]:
        raise EnvdocError("`--format` cannot be used with several `-o`", hint="use their suffixes")
    return [Destination(format, output, _FORMATS, inputs=[file]) for output in outputs]


def _show_plan(matrix: "Matrix") -> None:
    from envdoc.matrix.summary import Summary
    from envdoc.render.matrix_live import plan_lines

    lines = plan_lines(Summary(matrix).axes, matrix.points)
    click.echo("\n".join([*lines, "", f"{plural(len(matrix.points), 'cell')} would be run."]))


def _run(matrix: "Matrix") -> "MatrixResult":
    from envdoc.matrix.summary import Summary
    from envdoc.render.matrix_live import progress

    summary = Summary(matrix)
    try:
        with matrix.open_runner() as runner:
            say(f"Running {plural(len(matrix.points), 'cell')}. Logs: {runner.logs}")
            if runner.resumed:
                say(f"Resuming, with {plural(runner.resumed, 'run')} already made.")
            if runner.jobs < (matrix.settings.jobs or 1):
                say(f"Running {runner.jobs} at a time, so that each has a GPU of its own.")
            with progress(summary.axes, matrix.points) as show:
                for tried in matrix.run(runner):
                    show(summary.add(tried))
            return summary.result()
    except KeyboardInterrupt:
        say("Interrupted. Run the same command again to resume.")
        raise


def _write(result: "MatrixResult", destinations: list[Destination]) -> None:
    from envdoc.render import matrix as render
    from envdoc.render.matrix_grid import conclusion, tally
    from envdoc.render.matrix_html import as_html

    for destination in destinations:
        destination.write(
            {
                "text": lambda: render.as_text(result),
                "markdown": lambda: render.as_markdown(result),
                "json": lambda: render.as_json(result),
                "junit": lambda: render.as_junit(result),
                "html": lambda: as_html(result),
            }
        )
    if destinations[0].path:
        say(f"{tally(result)} {conclusion(result)}")
