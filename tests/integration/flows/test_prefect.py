"""Runs as Prefect shows them, on its embedded server and on the user's custom."""

import json
import os
import runpy
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import AsyncMock

import httpx
import pandas
import psutil
import pytest

import asc_pipeline
from asc_pipeline import AscError, InputError, RefusedError, load_model
from asc_pipeline.analysis.health.report import UnhealthySiteError
from asc_pipeline.execution.orchestration.connection import check_connection
from asc_pipeline.experiments.request import RunRequest
from asc_pipeline.experiments.run_inputs import load_run_inputs
from asc_pipeline.experiments.steps.training import TrainNetworkStep
from tests import servers
from tests.scenes import ASC_EXECUTABLE, get_computed_counts, run_cli, write_class_directories

EXAMPLE_DIRECTORY = Path(__file__).parents[3] / "flows"


def query_prefect(url, resource, **query):
    return servers.post_to_prefect(f"{url}/{resource}/filter", query).raise_for_status().json()


def load_latest_flow_run(url, name):
    """Return a filter for the latest flow run named `name`, and its task runs by name."""
    name_filter = {"name": {"any_": [name]}}
    flow_run = query_prefect(url, "flow_runs", flow_runs=name_filter, sort="START_TIME_DESC")[0]
    flow_run_filter = {"id": {"any_": [flow_run["id"]]}}

    def load_task_runs():
        """Return None until all are recorded: the server writes them in unordered batches."""
        task_runs = {
            task["name"]: task
            for task in query_prefect(url, "task_runs", flow_runs=flow_run_filter)
        }
        completed_ids = {
            task["id"] for task in task_runs.values() if task["state_type"] == "COMPLETED"
        }
        is_complete = all(
            {task["id"], *get_input_ids(task)} <= completed_ids for task in task_runs.values()
        )
        return task_runs if is_complete and "save run" in task_runs else None

    return flow_run_filter, servers.wait_until(load_task_runs, 60)


def get_input_ids(task):
    return {source["id"] for sources in task["task_inputs"].values() for source in sources}


def get_upstream_names(tasks, name):
    return {other for other, task in tasks.items() if task["id"] in get_input_ids(tasks[name])}


def test_run_makes_task_per_fold_and_branch_with_retries_and_caching(
    prefect_url, data_directory, store, trained_recipe, monkeypatch
):
    calls, compute = [], TrainNetworkStep.compute

    def fail_second_call(step, *arguments):
        calls.append(step.key)
        if len(calls) == 2:
            raise RuntimeError("CUDA error: unspecified launch failure")
        return compute(step, *arguments)

    monkeypatch.setattr(TrainNetworkStep, "compute", fail_second_call)
    options = {"recipe": trained_recipe, "store": store, "name": "shown", "progress": False}
    result = asc_pipeline.run(data_directory, **options)
    flow_run_filter, tasks = load_latest_flow_run(prefect_url, "shown")
    assert len(calls) == len(set(calls)) + 1 == result.work["train"].computed + 1
    assert {name for name, task in tasks.items() if task["run_count"] > 1} == {"train fold-1/stft"}
    assert get_upstream_names(tasks, "train fold-2/mel") == {"patches"}
    assert get_upstream_names(tasks, "train fold-2/mel-le") == {"superclasses fold-2/mel"}
    assert get_upstream_names(tasks, "svm final/mel+stft-le") == {
        "pca final/mel-le",
        "pca final/stft-le",
    }
    assert {
        artifact["key"]
        for artifact in query_prefect(prefect_url, "artifacts", flow_runs=flow_run_filter)
    } == {
        "asc-plan",
        "asc-scores",
    }

    def load_asset_names():
        event_filter = {"event": {"name": ["prefect.asset.materialization.succeeded"]}}
        events = query_prefect(prefect_url, "events", filter=event_filter)["events"]
        names = {event["resource"]["prefect.resource.name"] for event in events}
        return names if "shown model" in names else None

    assert {"mel patches", "fold-1/mel deep features"} <= servers.wait_until(load_asset_names, 30)

    asc_pipeline.run(data_directory, **options, overrides=["svm.c=3"])
    tasks = load_latest_flow_run(prefect_url, "shown")[1]
    recomputed_stages = {
        name.split()[0] for name, task in tasks.items() if task["state_name"] != "Cached"
    }
    assert recomputed_stages == {"svm", "score", "save"}
    assert get_upstream_names(tasks, "pca fold-1/mel") == {"embed fold-1/mel"}


def test_custom_flow_of_tasks_matches_built_in_flow(
    prefect_url, data_directory, store, trained_recipe, monkeypatch
):
    monkeypatch.setenv("ASC_STORE", store)
    custom = runpy.run_path(str(EXAMPLE_DIRECTORY / "zheng.py"))["zheng"](
        str(data_directory), trained_recipe, ["mel", "stft"]
    )
    built_in = asc_pipeline.run(data_directory, recipe=trained_recipe, progress=False)
    assert (custom.headline, custom.scores) == (built_in.headline, built_in.scores)
    assert "train" not in get_computed_counts(built_in)
    assert load_model(custom.name).predict(data_directory / "low")[0].probabilities.keys() == {
        *custom.classes
    }


