"""Options and warnings that must pass through the flows."""

import logging
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import asc_pipeline
from asc_pipeline.analysis.similarity import search_index
from asc_pipeline.errors import StoreBusyError
from asc_pipeline.execution.orchestration import connection
from asc_pipeline.flows import archive, nightly
from asc_pipeline.inference.model import Model
from asc_pipeline.schemas.clips import Skipped
from asc_pipeline.storage.store import Store


@pytest.fixture
def update_predictions(monkeypatch):
    """Replace the nightly flow's steps, and return the mock of its prediction task."""

    def build_step(path):
        return Mock(
            return_value=Mock(
                scores=None,
                notes=[],
                labelled_seconds=0,
                skipped=[Skipped(path=path, reason="empty")],
            )
        )

    monkeypatch.setattr(nightly, "get_run_logger", lambda: logging.getLogger("nightly"))
    monkeypatch.setattr(nightly, "load_model", Mock())
    monkeypatch.setattr(nightly, "health", Mock())
    monkeypatch.setattr(nightly.experiment, "run", build_step("training.wav"))
    monkeypatch.setattr(
        nightly.prediction, "update_predictions", step := build_step("incoming.wav")
    )
    return step


def test_nightly_logs_unreadable_files(update_predictions, store, caplog):
    nightly.nightly.fn("data", store, predict="incoming", out="out")
    assert caplog.messages[-2:] == ["Skipped training.wav: empty.", "Skipped incoming.wav: empty."]


@pytest.mark.parametrize("options", [{}, {"min_confidence": 0, "thresholds": ["owl=0.7"]}])
def test_nightly_passes_only_given_decision_options(update_predictions, store, options):
    nightly.nightly.fn("data", store, predict="incoming", out="out", **options)
    assert update_predictions.call_args.args[3].decision.model_dump(exclude_none=True) == options


def test_nightly_creates_store_before_its_lease(update_predictions, store):
    nightly.nightly.fn("data", store)
    assert Store(store).exists


def test_nightly_is_cancelled_while_previous_run_holds_lease(
    update_predictions, store, monkeypatch
):
    monkeypatch.setattr(
        nightly, "acquire_lease", Mock(side_effect=StoreBusyError("Still running."))
    )
    assert nightly.nightly.fn("data", store).is_cancelled()
    nightly.experiment.run.assert_not_called()


def test_embed_passes_model_options_to_flow(monkeypatch, store):
    monkeypatch.setattr(connection, "has_external_server", lambda: True)
    monkeypatch.setattr(connection, "connect_to_server", nullcontext)
    monkeypatch.setattr(archive, "embed", lambda **options: SimpleNamespace(**options))
    model = Mock(Model, directory="export", trust_code=True, device="cpu", store=Store(store))
    options = asc_pipeline.embed("audio", model=model)
    assert (options.trust_code, options.device, options.store) == (True, "cpu", store)


def test_search_ranks_within_worker_limit(monkeypatch, data_directory, store, frozen_recipe):
    pool_class, blas_counts = Mock(wraps=search_index.ThreadPoolExecutor), set()
    rerank_by_diffusion = search_index.rerank_by_diffusion

    def record_blas_counts(*arguments):
        blas_counts.update(
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        )
        return rerank_by_diffusion(*arguments)

    monkeypatch.setattr(search_index, "ThreadPoolExecutor", pool_class)
    monkeypatch.setattr(search_index, "rerank_by_diffusion", record_blas_counts)
    with threadpool_limits(2, "blas"):
        asc_pipeline.search(
            data_directory,
            like=data_directory / "low/0-0.wav",
            recipe=frozen_recipe,
            store=store,
            workers=1,
            progress=False,
        )
    assert (pool_class.call_args.args, blas_counts) == ((1,), {1})
