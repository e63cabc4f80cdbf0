"""Put a run into its view, and attend to it from outside while it goes."""

from __future__ import annotations

import array
import contextlib
import json
import os
import signal
import socket
import threading
from typing import Iterator

from envdoc.process.standalone import tree
from envdoc.trial.worker.view import writes
from envdoc.trial.worker.view.interface import Forbidden, View

_REPORT_BYTES = 1 << 22


class _Refused(Exception):
    """The run is about to start a program that it may not."""


class Watcher:
    def __init__(self, view: View) -> None:
        self.refusal = ""  # why the view could not be entered
        self.stop: Forbidden | None = None
        self._view = view
        self.least_free = self._free()
        self._ours, self._theirs = socket.socketpair()
        self._ended = threading.Event()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        threads = [threading.Thread(target=work) for work in (self._attend, self._measure)]
        for thread in threads:
            thread.start()
        with self._ours:
            try:
                yield
            finally:
                self._theirs.close()
                self._ended.set()
                for thread in threads:
                    thread.join()

    def enter(self) -> None:
        """In the run's first process. If this raises, the command is not executed."""
        try:
            report, listeners = self._view.enter(), []
            if self._view.needs_watching or self._view.may_start:
                listeners = self._watch()
        except OSError as error:
            self._theirs.sendall(json.dumps({"refusal": str(error)}).encode() + b"\n")
            raise
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", listeners))]
        self._theirs.sendmsg([b" "], rights if listeners else [])
        self._theirs.sendall(json.dumps({"report": report}).encode() + b"\n")

    def _watch(self) -> list[int]:
        try:
            return [writes.watch(starts_only=not self._view.needs_watching)]
        except OSError:
            if self._view.kind == "overlay":  # which keeps the files safe by itself
                return []
            raise

    def _attend(self) -> None:
        text, rights, *_ = self._ours.recvmsg(1, socket.CMSG_SPACE(4))
        while text and not text.endswith(b"\n") and (more := self._ours.recv(_REPORT_BYTES)):
            text += more
        message = json.loads(text) if text.endswith(b"\n") else {}
        self.refusal = message.get("refusal", "")
        if "report" in message:
            self._view.entered(message["report"])
        for *_, descriptors in rights:
            self._listen(array.array("i", descriptors)[0])

    def _listen(self, listener: int) -> None:
        try:
            writes.listen(listener, self._ours.fileno(), self._view.before_write, self._vet)
        except (Forbidden, _Refused) as stop:
            self.stop = stop if isinstance(stop, Forbidden) else None
            for pid in tree.descendants(os.getpid()):  # or a parent would report its child's death
                tree.send(pid, signal.SIGSTOP)
            tree.kill_descendants(os.getpid())
        finally:
            os.close(listener)

    def _vet(self, start: writes.Start) -> None:
        if self._view.may_start and not self._view.may_start(start):
            raise _Refused

    def _measure(self) -> None:
        """A job may remove the file that filled the disk, so looking afterwards is not enough."""
        while not self._ended.wait(0.05):
            self.least_free = min(self.least_free, self._free())
        self.least_free = min(self.least_free, self._free())

    def _free(self) -> int:
        disk = os.statvfs(self._view.place)
        return disk.f_bavail * disk.f_frsize if disk.f_favail or not disk.f_files else 0
