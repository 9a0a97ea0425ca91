"""Record a finished experiment as a run: its manifest, predictions, model and report."""

from functools import partial

from asc_pipeline.errors import InputError
from asc_pipeline.experiments.context import ExperimentContext
from asc_pipeline.experiments.graph import GraphOutputs
from asc_pipeline.experiments.group_evidence import get_background_embedder
from asc_pipeline.experiments.lineage.recorded_clips import build_lineage_columns, get_audio_root
from asc_pipeline.experiments.model_card import write_model_card
from asc_pipeline.experiments.model_parts import assemble_fold
from asc_pipeline.experiments.references import (
    AugmentedFeaturesRef,
    PatchesRef,
    SuperclassesRef,
    SvmRef,
)
from asc_pipeline.experiments.reporting.label_issues import find_label_issues
from asc_pipeline.experiments.reporting.outcome import read_outcome
from asc_pipeline.experiments.reporting.work_counts import count_seconds, count_work
from asc_pipeline.experiments.run_names import disambiguate_name
from asc_pipeline.experiments.run_records import (
    RunContents,
    RunDraft,
    RunScope,
    record_run,
    verify_blobs,
)
from asc_pipeline.extraction.embedders import SignalStatisticsEmbedder
from asc_pipeline.extraction.session import Session
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.clips import FINAL_FOLD
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.records import Blob, RunRecord
from asc_pipeline.schemas.results import Result
from asc_pipeline.schemas.suggestions import Suggestions
from asc_pipeline.storage.artifacts import get_record_path
from asc_pipeline.storage.checksummed_io import write_blob
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.manifests import build_manifest_columns, encode_parquet, read_manifest
from asc_pipeline.storage.store import Store


def save_run(session: Session, patches: PatchesRef, outputs: GraphOutputs) -> tuple[Result, bool]:
    """Record the experiment, unless the latest run of its name is identical.

    Returns:
        The result, and whether a new run was recorded.

    Raises:
        InputError: If `outputs` derive from other patches, or if the final model is not the
            system that was scored first.
    """
    store, writer = session.store, _RunWriter(session, patches, outputs)
    resolve_name = partial(resolve_run_name, patches.context, store)
    record, is_new = record_run(store, writer.create_draft(), resolve_name, writer.write_contents)
    # An identical earlier run recorded its own work, and not this one's.
    work_fields = {"work": writer.work, "seconds": writer.seconds}
    return _resolve_result_urls(store, record).model_copy(update=work_fields), is_new


def resolve_run_name(context: ExperimentContext, store: Store) -> str:
    """Return the name to record the run under. A default name yields to another data set's."""
    inputs = context.inputs
    if inputs.request.name or inputs.repetition:
        return inputs.name
    return disambiguate_name(
        inputs.name, inputs.data_url, inputs.audio_root_url, context.dataset.clips, store
    )


def _resolve_result_urls(store: Store, record: RunRecord) -> Result:
    """Return the run's result with its URLs. A record holds none, so that a store can be moved."""
    file_urls = {name: f"{store.url}/{blob.path}" for name, blob in record.files.items()}
    model_url = urls.get_parent(file_urls["model"]) if "model" in file_urls else None
    return record.result.model_copy(update={"model": model_url, "report": file_urls.get("report")})


