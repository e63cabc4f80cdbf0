"""The channels that the user has configured, read as conda and mamba read them."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from envdoc.errors import EnvdocError

_NAMES = (".condarc", "condarc", ".mambarc")
_LOGIN = re.compile(r"(?<=://)[^/]*@|/t/[^/]+(?=/)")


class Condarc(NamedTuple):
    channels: list[str]  # names and addresses, the preferred first
    alias: str | None  # the server of a channel that is only named
    multiple: dict[str, list[str]]  # names that stand for several channels, such as `defaults`
    servers: dict[str, str]  # of the channels that have their own


def read_condarc(prefix: str | None) -> Condarc:
    named = os.environ.get("CONDA_CHANNELS") or os.environ.get("MAMBA_CHANNELS") or ""
    channels = re.findall(r"[^,\s]+", named)
    alias = os.environ.get("CONDA_CHANNEL_ALIAS") or os.environ.get("MAMBA_CHANNEL_ALIAS")
    multiple: dict[str, list[str]] = {}
    servers: dict[str, str] = {}
    for path in list(_files(prefix))[::-1]:
        settings = _settings(path)
        try:
            channels += map(os.path.expandvars, _names(settings.get("channels")))
            alias = alias or os.path.expandvars(settings.get("channel_alias") or "")
            several = dict(settings.get("custom_multichannels") or {})
            several |= {"defaults": own} if (own := settings.get("default_channels")) else {}
            multiple = {name: _names(some) for name, some in several.items()} | multiple
            servers = dict(settings.get("custom_channels") or {}) | servers
        except (TypeError, ValueError):
            raise EnvdocError(f"`{path}` does not list its channels as conda expects") from None
    return Condarc([*dict.fromkeys(channels)], alias or None, multiple, servers)


def channels_in(path: str) -> list[str]:
    """Those of an `environment.yml`, which lists them as a `.condarc` does."""
    with contextlib.suppress(EnvdocError, TypeError):
        return _names(_settings(Path(path)).get("channels"))
    return []


def without_login(url: str) -> str:
    """As conda records an address."""
    return _LOGIN.sub("", url)


def _names(value: object) -> list[str]:
    if not isinstance(value, list | None):
        raise TypeError
    return list(map(str, value or ()))


def _files(prefix: str | None) -> Iterator[Path]:
    """Each overrides those before it."""
    home, get = os.path.expanduser("~"), os.environ.get
    roots = [get("CONDA_ROOT"), get("MAMBA_ROOT_PREFIX")]
    roots += [os.path.dirname(os.path.dirname(get("CONDA_EXE", "")))]
    roots += [(prefix or "").rpartition("/envs/")[0]]
    config = get("XDG_CONFIG_HOME") or f"{home}/.config"
    folders = ["/etc/conda", "/var/lib/conda", *roots, f"{config}/conda", f"{home}/.conda"]
    for folder in map(Path, filter(None, [*folders, home, prefix])):
        yield from (folder / name for name in _NAMES)
        yield from sorted(folder.glob("condarc.d/*.y*ml"))
    yield from map(Path, filter(None, (get("CONDARC"), get("MAMBARC"))))


def _settings(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.safe_load(path.read_bytes())
    except OSError:
        return {}
    except yaml.YAMLError:
        raise EnvdocError(f"`{path}` is not YAML, so your conda channels are not known") from None
    return settings if isinstance(settings, dict) else {}
