"""Where trials are built and run."""

import os
import shutil
from collections.abc import Callable

from envdoc.errors import EnvdocError
from envdoc.trial.runtimes.apptainer import Apptainer
from envdoc.trial.runtimes.container import NoSuchImage
from envdoc.trial.runtimes.docker import Docker
from envdoc.trial.runtimes.image_names import is_path
from envdoc.trial.runtimes.interface import Engine

# By the program that each needs, in order of preference.
ENGINES: dict[str, Callable[[], Engine]] = {
    "docker": lambda: Docker("docker"),
    "podman": lambda: Docker("podman"),
    "apptainer": Apptainer,
}


def choose_engine(name: str | None = None, image: str | None = None) -> Engine:
    """The one that `--runtime` names, else the first that works. One that has `image` goes first.

        engine = choose_engine(options.runtime)
        engine.tags("pytorch/pytorch")

    Keep to one engine through a search, or it is one more difference between the trials.
    """
    check_engine_name(name)
    if image and is_path(image) and not os.path.exists(os.path.expanduser(image)):
        raise NoSuchImage(f"there is no image `{image}`: no such file or folder")
    names = [name] if name else ["apptainer"] if image and is_path(image) else list(ENGINES)
    working, faults = [], []
    for program in filter(shutil.which, names):
        try:
            engine = ENGINES[program]()
        except EnvdocError as fault:
            faults.append(fault)
            continue
        if not image or engine.has(image):
            return engine
        working.append(engine)
    if working:
        return working[0]
    said = "; ".join(map(str, faults))
    said = said or f"there is no {' or '.join(f'`{each}`' for each in names)} on PATH"
    raise EnvdocError(f"cannot use containers: {said}", hint=faults[0].hint if faults else None)


def check_engine_name(name: str | None) -> None:
    if name and name not in ENGINES:
        raise EnvdocError(f"`--runtime` takes {', '.join(ENGINES)}, not `{name}`")