class _RunWriter:
    """Derives a run's record and files from the outputs of its graph."""

    def __init__(self, session: Session, patches: PatchesRef, outputs: GraphOutputs) -> None:
        self.session = session
        self.patches = patches
        self.outputs = outputs
        self.context = patches.context
        self.inputs = patches.context.inputs
        self.references = outputs.list_references(patches)
        self._check_same_experiment()

        self.models_by_fold = {scores.fold: scores.fold_models for scores in outputs.scores}
        self.headline = outputs.scores[0].systems[0] if outputs.scores else None
        if outputs.final:
            final_fold = assemble_fold(outputs.final)
            self.models_by_fold[FINAL_FOLD] = final_fold.models
            self.headline = self.headline or final_fold.systems[0]
            if final_fold.name != FINAL_FOLD or self.headline not in final_fold.systems:
                raise InputError(
                    f"Expected final to hold the final fold's parts of {self.headline.name}, the "
                    f"system that was scored first, got {outputs.final}."
                )

        self.grouping = self.context.fold_plan.grouping if self.inputs.labelled else ""
        self.notes = [*self.context.dataset.notes, *self._diagnose_fitting()]
        clips = self.context.dataset.clips
        self.manifest = build_manifest_columns(clips)
        if self.inputs.labelled:
            audio_root = get_audio_root(self.inputs.data_url, self.inputs.audio_root_url)
            training_folds = self.context.fold_plan.training_folds
            self.manifest |= build_lineage_columns(clips, training_folds, audio_root)
        self.work = count_work(patches, self.references)
        self.seconds = count_seconds(self.references)

    def create_draft(self) -> RunDraft:
        """Return the part of the record that identifies the run."""
        inputs, dataset = self.inputs, self.context.dataset
        artifact_paths = self._list_artifact_paths()
        # The URLs are part of the signature because the suspected label errors link to the audio.
        source_urls = [inputs.data_url, inputs.audio_root_url]
        dataset_fields = [
            self.manifest,
            dataset.skipped,
            dict(dataset.columns),
            self.notes,
            source_urls,
        ]
        scope: RunScope = "folds" if inputs.labelled else "features"
        signature = compute_digest(
            [dataset_fields, inputs.recipe, artifact_paths, inputs.score_columns, self.grouping]
        )
        if inputs.repetition and self._is_identical_to(inputs.repetition.run, artifact_paths):
            signature = inputs.repetition.run.signature or signature  # A purge clears it.
        return RunDraft(
            scope="all" if self.outputs.final else scope,
            data_url=inputs.data_url,
            recipe=inputs.recipe,
            signature=signature,
            tables=self._collect_table_keys(),
            artifacts=artifact_paths,
            options=inputs.command_options,
        )

    def write_contents(self, name: str, run_reference: str, directory: str) -> RunContents:
        """Write the run's files to `directory`, which is relative to the store."""
        store, dataset = self.session.store, self.context.dataset

        def write_file(filename: str, content: bytes) -> Blob:
            return write_blob(store.url, f"{directory}/{filename}", content)

        outcome = read_outcome(self.outputs.scores, store) if self.outputs.scores else None
        final_models, model_parts = self.models_by_fold.get(FINAL_FOLD), None
        if final_models and self.headline:
            model_parts = final_models.build_model_parts(self.headline, store)
            verify_blobs(store, model_parts.list_blobs())  # This run may not have read them.
        result = Result(
            name=name,
            run=run_reference,
            clips=len(dataset.clips),
            task=dataset.task,
            classes=dataset.classes,
            skipped=dataset.skipped,
            notes=self.notes,
            grouping=self.grouping,
            columns=dataset.columns,
            work=self.work,
            seconds=self.seconds,
            **(outcome.build_score_fields(self.inputs.score_columns) if outcome else {}),
        )
        if repetition := self.inputs.repetition:
            notes = [*result.notes, *repetition.diagnose_scores(result.folds)]
            result = result.model_copy(update={"notes": notes})

        files = {"manifest": write_file("manifest.parquet", encode_parquet(self.manifest))}
        label_issues = []
        if outcome:
            predictions = outcome.build_prediction_table()
            files["predictions"] = write_file("predictions.parquet", encode_parquet(predictions))
            label_issues = find_label_issues(
                self.patches, final_models, predictions, store, array_cache=self.session.array_cache
            )
            suggestions = Suggestions(run=run_reference, suggestions=label_issues)
            files["doubts"] = write_file("doubts.json", suggestions.model_dump_json().encode())
        if self.inputs.labelled:
            # Imported here, since a run with nothing to record needs no templates or plots.
            from asc_pipeline.experiments.reporting.html_report import render_report

            report = render_report(result, self.patches, self.models_by_fold, label_issues, store)
            files["report"] = write_file("report.html", report.encode())
        if not (model_parts and self.headline):
            return RunContents(result, files)
        files |= write_model_card(self.context, directory, result, self.headline, model_parts)
        return RunContents(result, files, model_parts.list_blobs())

    def _is_identical_to(self, run: RunRecord, artifact_paths: list[str]) -> bool:
        """Return whether this repeats `run` exactly. Only its notes on loading may then differ."""
        request = self.inputs.request
        return (
            (run.recipe, run.artifacts) == (self.inputs.recipe, artifact_paths)
            and not (request.by or request.source.audio_root)
            and read_manifest(self.session.store.url, run) == self.manifest
        )

    def _check_same_experiment(self) -> None:
        for context in {reference.context for reference in self.references}:
            if (context.recipe, context.inputs.name) != (self.inputs.recipe, self.inputs.name):
                raise InputError("Expected scores and final to derive from the given patches.")

    def _diagnose_fitting(self) -> list[Diagnostic]:
        """Return notes on uncalibrated folds, and on networks that got no super-classes."""
        notes = [
            Diagnostic(
                "uncalibrated-fold",
                f"Fold {reference.fold} had no unseen clips to calibrate confidences on.",
                fold=reference.fold,
            )
            for reference in self.references
            if isinstance(reference, SvmRef)
            and reference.system == self.headline
            and not reference.metadata["calibrated"]
        ]
        # A network without a confusion matrix had no validation clips, which has its own note.
        unexpanded_networks = [
            f"{reference.network.member.name} in fold {reference.fold}"
            for reference in self.references
            if isinstance(reference, SuperclassesRef)
            and not reference.of_class
            and reference.network.metadata["confusion"]
        ]
        if unexpanded_networks:
            message = (
                "With fewer than three classes, or no confusions, there is nothing to cluster. "
                f"label_expansion is skipped for {format_names(unexpanded_networks)}."
            )
            notes.append(Diagnostic("no-superclasses", message, networks=unexpanded_networks))
        return notes

    def _list_artifact_paths(self) -> list[str]:
        """Return the paths in the store of each step's record and blob."""
        artifacts = {
            reference.step_result.artifact.key: reference.step_result.artifact
            for reference in self.references
            if reference.step_result
        }
        return sorted(
            path
            for artifact in artifacts.values()
            for path in (get_record_path(artifact.stage, artifact.key), artifact.blob.path)
        )

    def _collect_table_keys(self) -> dict[str, str]:
        """Return `RunRecord.tables`: the key of every table that the run uses, by its role."""
        table_keys = {
            f"patches/{name}": table.key for name, table in self.context.patch_tables.items()
        }
        for reference in self.references:
            if isinstance(reference, AugmentedFeaturesRef):
                table_keys |= {f"augment/{key}": key for key in reference.clip_keys_by_table}
        if self.models_by_fold:
            audio_config = self.context.recipe.audio
            table_keys["gauge"] = SignalStatisticsEmbedder.from_audio_config(audio_config).key
        if background_embedder := get_background_embedder(self.inputs):
            table_keys["background"] = background_embedder.key
        for fold, models in self.models_by_fold.items():
            for member, embedder in models.embedders.items():
                table_keys[f"embed/{fold}/{member.name}"] = embedder.key
        return table_keys
