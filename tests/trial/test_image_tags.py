import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from support.registry import LOGIN

from envdoc.errors import EnvdocError
from envdoc.trial.images.registry import Registry
from envdoc.trial.images.tags import TagRange
from envdoc.trial.index.settings import IndexSettings


@pytest.mark.parametrize(
    ("series", "others"),
    [
        ("23.12-py3 24.01-py3 24.10-py3", "24.02-py2 24.02-py3-igpu 24.11-py3 23.11-py3 latest"),
        ("1.0.0 1.2.1 1.10.0", "1.2 1 v1.2.0 1.2.0rc1"),
        (
            "2.1.0-cuda12.1-runtime 2.2.2-cuda12.1-runtime 2.4.0-cuda12.1-runtime",
            "2.2.0-cuda11.8-runtime 2.2.0-cuda12.1-devel",
        ),
        ("2.1.0-cuda11.8 2.3.0-cuda12.1 2.5.1-cuda12.4", "2.3.0-rocm6.0"),
        ("v0.5.0 v0.6.1 v0.6.1.post2 v0.6.3 v0.6.3.post1", "v0.6.4 v0.6"),
        ("1.9 1.10rc1 1.10rc2", "1.10 1.9rc1"),
        ("jax-2024-01-01 jax-2024-06-15 jax-2024-12-01", "base-2024-06-15"),
        ("20240101-abc1234 20240102-9900123 20240103-0f0f0f0 20240201-00e1234", "20240105"),
    ],
)
def test_a_series_has_the_shape_of_its_ends(series, others):
    tags = series.split()
    span = TagRange.parse(f"example.test:5000/a/b:{tags[0]}..{tags[-1]}")
    assert span.repository == "example.test:5000/a/b"
    assert span.series(sorted([*tags, *others.split()])) == tags


def test_an_end_may_be_open_or_spelled_in_full():
    tags = ["24.01-py3", "24.02-py3", "24.02-py2", "25.01-py3"]
    assert TagRange.parse("a:24.02-py3..").series(tags) == ["24.02-py3", "25.01-py3"]
    assert TagRange.parse("a:..24.02-py3").series(tags) == ["24.01-py3", "24.02-py3"]
    assert TagRange.parse("host:5000/a:1..host:5000/a:2") == ("host:5000/a", "1", "2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:1", "not a range"),
        ("a:..", "not a range"),
        ("a:1..b:2", "not a range"),
        ("--all:1..2", "not a range"),
        ("a:2..1", "does not come before"),
        ("a:1..latest", "no number or date"),
    ],
)
def test_what_is_no_range_is_refused(text, message):
    with pytest.raises(EnvdocError, match=message):
        TagRange.parse(text)


class Paging(BaseHTTPRequestHandler):
    """Two tags a page, for a login. Debian's registry gives all of them at once."""

    def do_GET(self):
        last = int(parse_qs(urlsplit(self.path).query).get("last", ["0"])[0])
        is_known = self.headers["Authorization"] == f"Basic {LOGIN}"
        self.send_response(200 if is_known else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="test"')
        if last < 4:
            self.send_header("Link", f'</v2/a/tags/list?n=2&last={last + 2}>; rel="next"')
        self.end_headers()
        self.wfile.write(json.dumps({"tags": [str(last + 1), str(last + 2)]}).encode())

    def log_message(self, *_):
        pass


def test_every_page_is_read_with_a_credential_helpers_login(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Paging) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        registry = Registry(f"127.0.0.1:{server.server_port}/a", IndexSettings())
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
        with pytest.raises(EnvdocError, match=r"refused to list `a` \(401\)"):
            registry.tags()
        helper = tmp_path / "docker-credential-test"
        helper.write_text("""#!/bin/sh\necho '{"Username": "me", "Secret": "hunter22"}'""")
        helper.chmod(0o755)
        (tmp_path / "config.json").write_text('{"credsStore": "test"}')
        assert registry.tags() == list("123456")
        server.shutdown()
    with pytest.raises(EnvdocError, match="cannot reach the registry"):
        registry.tags()
