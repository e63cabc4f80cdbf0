"""The command with which a user runs a trial again, and the program behind its `bin/inside`."""

import json
from collections.abc import Mapping
from pathlib import Path

from envdoc.hook import injected_files
from envdoc.redact import Redactor
from envdoc.trial.build.base import Base
from envdoc.trial.outside import SERVICES, Consent
from envdoc.trial.runtimes.interface import worker_sources
from envdoc.trial.setup import digest
from envdoc.trial.worker.inside import Settings


def inside_program(base: Base, *, in_container: bool) -> dict[str, str]:
    """The files of the zip file that `bin/inside` runs, by their paths."""
    settings: Settings = {
        "extra_path": base.script_dirs,
        "guard": Consent((), (), None).guard(),
        "services": SERVICES,
        "redirect": {"prefixes": base.own_prefixes, "files": injected_files()},
        "in_container": in_container,
    }
    sources = worker_sources()
    folders = (folder for path in sources for folder in Path(path).parents[:-1])
    packages = {f"{folder}/__init__.py": "" for folder in folders}
    main = f"from envdoc.trial.worker.inside import main\nmain({settings!a})\n"
    return packages | sources | {"__main__.py": main}


def variable_options(
    variables: Mapping[str, str | None], shown: str, folder: Path
) -> tuple[list[str], list[str]]:
    """Options for `bin/inside`, and the files in `folder` that they name.

    The command gets posted, so a file sets each variable but `shown`. Secrets are left to the
    user's own shell.
    """
    others = {name: value for name, value in variables.items() if name != shown}
    safe = Redactor.secrets_only().value(others)
    options, files = [], []
    if kept := {name: value for name, value in others.items() if safe.get(name) == value}:
        path = folder / f"variables-{digest(kept)[:8]}.json"
        path.write_text(json.dumps(kept, indent=2))
        options, files = ["--variables", str(path)], [str(path)]
    if shown in variables:
        value = variables[shown]
        options += ["--unset", shown] if value is None else ["--env", f"{shown}={value}"]
    return options, files
