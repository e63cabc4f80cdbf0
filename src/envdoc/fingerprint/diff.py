"""What differs between fingerprints, likeliest cause first, and which of many is the odd one."""

import re
from collections.abc import Sequence

from msgspec import Struct

from envdoc.fingerprint.facts import PRESENT, Facts, Key, Kind, Value
from envdoc.fingerprint.model import Fingerprint
from envdoc.fingerprint.readers.packages import well_known
from envdoc.fingerprint.variables import is_ml_variable
from envdoc.redact import could_be, is_redacted
from envdoc.units import format_size

# Weights are a rule of thumb from 0 to 100. What weighs less than this seldom breaks training.
NOTABLE = 30

# The first pattern that matches `kind:name` gives the weight.
_WEIGHTS = [
    (re.compile(pattern), weight)
    for pattern, weight in (
        (r"gpu:(?:Xid|uncorrected|memory remap|unreadable|NVML|GPU count|fabric).*|import:.*", 98),
        (r"torch:(?:build|sees a GPU)|network:InfiniBand ports|host:.*nearly full", 95),
        (r"variable:(?:LD_PRELOAD|MALLOC_CONF)|host:(?:system|machine)", 85),
        (r"gpu:.*|torch:.*|library:.* loaded|python:implementation", 75),
        (r"limit:(?:nofile|memlock|as)|host:(?:/dev/shm|memory.*|IOMMU|CPU has avx2?)", 65),
        (r"variable:(?:PATH|LANG|LC_ALL|TMPDIR|PYTHON(?!PATH|HOME).*|NV_.*|\w+_VERSION)", 20),
        (r"commit:.*|tool:(?:nvcc|hipcc)|network:.*", 60),
        (r"host:(?:libc|libstdc\+\+|kernel|container|OS)|tool:g(?:cc|\+\+)|limit:stack", 40),
        (r"library:.*", NOTABLE),
        (r"system:(?:lib)?(?:cu(?:da|dnn|blas|sparse|fft)|nccl|nv(?!me)|rocm|rccl|hip|mkl).*", 50),
        (r"system:(?:lib)?(?:c6|glibc|stdc\+\+|gomp|\w*blas|\w*mpi|ucx|ibverbs|\w+malloc).*", 35),
        (r"system:lib.*", 15),
        (r"system:.*", 8),
    )
]
_CLOSE_TO_THE_GPU = re.compile(r"nvidia-.*|cuda.*|cudnn|nccl|mkl.*|intel-.*|onecc?l.*|libstdcxx.*")
_BYSTANDERS = re.compile(
    r"(?:jupyter|ipy|nb|pytest|sphinx|types-|flake8|mypy|boto|py-?lint).*|pip|wheel|uv|ruff|black|"
    r"isort|notebook|certifi|ca-certificates|tzdata|pytz|idna|colorama|pygments|debugpy|coverage"
)
_BYTES = ("memlock", "stack", "as", "core")
_MOST_SPELLINGS = 20  # beyond this many distinct values, only equal ones are grouped


class Difference(Struct, frozen=True):
    kind: Kind
    name: str
    before: str | None  # None is absent or unset, and never "not known"
    after: str | None
    weight: int


class Group(Struct):
    value: str | None
    members: list[int]  # positions among the fingerprints compared


class Variation(Struct):
    """One thing that differs. Fingerprints that say nothing about it are in no group."""

    kind: Kind
    name: str
    weight: int
    groups: list[Group]  # largest first


def differences(first: Fingerprint, second: Fingerprint) -> list[Difference]:
    """What both are known to disagree on, heaviest first."""
    return [
        Difference(each.kind, each.name, each.groups[0].value, each.groups[1].value, each.weight)
        for each in compare([first, second])
    ]


def compare(fingerprints: Sequence[Fingerprint]) -> list[Variation]:
    tables = [Facts(fingerprint) for fingerprint in fingerprints]
    keys = {
        key for table in tables[1:] for key, _ in table.values.items() ^ tables[0].values.items()
    }
    variations = []
    for key in keys - _misnamed(fingerprints):
        if len(groups := _groups(key, tables)) > 1:
            weight = max(_weight(key, groups[0].value, group.value) for group in groups[1:9])
            variations.append(Variation(*key, weight, groups))
    return sorted(variations, key=lambda each: (-each.weight, each.kind, each.name))


