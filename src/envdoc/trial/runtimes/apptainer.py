"""Apptainer: a container is a child of whoever starts it, with that user's ids, limits and job."""

import os
import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from envdoc.cache import cache_folder, hold
from envdoc.cache.standalone.disk import names_in
from envdoc.errors import EnvdocError
from envdoc.process.capture import Captured, capture
from envdoc.process.channel import Channel
from envdoc.process.standalone.supervise import supervise
from envdoc.trial.runtimes.container import Mount, NoSuchImage
from envdoc.trial.runtimes.container_runtime import PULL_SECONDS, ContainerRuntime, store_in_cache
from envdoc.trial.runtimes.gpus import Gpus, nvidia_count
from envdoc.trial.runtimes.image_names import is_on_loopback, is_path, local_variant
from envdoc.trial.setup import digest
from envdoc.trial.worker import guest
from envdoc.trial.worker.files import draft_beside

_EXEC = ("apptainer", "--silent", "exec", "--cleanenv", "--no-eval", "--no-mount=cwd")
_GPU_OPTIONS = {"nvidia": ["--nv"], "amd": ["--rocm"], "intel": []}  # /dev is the host's anyway
_HAS_TRANSPORT = re.compile(r"\w+://|(docker-archive|docker-daemon|oci-archive|oci):")
# Apptainer sets these in every container, or passes them on in spite of `--cleanenv`.
_NOT_THE_IMAGES = re.compile(r"(APPTAINER|SINGULARITY)_\w+|HOME|PWD|PS1|PROMPT_COMMAND|TERM")
_PASSED_ON = re.compile(r"(APPTAINER|SINGULARITY)ENV_\w+|(?i:\w+_proxy)|LANG")
_HOST_LIBRARIES = "/.singularity.d/libs"


class _Image(NamedTuple):
    name: str  # as the user can give it to Apptainer
    source: str  # the file or folder that this stands for
    root: str  # `source`, or a folder that it was unpacked into
    options: list[str]  # without which it does not start here
    variables: dict[str, str]


class Apptainer:
    """An Engine. It keeps no images itself, so those that are pulled go in envdoc's cache."""

    name = "apptainer"

    def __init__(self) -> None:
        if (done := _ask(["apptainer", "--version"])).returncode:
            raise EnvdocError(f"`apptainer` does not start ({_reason(done)})")
        self._images: dict[str, _Image] = {}

    def tags(self, repository: str) -> list[str]:
        kept = map(unquote, names_in(f"{cache_folder()}/images"))
        tagged = re.compile(rf"docker://{re.escape(repository)}:([\w.-]+)\.sif")
        return [found[1] for found in map(tagged.fullmatch, kept) if found]

    def has(self, image: str) -> bool:
        name = self._full_name(image)
        return os.path.exists(name if is_path(name) else cache_folder() / _entry(name))

    def variables(self, image: str) -> dict[str, str]:
        return self._ready(image).variables

    def runtime(self, image: str, mounts: Sequence[Mount], shared: bool) -> "ApptainerRuntime":
        return ApptainerRuntime(self._ready(image), mounts)

    def _full_name(self, image: str) -> str:
        if is_path(image):
            return os.path.abspath(os.path.expanduser(image))
        name = local_variant(image, self.tags)
        if _HAS_TRANSPORT.match(name):
            return name
        return f"docker://{name}{'' if ':' in name.rpartition('/')[2] else ':latest'}"

    def _ready(self, image: str) -> _Image:
        name = self._full_name(image)
        if name not in self._images:
            if is_path(name) and not os.path.exists(name):
                raise NoSuchImage(f"there is no image `{image}`: no such file or folder")
            source = os.path.realpath(name) if is_path(name) else _pull(name)
            self._images[name] = _try_out(name, source)
        return self._images[name]


