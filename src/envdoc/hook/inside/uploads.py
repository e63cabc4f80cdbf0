"""Stop the job before a service's client sends a request that changes something there.

Clients rename their functions from one release to the next, but all end in the same few HTTP
libraries. So a request is judged there, by its method and by whose code is on the stack:

    PUT  /bucket/last.pt           from botocore          stopped
    POST /api/models/x/paths-info  from huggingface_hub   goes on: it only reads
    PUT  /latest/api/token         from botocore.utils    goes on: it fetches credentials
    POST /predict                  from the job itself    goes on
    PUT  /share/last.pt            from the job itself    stopped, unless it is to this machine

The stack holds the client in its own threads too, and in coroutines, whose callers are on it
while they run. What is wrapped only prepares a request, so network errors keep their tracebacks.
"""

import os
import sys

from . import Feature, load
from .stopping import stop_job

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Callable

# Each service, and the packages that are its clients.
CLIENTS = {
    "hub": ("huggingface_hub",),
    "aws": ("botocore", "aiobotocore", "s3transfer", "awscrt", "boto", "minio"),
    "gcs": ("gcsfs", "google.cloud.storage", "google.resumable_media", "gcloud.aio.storage"),
    "azure": ("azure.storage",),
    "oss": ("oss2",),
    "docker": ("docker",),
    "kubernetes": ("kubernetes",),
    # Trackers, where the job's own code has put them online again.
    "mlflow": ("mlflow",),
    "comet": ("comet_ml",),
    "neptune": ("neptune", "neptune_scale"),
    "clearml": ("clearml",),
    "swanlab": ("swanlab",),
}
# Whatever these send changes nothing: they fetch credentials, or ask a model.
_HARMLESS = (
    "botocore.credentials",
    "aiobotocore.credentials",
    "minio.credentials",
    "gcsfs.credentials",
    "gcloud.aio.auth.token",
    "google.auth.credentials",
    "google.oauth2",
    "azure.identity",
    "msal",
    "huggingface_hub.inference",
    "huggingface_hub.inference_api",
)
# With these a job's ranks find each other, by PUT and DELETE.
_RENDEZVOUS = ("torch.distributed.elastic.rendezvous", "horovod", "etcd", "ray._private")
CHANGES = ("PUT", "POST", "PATCH", "DELETE")
CREDENTIALS = "/latest/api/token"  # ends the address at which a PUT fetches those of EC2
# The addresses to which a client posts in order to read.
_READS = {
    "hub": r"/api/\w+/[^?]+/paths-info(/|$)|/api/validate-yaml$|/oauth/token$",
    "aws": f"{CREDENTIALS}$",
    "azure": r"[?&]comp=(userdelegationkey|query)\b",
    "mlflow": r"/mlflow/[^?]*/(search|get|list)[\w-]*$|/oidc/",
}
# Most of AWS takes nothing but POST, so there the operation's name decides.
_AWS_READS = r"(Batch)?Get|List|Describe|Head|Select|Query|Scan|Decrypt|Assume|CreateToken"
_AWS_READS += r"|Invoke(Model|Endpoint)|Converse"
# An address that carries its own credentials needs no client.
_PRESIGNED = {"aws": "X-Amz-Signature=", "gcs": "X-Goog-Signature="}

# Each HTTP library's function, and the request's method, target and host from its arguments.
_TRANSPORTS: "dict[str, tuple[str, Callable[..., Any]]]" = {
    "http.client": (
        "HTTPConnection.putrequest",
        lambda self, method, url, *a, **k: (method, url, self._tunnel_host or self.host),
    ),
    "h11": (
        "Connection.send",
        lambda _, event: (
            *_fields(event, "method", "target"),
            *_headers(list(getattr(event, "headers", ())), "host"),
        ),
    ),
    "h2.connection": (
        "H2Connection.send_headers",
        lambda _, stream_id, headers, *a, **k: _headers(headers, ":method", ":path", ":authority"),
    ),
    "aiohttp.http_writer": (
        "StreamWriter.write_headers",
        lambda _, line, headers: (*line.split()[:2], headers.get("Host", "")),
    ),
    "awscrt.s3": (
        "S3Client.make_request",
        lambda _, request, **k: (*_fields(request, "method", "path"), ""),
    ),
}
# The Hub's compiled uploader sends its own requests.
_XET_UPLOADS = ("upload_files", "upload_bytes", "XetSession.new_upload_commit")
_COMPILED = ("pyarrow", "grpc", "wandb")  # so do these, which `compiled.py` knows


def start(feature: Feature, allowed: "list[str]") -> None:
    def watch(transport: str, function: str, request: "Callable[..., Any]") -> None:
        def check(*args: object, **options: object) -> None:
            method, target, host = map(_text, request(*args, **options))
            if method.upper() in CHANGES:
                service, step = _change(method.upper(), target, host, transport)
                if service and service not in allowed:
                    stop_job(feature, service, step, CLIENTS.get(service, ()))

        feature.before_call(transport, function, check)

    for transport, (function, request) in _TRANSPORTS.items():
        watch(transport, function, request)
    for function in () if "hub" in allowed else _XET_UPLOADS:
        feature.before_call(
            "hf_xet", function, lambda *a, **k: stop_job(feature, "hub", "upload files")
        )
    for client in _COMPILED:
        feature.when_found(client, lambda _: load("compiled", {"allowed": allowed}, feature.folder))


def is_on_this_machine(address: str) -> bool:
    """It is a URL, or a host with or without its port."""
    host = address.split("://", 1)[-1].partition("/")[0].rpartition("@")[2].lower()
    if not host.endswith("::1"):
        host = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    is_loopback = host.startswith("127.") and host.replace(".", "").isdigit()
    return is_loopback or host in ("localhost", "::1", "0.0.0.0", os.uname().nodename.lower())


def _change(method: str, target: str, host: str, transport: str) -> "tuple[str | None, str]":
    """The service that this request would change, if any, and the request in words."""
    import re  # every HTTP library has loaded it

    service, operation = _service_of(transport), None
    # A POST often only asks, and a server on this machine may be one that the job has started.
    is_change = method != "POST" and not is_on_this_machine(host if target[:1] == "/" else target)
    frame: FrameType | None = sys._getframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if _is_in(module, _HARMLESS):
            return None, ""
        service = service or _service_of(module)
        is_change = is_change and not _is_in(module, _RENDEZVOUS)
        if frame.f_code.co_name == "_make_api_call":
            operation = operation or frame.f_locals.get("operation_name")
        frame = frame.f_back
    service = service or next((s for s in _PRESIGNED if _PRESIGNED[s] in target), None)
    if not service and is_change and not target.endswith(CREDENTIALS):
        service = "http"
    if operation and re.match(_AWS_READS, operation):
        return None, ""
    if service in _READS and not operation and re.search(_READS[service], target):
        return None, ""
    path = target.partition("?")[0]  # a query may hold a signature
    return service, f"send `{method} {path}`" + (f" ({operation})" if operation else "")


def _service_of(module: str) -> "str | None":
    return next((service for service in CLIENTS if _is_in(module, CLIENTS[service])), None)


def _text(value: "str | bytes") -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _is_in(module: str, packages: "tuple[str, ...]") -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def _fields(value: object, *names: str) -> "list[Any]":
    return [getattr(value, name, "") for name in names]


def _headers(headers: "Any", *names: str) -> "list[Any]":
    """An iterator is left alone, since reading it would empty it."""
    found = dict(headers) if isinstance(headers, (list, tuple, dict)) else {}
    return [found.get(name) or found.get(name.encode(), "") for name in names]
