"""End the whole job from inside it, before a step that must not be taken."""

import os
import sys
import time

from . import Feature

_SIGKILL = 9
_PATIENCE_SECONDS = 30


def stop_job(feature: Feature, service: str, step: str, clients: "tuple[str, ...]" = ()) -> None:
    """Never returns, and raises nothing that the job could catch.

    The caller waits for the supervisor, which kills every process. If it died at once, its peers
    would report that as a failure of their own.
    """
    try:
        note_stop(feature.folder, service, step, _is_after_error(clients))
        open(f"{feature.folder}/stop", "w").close()
        time.sleep(_PATIENCE_SECONDS)
    finally:
        os.kill(os.getpid(), _SIGKILL)


def note_stop(folder: str, service: str, step: str, is_after_error: bool = False) -> None:
    Feature("stops", folder).send([service, step.encode(errors="replace").decode(), is_after_error])


def _is_after_error(clients: "tuple[str, ...]") -> bool:
    """Whether the job is on its way out, as when it saves a checkpoint in a `finally`.

    An error of the service's `clients` is no sign: `except RepositoryNotFoundError: create_repo()`.
    """
    errors = [sys.exc_info()[1], getattr(sys, "last_value", None)]
    if threading := sys.modules.get("threading"):  # clients upload in threads of their own
        main = getattr(sys, "_current_exceptions", dict)().get(threading.main_thread().ident)
        errors.append(main[1] if isinstance(main, tuple) else main)
    return any(
        bool(error.code)
        if isinstance(error, SystemExit)
        else not type(error).__module__.startswith(clients)
        for error in errors
        if error is not None
    )
