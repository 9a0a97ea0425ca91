"""A command replaces only outputs that it wrote and that are unmodified."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from asc_pipeline import InputError, Store, load_model, plan
from asc_pipeline.cli.main import app
from asc_pipeline.storage.garbage_collection import collect_garbage
from tests.file_corruption import flip_bit
from tests.scenes import write_class_directories, write_tone


def invoke_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0


@pytest.fixture
def working_directory(run, data_directory, store, tmp_path, monkeypatch):
    run(data_directory)
    monkeypatch.setenv("ASC_STORE", store)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(
            ("predict test data --out", f"labels.{suffix}")
            for suffix in ("csv", "tsv", "parquet", "json")
        ),
        ("predict test data/low --plot", "plot.png"),
        ("report test --out", "notes.html"),
    ],
)
def test_output_file_is_replaced_only_if_unmodified(working_directory, command, name):
    (path := working_directory / name).write_text("path,label\na.wav,mine\n")
    (working_directory / "link").symlink_to(working_directory)
    for output_argument in (name, f"link/{name}"):
        with pytest.raises(InputError, match="not known to be an earlier output"):
            invoke_command(*command.split(), output_argument)
    assert "mine" in path.read_text()
    invoke_command(*command.split(), name, "--overwrite")
    invoke_command(*command.split(), name)
    path.write_bytes(edited_bytes := path.read_bytes() + b"\n")
    with pytest.raises(InputError, match="has changed since asc wrote it"):
        invoke_command(*command.split(), name)
    assert path.read_bytes() == edited_bytes


def test_predict_rejects_output_that_is_an_input(working_directory):
    invoke_command("predict", "test", "data", "--out", "a.csv")
    (working_directory / "b.csv").symlink_to("a.csv")
    with pytest.raises(InputError, match="would overwrite the input"):
        invoke_command("predict", "test", "a.csv", "--out", "b.csv", "--overwrite")


def test_predict_never_treats_file_name_as_batch_directory(working_directory):
    invoke_command("predict", "test", "data", "--out", "x.json")
    assert len(json.loads((working_directory / "x.json").read_text())["predictions"]) == 18
    with pytest.raises(InputError, match=r"Cannot write \.xlsx"):
        invoke_command("predict", "test", "data", "--out", "x.xlsx")
    assert not (working_directory / "x.xlsx").exists()


def test_export_preserves_edited_recipe(working_directory, run, data_directory):
    invoke_command("export", "test", "model")
    run(data_directory, overrides=["svm.c=1"])
    invoke_command("export", "test", "model")
    (recipe := working_directory / "model/extractor.yaml").write_text(
        edited_text := recipe.read_text() + "seed: 3\n"
    )
    with pytest.raises(InputError, match="extractor.yaml has been edited"):
        invoke_command("export", "test@1", "model")
    assert (recipe.read_text(), load_model(working_directory / "model").run) == (
        edited_text,
        "test@2",
    )


def test_default_run_names_differ_between_directories(run, store, frozen_recipe, tmp_path):
    site_directories = [
        write_class_directories(tmp_path / site / "recordings", seed=index)
        for index, site in enumerate("AB")
    ]
    expected_runs = ["recordings-frozen@1", "B-recordings-frozen@1"]
    assert [run(site, name=None).run for site in site_directories * 2] == expected_runs * 2
    assert (
        plan(site_directories[1], recipe=frozen_recipe, store=store, progress=False).name
        == "B-recordings-frozen"
    )
    assert collect_garbage(Store(store), keep=1, grace_days=0).runs == []
    shutil.move(tmp_path / "A", tmp_path / "moved")
    assert run(tmp_path / "moved/recordings", name=None).name == "recordings-frozen"


def test_default_run_names_differ_between_audio_roots_and_label_columns(run, store, tmp_path):
    site_directories = [
        write_class_directories(tmp_path / site, seed=0) for site in ("north", "south")
    ]
    for index, path in enumerate(site_directories[1].glob("*/*")):
        write_tone(path, path.parent.name, 50 + index)
    rows = [
        f"{path.parent.name}/{path.name},{path.parent.name},{path.stem > '0-2'}"
        for path in site_directories[0].glob("*/*")
    ]
    (table := tmp_path / "survey.csv").write_text("\n".join(["path,label,wet", *rows]))
    names = [run(table, name=None, audio_root=site).run for site in site_directories * 2]
    assert names == ["survey-frozen@1", "south-survey-frozen@1"] * 2
    assert (
        run(table, name=None, audio_root=site_directories[0], columns=["label=wet"]).name
        == "survey-wet-frozen"
    )
    flip_bit(Path(store, "runs/survey-frozen/1.json"))  # A corrupt run still reserves its name.
    assert (
        run(table, name=None, audio_root=write_class_directories(tmp_path / "east", 7)).name
        != "survey-frozen"
    )
