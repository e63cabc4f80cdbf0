"""The options of every command that runs trials, declared once."""

import dataclasses
import functools
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from envdoc.cli.parameters import PATH, flag, group, option, python_option, runtime_option
from envdoc.cli.shared import say
from envdoc.errors import EnvdocError, refuse_on_windows
from envdoc.trial.options import TrialOptions

if TYPE_CHECKING:
    from envdoc.trial.schedulers.interface import Scheduler

FAILURE = "What passes and what fails"

_OPTIONS = (
    group(
        FAILURE,
        option("--match", "REGEX", "The failure is a run that prints this."),
        option("--timeout", "TIME", "A run that takes longer has failed."),
        option("--max-memory", "SIZE", "A run that needs more has failed."),
        option("--pass-after", "TIME", "A run that lasts this long has passed."),
        option("--pass-match", "REGEX", "A run that prints this has passed."),
        option("--pass-at", "SERVICE", "A run passes when about to change this.", multiple=True),
    ),
    group(
        "What to install",
        python_option,
        option("--with with_", "REQ", "Install this too.", multiple=True),
        option(
            "--requirement -r requirement_files",
            "FILE",
            "Install these too.",
            type=PATH,
            multiple=True,
        ),
        flag("--fresh", "Start from nothing instead of your packages."),
        option("--index-url", "URL", "Default: your uv or pip setting."),
        option("--find-links", "DIR", "Take packages from this folder too.", multiple=True),
        flag("--offline", "Use only what is cached and --find-links."),
        flag("--pre", "Include pre-releases."),
    ),
    group(
        "How to run",
        option("--env", "NAME[=VALUE]", "Set a variable for the repro.", multiple=True),
        option(
            "--jobs -j",
            "N",
            "Runs at once. Default: 1, or 2 where load cannot matter.",
            type=click.IntRange(1, 256),
        ),
        flag("--in-place", "Let runs write to the real files and services."),
        option("--allow", "SERVICE", "Let runs reach hub, aws, wandb, slurm...", multiple=True),
    ),
    group(
        "Containers",
        flag("--docker", "Rebuild your packages in the official Python image."),
        option("--image", "IMAGE", "Run in this image, .sif file or unpacked folder."),
        runtime_option,
        option("--gpus", "GPUS", "GPUs for containers: all, 2 or device=0,1."),
        option("--mount mounts", "HOST[:PATH][:ro]", "Show a folder to containers.", multiple=True),
    ),
    group(
        "Slurm",
        flag("--slurm", "Run each trial as a Slurm job."),
        option("--slurm-partition", "NAME", "The jobs' partition."),
        option("--slurm-account", "NAME", "The account to charge."),
        option("--slurm-gpus", "[TYPE:]N", "GPUs for each job."),
        option("--slurm-cpus", "N", "CPUs for each job."),
        option("--slurm-mem", "SIZE", "Memory for each job."),
        option("--slurm-time", "TIME", "Each job's limit, as 30m or 1:30:00."),
        option(
            "--slurm-option slurm_options",
            "NAME[=VALUE]",
            "Any other sbatch option.",
            multiple=True,
        ),
    ),
)


def takes_trial_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options above, and hand them to the command as its parameter `options`."""

    @functools.wraps(command)
    def run(**given: Any) -> None:
        # A scheduler's SIGTERM and a closed terminal get the same clean stop as Ctrl-C.
        for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, signal.default_int_handler)
        cluster = {name: given.pop(name) for name in list(given) if name.startswith("slurm")}
        fields = given.keys() & {field.name for field in dataclasses.fields(TrialOptions)}
        options = TrialOptions(**{name: given.pop(name) for name in fields})
        options.scheduler = _scheduler(cluster)
        if sys.platform != "win32" and sys.stdin.isatty() and sys.stderr.isatty():
            from envdoc.cli.outside_prompt import ask

            options.ask = ask
        if options.scheduler and options.gpus:
            raise EnvdocError("Slurm chooses a job's GPUs", hint="use `--slurm-gpus`, not `--gpus`")
        command(options=options, **given)

    for declare in reversed(_OPTIONS):
        declare(run)
    return run


def _scheduler(given: dict[str, Any]) -> "Callable[[], Scheduler] | None":
    """`given` has each of the `--slurm` options, any of which implies `--slurm`."""
    if not any(given.values()):
        return None
    refuse_on_windows("`--slurm`")

    from envdoc.trial.schedulers.slurm import Slurm, sbatch_options

    named = {name: given[f"slurm_{name}"] for name in ("partition", "account", "mem", "time")}
    named["gres"] = given["slurm_gpus"] and f"gpu:{given['slurm_gpus']}"
    named["cpus-per-task"] = given["slurm_cpus"]
    return functools.partial(Slurm, sbatch_options(named, list(given["slurm_options"])), say)
