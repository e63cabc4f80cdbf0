"""py-rattler: the `conda` extra's, or else a copy from the user's index, kept in the cache."""

import contextlib
import functools
import importlib.metadata
import os
import sys
import sysconfig

from packaging.requirements import Requirement
from uv import find_uv_bin

from envdoc.cache import hold
from envdoc.errors import EnvdocError
from envdoc.process.capture import capture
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
        words = ["pip", "install", "--no-config", "--no-build", "--link-mode=copy"]
        words += ["--python", sys.executable, "--target", draft, *index.uv_arguments(), REQUIREMENT]
        done = capture([find_uv_bin(), *words], timeout=600, env=os.environ | index.uv_variables())
        if done.returncode:
            raise EnvdocError(
                "conda's packages need the solver py-rattler, which is neither installed nor to "
                "be had from your index",
                hint="install `envdoc-ml[conda]`",
            )
        files.publish(draft, folder)
