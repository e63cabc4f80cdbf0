"""Servers whose certificate only the user's own settings vouch for."""

import json
import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.index import wheel

from envdoc.trial.build.tools import install_tool
from envdoc.trial.images import registry
from envdoc.trial.index.settings import IndexSettings

WHEEL_NAME, WHEEL = wheel("tool", "1.0")


class Handler(BaseHTTPRequestHandler):
    """An index of one wheel, and a registry that gives out its own tokens."""

    def do_GET(self):
        pages = {
            "/simple/tool/": f'<a href="/{WHEEL_NAME}">{WHEEL_NAME}</a>'.encode(),
            f"/{WHEEL_NAME}": WHEEL,
            "/token": json.dumps({"token": "granted"}).encode(),
        }
        if self.headers["Authorization"] == "Bearer granted":
            pages["/v2/a/tags/list"] = json.dumps({"tags": ["1"]}).encode()
        body = pages.get(self.path.partition("?")[0], b"")
        self.send_response(200 if body else 401)
        self.send_header("WWW-Authenticate", f'Bearer realm="https://{self.headers["Host"]}/token"')
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def host(tmp_path, monkeypatch, require):
    require(shutil.which("openssl"), "needs openssl")
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    words = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out ca.crt -subj /CN=test"
    words += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(words.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.crt", tmp_path / "key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_tool_is_fetched_with_the_certificate_that_pip_names(host, tmp_path):
    index = IndexSettings(default=f"https://{host}/simple", ca_bundle=str(tmp_path / "ca.crt"))
    done = install_tool("tool", str(tmp_path / "site"), index)
    assert (tmp_path / "site/tool/__init__.py").exists(), done.stderr


def test_a_registrys_own_certificate_serves_for_its_tokens_too(host, tmp_path, monkeypatch):
    (tmp_path / host).mkdir()
    shutil.copy(tmp_path / "ca.crt", tmp_path / host)
    monkeypatch.setattr(registry, "_CERTIFICATES", str(tmp_path))
    assert registry.Registry(f"{host}/a", IndexSettings()).tags() == ["1"]
