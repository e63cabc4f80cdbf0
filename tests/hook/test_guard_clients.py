"""The guard around real clients, whose only address is a stand-in on loopback.

Each job first reads, which must go on. It then changes something, which must be stopped before the
stand-in hears of it, and must arrive once the service is allowed.
"""

import subprocess
import sys

import pytest
from support.service import run_guarded
from uv import find_uv_bin

pytestmark = [pytest.mark.slow, pytest.mark.network]

OLD = ("huggingface_hub==0.16.4", "boto3==1.26.0", "wandb==0.16.6", "setuptools<80")
OLD += ("pyarrow==14.0.2", "numpy<2")
NEW = ("huggingface_hub", "boto3", "s3fs>=2025", "gcsfs", "azure-storage-blob")
NEW += ("wandb", "mlflow-skinny", "pyarrow", "grpcio", "aiohttp", "httpx")

HUB = """
import huggingface_hub as hub
api = hub.HfApi()
assert open(hub.hf_hub_download("me/model", "weights")).read() == "data"
api.get_paths_info("me/model", ["weights"]) if hasattr(api, "get_paths_info") else None
"""
BOTO = """
import boto3, io
s3 = boto3.client("s3", endpoint_url=URL)
assert s3.get_object(Bucket="bucket", Key="weights")["Body"].read() == b"data"
boto3.client("secretsmanager", endpoint_url=URL).get_secret_value(SecretId="made-up")
"""
S3FS = """
import s3fs
fs = s3fs.S3FileSystem(endpoint_url=URL)
assert fs.cat_file("bucket/weights") == b"data"
"""
GCSFS = """
import gcsfs
fs = gcsfs.core.GCSFileSystem(token="anon", project="made-up", endpoint_url=URL)
assert fs.cat_file("bucket/weights") == b"data"
"""
AZURE = """
from azure.storage.blob import BlobClient
blob = BlobClient(URL + "/account", "bucket", "weights", retry_total=0)
assert blob.exists()
"""
MLFLOW = """
import mlflow
mlflow.set_tracking_uri(URL)
mlflow.MlflowClient().search_experiments()
"""
ARROW = """
import pyarrow, pyarrow.dataset, pyarrow.fs, pyarrow.parquet
uri = "s3://bucket/?region=us-east-1&scheme=http&endpoint_override=" + URL.partition("//")[2]
s3, table = pyarrow.fs.FileSystem.from_uri(uri)[0], pyarrow.table({"a": [1]})
assert s3.open_input_file("bucket/weights").read() == b"data"
pyarrow.parquet.write_table(table, "local")
"""
WANDB = """
import wandb
run = wandb.Api(timeout=5).run("me/project/mine")
"""
WANDB_RUN = {"id": "1", "name": "mine", "displayName": "mine", "state": "finished", "tags": []}
WANDB_RUN |= {"config": "{}", "summaryMetrics": "{}", "systemMetrics": "{}", "sweepName": None}
WANDB_VIEWER = {"id": "1", "entity": "me", "username": "me", "name": "me", "flags": "{}"}


@pytest.fixture(scope="module")
def pythons(tmp_path_factory):
    made = {}

    def python_with(packages):
        if packages not in made:
            folder = tmp_path_factory.mktemp("clients")
            uv = [find_uv_bin(), "--quiet"]
            subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
            subprocess.run([*uv, "pip", "install", "--python", folder, *packages], check=True)
            made[packages] = folder / "bin/python"
        return made[packages]

    return python_with


