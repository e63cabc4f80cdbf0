"""A git repository, in a clone of envdoc's own."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from packaging.version import Version

from envdoc.cache import hold
from envdoc.errors import EnvdocError
from envdoc.files import replace_file
from envdoc.process.capture import capture
from envdoc.trial.index.settings import without_login
from envdoc.trial.requirements import parse_version
from envdoc.trial.setup import digest

_TAGS = "+refs/tags/*:refs/tags/*"
_BRANCHES = "+refs/heads/*:refs/heads/*"
_ATTRIBUTES = b"* -export-ignore\n*.py diff=python\n"
_HEADING = r"\s*(?:async +)?(?:def|class) +(\w+)"
_TOUCHED = re.compile(rf"@@ .*? @@(?:{_HEADING})?|[-+]{_HEADING}")
_TAG_WORDS = {"v", "rel", "release", "version"}


class RepositoryError(EnvdocError):
    pass


class Repository:
    """A local one is only read. What a shallow or partial clone lacks comes from its remote."""

    def __init__(self, source: str, *, offline: bool, say: Callable[[str], None]) -> None:
        self.shown = without_login(source)
        self._source, self._offline, self._say = source, offline, say
        self._is_local = os.path.isdir(source)
        if self._is_local:  # it may be any folder of a checkout
            found = self._git("-C", source, "rev-parse", "--absolute-git-dir", inside=False)
            self._source = found.rstrip("\n")
        self._folder = hold(f"repositories/{digest(without_login(self._source))}", writing=True)
        if not self._folder.exists():
            self._git("init", "--quiet", "--bare", str(self._folder), inside=False)
        (self._folder / "info").mkdir(exist_ok=True)
        replace_file(self._folder / "info" / "attributes", _ATTRIBUTES)
        if self._is_local:
            self._fetch_history()
        if self._is_local or not offline:
            say(f"Fetching {self.shown}")
            self._fetch(self._source, _TAGS)

    def tags(self, name: str) -> dict[Version, str]:
        """`v1.2.0`, `1.2`, `rel_1_2_0` or `name==1.2.0`, but not another package's tag."""
        fitting = []
        for tag in self._git("tag").split():
            parts = re.fullmatch(r"(.*?)(\d+(?:[._]\d+)*(?:[._-]?[a-z]+\.?\d*)?)", tag)
            if parts and (version := parse_version(parts[2].replace("_", "."))):
                words = set(re.findall("[a-z0-9]+", parts[1].lower())) - _TAG_WORDS
                if words <= set(name.split("-")):
                    fitting.append((-len(words), tag, version))
        return {version: f"refs/tags/{tag}" for _, tag, version in sorted(fitting, reverse=True)}

    def commit(self, revision: str) -> str | None:
        """The hash of a branch, a tag or a commit, or of a step back from one, as in `main~5`."""
        if self._is_local:
            found = self._hash(revision, own=False) or self._hash(f"origin/{revision}", own=False)
            if found:
                self._fetch(self._source, f"+{found}:refs/envdoc/{found}")
                return found
        elif not self._offline:
            self._fetch(self._source, _BRANCHES)
            self._fetch(self._source, "+HEAD:refs/envdoc/HEAD", may_fail=True)
            if not self._hash(revision):  # as with a pull request's commit, on no branch
                self._fetch(self._source, f"+{revision}:refs/envdoc/{revision}", may_fail=True)
        return self._hash(f"refs/envdoc/{revision}") or self._hash(revision)

    def stretch(self, old: str, new: str) -> list[list[str]]:
        """Hash, date and subject along `new`'s own line, from where `old` branched off it."""
        if not (base := self._git("merge-base", old, new, may_fail=True).strip()):
            raise RepositoryError(f"the two ends share no history in {self.shown}{self.caveat}")
        shape = "--format=%H%x00%cI%x00%s"
        rows = self._git("log", shape, "-1", base)
        rows += self._git("log", shape, "--first-parent", "--reverse", f"{base}..{new}")
        return [row.split("\0") for row in rows.split("\n") if row]

    def touched(self, old: str, new: str, paths: Collection[str]) -> Iterator[tuple[str, str, str]]:
        """Each commit, which of `paths` it changes, and in what function or class, if in any.

        A path may lie below any folder, such as `src/`. The name is git's: the last before a hunk.
        """
        options = ("--first-parent", "-m", "-p", "-U0", "--no-color", "--format=commit %H")
        patterns = (f":(glob)**/{path}" for path in paths)
        commit = path = ""
        for line in self._git("log", *options, f"{old}..{new}", "--", *patterns).split("\n"):
            if line.startswith("commit "):
                commit = line.split()[1]
            elif line.startswith("diff "):
                path = max((p for p in paths if line.endswith(f"/{p}")), key=len, default="")
            elif path and (found := _TOUCHED.match(line)):
                yield commit, path, found[1] or found[2] or ""

    @property
    def caveat(self) -> str:
        """For a message about what was not found."""
        return ", which is a shallow clone" if (self._folder / "shallow").exists() else ""

    def read(self, revision: str, path: str) -> str:
        """Empty if there is no such file."""
        return self._git("cat-file", "blob", f"{revision}:{path}", may_fail=True)

    def parents(self, commit: str) -> list[str]:
        return self._git("rev-parse", f"{commit}^@").split()

    def export(self, commit: str, name: str, version: str) -> str:
        """The commit as a source archive, which builds without git and inside containers."""
        entry = hold(f"repositories/commits/{name}/{commit}", writing=True)
        # uv would hold the build to a version in the file's name, so that goes in the folder's.
        archive = entry / version / "source.tar.gz"
        if not archive.exists():
            with tempfile.TemporaryDirectory(dir=self._folder) as folder:
                draft = Path(folder, archive.name)
                # uv ignores `#subdirectory=` on a local archive.
                tree = f"{commit}:{self._subdirectory(commit, name)}".rstrip(":")
                self._git("archive", "-1", f"--prefix={name}/", f"--output={draft}", tree)
                archive.parent.mkdir(parents=True, exist_ok=True)
                draft.replace(archive)
        return archive.as_uri()

    def public_url(self, commit: str, name: str) -> str:
        """What installs the commit on another machine. A local clone stands for its remote."""
        address = self._remote() if self._is_local else self.shown
        address = re.sub(r"^(?:ssh://)?git@([^:/]+)[:/]", r"https://\1/", address)
        is_public = re.match(r"(?:https?|git|ssh)://", address)
        folder = self._subdirectory(commit, name)
        url = f"git+{without_login(address) if is_public else 'file:///YOUR-CLONE'}@{commit}"
        return f"{url}#subdirectory={folder}" if folder else url

    def _remote(self) -> str:
        remotes = sorted(self._in_source("remote").split(), key=lambda name: name != "origin")
        return self._in_source("remote", "get-url", remotes[0]) if remotes else ""

    def _subdirectory(self, commit: str, name: str) -> str:
        """In a monorepo, the folder whose project file declares this package."""
        declared = rf"""^\s*name\s*=\s*["']?{name.replace("-", "[-_.]")}["',]*\s*$"""
        files = ("*pyproject.toml", "*setup.py", "*setup.cfg")
        found = self._git(
            "grep", "-ilE", declared, commit, "--", *files, may_fail=True
        ).splitlines()
        return min((os.path.dirname(row.partition(":")[2]) for row in found), key=len, default="")

    def _fetch_history(self) -> None:
        is_shallow = self._in_source("rev-parse", "--is-shallow-repository") == "true"
        is_partial = self._in_source("config", "--get-regexp", r"remote\..*\.promisor")
        address = self._remote() if is_shallow or is_partial else ""
        if not address or self._offline:
            return
        self._say(f"Fetching the history that {self.shown} lacks from {without_login(address)}")
        try:
            self._fetch(address, _TAGS, _BRANCHES, deepen=True)
        except RepositoryError as error:
            self._say(f"Going on with the commits that it has: {error}")

    def _fetch(
        self, address: str, *refs: str, deepen: bool = False, may_fail: bool = False
    ) -> None:
        """By address, so that no password is written to the clone's settings."""
        depth = "--unshallow" if deepen and self.caveat else "--update-shallow"
        options = ("--quiet", "--no-write-fetch-head", depth)
        self._git("fetch", *options, "--", address, *refs, may_fail=may_fail)

    def _hash(self, revision: str, *, own: bool = True) -> str | None:
        words = ("rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        return (
            self._git(*words, may_fail=True).strip() if own else self._in_source(*words)
        ) or None

    def _in_source(self, *arguments: str) -> str:
        where = f"--git-dir={self._source}"
        return self._git(where, *arguments, inside=False, may_fail=True).strip()

    def _git(self, *arguments: str, inside: bool = True, may_fail: bool = False) -> str:
        where = [f"--git-dir={self._folder}"] if inside else []
        return _git(where, arguments, self.shown, may_fail=may_fail)


