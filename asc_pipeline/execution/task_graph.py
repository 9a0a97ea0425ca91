"""The Dask graph of a list of jobs. The local scheduler and a cluster execute the same one."""

import uuid
from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any, NamedTuple

from dask.task_spec import Task, TaskRef

from asc_pipeline.execution.jobs import MergeFunction

MAX_MERGE_INPUT_COUNT = 16

type TaskKey = tuple[str, int]


class TaskGraph(NamedTuple):
    """A Dask graph and its keys.

    Attributes:
        job_keys: The key of each job's task, in the order of the jobs.
        output_keys: `job_keys` or, if results are merged, the key of the last merge task.
    """

    tasks: dict[Any, Task]
    job_keys: list[TaskKey]
    output_keys: list[TaskKey]


def build_task_graph[R](
    title: str, job_calls: Sequence[Callable[[], R]], merge: MergeFunction[R] | None = None
) -> TaskGraph:
    """Build a task for each of `job_calls` and, with `merge`, a tree of tasks that combines them.

    Keys are random, because the store is the only cache: a scheduler must never reuse a result.
    They start with the first word of `title`, by which Dask's dashboard groups tasks.
    """
    token = uuid.uuid4().hex
    job_name = f"{title.partition(' ')[0].lower() or 'job'}-{token}"
    job_keys = [(job_name, index) for index in range(len(job_calls))]
    tasks = {key: Task(key, call) for key, call in zip(job_keys, job_calls, strict=True)}
    output_keys = job_keys
    while merge and len(output_keys) > 1:
        merge_keys = []
        for input_keys in batched(output_keys, MAX_MERGE_INPUT_COUNT, strict=False):
            key = (f"merge-{token}", len(tasks))
            tasks[key] = Task(key, _merge_results, merge, *map(TaskRef, input_keys))
            merge_keys.append(key)
        output_keys = merge_keys
    return TaskGraph(tasks, job_keys, output_keys)


def _merge_results[R](merge: MergeFunction[R], *results: R) -> R:
    return merge(results)
