"""Stand-ins for PyTorch's nightly index and vLLM's per-commit one: static files, as on S3."""

import functools
import io
import os
import re
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

from support.index import wheel


class Bucket:
    """It answers 403 for what it lacks, and serves a folder's `index.html`."""

    def __init__(self, root):
        self.root, self.requests, self.ranges, self.faults = root, [], True, {}
        root.mkdir()
        handler = functools.partial(_Handler, directory=root)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self._server.socket.listen(64)  # beyond the usual 5, a connection waits a second
        self._server.bucket = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def add(self, folder, name, version, code="", *, listed_in=(), tag="py3-none-any", **options):
        """A wheel in `folder`, with a relative link from each index of `listed_in`."""
        filename, content = wheel(name, version, code, **options)
        path = self.root / folder / filename.replace("py3-none-any", tag)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        for index in listed_in:
            page = self.root / index / name / "index.html"
            page.parent.mkdir(parents=True, exist_ok=True)
            with page.open("a") as links:
                link = quote(os.path.relpath(path, page.parent))
                links.write(f'<a href="{link}">{path.name}</a><br/>\n')
        return path

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        bucket, path = self.server.bucket, self.translate_path(self.path)
        bucket.requests.append(f"{self.command} {self.path}")
        if fault := next((code for part, code in bucket.faults.items() if part in path), None):
            return self.send_error(fault)
        if not os.path.isfile(path + "index.html" * path.endswith("/")):
            return self.send_error(403)
        span = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        if not (span and bucket.ranges):
            return super().send_head()
        with open(path, "rb") as file:
            content = file.read()
        start = int(span[1]) if span[1] else max(0, len(content) - int(span[2]))
        part = content[start : int(span[2]) + 1 if span[1] and span[2] else None]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(content)}")
        self.send_header("Content-Length", len(part))
        self.end_headers()
        return io.BytesIO(part)

    def log_message(self, *_):
        pass


class History:
    """A git repository whose commits could not be built: they hold no files."""

    def __init__(self, root):
        self.root = root
        root.mkdir()
        self.git("init", "-q", "-b", "main")
        self.git("config", "uploadpack.allowFilter", "true")
        self._tree, self._tips = self.git("write-tree"), {}

    def git(self, *words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(["git", *identity, *words], cwd=self.root, text=True).strip()

    def commit(self, message, branch="main"):
        parent = ["-p", self._tips[branch]] if branch in self._tips else []
        self._tips[branch] = self.git("commit-tree", *parent, "-m", message, self._tree)
        self.git("update-ref", f"refs/heads/{branch}", self._tips[branch])
        return self._tips[branch]
