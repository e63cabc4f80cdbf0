"""Take secrets and names out of whatever leaves envdoc. Everything else works on true values.

    Redactor.for_this_machine().value(report)   # for what may be posted
    Redactor.secrets_only().text(message)       # for what stays here, where paths must work

Redaction has two steps. Finders (`secrets`, `paths`, `names`, `addresses`) mark what its place or
form gives away. What they found is then hidden wherever else it stands (`repeats`).
"""

from envdoc.redact.credentials import is_secret_name, mask, without_masked
from envdoc.redact.marks import (
    REDACTED,
    could_be,
    expand_placeholders,
    is_redacted,
    with_placeholders,
)
from envdoc.redact.redactor import Redactor

__all__ = [
    "REDACTED",
    "Redactor",
    "could_be",
    "expand_placeholders",
    "is_redacted",
    "is_secret_name",
    "mask",
    "with_placeholders",
    "without_masked",
]
