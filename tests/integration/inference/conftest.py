"""Models that are trained once for all the tests in this directory."""

import pytest

from asc_pipeline import load_model
from tests.scenes import write_class_directories


@pytest.fixture(scope="session")
def shared_model_directories():
    return {}


@pytest.fixture
def load_shared_model(shared_model_directories, run, tmp_path_factory):
    """Return a function that loads the run `test@1` or, if retrained with other settings, `test@2`.

    Both are trained on the audio of `data_directory`. A test must not delete their store.
    """

    def load_trained_model(*, retrained=False):
        if not shared_model_directories:
            root = tmp_path_factory.mktemp("shared-model")
            result = run(write_class_directories(root / "data"), store=root / "store")
            shared_model_directories.update(root=root, original=result.model)
        if retrained and "retrained" not in shared_model_directories:
            root = shared_model_directories["root"]
            result = run(root / "data", store=root / "store", overrides=["svm.c=1"])
            shared_model_directories["retrained"] = result.model
        return load_model(shared_model_directories["retrained" if retrained else "original"])

    return load_trained_model


@pytest.fixture
def model(load_shared_model):
    return load_shared_model()
