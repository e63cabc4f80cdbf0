"""One value's redaction: read all its strings, then hide in each what any of them gave away."""

import functools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from envdoc.redact.credentials import is_credential
from envdoc.redact.marks import FOLDER, HOST, REDACTED, USER, Span, with_placeholders
from envdoc.redact.repeats import Repeats, short_host
from envdoc.redact.secrets import find_secrets, find_tokens, parts_of
from envdoc.redact.walk import Slot

# Fields that name a package, a version or a kind. They stay even if a user has the same name.
_LABELS = frozenset((
    "name", "version", "package", "module", "installed", "loaded", "installer", "owners", "id",
    "severity", "status", "kind", "effect", "verdict", "vendor", "build", "source", "library",
    "type", "function", "confidence", "steadiness",
))  # fmt: skip
# A USB network adapter is named after its hardware address.
_PLAIN = re.compile(r"(?!(?:enx|wlx)[0-9a-f]{12})[\w.+!-]*")
# A colour code, also as a repr, JSON or a paste spells it.
_COLOUR = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|(?:\\x1b|\\u001b|\\033|\^\[|[\ufffd\u241b])\[[\d;]*m|\[\d[\d;]{0,20}m"
)
_PACKAGE = re.compile(r"(?:-packages[/\\]+|No module named ')(\w+)")


class Document:
    """With `names` None, only secrets are looked for."""

    def __init__(
        self,
        secrets: set[str],
        names: list[Span] | None,
        folders: Mapping[str | None, str],
        usable: Collection[str],
        not_secret: Collection[str],
    ) -> None:
        self._secrets = secrets
        self._hides_names = names is not None
        self._names = list(names or ())
        self._folders = folders
        self._usable = usable
        self._not_secret = not_secret
        self._packages: set[str] = set()
        self._read: dict[tuple[str, Slot], tuple[str, list[Span]]] = {}
        self._numbers: dict[str, dict[str, int]] = {HOST: {}, FOLDER: {}}

    def read(self, text: str, slot: Slot = Slot()) -> str:  # noqa: B008
        if (text, slot) in self._read or _is_label(text, slot):
            return text
        plain = _COLOUR.sub("", text) if "[" in text else text
        plain = with_placeholders(plain, self._folders)
        spans = [span for span in _secrets(plain, slot) if span.name not in self._not_secret]
        for span in spans:
            self._secrets |= parts_of(span.name)
        if self._hides_names:
            spans += self._personal(plain, slot)
            self._names += (span for span in spans if span.mark in (USER, HOST))
            self._packages.update(map(str.lower, _PACKAGE.findall(plain)))
        self._read[text, slot] = plain, [span for span in spans if span.end > span.start]
        return text

    def hidden(self, text: str, slot: Slot) -> str:
        if _is_label(text, slot):
            return self._applied(text, find_tokens(text))
        plain, found = self._read[text, slot]
        spans = [*found, *self._repeats.secrets(plain), *self._repeats.names(plain)]
        # Colours stay where nothing is hidden.
        return self._applied(plain, spans) if spans or self._hides_names else text

    def _personal(self, text: str, slot: Slot) -> Iterator[Span]:
        from envdoc.redact.addresses import find_addresses
        from envdoc.redact.names import find_named, find_names
        from envdoc.redact.paths import find_folders

        yield from find_named(slot.key, text)
        yield from find_names(text)
        yield from find_addresses(text)
        # Another machine can expand `$HOME/x` in a variable, if all of it is there.
        whole = re.sub(r"\$HOME[^:\s]*", _blank, text) if slot.key.isupper() else text
        for span in find_folders(whole):
            if span.mark != FOLDER or slot.field not in self._usable:
                yield span

    @functools.cached_property
    def _repeats(self) -> Repeats:
        return Repeats(self._secrets, self._names, self._packages.union(self._installed()))

    def _installed(self) -> Iterator[str]:
        import glob

        for folder, placeholder in self._folders.items():
            if folder and placeholder == "$PREFIX":
                for site in glob.glob(os.path.join(glob.escape(folder), "lib", "*", "*-packages")):
                    yield from map(
                        os.path.basename, glob.glob(os.path.join(glob.escape(site), "*"))
                    )

    def _applied(self, text: str, spans: Iterable[Span]) -> str:
        """Where spans overlap, the mark of the first and longest covers them all."""
        pieces, copied = [], 0
        for span in sorted(spans, key=lambda span: (span.start, -span.end, span.mark == FOLDER)):
            if span.start >= copied:
                pieces += [text[copied : span.start], self._mark(span)]
            copied = max(copied, span.end)
        return "".join([*pieces, text[copied:]])

    def _mark(self, span: Span) -> str:
        """Hosts and folders are numbered, since a reader needs to know which are the same."""
        if (numbers := self._numbers.get(span.mark)) is None:
            return span.mark
        name = short_host(span.name) if span.mark == HOST else span.name
        number = numbers.setdefault(name, len(numbers) + 1)
        return span.mark if number == 1 else f"{span.mark[:-1]}{number}>"


def _is_label(text: str, slot: Slot) -> bool:
    return slot.key in _LABELS and bool(_PLAIN.fullmatch(text))


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _secrets(text: str, slot: Slot) -> Iterator[Span]:
    if not text.startswith("--") and is_credential(slot.key, text):
        yield Span(0, len(text), REDACTED, text)
        return
    shift = len(slot.lead)
    for start, end, mark, name in find_secrets(slot.lead + text):
        if start >= shift:
            yield Span(start - shift, end - shift, mark, name)
