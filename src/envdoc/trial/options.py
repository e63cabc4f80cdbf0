"""Trial options as users give them, to the settings and first Setup of a search or matrix."""

import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envdoc.errors import EnvdocError, refuse_on_windows
from envdoc.fingerprint.interpreter import find_interpreter
from envdoc.fingerprint.inventory import take_inventory
from envdoc.trial.index.access import is_reachable, within_reach
from envdoc.trial.index.settings import IndexSettings, local_path, read_index_settings
from envdoc.trial.repro import Repro
from envdoc.trial.requirements import Wanted
from envdoc.trial.setup import Setup
from envdoc.units import parse_duration, parse_size

if TYPE_CHECKING:
    from envdoc.trial.outside import Ask
    from envdoc.trial.real_runner import RunnerSettings
    from envdoc.trial.schedulers.interface import Scheduler

COMPARABLE = ("numbers", "time", "memory")


@dataclass(kw_only=True)
class TrialOptions:
    """Each field is the command-line option of that name."""

    python: str | None = None
    with_: Sequence[str] = ()
    requirement_files: Sequence[Path] = ()
    fresh: bool = False
    index_url: str | None = None
    index_options: Sequence[tuple[str, str]] = ()  # as a requirements file spells them
    find_links: Sequence[str] = ()
    offline: bool = False
    pre: bool = False
    env: Sequence[str] = ()
    in_place: bool = False
    allow: Sequence[str] = ()
    pass_at: Sequence[str] = ()
    ask: "Ask | None" = None  # about any other service; without it, reaching one is an error
    docker: bool = False
    image: str | None = None
    runtime: str | None = None
    gpus: str | None = None
    mounts: Sequence[str] = ()
    timeout: str | None = None
    max_memory: str | None = None
    match: str | None = None
    metric: str | None = None
    compare: str | None = None
    pass_after: str | None = None
    pass_match: str | None = None
    jobs: int | None = None  # one, but for both sides of a boundary that the files explain
    scheduler: "Callable[[], Scheduler] | None" = None

    def plan(
        self, argv: Sequence[str], cwd: str, say: Callable[[str], None]
    ) -> "tuple[RunnerSettings, Setup]":
        refuse_on_windows("trials")
        from envdoc.trial.build.pythons import official_image
        from envdoc.trial.outside import Consent, check_services
        from envdoc.trial.real_runner import RunnerSettings
        from envdoc.trial.runtimes import check_engine_name
        from envdoc.trial.runtimes.container import Mount

        check_engine_name(self.runtime)
        check_services(self.allow, self.pass_at)
        if self.in_place and self.pass_at:
            raise EnvdocError("`--in-place` stops no run, so it cannot be used with `--pass-at`")
        repro = self._repro(argv, cwd)
        wanted = self._wanted(repro)
        user = take_inventory(find_interpreter(self.python))
        version = user.python.version or ""
        if not self.image and not _allows(wanted.requires_python, version):
            raise EnvdocError(
                f"the script requires Python {wanted.requires_python}, and this is {version}",
                hint="name another with `--python`",
            )
        local = (
            local_path(text.rpartition(" ")[2].partition("[")[0]) for text in wanted.requirements
        )
        mounts = [
            *(Mount(path, path, True) for path in local if path),
            *map(Mount.parse, self.mounts),
        ]
        settings = RunnerSettings(
            repro=repro,
            user=user,
            index=self._index(wanted, user.python.prefix, say),
            runtime=self.runtime,
            mounts=mounts,
            gpus=self.gpus,
            jobs=self.jobs,
            scheduler=self.scheduler,
            consent=lambda: Consent(self.allow, self.pass_at, self.ask),
        )
        rebuilds = self.docker and not self.image
        setup = Setup(
            image=official_image(version) if rebuilds else self.image,
            base="none" if self.fresh else "rebuilt" if rebuilds else "own",
            requirements=tuple(wanted.requirements),
            constraints=tuple(wanted.constraints),
            variables=dict(map(_variable, self.env)),
        )
        return settings, setup

    def _repro(self, argv: Sequence[str], cwd: str) -> Repro:
        patterns = {"--match": self.match, "--metric": self.metric, "--pass-match": self.pass_match}
        for option, pattern in patterns.items():
            try:
                re.compile(pattern or "")
            except re.error as error:
                raise EnvdocError(f"`{option} {pattern}` is not a regex: {error}") from None
        self._check_compare()
        repro = Repro(
            argv=tuple(argv),
            cwd=cwd,
            timeout=parse_duration(self.timeout) if self.timeout else None,
            max_memory=parse_size(self.max_memory) if self.max_memory else None,
            match=self.match,
            in_place=self.in_place,
            metric=self.metric,
            compare=self.compare,
            pass_after=parse_duration(self.pass_after) if self.pass_after else None,
            pass_match=self.pass_match,
        )
        if repro.timeout and repro.pass_after and repro.pass_after >= repro.timeout:
            raise EnvdocError("`--timeout` would fail every run before `--pass-after` passed it")
        if repro.timeout and repro.pass_after:
            raise EnvdocError(
                "`--pass-after` would pass a run that hangs before `--timeout` failed it",
                hint="give `--timeout` alone, or with `--pass-match`",
            )
        return repro

    def _check_compare(self) -> None:
        if self.compare not in (None, *COMPARABLE):
            raise EnvdocError(f"`--compare` takes {', '.join(COMPARABLE)}, not `{self.compare}`")
        if self.compare and (self.metric or self.match):
            other = "--metric" if self.metric else "--match"
            raise EnvdocError(f"`--compare` and `{other}` each say what the failure is: give one")
        if self.compare == "time" and (self.jobs or 1) > 1 and not self.scheduler:
            raise EnvdocError("`--compare time` takes its runs in turns, so `--jobs` must be 1")

    def _wanted(self, repro: Repro) -> Wanted:
        wanted = Wanted()
        for script in repro.scripts:
            wanted.add_script(script)
        for path in self.requirement_files:
            wanted.add_file(path)
        for text in self.with_:
            wanted.add(text)
        return wanted

    def _index(
        self, wanted: Wanted, prefix: str | None, say: Callable[[str], None]
    ) -> IndexSettings:
        options = [*self.index_options, *wanted.index_options]
        options += [("--find-links", link) for link in self.find_links]
        options += [("--index-url", self.index_url)] if self.index_url else []
        index = read_index_settings(prefix).with_options(options)
        index = dataclasses.replace(index, offline=index.offline or self.offline, pre=self.pre)
        may_do_without = self.find_links and not self.index_url and not index.no_index
        if may_do_without and (index.offline or not is_reachable(index)):
            say("No index is within reach, so packages come from --find-links alone.")
            return dataclasses.replace(index, no_index=True)
        # These come from another's report, and the user has yet to agree to them.
        return within_reach(index, say, unasked=[url for _, url in self.index_options])


def _allows(specifier: str | None, version: str) -> bool:
    try:
        return SpecifierSet(specifier or "").contains(version, prereleases=True)
    except InvalidSpecifier:
        raise EnvdocError(f"`requires-python = {specifier}` is not a version range") from None


def _variable(text: str) -> tuple[str, str | None]:
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise EnvdocError(f"`--env {name}` does not name a variable", hint="write `NAME=VALUE`")
    return name, value if equals else os.environ.get(name)
