"""What came of reproducing an environment."""

from typing import Literal

from msgspec import Struct


class Unmatched(Struct, frozen=True):
    kind: str  # as in a diff: package, python, gpu, variable and so on
    name: str
    wanted: str | None = None
    got: str | None = None  # None is absent, or in a Dockerfile not known yet
    reason: str | None = None


class Reproduction(Struct, kw_only=True):
    kind: Literal["venv", "conda", "dockerfile"]
    source: str
    folder: str
    python: str | None
    image: str | None = None
    listed: int  # packages that the source names
    matched: int  # of those: installed at the same version, or in a Dockerfile pinned to it
    added: dict[str, str] = {}  # dependencies that the source does not name
    unmatched: list[Unmatched]
    notes: list[str]
    commands: list[str]  # what to run next
