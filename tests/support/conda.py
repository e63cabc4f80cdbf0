"""A conda channel in a folder, and environments that micromamba makes from it and conda-forge."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
from datetime import datetime, timezone

import pytest


class Channel:
    def __init__(self, folder, root):
        self.folder, self.url, self._records = folder, folder.as_uri(), {}
        self.env = {"MAMBA_ROOT_PREFIX": str(root), "CONDA_CHANNELS": f"{self.url},conda-forge"}
        (folder / "noarch").mkdir(parents=True)

    def add(self, name, version, files, *, date, number=0, depends=(), is_python=False):
        """`files` are texts by their path in the prefix."""
        build = f"{'py_' * is_python}{number}"
        time = datetime.fromisoformat(date).replace(hour=12, tzinfo=timezone.utc).timestamp()
        record = {
            "name": name,
            "version": version,
            "build": build,
            "build_number": number,
            "depends": [*depends, *["python"] * is_python],
            "noarch": "python" if is_python else "generic",
            "subdir": "noarch",
            "timestamp": int(time * 1000),
        }
        paths = [
            {
                "_path": path,
                "path_type": "hardlink",
                "sha256": hashlib.sha256(text.encode()).hexdigest(),
                "size_in_bytes": len(text),
            }
            for path, text in files.items()
        ]
        info = {
            "info/index.json": json.dumps(record),
            "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
        }
        archive = self.folder / "noarch" / f"{name}-{version}-{build}.tar.bz2"
        with tarfile.open(archive, "w:bz2") as tar:
            for path, text in (info | files).items():
                member = tarfile.TarInfo(path)
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
        data = archive.read_bytes()
        sums = {"sha256": hashlib.sha256(data).hexdigest(), "md5": hashlib.md5(data).hexdigest()}
        self._records[archive.name] = record | sums | {"size": len(data)}
        listing = {"info": {"subdir": "noarch"}, "packages": self._records, "packages.conda": {}}
        (archive.parent / "repodata.json").write_text(json.dumps(listing))

    def add_python(self, name, version, code, **options):
        info = f"{name}-{version}.dist-info"
        files = {
            f"{name}.py": code,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/INSTALLER": "conda\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
        in_site = {f"site-packages/{path}": text for path, text in files.items()}
        self.add(name, version, in_site, is_python=True, **options)

    def run(self, command):
        """A shell command of micromamba's, with its question answered."""
        subprocess.run(f"{command} -qy", shell=True, env=os.environ | self.env, check=True)

    def create(self, prefix, *specs):
        words = ["micromamba", "create", "-qy", "-p", prefix, "-c", self.url, "-c", "conda-forge"]
        subprocess.run([*words, *specs], env=os.environ | self.env, check=True)
        return prefix


@pytest.fixture(scope="session")
def mamba_root(require, tmp_path_factory):
    require(shutil.which("micromamba"), "needs micromamba")
    return tmp_path_factory.mktemp("mamba")


@pytest.fixture
def channel(tmp_path, mamba_root):
    """`libtoy` is a native library that breaks in 1.3 and is mended in 2.1's second build."""
    channel = Channel(tmp_path / "toys", mamba_root)
    for month, version in enumerate(["1.0", "1.1", "1.2", "1.3", "1.4", "2.0", "2.1"], 1):
        state = "fine" if version < "1.3" else "broken"
        channel.add("libtoy", version, {"share/toy": state}, date=f"2025-{month:02}-10")
    channel.add("libtoy", "2.1", {"share/toy": "fine"}, date="2025-09-10", number=1)
    for month, version in enumerate(["1", "2"], 1):
        channel.add("bystander", version, {"share/by": version}, date=f"2025-{month * 2:02}-20")
    return channel
