"""Hold the leases of a store and of its batch directories together."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count

from asc_pipeline.errors import StoreBusyError
from asc_pipeline.storage.leases import acquire_lease


@contextmanager
def acquire_exclusive_access(
    store_url: str, list_directories: Callable[[], list[str]], print_message: Callable[[str], None]
) -> Iterator[None]:
    """Wait until no job writes to the store or its batch directories, and exclude all new ones.

    A batch job takes its directory's lease before the store's. The same order, and releasing
    everything between attempts, prevents a deadlock.

    Args:
        store_url: The store.
        list_directories: Returns the batch directories, in a fixed order. A job may add one.
        print_message: Receives a message if the call has to wait.
    """
    for attempt in count():
        with ExitStack() as leases:
            directories = list_directories()
            for directory in directories:
                leases.enter_context(acquire_lease(directory, "batch", print_message))
            try:
                leases.enter_context(acquire_lease(store_url, "gc"))
            except StoreBusyError:
                if not attempt:
                    print_message("Waiting for the jobs that are writing to the store to finish.")
            else:
                if list_directories() == directories:
                    yield
                    return
        time.sleep(random.uniform(0.2, 1))
