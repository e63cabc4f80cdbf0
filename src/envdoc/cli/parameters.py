"""Declare a command, its arguments and its options."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)
FORMATS = ("text", "markdown", "json")


class _Argument(click.Argument):
    """Before 8.5, click has no help for arguments."""

    def __init__(self, names: list[str], *, about: str, **settings: Any) -> None:
        super().__init__(names, **settings)
        self.about = about


class _Option(click.Option):
    heading = ""  # that it is listed under


class _Command(click.Command):
    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        about = "Log each step to standard error, with secrets hidden."
        flag("--verbose", about, expose_value=False, callback=_start_logging)(self)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        arguments = [each for each in self.params if isinstance(each, _Argument) and each.about]
        if arguments:
            with formatter.section("Arguments"):
                formatter.write_dl([(each.human_readable_name, each.about) for each in arguments])
        groups: dict[str, list[tuple[str, str]]] = {}
        for each in self.get_params(ctx):
            if isinstance(each, click.Option) and (row := each.get_help_record(ctx)):
                groups.setdefault(getattr(each, "heading", ""), []).append(row)
        others = groups.pop("", [])
        groups["Other options" if groups else "Options"] = others
        for heading, rows in groups.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def _start_logging(context: click.Context, _option: click.Parameter, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        from envdoc.cli.verbose import show_log

        show_log()


def subcommand(**settings: Any) -> Callable[[Callable[..., None]], click.Command]:
    """The function's docstring is the help, and `settings` are those of `click.Context`.

    @subcommand()
    @argument("source", "SOURCE", "What to read.")
    @flag("--quick", "Skip the slow part.")
    @option("--log", "FILE", "Read this too.", type=PATH)
    def command(source: str, quick: bool, log: Path | None) -> None: ...
    """
    return click.command(cls=_Command, context_settings=settings)


def argument(name: str, metavar: str, help: str = "", **settings: Any) -> Callable[[F], F]:
    return click.argument(name, cls=_Argument, metavar=metavar, about=help, **settings)


def option(names: str, metavar: str, help: str, **settings: Any) -> Callable[[F], F]:
    """`names` are its spellings, then its parameter if that differs: `--all -a everything`."""
    return click.option(*names.split(), cls=_Option, metavar=metavar, help=help, **settings)


def flag(names: str, help: str, **settings: Any) -> Callable[[F], F]:
    return click.option(*names.split(), cls=_Option, is_flag=True, help=help, **settings)


def group(heading: str, *options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Options that the help lists together. Groups with one heading are joined."""

    def declare(function: F) -> F:
        for each in reversed(options):
            each(function)
            vars(function)["__click_params__"][-1].heading = heading
        return function

    return declare


python_option = option(
    "--python",
    "PATH",
    "The interpreter or environment to examine. Default: the active venv or conda environment, "
    "else ./.venv, else `python` on PATH.",
)
runtime_option = option(
    "--runtime", "NAME", "docker, podman or apptainer. Default: whichever works."
)
format_option = option(
    "--format",
    "FORMAT",
    "text, markdown or json.",
    shell_complete=lambda _context, _option, typed: [f for f in FORMATS if f.startswith(typed)],
)
output_option = option(
    "--output -o", "FILE", "Write to FILE; its suffix picks the format.", type=PATH
)
yes_option = flag("--yes -y", "Agree without being asked.")
