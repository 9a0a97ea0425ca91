"""What release 0.1.0 wrote, made here with its own code."""

import json
import shutil

import numpy as np
import pandas
import pytest
import soundfile

from asc_pipeline import Store, features, load_model, predict_batch
from asc_pipeline.api.erasure import purge_audio
from asc_pipeline.inference.model_export import write_model_directory
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.storage.garbage_collection import collect_garbage
from asc_pipeline.storage.verification import verify_store
from tests.byte_search import find_traces
from tests.releases import extract_release, run_with_release
from tests.scenes import SAMPLE_RATE, generate_tone, get_computed_counts, write_class_directories

SCRIPT = """
import sys
from asc_pipeline import features, load_model, predict_batch, promote, run
from asc_pipeline.flows import orchestration
from asc_pipeline.prediction.export import export

orchestration.in_flow = lambda flow, name, body: body()
orchestration.stage = lambda name, work: work and work()
for name, recipe in zip(("frozen", "trained"), sys.argv[1:]):
    model = load_model(run("clips.csv", recipe=recipe, name=name, workers=1).model)
    export(model.folder, f"{name}-export")
    open(f"{name}.json", "w").write(model.predict("data").model_dump_json())
promote("trained", "production")
predict_batch(model, "data", "batch")
features("data", recipe="zheng2018", name="paper")
features("odd", recipe=sys.argv[1], name="odd")
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory, frozen_recipe, trained_recipe):
    folder = tmp_path_factory.mktemp("format-1")
    extract_release("0.1.0", folder / "code")
    files = sorted(write_class_directories(folder / "data", 8).glob("*/*.wav"))
    rows = [f"{f.relative_to(folder)},{f.parent.name},{1 + n % 2}" for n, f in enumerate(files)]
    (folder / "clips.csv").write_text("\n".join(["path,label,fold", *rows]))
    (folder / "odd").mkdir()
    soundfile.write(
        folder / "odd/loud.wav", (generate_tone("low", 0) * 2**15).round(), SAMPLE_RATE, "FLOAT"
    )
    done = run_with_release(folder, SCRIPT, frozen_recipe, trained_recipe)
    assert done.returncode == 0, done.stderr
    shutil.copytree(folder / "asc-store", folder / "pristine")
    return folder


@pytest.fixture
def old(written, monkeypatch):
    shutil.rmtree(written / "asc-store")
    shutil.copytree(written / "pristine", written / "asc-store")
    monkeypatch.chdir(written)
    return written


def assert_same_predictions(old):
    for name, models in (("frozen", ["frozen@1", "frozen-export"]), ("trained", ["production"])):
        expected = [
            e["probabilities"]
            for e in json.loads((old / f"{name}.json").read_text())["predictions"]
        ]
        for model in models:
            found = [entry.probabilities for entry in load_model(model).predict("data")]
            assert found == [pytest.approx(each, abs=0.005) for each in expected]


def test_it_opens_whole_and_keeps_its_keys(old, run, frozen_recipe, trained_recipe):
    assert verify_store(Store()).damaged == []
    assert get_computed_counts(features("data", recipe="zheng2018", progress=False)) == {}
    for name, recipe in (("frozen", frozen_recipe), ("trained", trained_recipe)):
        again = run("clips.csv", recipe=recipe, name=name, store=None)
        assert set(get_computed_counts(again)) == {"augment", "svm"}
    collect_garbage(Store(), grace_days=0)
    assert verify_store(Store()).damaged == []
    assert_same_predictions(old)
    write_model_directory(load_model("frozen@1").directory, "frozen-export")


def test_the_old_release_refuses_a_store_once_this_one_has_written(old, run):
    collector = (
        "from asc_pipeline import Store; from asc_pipeline.store.gc import *; collect(Store())"
    )
    assert run_with_release(old, collector).returncode == 0
    run("clips.csv", store=None)
    assert "is in format 3" in run_with_release(old, collector).stderr


def test_patches_of_audio_that_was_misheard_are_not_reused(old, run, frozen_recipe):
    assert get_computed_counts(
        features("odd", recipe=frozen_recipe, name="odd", progress=False)
    ) == {"patches": 1}
    before, after = (Store().patches(f"odd@{n}", "mel").values for n in (1, 2))
    assert np.median(before - after) == pytest.approx(90.3, abs=0.2)


def test_a_batch_folder_goes_on(old):
    model = load_model("production")
    added = predict_batch(model, "data", "batch", progress=False)
    assert (added.labelled, added.notes) == (0, [])
    assert predict_batch(model, "data", "batch", relabel=True, progress=False).labelled == 24
    assert pandas.read_parquet("batch")["model"].tolist() == [model.identity] * 24


def test_purge_leaves_no_trace_and_keeps_the_alias(old):
    path = old / "data/high/0-0.wav"
    shutil.copytree("batch", "purged-batch")
    result = purge_audio(path, yes=True, batch="purged-batch", progress=False)
    assert result.affected_runs == ["frozen@1", "trained@1", "paper@1"]
    traces = ["high/0-0.wav", digest_bytes(path.read_bytes())]
    assert find_traces(["asc-store", "purged-batch"], traces) == []
    assert verify_store(Store()).damaged == []
    assert load_model("production").run == "trained@1"
