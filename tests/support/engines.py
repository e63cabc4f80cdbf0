"""The test image, under each container engine. `nox -s runtimes` installs Podman and Apptainer.

These two get the image from Docker or, for a user who may not use that, from the output of
`docker save` that ENVDOC_IMAGE_ARCHIVE names. They keep it in a temporary folder.
"""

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
        """Those that have the project's folder: their ids, or Apptainer's starting processes."""
        if self.name == "apptainer":
            workers = psutil.process_iter(["cmdline", "environ"])
            return [
                each
                for each in workers
                if str(project.folder) in (each.info["environ"] or {}).get("APPTAINER_BIND", "")
                and each.parent()
                and each.parent().name() == "starter"
            ]
        return says(self.name, "ps", "-aq", "--filter", f"volume={project.folder}")

    def kill(self, project):
        if self.name != "apptainer":
            says(self.name, "kill", *self.containers(project))
            return
        for process in self.containers(project):
            process.kill()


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
