"""The ONNX graph of a model, from the waveform to probabilities and flags."""

import json
from functools import partial
from typing import NamedTuple

from onnx import helper

from asc_pipeline.audio.transforms.patches import Patcher
from asc_pipeline.errors import InputError
from asc_pipeline.inference.model import Model
from asc_pipeline.inference.onnx_export.front_end import (
    PatchTensors,
    build_patch_graph,
    build_statistics_graph,
)
from asc_pipeline.inference.onnx_export.graph_builder import FLOAT, INT, GraphBuilder, GraphTensor
from asc_pipeline.inference.onnx_export.heads import build_flag_graph, build_probability_graph
from asc_pipeline.inference.onnx_export.silence_fill import (
    fill_digital_silence,
    find_audible_windows,
)
from asc_pipeline.models.backbones.onnx_graph import export_network_graph
from asc_pipeline.models.backbones.onnx_runtime import GRAPH_TENSOR_NAME
from asc_pipeline.models.heads.array_namespace import get_namespace
from asc_pipeline.models.heads.rejection import find_gated_segments
from asc_pipeline.schemas.networks import WaveformEncoderConfig, needs_pytorch
from asc_pipeline.schemas.predictions import FLAGS
from asc_pipeline.storage.artifacts import load_arrays


class SegmentTensors(NamedTuple):
    """The output of each stage for one segment. The dictionaries are by member name."""

    patches: dict[str, PatchTensors]
    statistics: GraphTensor
    deep_features: dict[str, PatchTensors]
    probabilities: GraphTensor
    flag_code: GraphTensor


def export_model_graph(model: Model) -> bytes:
    """Return `model` as an ONNX file, from (segment, sample) `audio` to its predictions.

    Raises:
        InputError: If a part of the model has no ONNX form. The message names the part.
    """
    graph = GraphBuilder()
    try:
        probabilities, flag_codes = graph.map_rows(
            GraphTensor(graph, "audio"), partial(_classify_with_silence_fill, model)
        )
    except InputError as error:
        raise InputError(f"{model.run} cannot be exported as ONNX: {error}.") from None
    window_axes = ["window"] if model.card.parts.pooling.step else []
    return graph.serialize_model(
        inputs=[helper.make_tensor_value_info("audio", FLOAT, ["segment", "sample"])],
        outputs={
            "probabilities": (probabilities, FLOAT, ["segment", *window_axes, len(model.classes)]),
            "flags": (flag_codes, INT, ["segment"]),
        },
        metadata=_build_metadata(model),
    )


def build_segment_graph(model: Model, samples: GraphTensor) -> SegmentTensors:
    """Add every stage of `model` for one segment's mono (sample,) `samples`."""
    xp, sample_rate = get_namespace(samples), model.card.audio.sample_rate
    patches_by_table, patches, deep_features = {}, {}, {}
    for name, embedder in model.embedders.items():
        network, patch_table = _export_network(model, name), embedder.patch_table
        if patch_table not in patches_by_table:
            patcher = patch_table.create_patcher()
            assert isinstance(patcher, Patcher)
            patches_by_table[patch_table] = build_patch_graph(samples, patcher)
        patches[name] = patches_by_table[patch_table]
        (features,) = samples.graph.map_rows(patches[name].values, partial(_embed_patch, network))
        deep_features[name] = PatchTensors(features, patches[name].offsets)
    duration = xp.astype(samples.shape[0], xp.float32) / float(sample_rate)
    statistics = build_statistics_graph(samples, sample_rate)
    return SegmentTensors(
        patches=patches,
        statistics=statistics,
        deep_features=deep_features,
        probabilities=build_probability_graph(deep_features, duration, model.classifier),
        flag_code=build_flag_graph(deep_features, statistics, duration, model.classifier),
    )


def _classify_with_silence_fill(model: Model, original_samples: GraphTensor) -> list[GraphTensor]:
    """Return a segment's probabilities and flag code.

    A gated segment is classified a second time, with its digital silence filled. The two passes
    are a loop, so that the file holds the networks once.
    """
    xp = get_namespace(original_samples)

    def classify_samples(
        iteration: GraphTensor, samples: GraphTensor
    ) -> tuple[GraphTensor, GraphTensor, list[GraphTensor]]:
        segment = build_segment_graph(model, samples)
        probabilities = segment.probabilities
        if model.card.parts.pooling.step:  # The fill itself must not produce an event.
            is_audible = find_audible_windows(original_samples, probabilities.shape[0])[:, None]
            probabilities = xp.where(iteration > 0, probabilities * is_audible, probabilities)
        is_gated = find_gated_segments(segment.flag_code[None], segment.statistics[None])[0]
        filled_samples, is_fillable = fill_digital_silence(samples, model.card.audio.sample_rate)
        return is_gated & is_fillable, filled_samples, [probabilities, segment.flag_code]

    return original_samples.graph.repeat_while(original_samples, classify_samples, max_iterations=2)


def _embed_patch(network: bytes, patch: GraphTensor) -> list[GraphTensor]:
    return [patch.graph.inline_model(network, patch[None])[0]]


def _export_network(model: Model, name: str) -> bytes:
    """Return the ONNX graph of the member `name`: the stored one, or else a new export."""
    member = model.card.parts.members[name]
    if isinstance(member.network_config.network, WaveformEncoderConfig):
        raise InputError(f"its branch {name} has a front end of its own")
    tensors = load_arrays(model.directory, member.network)
    if not needs_pytorch(member.network_config.network):
        return tensors[GRAPH_TENSOR_NAME].tobytes()
    try:
        return export_network_graph(member.network_config, tensors)
    except RuntimeError as error:
        raise InputError(f"PyTorch cannot convert its branch {name} ({error})") from error


def _build_metadata(model: Model) -> dict[str, str]:
    """Return the file's metadata. Every value but `run` and `task` is JSON."""
    audio = model.card.audio
    settings: dict[str, object] = {"classes": model.classes, "flags": FLAGS} | audio.model_dump()
    if audio.segment_seconds.is_integer():
        settings["segment_seconds"] = int(audio.segment_seconds)
    if model.classifier.detector:
        settings["thresholds"] = model.create_decision_rule()[0].thresholds.tolist()
    if step := model.card.parts.pooling.step:
        settings["step_seconds"] = step
    encoded_settings = {name: json.dumps(value) for name, value in settings.items()}
    return {"run": model.run, "task": model.task} | encoded_settings
