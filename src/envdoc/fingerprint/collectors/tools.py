"""The compilers and build tools that JIT builds would find."""

import os
import re
from collections.abc import Mapping
from functools import partial

from envdoc.fingerprint.collectors.jobs import Children, Job, how_it_ended
from envdoc.fingerprint.collectors.tree import HERE, Tree
from envdoc.fingerprint.model import Tool

_ALWAYS = ("gcc", "g++", "nvcc")
# Slow to start, or a wrapper that imports from the environment.
_UNLESS_QUICK = ("clang", "hipcc", "icpx", "cmake", "ninja")
_VERSION = re.compile(r"(?<![\w.-])V?(\d+\.\d+(?:\.\d+)?)(?!\w)")


def collect_tools(
    python: str,
    environment: Mapping[str, str],
    children: Children,
    timeout: float,
    *,
    quick: bool,
    tree: Tree = HERE,
) -> dict[str, Tool]:
    folders = [environment.get("PATH", os.defpath), os.path.dirname(python)]
    tools: dict[str, Tool | Job[Tool]] = {}
    for name in (*_ALWAYS, *_UNLESS_QUICK):
        search = _nvcc_folders(environment, folders) if name == "nvcc" else folders
        if not (path := tree.which(name, os.pathsep.join(search))):
            tools[name] = Tool(status="absent")
        elif quick and name in _UNLESS_QUICK:
            tools[name] = Tool(status="skipped", path=path)
        else:
            tools[name] = Job(partial(_ask, path, children, timeout), timeout)
    return {name: tool.result() if isinstance(tool, Job) else tool for name, tool in tools.items()}


def _nvcc_folders(environment: Mapping[str, str], folders: list[str]) -> list[str]:
    """In the order of `torch.utils.cpp_extension`."""
    home = environment.get("CUDA_HOME") or environment.get("CUDA_PATH")
    return [*([os.path.join(home, "bin")] if home else []), *folders, "/usr/local/cuda/bin"]


def _ask(path: str, children: Children, timeout: float) -> Tool:
    try:
        result = children.run([path, "--version"], timeout)
    except OSError as error:
        return Tool(status="failed", path=path, error=error.strerror)
    if result.timed_out:
        return Tool(status="timed-out", path=path)
    if result.returncode:
        return Tool(status="failed", path=path, error=how_it_ended(result))
    # gcc puts its packager's version in brackets, and nvcc says `release 12.4, V12.4.131`.
    version = _VERSION.search(re.sub(r"\(.*?\)|release [\d.]+,", "", result.stdout))
    return Tool(version=version[1] if version else None, path=path)
