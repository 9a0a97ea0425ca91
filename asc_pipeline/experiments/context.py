"""What all the steps of one experiment share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from asc_pipeline.errors import InputError
from asc_pipeline.experiments.fold_plan import FoldPlan
from asc_pipeline.experiments.run_inputs import RunInputs
from asc_pipeline.extraction.materialization import ResolvedDataset
from asc_pipeline.extraction.patch_tables import PatchTable
from asc_pipeline.extraction.session import Session
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.clips import Dataset


class ExperimentContext:
    """The recipe, clips and folds of an experiment. Every reference has one, as `context`.

    It is not a dataclass, because Prefect would traverse every clip of a task's dataclass argument.

    Attributes:
        inputs: The validated request.
        recipe: The recipe of `inputs`.
        resolved_dataset: The readable clips, with their content hashes and audio metadata.
        patch_tables: The table of each spectrogram's patches, by the spectrogram's name.
        shared_session: The session of the built-in flow, which all its tasks use. It is None in
            a user's flow, where each task opens its own.
    """

    def __init__(
        self,
        inputs: RunInputs,
        resolved_dataset: ResolvedDataset,
        patch_tables: Mapping[str, PatchTable],
        fold_plan: FoldPlan | None,
    ) -> None:
        self.inputs = inputs
        self.recipe = inputs.recipe
        self.resolved_dataset = resolved_dataset
        self.patch_tables = patch_tables
        self.shared_session: Session | None = None
        self._fold_plan = fold_plan

    @property
    def dataset(self) -> Dataset:
        """The readable clips. If they are labelled, with their groups and test folds."""
        return self._fold_plan.dataset if self._fold_plan else self.resolved_dataset.dataset

    @property
    def fold_plan(self) -> FoldPlan:
        """The folds. Raises `InputError` if the experiment is not labelled."""
        if not self._fold_plan:
            raise InputError("These patches were made with labelled=False, so they have no folds.")
        return self._fold_plan

    def resolve_fold_name(self, fold: str | int | None) -> str:
        """Return `fold` as a key of `fold_plan.folds`, or raise `InputError`."""
        if str(fold) not in self.fold_plan.folds:
            fold_names = format_names(list(self.fold_plan.folds), 20)
            raise InputError(f"Expected fold to be one of {fold_names}, got {fold!r}.")
        return str(fold)

    @contextmanager
    def open_session(self) -> Iterator[Session]:
        """Yield `shared_session` if there is one, or else a new session."""
        if self.shared_session:
            yield self.shared_session
            return
        with self.inputs.open_session() as session:
            yield session
