"""Progress on stderr: bars with the remaining time on a terminal, and plain lines elsewhere.

Messages are INFO records of the `asc_pipeline` logger, so an application can collect them.
"""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from rich.console import Console

from asc_pipeline.formatting import escape_control_characters, format_duration

if TYPE_CHECKING:
    from rich import progress

LOG_INTERVAL_SECONDS = 60
MAX_LOGGED_FRACTION = 0.995  # Anything higher would be printed as 100%.

logger = logging.getLogger(__name__)


class Progress:
    """Progress bars, and messages that are shown above them. Thread-safe.

    Args:
        show: Whether to write to stderr. Messages are logged in either case.
    """

    def __init__(self, *, show: bool = True) -> None:
        self.console = Console(
            stderr=True, quiet=not show, markup=False, highlight=False, emoji=False
        )
        self._lock = threading.Lock()
        self._opened_bar_count = 0

    def print_message(self, message: str, *, log: bool = True) -> None:
        """Log `message` and show it on stderr, once. Pass `log=False` if it contains a secret."""
        message = escape_control_characters(message)
        if log:
            logger.info(message)
        if not (log and _is_logged_to_stderr()):
            self.console.print(message, soft_wrap=True)

    @contextmanager
    def open_bar(
        self, title: str, total: float, *, of_bars: bool = False
    ) -> Iterator[Callable[[float], None]]:
        """Show a bar, and yield a function that adds to its completed amount.

        On success, an outermost bar leaves a message with its duration.

        Args:
            of_bars: Whether this bar counts other bars. It then leaves a message only if any was
                opened inside it.
        """
        start_time = last_log_time = time.monotonic()
        completed_amount = 0.0
        with self._lock:
            bars = self._bars
            is_outermost = not bars.task_ids
            task_id = bars.add_task(title, total=total)
            self._opened_bar_count += 1
            bar_number = self._opened_bar_count
            if not bars.disable:
                bars.start()

        def advance_bar(amount: float) -> None:
            nonlocal last_log_time, completed_amount
            with self._lock:
                bars.advance(task_id, amount)
                completed_amount += amount
                now = time.monotonic()
                is_log_due = bars.disable and now - last_log_time > LOG_INTERVAL_SECONDS
                if is_log_due and 0 < completed_amount < MAX_LOGGED_FRACTION * total:
                    last_log_time = now
                    fraction = completed_amount / total
                    remaining_time = format_duration((now - start_time) * (1 / fraction - 1))
                    self.print_message(f"  {title}: {fraction:.0%}, about {remaining_time} left")

        try:
            yield advance_bar
        finally:
            with self._lock:
                bars.remove_task(task_id)
                if not bars.task_ids and not bars.disable:
                    bars.stop()
        if is_outermost and (not of_bars or self._opened_bar_count > bar_number):
            self.print_message(f"{title}: {format_duration(time.monotonic() - start_time)}")

    @cached_property
    def _bars(self) -> progress.Progress:
        from rich import progress

        return progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
            console=self.console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=600,
            redirect_stdout=False,
            disable=self.console.quiet or not self.console.is_terminal,
        )


def _is_logged_to_stderr() -> bool:
    """Return whether the application's own logging already writes INFO messages to stderr."""
    stderr = getattr(sys.stderr, "rich_proxied_file", sys.stderr)  # An open bar wraps the stream.
    ancestor = logger if logger.isEnabledFor(logging.INFO) else None
    while ancestor:
        for handler in ancestor.handlers:
            if handler.level <= logging.INFO and getattr(handler, "stream", None) is stderr:
                return True
        ancestor = ancestor.parent if ancestor.propagate else None
    return False