def test_fit_svm_rejects_projections_of_different_folds(
    prefect_url, data_directory, store, frozen_recipe
):
    from prefect import flow

    from asc_pipeline import tasks

    @flow
    def mix_folds():
        patches = tasks.materialize_patches(
            data_directory, recipe=frozen_recipe, store=store, progress=False
        )
        features = tasks.extract_features(tasks.train_network(patches, "mel"))
        tasks.fit_svm([tasks.fit_pca(features, fold) for fold in patches.folds[:2]])

    with pytest.raises(InputError, match="parts of one fold"):
        mix_folds()


@pytest.mark.parametrize("failure_kind", ["refused", "failed"])
def test_nightly_predicts_with_earlier_model_after_failure(
    prefect_url, data_directory, store, frozen_recipe, tmp_path, failure_kind
):
    from asc_pipeline.flows.nightly import nightly

    check = write_class_directories(tmp_path / "check", 7, seed=7)
    incoming = write_class_directories(tmp_path / "incoming", 1, seed=1)
    url_options = {
        "if_no_worse": str(check),
        "predict": str(incoming),
        "out": str(tmp_path / "out"),
    }
    nightly(str(data_directory), store, frozen_recipe, promote="production", **url_options)
    write_class_directories(incoming, 1, seed=2)
    if failure_kind == "refused":  # Swap two classes' labels.
        for old_name, new_name in (("low", "x"), ("high", "low"), ("x", "high")):
            (data_directory / old_name).rename(data_directory / new_name)
    else:
        for file in data_directory.glob("*/*"):
            file.write_bytes(b"")
    with pytest.raises(RefusedError if failure_kind == "refused" else InputError):
        nightly(str(data_directory), store, frozen_recipe, promote="production", **url_options)
    table = pandas.read_parquet(tmp_path / "out")
    assert table["run"].tolist() == ["data-frozen@1"] * 6
    assert (table["label"] == table["path"].str.split("/").str[-2]).all()


def test_nightly_fails_once_when_every_recorder_is_corrupt(
    prefect_url, data_directory, store, frozen_recipe, tmp_path, caplog
):
    from asc_pipeline.flows.nightly import nightly

    for site in ("pond", "wood"):
        (tmp_path / "audio" / site).mkdir(parents=True)
        (tmp_path / "audio" / site / "20240601_060000.wav").write_bytes(b"corrupt")
    options = {"predict": str(tmp_path / "audio"), "out": str(tmp_path / "labels")}
    with pytest.raises(UnhealthySiteError, match="pond is unreadable, wood is unreadable"):
        nightly(str(data_directory), store, frozen_recipe, **options)
    assert "Cost: 0.00 audio hours" in caplog.text
    nightly(str(data_directory), store, frozen_recipe, **options)

    query = {"artifacts": {"key": {"any_": ["asc-health"]}}, "sort": "CREATED_DESC", "limit": 2}
    artifacts = query_prefect(prefect_url, "artifacts", **query)
    statuses = [[row["status"] for row in json.loads(item["data"])] for item in artifacts]
    assert statuses == [["unreadable"] * 2] * 2


def test_concurrent_runs_behind_proxy_share_history_shown_by_ui(
    data_directory, frozen_recipe, trained_recipe, tmp_path, monkeypatch
):
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    environment["ASC_HISTORY"] = str(tmp_path / "history")
    closed_address = f"127.0.0.1:{servers.find_free_port()}"
    proxies = {"http_proxy": f"http://{closed_address}", "all_proxy": f"socks5://{closed_address}"}
    endless_training = [
        "--recipe",
        trained_recipe,
        "--set=training.max_epochs=9999",
        "--set=training.patience=null",
    ]
    recipes = {
        "a": ["--recipe", frozen_recipe],
        "b": ["--recipe", frozen_recipe],
        "killed": endless_training,
    }
    with ExitStack() as stack:
        first, second, killed = (
            stack.enter_context(
                servers.start_process(
                    *(
                        ASC_EXECUTABLE,
                        "run",
                        data_directory,
                        *recipe,
                        "--name",
                        name,
                        "--store",
                        tmp_path / name,
                    ),
                    env=environment | proxies,
                    stderr=subprocess.PIPE,
                )
            )
            for name, recipe in recipes.items()
        )
        for child in (first, second):
            error_output = child.communicate(timeout=200)[1].decode()
            assert child.returncode == 0 and "Traceback" not in error_output, error_output
        servers.wait_until(lambda: list(tmp_path.glob("killed/artifacts/copies")))
        time.sleep(2)
        killed.kill()
    with servers.start_process(
        ASC_EXECUTABLE, "ui", "--json", env=environment, stdout=subprocess.PIPE
    ) as ui:
        announcement = json.loads(b"".join(ui.stdout.readline() for _ in range(4)))
        page, password_file = announcement["url"], Path(announcement["password_file"])
        monkeypatch.setenv("PREFECT_API_AUTH_STRING", password_file.read_text().strip())
        states = {
            run["name"]: run["state_name"] for run in query_prefect(f"{page}/api", "flow_runs")
        }
        assert states == {"a": "Completed", "b": "Completed", "killed": "Crashed"}
        assert (
            len(load_latest_flow_run(f"{page}/api", "a")[1])
            == len(load_latest_flow_run(f"{page}/api", "b")[1])
            == 21
        )
        assert "Prefect" in httpx.get(page, follow_redirects=True, trust_env=False).text


