"""Whether a variable from a stranger's report can be set without asking.

The harm is in making a program load or fetch what the stranger chose, write over a file, or drop a
safeguard. Any variable may do that, unless its name and value together show that it cannot.
"""

import os
import re
from pathlib import Path

from envdoc.fingerprint.variables import is_ml_variable
from envdoc.redact import expand_placeholders

# Folders that a program fills itself. It loads from them only what it finds there.
_CACHE = re.compile(
    r"(?:HF|TORCH|TRITON|KERAS)_HOME|\w+_CACHE(?:_(?:DIR|PATH|ROOT|HOME))?|\w*TMPDIR"
    r"|TORCH_EXTENSIONS_DIR|MIOPEN_USER_DB_PATH|PYTHONPYCACHEPREFIX"
)
_SEARCH_PATH = re.compile(
    r"(?:(?:LD_)?LIBRARY_|C|(?:CUDA|CUDNN|ROCM|HIP|ASCEND_\w+)_)?PATH|\w+(?:_HOME|ROOT)"
    r"|NVIDIA_CTK_LIBCUDA_DIR"
)
# Below /proc is the current folder, and below /net and /afs are other people's servers.
_FOLDER = re.compile(
    r"(?!/(?:proc|net|afs|dev/fd)\b)(?=.)(?:\$HOME|\$PREFIX)?(?:/(?!\.\.?(?:/|$))[\w.+@-]+)*/?",
    re.ASCII,
)
# Only an administrator or an installed package puts files here.
_INSTALLED = re.compile(
    r"\$PREFIX(?:/.*)?|(?:(?:/usr(?:/local)?)?/(?:s?bin|lib(?:32|64)?|include|games)|/snap/bin"
    r"|/(?:usr/local|opt)/(?:cuda|nvidia|rocm|intel|Ascend|conda|hpcx|amazon|mpi|ucx)"
    r"(?:-[\d.]+)?)(?:/.*)?"
)
# Where a user's own tools install themselves, and nobody unpacks an attachment.
_TOOLS = re.compile(
    r"\$HOME/(?:bin|\.(?!cache)[\w-]+|(?:ana|mini|micro)(?:conda|forge|mamba)\d?)"
    r"(?:/(?:s?bin|condabin|shims|lib)|(?P<deeper>/.*))?"
)
_USUAL_CACHE = re.compile(r"\$HOME/\.(?:cache|triton|nv|keras)(?:/[^/]+){0,2}/?")
_USUAL_SCRATCH = ("/tmp", "/var/tmp", "/dev/shm")

_WORDS = r"[\w .,:;=^+-]*"
# The values that are safe, by name. None of these is taken for a path, a module or an address.
_KNOWN = {
    r"\w+_ARCH(?:_LIST)?": r"(?:(?:gfx\w+|\d[\w.]*|[A-Z][a-z]+|native)(?:\+PTX)?(?:[ ,;]+|$))*",
    # What an image says of itself.
    r"\w+_VERSION|PYTHON_SHA256": r"[\w.+-]*",
    r"NV_\w+_PACKAGE(?:_NAME)?|NVIDIA_(?:PRODUCT_NAME|REQUIRE_\w+)": r"[\w .,=<>+-]*",
    r"USE_LIBUV|UCX_TLS|CUDA_MODULE_LOADING|\w+_CACHE_DISABLE": _WORDS,
    r"PYTHON(?:MALLOC|HASHSEED|IOENCODING)|LANG|LC_ALL|\w*ALLOC_CONF|CUBLAS_WORKSPACE_CONFIG"
    r"|[NR]CCL_(?:DEBUG(?:_SUBSYS)?|ALGO|PROTO|IB_HCA)|\w+_(?:IFNAME|LEVEL|VERBOSITY|VISIBLE_DEVICES)"
    r"|CUDA_DEVICE_ORDER|NVIDIA_DRIVER_CAPABILITIES|JAX_PLATFORMS|KMP_AFFINITY|WANDB_MODE"
    r"|OMP_(?:PROC_BIND|PLACES|WAIT_POLICY|SCHEDULE)|TORCH_DISTRIBUTED_DEBUG|MKL_THREADING_LAYER"
    r"|OPENBLAS_CORETYPE|ATEN_CPU_CAPABILITY|\w+_MIXED_PRECISION|FI_PROVIDER|KERAS_BACKEND"
    r"|PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION|SETUPTOOLS_USE_DISTUTILS": _WORDS,
}
_SAFEGUARD = re.compile(
    r"TRUST|SECUR|SAFE|WEIGHTS_ONLY|PICKLE|VERIF|SSL|(?<!^UCX_)TLS|AUTH|REMOTE|ALLOW_(?!TF32|GROWTH)"
    r"|MODELSCOPE|DEBUGGER|RAY_DEBUG"  # another hub's models, and a debugger's open port
)
# Under these names even a number is a path or an address.
_LOADS = re.compile(
    r"(?:DY)?LD_|PYTHON(?!UNBUFFERED|DONTWRITEBYTECODE|FAULTHANDLER|UTF8|NOUSERSITE)|CC$"
    r"|(?:HF|HUGGINGFACE|TRANSFORMERS)_\w*CACHE$|.*(?:CXX|PATH|HOME|ROOT|DIR|FILE|LIB|PLUGIN|MODULE"
    r"|PRELOAD|PROXY|ENDPOINT|URL|SERVER|ADDR|MIRROR|HOST(?:NAME)?S?$)"
)
_NUMBERS_OR_SWITCH = re.compile(r"[0-9 .,;+-]*|true|false|on|off|yes|no", re.IGNORECASE)


def is_harmless(name: str, value: str) -> bool:
    """`value` may hold `$HOME` and `$PREFIX`.

    >>> [is_harmless("HF_HOME", "/new/hf"), is_harmless("HF_HOME", "attached/hf")]
    [True, False]
    """
    if not is_ml_variable(name) or _SAFEGUARD.search(name):
        return False
    if _CACHE.fullmatch(name) and _FOLDER.fullmatch(value):
        return _is_clean_cache(name, value)
    if _SEARCH_PATH.fullmatch(name):
        return all(_is_installed(name, folder) for folder in value.split(":"))
    for names, values in _KNOWN.items():
        if re.fullmatch(names, name):
            return bool(re.fullmatch(values, value, re.ASCII))
    return not _LOADS.match(name) and bool(_NUMBERS_OR_SWITCH.fullmatch(value))


def _is_installed(name: str, folder: str) -> bool:
    """Being missing today is not enough: the report's attachment may be unpacked there."""
    if not _FOLDER.fullmatch(folder):
        return False
    tool = _TOOLS.fullmatch(folder)
    is_tool = tool and (not tool["deeper"] or _is_empty(folder))
    return bool(is_tool or _INSTALLED.fullmatch(folder) or _is_own(name, folder))


def _is_clean_cache(name: str, folder: str) -> bool:
    is_usual = folder in _USUAL_SCRATCH if "TMPDIR" in name else _USUAL_CACHE.fullmatch(folder)
    return bool(
        is_usual or folder.startswith("$PREFIX") or _is_own(name, folder) or _is_empty(folder)
    )


def _is_empty(folder: str) -> bool:
    try:
        return not any(Path(expand_placeholders(folder, prefix="")).iterdir())
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _is_own(name: str, folder: str) -> bool:
    return expand_placeholders(folder, prefix="") in os.environ.get(name, "").split(":")
