"""Keep bytecode by its source's hash: releases share most files, and no package is written to."""

import _imp
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Listener:
    """A warning filter that matches nothing, and notes that it was asked."""

    heard = False

    def __enter__(self) -> "_Listener":
        module: Any = sys.modules.get("warnings")
        if not hasattr(module, "filters"):  # it may be `warnings` that is being compiled
            module = sys.modules["_warnings"]
        self._filters = getattr(module, "_get_filters", lambda: module.filters)()
        self._filter = ("ignore", self, Warning, None, 0)
        self._filters.insert(0, self._filter)
        return self

    def __exit__(self, *error: object) -> None:
        if self._filter in self._filters:
            self._filters.remove(self._filter)

    def match(self, message: str) -> None:
        self.heard = True


def start(feature: object, cache: str) -> None:
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader
    compile_source = loader.source_to_code

    def compile_once(self: "Any", data: "Any", path: "Any", *args: "Any", **more: "Any") -> "Any":
        if more or not isinstance(data, bytes):
            return compile_source(self, data, path, *args, **more)
        flags = repr((sys.version, sys.flags.optimize, sys._xoptions, args))
        digest = _imp.source_hash(0, flags.encode() + data).hex()
        kept = f"{cache}/{digest}-{len(data)}.pyc"
        try:
            with open(kept, "rb", 0) as file:
                saved = file.read()
            if saved[:8] == _imp.source_hash(0, saved[8:]):
                code = marshal.loads(saved[8:])
                _imp._fix_co_filename(code, os.fspath(path))  # type: ignore[attr-defined]
                return code
        except OSError:
            pass
        with _Listener() as listener:
            code = compile_source(self, data, path, *args)
        if listener.heard:  # the next run may print that warning, or make an error of it
            return code
        saved = marshal.dumps(code)
        try:
            # The checksum makes a torn or damaged file a miss.
            with open(kept, "wb", 0) as file:
                file.write(_imp.source_hash(0, saved) + saved)
        except OSError:
            pass
        return code

    loader.source_to_code = compile_once
