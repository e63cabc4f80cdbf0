"""The shell script that gives a process the source's variables and limits."""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from envdoc.fingerprint.model import Limit

NAME = "env.sh"

_CONDA_ACTIVATION = (
    "unset VIRTUAL_ENV",
    'if [ -n "$(ls "$CONDA_PREFIX/etc/conda/activate.d" 2>/dev/null | grep "\\.sh$")" ]; then',
    '  for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$script"; done',
    "fi",
)

# `ulimit`'s flag and its unit. dash calls bash's -u -p.
_LIMITS = {
    "nofile": ("n", 1),
    "memlock": ("l", 1024),
    "stack": ("s", 1024),
    "as": ("v", 1024),
    "core": ("c", 1024),
    "nproc": ("u", 1),
}


class Allocator(NamedTuple):
    soname: str
    debian_package: str


_ALLOCATORS = {
    "libjemalloc": Allocator("libjemalloc.so.2", "libjemalloc2"),
    "libtcmalloc_minimal": Allocator("libtcmalloc_minimal.so.4", "libtcmalloc-minimal4"),
    "libtcmalloc": Allocator("libtcmalloc.so.4", "libgoogle-perftools4"),
}


def preloads(variables: Mapping[str, str]) -> dict[str, Allocator | None]:
    """LD_PRELOAD's entries, each with the system's allocator that can stand in for it."""
    entries = variables.get("LD_PRELOAD", "").replace(":", " ").split()
    return {x: _ALLOCATORS.get(x.rpartition("/")[2].partition(".")[0]) for x in entries}


def soft_limits(limits: Mapping[str, Limit]) -> dict[str, int]:
    return {name: limit.soft for name, limit in limits.items() if name in _LIMITS}


def env_script(
    prefix: str,
    variables: Mapping[str, str],
    limits: Mapping[str, int],
    unset: Iterable[str] = (),
    *,
    is_conda: bool = False,
) -> str:
    home = "CONDA_PREFIX" if is_conda else "VIRTUAL_ENV"
    lines = [
        "# Written by `envdoc reproduce`. Source it in a shell of its own: nothing undoes it.",
        f"export {home}={shlex.quote(prefix)}",
        f'export PATH="${home}/bin:$PATH"',
        *(f"unset {name}" for name in unset),
        *(_CONDA_ACTIVATION if is_conda else ()),
        *(f"export {name}={_word(value, home)}" for name, value in variables.items()),
        *(_ulimit(name, soft) for name, soft in limits.items()),
    ]
    return "\n".join(lines) + "\n"


def _word(value: str, home: str) -> str:
    """Quoted, so that the shell expands the two placeholders and nothing else."""
    expansions = {"$HOME": '"$HOME"', "$PREFIX": f'"${home}"'}
    parts = re.split(r"(\$(?:HOME|PREFIX)\b)", value)
    return "".join(expansions.get(part) or shlex.quote(part) for part in parts if part)


def _ulimit(name: str, soft: int) -> str:
    flag, unit = _LIMITS[name]
    amount = "unlimited" if soft < 0 else soft // unit
    attempts = (f"ulimit -S -{each} {amount} 2>/dev/null" for each in flag.replace("u", "up"))
    return " || ".join([*attempts, f"echo 'envdoc: cannot set the {name} limit to {amount}' >&2"])
