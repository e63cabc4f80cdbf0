"""Where packages come from: the command line, then uv's settings, then pip's."""

import configparser
import dataclasses
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec
import platformdirs

from envdoc.errors import EnvdocError

_TRUE = ("1", "true", "yes", "on")
_PASSED_ON = re.compile(
    r"UV_(HTTP_\w+|CONCURRENT_\w+|NATIVE_TLS|SYSTEM_CERTS|KEYRING_PROVIDER)|(?i:(https?|all|no)_proxy)"
)


@dataclass(frozen=True)
class IndexSettings:
    default: str | None = None  # None is the public index
    extra: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    offline: bool = False
    pre: bool = False
    first_index_wins: bool = True  # uv's rule; pip's is the best version of any index
    pips_extra: tuple[str, ...] = ()  # those of `extra` that pip's rules apply to
    ignored_codes: dict[str, list[int]] = field(default_factory=dict)  # by index, as uv has it
    flat: tuple[str, ...] = ()  # indexes that are one page or folder of files
    insecure_hosts: tuple[str, ...] = ()
    ca_bundle: str | None = None
    uv_cache: str | None = None
    variables: dict[str, str] = field(default_factory=dict)  # proxies and the like

    @property
    def folders(self) -> list[str]:
        """The sources that are on this machine."""
        sources = filter(None, (self.default, *self.extra, *self.find_links))
        return [path for source in sources if (path := local_path(source))]

    @property
    def is_online(self) -> bool:
        return not (self.no_index or self.offline)

    @property
    def is_public(self) -> bool:
        """The user has not said where packages come from, so PyTorch's index may be asked too."""
        return not (self.default or self.no_index)

    @property
    def shelf_life(self) -> float:
        """Seconds for which an answer is reused. The public index allows ten minutes."""
        return 600 if self.is_public and not self.extra else 0

    def lacking_codes(self, index: str | None) -> set[int]:
        """The HTTP statuses, besides 404, by which an index says that it lacks a package."""
        is_pytorchs = (urlsplit(index or "").hostname or "").endswith(".pytorch.org")
        forbids = is_pytorchs or index in self.pips_extra or not self.first_index_wins
        return {*self.ignored_codes.get(index or "", ()), *[403] * forbids}

    def with_options(self, options: Iterable[tuple[str, str]]) -> "IndexSettings":
        """Apply options as a requirements file or the command line spells them."""
        changed = self
        for option, value in options:
            if option == "--no-index":
                changed = dataclasses.replace(changed, no_index=True)
                continue
            source = as_url(value)
            if (path := local_path(source)) and not os.path.exists(path):
                raise EnvdocError(f"`{option} {value}`: there is no such folder")
            if option in ("-f", "--find-links"):
                changed = dataclasses.replace(changed, find_links=(*changed.find_links, source))
            elif option == "--extra-index-url":
                changed = changed._with_pips_extra(source)
            else:
                changed = dataclasses.replace(changed, default=source, no_index=False)
        return changed

    def _with_pips_extra(self, index: str) -> "IndexSettings":
        """An index in uv's settings keeps uv's rule, which no public namesake can get past."""
        if index in self.extra:
            return self
        return dataclasses.replace(
            self,
            extra=(*self.extra, index),
            pips_extra=(*self.pips_extra, index),
            first_index_wins=self.first_index_wins and self.extra != self.pips_extra,
        )

    def uv_arguments(self) -> list[str]:
        return [
            *(f"--find-links={source}" for source in self.find_links),
            *(f"--allow-insecure-host={host}" for host in self.insecure_hosts),
            *(["--no-index"] if self.no_index else []),
            *(["--offline"] if self.offline else []),
            *(["--prerelease=allow"] if self.pre else []),
            *([] if self.first_index_wins else ["--index-strategy=unsafe-best-match"]),
        ]

    def uv_variables(self) -> dict[str, str]:
        """Indexes go by variable, because any user can read a command line and its password."""
        indexes = {"UV_DEFAULT_INDEX": self.default, "UV_INDEX": " ".join(self.extra)}
        return self.variables | {
            name: with_netrc(urls) for name, urls in indexes.items() if urls and not self.no_index
        }

    def uv_config(self) -> tuple[str, dict[str, str]]:
        """A uv.toml, if one is needed, and the variables to go with it, which hold the logins.

        Only a file can tell uv which statuses to pass over, or that an index is flat. It must then
        list all the indexes.
        """
        indexes = [] if self.no_index else [*self.extra, *filter(None, [self.default])]
        has_codes = self.first_index_wins and any(map(self.lacking_codes, indexes))
        if not (has_codes or set(self.flat) & set(indexes)):
            return "", self.uv_variables()
        lines, variables = [], dict(self.variables)
        for number, index in enumerate(indexes):
            table = {
                "name": f"index{number}",
                "url": without_login(index),
                "default": number == len(self.extra),
                "format": "flat" if index in self.flat else "simple",
                "ignore-error-codes": sorted(self.lacking_codes(index)),
            }
            lines += ["[[index]]", *(f"{key} = {json.dumps(x)}" for key, x in table.items())]
            login = urlsplit(with_netrc(index))
            for part, value in (("USERNAME", login.username), ("PASSWORD", login.password)):
                variables |= {f"UV_INDEX_INDEX{number}_{part}": unquote(value)} if value else {}
        return "\n".join(lines), variables