def test_features_uses_server_in_prefect_toml(
    prefect_url, data_directory, store, frozen_recipe, tmp_path
):
    (tmp_path / "prefect.toml").write_text(f'[api]\nurl = "{prefect_url}"\n')
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    run_cli(
        "features",
        data_directory,
        "--recipe",
        frozen_recipe,
        "--store",
        store,
        "--name",
        "toml",
        env=environment,
        cwd=tmp_path,
    )
    assert set(load_latest_flow_run(prefect_url, "toml")[1]) == {"patches", "save run"}


def test_run_records_request_as_parameters_without_credentials(
    prefect_url, data_directory, store, frozen_recipe
):
    from asc_pipeline.experiments.pipeline import prepare_run
    from asc_pipeline.flows.experiment import run_as_flow

    parameters = {"data": data_directory, "recipe": frozen_recipe, "store": store, "name": "secret"}
    request = RunRequest.from_parameters(parameters | {"labelled": False, "progress": False})
    inputs = load_run_inputs(request)
    # The clips are already listed, so this URL is recorded and never opened.
    source = replace(request.source, audio_root="sftp://user:hunter2@localhost/audio")
    with prepare_run(replace(inputs, request=replace(request, source=source))) as prepared_run:
        run_as_flow(prepared_run)
    (flow_run,) = query_prefect(prefect_url, "flow_runs", flow_runs={"name": {"any_": ["secret"]}})
    assert flow_run["parameters"]["data"] == str(data_directory)
    assert flow_run["parameters"]["audio_root"] == "sftp://localhost/audio"
    assert "hunter2" not in json.dumps(flow_run)


def test_embed_inside_custom_flow_starts_no_server(
    prefect_url, data_directory, store, frozen_recipe, tmp_path
):
    environment = os.environ | {"ASC_STORE": store, "ASC_HISTORY": str(tmp_path / "history")}
    command = [
        sys.executable,
        EXAMPLE_DIRECTORY / "nightly_features.py",
        data_directory,
        frozen_recipe,
    ]
    process = subprocess.run(command, env=environment, capture_output=True, check=True)
    assert b"18 clips, 0 skipped" in process.stderr and not (tmp_path / "history").exists()
    assert len(asc_pipeline.Store(store).vectors("archive")) == 18


@pytest.mark.parametrize("credentials", [None, ("asc", "wrong")])
def test_server_rejects_requests_without_its_password(prefect_url, credentials):
    response = httpx.post(f"{prefect_url}/deployments/filter", auth=credentials, trust_env=False)
    assert response.status_code == 401


def test_server_keeps_password_in_private_file(prefect_url):
    (server,) = [
        child for child in psutil.Process().children() if child.cmdline()[-1:] == ["serve"]
    ]
    (password_file,) = Path(server.cmdline()[-3]).glob("password-*")
    password = os.environ["PREFECT_API_AUTH_STRING"]
    assert password_file.read_text().strip() == password
    assert password_file.stat().st_mode & 0o077 == 0
    assert password not in " ".join(server.cmdline())


def test_check_connection_names_variable_for_wrong_password(prefect_url):
    from prefect.settings import temporary_settings

    with (
        temporary_settings({"PREFECT_API_AUTH_STRING": "asc:wrong"}),
        pytest.raises(AscError, match="PREFECT_API_AUTH_STRING"),
    ):
        check_connection(embedded=False)


def test_serve_deletes_concurrency_limit_of_earlier_release(
    prefect_url, data_directory, store, frozen_recipe, monkeypatch
):
    from prefect.runner import Runner

    from asc_pipeline.cli.schedule import serve_schedule
    from asc_pipeline.flows.nightly import nightly

    def get_limit():
        (deployment,) = query_prefect(
            prefect_url, "deployments", deployments={"name": {"any_": ["old"]}}
        )
        return deployment["global_concurrency_limit"]

    nightly.to_deployment("old", concurrency_limit=1).apply()
    assert get_limit()["limit"] == 1
    monkeypatch.setattr(Runner, "start", AsyncMock())
    serve_schedule(str(data_directory), "0 2 29 2 *", recipe=frozen_recipe, store=store, name="old")
    assert get_limit() is None
