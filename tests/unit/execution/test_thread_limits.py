"""Thread limits of calls that overlap."""

from concurrent.futures import ThreadPoolExecutor

import numpy  # noqa: F401 (loads BLAS)
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from asc_pipeline.execution.thread_limits import limit_blas_threads, limit_torch_threads


def get_blas_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


@pytest.mark.parametrize("first_exit_index", [0, 1])
def test_limit_blas_threads_restores_count_after_overlapping_calls(first_exit_index):
    with threadpool_limits(3, "blas"):
        limits = [limit_blas_threads(1), limit_blas_threads(1)]
        for limit in limits:
            limit.__enter__()
        limits.pop(first_exit_index).__exit__(None, None, None)
        assert get_blas_counts() == {1}
        limits.pop().__exit__(None, None, None)
        assert get_blas_counts() == {3}


def test_limit_torch_threads_restores_count_after_overlapping_threads():
    import torch

    def get_new_thread_count():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.get_num_threads).result()

    with limit_torch_threads(1):  # Imports what the calls below need.
        pass
    original_count = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
            limits = {first: limit_torch_threads(1), second: limit_torch_threads(1)}
            for pool, limit in limits.items():
                pool.submit(limit.__enter__).result()
            default_counts = []
            for pool, limit in limits.items():
                pool.submit(limit.__exit__, None, None, None).result()
                default_counts.append(get_new_thread_count())
            assert default_counts == [1, 3]
            assert [pool.submit(torch.get_num_threads).result() for pool in limits] == [3, 3]
    finally:
        torch.set_num_threads(original_count)
