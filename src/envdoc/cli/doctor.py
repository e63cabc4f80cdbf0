"""`envdoc doctor`: name the cause, from this environment or from logs, pastes and reports."""

from collections.abc import Sequence
from pathlib import Path

from envdoc.cli.parameters import (
    argument,
    flag,
    format_option,
    option,
    output_option,
    python_option,
    runtime_option,
    subcommand,
)
from envdoc.cli.shared import Destination, say
from envdoc.redact import Redactor


@subcommand()
@argument(
    "sources",
    "[SOURCE]...",
    "Logs, pastes, configs, issue threads, reports, environments or `docker://IMAGE`, all about "
    "one job; `-` is standard input. Without any, this environment is examined.",
    nargs=-1,
)
@flag("--quick", "Import nothing from the environment.")
@flag("--offline", "Ask no index in which release a missing name came or went.")
@option("--ignore", "ID", "Leave out this rule. Repeats.", multiple=True)
@flag("--list-rules", "List every rule's id, and stop.")
@python_option
@runtime_option
@format_option
@output_option
def command(
    sources: Sequence[str],
    quick: bool,
    offline: bool,
    ignore: Sequence[str],
    list_rules: bool,
    python: str | None,
    runtime: str | None,
    format: str | None,
    output: Path | None,
) -> None:
    """Name what is wrong, with the evidence and the fix. Exits with 1 if it finds an error.

    A SOURCE is never mixed with this machine's facts, unless you name an environment too. For an
    error about a name, your own package index is asked for the wheels of the package that owns it.

    \b
    Examples:
      envdoc doctor
      envdoc doctor train.log
      envdoc doctor train.log config.yaml --python .venv
      gh issue view 123 --comments | envdoc doctor -
      envdoc doctor --ignore open-file-limit
    """
    from envdoc.diagnose.catalogue import check_ids
    from envdoc.diagnose.engine import redacted_report
    from envdoc.diagnose.inputs import read_inputs
    from envdoc.diagnose.lookup import look_up_names
    from envdoc.fingerprint.source import is_environment
    from envdoc.render.findings import findings_markdown, findings_text

    destination = Destination(format, output, inputs=sources)
    if list_rules:
        _list_rules(destination)
        return
    ignored = [id for each in ignore for id in each.split(",")]
    check_ids(ignored)
    evidence, notes = read_inputs(sources, quick=quick, runtime=runtime)
    if python or not sources:
        from envdoc.fingerprint.collect import collect

        evidence.fingerprint = collect(python, quick=quick, progress=say)
    is_live = python or not sources or any(map(is_environment, sources))
    if is_live and not (quick or evidence.log):
        from envdoc.diagnose.conflicts import conflicting_imports

        evidence.fingerprint.imports += conflicting_imports(evidence.fingerprint, say)
    for note in notes:
        say(Redactor.for_this_machine(evidence.fingerprint.python.prefix).text(f"note: {note}"))
    if not offline:
        look_up_names(evidence, ignored, say)
    report = redacted_report(evidence, ignore=ignored)

    def as_json() -> str:
        from envdoc.render.report import report_json

        return report_json(report)

    destination.write(
        {
            "text": lambda: findings_text(report.findings),
            "markdown": lambda: findings_markdown(report.findings),
            "json": as_json,
        }
    )
    if any(finding.severity == "error" for finding in report.findings):
        raise SystemExit(1)


def _list_rules(destination: Destination) -> None:
    import json

    from envdoc.diagnose.catalogue import causes
    from envdoc.render.escape import markdown_text

    titles = {id: rule.generic_title for id, rule in causes().items()}
    records = [{"id": id, "title": titles[id], "sources": r.sources} for id, r in causes().items()]
    width = max(map(len, titles))
    destination.write(
        {
            "text": lambda: "\n".join(f"{id:<{width}}  {title}" for id, title in titles.items()),
            "markdown": lambda: "\n".join(
                f"- `{id}`: {markdown_text(title)}" for id, title in titles.items()
            ),
            "json": lambda: json.dumps({"schema": 1, "rules": records}, indent=2),
        }
    )
