"""What every rank does: say who it is, then follow rank 0's orders until it is dismissed."""

import contextlib
import os
import socket
from pathlib import Path

import psutil

from envdoc.errors import EnvdocError
from envdoc.fingerprint.collect import collect
from envdoc.netcheck.control import Link
from envdoc.netcheck.messages import Description, Dismiss, Examine, Hello, Order, Result, Sweep
from envdoc.netcheck.model import FIRST_LARGE_SIZE, Failure
from envdoc.netcheck.placement import Placement
from envdoc.netcheck.remedies import SETTABLE
from envdoc.netcheck.worker import Step, Worker
from envdoc.redact import Redactor

_CPU_SIZES = [8, 512, FIRST_LARGE_SIZE, 256 << 10, 2 << 20, 16 << 20]
_GPU_SIZES = [*_CPU_SIZES, 128 << 20, 512 << 20]  # a fast fabric is full only at these
# Seconds to connect, and for one collective. A GPU's context and NCCL's topology take a while.
_CPU_PATIENCE, _GPU_PATIENCE = (8.0, 5.0), (90.0, 30.0)
_PER_RANK = 0.1  # seconds more, since a larger group connects more
_MOST_FOR_EVERY_LINK = 512  # ranks; NCCL keeps buffers for each peer


class Agent:
    def __init__(self, placement: Placement, python: str, worker: Worker) -> None:
        self._placement, self._python, self._worker = placement, python, worker
        self._backend = ""

    def serve(self, link: Link) -> int | None:
        """The exit code that rank 0 gave, or None if contact with it was lost."""
        with contextlib.closing(link):
            link.send(self._hello())
            while order := link.receive(Order):
                if isinstance(order, Dismiss):
                    if order.reason:
                        raise EnvdocError(order.reason)
                    return order.exit_code
                if isinstance(order, Examine):
                    link.send(self._describe())
                elif isinstance(order, Sweep):
                    link.send(self._sweep(order, link))
        return None

    def _hello(self) -> Hello:
        place, name = self._placement, socket.gethostname()
        stack = ""
        with contextlib.suppress(OSError):  # containers may share a name, or a kernel
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            stack = f"{boot} {os.readlink('/proc/self/ns/net')}"
        return Hello(
            rank=place.rank,
            size=place.size,
            local_rank=place.local_rank,
            hostname=name,
            host=f"{name} {stack}",
        )

    def _describe(self) -> Description:
        try:
            fingerprint = Redactor.secrets_only().value(collect(self._python, quick=True))
        except EnvdocError as error:
            return Description(error=str(error))
        *found, ending = self._worker.call("describe", {}, patience=_GPU_PATIENCE[0])
        torch = found[0] if found else {"error": _message(ending)}
        self._backend = torch.get("backend", "")
        interface_of = {
            each.address.partition("%")[0]: name
            for name, addresses in psutil.net_if_addrs().items()
            for each in addresses
            if each.family in (socket.AF_INET, socket.AF_INET6)
        }
        return Description(fingerprint=fingerprint, interface_of=interface_of, **torch)

    def _sweep(self, order: Sweep, link: Link) -> Result:
        on_cpu = order.device == "cpu"
        to_connect, to_send = (
            seconds + _PER_RANK * order.size
            for seconds in (_CPU_PATIENCE if on_cpu else _GPU_PATIENCE)
        )
        arguments = {
            **{name: getattr(order, name) for name in ("device", "rank", "size", "host", "port")},
            "backend": self._backend,
            "sizes": _CPU_SIZES if on_cpu else _GPU_SIZES,
            "every_link": FIRST_LARGE_SIZE if order.size <= _MOST_FOR_EVERY_LINK else 0,
            "to_connect": to_connect,
            "to_send": to_send,
        }
        variables = _variables(order)
        result, size, owes_port = Result(), None, not order.port
        for step in self._worker.call(
            "sweep", arguments, patience=to_connect, variables=variables, unwanted=link.has_news
        ):
            if owes_port and ("port" in step or "ended" in step):
                link.send(step.get("port", 0))
                owes_port = False
            size = step.get("size", size)
            if size and "seconds" in step:
                result.seconds[size], result.starved = step["seconds"], step["starved"]
            elif "packets" in step:
                result.packets, result.lost = step["packets"], step["lost"]
            elif (kind := step.get("ended", "done")) not in ("done", "cancelled"):
                rank = self._placement.rank
                result.failure = Failure(kind=kind, rank=rank, size=size, message=_message(step))
        return result


def _variables(order: Sweep) -> dict[str, str]:
    """Those of this group alone. Given the launcher's, a backend would wait for the whole job."""
    places = {
        "RANK": order.rank,
        "WORLD_SIZE": order.size,
        "LOCAL_RANK": order.local_rank,
        "LOCAL_WORLD_SIZE": order.local_size,
        "CCL_LOCAL_RANK": order.local_rank,
        "CCL_LOCAL_SIZE": order.local_size,
    }
    return {
        **{name: str(value) for name, value in places.items()},
        "CCL_PROCESS_LAUNCHER": "none",  # a fork is no MPI rank
        "CCL_ATL_TRANSPORT": "ofi",
        "NCCL_DEBUG": os.environ.get("NCCL_DEBUG", "WARN"),
        "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",  # it would overwrite the dumps of the user's job
        **{name: value for name, value in order.variables.items() if name in SETTABLE},
    }


def _message(ending: Step) -> str:
    """With NCCL's warnings, which say more than its errors, and the last words of a crash."""
    lines = ending.get("printed", "").strip().splitlines()
    printed = [line for line in lines if " NCCL WARN " in f" {line}" or "what():" in line]
    if not printed and ending["ended"] == "crashed":
        printed = lines
    message = "\n".join([ending["message"], *(line[:500] for line in printed[-2:])])
    return Redactor.secrets_only().text(message)
