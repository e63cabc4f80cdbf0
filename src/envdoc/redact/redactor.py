"""The one redaction that everything passes through on its way out."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar, cast

from envdoc.redact.credentials import masked
from envdoc.redact.marks import HOST, USER, Span
from envdoc.redact.walk import walk

T = TypeVar("T")

_CONTEXT = 32_000  # characters at each end of a log that are read for names


class Redactor:
    """Secrets go always; folders, names and addresses go unless it is `secrets_only`."""

    def __init__(
        self,
        environment: Mapping[str, str] | None = None,
        *,
        names: Iterable[Span] | None = None,
        folders: Mapping[str | None, str] | None = None,
    ) -> None:
        self._environment = dict(environment or {})
        self._secrets: set[str] | None = None
        self._names = None if names is None else list(names)
        self._folders = folders or {}

    @classmethod
    def secrets_only(cls) -> "Redactor":
        """For what stays on this machine, where paths must still work."""
        return cls(os.environ)

    @classmethod
    def for_this_machine(cls, prefix: str | None = None) -> "Redactor":
        """For what may be posted. `prefix` is the examined environment's folder."""
        import getpass
        import platform

        home = os.path.expanduser("~")
        users = [os.environ.get(name, "") for name in ("USER", "USERNAME", "SUDO_USER")]
        # A container's user may have no name, and Windows has no `pwd` to look one up in.
        with contextlib.suppress(KeyError, OSError, ImportError):
            users.append(getpass.getuser())
        hosts = [platform.node(), os.environ.get("HOSTNAME", "")]
        return cls.for_machine(
            users=users, hosts=hosts, home=home, prefix=prefix, environment=os.environ
        )

    @classmethod
    def for_machine(
        cls,
        *,
        users: Iterable[str],
        hosts: Iterable[str],
        home: str,
        prefix: str | None,
        environment: Mapping[str, str],
    ) -> "Redactor":
        folders: dict[str | None, str] = {
            spelling: placeholder
            for folder, placeholder in ((prefix, "$PREFIX"), (home, "$HOME"))
            if folder and os.path.isabs(folder)
            for spelling in (folder, os.path.realpath(folder))
        }
        names = [Span(0, 0, USER, user) for user in users]
        names += (Span(0, 0, HOST, host) for host in hosts)
        return cls(environment, names=names, folders=folders)

    def text(self, text: str) -> str:
        return self.value(str(text))

    def value(self, value: T, *, source: str = "", usable: Collection[str] = ()) -> T:
        """A redacted copy of a struct, dataclass or builtin, however deep.

        `source` is the log that it quotes from, whose other lines may tell what is a name.
        Fields named in `usable` hold paths that must still work, and keep their folders.
        A value may list strings that only look like secrets, as its `not_secret`.

        >>> Redactor(names=[]).value(["cd /home/jo.ann/x1y", "lost jo.ann-2"])
        ['cd /home/<user>/<dir>', 'lost <user>-2']
        """
        # Commands that print nothing of the user's do not wait for the patterns to compile.
        from envdoc.redact.document import Document
        from envdoc.redact.secrets import secrets_of

        if self._secrets is None:
            self._secrets = secrets_of(self._environment)
        public = getattr(value, "not_secret", ())
        document = Document(self._secrets | masked(), self._names, self._folders, usable, public)
        walk(value, document.read)
        if source:
            document.read(_ends(source))
        return cast(T, walk(value, document.hidden))


def _ends(log: str) -> str:
    """A job says where and as whom it runs when it starts. Lines that differ in numbers go."""
    if len(log) > 2 * _CONTEXT:
        log = f"{log[:_CONTEXT]}\n{log[-_CONTEXT:]}"
    return "\n".join({re.sub(r"\d+", "", line): line for line in log.splitlines()}.values())
