"""Classifies again, with the silence filled, segments that were flagged for digital silence.

Stored features stay those of the audio as recorded, so a model that was trained on such audio
does not flag it and never reaches this module.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.execution.jobs import JobContext
from asc_pipeline.extraction.embedders import NetworkEmbedder, SignalStatisticsEmbedder
from asc_pipeline.extraction.stream import AudioSource, FeatureStream, open_audio_file
from asc_pipeline.models.heads.classifier import Classifier, ScoreMatrix
from asc_pipeline.models.heads.rejection import FlagCodes, find_gated_segments
from asc_pipeline.models.heads.windows import compute_window_spans
from asc_pipeline.schemas.clips import Clip, Segment


class SegmentResults(NamedTuple):
    """The results for consecutive segments."""

    scores: Sequence[ScoreMatrix]  # For each classifier: (segment, class) or (window, class)
    codes: FlagCodes  # The first classifier's flag for each segment
    statistics: NDArray[np.floating]  # (segment, 3)


class GatedSegmentClassifier(NamedTuple):
    """The parts of a model that take audio to deep features."""

    embedders: Mapping[str, NetworkEmbedder]  # By member
    statistics_embedder: SignalStatisticsEmbedder
    device: str | None

    def update_results(
        self,
        results: SegmentResults,
        classifiers: Sequence[Classifier],
        clips: Sequence[tuple[Clip, Sequence[Segment]]],
        context: JobContext,
        source: AudioSource | None = None,
    ) -> None:
        """Overwrite the scores and codes of the gated segments in `results`.

        Args:
            clips: Each clip with its segments, in the order of `results`.
            source: The open audio of the clips. By default, a file is open_source if it is needed.
        """
        is_gated = find_gated_segments(results.codes, results.statistics)
        if not is_gated.any():
            return
        from asc_pipeline.audio.segmentation import split_segments

        step, audio = classifiers[0].parts.pooling.step, self.statistics_embedder.patch_table.audio
        row_counts = [
            len(compute_window_spans(segment, step))
            for _, segments in clips
            for segment in segments
        ]
        row_offsets, clip_offset = np.cumsum([0, *row_counts]), 0
        for clip, segments in clips:
            first_index, clip_offset = clip_offset, clip_offset + len(segments)
            if not len(gated_indices := np.flatnonzero(is_gated[first_index:clip_offset])):
                continue
            with nullcontext(source) if source else open_audio_file(clip.file) as open_source:
                decoded_segments = split_segments(
                    open_source.read_blocks(clip.start, clip.end), open_source.sample_rate, audio
                )
                needed_segments = islice(decoded_segments, gated_indices[-1] + 1)
                for index, (_, _, samples) in enumerate(needed_segments, first_index):
                    if not is_gated[index]:
                        continue
                    segment = segments[index - first_index]
                    filled = self._classify_filled(samples, segment, classifiers, clip, context)
                    if filled:
                        for scores, new_scores in zip(results.scores, filled.scores, strict=True):
                            scores[row_offsets[index] : row_offsets[index + 1]] = new_scores
                        results.codes[index] = filled.codes[0]

    def _classify_filled(
        self,
        samples: NDArray[np.float32],
        stored_segment: Segment,
        classifiers: Sequence[Classifier],
        clip: Clip,
        context: JobContext,
    ) -> SegmentResults | None:
        """Classify one segment's (channel, sample), or return None if it has nothing to fill."""
        from asc_pipeline.audio.decoding.arrays import ArrayAudio
        from asc_pipeline.audio.silence_fill import fill_digital_silence, find_audible_windows

        sample_rate = self.statistics_embedder.patch_table.audio.sample_rate
        filled = np.stack([fill_digital_silence(channel, sample_rate) for channel in samples])
        if np.array_equal(filled, samples):
            return None
        untrimmed_clip = clip._replace(start=None, end=None)
        stream = FeatureStream(
            [*self.embedders.values(), self.statistics_embedder], self.device, context.cache
        )
        subtask_context = replace(context, report_progress=lambda _: context.report_progress(1))
        (block,) = stream(ArrayAudio(filled.T, sample_rate), untrimmed_clip, subtask_context)
        # The stored times give the stored number of windows, whatever their rounding.
        member_features = {}
        for name, embedder in self.embedders.items():
            (features,) = block[embedder.key]
            segment = stored_segment._replace(patches=features.segment.patches)
            member_features[name] = [features._replace(segment=segment)]
        statistics = block[self.statistics_embedder.key][0].values
        scores = [classifier(member_features) for classifier in classifiers]
        if classifiers[0].parts.pooling.step:  # No event is reported where nothing was recorded.
            is_audible = find_audible_windows(samples, len(scores[0]))
            scores = [window_scores * is_audible[:, None] for window_scores in scores]
        return SegmentResults(
            scores, classifiers[0].compute_flags(member_features, statistics), statistics
        )
