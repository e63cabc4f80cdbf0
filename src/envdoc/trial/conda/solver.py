"""py-rattler: the `conda` extra's, or else a copy from the user's index, kept in the cache."""

import contextlib
import functools
import importlib.metadata
import os
import sys
import sysconfig

from packaging.requirements import Requirement

from envdoc.cache import hold
from envdoc.errors import EnvdocError
from envdoc.trial.build.tools import install_tool
from envdoc.trial.index.settings import IndexSettings
from envdoc.trial.setup import digest
from envdoc.trial.worker import files

REQUIREMENT = "py-rattler>=0.30,<0.31"  # as in pyproject.toml


def require(index: IndexSettings) -> None:
    """Make `import rattler` work."""
    if _is_installed():
        return
    folder = str(hold(f"packages/conda-solver-{digest(REQUIREMENT, sysconfig.get_platform())}"))
    if not os.path.isfile(f"{folder}/rattler/__init__.py"):
        _fetch(folder, index)
    if folder not in sys.path:
        sys.path.insert(0, folder)


@functools.cache
def _is_installed() -> bool:
    wanted = Requirement(REQUIREMENT)
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(wanted.name) in wanted.specifier
    return False


def _fetch(folder: str, index: IndexSettings) -> None:
    with files.draft_beside(folder) as draft:
        if install_tool(REQUIREMENT, draft, index).returncode:
            raise EnvdocError(
                "conda's packages need the solver py-rattler, which is neither installed nor to "
                "be had from your index",
                hint="install `envdoc-ml[conda]`",
            )
        files.publish(draft, folder)
