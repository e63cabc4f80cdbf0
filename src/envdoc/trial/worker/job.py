"""What surrounds a repro, whether a search runs it or the user does again: variables and a view."""

from __future__ import annotations

import contextlib
import os
from typing import Callable, TypedDict

from envdoc.trial.worker.guard import Guard, GuardSpec
from envdoc.trial.worker.redirect import Redirect, RedirectSpec
from envdoc.trial.worker.view import Isolated, Job, Start, ViewSpec, isolate, kernel
from envdoc.trial.worker.view.interface import View

_PRIVATE_CACHES = (
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "NUMBA_CACHE_DIR",
    "CUPY_CACHE_DIR",
    "VLLM_CACHE_ROOT",
    "FLASHINFER_WORKSPACE_BASE",
)


class JobSpec(TypedDict):
    argv: list[str]
    cwd: str
    store: str
    environment: str
    extra_path: list[str]
    variables: dict[str, str | None]  # None unsets
    guard: GuardSpec | None
    redirect: RedirectSpec
    view: ViewSpec | None  # None runs it on the real files
    in_container: bool


def private_caches(store: str, environment: str) -> str:
    return f"{store}/caches/{os.path.basename(environment)}"


def in_view(folder: str, spec: JobSpec, start: Start) -> Isolated:
    """`start` is as for `isolate`. What the job writes in `folder` lasts."""

    def start_without_mounting(view: View, enter: Callable[[], None]) -> None:
        def before_exec() -> None:
            enter()
            if spec["in_container"]:  # only the worker was to have it
                with contextlib.suppress(PermissionError):  # then there is nothing to give up
                    kernel.prctl(kernel.DROP_CAPABILITY, kernel.SYS_ADMIN)

        start(view, before_exec)

    store = spec["store"]
    os.makedirs(f"{store}/bytecode", exist_ok=True)
    if not spec["view"]:
        start_without_mounting(View(), lambda: None)
        return {}
    shared = [folder, f"{store}/bytecode", private_caches(store, spec["environment"])]
    job = Job(store, spec["cwd"], spec["argv"], _plain_variables(folder, spec), shared)
    return isolate(job, spec["view"], start_without_mounting)


def guard_in(view: View, folder: str, spec: JobSpec) -> Guard:
    guard = Guard(folder, spec["guard"])
    view.may_start = guard.may_start
    return guard


def job_variables(folder: str, spec: JobSpec, guard: Guard) -> dict[str, str]:
    """For one attempt, whose hooks are put in `folder`."""
    variables = guard.around(_plain_variables(folder, spec), f"{spec['environment']}/bin/python")
    return Redirect(folder, spec["redirect"], spec["environment"]).around(variables)


def _plain_variables(folder: str, spec: JobSpec) -> dict[str, str]:
    environment = spec["environment"]
    caches = private_caches(spec["store"], environment)
    variables: dict[str, str | None] = {
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
        **os.environ,
        **{name: f"{caches}/{name.lower()}" for name in _PRIVATE_CACHES},
        **spec["variables"],
        "VIRTUAL_ENV": environment,
        # `uv run` in a command would otherwise use, and sync, the project's own venv.
        "UV_PROJECT_ENVIRONMENT": environment,
        "UV_NO_SYNC": "1",
        "ENVDOC_RUN": folder,
    }
    path = (variables.get("PATH") or os.defpath).split(os.pathsep)
    missing = [folder for folder in spec["extra_path"] if folder not in path]
    variables["PATH"] = os.pathsep.join([f"{environment}/bin", *missing, *path])
    return {name: value for name, value in variables.items() if value is not None}
