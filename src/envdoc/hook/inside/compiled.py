"""Stop the job before a client that sends from compiled code changes something at its service.

Below such a client is only an encrypted connection, on which a download looks like a deletion.
So each is judged at the last call that Python sees. `uploads.py` loads this when one is imported.
"""

import gc
import re

from . import Feature
from .stopping import stop_job

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    Stop = Callable[[str, str], None]

_ARROW_SERVICES = {"s3": "aws", "gcs": "gcs", "abfs": "azure"}  # by a file system's `type_name`
_ARROW_CLASSES = {
    "pyarrow._s3fs": "S3FileSystem",
    "pyarrow._gcsfs": "GcsFileSystem",
    "pyarrow._azurefs": "AzureFileSystem",
    "pyarrow._fs": "SubTreeFileSystem",
}
_ARROW_CHANGES = ["create_dir", "delete_dir", "delete_dir_contents", "delete_file", "move"]
_ARROW_CHANGES += ["copy_file", "open_output_stream", "open_append_stream"]
# These write with no call of a method. The numbers are the places of the file system and the path.
_ARROW_WRITERS = (
    ("pyarrow._dataset", "_filesystemdataset_write", 3, 1),
    ("pyarrow._fs", "_copy_files", 2, 3),
    ("pyarrow._fs", "_copy_files_selector", 2, 3),
)
_GRPC_SHAPES = ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")
# Google's methods begin with a verb. Any other gRPC may be the job's own ranks talking, as in Ray.
_GOOGLE_READS = r"(Batch|Bidi|Stream(ing)?|Raw|Run)*(Get|List|Read|Query|Search|Lookup|Access|Wait"
_GOOGLE_READS += r"|Test|Decrypt|Sign|Predict|Generate|Embed|Count|Aggregation)|CreateReadSession"
_WANDB_READS = {"read", "download", "features", "auth", "telemetry"}  # words in a request's kind


def start(feature: Feature, allowed: "list[str]") -> None:
    def stop(service: str, step: str) -> None:
        if service not in allowed:
            stop_job(feature, service, step)

    _watch_arrow(feature, stop)
    _watch_grpc(feature, stop)
    _watch_wandb(feature, stop)


def _watch_arrow(feature: Feature, stop: "Stop") -> None:
    @feature.guard
    def check(system: "Any", name: str, path: object) -> None:
        while system.type_name == "subtree":
            system = system.base_fs
        if system.type_name in _ARROW_SERVICES:
            stop(_ARROW_SERVICES[system.type_name], f"call pyarrow's `{name}` on `{path}`")

    def watch_class(module: str, kind: str) -> None:
        def watch(found: object) -> None:
            for name in _ARROW_CHANGES:
                _before_method(getattr(found, kind), name, check)

        feature.when_imported(module, watch)

    def watch_writer(module: str, name: str, system: int, path: int) -> None:
        feature.before_call(module, name, lambda *a, **k: check(a[system], name, a[path]))

    for module, kind in _ARROW_CLASSES.items():
        watch_class(module, kind)
    for writer in _ARROW_WRITERS:
        watch_writer(*writer)


def _before_method(kind: type, name: str, check: "Callable[..., None]") -> None:
    original = next(vars(each)[name] for each in kind.__mro__ if name in vars(each))

    def method(self: object, *args: object, **options: object) -> object:
        check(self, name, next(iter((*args, *options.values())), ""))
        return original(self, *args, **options)

    # Cython's classes refuse `setattr`, and pyarrow makes instances itself, so a subclass would
    # not be used. Adding to the dict works until Python has cached a `getattr` of this name.
    gc.get_referents(vars(kind))[0][name] = method


def _watch_grpc(feature: Feature, stop: "Stop") -> None:
    def check(call: "Any", *args: object, **options: object) -> None:
        method = call._method.decode() if isinstance(call._method, bytes) else call._method
        if method.startswith("/google.") and not re.match(_GOOGLE_READS, method.split("/")[-1]):
            stop("gcs", f"call `{method}`")

    for shape in _GRPC_SHAPES:
        feature.before_call("grpc.aio._channel", f"{shape}MultiCallable.__call__", check)
        for way in ("__call__", "with_call", "future"):
            feature.before_call("grpc._channel", f"_{shape}MultiCallable.{way}", check)


def _watch_wandb(feature: Feature, stop: "Stop") -> None:
    """`wandb.Api` ignores offline mode. It posts GraphQL itself or, of late, through wandb-core."""

    def check_document(client: object, document: "Any", *args: object, **options: object) -> None:
        for part in document.definitions:
            if getattr(part, "operation", "") == "mutation":
                stop("wandb", f"send `mutation {part.name.value if part.name else ''}`")

    def check_request(core: object, api_request: "Any", *args: object, **options: object) -> None:
        for field, value in api_request.ListFields():
            if field.name == "graphql_request":
                if mutation := re.search(r"(?m)(?:^|\})\s*(mutation\b *\w*)", value.query):
                    stop("wandb", f"send `{mutation[1]}`")
            elif field.message_type and _WANDB_READS.isdisjoint(field.name.split("_")):
                stop("wandb", f"send `{field.name}`")

    feature.before_call("wandb_gql.client", "Client.execute", check_document)
    connection = "wandb.sdk.lib.service.service_connection"
    for way in ("api_request", "api_request_async", "api_publish"):
        feature.before_call(connection, f"ServiceConnection.{way}", check_request)
