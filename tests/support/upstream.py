"""A git repository of a package, with a history to search."""

import base64
import subprocess

from support.index import wheel

BACKEND = """
import base64, pathlib, zipfile
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    name = "demo-1.5-py3-none-any.whl"
    path = pathlib.Path(wheel_directory, name)
    path.write_bytes(base64.b64decode({empty!r}))
    with zipfile.ZipFile(path, "a") as built:
        built.write("api.py", "demo/api.py")
    return name
"""


class Upstream:
    """A release branch, a broken build, and a merge that holds the guilty commit."""

    def __init__(self, root, folder=""):
        self.root, self.package = root, root / folder
        self.package.mkdir(parents=True)
        git, commit = self.git, self.commit
        backend = BACKEND.format(empty=base64.b64encode(wheel("demo", "1.5")[1]))
        system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        system += '[project]\nname = "demo"\ndynamic = ["version"]\n'
        git("init", "-q", "-b", "main")
        self.start = commit(
            "Start", pyproject_toml=system, backend_py=backend, api_py="def train(): pass"
        )
        git("checkout", "-q", "-b", "stable")
        commit("Release")
        git("tag", "v1.0")
        git("checkout", "-q", "main")
        commit("Break the build", backend_py="raise SystemExit(1)")
        commit("Mend the build", backend_py=backend)
        git("checkout", "-q", "-b", "feature")
        self.before, self.guilty = commit("Prepare"), commit("Drop train", api_py="")
        commit("Tidy")
        git("checkout", "-q", "main")
        git("merge", "-q", "--no-ff", "feature", "-m", "Merge")
        self.tip = commit("Release")

    def git(self, *words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(["git", *identity, *words], cwd=self.root, text=True).strip()

    def commit(self, message, **files):
        for name, text in files.items():
            (self.package / name.replace("_", ".")).write_text(text)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def clone(self, *options):
        self.git("config", "uploadpack.allowFilter", "true")
        self.git("clone", "-q", *options, self.root.as_uri(), "../clone")
        return self.root.with_name("clone")
