import gc
import inspect
import os
import tempfile
import uuid
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import asc_pipeline
from asc_pipeline.execution.orchestration.server import EmbeddedServer
from asc_pipeline.experiments.pipeline import run_in_process
from asc_pipeline.experiments.request import RunRequest
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.filesystem.remote import get_remote_filesystem
from tests import scenes, servers

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # As the command does

# No test sees the developer's own servers, buckets or stores.
for variable in [
    v for v in os.environ if v.startswith(("PREFECT_", "AWS_", "ASC_STORE", "ASC_CONFIG"))
]:
    del os.environ[variable]
HOME = tempfile.TemporaryDirectory(prefix="asc-tests-", ignore_cleanup_errors=True)
os.environ.update(
    PREFECT_HOME=f"{HOME.name}/prefect",
    XDG_STATE_HOME=f"{HOME.name}/state",
    DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED="False",
    OMP_NUM_THREADS="1",  # Tests run side by side.
    ASC_CACHE=f"{HOME.name}/cache",
    AWS_EC2_METADATA_DISABLED="true",
)

# Quantising the pretrained networks is slow, so pytest-xdist's workers share the controller's.
NETWORK_CACHE = Path(os.environ.setdefault("TEST_NETWORK_CACHE", f"{HOME.name}/networks"))
NETWORK_CACHE.mkdir(exist_ok=True)
Path(os.environ["ASC_CACHE"]).mkdir()
Path(os.environ["ASC_CACHE"], "networks").symlink_to(NETWORK_CACHE)

RUN_KEYWORDS = {*inspect.signature(asc_pipeline.run).parameters, "labelled"}


@pytest.fixture(scope="session")
def real_data_directory():
    if not os.environ.get("ASC_TEST_DATA"):
        pytest.skip("ASC_TEST_DATA does not name the directory of real audio")
    return Path(os.environ["ASC_TEST_DATA"])


@pytest.fixture(scope="session")
def frozen_recipe(tmp_path_factory):
    return scenes.write_frozen_recipe(tmp_path_factory.mktemp("frozen"))


@pytest.fixture(scope="session")
def trained_recipe(tmp_path_factory):
    return scenes.write_recipe(
        tmp_path_factory.mktemp("trained") / "trained.yaml", scenes.TRAINED_RECIPE
    )


@pytest.fixture
def data_directory(tmp_path):
    return scenes.write_class_directories(tmp_path / "data")


@pytest.fixture
def store(tmp_path):
    return str(tmp_path / "store")


@pytest.fixture
def run(frozen_recipe, store):
    """A function with the keywords of `asc_pipeline.run`, which runs without Prefect to save time.

    With `labelled=False`, it does what `asc_pipeline.features` does.
    """

    def run_pipeline(data, **keywords):
        assert keywords.keys() <= RUN_KEYWORDS
        return run_in_process(RunRequest.from_parameters({"data": data, **keywords}))

    return partial(
        run_pipeline, recipe=frozen_recipe, store=store, name="test", progress=False, workers=1
    )


@pytest.fixture(scope="module")
def prefect_url(tmp_path_factory):
    """The API URL of a full Prefect server, to which the module's flows and subprocesses report."""
    import_module("prefect.main")  # A first import inside the block would keep the URL afterwards.
    server = EmbeddedServer("serve", directory=tmp_path_factory.mktemp("prefect"))
    with servers.connect_to_prefect(server):
        yield server.wait_for_url()
    server.stop()


@pytest.fixture(scope="session")
def s3_environment(tmp_path_factory):
    with servers.start_s3_server(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def bucket(s3_environment, monkeypatch):
    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    url = f"s3://test-{uuid.uuid4().hex}"
    get_remote_filesystem(url).fs.mkdir(url)
    return url


@pytest.fixture
def upload(bucket):
    def upload_directory(directory, prefix="audio"):
        for file in objects.find_files(str(directory)):
            objects.write_bytes(
                f"{bucket}/{prefix}{file.url.removeprefix(str(directory))}",
                objects.read_bytes(file.url),
            )
        return f"{bucket}/{prefix}"

    return upload_directory
