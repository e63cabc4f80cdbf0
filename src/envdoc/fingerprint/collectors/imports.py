"""Whether torch and the compiled packages beside it really import."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec

from envdoc.fingerprint.collectors.jobs import Children, Job, how_it_ended, signal_name
from envdoc.fingerprint.inventory import (
    TENSORFLOW,
    TIMEOUT,
    Inventory,
    probe_command,
    probe_messages,
)
from envdoc.fingerprint.model import Import, Torch
from envdoc.process.capture import Captured

# By module, a pattern for the names it is distributed under.
_NEED_TORCH = {
    "torchvision": "torchvision",
    "torchaudio": "torchaudio",
    "torchtext": "torchtext",
    "torchcodec": "torchcodec",
    "torchao": "torchao",
    "flash_attn": "flash-attn",
    "flash_attn_interface": "flash-attn-3",
    "xformers": "xformers",
    "bitsandbytes": "bitsandbytes",
    "deepspeed": "deepspeed",
    "vllm": "vllm",
    "transformer_engine": "transformer-engine",
    "mamba_ssm": "mamba-ssm",
    "causal_conv1d": "causal-conv1d",
    "torch_scatter": "torch-scatter",
    "torch_sparse": "torch-sparse",
    "torch_cluster": "torch-cluster",
    "intel_extension_for_pytorch": "intel-extension-for-pytorch",
    "oneccl_bindings_for_pytorch": "oneccl-bind-pt",
}
_BESIDE_TORCH = {"numpy": "numpy", "triton": r"(pytorch-)?triton(-(rocm|xpu|windows))?"}
# Tried without torch in the process: people seldom mix them, and their libraries can clash.
_ALONE = {"jax": "jax", "tensorflow": TENSORFLOW}

_WATCHDOG = re.compile(r"^Timeout \(\d+:\d\d:[\d.]+\)!", re.MULTILINE)
_NOISE = re.compile(
    r'^(?:@@envdoc@@|Extension modules: | +File "<(?:frozen|string)| +[~^]+$).*\n?', re.MULTILINE
)
_SHOWN = 1500
_AT_ONCE = 4  # each fresh import of torch takes up to a gigabyte


class Imported(NamedTuple):
    imports: list[Import]
    torch: Torch | None
    mapped: list[str] | None  # the libraries in torch's process


class _Prober:
    def __init__(self, python: str, children: Children, timeout: float) -> None:
        self._python, self._children, self._timeout = python, children, timeout

    def each_alone(self, owners: dict[str, str]) -> dict[str, Import]:
        """Each module in a new process. `owners` gives its package."""
        found: dict[str, Import] = {}
        modules = list(owners)
        for first in range(0, len(modules), _AT_ONCE):
            batch = {module: self._start(module) for module in modules[first : first + _AT_ONCE]}
            found |= {m: self._import(owners[m], m, job.result()) for m, job in batch.items()}
        return found

    def _start(self, *modules: str) -> Job[Captured]:
        command = [*probe_command(self._python, "imports"), str(self._timeout), *modules]
        # The probe keeps its own deadlines. This one is for a process too stuck to die.
        limit = self._timeout * (2 if modules[1:] else 1) + 5
        return Job(partial(self._children.run, command, limit), limit)

    def _import(self, package: str, module: str, result: Captured) -> Import:
        said = next(iter(_said(result, "imported")), None)
        if said is None and _timed_out(result):
            said = {"status": "timed-out", "error": f"still importing after {self._timeout:g} s"}
        elif said is None:
            name = signal_name(result.returncode)
            said = {"status": "failed", "error": how_it_ended(result), "signal": name}
        record = msgspec.convert({"package": package, "module": module, **said}, Import)
        record.error = record.error and record.error[:_SHOWN]
        printed = _NOISE.sub("", result.stderr).strip()
        if record.status != "ok" or "Warning" in printed:
            # A dump of the stack has the innermost call first, and a traceback has it last.
            head, dump, stack = printed.partition("(most recent call first)")
            shown = head[-300:] + dump + stack[:_SHOWN] if dump else printed[-_SHOWN:]
            record.traceback = shown or None
        return record


class Importer(_Prober):
    """Imports torch in a child, which forks for each package that needs it, such as torchvision.

    That is the slowest step, so it starts before the list of packages says whether torch is there.
    """

    def __init__(self, python: str, children: Children, timeout: float) -> None:
        super().__init__(python, children, timeout)
        self._torch = self._start("torch", *_NEED_TORCH, *_BESIDE_TORCH)

    def finish(self, inventory: Inventory, torch: Torch | None) -> Imported:
        owners = dict(_installed(inventory))
        alone = {module: self._start(module) for module in _ALONE if module in owners}
        leader = self._torch.result()
        found = self._with_torch(leader, owners, is_installed=bool(torch))
        found |= self.each_alone({m: owners[m] for m in owners if m not in found | alone})
        found |= {m: self._import(owners[m], m, job.result()) for m, job in alone.items()}
        if found["torch"].status == "ok":
            torch = _described(torch or Torch(version=found["torch"].version), leader)
        mapped = [None, *_said(leader, "mapped")][-1] if torch else None
        return Imported([found[module] for module in ("torch", *owners)], torch, mapped)

    def _with_torch(
        self, leader: Captured, owners: dict[str, str], *, is_installed: bool
    ) -> dict[str, Import]:
        """torch's own import, and those that were tried in forks of its process."""
        found = {"torch": self._import("torch", "torch", leader)}
        for fork in _said(leader, "fork"):
            module, output = fork["module"], fork["output"]
            result = self._import(owners.get(module, ""), module, Captured(1, output, output))
            # A failure may be the fork's fault, so it counts only once a new process repeats it.
            if module in owners and result.status != "failed":
                found[module] = result
        if not is_installed and "No module named 'torch'" in (found["torch"].error or ""):
            found["torch"] = Import(package="torch", module="torch", status="absent")
        elif found["torch"].status != "ok":
            skipped = partial(Import, status="skipped", error="torch does not import")
            found |= {m: skipped(package=owners[m], module=m) for m in owners.keys() & _NEED_TORCH}
        return found


