"""A store that a later release of format 3 has written, with fields that this one does not know."""

import json
import shutil
from pathlib import Path

import pytest
from pydantic import ValidationError

from asc_pipeline import Store, load_model, promote
from asc_pipeline.errors import NewerFormatError
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.storage.checksummed_io import add_checksum
from asc_pipeline.storage.garbage_collection import collect_garbage
from asc_pipeline.storage.verification import verify_store
from tests.file_corruption import flip_bit

RECORD_PATTERNS = (
    "aliases/*/*.json",
    "artifacts/*/*.json",
    "tables/*/records/*.json",
    "memos/*/records/*.json",
)


def read_fields(path):
    return json.loads(path.read_bytes())["record"]


def write_fields(path, fields):
    path.write_bytes(add_checksum(json.dumps(fields).encode()))


def add_fields(path, *dotted_paths):
    """Add each field to the record at `path`, with a valid checksum."""
    fields = read_fields(path)
    for dotted_path in dotted_paths:
        *parent_names, name = dotted_path.split(".")
        parent = fields
        for parent_name in parent_names:
            parent = parent[parent_name]
        parent[name] = 1
    write_fields(path, fields)


@pytest.fixture
def model_directory(run, data_directory, store):
    """Return the model of a promoted run, after adding unknown fields to the store's records."""
    result = run(data_directory)
    promote(result.run, "production", store=store)
    for pattern in RECORD_PATTERNS:
        for path in Path(store).glob(pattern):
            add_fields(path, "novel")
    for path in (Path(store, "runs/test/1.json"), Path(result.model, "run.json")):
        add_fields(path, "novel", "recipe.novel", "recipe.svm.novel", "result.scores.novel")
        fields = read_fields(path)
        fields["result"]["diagnostics"] = [{"code": "new", "message": "New.", "novel": 1}]
        write_fields(path, fields)
    return Path(result.model)


def test_run_with_unknown_fields_is_listed_kept_verified_and_used(
    model_directory, store, data_directory
):
    assert [run.reference for run in Store(store).runs.list_runs()] == ["test@1"]
    assert collect_garbage(Store(store), keep=1, grace_days=0).runs == []
    assert verify_store(Store(store)).damaged == []
    assert load_model("production", store=store).predict(data_directory / "low")[0].label == "low"


def test_repair_preserves_unknown_fields(model_directory, store):
    record_path = Path(store, "runs/test/1.json")
    flip_bit(record_path)
    flip_bit(model_directory / "report.html")
    assert verify_store(Store(store), repair=True).repaired
    fields = read_fields(record_path)
    assert fields["novel"] == fields["recipe"]["svm"]["novel"] == 1
    assert "report" not in fields["files"] and "model" in fields["files"]


def test_model_is_refused_only_for_unknown_setting_with_non_default_value(model_directory, store):
    card_path, record_path = model_directory / "model.json", Path(store, "runs/test/1.json")
    original_card = shutil.copy(card_path, Path(store).with_name("model.json"))

    def write_card(dotted_path, *, is_default=False):
        shutil.copy(original_card, card_path)
        add_fields(card_path, dotted_path)
        card = read_fields(card_path)
        card["defaulted_fields"] += [dotted_path] if is_default else []
        write_fields(card_path, card)
        record, content = read_fields(record_path), card_path.read_bytes()
        record["files"]["model"] |= {"digest": digest_bytes(content), "size": len(content)}
        write_fields(record_path, record)

    for dotted_path in ("novel", "svm.novel"):  # They describe how the model was fitted.
        write_card(dotted_path)
        assert load_model("test", store=store).run == "test@1"
    spectrogram_name = next(iter(read_fields(card_path)["spectrograms"]))
    for section in ("audio", "decider.pooling", f"spectrograms.{spectrogram_name}"):
        write_card(f"{section}.novel", is_default=True)
        assert load_model("test", store=store).run == "test@1"
        write_card(f"{section}.novel")
        with pytest.raises(NewerFormatError, match=f"{section}.novel"):
            load_model("test", store=store)
    assert verify_store(Store(store)).damaged == []

    card = read_fields(Path(original_card))
    assert "decider.task" in card["defaulted_fields"]
    assert "audio.sample_rate" not in card["defaulted_fields"]


def test_recipe_rejects_unknown_setting():
    branch = {"spectrogram": "stft", "network": {"kind": "vgg"}}
    fields = {"spectrograms": {"stft": {"kind": "stft"}}, "branches": {"stft": branch}}
    with pytest.raises(ValidationError, match="svm.novel"):
        Recipe.model_validate(fields | {"svm": {"novel": 1}})