def read_index_settings(prefix: str | None = None) -> IndexSettings:
    """uv reads none of pip's settings, and in a container none of its own, so both are gathered."""
    pip, uv, env = _pip_settings(prefix), _uv_settings(), os.environ
    tables = {
        as_url(_with_login(table.get("name"), table["url"])): table
        for table in uv.get("index", ())
        if not table.get("explicit")
    }
    default, extra = _indexes(pip, uv, tables)
    links = [
        *filter(None, env.get("UV_FIND_LINKS", "").split(",")),
        *uv.get("find-links", ()),
        *pip.get("find-links", "").split(),
    ]
    settings = IndexSettings(
        default=default,
        extra=extra,
        # pip passes over a folder that is missing, where uv would stop.
        find_links=tuple(
            url for url in map(as_url, links) if os.path.exists(local_path(url) or os.sep)
        ),
        no_index=bool(uv.get("no-index")) or pip.get("no-index", "").lower() in _TRUE,
        offline=bool(uv.get("offline")) or env.get("UV_OFFLINE", "").lower() in _TRUE,
        ignored_codes={url: table.get("ignore-error-codes", []) for url, table in tables.items()},
        flat=tuple(url for url, table in tables.items() if table.get("format") == "flat"),
        insecure_hosts=(
            *env.get("UV_INSECURE_HOST", "").split(),
            *uv.get("allow-insecure-host", ()),
            *pip.get("trusted-host", "").split(),
        ),
        ca_bundle=env.get("SSL_CERT_FILE") or pip.get("cert") or env.get("REQUESTS_CA_BUNDLE"),
        uv_cache=env.get("UV_CACHE_DIR") or uv.get("cache-dir"),
        variables={name: value for name, value in env.items() if _PASSED_ON.fullmatch(name)},
    )
    for index in pip.get("extra-index-url", "").split():
        settings = settings._with_pips_extra(as_url(index))
    if strategy := env.get("UV_INDEX_STRATEGY") or uv.get("index-strategy"):
        return dataclasses.replace(settings, first_index_wins=strategy == "first-index")
    return settings


def _indexes(
    pip: dict[str, str], uv: dict[str, Any], tables: dict[str, Any]
) -> tuple[str | None, tuple[str, ...]]:
    """The default index, and uv's extra ones."""
    env = os.environ
    named = [(table.get("default"), url) for url, table in tables.items()]
    default = (
        next(map(_from_variable, env.get("UV_DEFAULT_INDEX", "").split()), None)
        or env.get("UV_INDEX_URL")
        or env.get("PIP_INDEX_URL")
        or next((url for is_default, url in named if is_default), None)
        or uv.get("index-url")
        or pip.get("index-url")
    )
    extra = [
        *map(_from_variable, env.get("UV_INDEX", "").split()),
        *env.get("UV_EXTRA_INDEX_URL", "").split(),
        *(url for is_default, url in named if not is_default),
        *uv.get("extra-index-url", ()),
    ]
    return default and as_url(default), tuple(dict.fromkeys(map(as_url, extra)))