@pytest.fixture
def job(tmp_path, service, pythons):
    service.answers = {"paths-info": [], "weights": b"data"}
    project = {"run": WANDB_RUN, "internalId": "1"}
    service.answers["graphql"] = {"data": {"viewer": WANDB_VIEWER, "project": project}}
    variables = {
        # Should a client ask for any other address, the stand-in gets that too, and refuses it.
        **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), service.url),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1,localhost"),
        **dict.fromkeys(("HF_ENDPOINT", "WANDB_BASE_URL", "MLFLOW_TRACKING_URI"), service.url),
        **dict.fromkeys(("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"), "made-up"),
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "made-up"),
        **dict.fromkeys(("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK"), "true"),
        **dict.fromkeys(("HF_HUB_DISABLE_TELEMETRY", "MLFLOW_DISABLE_TELEMETRY"), "true"),
        **dict.fromkeys(("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "WANDB_ERROR_REPORTING"), "false"),
        "AWS_DEFAULT_REGION": "us-east-1",
        "WANDB_API_KEY": "0" * 40,
        "WANDB_MODE": "online",
    }

    def run(packages, script, more={}, **options):  # noqa: B006
        script = f"URL = '{service.url}'\n{script}"
        return run_guarded(tmp_path, script, variables | more, python=pythons(packages), **options)

    return run


CHANGES = {
    "old hub": (OLD, "hub", HUB, "api.create_repo('me/model')"),
    "hub": (
        NEW,
        "hub",
        HUB,
        "api.upload_file(path_or_fileobj=b'x', path_in_repo='x', repo_id='a/b')",
    ),
    "hub delete": (NEW, "hub", HUB, "api.delete_repo('me/model')"),
    "old boto3": (OLD, "aws", BOTO, "s3.delete_object(Bucket='bucket', Key='old')"),
    "boto3 threads": (NEW, "aws", BOTO, "s3.upload_fileobj(io.BytesIO(b''), 'bucket', 'last.pt')"),
    "s3fs": (NEW, "aws", S3FS, "fs.rm_file('bucket/old')"),
    "gcsfs": (NEW, "gcs", GCSFS, "fs.pipe_file('bucket/last.pt', b'x')"),
    "azure": (NEW, "azure", AZURE, "blob.upload_blob(b'x')"),
    "mlflow": (NEW, "mlflow", MLFLOW, "mlflow.create_experiment('mine')"),
    "old pyarrow": (OLD, "aws", ARROW, "s3.delete_file('bucket/weights')"),
    "parquet": (NEW, "aws", ARROW, "pyarrow.parquet.write_table(table, uri.replace('?', 'x?'))"),
    "pyarrow subtree": (
        NEW,
        "aws",
        ARROW,
        "pyarrow.fs.SubTreeFileSystem('bucket', s3).move('weights', 'b')",
    ),
    "pyarrow dataset": (
        NEW,
        "aws",
        ARROW,
        "pyarrow.dataset.write_dataset(table, 'bucket/x', format='csv', filesystem=s3, "
        "existing_data_behavior='overwrite_or_ignore')",
    ),
    "pyarrow copy": (
        NEW,
        "aws",
        ARROW,
        "pyarrow.fs.copy_files('local', 'bucket/x', destination_filesystem=s3)",
    ),
    "old wandb.Api": (OLD, "wandb", WANDB, "run.delete()"),
    "wandb.Api": (NEW, "wandb", WANDB, "run.delete()"),
}


@pytest.mark.parametrize(("packages", "name", "reads", "change"), CHANGES.values(), ids=CHANGES)
def test_reads_go_on_and_a_change_waits_for_consent(job, service, packages, name, reads, change):
    script = f"{reads}import urllib.request\nurllib.request.urlopen(URL + '/read')\n"
    script += f"try: {change}\nexcept Exception as error: print(repr(error))"
    stops, ended = job(packages, script)
    assert [stop.service for stop in stops] == [name], ended["output"]
    assert "GET /read" in service.requests, stops
    after_reading = service.requests[service.requests.index("GET /read") :]
    assert set(after_reading).isdisjoint(service.changes)

    changes = len(service.changes)
    stops, ended = job(packages, script, allow=[name])
    assert not stops
    assert len(service.changes) > 2 * changes, ended["output"]


GRPC = """
import asyncio, concurrent.futures, grpc
class Everything(grpc.GenericRpcHandler):
    def service(self, call):
        print("got", call.method.split("/")[-1])
        return grpc.unary_unary_rpc_method_handler(lambda *_: b"")
server = grpc.server(concurrent.futures.ThreadPoolExecutor(), [Everything()])
address = "127.0.0.1:%d" % server.add_insecure_port("127.0.0.1:0")
server.start()
channel, storage = grpc.insecure_channel(address), "/google.storage.v2.Storage/"
channel.unary_unary(storage + "GetObject")(b"")
channel.unary_unary("/ray.rpc.Jobs/AddJob")(b"")
async def delete():
    await grpc.aio.insecure_channel(address).unary_unary(storage + "DeleteObject")(b"")
"""


@pytest.mark.parametrize(
    "change",
    [
        "channel.stream_unary(storage + 'WriteObject').future(iter([b''])).result()",
        "asyncio.run(delete())",
    ],
)
def test_googles_grpc_changes_wait_for_consent_and_other_calls_go_on(job, change):
    stops, ended = job(NEW, GRPC + change)
    assert [stop.service for stop in stops] == ["gcs"], ended["output"]
    assert ended["output"] == "got GetObject\ngot AddJob\n"
    assert job(NEW, GRPC + change, allow=["gcs"])[1]["output"].count("got ") == 3


PUTS = {
    "requests": "import requests\nput = requests.put",
    "httpx": "import httpx\nput = httpx.put",
    "aiohttp": "import aiohttp, asyncio\nput = lambda url: asyncio.run(send(url))\n"
    "async def send(url):\n async with aiohttp.ClientSession(trust_env=True) as s:"
    " await s.put(url)",
}


@pytest.mark.parametrize("client", PUTS.values(), ids=PUTS)
def test_the_jobs_own_put_goes_only_to_this_machine(job, service, client):
    """The stand-in is the proxy, so it would get the second too."""
    stops, ended = job(NEW, f"{client}\nput(URL + '/own')\nput('http://files.invalid/last.pt')")
    assert [stop.service for stop in stops] == ["http"], ended["output"]
    assert service.requests == ["PUT /own"]


ASSUMES_ROLE = """
import boto3, os
open("token", "w").write("made-up")
del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
os.environ.update(AWS_WEB_IDENTITY_TOKEN_FILE="token", AWS_ENDPOINT_URL=URL + "/sts")
os.environ.update(AWS_ROLE_ARN="arn:aws:iam::000000000000:role/made-up")
boto3.client("s3", endpoint_url=URL).get_object(Bucket="bucket", Key="weights")
"""
ROLE = b"""<Response><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>a</AccessKeyId>
<SecretAccessKey>b</SecretAccessKey><SessionToken>c</SessionToken>
<Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult>
</Response>"""
REFRESHES_TOKEN = """
import gcsfs
from google.oauth2.credentials import Credentials
token = Credentials(None, "made-up", token_uri=URL + "/token", client_id="a", client_secret="b")
gcsfs.core.GCSFileSystem(token=token, project="p", endpoint_url=URL).cat_file("bucket/weights")
"""


@pytest.mark.parametrize("script", [ASSUMES_ROLE, REFRESHES_TOKEN], ids=["aws", "gcs"])
def test_credentials_are_refreshed(job, service, script):
    service.answers |= {"/sts": ROLE, "/token": {"access_token": "a", "expires_in": 3600}}
    stops, ended = job(NEW, script)
    assert (stops, ended["returncode"]) == ([], 0), ended["output"]
    assert service.changes


def test_the_hubs_compiled_uploader_is_stopped(job, service):
    script = "import huggingface_hub as h; h.batch_bucket_files('me/bucket', add=[(b'x', 'x')])"
    stops, ended = job(NEW, script)
    assert stops == [("hub", "upload files", False)], ended["output"]
    assert not service.changes


@pytest.mark.parametrize("packages", [OLD, NEW], ids=["old", "new"])
def test_wandb_stays_offline_though_shell_and_code_say_online(job, service, packages):
    script = """
import wandb
wandb.login()
run = wandb.init(project="p", mode="online", settings=wandb.Settings(mode="online"))
run.log({"loss": 1})
print("offline:", run.offline)
run.finish()
"""
    stops, ended = job(packages, script)
    assert (stops, ended["returncode"], service.requests) == ([], 0, []), ended["output"]
    assert "offline: True" in ended["output"]


def test_mlflow_tracks_in_a_folder(job, service):
    script = """
import mlflow
with mlflow.start_run() as run: mlflow.log_metric("loss", 2)
print(mlflow.get_run(run.info.run_id).data.metrics)
"""
    stops, ended = job(NEW, script, {"MLFLOW_EXPERIMENT_ID": "7"})
    assert (stops, service.requests) == ([], [])
    assert "{'loss': 2.0}" in ended["output"]
