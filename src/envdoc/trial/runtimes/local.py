"""The Runtime that is this machine, as it is."""

import platform
import sys

from envdoc.cache import cache_folder
from envdoc.process.channel import Channel
from envdoc.trial.runtimes.interface import start_worker


class Local:
    is_local = True
    renumbers_gpus = False

    def __init__(self) -> None:
        self.store = str(cache_folder())
        self.platform = "-".join(platform.libc_ver())
        self.python = sys.executable

    def open(self, gpus: str | None = None, *, for_run: bool = False) -> Channel:
        return start_worker("the trial worker", [self.python])

    def rerun(self, argv: list[str], cwd: str, files: list[str], gpus: str | None) -> list[str]:
        return argv
