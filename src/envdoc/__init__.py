"""Find out why ML training broke: fingerprint, diagnose and bisect Python environments."""

# Every command starts here, so nothing is imported until it is needed.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from os import PathLike

    from envdoc.fingerprint.model import Fingerprint
    from envdoc.render.report import NotebookReport

__all__ = ["collect", "report"]


def collect(python: "str | PathLike[str] | None" = None, *, quick: bool = False) -> "Fingerprint":
    """The fingerprint of an interpreter or environment, by default the one running this.

    Its values are true ones, not redacted. `quick` leaves out the import checks.
    """
    import sys

    from envdoc.fingerprint import collect as collection
    from envdoc.fingerprint.inventory import TIMEOUT
    from envdoc.fingerprint.notebook import stale_modules

    fingerprint = collection.collect(
        str(python or sys.executable),
        quick=quick,
        progress=lambda message: print(message, file=sys.stderr),
    )
    if python is None:
        fingerprint.stale_modules = stale_modules(fingerprint, TIMEOUT)
    return fingerprint


def report(
    *, quick: bool = False, log: "str | PathLike[str] | None" = None, package: str | None = None
) -> "NotebookReport":
    """The redacted report of the environment running this, as Markdown to paste into an issue.

    A notebook shows it ready to copy. `log` is a file to diagnose and quote as well.
    `package` comes first in the summary.
    """
    from envdoc.diagnose.engine import redacted_report
    from envdoc.diagnose.evidence import Evidence
    from envdoc.failure.digest import digest_file
    from envdoc.render.report import NotebookReport, report_markdown
    from envdoc.render.report_focus import package_names

    featured = package_names([package] if package else [])
    digest = digest_file(str(log)) if log else None
    evidence = Evidence(fingerprint=collect(quick=quick), log=digest)
    return NotebookReport(report_markdown(redacted_report(evidence), featured))