def odd_ones(variations: Sequence[Variation], count: int) -> list[int]:
    """The minority that stands out most from the rest, if one does.

    If node 3 of 8 has another driver and node 5 another `tqdm`, that is `[3]`.
    """
    oddness: dict[int, int] = {}
    for variation in variations:
        usual, *others = variation.groups
        if 2 * len(usual.members) > count:
            for member in (member for group in others for member in group.members):
                oddness[member] = max(oddness.get(member, 0), variation.weight)
    # One grave difference outranks any number of slight ones.
    gravest = max(oddness.values(), default=0)
    odd = sorted(member for member, weight in oddness.items() if weight == gravest)
    return odd if 2 * len(odd) < count else []


def _misnamed(fingerprints: Sequence[Fingerprint]) -> set[Key]:
    """Packages that are one checkout under two names, as a freeze's is guessed from the folder."""
    names: dict[str, set[Key]] = {}
    for fingerprint in fingerprints:
        for package in fingerprint.packages:
            if package.editable:
                names.setdefault(package.editable, set()).add(("package", package.name))
    return {key for keys in names.values() if len(keys) > 1 for key in keys}


def _groups(key: Key, tables: list[Facts]) -> list[Group]:
    """Who has which value. A vague one joins the precise one it fits, as `2.5` does `2.5.0`."""
    members: dict[Value | None, list[int]] = {}
    for position, table in enumerate(tables):
        value = table.values.get(key)
        if value is not None or table.proves_absent(key):
            members.setdefault(value, []).append(position)
    exact = key[0] == "package" and all(
        tables[group[0]].fingerprint.packages_complete for group in members.values()
    )
    merged: dict[Value | None, list[int]] = {}
    for value in sorted(members, key=_vagueness):
        rivals = merged if len(merged) < _MOST_SPELLINGS else ()
        same = next((other for other in rivals if _same(key, value, other, exact=exact)), value)
        merged.setdefault(same, []).extend(members[value])
    groups = [Group(_shown(key, value), sorted(group)) for value, group in merged.items()]
    return sorted(groups, key=lambda group: (-len(group.members), group.members[0]))


def _vagueness(value: Value | None) -> tuple[bool, bool, int]:
    return value == PRESENT, is_redacted(str(value)), -len(str(value))


def _same(key: Key, vague: Value | None, precise: Value | None, *, exact: bool) -> bool:
    if isinstance(vague, int) and isinstance(precise, int):
        # Like machines differ a little in usable memory, and in the limits derived from it.
        return key[1] != "nofile" and abs(vague - precise) <= 0.03 * max(vague, precise)
    if not isinstance(vague, str) or not isinstance(precise, str):
        return False
    if vague == PRESENT:
        return True
    if key[0] == "variable":
        pairs = (vague, precise), (precise, vague)
        return any(is_redacted(one) and could_be(one, other) for one, other in pairs)
    if key[0] == "system" or not precise.startswith(vague):
        return False
    rest = precise.removeprefix(vague)
    # PyPI's torch is 2.5.1 to pip and 2.5.1+cu124 to itself, and reports quote either.
    return bool(re.fullmatch(r"(?:\.0)+", rest)) or (not exact and rest.startswith((".", "+cu")))


def _shown(key: Key, value: Value | None) -> str | None:
    if isinstance(value, int):
        return format_size(value) if key[0] == "host" or key[1] in _BYTES else str(value)
    return value


def _weight(key: Key, usual: str | None, other: str | None) -> int:
    kind, name = key
    for pattern, weight in _WEIGHTS:
        if pattern.fullmatch(f"{kind}:{name}"):
            return weight
    if kind == "variable":
        return 62 if is_ml_variable(name) else 10
    if kind not in ("package", "conda", "python"):
        return 20
    if _BYSTANDERS.fullmatch(name):
        return 5
    step = _step(usual, other)
    if kind == "python":
        return 88 if step else 25
    if _CLOSE_TO_THE_GPU.fullmatch(name):
        return 45 + 6 * step
    if well_known(name):
        return 62 + 10 * step + 3 * (name in ("torch", "transformers"))
    return (8 if kind == "conda" or None in (usual, other) else 18) + 12 * step


def _step(first: str | None, second: str | None) -> int:
    """How far apart: 0 a patch, 1 a minor release or absence, 2 a major release or a build."""
    if first is None or second is None:
        return 1
    (old, _, old_build), (new, _, new_build) = first.partition("+"), second.partition("+")
    old_parts, new_parts = old.split("."), new.split(".")
    is_calendar = len(old_parts[0]) == 4
    if (old_parts[0] != new_parts[0] and not is_calendar) or (
        old == new and old_build != new_build
    ):
        return 2
    return int(old_parts[:2] != new_parts[:2])
