"""The code that uses a culprit."""

import itertools
import re

from envdoc.bisect.cause import Cause
from envdoc.trial.owners import packages_in, project_sources
from envdoc.trial.runner import Runner

_MOST_CLIENTS = 200


def clients_of(cause: Cause, runner: Runner) -> dict[str, str]:
    """The repro, the project's code, and packages in the traceback, where they name the culprit."""
    name, failing = cause.change.name, cause.failing
    sources = project_sources(failing, runner)
    for other in set(packages_in(cause.question.failure, failing, runner)) - {name}:
        release = runner.installed_files(failing.setup, other)
        sources |= {p: release.read(p) or "" for p in release.paths() if p.endswith(".py")}
    mention = re.compile(rf"\b(?:{'|'.join(runner.modules(failing.setup)[name]) or name})\b")
    clients = ((path, text) for path, text in sources.items() if mention.search(text))
    return dict(itertools.islice(clients, _MOST_CLIENTS))
