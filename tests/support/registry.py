"""A real image registry on loopback (Debian's docker-registry), and images to put in it."""

import base64
import io
import json
import socket
import ssl
import subprocess
import tarfile
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from support.index import wheel
from support.project import wait_until

LOGIN = base64.b64encode(b"me:hunter22").decode()
SITE = "usr/local/lib/python3.11/dist-packages"


def installed(*release, **options):
    """The files of a wheel, where an image has them."""
    with zipfile.ZipFile(io.BytesIO(wheel(*release, **options)[1])) as archive:
        return {f"{SITE}/{name}": archive.read(name) for name in archive.namelist()}


class Registry:
    """It wants a token. Anyone gets one to pull, except from `private/`; pushing takes LOGIN."""

    def __init__(self, folder, base):
        self.base, self._folder, self._made = base, folder, set()
        key = ("-newkey", "rsa:2048", "-nodes", "-keyout", folder / "key", "-subj", "/CN=test")
        _run("openssl", "req", "-x509", *key, "-out", folder / "cert")
        self._tokens = ThreadingHTTPServer(("127.0.0.1", 0), _TokenService)
        self._tokens.sign = self._sign
        threading.Thread(target=self._tokens.serve_forever, args=(0.02,), daemon=True).start()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._address = free.getsockname()
        self.host = "{}:{}".format(*self._address)
        token = {"realm": f"http://127.0.0.1:{self._tokens.server_port}/token", "service": "test"}
        settings = {
            "version": 0.1,
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
            "http": {"addr": self.host},
            "auth": {"token": {**token, "issuer": "test", "rootcertbundle": str(folder / "cert")}},
        }
        (folder / "registry.yml").write_text(json.dumps(settings))
        (folder / "config.json").write_text(json.dumps({"auths": {self.host: {"auth": LOGIN}}}))
        self.logged_in = {"DOCKER_CONFIG": str(folder)}
        self.start()

    def start(self):
        command = ["docker-registry", "serve", self._folder / "registry.yml"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._server = subprocess.Popen(command, **quiet)
        wait_until(self._is_up)

    def stop(self):
        self._server.terminate()
        self._server.wait()

    def build(self, name, files=None, *lines):
        """`lines` are a Dockerfile's. Returns the image's whole name."""
        image, context = f"{self.host}/{name}", io.BytesIO()
        recipe = "\n".join([f"FROM {self.base}", "COPY root /", *lines]).encode()
        contents = {"etc/built-as": name.encode(), **(files or {})}
        with tarfile.open(fileobj=context, mode="w") as archive:
            rooted = {f"root/{path}": data for path, data in contents.items()}
            for path, data in {"Dockerfile": recipe, **rooted}.items():
                member = tarfile.TarInfo(path)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        self._made.add(image)
        _run("docker", "build", "-q", "--network=none", "-t", image, "-", input=context.getvalue())
        return image

    def publish(self, name, files=None, *lines):
        """It is then in the registry alone."""
        image = self.build(name, files, *lines)
        _run("docker", "--config", self._folder, "push", "-q", image)
        _run("docker", "rmi", image)

    def spoil(self, name):
        """The tag stays listed, and cannot be pulled."""
        repository, _, tag = name.partition(":")
        folder = self._folder / "data/docker/registry/v2/repositories" / repository
        (folder / f"_manifests/tags/{tag}/current/link").write_text("sha256:" + "0" * 64)

    def here(self, repository):
        listed = _run("docker", "images", "--format={{.Tag}}", f"{self.host}/{repository}")
        return sorted(listed.decode().split())

    def forget(self):
        """Remove the local copies of its images."""
        if self._made:
            subprocess.run(["docker", "rmi", *self._made], capture_output=True)

    def close(self):
        self.stop()
        self._tokens.shutdown()
        self._tokens.server_close()
        self.forget()

    def _is_up(self):
        with socket.socket() as probe:
            return not probe.connect_ex(self._address)

    def _sign(self, access):
        certificate = ssl.PEM_cert_to_DER_cert((self._folder / "cert").read_text())
        header = {"alg": "RS256", "typ": "JWT", "x5c": [base64.b64encode(certificate).decode()]}
        claims = {"iss": "test", "aud": "test", "exp": int(time.time()) + 600, "access": access}
        signed = b".".join(_encoded(json.dumps(part).encode()) for part in (header, claims))
        signature = _run("openssl", "dgst", "-sha256", "-sign", self._folder / "key", input=signed)
        return (signed + b"." + _encoded(signature)).decode()


class _TokenService(BaseHTTPRequestHandler):
    def do_GET(self):
        is_known, access = self.headers["Authorization"] == f"Basic {LOGIN}", []
        for scope in parse_qs(urlsplit(self.path).query).get("scope", ()):
            kind, name, actions = scope.split(":")
            if is_known or not name.startswith("private/"):
                granted = actions.split(",") if is_known else ["pull"]
                access.append({"type": kind, "name": name, "actions": granted})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"token": self.server.sign(access)}).encode())

    def log_message(self, *_):
        pass


def _encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _run(*command, input=None):
    done = subprocess.run(command, input=input, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    return done.stdout
