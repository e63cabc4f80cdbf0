"""Docker, and Podman, which takes the same commands."""

import contextlib
import glob
import json
import os
import re
import resource
import shutil
import sys
from collections.abc import Sequence
from typing import Any

from envdoc.cache import cache_folder, volume_marker
from envdoc.errors import EnvdocError
from envdoc.process.capture import capture
from envdoc.process.channel import Channel
from envdoc.trial.runtimes.container import Mount, NoSuchImage
from envdoc.trial.runtimes.container_runtime import (
    PULL_SECONDS,
    VOLUME,
    ContainerRuntime,
    store_in_cache,
)
from envdoc.trial.runtimes.gpus import Gpus
from envdoc.trial.runtimes.image_names import is_on_loopback, is_path, local_variant
from envdoc.trial.setup import digest
from envdoc.trial.worker import guest

# The worker needs these to mount a run's view. The repro is not given the capability.
_TO_MOUNT = ("--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined")


class Docker:
    """An Engine. `program` is `docker` or `podman`."""

    def __init__(self, program: str) -> None:
        self.name = program
        try:
            info = self._ask("info", "--format={{json .}}")
            self.is_podman = "podman" in self._ask("version").lower()  # it may be named `docker`
        except EnvdocError as error:
            raise EnvdocError(
                f"no answer from the {program.title()} engine ({error})",
                hint=f"start it, and check that `{program} info` works for this user",
            ) from None
        self.is_rootless = bool(re.search('name=rootless|"rootless":true', info))
        self.keeps_groups = self.is_rootless and '"serviceIsRemote":false' in info

    def tags(self, repository: str) -> list[str]:
        listed = self._ask("images", "--format={{.Tag}}", "--", repository).split()
        tags = [tag for tag in dict.fromkeys(listed) if tag != "<none>"]
        # Podman also lists other repositories whose names end alike.
        return [tag for tag in tags if not self.is_podman or self._find(f"{repository}:{tag}")]

    def has(self, image: str) -> bool:
        return not is_path(image) and bool(self._find(local_variant(image, self.tags)))

    def variables(self, image: str) -> dict[str, str]:
        config = self._inspect(local_variant(image, self.tags)).get("Config") or {}
        return dict(text.partition("=")[::2] for text in config.get("Env") or ())

    def runtime(self, image: str, mounts: Sequence[Mount], shared: bool) -> "DockerRuntime":
        name = local_variant(image, self.tags)
        return DockerRuntime(self, name, self._inspect(name), mounts, shared)

    def volume_size(self) -> int | None:
        """Both print this table, and Podman has no other form of it."""
        row = rf"(?m)^{volume_name()}\s+\d+\s+([\d.]+)([kMGT]?)B"  # in powers of 1,000
        size = re.search(row, self._ask("system", "df", "--verbose"))
        return round(float(size[1]) * 1000 ** " kMGT".index(size[2])) if size else None

    def remove_volume(self) -> None:
        self._ask("volume", "rm", volume_name())

    def _inspect(self, image: str) -> dict[str, Any]:
        if is_path(image):
            raise EnvdocError(
                f"{self.name.title()} cannot run `{image}`, which is a file or folder",
                hint="use `--runtime apptainer`",
            )
        if details := self._find(image):
            return details
        plain = ["--tls-verify=false"] * (self.is_podman and is_on_loopback(image))
        with contextlib.suppress(EnvdocError):
            self._ask("pull", "--quiet", *plain, "--", image, timeout=PULL_SECONDS)
        if details := self._find(image):
            return details
        raise NoSuchImage(
            f"there is no image `{image}` here, and it could not be pulled",
            hint=f"`{self.name} pull {image}` shows why; `{self.name} images` lists what is here",
        )

    def _ask(self, *words: str, timeout: float = 120) -> str:
        try:
            done = capture([self.name, *words], timeout=timeout)
        except OSError as error:
            raise EnvdocError(f"cannot run `{self.name}`: {error.strerror}") from None
        if done.returncode:
            raise EnvdocError(f"`{self.name} {words[0]}` failed: {done.stderr.strip()}")
        return done.stdout

    def _find(self, image: str) -> dict[str, Any] | None:
        try:
            details: dict[str, Any] = json.loads(self._ask("image", "inspect", "--", image))[0]
        except EnvdocError:
            self._ask("version")  # an engine that has gone says nothing of the image
            return None
        return details