def message_of(commit: str, source: str, *, offline: bool) -> str:
    """Only that commit is fetched, and without its files: torch's history runs to gigabytes."""
    shown = without_login(source)
    if os.path.isdir(source):
        return _git(["-C", source], ["log", "-1", "--format=%B", commit, "--"], shown)
    if offline:
        raise RepositoryError(f"{shown} is not asked offline")
    with tempfile.TemporaryDirectory(prefix="envdoc-") as folder:
        where = [f"--git-dir={folder}"]
        _git([], ["init", "--quiet", "--bare", folder], shown)
        options = ["--quiet", "--depth=1", "--filter=tree:0", "--no-tags"]
        _git(where, ["fetch", *options, "--", source, commit], shown)
        return _git(where, ["log", "-1", "--format=%B", commit, "--"], shown)


def _git(where: list[str], arguments: Sequence[str], shown: str, *, may_fail: bool = False) -> str:
    if not shutil.which("git"):
        raise RepositoryError("a search of commits needs git, which is not installed")
    variables = {**os.environ, "GIT_TERMINAL_PROMPT": "0", "GIT_NO_LAZY_FETCH": "1"}
    done = capture(["git", *where, *arguments], timeout=3600, env=variables)
    if done.returncode and not may_fail:
        said = next(iter(done.stderr.strip().splitlines()), f"`git {arguments[0]}` found nothing")
        raise RepositoryError(f"cannot use the repository {shown}: {said}")
    return done.stdout
