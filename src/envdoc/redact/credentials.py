"""Whether a named value is a credential. The name says how much the value must look like one."""

import functools
import re
import shlex
from collections.abc import Iterable, Mapping
from enum import IntEnum

from envdoc.redact.marks import REDACTED
from envdoc.redact.shapes import is_random, words_of


class Suspicion(IntEnum):
    NONE = 0
    SLIGHT = 1  # `openai_key`, `tokens`: only a random value is a credential
    FAIR = 2  # `my_token`, `DATA_KEY`: any value that is long enough, and no number
    SURE = 3  # `password`, `HF_TOKEN`: any value


# Every name under suspicion holds one of these.
STEMS = r"token|secret|pass|pwd|key|auth|cred|cookie|_pat\b|dsn|webhook"

_SURE_WORD = re.compile(r"(?:passw(?:or)?d|passphrase|secret|credential|authorization|cookie)s?$")
_SURE_ENDING = re.compile(
    r"""(?: (?:api|access|secret|private|license|auth|account|subscription|app|wandb)key(?:id)?
          | (?:hf|hub|face|api|access|auth|bearer|refresh|bot|github|gitlab)token
          | (?:db|sql|pg|redis|smtp|mail|ftp|ssh|proxy|user|admin|root)(?:pass|pwd) | cred
        )s?$""",
    re.VERBOSE,
)
# `HF_TOKEN_PATH` only points to a secret, and `NoCredentialsError` reports on one.
_ABOUT_A_SECRET = re.compile(
    "path|file|dir|ids?|len|length|limit|size|count|type|name|budget|helper|provider"
    "|error|exception|warning"
)
# `pad_token` and `time_per_token` are about text.
_BEFORE_TEXT_TOKEN = re.compile(
    "pad|eos|bos|unk|sep|cls|mask|eot|eod|stop|start|end|image|video|audio|special|added"
    "|per|next|first|last|new|max|min|num|to|batched|tik"
)
# A switch, a version (`google-auth=2.3.0`), a placeholder, or the source line of a traceback.
_HARMLESS = re.compile(
    r"""(?i:true|false|none|null|yes|no|on|off|str|bool)? | \d | \d{1,4}(?:\.\d+){1,3}(?:=\w+)?
      | <[\w|/ ]+> | \*+(?:REDACTED\*+)? | \$\{\w+\} | \$[A-Z_]+ | [{\[(] | \{[\w.]+\}
      | (?:self|args|config|cfg|\w+_args)\.[\w.]+ | (?:[a-z]+_)*token | api_key
      | (?:os\.(?:environ|getenv)|kwargs\.|Optional\[|Union\[)[\w.(\[]* | [a-z_.]+\(\)?
    """,
    re.VERBOSE,
)
_NUMBER_OR_TEXT_TOKEN = re.compile(r"[-+\d.,e]+|\[\w+\]|<.*>|tensor\(.*")

_masked: set[str] = set()


@functools.lru_cache(maxsize=4096)
def suspicion(name: str) -> Suspicion:
    words = words_of(name)
    if not words:
        return Suspicion.NONE
    last, before = words[-1].removesuffix("s"), words[-2] if words[1:] else ""
    if _SURE_ENDING.search("".join(words[-3:])):
        return Suspicion.SURE
    if _ABOUT_A_SECRET.fullmatch(words[-1]):
        return Suspicion.NONE
    if any(map(_SURE_WORD.search, words)) or words == ["auth"] or name == "--token":
        return Suspicion.SURE
    if last.endswith("token") and _BEFORE_TEXT_TOKEN.fullmatch(last[:-5] or before):
        return Suspicion.SLIGHT
    if words[-1].endswith("token") or (name.isupper() and before and _ends_like_one(words)):
        return Suspicion.FAIR
    return Suspicion.SLIGHT if _ends_like_one(words) else Suspicion.NONE


def _ends_like_one(words: list[str]) -> bool:
    ending = r"\w*(?:key|token)s?|pass|pwd|pat|auth|dsn|webhook"
    return "token" in words or bool(re.fullmatch(ending, words[-1]))


def is_secret_name(name: str) -> bool:
    """Whether a variable, option or key of this name is meant for a credential."""
    return suspicion(name) >= Suspicion.FAIR


def is_credential(name: str, value: str) -> bool:
    """
    >>> is_credential("eop_token", "50256"), is_credential("db_pass", "50256")
    (False, True)
    """
    level = suspicion(name)
    if not level or (len(value) < 80 and _HARMLESS.fullmatch(value)):
        return False
    if value.strip("[]") == name.lstrip("-").upper().replace("-", "_"):  # a usage message
        return False
    if level == Suspicion.FAIR:
        return len(value) >= 8 and not _NUMBER_OR_TEXT_TOKEN.fullmatch(value)
    return level == Suspicion.SURE or is_random(value)


def mask(variables: Mapping[str, str | None], command: Iterable[str] = ()) -> None:
    """Hide the credentials given to a child from all that this process redacts from now on.

    The child may print one with no name beside it, and that line may be quoted anywhere.
    """
    from envdoc.redact.secrets import secrets_in, secrets_of

    _masked.update(secrets_of(variables), secrets_in(shlex.join(command)) if command else ())


def masked() -> set[str]:
    return _masked.copy()


def without_masked(text: str) -> str:
    """Hide those credentials alone, in what is saved to be redacted in full by another process."""
    for secret in sorted(masked(), key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    return text
