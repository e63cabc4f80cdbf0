"""`envdoc netcheck`: test a job's collectives, and name the host or link at fault."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from envdoc.cli.parameters import format_option, option, output_option, python_option, subcommand
from envdoc.cli.shared import Destination, say
from envdoc.errors import refuse_on_windows
from envdoc.redact import Redactor
from envdoc.units import parse_duration, rank_list

if TYPE_CHECKING:
    from envdoc.netcheck.model import Netcheck

_MOST_HOSTS_NAMED = 32


@subcommand()
@option("--wait", "TIME", "Give up on a rank after this long. Default: 30s.", default="30s")
@python_option
@format_option
@output_option
def command(wait: str, python: str | None, format: str | None, output: Path | None) -> None:
    """Test collectives, and name the bad host or link. Exits with 1 on a fault.

    Start it as you start the job, on every rank and with the same variables; rank 0 reports.
    Alone, it tests this machine's devices.

    \b
    Examples:
      envdoc netcheck --python .venv
      torchrun --nproc-per-node 8 --no-python envdoc netcheck
      srun --nodes 16 --ntasks-per-node 8 --gpus-per-node 8 envdoc netcheck -o netcheck.json
      mpirun -np 16 -x MASTER_ADDR=node1 envdoc netcheck
    """
    refuse_on_windows("`envdoc netcheck`")

    from envdoc.fingerprint.interpreter import find_interpreter
    from envdoc.netcheck.placement import find_placement
    from envdoc.netcheck.session import Session

    placement = find_placement(os.environ)
    interpreter = find_interpreter(python)
    # The output's folder may exist only on rank 0's host.
    elsewhere = placement and placement.rank and output and not os.access(output.parent, os.W_OK)
    destination = Destination(format, None if elsewhere else output)
    session = Session(
        python=interpreter,
        wait=parse_duration(wait),
        say=lambda message: say(Redactor.secrets_only().text(message)),
        report=lambda check: report(check, destination, interpreter),
    )
    raise SystemExit(session.run(placement))


def report(check: "Netcheck", destination: Destination, interpreter: str) -> int:
    from envdoc.diagnose.engine import diagnose
    from envdoc.diagnose.evidence import Evidence
    from envdoc.render.netcheck import renderers

    findings = diagnose(Evidence.of_netcheck(check))
    redactor = Redactor.for_this_machine(str(Path(interpreter).parents[1]))
    destination.write(renderers(*redactor.value((check, findings))))
    _say_hosts(check, {rank for finding in findings for rank in finding.ranks or ()})
    return int(any(finding.severity == "error" for finding in findings))


def _say_hosts(check: "Netcheck", ranks: set[int]) -> None:
    """The report hides their names, so that it can be posted."""
    hosts: dict[str, list[int]] = {}
    for each in (each for each in check.ranks if each.rank in ranks):
        hosts.setdefault(each.hostname, []).append(each.rank)
    for name, found in list(hosts.items())[:_MOST_HOSTS_NAMED]:
        say(f"The host of {rank_list(found)} is {name}")
