"""The frozen networks whose features represent an archive."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from asc_pipeline.errors import InputError
from asc_pipeline.experiments.fold_plan import open_exported_networks
from asc_pipeline.experiments.steps.weights import LoadPretrainedStep
from asc_pipeline.extraction.cached_step import CachedStep
from asc_pipeline.extraction.embedders import NetworkEmbedder, SignalStatisticsEmbedder
from asc_pipeline.extraction.patch_tables import get_input_table
from asc_pipeline.extraction.session import Session
from asc_pipeline.extraction.sketch import Sketch
from asc_pipeline.extraction.stream import TableDefinition
from asc_pipeline.inference.model import Model
from asc_pipeline.inference.model_export import build_extractor_recipe
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.storage.artifacts import get_record_path
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.model_directory import MODEL_CARD_FILENAME


@dataclass(frozen=True)
class FeatureSpace:
    """The networks that embed an archive, and the tables that hold their output.

    Attributes:
        embedders: The embedder of each branch, by name.
        artifacts: The paths of the networks' weights in the store, which `gc` must keep.
    """

    recipe: Recipe
    embedders: Mapping[str, NetworkEmbedder]
    artifacts: tuple[str, ...] = ()

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Create the feature space of a finished model's networks."""
        model_card_json = objects.read_bytes(f"{model.directory}/{MODEL_CARD_FILENAME}") or b""
        # read_model_card has already refused unknown settings that affect the features.
        recipe = Recipe.model_validate(build_extractor_recipe(model_card_json), extra="ignore")
        return cls(recipe, model.embedders)

    @classmethod
    def from_recipe(cls, recipe: Recipe, session: Session) -> Self:
        """Create the feature space of a recipe's frozen branches, and store their weights.

        Raises:
            InputError: If the recipe has no frozen branch.
        """
        embedders: dict[str, NetworkEmbedder] = {}
        artifact_paths: set[str] = set()
        exported_steps = open_exported_networks(recipe)
        for branch_name, branch in recipe.branches.items():
            weights_step: CachedStep
            if branch_name in exported_steps:
                weights_step = exported_steps[branch_name]
                network_config = exported_steps[branch_name].member.network_config
                network, levels = network_config.network, network_config.levels
            elif branch.frozen and branch.weights and branch.network.kind != "exported":
                weights_step = LoadPretrainedStep.from_recipe(recipe, branch_name)
                network, levels = branch.network, branch.levels
            else:
                continue
            weights = session.run_step(weights_step, f"weights {branch_name}").artifact
            spectrogram = recipe.spectrograms.get(branch.spectrogram or "")
            input_table = get_input_table(network, recipe.audio, spectrogram)
            class_names = tuple(weights.metadata.get("classes", ()))
            embedders[branch_name] = NetworkEmbedder(
                input_table, network, levels, session.store.url, weights.blob, class_names
            )
            artifact_paths |= {get_record_path(weights.stage, weights.key), weights.blob.path}
        if not embedders:
            raise InputError(
                "--recipe has no frozen branch, so its features depend on training. Train it with "
                "`asc run`, and pass the run as --model."
            )
        return cls(recipe, embedders, tuple(sorted(artifact_paths)))

    @property
    def statistics_embedder(self) -> SignalStatisticsEmbedder:
        """The embedder of the signal statistics from which segments are flagged."""
        return SignalStatisticsEmbedder.from_audio_config(self.recipe.audio)

    @property
    def audio_tables(self) -> list[TableDefinition]:
        """The tables that are computed from audio. Sketches are derived from them."""
        return [*self.embedders.values(), self.statistics_embedder]

    @property
    def sketch(self) -> Sketch:
        """The projection of all branches' features to one short vector per segment."""
        return Sketch.from_embedders(self.embedders.values())
