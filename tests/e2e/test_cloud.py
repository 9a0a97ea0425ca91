"""S3, a Dask cluster and a Prefect server, together."""

import os
import signal
import subprocess
from pathlib import Path

import pandas

import asc_pipeline
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.filesystem.remote import RemoteFilesystem
from tests import servers
from tests.scenes import ASC_EXECUTABLE, run_cli, write_class_directories

REPOSITORY_ROOT = Path(__file__).parents[2]


def test_run_and_predict_on_cluster_keep_s3_audio_off_client(
    prefect_url, bucket, upload, data_directory, trained_recipe, tmp_path
):
    audio_url, store_arguments = upload(data_directory), ["--store", f"{bucket}/store"]
    with servers.start_dask_cluster() as (address, _):
        client_environment = os.environ | {"ASC_CACHE": str(tmp_path / "client")}
        command = [
            "run",
            audio_url,
            "--recipe",
            trained_recipe,
            *store_arguments,
            "--name",
            "remote",
            "--cluster",
            address,
            "--json",
            "--set=branches.stft=null",
        ]
        assert run_cli(*command, env=client_environment)["work"]["superclasses"]["computed"] == 3
        predict_command = [
            "predict",
            "remote",
            audio_url,
            "--out",
            f"{bucket}/labels",
            *store_arguments,
            "--cluster",
            address,
        ]
        assert run_cli(*predict_command, "--json", env=client_environment)["labelled"] == 18
    assert not any(
        path.read_bytes().startswith(b"RIFF") for path in (tmp_path / "client").glob("objects/*")
    )
    assert set(pandas.read_parquet(f"{bucket}/labels")["run"]) == {"remote@1"}
    assert not any(
        b"testsecret123" in objects.read_bytes(file.url) for file in objects.find_files(bucket)
    )


def test_run_with_workers_lacking_credentials_fails_early(
    bucket, upload, data_directory, frozen_recipe
):
    worker_environment = {
        name: value for name, value in os.environ.items() if "_ACCESS_KEY" not in name
    }
    with servers.start_dask_cluster(1, env=worker_environment) as (address, _):
        command = [
            "run",
            upload(data_directory),
            "--recipe",
            frozen_recipe,
            "--store",
            f"{bucket}/s",
            "--cluster",
            address,
        ]
        assert "workers are not ready" in run_cli(*command, status=2).stderr


def test_run_retries_failed_upload(
    prefect_url, bucket, upload, data_directory, frozen_recipe, monkeypatch
):
    failures, upload_file = [OSError("Connection reset")], RemoteFilesystem.upload_file

    def upload_or_fail(*arguments):
        if failures:
            raise failures.pop()
        upload_file(*arguments)

    monkeypatch.setattr(RemoteFilesystem, "upload_file", upload_or_fail)
    result = asc_pipeline.run(
        upload(data_directory), recipe=frozen_recipe, store=f"{bucket}/store", progress=False
    )
    assert (result.accuracy, result.skipped, failures) == (1, [], [])


def test_prefect_yaml_deployment_runs_on_worker(
    prefect_url, data_directory, store, frozen_recipe, tmp_path
):
    config_path = tmp_path / "asc.toml"
    relative_data_path = os.path.relpath(data_directory, tmp_path)
    config_path.write_text(f"[serve]\ndata = '{relative_data_path}'\nrecipe = '{frozen_recipe}'")
    prefect_executable = servers.BIN_DIRECTORY / "prefect"
    environment = os.environ | {
        "ASC_CONFIG": str(config_path),
        "ASC_STORE": store,
        "DO_NOT_TRACK": "1",
    }
    servers.post_to_prefect(
        f"{prefect_url}/work_pools/", {"name": "asc", "type": "process"}
    ).raise_for_status()
    for command in (
        ["--no-prompt", "deploy", "--all", "--prefect-file", "deploy/prefect.yaml"],
        ["deployment", "run", "asc-nightly/nightly"],
    ):
        process = subprocess.run(
            [prefect_executable, *command],
            cwd=REPOSITORY_ROOT,
            env=environment,
            capture_output=True,
        )
        assert process.returncode == 0, process.stdout
    with servers.start_process(
        prefect_executable, "worker", "start", "--pool", "asc", "--run-once", env=environment
    ):
        servers.wait_until(lambda: list(Path(store).glob("runs/*/1.json")), 180)
    assert asc_pipeline.Store(store).runs.list_runs()[0].result.clips == 18


def test_serve_on_second_run_includes_new_clips(data_directory, store, frozen_recipe, tmp_path):
    check_directory, incoming_directory, output_directory = (
        tmp_path / name for name in ("check", "incoming", "out")
    )
    write_class_directories(check_directory, 7, seed=1)
    write_class_directories(incoming_directory, 1, seed=2)
    command = [
        ASC_EXECUTABLE,
        "serve",
        data_directory,
        "--cron",
        "* * * * *",
        "--recipe",
        frozen_recipe,
        "--store",
        store,
    ]
    command += [
        "--promote",
        "production",
        "--if-no-worse",
        check_directory,
        "--predict",
        incoming_directory,
        "--out",
        output_directory,
    ]
    serve_environment = {
        name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"
    }

    def count_rows_by_run():
        return (
            pandas.read_parquet(output_directory)["run"].value_counts().to_dict()
            if list(output_directory.glob("part*"))
            else {}
        )

    with servers.start_process(
        *command, env=serve_environment, stderr=None, stdout=None
    ) as process:
        servers.wait_until(lambda: count_rows_by_run() == {"data-frozen@1": 3}, 240)
        write_class_directories(data_directory, 2, seed=3)
        write_class_directories(incoming_directory, 1, seed=4)
        servers.wait_until(
            lambda: count_rows_by_run() == {"data-frozen@1": 3, "data-frozen@2": 3}, 240
        )
        process.send_signal(signal.SIGTERM)
        process.wait(60)
    assert asc_pipeline.Store(store).runs.list_runs()[1].result.work["patches"].computed == 6