def import_each(python: str, owners: dict[str, str]) -> list[Import]:
    """Really import some modules. `owners` gives the package of each."""
    with Children() as children:
        return list(_Prober(python, children, TIMEOUT).each_alone(owners).values())


def _described(build: Torch, leader: Captured) -> Torch:
    facts = msgspec.to_builtins(build)
    for answer in _said(leader, "torch"):
        facts |= answer
    errors = [error[:_SHOWN] for error in _said(leader, "torch_error")]
    if "devices" in facts:
        facts["gpu_available"] = bool(facts["devices"])
    elif _timed_out(leader):
        errors.append("torch hung while asking the driver for its devices")
    elif leader.returncode:
        errors.append(f"torch crashed while asking for its devices: {how_it_ended(leader)}")
    return msgspec.convert({**facts, "errors": list(dict.fromkeys(errors))}, Torch)


def version_on_import(python: str, module: str, children: Children, timeout: float) -> str | None:
    result = children.run([*probe_command(python, "imports"), str(timeout), module], timeout + 5)
    return next((said.get("version") for said in _said(result, "imported")), None)


def _said(result: Captured, subject: str) -> list[Any]:
    return [message[subject] for message in probe_messages(result.stdout) if subject in message]


def _timed_out(result: Captured) -> bool:
    return result.timed_out or bool(_WATCHDOG.search(result.stderr))


def _installed(inventory: Inventory) -> Iterator[tuple[str, str]]:
    names = "\n".join(package.name for package in inventory.packages)
    for module, pattern in (_NEED_TORCH | _BESIDE_TORCH | _ALONE).items():
        if name := re.search(rf"^(?:{pattern})$", names, re.MULTILINE):
            yield module, name[0]
