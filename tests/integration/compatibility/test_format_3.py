"""Pins format 3. A change that fails here would orphan stores or models without a migration."""

import json
import re
from pathlib import Path

from asc_pipeline import load_model, promote
from asc_pipeline.extraction.hashing import hash_file
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.storage.artifacts import load_arrays
from asc_pipeline.storage.filesystem import objects

ARTIFACT = "stage key blob facts"
RUN = (
    "name number created scope data recipe signature versions tables artifacts files model_parts "
    "result options former_model_digests"
)
LAYOUT = {
    "asc-store.json": None,
    "aliases/production/1.json": "run model created best",
    "memos/hashes/records/ID.json": "answers",
    "memos/recordings/records/ID.json": "answers",
    "results/ID/model.json": "format run audio spectrograms decider seen "
    "pca svm robustness scores weights code defaulted_fields",
    "runs/test/1.json": RUN,
    "results/ID/run.json": RUN,
    "tables/ID/records/ID.json": "shape keys firsts layout layouts documents replaces",
    **{
        f"results/ID/{name}": None
        for name in (
            "manifest.parquet",
            "predictions.parquet",
            "report.html",
            "seen.json",
            "doubts.json",
        )
    },
    **{
        f"tables/ID/packs/ID.zarr/{name}": None
        for name in (
            *("zarr.json", "values/zarr.json", "values/c.0.0", "values/c.0.0.0.0"),
            *(
                f"{a}/{f}"
                for a in ("clip", "path", "start", "frequency")
                for f in ("zarr.json", "c.0")
            ),
        )
    },
    **{
        f"artifacts/{stage}/ID.json": ARTIFACT
        for stage in ("copies", "train", "superclasses", "pca", "svm", "flags", "score")
    },
    **{
        f"artifacts/{stage}/ID.ID.safetensors": None
        for stage in ("copies", "train", "superclasses", "pca", "svm", "flags", "score")
    },
}


def test_clip_key_is_content_hash_and_time_range(tmp_path):
    (tmp_path / "a").touch()
    file = objects.stat_file(str(tmp_path / "a"))
    clip = Clip("", file, start=0.5, end=2.0, content_hash=hash_file(file).hashes[file])
    assert clip.key == "99aa06d3014798d86001c324468d497f/0.5/2.0"  # XXH3-128 of no bytes


def test_store_paths_and_record_fields_are_unchanged(
    run, trained_recipe, data_directory, store, monkeypatch
):
    monkeypatch.setattr("asc_pipeline.extraction.hashing.SETTLING_SECONDS", -1)
    promote(run(data_directory, recipe=trained_recipe).run, "production", store=store)
    actual_layout = {}
    for path in filter(Path.is_file, Path(store).rglob("*")):
        is_record = path.read_bytes().startswith(b'{"checksum"')
        name = re.sub("[0-9a-f]{32}", "ID", path.relative_to(store).as_posix())
        actual_layout[name] = (
            " ".join(json.loads(path.read_bytes())["record"]) if is_record else None
        )
    assert actual_layout == LAYOUT
    assert json.loads(Path(store, "asc-store.json").read_text())["format"] == 3
    model = load_model("production", store=store)
    member = model.card.parts.members["mel-le"]
    assert set(load_arrays(model.directory, member.projection)) == {
        "count",
        "mean",
        "scale",
        "components",
    }
    assert set(load_arrays(model.directory, model.card.parts.svm)) == {
        "weights",
        "bias",
        "sharpness",
        "pairs",
    }
    assert {"mean", "deviation", "encoder.0.0.weight", "head.weight"} < set(
        load_arrays(model.directory, member.network)
    )
