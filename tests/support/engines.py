"""The test image, under each container engine. `nox -s runtimes` installs Podman and Apptainer.

These two get the image from Docker or, for a user who may not use that, from the output of
`docker save` that ENVDOC_IMAGE_ARCHIVE names. They keep it in a temporary folder.
"""

import contextlib
import json
import os
import shutil
import subprocess
from typing import NamedTuple

import psutil
import pytest

NAME = "envdoc-test:latest"


def says(*words):
    return subprocess.check_output(list(map(str, words)), text=True).split()


class Engine(NamedTuple):
    name: str
    image: str

    @property
    def options(self):
        return "--runtime", self.name, "--image", self.image

    def containers(self, project):
        """Those that have the project's folder: their ids, or for Apptainer their namespaces."""
        if self.name != "apptainer":
            return says(self.name, "ps", "-aq", "--filter", f"volume={project.folder}")
        found = set()
        for process in _inside_apptainer(project):
            with contextlib.suppress(OSError):
                found.add(os.readlink(f"/proc/{process.pid}/ns/pid"))
        return found

    def kill(self, project):
        if self.name != "apptainer":
            says(self.name, "kill", *self.containers(project))
            return
        for process in _inside_apptainer(project):
            if "-I" in (process.info["cmdline"] or ()):  # a worker, and not what it has started
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


def _inside_apptainer(project):
    everyone = psutil.process_iter(["cmdline", "environ"])
    binds = ((each, (each.info["environ"] or {}).get("APPTAINER_BIND", "")) for each in everyone)
    return [each for each, bound in binds if str(project.folder) in bound]


@pytest.fixture(scope="session")
def image_archive(request, tmp_path_factory):
    if not (path := os.environ.get("ENVDOC_IMAGE_ARCHIVE")):
        path = tmp_path_factory.mktemp("archive") / "image.tar"
        says("docker", "save", "-o", path, request.getfixturevalue("docker_image"))
    return path


@pytest.fixture(scope="session")
def podman_image(require, request, tmp_path_factory):
    require(shutil.which("podman"), "needs Podman")
    folder = tmp_path_factory.mktemp("podman")
    settings = {
        "CONTAINERS_STORAGE_CONF": f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/store"\n'
        f'runroot = "{folder}/run"',
        # A test machine may have no systemd.
        "CONTAINERS_CONF_OVERRIDE": '[engine]\ncgroup_manager = "cgroupfs"\n'
        f'tmp_dir = "{folder}/tmp"\n[network]\nnetwork_config_dir = "{folder}/networks"',
    }
    policy = folder / "policy.json"  # conda-forge's is not where Podman looks
    policy.write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PODMAN_IGNORE_CGROUPSV1_WARNING", "1")
        patch.setenv("XDG_RUNTIME_DIR", str(folder))  # where it notes its lasting process
        for name, text in settings.items():
            (folder / name).write_text(text)
            patch.setenv(name, str(folder / name))
        archive = request.getfixturevalue("image_archive")
        says("podman", "load", "-q", f"--signature-policy={policy}", "-i", archive)
        yield NAME
        says("podman", "rmi", "--force", NAME)
        says("podman", "system", "migrate")  # which ends a rootless Podman's lasting process


@pytest.fixture(scope="session")
def folder_image(require, request, tmp_path_factory):
    require(shutil.which("apptainer"), "needs Apptainer")
    path = tmp_path_factory.mktemp("apptainer") / "root"
    source = f"docker-archive:{request.getfixturevalue('image_archive')}"
    says("apptainer", "--silent", "build", "--disable-cache", "--sandbox", path, source)
    return str(path)


@pytest.fixture(scope="session")
def sif_image(folder_image):
    path = f"{folder_image}.sif"
    says("apptainer", "--silent", "build", "--mksquashfs-args=-noD -noF", path, folder_image)
    return path


_OTHERS = [pytest.mark.runtimes, pytest.mark.slow]


@pytest.fixture(
    params=[
        pytest.param("docker", marks=pytest.mark.docker),
        *(pytest.param(kind, marks=_OTHERS) for kind in ("podman", "sif", "folder")),
    ]
)
def engine(request):
    name = request.param if request.param in ("docker", "podman") else "apptainer"
    return Engine(name, request.getfixturevalue(f"{request.param}_image"))
