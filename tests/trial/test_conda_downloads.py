"""conda's packages from a channel on loopback, which may be slow or stand still."""

import functools
import sys
import threading
import time
from datetime import timedelta
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.conda import Channel

from envdoc.errors import EnvdocError
from envdoc.trial.conda import channels, downloads, solver
from envdoc.trial.conda.prefix import install
from envdoc.trial.index.settings import read_index_settings

pytestmark = pytest.mark.slow


class Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        if self.server.silent_on in self.path:
            self.server.over.wait()
        return super().send_head()

    def copyfile(self, source, output):
        is_package = self.path.endswith(".tar.bz2") and "libtoy" in self.path
        while piece := source.read(20):
            output.write(piece)
            self.server.over.wait(self.server.pause * is_package)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    Channel(tmp_path / "toys", tmp_path).add("libtoy", "1", {"toy": "fine"}, date="2025-01-01")
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path))
    server.silent_on, server.pause, server.over = "nothing", 0, threading.Event()
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    monkeypatch.setenv("CONDA_CHANNELS", f"http://127.0.0.1:{server.server_port}/toys")
    monkeypatch.setenv("ENVDOC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(channels, "_PATIENCE", timedelta(0))
    for name, seconds in {"STALL_SECONDS": 1.5, "_LOOK_SECONDS": 0.1, "_TELL_SECONDS": 1}.items():
        monkeypatch.setattr(downloads, name, seconds)
    yield server
    server.over.set()
    server.shutdown()
    server.server_close()


def fetch(folder):
    known = channels.Channels(None)
    (build,) = known.builds(["libtoy"])["libtoy"]
    install({"libtoy": build}, known, str(folder / "prefix"), str(folder / "unpacked"))


def test_a_slow_download_goes_on_and_says_how_far_it_is(server, tmp_path, caplog):
    server.pause, started = 0.15, time.monotonic()
    fetch(tmp_path)
    assert time.monotonic() - started > downloads.STALL_SECONDS
    assert (tmp_path / "prefix/toy").read_text() == "fine"
    assert "Still downloading conda's packages" in caplog.text


@pytest.mark.parametrize(
    ("silent_on", "pause", "what"),
    [("repodata", 0, "listings"), ("libtoy-1", 0, "packages"), ("nothing", 60, "packages")],
)
def test_a_download_that_stands_still_is_an_error(server, tmp_path, silent_on, pause, what):
    server.silent_on, server.pause = silent_on, pause
    with pytest.raises(EnvdocError, match=f"conda's {what} has stood still"):
        fetch(tmp_path)


@pytest.mark.network
def test_without_the_extra_the_solver_is_fetched(tmp_path, monkeypatch):
    monkeypatch.setenv("ENVDOC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(solver, "_is_installed", lambda: False)
    monkeypatch.setattr(sys, "path", [*sys.path])
    solver.require(read_index_settings())
    assert list(tmp_path.glob("packages/*/rattler/__init__.py"))
