"""Stop the job before it starts a program that uploads, or that has work done outside the run.

A Python process is watched as it starts a program, by whatever path. For shell scripts, the worker
puts a shim for each of these programs on PATH, which calls `check`.
"""

import os

from . import Feature
from .stopping import stop_job
from .uploads import CHANGES, CREDENTIALS, is_on_this_machine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_ONLY_ASKS = ("--help", "-h", "--version", "-V", "--usage", "help", "version")
_READS = {"ls", "lsd", "lsf", "lsl", "lsjson", "list", "get", "describe", "head", "show", "cat"}
_READS |= {"stat", "du", "download", "info", "ps", "images", "inspect", "logs", "top", "presign"}
_READS |= {"config", "configure", "auth", "login", "assume"}
_WRITES = {"run", "exec", "rm", "del", "delete", "mv", "move", "moveto", "put", "create", "upload"}
_COPIES = ("cp", "copy", "copyto", "sync", "rsync")
_CURL_TAKES_VALUE = "AbcCdDeEFHKmoPQrtTuUwxXyYz"


def start(feature: Feature, allowed: "list[str]") -> None:
    """An audit hook would be simpler, but `id()` calls it, which halves the speed of `deepcopy`."""

    @feature.guard
    def look(argv: object) -> None:
        if isinstance(argv, (list, tuple)):
            check(feature, allowed, argv)

    def watch(subprocess: "Any") -> None:
        execute = subprocess.Popen._execute_child

        class Watched:  # a descriptor, which is gone from the stack before a start can fail
            def __get__(self, process: "Any", kind: type) -> "Any":
                look(getattr(process, "args", None))
                return execute.__get__(process, kind)

        subprocess.Popen._execute_child = Watched()

    feature.when_imported("subprocess", watch)
    for function in ("execv", "execve"):
        feature.before_call("os", function, lambda path, argv, *a, **k: look(argv))


def check(feature: Feature, allowed: "list[str]", argv: "Any") -> None:
    if found := outside_step(allowed, argv):
        stop_job(feature, *found)


def outside_step(allowed: "list[str]", argv: "Any") -> "tuple[str, str] | None":
    """The service that this command would reach unasked, and the step in words."""
    words = [os.fsdecode(word) for word in argv]
    name = os.path.basename(words[0]) if words else ""
    if name in PROGRAMS and not (len(words) == 2 and words[1] in _ONLY_ASKS):
        service, reaches_out = PROGRAMS[name]
        if service not in allowed and reaches_out(words[1:]):
            return service, f"run `{' '.join([name, *words[1:]])}`"
    return None


def _always(words: "list[str]") -> bool:
    return True


def _has(*verbs: str) -> "Callable[[list[str]], bool]":
    """For a program that only reads, except with one of these words, or `upload-…` for `upload`."""
    return lambda words: any(word.partition("-")[0] in verbs for word in words)


def _writes(words: "list[str]") -> bool:
    """For a program with too many verbs to list: it writes, unless it is seen to read."""
    for index, word in enumerate(words):
        if word in _COPIES:
            return _copies_out(words[index + 1 :])
        if word.partition("-")[0] in _READS:
            return False
        if word.partition("-")[0] in _WRITES or _is_remote(word):  # what follows is no verb
            break
    return bool(words)


def _copies_out(words: "list[str]") -> bool:
    """Which options take a value is unknown, so a download is told by where its source stands.

    It is the only remote place and comes first, or a local one follows the last remote one.
    """
    remote = [index for index, word in enumerate(words) if _is_remote(word)]
    if not remote or remote == [0]:
        return False
    following = words[remote[-1] + 1 : remote[-1] + 2]
    return not following or (following[0].startswith("-") and following != ["-"])


def _is_remote(word: str) -> bool:
    """`s3://bucket/key`, or `host:path`."""
    return ":" in word.partition("/")[0] and not word.startswith(("-", "file:"))


