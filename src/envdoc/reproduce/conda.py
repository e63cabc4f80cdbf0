"""Build a source as a conda environment: conda's builds, and pip's packages on top."""

import dataclasses
import platform
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from envdoc.cache import in_use
from envdoc.errors import EnvdocError
from envdoc.fingerprint.model import CONDA_ONLY, CondaPackage
from envdoc.fingerprint.source import Source
from envdoc.reproduce.folder import filling
from envdoc.reproduce.packages import add_packages
from envdoc.reproduce.plan import Plan, make_plan
from envdoc.reproduce.result import Reproduction, Unmatched
from envdoc.reproduce.venv import finished
from envdoc.trial.conda import installed, solver
from envdoc.trial.conda.condarc import channels_in, read_condarc, without_login
from envdoc.trial.index.settings import IndexSettings
from envdoc.trial.outcome import Untestable
from envdoc.trial.setup import CondaBuilds
from envdoc.units import plural

# A name, or an address. Anything else is what a report has kept of a folder or a private mirror.
_CHANNEL = re.compile(r"\w[\w.-]*(/label/[\w.-]+)?|https?://\S+")
# `defaults` goes by these, and is found only through the user's own settings.
_NO_CHANNEL = re.compile(r"(?:no)?defaults|pkgs/.*|pypi|<.*>")


def plan_on_conda(source: Source) -> Plan:
    """For all that goes on top of conda's packages."""
    fingerprint = source.fingerprint
    if not fingerprint.conda_packages:
        raise EnvdocError(
            f"`{source.name}` lists no conda packages",
            hint="use `--venv`, or ask for the output of `envdoc report` or `conda list`",
        )
    others = [p for p in fingerprint.packages if p.installer not in ("conda", CONDA_ONLY)]
    source = replace(source, fingerprint=replace(fingerprint, packages=others))
    return make_plan(source, system=platform.system())


def other_channels(source: Source) -> list[str]:
    """Those that it names and the user has not configured. Their packages are anyone's code."""
    if source.live:
        return []
    named = channels_in(source.name) if source.name.endswith((".yml", ".yaml")) else []
    named += [package.channel for package in source.fingerprint.conda_packages if package.channel]
    own = [name for name in read_condarc(None).channels if not _NO_CHANNEL.fullmatch(name)]
    known = {*own, *(name.rstrip("/").rpartition("/")[2] for name in own)}
    others = dict.fromkeys(without_login(name) for name in named if name not in known)
    usable = [n for n in others if _CHANNEL.fullmatch(n) and not _NO_CHANNEL.fullmatch(n)]
    return usable or ([] if own else ["conda-forge"])


def build_conda(
    plan: Plan, folder: Path, index: IndexSettings, *, say: Callable[[str], None] = print
) -> Reproduction:
    listed = list(plan.fingerprint.conda_packages)
    if all(package.name != "python" for package in listed):
        listed.append(CondaPackage(name="python", version=plan.python or ""))
    known = installed.installed_builds(plan.fingerprint.python) if plan.source.live else {}
    with in_use(), filling(folder) as prefix:
        solver.require(index)
        from envdoc.trial.conda.channels import Channels
        from envdoc.trial.conda.prefix import install

        named = other_channels(plan.source)
        channels = Channels(None, known.values(), named, offline=index.offline)
        try:
            builds, missing = (known, {}) if known else channels.matching(listed)
            say(f"Installing {plural(len(builds), 'conda package')}")
            # Unpacked for this alone, so that an edit here reaches no other environment.
            with tempfile.TemporaryDirectory(dir=prefix) as unpacked:
                install(builds, channels, str(prefix), unpacked)
        except Untestable as error:
            raise EnvdocError(f"cannot rebuild `{plan.source.name}`: {error}") from None
        (prefix / "conda-meta/history").touch()  # by which conda knows an environment
        (prefix / "CACHEDIR.TAG").unlink(missing_ok=True)  # or backups would pass over it
        failures = add_packages(plan, str(prefix), index, say) if plan.listed else {}
        unlike = list(_unmatched(listed, builds, missing))
        plan = dataclasses.replace(plan, unmatched=[*plan.unmatched, *unlike])
        result = finished(plan, folder, prefix, failures, kind="conda")
    own = plan.fingerprint.conda_packages
    names = {package.name for package in listed}
    return replace(
        result,
        listed=result.listed + len(own),
        matched=result.matched + sum(package.name not in missing for package in own),
        added=result.added | {n: b.version for n, b in builds.items() if n not in names},
    )


def _unmatched(
    listed: list[CondaPackage], builds: CondaBuilds, missing: dict[str, str]
) -> Iterator[Unmatched]:
    for package in (each for each in listed if each.name in missing):
        wanted = " ".join(filter(None, (package.version, package.build)))
        got = builds.get(package.name)
        here = f"{got.version} {got.build}" if got else None
        yield Unmatched("conda", package.name, wanted, here, missing[package.name])