class ApptainerRuntime(ContainerRuntime):
    """It sees what the user's own `apptainer exec` does: home, /tmp and the site's folders too."""

    renumbers_gpus = False

    def __init__(self, image: _Image, mounts: Sequence[Mount]) -> None:
        super().__init__(image.name)
        self._image = image
        self.platform = _identity(image.source)
        home = os.path.expanduser("~").rstrip("/") + "/"
        # The user's home must neither hide the image's Python nor add ~/.local's packages to it.
        hides = any(path.startswith(home) for path in image.variables.get("PATH", "").split(":"))
        with_home = bool(mounts) and not hides  # an image that is only examined gets no files
        self._options = [*image.options, "--env=PYTHONNOUSERSITE=1" if with_home else "--no-home"]
        self._mounts = [store_in_cache(), *sorted(mounts, key=lambda mount: mount.target)]

    def rerun(self, argv: list[str], cwd: str, files: list[str], gpus: str | None) -> list[str]:
        """It names the user's image, since envdoc's copy may be evicted as soon as it ends."""
        options = ["--unsquash"] * (self._image.root != self._image.source)
        options += [*_transport_options(self._name), f"--cwd={cwd}"]
        options += [Mount(path, path, True).option for path in files]
        return [*self._exec(Gpus.parse(gpus), for_run=False), *options, self._name, *argv]

    def _command(self, gpus: Gpus | None, for_run: bool) -> list[str]:
        if not os.path.exists(self._image.root):
            raise EnvdocError(f"this machine cannot see the image `{self._image.root}`")
        if _identity(self._image.source) != self.platform:
            raise EnvdocError(f"the image `{self._name}` has changed during the search")
        # Nothing else would refuse a GPU that is not there, and the job might go on without it.
        chosen = gpus.chosen if gpus and gpus.vendor == "nvidia" else None
        last = max(map(int, filter(str.isdigit, chosen or ())), default=None)
        if last is not None and last >= nvidia_count():
            raise EnvdocError(f"there is no GPU {last}: `nvidia-smi -L` does not list it")
        return [*self._exec(gpus, for_run=for_run), "--cwd=/", self._image.root]

    def _settle(self, worker: Channel, gpus: Gpus | None) -> None:
        worker.call(guest.make_folder, self.store)

    def _exec(self, gpus: Gpus | None, *, for_run: bool) -> list[str]:
        mounts = [mount.option for mount in self._mounts if for_run or not mount.only_for_runs]
        devices = _GPU_OPTIONS[gpus.vendor] if gpus else []
        return [*_EXEC, *self._options, *mounts, *devices, *self._mask_options(gpus)]


def _try_out(name: str, source: str) -> _Image:
    """Find how the image starts here, and read its variables on the way.

    A file is mounted by a setuid helper or by FUSE. Where neither works it can still be unpacked,
    and the folder run.
    """
    try:
        return _Image(name, source, source, *_start(name, source))
    except EnvdocError:
        if os.path.isdir(source) or not (unpacked := _unpack(source)):
            raise
    return _Image(name, source, unpacked, *_start(name, unpacked))


def _start(name: str, root: str) -> tuple[list[str], dict[str, str]]:
    """The options that an image needs here, and its variables.

    With `--pid`, where that is allowed, nothing outlives a worker that is killed. Root inside
    another container may lack capabilities that Apptainer asks for, and `--userns` needs none.
    """
    variables = {key: text for key, text in os.environ.items() if not _PASSED_ON.fullmatch(key)}
    for options in (["--pid"], ["--pid", "--userns"], [], ["--userns"]):
        inside, began = [*_EXEC, *options, "--no-home", "--cwd=/", root], time.monotonic()
        done = _ask([*inside, "env", "-0"], variables)
        if done.returncode and not re.search(r'"env": .*not found', done.stderr):
            continue
        patience = 3 + 3 * (time.monotonic() - began)
        # Some builds of libfuse never answer `statx`, which hangs uv and many a job.
        stat = [*inside, "stat", "/bin"]
        if os.path.isfile(root) and supervise(stat, variables, "/", timeout=patience)["stopped"]:
            raise EnvdocError(
                f"Apptainer mounts `{name}`, but `stat` hangs in it",
                hint="name an unpacked folder, from `apptainer build --sandbox`",
            )
        return options, _own_variables(done.stdout)
    raise EnvdocError(
        f"Apptainer cannot start `{name}`: {_reason(done)}",
        hint="check that `apptainer exec IMAGE true` works for this user",
    )


