"""What to bisect, as a user says it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envdoc.errors import EnvdocError
from envdoc.trial.index.version_range import VersionRange, names_revisions
from envdoc.trial.repro import script_command
from envdoc.trial.requirements import parse

# Run when there is no repro. It must pass or fail alike whatever the package calls its module.
_IMPORT = """\
import importlib, importlib.metadata as metadata
name = {name!r}
files = [file.parts for file in metadata.files(name) or ()]
tops = {{f[0].partition(".")[0] for f in files if f[-1].endswith((".py", ".so")) and f[0] != ".."}}
own = [top for top in tops if top.lower() == name.replace("-", "_")]
for top in own or sorted(t for t in tops - {{"tests", "test", "setup"}} if t[0] != "_"):
    importlib.import_module(top)
"""


@dataclass(kw_only=True)
class Request:
    """At most one of `package`, `dates`, `good` and the two configs. With none, they are sought."""

    package: str | None = None  # may have extras; `python` and `image` mean what they say
    span: str | None = None  # by default, all releases up to the installed one
    dates: str | None = None
    good: Sequence[str] = ()
    bad: Sequence[str] = ()
    good_config: Path | None = None
    bad_config: Path | None = None
    script: str | None = None
    command: Sequence[str] = ()
    every: bool = False
    flaky: bool = False
    why: bool = False  # prove the reason, however long it takes
    budget: str | None = None
    repo: str | None = None  # empty: the one that the package's metadata names
    nightly: bool = False  # go on from the release to the nightly build

    def check(self) -> None:
        configs = self.good_config or self.bad_config
        if sum(map(bool, (self.package, self.dates, self.good or self.bad, configs))) > 1:
            raise EnvdocError(
                "bisect one thing: a package and range, `--dates`, `--good` or `--good-config`",
                hint="for example `envdoc bisect transformers 4.42..4.46 repro.py`",
            )
        if self.name and self.span and not self.is_of_commits:
            VersionRange.parse(self.span)
        if self.name == "python" and not self.span:
            raise EnvdocError("give a range, as in `envdoc bisect python 3.9..3.13`")
        if self.bad and not self.good:
            raise EnvdocError("`--bad` needs a `--good` to compare with")
        if configs and not (self.good_config and self.bad_config):
            raise EnvdocError("give both `--good-config` and `--bad-config`")
        if configs and not any("{config}" in word for word in self.command):
            raise EnvdocError(
                "the command must hold `{config}`, which stands for each trial's file",
                hint="for example `-- python train.py --config {config}`",
            )
        self._check_options()

    def _check_options(self) -> None:
        if self.every and not (self.package or self.dates):
            raise EnvdocError("`--all` needs a range of releases, Pythons or dates")
        if self.nightly and self.is_of_commits:
            raise EnvdocError(f"`--nightly` goes on from a release, not from `{self.span}`")
        if self.script and self.command:
            raise EnvdocError(f"give the script `{self.script}` or a command after `--`, not both")
        if (
            self.repo
            and "://" not in self.repo
            and "@" not in self.repo
            and not os.path.isdir(self.repo)
        ):
            raise EnvdocError(f"there is no repository `{self.repo}`")

    @property
    def is_of_commits(self) -> bool:
        return self.name not in ("python", None) and names_revisions(self.span or "")

    @property
    def is_of_images(self) -> bool:
        """There is a package named `image` too, but its ranges have no colon."""
        return self.package == "image" and ":" in (self.span or "")

    @property
    def name(self) -> str | None:
        if self.package is None or self.is_of_images:
            return None
        requirement = parse(self.package)
        if requirement is None or requirement.specifier or requirement.url or requirement.marker:
            raise EnvdocError(f"`{self.package}` is not a package's name")
        return requirement.name

    def repro(self) -> tuple[tuple[str, ...], str | None]:
        """The command, and what to tell the user if envdoc chose it."""
        if self.command:
            return tuple(self.command), None
        if self.script:
            return script_command(self.script, "."), None
        if os.path.isfile("repro.py"):
            return ("python", "repro.py"), "No repro was given, so ./repro.py is used."
        if self.name and self.name != "python":
            said = f"There is no repro and no ./repro.py, so the test is to import {self.name}."
            return ("python", "-c", _IMPORT.format(name=self.name)), said
        raise EnvdocError(
            "there is no repro",
            hint="name a script, or a command after `--`, as in `envdoc bisect -- python train.py`",
        )
