"""A trained model, and the resolution of a model's name to its directory."""

import os
import re
import threading
from collections.abc import Iterable
from functools import cache as memoize
from functools import cached_property, partial
from typing import Any

from asc_pipeline.datasets.recording_metadata.periods import TimeBound
from asc_pipeline.datasets.tabular.columns import ColumnMapping
from asc_pipeline.errors import InputError
from asc_pipeline.execution.cluster import Cluster
from asc_pipeline.execution.resource_cache import ResourceCache, get_worker_cache
from asc_pipeline.extraction.embedders import NetworkEmbedder, SignalStatisticsEmbedder
from asc_pipeline.extraction.patch_tables import get_input_table
from asc_pipeline.extraction.stream import FeatureStream
from asc_pipeline.formatting import format_count
from asc_pipeline.inference.audio_inputs import Audio
from asc_pipeline.models.heads.classifier import Classifier
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.models.problem_types.decision_rule import DecisionRule
from asc_pipeline.schemas.decision_options import DecisionOptions, Thresholds
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.predictions import Predictions
from asc_pipeline.schemas.records import ModelCard
from asc_pipeline.storage.artifacts import load_arrays
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.model_directory import (
    MODEL_CARD_FILENAME,
    read_model_card,
    register_trusted_code,
)
from asc_pipeline.storage.store import Store

type ModelLike = Model | urls.PathOrUrl


def load_model(
    model: urls.PathOrUrl,
    *,
    store: urls.PathOrUrl | Store | None = None,
    trust_code: bool = False,
    device: str | None = None,
) -> Model:
    """Load a trained model.

    Args:
        model: `NAME`, `NAME@N`, an alias, or a directory that `asc export` wrote.
        store: The store in which a name is resolved. A model reads stored features from its own
            store, or from this one if it is an export.
        trust_code: Allow the code of a custom network or spectrogram to run.
        device: The PyTorch device, or None to choose one automatically.
    """
    return Model(
        resolve_model_directory(model, store), store=store, trust_code=trust_code, device=device
    )


def resolve_model(
    model: ModelLike,
    *,
    store: urls.PathOrUrl | Store | None = None,
    trust_code: bool = False,
    device: str | None = None,
) -> Model:
    """Return `model` if it is a `Model`, and otherwise load it with `load_model`."""
    if isinstance(model, Model):
        return model
    return load_model(model, store=store, trust_code=trust_code, device=device)


def resolve_model_directory(model: ModelLike, store: urls.PathOrUrl | Store | None) -> str:
    """Return the URL of a model's directory, without loading the model.

    A bare name is a run or an alias if `store` has one, and otherwise a directory.
    """
    if isinstance(model, Model):
        return model.directory
    name, directory = os.fspath(model), urls.normalize_url(model)
    if "/" in name or os.sep in name or name == ".":
        return directory
    if objects.stat_file(f"{directory}/{MODEL_CARD_FILENAME}") and not _is_in_store(name, store):
        return directory
    existing_store = Store(store).require_existing()
    card_path = existing_store.runs.resolve_with_model(name).files["model"].path
    return urls.get_parent(f"{existing_store.url}/{card_path}")


def _is_in_store(name: str, store: urls.PathOrUrl | Store | None) -> bool:
    """Return whether `store` exists and has a run or an alias called `name`."""
    try:
        runs = Store(store).require_existing().runs
    except InputError:
        return False
    return bool(runs.get_last_number(name) or runs.get_last_promotion_number(name))