def local_path(url: str) -> str | None:
    return unquote(urlsplit(url).path) if url.startswith("file:") else None


def as_url(source: str, folder: Path = Path()) -> str:
    is_remote = "://" in source or source.startswith("file:")
    return source if is_remote else (folder / os.path.expanduser(source)).absolute().as_uri()


def _pip_settings(prefix: str | None) -> dict[str, str]:
    """Later files win, in the order that pip's documentation gives."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    shared = platformdirs.site_config_dir("pip", multipath=True).split(os.pathsep)
    own = ["~/.pip", "~/.config/pip", platformdirs.user_config_dir("pip")]
    if chosen and os.path.exists(chosen):
        own = []
    folders = filter(None, [*shared, "/etc", *own, prefix])
    files = [os.path.expanduser(f"{folder}/pip.conf") for folder in folders]
    parser = configparser.RawConfigParser()
    try:
        parser.read([] if chosen == os.devnull else [*files, *filter(None, [chosen])], "utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        raise EnvdocError(f"cannot read pip's settings: {error}") from None
    pairs = [
        pair for name in ("global", "install") if name in parser for pair in parser.items(name)
    ]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs if value}


def _uv_settings() -> dict[str, Any]:
    """Lists join and the nearest scalar wins, as in uv."""
    if os.environ.get("UV_NO_CONFIG", "").lower() in _TRUE:
        return {}
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        tables = [_uv_table(Path(chosen))]
    else:
        folders = (Path.cwd(), *Path.cwd().parents)
        nearby = (_uv_table(at / name) for at in folders for name in ("uv.toml", "pyproject.toml"))
        user = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()
        shared = (_uv_table(folder / "uv/uv.toml") for folder in (user, Path("/etc")))
        tables = [next(filter(None, nearby), {}), *shared]
    settings: dict[str, Any] = {}
    for table in tables:
        for name, value in table.items():
            if isinstance(value, list):
                settings[name] = [*settings.get(name, ()), *value]
            else:
                settings.setdefault(name, value)
    return settings


def _uv_table(path: Path) -> dict[str, Any]:
    try:
        table: dict[str, Any] = msgspec.toml.decode(path.read_text("utf-8-sig"))
    except OSError:
        return {}
    except (msgspec.DecodeError, UnicodeError) as error:
        raise EnvdocError(f"cannot read uv's settings in `{path}`: {error}") from None
    table = table.get("tool", {}).get("uv", {}) if path.name == "pyproject.toml" else table
    return _anchored(table | table.get("pip", {}), path.parent)


def _anchored(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """uv reads a relative path from the folder of the file that holds it."""
    found = dict(table)
    for name in table.keys() & {"find-links", "extra-index-url"}:
        found[name] = [as_url(source, folder) for source in table[name]]
    if "index-url" in table:
        found["index-url"] = as_url(table["index-url"], folder)
    if "index" in table:
        found["index"] = [each | {"url": as_url(each["url"], folder)} for each in table["index"]]
    return found


def _from_variable(index: str) -> str:
    named = re.fullmatch(r"([\w.-]+)=(.+)", index)
    return _with_login(named[1], named[2]) if named else index


def _with_login(name: str | None, url: str) -> str:
    stem = "UV_INDEX_" + re.sub(r"\W", "_", name or "").upper()
    return _insert_login(
        url, *(os.environ.get(f"{stem}_{x}", "") for x in ("USERNAME", "PASSWORD"))
    )


def with_netrc(urls: str) -> str:
    """A container cannot see ~/.netrc."""
    from requests.utils import get_netrc_auth

    return " ".join(_insert_login(url, *(get_netrc_auth(url) or ("", ""))) for url in urls.split())


def _insert_login(url: str, user: str, password: str) -> str:
    if not (user or password) or "@" in urlsplit(url).netloc:
        return url
    return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)


def without_login(url: str) -> str:
    return re.sub(r"://[^/]*@", "://", url)