def _git_pushes(words: "list[str]") -> bool:
    takes_value = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")
    verbs = [
        word
        for before, word in zip(["", *words], words)
        if not word.startswith("-") and before not in takes_value
    ]
    return verbs[:1] == ["push"] or verbs[:2] in (["lfs", "push"], ["subtree", "push"])


def _ssh_runs_a_command(words: "list[str]") -> bool:
    """git and rsync go through ssh, and are judged by their own arguments."""
    carried = ("git-upload-pack ", "git-receive-pack ", "git-lfs-", "rsync --server --sender ")
    return "-G" not in words and not any(f" {start}" in " ".join(words) for start in carried)


def _curl_sends(words: "list[str]") -> bool:
    given = _options(words, _CURL_TAKES_VALUE)
    methods = [value for name, value in given if name in ("-X", "--request")]
    bodies = [v for name, v in given if name.startswith(("-d", "--data", "--json", "-F", "--form"))]
    names = {name for name, _ in given}
    if names & {"-T", "--upload-file"}:
        return True
    is_post = bodies and not names & {"-G", "--get"}
    method = methods[-1] if methods else "POST" if is_post else "GET"
    return _request_sends(method, any(x[:1] == "@" or "=@" in x for x in bodies), words)


def _wget_sends(words: "list[str]") -> bool:
    given = dict(_options(words, ""))
    is_post = "--post-data" in given or "--post-file" in given
    method = given.get("--method", "POST" if is_post else "GET")
    return _request_sends(method, "--post-file" in given or "--body-file" in given, words)


def _request_sends(method: str, has_file: bool, words: "list[str]") -> bool:
    """A few words posted to this machine are for a server that the job has started."""
    if method.upper() == "POST" and not has_file:
        return not any(map(is_on_this_machine, words))
    return method.upper() in CHANGES and not any(word.endswith(CREDENTIALS) for word in words)


def _options(words: "list[str]", takes_value: str) -> "list[tuple[str, str]]":
    """Each option with what would be its value. `-sSXPUT` ends in `-X`, if that takes one."""
    found = []
    for word, following in zip(words, [*words[1:], ""]):
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            found.append((name, value if equals else following))
        elif word.startswith("-"):
            for end, letter in enumerate(word[1:], 2):
                found.append((f"-{letter}", word[end:] or following))
                if letter in takes_value:
                    break
    return found


# Each program's service, and whether these arguments make it reach outside.
PROGRAMS: "dict[str, tuple[str, Callable[[list[str]], bool]]]" = {
    **dict.fromkeys(("srun", "sbatch", "salloc", "scancel"), ("slurm", _always)),
    **dict.fromkeys(("qsub", "bsub"), ("batch", _always)),
    **dict.fromkeys(("pdsh", "clush", "sftp"), ("ssh", _always)),
    **dict.fromkeys(("scp", "rsync"), ("ssh", _copies_out)),
    "ssh": ("ssh", _ssh_runs_a_command),
    **dict.fromkeys(("tmux", "systemd-run"), ("daemon", _always)),
    **dict.fromkeys(("docker", "podman"), ("docker", _writes)),
    "kubectl": ("kubernetes", _writes),
    **dict.fromkeys(("aws", "s3cmd", "s5cmd"), ("aws", _writes)),
    **dict.fromkeys(("gsutil", "gcloud"), ("gcs", _writes)),
    **dict.fromkeys(("az", "azcopy"), ("azure", _writes)),
    "curl": ("http", _curl_sends),
    "wget": ("http", _wget_sends),
    "rclone": ("rclone", _writes),
    **dict.fromkeys(("hf", "huggingface-cli"), ("hub", _has("upload", "create", "delete"))),
    **dict.fromkeys(("git", "git-lfs"), ("git", _git_pushes)),
    "wandb": ("wandb", _has("sync", "put", "sweep", "agent", "launch")),
}
