"""Health checks of predicted audio, from the command line and in the nightly flow."""

import json
import shutil
from datetime import datetime

import pytest
import soundfile
from typer.testing import CliRunner

from asc_pipeline import InputError, predict_batch
from asc_pipeline.api.health import check_health
from asc_pipeline.cli.main import app
from asc_pipeline.execution.resource_usage import UsageMeter
from asc_pipeline.experiments.pipeline import run_in_process
from asc_pipeline.experiments.request import RunRequest
from asc_pipeline.inference.model import load_model
from asc_pipeline.storage.filesystem import objects
from tests.scenes import SAMPLE_RATE, generate_tone, write_class_directories


@pytest.fixture(scope="module")
def model(tmp_path_factory, frozen_recipe):
    directory = tmp_path_factory.mktemp("health")
    options = {"recipe": frozen_recipe, "store": str(directory / "store"), "name": "tones"}
    data = write_class_directories(directory / "data")
    run_in_process(RunRequest.from_parameters({"data": data, "progress": False, **options}))
    return load_model("tones", store=options["store"])


def write_days(directory, days, label="low", gain=1):
    """Write two recordings on each of `days` of June 2024. Without `label`, they are corrupt."""
    directory.mkdir(parents=True, exist_ok=True)
    for day in days:
        for hour in (6, 18):
            path = directory / f"202406{day:02}_{hour:02}0000.wav"
            if label:
                samples = generate_tone(label, [day, hour, *directory.name.encode()], seconds=2)
                soundfile.write(path, gain * samples, SAMPLE_RATE)
            else:
                path.write_bytes(b"corrupt")


def test_each_failure_is_found_without_the_audio(model, tmp_path):
    audio, output_directory = tmp_path / "audio", tmp_path / "labels"
    failures = {"silent": {"gain": 0}, "unreadable": {"label": None}, "drifted": {"label": "high"}}
    for site in ("ok", "stopped", *failures):
        write_days(audio / site, range(1, 6))
    for site, options in (failures | {"ok": {}}).items():
        write_days(audio / site, [6, 7], **options)
    result = predict_batch(model, audio, output_directory, progress=False)
    assert result.labelled_seconds == 2 * result.labelled
    shutil.rmtree(audio)

    result = CliRunner().invoke(app, ["health", str(output_directory), "--json"])
    sites = json.loads(result.stdout)["sites"]
    assert result.exit_code == 4
    assert [site["status"] for site in sites] == [site["site"] for site in sites]
    assert {site["since"] for site in sites if site["site"] in failures} == {"2024-06-06T06:00:00"}
    earlier_arguments = ["health", str(output_directory), "--until", "2024-06-05"]
    assert CliRunner().invoke(app, earlier_arguments).exit_code == 0


def test_unreadable_files_are_recorded_until_they_are_repaired(model, tmp_path):
    audio, output_directory = tmp_path / "pond", tmp_path / "labels"
    write_days(audio, [1], label=None)
    with pytest.raises(InputError):
        predict_batch(model, audio, output_directory, progress=False)
    (site,) = check_health(output_directory).sites
    assert (site.status, site.since) == ("unreadable", datetime(2024, 6, 1, 6))
    assert b"060000.wav" not in (output_directory / ".ingestion.json").read_bytes()
    write_days(audio, [1])
    predict_batch(model, audio, output_directory, progress=False)
    assert check_health(output_directory).sites[0].detail == "4.0 s recorded"


def test_usage_meter_counts_s3_requests_and_bytes(bucket):
    meter = UsageMeter(None)
    objects.write_bytes(f"{bucket}/object", bytes(5000))
    objects.read_bytes(f"{bucket}/object", 0, 300)
    objects.stat_file(f"{bucket}/object")
    usage = meter.measure_usage()
    assert (usage.request_count, usage.sent_bytes, usage.received_bytes) == (3, 5000, 300)
    assert usage.cpu_seconds > 0
