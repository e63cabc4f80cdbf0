"""`envdoc report`: the fingerprint and findings, safe to attach."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from envdoc.cli.parameters import (
    PATH,
    argument,
    flag,
    format_option,
    option,
    output_option,
    python_option,
    runtime_option,
    subcommand,
    yes_option,
)
from envdoc.cli.shared import Destination, say
from envdoc.units import parse_duration


@subcommand()
@argument("image", "[docker://IMAGE]", required=False)
@flag("--quick", "Import nothing from the environment.")
@option("--log", "FILE", "Diagnose this log too, and add its telling part.", type=PATH)
@option("--package packages", "NAME", "Put this package first in the summary.", multiple=True)
@option(
    "--issue",
    "OWNER/REPO[#N]",
    "Comment on issue N, or open an issue, through `gh`. Shows the text and asks.",
)
@option("--timeout", "TIME", "How long each import may take.", default="90s", show_default=True)
@python_option
@runtime_option
@format_option
@output_option
@yes_option
def command(
    image: str | None,
    quick: bool,
    log: Path | None,
    packages: Sequence[str],
    issue: str | None,
    timeout: str,
    python: str | None,
    runtime: str | None,
    format: str | None,
    output: Path | None,
    yes: bool,
) -> None:
    """Describe this machine and environment, safe to attach.

    Secrets, user and host names are removed.

    \b
    Examples:
      envdoc report
      envdoc report --package diffusers -o report.md
      envdoc report --python ~/envs/train --quick --format json
      envdoc report docker://trainer:24.12 -o image.md
      envdoc report --log train.log --issue OWNER/REPO#123
    """
    from envdoc.fingerprint.collect import collect
    from envdoc.fingerprint.source import is_image
    from envdoc.render.report_focus import package_names

    if image is not None and not is_image(image):
        raise click.UsageError(f"`{image}` is not `docker://IMAGE`; an environment is `--python`")
    if image and python:
        raise click.UsageError("give an image or `--python`, not both")
    format = format or ("markdown" if issue and not output else None)
    destination = Destination(format, output, inputs=[log])
    seconds = parse_duration(timeout)
    featured = package_names(packages)
    digest = thread = None
    if issue is not None:
        from envdoc.cli.issue import Issue

        thread = Issue(issue)
    if log:
        from envdoc.failure.digest import digest_file

        digest = digest_file(log)
    if image:
        from envdoc.trial.sources import examine_image

        fingerprint = examine_image(image, runtime, quick=quick, timeout=seconds)
    else:
        fingerprint = collect(
            python, quick=quick, progress=say, timeout=seconds, meanwhile=_warm_up
        )

    from envdoc.diagnose.engine import redacted_report
    from envdoc.diagnose.evidence import Evidence
    from envdoc.render.report import renderers, report_markdown

    report = redacted_report(Evidence(fingerprint=fingerprint, log=digest))
    destination.write(renderers(report, featured))
    if thread:
        body = report_markdown(report, featured)
        if destination.format != "markdown" or output or not sys.stdout.isatty():
            say(body)
        errors = [finding.title for finding in report.findings if finding.severity == "error"]
        title = [*errors, "Environment report"][0][:200]
        say(f"Posted {thread.post(title, body, yes=yes)}")
    elif destination.format == "text" and not output:
        saving = " ".join(filter(None, ("envdoc report", image, "-o report.md")))
        say(f"\nTo attach this to an issue: {saving}")


def _warm_up() -> None:
    """Load the rules and compile the patterns of redaction, in time that is spent waiting."""
    import envdoc.diagnose.engine
    import envdoc.render.report  # noqa: F401
    from envdoc.diagnose.catalogue import rules
    from envdoc.redact import Redactor

    rules()
    Redactor.for_this_machine().text(sys.executable)
