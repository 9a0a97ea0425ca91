"""A threaded map whose memory use is bounded, whatever the length of its input."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context


def map_with_prefetch[A, B](
    function: Callable[[A], B], items: Iterable[A], *, threads: int, ahead: int
) -> Iterator[B]:
    """Yield `function(item)` for each of `items`, in order.

    Each call inherits the caller's context variables, such as the choice of audio kernels.

    Args:
        threads: The number of threads that call `function`.
        ahead: The maximum number of results to compute before the caller consumes them.
    """
    pending_results: deque[Future[B]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending_results.append(pool.submit(copy_context().run, function, item))
            if len(pending_results) > ahead:
                yield pending_results.popleft().result()
        while pending_results:
            yield pending_results.popleft().result()
