"""What a stack says: whose code each frame is, and whether it waits for other ranks."""

import re
from collections.abc import Iterable
from itertools import pairwise

from envdoc.failure.model import Frame
from envdoc.stall.model import RENDEZVOUS, SOME_COLLECTIVE, Call, Stack

_C10D = "torch/distributed/distributed_c10d.py"
_RENDEZVOUS = re.compile(r"torch/distributed/(?:rendezvous\.py|elastic/rendezvous/)")
_LAUNCHERS = re.compile(
    r"(?:torch/distributed/(?:run|launch|launcher/api)|accelerate/commands/launch"
    r"|deepspeed/launcher/\w+)\.py$"
)
_OWN_KEPT, _INNERMOST_KEPT = 6, 10


def stack_of(frames: Iterable[tuple[str, int, str]]) -> Stack:
    return tuple(Frame(_text(path), line, _text(name)) for path, line, name in frames)


def _text(name: str) -> str:
    """A path may hold bytes that no output format could carry."""
    return name if name.isascii() else name.encode(errors="replace").decode()


def is_own(frame: Frame) -> bool:
    """Whether it is the job's own code. torch may have been built in a folder of any name."""
    generated = frame.path.startswith("<") and frame.path not in ("<string>", "<stdin>")
    others = "/torch/" in frame.path or "/_envdoc_hook/" in frame.path
    return not (frame.is_library or generated or others)


def place(stack: Stack) -> Frame | None:
    """The frame to show a person: the innermost that is theirs, or else the nearest to that."""
    stack = tuple(f for f in stack if not f.function.endswith(("comp>", "<genexpr>"))) or stack
    # multiprocessing starts a child with `python -c`.
    own = [frame for frame in stack if is_own(frame) and frame.path != "<string>"]
    outside = [frame for frame in stack if not frame.is_standard and "/torch/" not in frame.path]
    return (own or outside or stack)[-1] if stack else None


def outline(stack: Stack, innermost: int = _INNERMOST_KEPT) -> Stack:
    """The job's own frames and the innermost ones, which is all that a verdict needs."""
    own = [index for index, frame in enumerate(stack) if is_own(frame)][-_OWN_KEPT:]
    kept = {*own, *range(len(stack) - innermost, len(stack))}
    return tuple(f for i, f in enumerate(stack) if i in kept or f.function == "_worker_loop")


def call_from(operation: str, stack: Stack) -> Call:
    inside = (i for i, frame in enumerate(stack) if "/torch/distributed/c10d_logger" in frame.path)
    caller = stack[: next(inside, len(stack))]
    return Call(operation, outline(tuple(f for f in caller if not f.path.endswith(_C10D)), 1))


def call_in(stack: Stack) -> Call | None:
    """The call into torch.distributed that the stack is inside."""
    names = [frame.function for frame in stack if frame.path.endswith(_C10D)]
    if "init_process_group" in names or any(_RENDEZVOUS.search(frame.path) for frame in stack):
        return call_from(RENDEZVOUS, stack)
    if public := [name for name in names if name[:1].isalpha()]:
        return call_from(public[-1], stack)
    return None


def likely_call_in(stack: Stack) -> Call | None:
    """DistributedDataParallel waits for its gradients in native code, at the end of `backward`."""
    in_backward = stack and stack[-1].function == "_engine_run_backward"
    return call_from(SOME_COLLECTIVE, stack) if in_backward else None


def is_launcher(stack: Stack) -> bool:
    return any(_LAUNCHERS.search(frame.path) for frame in stack)


def awaits_batch(stack: Stack) -> bool:
    return any(
        frame.function in ("_get_data", "_try_get_data") and frame.path.endswith("dataloader.py")
        for frame in stack
    )


def is_idle_worker(stack: Stack) -> bool:
    """A data loader's worker polls its queue when it has no batch to make."""
    return any(
        frame.function == "_worker_loop" and inner.path.endswith("multiprocessing/queues.py")
        for frame, inner in pairwise(stack)
    )


def makes_batch(stack: Stack) -> bool:
    return any(frame.function == "_worker_loop" for frame in stack) and not is_idle_worker(stack)


def is_serving(stack: Stack) -> bool:
    """Whether it is an event loop with nothing to do, as a server's is between requests."""
    in_loop = any(f.function == "serve_forever" or "/asyncio/" in f.path for f in stack)
    return in_loop and stack[-1].is_standard


def spot(stack: Stack) -> tuple[tuple[str, int], ...]:
    """Equal for the same lines, on nodes that keep the code in different folders."""
    return tuple((frame.path.rpartition("/")[2], frame.line) for frame in stack)


def read_faulthandler(text: str) -> list[Stack]:
    """Each thread's stack, the main one first."""
    threads = re.split(r"(?m)^(?:Current thread|Thread|Stack)\b.*:$", text)[1:]
    rows = (re.findall(r'(?m)^  File "(.*)", line (\d+) in (.*)$', each) for each in threads)
    return [stack_of((p, int(n), f) for p, n, f in reversed(row)) for row in rows][::-1]
