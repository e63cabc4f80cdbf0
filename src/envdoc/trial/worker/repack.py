"""Make a wheel of an installed distribution, so that another image can install those very files."""

from __future__ import annotations

import os
import re
import zipfile
from pathlib import Path
from typing import Iterator

from envdoc.trial.worker import files
from envdoc.trial.worker.distributions import owned_paths

# These tell of one install, and an installer writes them anew.
_OF_THE_INSTALL = ("RECORD", "INSTALLER", "REQUESTED", "WHEEL", "direct_url.json", "PKG-INFO")
_WHEEL = "Wheel-Version: 1.0\nGenerator: envdoc\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def repack(metadata_path: str, stem: str, metadata: str, entry: str) -> str:
    """Returns the wheel's path in `entry`. `stem` is `name-version`.

    `metadata` serves where the distribution has none in a wheel's form, as with an egg-info.
    Its tag suits any Python, so the caller must know that its compiled code does.
    """
    name, info = f"{stem}-py3-none-any.whl", f"{stem}.dist-info"
    if files.is_intact(entry):
        return f"{entry}/{name}"
    with files.draft_beside(entry) as draft:
        with zipfile.ZipFile(f"{draft}/{name}", "w", strict_timestamps=False) as wheel:
            for member, path in dict(_members(metadata_path, stem)).items():
                if member.startswith(f"{stem}.data/scripts/") and _is_python_script(path):
                    wheel.writestr(
                        member, b"#!python\n" + Path(path).read_bytes().split(b"\n", 1)[-1]
                    )
                else:
                    wheel.write(path, member)
            if f"{info}/METADATA" not in wheel.namelist():
                wheel.writestr(f"{info}/METADATA", metadata)
            wheel.writestr(f"{info}/WHEEL", _WHEEL)
            listed = [member.replace('"', '""') for member in (*wheel.namelist(), f"{info}/RECORD")]
            wheel.writestr(f"{info}/RECORD", "".join(f'"{member}",,\n' for member in listed))
        files.publish(draft, entry)
    return f"{entry}/{name}"


def _members(metadata_path: str, stem: str) -> Iterator[tuple[str, str]]:
    """Each file's name in the wheel, and its path."""
    site = os.path.dirname(metadata_path)
    prefix = os.path.normpath(f"{site}/../../..")
    declared = "".join(files.read_texts([f"{metadata_path}/entry_points.txt"]).values())
    generated = {f"{prefix}/bin/{name}" for name in re.findall(r"(?m)^(\S+) *=", declared)}
    owned = owned_paths(metadata_path)
    below = (each.path for each in files.walk(filter(os.path.isdir, owned), ("__pycache__",)))
    for path in (*owned, *below):
        if "/__pycache__/" in path or path in generated or not os.path.isfile(path):
            continue
        if f"{path}/".startswith(f"{metadata_path}/"):
            if path != metadata_path and os.path.basename(path) not in _OF_THE_INSTALL:
                yield f"{stem}.dist-info{path[len(metadata_path) :]}", path
            continue
        places = {site: "", f"{prefix}/bin": f"{stem}.data/scripts/", prefix: f"{stem}.data/data/"}
        for folder in [each for each in places if path.startswith(f"{each}/")][:1]:
            yield places[folder] + path[len(folder) + 1 :], path


def _is_python_script(path: str) -> bool:
    with open(path, "rb") as file:
        return bool(re.match(rb"#!.*python", file.readline(300)))
