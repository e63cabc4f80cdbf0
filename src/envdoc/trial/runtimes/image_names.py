"""What `--image` may name: an image in a registry or an engine, a file, or an unpacked folder."""

import ipaddress
import os
import re
from collections.abc import Callable
from urllib.parse import urlsplit


def is_path(image: str) -> bool:
    """A checkout that happens to be called `pytorch/pytorch` does not hide that image."""
    if image.startswith(("/", "./", "../", "~")):
        return True
    if ":" in image and not os.path.exists(image):
        return False
    is_root = any(os.path.lexists(f"{image}/{name}") for name in (".singularity.d", "bin/sh"))
    return is_root or image.endswith((".sif", ".simg", ".sqsh", "/"))


def is_on_loopback(image: str) -> bool:
    """Docker lets such a registry do without TLS, and the other engines must be told to."""
    registry, slash, _ = image.rpartition("://")[2].partition("/")
    return bool(slash) and is_loopback(f"//{registry}")


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def local_variant(image: str, tags: Callable[[str], list[str]]) -> str:
    """For `python:3.11`, one such as `python:3.11.9-slim` that is here and spares a pull."""
    image = image.removeprefix("docker://")
    if not re.fullmatch(r"python:[\d.]+", image):
        return image
    here = [f"python:{tag}" for tag in tags("python")]
    variant = re.compile(rf"{re.escape(image)}(\.\d+)?(-(?!alpine|windows)[\w-]+)?")
    return min(filter(variant.fullmatch, here), key=len, default=image)