def _own_variables(listing: str) -> dict[str, str]:
    found = dict(text.partition("=")[::2] for text in listing.split("\0") if text)
    libraries = found.pop("LD_LIBRARY_PATH", "").removesuffix(_HOST_LIBRARIES).removesuffix(":")
    found |= {"LD_LIBRARY_PATH": libraries} if libraries else {}
    return {name: value for name, value in found.items() if not _NOT_THE_IMAGES.fullmatch(name)}


def _pull(name: str) -> str:
    """A name with no number in its tag, as `latest`, is pulled again, since it may have moved.

    The last copy serves if that fails.
    """
    path = cache_folder() / _entry(name)
    if re.fullmatch(r"\w+://.*:[^:/]*\d[^:/]*", name) and hold(_entry(name)).exists():
        return str(path)
    done = _make(hold(_entry(name), writing=True), "pull", name, *_transport_options(name))
    if not path.exists():
        raise NoSuchImage(
            f"there is no image `{name}` here, and it could not be pulled: {_reason(done)}",
            hint="name a .sif file or a folder, or one of Docker's as `docker-daemon:NAME:TAG`",
        )
    return str(path)


def _transport_options(name: str) -> list[str]:
    return ["--no-https"] if is_on_loopback(name) else []


def _unpack(source: str) -> str | None:
    folder = hold(f"images/unpacked-{_identity(source)}")
    if not folder.exists():
        _make(folder, "build", source, "--sandbox", "--fix-perms")
    return str(folder) if folder.exists() else None


def _make(path: Path, command: str, source: str, *options: str) -> Captured:
    """`path` appears whole or not at all, and nothing is left in the user's folders."""
    layers = hold("caches/envdoc-apptainer", writing=True)
    scratch = os.environ.get("APPTAINER_TMPDIR") or None
    with (
        draft_beside(str(path)) as draft,
        draft_beside(f"{scratch or tempfile.gettempdir()}/image") as temporary,
    ):
        ours = {"APPTAINER_CACHEDIR": str(layers), "APPTAINER_TMPDIR": temporary}
        words = ["apptainer", "--silent", command, *options, f"{draft}/image", source]
        done = _ask(words, os.environ | ours, PULL_SECONDS)
        if not done.returncode and not path.is_dir():
            Path(draft, "image").replace(path)
    return done


def _entry(name: str) -> str:
    return f"images/{quote(name, safe='')}.sif"


def _identity(path: str) -> str:
    """A SIF file begins with an id. A folder has none, but installing a library leaves a trace."""
    if os.path.isdir(path):
        traces = filter(os.path.exists, (f"{path}/etc/ld.so.cache", f"{path}/usr/bin"))
        return digest(path, [int(os.stat(trace).st_mtime) for trace in traces])
    try:
        with open(path, "rb") as file:
            return digest(os.path.getsize(path), file.read(4096))
    except OSError as error:
        raise EnvdocError(f"cannot read the image `{path}`: {error.strerror}") from None


def _ask(words: list[str], env: dict[str, str] | None = None, timeout: float = 300) -> Captured:
    try:
        return capture(words, timeout=timeout, env=env)
    except OSError as error:
        raise EnvdocError(f"cannot run `apptainer`: {error.strerror}") from None


def _reason(done: Captured) -> str:
    said = re.sub(r"\x1b\[\d+m|(FATAL|ERROR) *:", "", done.stderr)
    return " ".join(said.split()) or "no answer"
