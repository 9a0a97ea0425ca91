"""The commands, as a user runs them."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pandas
import psutil
import pytest
from typer.testing import CliRunner

from asc_pipeline.cli.main import app
from tests import servers
from tests.file_corruption import flip_bit
from tests.scenes import ASC_EXECUTABLE, run_cli


def invoke_command(*arguments, status=0):
    """Run a command in this result, check its exit status, and return its stdout."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status
    return result.stdout


def test_demo_logs_no_warning_and_its_model_predicts(tmp_path):
    overrides = ["training.max_epochs=1", "training.patches_per_epoch=64", "folds.count=2"]
    overrides += [f"branches.{name}.network.width=0.125" for name in ("stft", "cqt")]
    overrides += ["branches.mfcc=null", "fusions=[[stft, cqt]]", "stress_test=0"]
    process = run_cli("demo", *(f"--set={setting}" for setting in overrides), cwd=tmp_path)
    assert "synthetic" in process.stdout and "stft+cqt/svm-le" in process.stdout
    assert not any(word in process.stderr for word in ("INFO", "Warning", "leaked"))
    result = run_cli("predict", "demo", "asc-demo/park", "--json", cwd=tmp_path)
    assert (len(result["predictions"]), result["skipped"]) == (24, [])


def test_run_needs_no_main_guard_and_cached_run_imports_no_heavy_library(
    data_directory, store, frozen_recipe, tmp_path
):
    (tmp_path / "script.py").write_text(
        "import sys, asc_pipeline.extraction.hashing\n"
        "asc_pipeline.extraction.hashing.SETTLING_SECONDS = -1\n"
        f"options = dict(recipe={frozen_recipe!r}, store={store!r})\n"
        f"result = asc_pipeline.run({str(data_directory)!r}, **options)\n"
        "print(result.model_dump_json())\n"
        "sys.exit(len({'torch', 'prefect', 'sklearn'} & set(sys.modules)) > 0)"
    )
    first, second = (
        subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True) for _ in "12"
    )
    result = json.loads(first.stdout)
    assert " ".join(result["work"]) == "patches train superclasses embed augment pca svm"
    assert (result["name"], result["clips"], result["folds"]) == (
        "data-frozen",
        18,
        {"1": 1, "2": 1},
    )
    assert (second.returncode, second.stderr) == (0, b"")


def test_svm_refit_and_patch_extraction_do_not_import_pytorch(
    run, data_directory, store, frozen_recipe
):
    run(data_directory, overrides={"stress_test": 0})
    script = f"""
import sys, asc_pipeline
options = dict(data={str(data_directory)!r}, recipe={frozen_recipe!r}, store={store!r})
refitted = asc_pipeline.run(**options, overrides={{"stress_test": 0, "svm.c": 2}})
extracted = asc_pipeline.features(**options, overrides={{"spectrograms.mel.shift": 7}})
print(refitted.work["svm"].computed, extracted.work["patches"].computed, "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "3 18 False\n"


def test_pyarrow_is_imported_before_flow_starts_threads():
    script = (
        "import sys, asc_pipeline.execution.orchestration.reporting\n"
        "sys.exit('pyarrow' not in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_embedded_server_exits_when_command_is_killed(data_directory, store, trained_recipe):
    command = [ASC_EXECUTABLE, "run", data_directory, "--recipe", trained_recipe, "--store", store]
    with servers.start_process(*command) as child:
        servers.wait_until(lambda: list(Path(store).glob("tables/*")))
        (server,) = psutil.Process(child.pid).children()
        servers.wait_until(server.net_connections)
        assert {connection.laddr.ip for connection in server.net_connections()} == {"127.0.0.1"}
    servers.wait_until(lambda: not server.is_running() or server.status() == "zombie", 20)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nowhere"], "There is nothing at"),
        (["run", "data", "--set", "svm.k=1"], "svm.k is not a setting"),
        (["run", "data", "--store", "data"], "is not a store"),
        (["run", "data", "--name", "../x"], "cannot be a name"),
        (["run", "data", "--folds", "9"], "There is no fold 9"),
        (["run", "data", "--by", "sensor"], "no such column"),
        (["predict", "absent", "data"], "There is no store"),
        (["serve", "data", "--cron", "nightly"], "Expected a cron expression"),
    ],
)
def test_invalid_input_prints_error_and_exits_with_status_2(data_directory, arguments, message):
    process = run_cli(*arguments, status=2, cwd=data_directory.parent)
    assert message in process.stderr.splitlines()[-1] and process.stdout == ""


def test_predict_outputs_keep_labels_as_text(run, data_directory, store, tmp_path, monkeypatch):
    labels_by_directory = {"low": "=1+1", "middle": "cafe/restaurant", "high": "[red]$x^\x1b$"}
    rows = [
        f"{file},{labels_by_directory[file.parent.name]}" for file in data_directory.glob("*/*.wav")
    ]
    (tmp_path / "t.csv").write_text("\n".join(["path,label", *rows]))
    run(tmp_path / "t.csv")
    monkeypatch.setenv("ASC_STORE", store)
    predict = ["predict", "test", data_directory / "low/0-0.wav", data_directory / "high/0-0.wav"]
    assert "[red]$x^\\x1b$" in invoke_command(*predict)
    first, _ = csv.DictReader(io.StringIO(invoke_command(*predict, "--format", "csv", "--top", 2)))
    assert (first["label"], first["run"]) == ("'=1+1", "test@1") and first["label_2"]
    invoke_command(
        *predict, "--out", tmp_path / "a.parquet", "--probabilities", "--plot", tmp_path / "a.png"
    )
    table = pandas.read_parquet(tmp_path / "a.parquet")
    assert (table["label"][0], table["end"][0]) == ("=1+1", 1) and "p(cafe/restaurant)" in table
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    invoke_command(
        "predict", "test", data_directory / "middle/0-0.wav", "--out", tmp_path / "a.tsv"
    )
    assert (tmp_path / "a.tsv").read_text() == f"{data_directory}/middle/0-0.wav\tcafe/restaurant\n"


def test_runs_can_be_listed_compared_and_verified(
    run, data_directory, store, tmp_path, monkeypatch
):
    monkeypatch.setenv("ASC_STORE", store)
    first = run(data_directory)
    (data_directory / "low/0-0.wav").rename(data_directory / "high/wrong.wav")
    run(data_directory, overrides=["svm.c=2"])
    run_rows = list(csv.DictReader(io.StringIO(invoke_command("runs", "--csv"))))
    assert [(row["run"], row["svm.c"]) for row in run_rows] == [
        ("test@1", "10.0"),
        ("test@2", "2.0"),
    ]
    comparison = json.loads(invoke_command("compare", "test@1", "test", "--json"))
    assert (comparison["recipe"], comparison["scores"]["clips"]) == ({"svm.c": [10, 2]}, 18)
    assert "1 relabelled" in comparison["data"] and "within noise" in invoke_command(
        "compare", "test@1", "test"
    )
    invoke_command("report", "test", "--out", tmp_path / "report.html")
    assert "high/wrong.wav" in (tmp_path / "report.html").read_text().partition('id="mistakes"')[2]
    assert (
        "not promoted"
        in run_cli(
            "promote", "test", "production", "--if-no-worse", data_directory, status=3
        ).stderr
    )
    flip_bit(Path(first.report))
    assert "report.html fails its checksum" in invoke_command("verify", status=1)
    invoke_command("verify", "--repair")
    assert "0 corrupt" in invoke_command("verify")
