"""The Runtime that is Docker: each worker is a `docker run`, and ends when its input closes."""

import contextlib
import json
import os
import re
from collections.abc import Sequence
from typing import Any

from envdoc.cache import cache_folder, hold, volume_marker
from envdoc.cache.standalone.evidence import VOLUME_STORE
from envdoc.errors import EnvdocError
from envdoc.process.capture import capture
from envdoc.process.channel import Channel
from envdoc.trial.runtimes.container import Mount, NoSuchImage, gpu_access, mirrored_limits
from envdoc.trial.runtimes.interface import start_worker
from envdoc.trial.setup import digest
from envdoc.trial.worker import guest

_VOLUME = os.path.dirname(VOLUME_STORE)
_PULL_SECONDS = 4 * 3600
_HINTS = {
    "bind source path does not exist": "run envdoc on the engine's own host, where it sees files",
    "Error: ": "the image's Python must be 3.8 or newer",
}


class Docker:
    """An Engine. `program` is `docker`, or `podman`, which takes the same commands."""

    def __init__(self, program: str) -> None:
        self.name = program
        try:
            info = self.ask("info", "--format={{json .}}")
            self.is_podman = "podman" in self.ask("version").lower()  # it may be named `docker`
        except EnvdocError as error:
            raise EnvdocError(
                f"no answer from the {program.title()} engine ({error})",
                hint=f"start it, and check that `{program} info` works for this user",
            ) from None
        self.is_rootless = bool(re.search('name=rootless|"rootless":true', info))

    def tags(self, repository: str) -> list[str]:
        listed = self.ask("images", "--format={{.Tag}}", "--", repository).split()
        tags = [tag for tag in dict.fromkeys(listed) if tag != "<none>"]
        # Podman also lists other repositories whose names end alike.
        return [tag for tag in tags if not self.is_podman or self._find(f"{repository}:{tag}")]

    def has(self, image: str) -> bool:
        return bool(self._find(self.local_variant(image)))

    def variables(self, image: str) -> dict[str, str]:
        config = self.inspect(self.local_variant(image)).get("Config") or {}
        return dict(text.partition("=")[::2] for text in config.get("Env") or ())

    def runtime(self, image: str, mounts: Sequence[Mount], shared: bool) -> "Container":
        return Container(self, image, mounts, shared)

    def local_variant(self, image: str) -> str:
        """For `python:3.11`, one such as `python:3.11.9-slim` that is here and spares a pull."""
        if not re.fullmatch(r"python:[\d.]+", image):
            return image
        here = [f"python:{tag}" for tag in self.tags("python")]
        variant = re.compile(rf"{re.escape(image)}(\.\d+)?(-(?!alpine|windows)[\w-]+)?")
        return min(filter(variant.fullmatch, here), key=len, default=image)

    def inspect(self, image: str) -> dict[str, Any]:
        if details := self._find(image):
            return details
        with contextlib.suppress(EnvdocError):
            self.ask("pull", "--quiet", "--", image, timeout=_PULL_SECONDS)
        if details := self._find(image):
            return details
        raise NoSuchImage(
            f"there is no image `{image}` here, and it could not be pulled",
            hint=f"`{self.name} pull {image}` shows why; `{self.name} images` lists what is here",
        )

    def ask(self, *words: str, timeout: float = 120) -> str:
        try:
            done = capture([self.name, *words], timeout=timeout)
        except OSError as error:
            raise EnvdocError(f"cannot run `{self.name}`: {error.strerror}") from None
        if done.returncode:
            raise EnvdocError(f"`{self.name} {words[0]}` failed: {done.stderr.strip()}")
        return done.stdout

    def _find(self, image: str) -> dict[str, Any] | None:
        try:
            details: dict[str, Any] = json.loads(self.ask("image", "inspect", "--", image))[0]
        except EnvdocError:
            self.ask("version")  # an engine that has gone says nothing of the image
            return None
        return details


