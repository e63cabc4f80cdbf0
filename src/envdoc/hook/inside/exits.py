"""Send the code and the stack of each call that exits with an error, which leaves no traceback."""

import os
import sys

from . import Feature

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any


def start(feature: Feature) -> None:
    @feature.guard
    def send(frame: "FrameType | None", code: object = None) -> None:
        stack = []
        while code and frame:
            stack.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
            frame = frame.f_back
        if stack:
            feature.send((int(code) if isinstance(code, int) else 1, stack[::-1]))

    class Noted:
        """No function, since a class that holds one would make a method of it."""

        def __init__(self, module: "Any", name: str) -> None:
            self.__wrapped__ = getattr(module, name)
            self.__module__, self.__name__ = module.__name__, name
            self.__qualname__ = name
            setattr(module, name, self)

        def __call__(self, *args: object, **options: object) -> None:
            send(sys._getframe().f_back, *args, *options.values())
            self.__wrapped__(*args, **options)

        def __reduce__(self) -> str:
            return self.__name__

    Noted(sys, "exit")
    Noted(os, "_exit")
