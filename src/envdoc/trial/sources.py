"""A SOURCE of any kind. `fingerprint/source.py` reads all but an image, which takes a container."""

import contextlib

from envdoc.errors import EnvdocError, refuse_on_windows
from envdoc.fingerprint import source
from envdoc.fingerprint.inventory import TIMEOUT
from envdoc.fingerprint.model import Fingerprint
from envdoc.fingerprint.source import IMAGE_PREFIX, Source, is_image
from envdoc.fingerprint.variables import ml_variables


def read_source(argument: str, *, python: str | None = None, runtime: str | None = None) -> Source:
    """`python` and `runtime` are as those options give them."""
    if not is_image(argument):
        return source.read_source(argument, python=python)
    image = argument.removeprefix(IMAGE_PREFIX)
    return Source(name=argument, fingerprint=_examine(image, runtime, True, TIMEOUT), image=image)


def examine_image(
    argument: str, runtime: str | None = None, *, quick: bool, timeout: float = TIMEOUT
) -> Fingerprint:
    """For a report, which keeps only the variables that bear on training."""
    found = _examine(argument.removeprefix(IMAGE_PREFIX), runtime, quick, timeout)
    found.variables = ml_variables(found.variables)
    return found


def _examine(image: str, runtime: str | None, quick: bool, timeout: float) -> Fingerprint:
    refuse_on_windows("an image")
    from envdoc.cache import in_use
    from envdoc.fingerprint.image import WorkerTree, collect_image
    from envdoc.trial.runtimes import choose_engine

    if not image:
        raise EnvdocError(f"`{IMAGE_PREFIX}` names no image", hint="write `docker://REPO:TAG`")
    engine = choose_engine(runtime, image)
    with in_use():
        container = engine.runtime(image, [], False)  # it sees none of the user's files
        with contextlib.closing(container.open()) as worker:
            tree, variables = WorkerTree(worker.call), engine.variables(image)
            return collect_image(tree, container.python, variables, quick=quick, timeout=timeout)
