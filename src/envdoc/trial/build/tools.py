"""Get a tool of envdoc's own, such as conda's solver, from the user's indexes."""

import logging
import os
import shlex
import sys

from uv import find_uv_bin

from envdoc.process.capture import Captured, capture
from envdoc.trial.index.settings import IndexSettings

_log = logging.getLogger(__name__)


def install_tool(requirement: str, folder: str, index: IndexSettings, *options: str) -> Captured:
    """Its wheel for envdoc's own Python, unpacked into `folder`. `options` are uv's."""
    words = ["pip", "install", "--no-config", "--no-build", "--link-mode=copy", *options]
    words += ["--python", sys.executable, "--target", folder, *index.uv_arguments(), requirement]
    trust = {"SSL_CERT_FILE": index.ca_bundle} if index.ca_bundle else {}
    _log.debug("uv %s", shlex.join(words))
    variables = os.environ | index.uv_variables() | trust
    return capture([find_uv_bin(), *words], timeout=600, env=variables)