class Container:
    is_local = False
    store = VOLUME_STORE

    def __init__(self, engine: Docker, image: str, mounts: Sequence[Mount], shared: bool) -> None:
        self._program, self._is_podman = engine.name, engine.is_podman
        self._name = engine.local_variant(image)
        details = engine.inspect(self._name)
        self.platform: str = details["Id"]
        self.python = "python3"
        self._image_user = ((details.get("Config") or {}).get("User") or "root").partition(":")[0]
        # Under a rootless engine, root in the container is the user already.
        self._ids = (0, 0) if engine.is_rootless else (os.getuid(), os.getgid())
        # The host's network reaches its proxies and indexes. Relabelling would change user files.
        self._options = ["--network=host", "--security-opt=label=disable"]
        self._options += [_bind(mount) for mount in mounts if not mount.only_for_runs]
        # The worker needs these to mount a run's view. The repro is not given the capability.
        self._for_runs = ["--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined"]
        self._for_runs += [_bind(mount) for mount in mounts if mount.only_for_runs]
        # A tag may move during a search. Another machine can pull by digest, but not by id.
        self._pinned = (
            (details.get("RepoDigests") or [self.platform])[0] if shared else self.platform
        )
        if shared:  # a volume is one machine's own
            folder = hold("caches/envdoc-containers", writing=True)
            folder.mkdir(exist_ok=True)
            self._options.append(_bind(Mount(str(folder), _VOLUME)))
        else:
            self._options.append(f"--volume={volume_name()}:{_VOLUME}")
            with contextlib.suppress(FileExistsError):
                volume_marker().touch(exist_ok=False)

    def open(self, gpus: str | None = None, *, for_run: bool = False) -> Channel:
        access = gpu_access(gpus, podman=self._is_podman)
        options = ["-i", "--user=0", "-w", "/", "--log-driver=none", "--no-healthcheck"]
        options += self._for_runs if for_run else []
        command = self._run(*options, *access.options, self._pinned, self.python)
        worker = start_worker("the container", command)
        try:
            groups = sorted({*os.getgroups(), *access.groups})
            worker.call(guest.become, self._image_user, *self._ids, groups, self.store)
            absent = worker.call(guest.missing, access.expected)
        except EnvdocError as error:
            worker.close()
            if not re.search(rf"{self.python}\W.*not found", str(error)):
                hint = next((hint for sign, hint in _HINTS.items() if sign in str(error)), None)
                raise EnvdocError(f"cannot work in `{self._name}`: {error}", hint=hint) from None
            if self.python == "python":
                message = f"the image `{self._name}` has no `python3` or `python` on its PATH"
                raise EnvdocError(message) from None
            self.python = "python"
            return self.open(gpus, for_run=for_run)
        if absent:
            worker.close()
            raise EnvdocError(
                f"the container has no GPU: `{absent[0]}` is missing in it",
                hint="check it with `docker run --rm --gpus all IMAGE ls /dev`",
            )
        return worker

    def rerun(self, argv: list[str], cwd: str, files: list[str], gpus: str | None) -> list[str]:
        options = ["--user={}:{}".format(*self._ids), "-w", cwd]
        options += gpu_access(gpus, podman=self._is_podman).options
        options += [_bind(Mount(path, path, True)) for path in files]
        return self._run(*options, self._name, *argv)

    def _run(self, *words: str) -> list[str]:
        return [
            self._program,
            "run",
            "--rm",
            "--entrypoint=",
            *self._options,
            *mirrored_limits(),
            *words,
        ]


def volume_name() -> str:
    """One volume for each user and cache folder, so that each prunes only its own."""
    return f"envdoc-{digest(os.getuid(), str(cache_folder()))}"


def volume_size() -> int | None:
    volumes = json.loads(
        Docker("docker").ask("system", "df", "--verbose", "--format={{json .Volumes}}")
    )
    sizes = (volume["Size"] for volume in volumes or () if volume["Name"] == volume_name())
    size = re.match(r"([\d.]+)([kMGT]?)B", next(sizes, ""))  # in powers of 1,000
    return round(float(size[1]) * 1000 ** " kMGT".index(size[2])) if size else None


def remove_volume() -> None:
    Docker("docker").ask("volume", "rm", volume_name())


def _bind(mount: Mount) -> str:
    """`--volume` cannot name a path with a colon, and would make one that the engine lacks."""
    fields = ["type=bind", f"src={mount.source}", f"dst={mount.target}", *["ro"] * mount.read_only]
    quoted = ('"{}"'.format(x.replace('"', '""')) if {*x} & {*',"\n'} else x for x in fields)
    return f"--mount={','.join(quoted)}"  # Docker reads it as a row of CSV