class Model:
    """A trained model, as `load_model` returns it. Thread-safe.

    It computes features with the same `FeatureStream` that training used. Its networks and its
    classifier are loaded on first use.

    Attributes:
        run: The run that trained it, as `NAME@N`.
        task: "classes", "tags" or "events".
        classes: The class names, in the order of the classifier's outputs.
        problem_type: The implementation of `task`.
        store: The store from which it reads stored features, if any.
        embedders: The embedder of each network, by ensemble member.
        cache: Holds its loaded networks. An executor that is given it loads no second copy.
    """

    def __init__(
        self,
        directory: str,
        *,
        store: urls.PathOrUrl | Store | None = None,
        trust_code: bool = False,
        device: str | None = None,
        cache: ResourceCache | None = None,
    ) -> None:
        card = read_model_card(directory)
        register_trusted_code(card, trust_code, "pass --trust-code (in Python, trust_code=True)")
        self.directory = directory
        self.trust_code = trust_code
        self.device = device
        self.card = card
        self.run = card.run
        self.classes = list(card.parts.classes)
        self.task = card.parts.task
        self.problem_type = get_problem_type(self.task)
        store_location = store or _find_enclosing_store(directory)
        self.store = Store(store_location) if store_location else None
        self.embedders = _create_embedders(card, directory)
        self.statistics_embedder = (
            SignalStatisticsEmbedder.from_audio_config(card.audio) if card.parts.flags else None
        )
        self.cache = cache or ResourceCache()
        self.stream = FeatureStream(
            [*self.embedders.values(), *filter(None, [self.statistics_embedder])],
            device,
            self.cache,
        )
        self._classifier: Classifier | None = None
        self._classifier_lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<Model {self.run}: {format_count(len(self.classes), 'class')}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Serialise the model as a reference, from which a cluster's worker loads it."""
        return _load_on_worker, (self.directory, self.trust_code, self.device, self.identity)

    @cached_property
    def identity(self) -> str:
        """Return a digest of all that its predictions depend on. An export has its run's digest."""
        parts = self.card.parts
        embedder_keys = [embedder.key for embedder in self.embedders.values()]
        blob_digests = [blob.digest for blob in parts.list_blobs()]
        return compute_digest(
            [embedder_keys, blob_digests, parts.rule, parts.classes, parts.pooling]
        )

    @property
    def card_url(self) -> str:
        """Return the URL of the model card, which a cluster's workers must be able to read."""
        return f"{self.directory}/{MODEL_CARD_FILENAME}"

    @property
    def classifier(self) -> Classifier:
        """Return the classifier of deep features, and load it on first use."""
        with self._classifier_lock:
            if self._classifier is None:
                load_blob_arrays = memoize(partial(load_arrays, self.directory))
                self._classifier = Classifier(self.card.parts, load_blob_arrays)
            return self._classifier

    def predict(
        self,
        audio: Audio | Iterable[Audio],
        *,
        sample_rate: int | None = None,
        timeline: bool = False,
        min_confidence: float = 0,
        force_label: bool = False,
        thresholds: Thresholds = None,
        precision: float | None = None,
        since: TimeBound = None,
        until: TimeBound = None,
        audio_root: urls.PathOrUrl | None = None,
        columns: ColumnMapping = (),
        cluster: Cluster = None,
        workers: int | None = None,
        progress: bool = False,
    ) -> Predictions:
        """Predict labels for audio. For many calls, keep a `Predictor` open instead.

        Args:
            audio: Files, directories, tables and URLs; a file's bytes, or an open file; or arrays.
            sample_rate: The arrays' sample rate in Hz. An array has shape (sample,), or has its
                channels along its shorter axis.
            timeline: Return a prediction for each segment instead of each clip.
            min_confidence: Assign no label below this probability.
            force_label: For classes: give flagged audio its most probable class, and keep the flag.
            thresholds: For tags and events: one value, or values by class, as `{"owl": 0.8}`.
            precision: For tags and events: use the thresholds that had this precision in training.
            since, until: For paths: only the recordings of this period, as for `predict_batch`.
            audio_root, columns, cluster, workers, progress: As for `run`.

        Returns:
            A sequence with a prediction for each clip, segment or event. Flagged audio has no
            label, and `skipped` lists the files that could not be read.
        """
        from asc_pipeline.inference.predictor import Predictor  # It imports this module.

        with Predictor(self, cluster=cluster, workers=workers, progress=progress) as predictor:
            return predictor.predict(
                audio,
                sample_rate=sample_rate,
                timeline=timeline,
                min_confidence=min_confidence,
                force_label=force_label,
                thresholds=thresholds,
                precision=precision,
                since=since,
                until=until,
                audio_root=audio_root,
                columns=columns,
            )

    def create_decision_rule(
        self, options: DecisionOptions | None = None
    ) -> tuple[DecisionRule, list[Diagnostic]]:
        """Return the rule that converts probabilities to labels, and its diagnostics.

        Without `options`, the rule has the model's own thresholds.
        """
        detector = self.classifier.detector if self.problem_type.head == "detector" else None
        return DecisionRule.from_options(
            self.problem_type, self.classes, detector, options or DecisionOptions()
        )


def _find_enclosing_store(directory: str) -> str | None:
    """Return the URL of the store that contains a model's directory, or None for an export."""
    match = re.fullmatch(r"(.*)/results/[0-9a-f]{32}", directory)
    return match[1] if match else None


def _create_embedders(card: ModelCard, directory: str) -> dict[str, NetworkEmbedder]:
    """Return an embedder for each ensemble member, with its weights in `directory`."""
    embedders = {}
    for member_name, member in card.parts.members.items():
        network_config = member.network_config
        spectrogram = card.spectrograms.get(member.spectrogram or "")
        embedders[member_name] = NetworkEmbedder(
            get_input_table(network_config.network, card.audio, spectrogram),
            network_config.network,
            network_config.levels,
            directory,
            member.network,
            network_config.classes,
        )
    return embedders


def _load_on_worker(directory: str, trust_code: bool, device: str | None, identity: str) -> Model:
    """Return the model from the worker's cache, so that all jobs share one copy.

    Raises:
        InputError: If `directory` no longer holds the model with this `identity`.
    """

    def load_verified_model() -> Model:
        # The networks go in the model's own cache. In the worker's, those of a large ensemble
        # would evict the model.
        model = Model(directory, trust_code=trust_code, device=device)
        if model.identity != identity:
            raise InputError(
                f"The model in {urls.redact_url(directory)} was replaced while it was in use."
            )
        return model

    cache_key = f"model/{directory}/{trust_code}/{device}/{identity}"
    return get_worker_cache().get_or_load(cache_key, load_verified_model)
