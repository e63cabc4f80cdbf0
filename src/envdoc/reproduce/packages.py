"""Install a plan's packages in a venv: every one that can be had, whatever the others demand."""

import re
from collections.abc import Callable
from contextlib import closing

from envdoc.errors import EnvdocError
from envdoc.reproduce.plan import Plan
from envdoc.trial.build.host import BuildHost
from envdoc.trial.build.uv import Uv
from envdoc.trial.index.settings import IndexSettings
from envdoc.trial.outcome import Untestable
from envdoc.trial.runtimes.local import Local
from envdoc.trial.setup import is_url
from envdoc.trial.worker.store import run_uv
from envdoc.units import plural

_BUILD_SECONDS = 1800


def make_venv(
    plan: Plan, folder: str, python: str, index: IndexSettings, say: Callable[[str], None]
) -> dict[str, str]:
    """Returns why each package that is missing could not be installed."""
    with closing(BuildHost(Local(), index)) as host:
        try:
            Uv(host, python, _BUILD_SECONDS).run(["venv", "--allow-existing", folder], run_uv, {})
        except Untestable as error:
            raise EnvdocError(f"cannot make a venv with `{python}`: {error}") from None
    return add_packages(plan, folder, index, say)


def add_packages(
    plan: Plan, prefix: str, index: IndexSettings, say: Callable[[str], None]
) -> dict[str, str]:
    """The same in an environment that exists."""
    with closing(BuildHost(Local(), index)) as host:
        return _install(plan, Uv(host, f"{prefix}/bin/python", _BUILD_SECONDS), say)


def _install(plan: Plan, uv: Uv, say: Callable[[str], None]) -> dict[str, str]:
    say(f"Installing {plural(len(plan.pins), 'package')}")
    together = [name for name, pin in plan.pins.items() if not is_url(pin) and "+" not in pin]
    rest = [name for name in plan.pins if name not in together]
    rest += _install_wheels(plan, uv, together)
    failures = {}
    # torch first, since extensions import it to build.
    for name in sorted(rest, key=lambda name: name != "torch"):
        say(f"Installing {name} on its own")
        backend = plan.backend_for(name) if uv.host.index.is_online else None
        try:
            uv.install_pin(plan.requirements([name]), backend)
        except (Untestable, EnvdocError) as error:
            # The user's own index must answer. The reporter's host, or PyTorch's, need not.
            refused = any(isinstance(each, Untestable) for each in (error, error.__context__))
            if not (refused or is_url(plan.pins[name])):
                raise
            failures[name] = str(error)
    if plan.incomplete or plan.unversioned:
        say("Installing the dependencies that the source does not list")
        failures |= _install_dependencies(plan, uv, list(failures))
    return failures


def _install_wheels(plan: Plan, uv: Uv, names: list[str]) -> list[str]:
    """Returns the names with no wheel. Nothing is built here, so a refusal is quick."""
    if not names:
        return []
    try:
        uv.pip_install(["--no-deps", "--only-binary=:all:", *plan.requirements(names)])
    except Untestable as error:
        if len(names) == 1:
            return names
        said = set(re.findall(r"[\w.-]+", str(error)))
        blamed = [name for name in names if name in said][:1] or names[: len(names) // 2]
        others = [name for name in names if name not in blamed]
        return _install_wheels(plan, uv, others) + _install_wheels(plan, uv, blamed)
    return []


def _install_dependencies(plan: Plan, uv: Uv, failed: list[str]) -> dict[str, str]:
    needy = [name for name in plan.incomplete if name not in failed]
    ways = plan.dependency_options(uv.host.index, "pins.txt")
    texts = {
        "pins.txt": "\n".join(plan.requirements([n for n in plan.pins if n not in failed])),
        "left-out.txt": "\n".join([*plan.left_out, *failed]),
    }

    def refusal(names: list[str]) -> Untestable | None:
        for options in ways:
            try:
                uv.pip_install(["--excludes=left-out.txt", *options, *names], texts)
                return None
            except Untestable as error:
                last = error
        return last

    names = [*needy, *plan.unversioned]
    if not names or not refusal(names):
        return {}
    return {
        name: f"{'its dependencies are missing: ' if name in needy else ''}{error}"
        for name in names
        if (error := refusal([name]))
    }
