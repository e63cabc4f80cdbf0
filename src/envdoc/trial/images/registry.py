"""A repository's tags, from its registry, by the OCI distribution API.

A registry answers 401 with a challenge. For `Basic` it wants the user's login. For `Bearer` it
names a service that gives a token, for the login or, where a repository is public, to anyone.
"""

import contextlib
import glob
import logging
import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import parse_http_list, parse_keqv_list

import msgspec
import requests
from docker import auth, errors
from requests.auth import AuthBase, HTTPBasicAuth

from envdoc.errors import EnvdocError, root_cause
from envdoc.trial.index.access import TIMEOUT, session_for
from envdoc.trial.index.settings import IndexSettings
from envdoc.trial.runtimes.image_names import is_loopback

_log = logging.getLogger(__name__)
_CERTIFICATES = "/etc/*/certs.d"  # Docker's, or Podman's


class _Page(msgspec.Struct):
    tags: list[str] | None  # null once all have been deleted


class _Grant(msgspec.Struct):
    token: str = ""
    access_token: str = ""


class _Bearer(AuthBase):
    """With no token it sends nothing, and keeps requests from sending what ~/.netrc has."""

    def __init__(self, token: str = "") -> None:
        self._token = token

    def __call__(self, request: Any) -> Any:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request


class Registry:
    """The one that holds `repository`. `settings` give the user's certificates."""

    def __init__(self, repository: str, settings: IndexSettings) -> None:
        try:
            self.name, self._path = auth.resolve_repository_name(repository)
        except errors.InvalidRepository:
            raise EnvdocError(f"`{repository}` is not a repository's name") from None
        self._settings, self._host = settings, self.name
        if self.name == auth.INDEX_NAME:
            self._host = urlsplit(auth.INDEX_URL).netloc
            self._path = self._path if "/" in self._path else f"library/{self._path}"

    def tags(self) -> list[str]:
        """Raises EnvdocError."""
        try:
            with session_for(self._settings, f"https://{self._host}") as session:
                session.auth, session.trust_env = _Bearer(), not is_loopback(f"//{self._host}")
                return [tag for page in self._pages(session) for tag in page.tags or ()]
        except requests.RequestException as error:
            raise EnvdocError(
                f"cannot reach the registry {self.name}: {root_cause(error)}",
                hint="check the address and any proxy, or pull the images and use `--offline`",
            ) from None
        except (ValueError, IndexError):  # in its JSON, or in its challenge
            raise EnvdocError(f"{self.name} does not answer as a registry does") from None

    def _pages(self, session: requests.Session) -> Iterator[_Page]:
        url, seen = f"{self._scheme(session)}://{self._host}/v2/{self._path}/tags/list", set()
        while url not in seen:
            seen.add(url)
            response = self._get(session, url)
            yield msgspec.json.decode(response.content, type=_Page)
            if link := response.links.get("next"):
                # Only the query is taken: a registry behind a proxy may not know its own name.
                url = urljoin(url, f"?{urlsplit(link['url']).query}")

    def _scheme(self, session: requests.Session) -> str:
        """As with Docker, only a registry on this machine may do without TLS."""
        if is_loopback(f"//{self._host}"):
            with contextlib.suppress(requests.RequestException):
                # A server that speaks TLS answers plain HTTP with 400, or hangs up.
                if session.get(f"http://{self._host}/v2/", timeout=TIMEOUT).status_code != 400:
                    return "http"
        return "https"

    def _get(self, session: requests.Session, url: str) -> requests.Response:
        _log.debug("asking for %s", url)
        verify = self._verify(session, url)
        response = session.get(url, timeout=TIMEOUT, verify=verify)
        if response.status_code == 401:  # also where a token has run out between two pages
            session.auth = self._answer(session, response)
            response = session.get(url, timeout=TIMEOUT, verify=verify)
        if response.status_code == 404:
            raise EnvdocError(f"the registry {self.name} has no repository `{self._path}`")
        if not response.ok:
            raise self._refusal(response)
        return response

    def _verify(self, session: requests.Session, url: str) -> Any:
        """A private registry often has its own authority, and gives its tokens out itself."""
        own = sorted(glob.glob(f"{_CERTIFICATES}/{glob.escape(self.name)}/*.crt"))
        is_its_host = urlsplit(url).hostname == urlsplit(f"//{self._host}").hostname
        return own[0] if own and is_its_host else session.verify

    def _answer(self, session: requests.Session, refused: requests.Response) -> AuthBase:
        scheme, _, rest = refused.headers.get("WWW-Authenticate", "").partition(" ")
        pairs = parse_keqv_list(parse_http_list(rest)).items()
        challenge, login = {key.lower(): value for key, value in pairs}, _login(self.name)
        user = login.get("username", "").encode(), login.get("password", "").encode()
        basic = HTTPBasicAuth(*user) if any(user) else _Bearer()
        if scheme.lower() != "bearer" or not (realm := challenge.get("realm")):
            return basic
        if login and not (realm.startswith("https://") or is_loopback(realm)):
            raise EnvdocError(f"{self.name} asks for your login at `{realm}`, without encryption")
        asked = {"service": challenge.get("service"), "scope": f"repository:{self._path}:pull"}
        options: dict[str, Any] = {"timeout": TIMEOUT, "verify": self._verify(session, realm)}
        if refresh := login.get("identitytoken"):
            form = {"grant_type": "refresh_token", "refresh_token": refresh, "client_id": "envdoc"}
            response = session.post(
                realm, asked | form, auth=_Bearer(), allow_redirects=False, **options
            )
        else:
            response = session.get(realm, params=asked, auth=basic, **options)
        if not response.ok:
            raise self._refusal(response)
        grant = msgspec.json.decode(response.content, type=_Grant)
        return _Bearer(grant.token or grant.access_token)

    def _refusal(self, response: requests.Response) -> EnvdocError:
        return EnvdocError(
            f"the registry {self.name} refused to list `{self._path}` ({response.status_code})",
            hint=f"check the name, and if it is private, run `docker login {self.name}`",
        )


def _login(registry: str) -> dict[str, str]:
    """What `login` saved for Docker, Podman or Apptainer, in a file or with a credential helper."""
    home = os.path.expanduser("~")
    others = (
        os.environ.get("REGISTRY_AUTH_FILE", ""),
        f"{os.environ.get('XDG_RUNTIME_DIR', '/run')}/containers/auth.json",
        f"{os.environ.get('XDG_CONFIG_HOME') or f'{home}/.config'}/containers/auth.json",
        f"{home}/.apptainer/docker-config.json",
    )
    for path in (None, *filter(os.path.isfile, others)):
        try:
            found = auth.load_config(path).resolve_authconfig(registry)
        except (errors.DockerException, RuntimeError, ValueError, OSError) as error:
            _log.debug("cannot read the logins in %s: %s", path or "Docker's", type(error).__name__)
            continue
        if found:
            return {key.lower(): value for key, value in found.items() if value}
    return {}
