"""What the user's channels have, and which of their builds fit together."""

import contextlib
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Coroutine, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeVar

import rattler
from msgspec.structs import replace
from rattler.exceptions import GatewayError, InvalidChannelError, SolverError

from envdoc.cache import hold
from envdoc.cache.standalone.disk import measure
from envdoc.errors import EnvdocError
from envdoc.fingerprint.model import CondaPackage
from envdoc.redact import Redactor
from envdoc.trial.build.pythons import minor_of
from envdoc.trial.conda import records
from envdoc.trial.conda.condarc import read_condarc, without_login
from envdoc.trial.conda.downloads import download
from envdoc.trial.outcome import Untestable
from envdoc.trial.setup import CondaBuild, CondaBuilds

T = TypeVar("T")

_log = logging.getLogger(__name__)

_PATIENCE = timedelta(minutes=2)  # for one solve
_ACCELERATOR = re.compile(r"\*(cpu|gpu|cuda|rocm|xpu)\*")


class Channels:
    """Those that the builds `known` came from, those `named`, and those of the user's `.condarc`.

    Every solve gives a whole environment, or raises Untestable. A channel that cannot be read is
    an EnvdocError.
    """

    def __init__(
        self,
        prefix: str | None,
        known: Iterable[CondaBuild] = (),
        named: Iterable[str] = (),
        *,
        offline: bool = False,
    ) -> None:
        self.offline = offline
        self._condarc = condarc = read_condarc(prefix)
        alias = condarc.alias and f"{condarc.alias.rstrip('/')}/"
        self._config = rattler.ChannelConfig(alias) if alias else rattler.ChannelConfig()
        self._known = list(known)
        configured = {without_login(url): url for url in self._addresses(condarc.channels)}
        # A small channel is there to override a large one, as `-c pytorch -c conda-forge` does.
        counts = Counter(without_login(build.channel) for build in self._known)
        used = [*sorted(counts, key=counts.__getitem__), *self._addresses(named)]
        self._urls = {url: url for url in used if url not in configured} | configured
        self.client = rattler.Client.default_client()
        self._cache = hold("caches/envdoc-conda-channels", writing=True)
        self._gateway = rattler.Gateway(
            self._cache,
            rattler.SourceConfig(cache_action="force-cache-only" if offline else "cache-or-fetch"),
            client=self.client,
        )
        self._listed: dict[str, list[CondaBuild]] = {}

    def address_of(self, build: CondaBuild) -> str:
        """With the login that the user's settings give its channel."""
        return self._urls.get(build.channel, build.channel) + build.url[len(build.channel) :]

    def name_of(self, channel: str) -> str:
        """As `conda install -c` takes it."""
        name = channel.rpartition("/")[2]
        return name if channel in map(without_login, self._addresses([name])) else channel

    def builds(self, names: Iterable[str]) -> dict[str, list[CondaBuild]]:
        """Of each package, oldest version first."""
        wanted = list(names)
        if new := [name for name in wanted if name not in self._listed]:
            platforms = [rattler.Subdir.current(), rattler.Subdir("noarch")]
            found = defaultdict(list)
            query = self._gateway.query(self._sources(), platforms, new, recursive=False)
            for build in (self._build(record) for some in self._ask(query) for record in some):
                found[build.name].append(build)
            self._listed |= {name: sorted(found[name], key=records.order) for name in new}
        return {name: self._listed[name] for name in wanted}

    def builds_like(self, name: str, likes: Sequence[CondaBuild]) -> list[CondaBuild]:
        """One for each version and build number: of the same variant, and for the same Python."""
        words = frozenset[str]().union(*map(records.variant, likes))
        tags = set(map(records.python_tag, likes)) - {None}
        channels = {like.channel for like in likes}

        def likeness(build: CondaBuild) -> tuple[bool, int, int]:
            own = records.variant(build)
            return build.channel in channels, len(own & words), -len(own - words)

        versions = defaultdict(list)
        for build in self.builds([name])[name]:
            own, tag = records.variant(build), records.python_tag(build)
            if not (tags and tag and tag not in tags) and not (own and words and not own & words):
                versions[build.version].append(build)
        alike = {
            (build.version, build.number): build
            for some in versions.values()
            for build in some
            if likeness(build) == max(map(likeness, some))
        }
        alike |= {(like.version, like.number): like for like in likes if like.name == name}
        return sorted(alike.values(), key=records.order)

    def with_builds(self, start: CondaBuilds, wanted: Sequence[CondaBuild]) -> CondaBuilds:
        """`start` with these, and with only what must move along."""
        swapped = start | {build.name: build for build in wanted}
        if records.unmet(swapped) <= records.unmet(start):
            return swapped
        specs = [build.spec for build in wanted]
        specs += [] if any(build.name == "python" for build in wanted) else [_same_python(start)]
        flavours = self._same_variants(start.keys() - {build.name for build in wanted}, start)
        return self._loosening(specs, [list(start), _roots(start)], swapped, flavours)

    def as_of(self, start: CondaBuilds, day: datetime, *, is_capped: bool = False) -> CondaBuilds:
        """What asking for the packages of `start` gave then. If capped, none is newer than it."""
        listed = self.builds(start)
        existing = {n for n in start if any(not b.date or b.date <= day for b in listed[n])}
        # What is younger than the day stays as it is, if the job may import it.
        kept = [start[name] for name in _roots(start) if name not in existing]
        kept = [build for build in kept if any(n == "python" for n, *_ in records.demands(build))]
        needed = {n for build in kept for n, _, is_needed in records.demands(build) if is_needed}
        importable = {n for n in start if any(d[0] == "python" for d in records.demands(start[n]))}
        wanted = (needed | set(_roots(start))) & existing
        bounds = self._same_variants(existing, start, day)
        bounds += [f"{name} <={start[name].version}" for name in existing if is_capped]
        names = [sorted(wanted | (importable & existing)), sorted(wanted)]
        then = self._loosening([_same_python(start)], names, {}, bounds, day)
        return {build.name: build for build in kept} | then

    def matching(self, listed: Sequence[CondaPackage]) -> tuple[CondaBuilds, dict[str, str]]:
        """The builds of a list, and why any cannot be had. Others stand in for those."""
        exact: CondaBuilds = {}
        specs = []
        missing = {p.name: "conda cannot read this" for p in listed if not records.is_valid(p)}
        listed = [package for package in listed if package.name not in missing]
        offered = self.builds(package.name for package in listed)
        for package in listed:
            name, version = package.name, package.version
            own = [b for b in self._known if b.name == name] + offered[name]
            same = [b for b in own if version and records.is_within(b, version, version)]
            same = [build for build in same if build.version == version] or same
            if found := [build for build in same if build.build == package.build]:
                exact[name] = found[0]
            elif own:
                specs.append(f"{name} {version}.*" if same else name)
            if version and not (found or (same and not package.build)):
                lacks = "this build" if same else "this version" if own else "it"
                missing[name] = f"no channel has {lacks}"
        # A whole list of exact builds is what was installed, whatever the solver thinks of it.
        is_closed = all(is_present for _, is_present in _needs_of(exact))
        if not specs and is_closed and "python" in exact:
            return exact, missing
        try:
            solved = self._solve(["python", *specs, *(b.spec for b in exact.values())], exact, [])
        except Untestable:
            solved = self._solve(["python", *specs, *exact], exact, [])
        for name in (name for name in exact if solved[name].edition != exact[name].edition):
            missing[name] = "it does not fit what stands in for others"
        return solved, missing

    def _same_variants(
        self, names: Iterable[str], start: CondaBuilds, day: datetime | None = None
    ) -> list[str]:
        """So that a solve does not turn a CPU build into a CUDA one, or MKL into OpenBLAS."""
        bounds = []
        for name, listed in self.builds(n for n in names if records.variant(start[n])).items():
            then = [b for b in listed if not (day and b.date and b.date > day)]
            series = [b for b in then if then and b.version == then[-1].version]
            for word in sorted(records.variant(start[name])):
                if {word in records.variant(build) for build in series} == {True, False}:
                    bounds.append(f"{name} * *{word}*")
        return bounds

    def _loosening(
        self,
        specs: list[str],
        names: list[list[str]],
        locked: CondaBuilds,
        bounds: list[str],
        day: datetime | None = None,
    ) -> CondaBuilds:
        """Solve for `specs` and each list of `names` in turn, and at last with looser `bounds`.

        Later lists are shorter, since libraries get split and renamed. The looser bounds allow
        other variants, as a newer torch may insist on MKL, but never another accelerator.
        """
        firm = [text for text in bounds if not text.endswith("*") or _ACCELERATOR.search(text)]
        for some in names:
            with contextlib.suppress(Untestable):
                return self._solve([*specs, *some], locked, bounds, day)
        return self._solve([*specs, *names[-1]], locked, firm, day)

    def _solve(
        self, specs: list[str], locked: CondaBuilds, bounds: list[str], day: datetime | None = None
    ) -> CondaBuilds:
        _log.debug("conda solves %s as of %s", specs, day or "today")
        solving = rattler.solve(
            self._sources(),
            list(map(rattler.MatchSpec, specs)),  # as text, conda's own `a=1=b` would be refused
            self._gateway,
            locked_packages=list(map(records.as_record, locked.values())),
            virtual_packages=self._machine(),
            timeout=_PATIENCE,
            channel_priority=rattler.ChannelPriority.VersionFirst,
            exclude_newer=day,
            constraints=list(map(rattler.MatchSpec, bounds)),
            timestamp_policy="allow-missing",
        )
        try:
            solved = list(map(self._build, self._ask(solving)))
        except SolverError as error:
            raise Untestable(
                f"conda finds nothing that fits: {brief(error)}", log=str(error)
            ) from None
        own = {(b.name, b.edition): b for b in (*self._known, *locked.values())}
        return {build.name: own.get((build.name, build.edition), build) for build in solved}

    def _machine(self) -> list[rattler.GenericVirtualPackage]:
        """A login node has no GPU, though the environment on it is meant for one."""
        found = [each.into_generic() for each in rattler.VirtualPackage.detect()]
        wants_cuda = any(spec.startswith("__cuda") for b in self._known for spec in b.depends)
        if wants_cuda and all(each.name.normalized != "__cuda" for each in found):
            version = next((b.version for b in self._known if b.name == "cuda-version"), "99")
            name = rattler.PackageName("__cuda")
            build = rattler.BuildString("0")
            found.append(rattler.GenericVirtualPackage(name, rattler.Version(version), build))
        return found

    def _sources(self) -> list[str]:
        if not self._urls:
            raise EnvdocError(
                "no conda channel is known",
                hint="list yours under `channels` in ~/.condarc, or in CONDA_CHANNELS",
            )
        return list(self._urls.values())

    def _ask(self, question: Coroutine[Any, Any, T]) -> T:
        def size() -> int:  # a listing is written as it arrives
            return measure(str(self._cache))[0] if self._cache.exists() else 0

        try:
            return download(question, "conda's listings", size, thinking=_PATIENCE.total_seconds())
        except GatewayError as error:
            raise EnvdocError(
                f"cannot read a conda channel: {brief(error)}",
                hint="nothing is cached of it, and envdoc is offline"
                if self.offline
                else f"the channels are {', '.join(map(self.name_of, self._urls))}",
            ) from None

    def _addresses(self, channels: Iterable[str]) -> Iterator[str]:
        """`defaults` has no address but those in the user's settings and installed packages."""
        for channel in channels:
            for each in self._condarc.multiple.get(channel, [channel]):
                server = self._condarc.servers.get(each)
                if each not in ("defaults", "nodefaults"):
                    try:
                        name = f"{server.rstrip('/')}/{each}" if server else each
                        yield rattler.Channel(name, self._config).base_url.rstrip("/")
                    except InvalidChannelError:
                        raise EnvdocError(f"`{without_login(each)}` is no conda channel") from None

    @staticmethod
    def _build(record: rattler.RepoDataRecord) -> CondaBuild:
        build = records.as_build(record)
        return replace(build, url=without_login(build.url))


def _same_python(builds: CondaBuilds) -> str:
    return f"python {minor_of(builds['python'].version)}.*"


def _needs_of(builds: CondaBuilds) -> Iterator[tuple[str, bool]]:
    """What they depend on, and whether it is among them."""
    for build in builds.values():
        yield from ((n, n in builds) for n, _, is_needed in records.demands(build) if is_needed)


def _roots(builds: CondaBuilds) -> list[str]:
    """The packages that no other depends on, which the user must have asked for."""
    return sorted(builds.keys() - {name for name, _ in _needs_of(builds)})


def brief(error: Exception) -> str:
    text = re.sub(r"[\s│├└─]+", " ", without_login(str(error))).strip()
    return Redactor.secrets_only().text(text)[:400]