class DockerRuntime(ContainerRuntime):
    renumbers_gpus = True

    def __init__(
        self,
        engine: Docker,
        name: str,
        details: dict[str, Any],
        mounts: Sequence[Mount],
        shared: bool,
    ) -> None:
        super().__init__(name)
        self._engine = engine
        self.platform: str = details["Id"]
        self._image_user = ((details.get("Config") or {}).get("User") or "root").partition(":")[0]
        # Under a rootless engine, root in the container is the user already.
        self._ids = (0, 0) if engine.is_rootless else (os.getuid(), os.getgid())
        # The host's network reaches its proxies and indexes. Relabelling would change user files.
        self._options = ["--network=host", "--security-opt=label=disable"]
        self._options += ["--pids-limit=-1"] * engine.is_podman  # or it allows 2,048 threads
        self._options += ["--group-add=keep-groups"] * engine.keeps_groups  # for data and GPUs
        self._options += [mount.option for mount in mounts if not mount.only_for_runs]
        self._for_runs = [*_TO_MOUNT, *(mount.option for mount in mounts if mount.only_for_runs)]
        # A tag may move during a search. Another machine can pull by digest, but not by id.
        self._pinned = (
            (details.get("RepoDigests") or [self.platform])[0] if shared else self.platform
        )
        if shared:
            self._options.append(store_in_cache().option)
        else:
            self._options.append(f"--volume={volume_name()}:{VOLUME}")
            with contextlib.suppress(FileExistsError):
                volume_marker(engine.name).touch(exist_ok=False)

    def rerun(self, argv: list[str], cwd: str, files: list[str], gpus: str | None) -> list[str]:
        options = ["-i", *_TO_MOUNT, "--user={}:{}".format(*self._ids), "-w", cwd]
        wanted = Gpus.parse(gpus)
        if wanted and wanted.vendor != "nvidia" and not self._engine.is_rootless:
            options += [f"--group-add={group}" for group in _device_groups(wanted)]
        options += [Mount(path, path, True).option for path in files]
        return [*self._run(wanted), *options, self._name, *argv]

    def _command(self, gpus: Gpus | None, for_run: bool) -> list[str]:
        options = ["-i", "--user=0", "-w", "/", "--log-driver=none", "--no-healthcheck"]
        return [*self._run(gpus), *options, *(self._for_runs if for_run else []), self._pinned]

    def _settle(self, worker: Channel, gpus: Gpus | None) -> None:
        groups = sorted({*os.getgroups(), *(_device_groups(gpus) if gpus else ())})
        worker.call(guest.become, self._image_user, *self._ids, groups, self.store)

    def _run(self, gpus: Gpus | None) -> list[str]:
        podman = self._engine.is_podman
        options = [*self._options, *_mirrored_limits(podman=podman), *self._mask_options(gpus)]
        options += gpu_options(gpus, podman=podman) if gpus else []
        return [self._engine.name, "run", "--rm", "--entrypoint=", *options]


def volume_name() -> str:
    """One volume for each user and cache folder, so that each prunes only its own."""
    return f"envdoc-{digest(os.getuid(), str(cache_folder()))}"


def gpu_options(gpus: Gpus, *, podman: bool) -> list[str]:
    if gpus.vendor != "nvidia":
        folder = os.path.dirname(gpus.nodes[0])
        options = [f"--device={device}" for device in _devices(gpus)]
        if os.path.isdir(by_path := f"{folder}/by-path"):  # oneCCL finds its GPUs here
            options.append(f"--volume={by_path}:{by_path}:ro")
        return options
    if podman:  # before version 5 it drops any request but CDI's, without a word
        return [f"--device=nvidia.com/gpu={name}" for name in gpus.chosen or ["all"]]
    # Docker reads the value as a row of CSV, so the inner quotes keep `device=0,1` in one piece.
    return [f'--gpus="device={",".join(gpus.chosen)}"' if gpus.chosen else "--gpus=all"]


def _devices(gpus: Gpus) -> list[str]:
    return [*gpus.nodes, *sorted(glob.glob(f"{os.path.dirname(gpus.nodes[0])}/card*"))]


def _device_groups(gpus: Gpus) -> list[int]:
    devices = [] if gpus.vendor == "nvidia" else _devices(gpus)
    return sorted({os.stat(device).st_gid for device in devices})


def _mirrored_limits(*, podman: bool) -> list[str]:
    """An engine's defaults, such as 64 MiB in /dev/shm, make and hide bugs."""
    options = []
    for name in ("nofile", "memlock", "stack", *["nproc"] * (podman and sys.platform == "linux")):
        unlimited = 1 << 20 if name == "nofile" else -1  # macOS has no limit on files; Linux must
        limits = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))
        soft, hard = (n if 0 <= n < 1 << 62 else unlimited for n in limits)
        options.append(f"--ulimit={name}={soft}:{hard}")
    if os.path.isdir("/dev/shm"):
        options.append(f"--shm-size={shutil.disk_usage('/dev/shm').total}")
    return options
